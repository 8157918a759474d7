"""From a model to its C files."""

from __future__ import annotations

import itertools
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from emx_cgen.codegen.program import Program, emit_program
from emx_cgen.codegen.provenance import model_sha256
from emx_cgen.errors import CompileWarning, OptionError, grouped_warnings
from emx_cgen.frontend.importer import import_model
from emx_cgen.frontend.loading import Model, ModelSource, load_model
from emx_cgen.ir.graph import Graph
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.printer import format_graph
from emx_cgen.ir.reproducibility import reproducibly
from emx_cgen.ir.verifier import verify
from emx_cgen.options import Options
from emx_cgen.passes.profile import ProfileCheck
from emx_cgen.pipeline import STAGES, Settings, options_for_operators, run_stage, stages_named
from emx_cgen.report import Report, enforce_limits, make_report, workspace_that_fits
from emx_cgen.schedule.scheduler import Scheduler
from emx_cgen.targets import Target, find_target
from emx_cgen.targets.host import host_cpu_flags

_SCHEDULED = {"schedule", "emit"}  # the stages whose results depend on the room for the workspace


@dataclass(frozen=True)
class Compilation:
    """`files` and `report` are public; the rest is for the runner."""

    program: Program
    report: Report
    target: Target

    @property
    def files(self) -> dict[str, str | bytes]:
        return self.program.files


def compile(model_or_path: ModelSource, **options: Any) -> Compilation:
    """Compiles a model to C, in memory. The options are the command line's flags, with underscores."""
    compilation = compile_model(load_model(model_or_path), Options.from_keywords(**options))
    raise_warnings(compilation.report.warnings)
    return compilation


def raise_warnings(texts: Iterable[str]) -> None:
    """Issues them as CompileWarning, at the line that called this package. Commands print theirs instead."""
    package = os.path.join(os.path.dirname(__file__), "")
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    own = sum(1 for _ in itertools.takewhile(lambda frame: frame.f_code.co_filename.startswith(package), frames))
    for text in grouped_warnings(texts):
        warnings.warn(text, CompileWarning, stacklevel=own + 1)


def _print_ir(text: str) -> None:
    print(text, flush=True)


def compile_model(
    model: Model,
    options: Options,
    begin: Callable[[str], None] = lambda stage: None,
    show: Callable[[str], None] = _print_ir,
    lists_plans: bool = False,
) -> Compilation:
    """`begin` hears of each stage as it starts, and `show` gets the text of --print-ir.

    With `lists_plans`, the report also holds the plans that were not taken.
    """
    target, shown = find_target(options.target, options.profile, options.cc), stages_named(options.print_ir)
    if options.parallel and target.bare_metal:
        raise OptionError(f"--parallel needs threads, which the target {target.name} lacks")
    sha256 = model_sha256(model)  # first, so that its copy of the model does not raise the peak of memory
    with reproducibly(options.reproducible):
        # A budget that does not change the plan leaves the C, and so its checksum, as it is.
        emit = partial(emit_program, options=replace(options, max_ram=None), model_sha256=sha256)
        compilation = _compile(model, Scheduler(target, options, None, lists_plans), emit, shown, begin, show)
        # What the stack, the state and the loaded weights leave for the workspace is known only once there is a plan.
        room = workspace_that_fits(compilation.report, options)
        if room and options.optimize and options.minimize == "time":
            scheduler = Scheduler(target, options, room, lists_plans)
            compilation = _compile(model, scheduler, partial(emit, options=options), shown & _SCHEDULED, begin, show)
    enforce_limits(compilation.report, options)
    return compilation


def _compile(
    model: Model,
    scheduler: Scheduler,
    emit: Callable[[Graph, Target], Program],
    shown: set[str],
    begin: Callable[[str], None],
    show: Callable[[str], None],
) -> Compilation:
    target, options = scheduler.target, scheduler.options
    settings = Settings(options, target, Numerics.of(options), ProfileCheck(target.profile), scheduler)
    begin("reading the graph")
    graph = import_model(model, options_for_operators(options))
    if "-march=native" in target.flags and not host_cpu_flags(options.cc):
        graph.warnings.append(
            "no C compiler tells what this CPU has, so `native` uses 128-bit vectors; "
            "name GCC or Clang with $CC, or give --target x86-64-v3"
        )
    for stage in STAGES:
        run_stage(stage, graph, settings, begin)
        if stage.name in shown:
            show(f"== after {stage.name} ==\n{format_graph(graph)}")
        if os.environ.get("EMX_CGEN_VERIFY_IR"):
            verify(graph, stage.name)
    begin("writing C")
    program = emit(graph, target)
    return Compilation(program, make_report(graph, program, target, scheduler), target)
