"""What the commands that take a model start from."""

import argparse
import atexit
import dataclasses
import gc
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from emx_cgen.cli.console import Console
from emx_cgen.cli.older_flags import translated, with_item_shapes
from emx_cgen.compiler import Compilation, compile_model
from emx_cgen.errors import OptionError, grouped_warnings
from emx_cgen.frontend.loading import Model, load_model
from emx_cgen.frontend.selecting import with_selected_outputs
from emx_cgen.options import Options
from emx_cgen.runner.board import ConnectedBoard
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.selftest import selftest_for
from emx_cgen.runner.serial_link import SerialLink
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.verification.drawing import drawn_trial
from emx_cgen.verification.trials import Candidate, Trial, stored_trial

atexit.register(gc.freeze)  # or Python would search the whole graph for cycles as it exits


class Job:
    """A command line, resolved. `defaults` stand in for the flags that were not given."""

    def __init__(self, args: argparse.Namespace, **defaults: Any) -> None:
        given = {name: value for name, value in vars(args).items() if value is not None}
        steering = {field.name: given[field.name] for field in dataclasses.fields(Options) if field.name in given}
        base = Path(args.model_base_dir or "")
        self.args, self.console = args, Console.of(args)
        self.board: str | None = given.get("board")
        defaults["emit_board_runner"] = self.board is not None
        self.options = Options.from_keywords(
            **{"model_name": args.model.stem, **defaults, **steering, **translated(args)}
        )
        self.build = BuildOptions(given.get("cc"), given.get("sanitize", False), link=tuple(given.get("link", ())))
        self.model_path: Path = base / args.model
        self.test_data: Path | None = base / args.test_data_dir if "test_data_dir" in given else None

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
            selftest = selftest_for(self.source, self.options, begin)
            compilation = compile_model(self.source, self.options, begin, self.console.show, lists_plans, selftest)
        for warning in grouped_warnings(compilation.report.warnings):
            self.console.warn(warning)
        return compilation

    @contextmanager
    def connected(self, compilation: Compilation) -> Iterator[ConnectedBoard]:
        """The board of --board, which has shown that it holds this build."""
        assert self.board is not None
        with closing(SerialLink(self.board, self.args.baud, self.console.warn)) as link:
            yield ConnectedBoard(compilation.program, compilation.target, link)

    def trial(
        self, subject: Candidate, runtime: str = "onnxruntime", inputs_only: bool = False, is_thorough: bool = True
    ) -> Trial:
        """Runs the reference and the C, on the test data or on random inputs."""
        steps = self.args.steps
        if steps < 1:
            raise OptionError("--steps must be at least 1")
        with self.console.progress("Running") as begin:
            if self.test_data:
                trial = stored_trial(subject, self.test_data, runtime, steps, inputs_only, begin)
            else:
                trial = drawn_trial(subject, runtime, self.args.seed, steps, begin, is_thorough)
        for warning in dict.fromkeys(trial.warnings):
            self.console.warn(warning)
        return trial

    def trial_for_measuring(self, compilation: Compilation) -> tuple[Candidate, Trial]:
        with self.console.progress("Building"):
            executable = Executable(compilation.program, compilation.target, self.build.for_measuring())
        subject = Candidate(self.source, self.options, compilation, executable)
        return subject, self.trial(subject, is_thorough=False)
