"""From a model to its C files."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from emx_cgen.codegen.program import Program, emit_program
from emx_cgen.frontend.importer import import_model
from emx_cgen.frontend.loading import Model, ModelSource, load_model
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.printer import format_graph
from emx_cgen.ir.verifier import verify
from emx_cgen.options import Options
from emx_cgen.passes.profile import ProfileCheck
from emx_cgen.pipeline import STAGES, Settings, stages_named
from emx_cgen.report import Report, enforce_limits, make_report
from emx_cgen.targets import Target, find_target
from emx_cgen.targets.host import host_cpu_flags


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
    return compile_model(load_model(model_or_path), Options.from_keywords(**options))


def _print_ir(text: str) -> None:
    print(text, flush=True)


def compile_model(
    model: Model,
    options: Options,
    begin: Callable[[str], None] = lambda stage: None,
    show: Callable[[str], None] = _print_ir,
) -> Compilation:
    """`begin` hears of each stage as it starts, and `show` gets the text of --print-ir."""
    target, shown = find_target(options.target, options.profile, options.cc), stages_named(options.print_ir)
    settings = Settings(options, target, Numerics.of(options), ProfileCheck(target.profile))
    begin("reading the graph")
    graph = import_model(model, options)
    if "-march=native" in target.flags and not host_cpu_flags(options.cc):
        graph.warnings.append(
            "no C compiler tells what this CPU has, so `native` uses 128-bit vectors; "
            "name GCC or Clang with $CC, or give --target x86-64-v3"
        )
    for stage in STAGES:
        if options.optimize or stage.is_required:
            begin(stage.name)
            stage.run(graph, settings)
        if stage.name in shown:
            show(f"== after {stage.name} ==\n{format_graph(graph)}")
        if os.environ.get("EMX_CGEN_VERIFY_IR"):
            verify(graph, stage.name)
    begin("writing C")
    program = emit_program(graph, target, options)
    report = make_report(graph, program, target)
    enforce_limits(report, options)
    return Compilation(program, report, target)
