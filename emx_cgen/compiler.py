"""The pipeline, from a model to its C files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from emx_cgen.codegen.program import Program, emit_program
from emx_cgen.frontend.importer import import_model
from emx_cgen.frontend.loading import Model, ModelSource, load_model
from emx_cgen.ir.numerics import Numerics
from emx_cgen.kernels.registry import emit_kernels, plan_kernels
from emx_cgen.options import Options
from emx_cgen.passes.epilogues import simplify_epilogues
from emx_cgen.passes.fixed_point import lower_quantized_work
from emx_cgen.passes.folding import fold_constants
from emx_cgen.passes.fusion import fuse
from emx_cgen.passes.in_place import reuse_operands
from emx_cgen.passes.layout import choose_layouts
from emx_cgen.passes.profile import ProfileCheck
from emx_cgen.passes.quantized import use_integer_products
from emx_cgen.passes.rounding import keep_products_rounded
from emx_cgen.passes.stability import stabilise_logarithms
from emx_cgen.report import Report, enforce_limits, make_report
from emx_cgen.targets import INT, Target, find_target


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


def compile_model(model: Model, options: Options, begin: Callable[[str], None] = lambda stage: None) -> Compilation:
    """`begin` hears of each stage as it starts."""
    target = find_target(options.target, options.profile)
    numerics = Numerics.of(options)
    begin("importing")
    graph = import_model(model, options)
    profile_check = ProfileCheck(graph, target.profile)
    stabilise_logarithms(graph, numerics)
    begin("folding and fusing")
    if target.admits(INT):
        use_integer_products(graph, options, numerics)
    fold_constants(graph)
    if options.optimize:
        fuse(graph)
        simplify_epilogues(graph, options, numerics)
        lower_quantized_work(graph, target, options, numerics)
        keep_products_rounded(graph)
    profile_check.enforce(graph)
    begin("choosing kernels")
    plan_kernels(graph, target, options, numerics)
    fold_constants(graph)  # packs the weights
    if options.optimize:
        fuse(graph)  # what fed a contraction moves into the kernel's own copies
        choose_layouts(graph)
        reuse_operands(graph)
    begin("writing C")
    emit_kernels(graph, options)
    program = emit_program(graph, target, options)
    report = make_report(graph, program, target)
    enforce_limits(report, options)
    return Compilation(program, report, target)
