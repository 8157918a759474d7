"""What the commands that take a model start from."""

import argparse
import dataclasses
import gc
from functools import cached_property
from pathlib import Path
from typing import Any

from emx_cgen.cli.console import Console
from emx_cgen.cli.grouping import grouped_warnings
from emx_cgen.cli.older_flags import translated, with_item_shapes
from emx_cgen.compiler import Compilation, compile_model
from emx_cgen.errors import NoReferenceError, OptionError
from emx_cgen.frontend.loading import Model, load_model
from emx_cgen.frontend.selecting import with_selected_outputs
from emx_cgen.harness.compare import Criterion
from emx_cgen.options import Options
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.verification.noise import NoiseVerdict, Outputs, judge_by_noise
from emx_cgen.verification.references import Trial, make_trial, reference_form

_GC_ALLOCATIONS = 100_000  # a large graph is many small objects, and collecting every 700 takes a fifth of the time


class Job:
    """A command line, resolved. `defaults` stand in for the flags that were not given."""

    def __init__(self, args: argparse.Namespace, **defaults: Any) -> None:
        given = {name: value for name, value in vars(args).items() if value is not None}
        steering = {field.name: given[field.name] for field in dataclasses.fields(Options) if field.name in given}
        base = Path(args.model_base_dir or "")
        self.args, self.console = args, Console.of(args)
        self.options = Options.from_keywords(
            **{"model_name": args.model.stem, **defaults, **steering, **translated(args)}
        )
        self.build = BuildOptions(given.get("cc"), given.get("sanitize", False), link=tuple(given.get("link", ())))
        self.model_path: Path = base / args.model
        self.test_data: Path | None = base / args.test_data_dir if "test_data_dir" in given else None
        gc.set_threshold(_GC_ALLOCATIONS)

    @cached_property
    def source(self) -> Model:
        """The model as its file has it."""
        return with_item_shapes(load_model(self.model_path), self.args.sequence_element_shape or ())

    @cached_property
    def model(self) -> Model:
        return with_selected_outputs(self.source, self.options)

    def compile(self, lists_plans: bool = False) -> Compilation:
        """Shows the progress, and prints the warnings."""
        with self.console.progress("Compiling") as begin:
            begin("loading the model")
            compilation = compile_model(self.source, self.options, begin, self.console.show, lists_plans)
        for warning in grouped_warnings(compilation.report.warnings):
            self.console.warn(warning)
        return compilation

    def trial(self, runtime: str = "onnxruntime", inputs_only: bool = False) -> Trial:
        if self.args.steps < 1:
            raise OptionError("--steps must be at least 1")
        with self.console.progress("Running the reference"):
            trial = make_trial(
                self.model, self.options, runtime, self.test_data, self.args.seed, self.args.steps, inputs_only
            )
        for warning in trial.warnings:
            self.console.warn(warning)
        return trial

    def judge_by_noise(
        self, outputs: Outputs, labels: list[list[str]], trial: Trial, criterion: Criterion
    ) -> NoiseVerdict | None:
        try:
            with self.console.progress("Measuring rounding noise"):
                return judge_by_noise(outputs, labels, trial, reference_form(self.model), criterion)
        except NoReferenceError as error:
            self.console.warn(f"rounding noise cannot be measured: {error}")
            return None
