"""The stages that take an imported graph to the functions that are printed as C. docs/architecture.md explains each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from emx_cgen.codegen.lowering import loop_stages
from emx_cgen.codegen.lowering.layers import outline_layers
from emx_cgen.codegen.lowering.pinning import pin_operations
from emx_cgen.codegen.lowering.sequencing import sequence_steps
from emx_cgen.codegen.module import Module
from emx_cgen.errors import OptionError
from emx_cgen.ir.numerics import Numerics
from emx_cgen.kernels.planning import emit_kernels, plan_kernels, settle_attention
from emx_cgen.loops.strips import put_in_strips
from emx_cgen.options import Options
from emx_cgen.passes.banded import skip_zeros
from emx_cgen.passes.dead_channels import remove_dead_channels
from emx_cgen.passes.epilogues import simplify_epilogues
from emx_cgen.passes.fixed_point import lower_quantized_work
from emx_cgen.passes.folding import fold_constants
from emx_cgen.passes.fusion import fuse
from emx_cgen.passes.in_place import reuse_operands
from emx_cgen.passes.layout import choose_layouts
from emx_cgen.passes.lookups import tie_tables
from emx_cgen.passes.narrowing import narrow_products
from emx_cgen.passes.one_nan import unify_nans
from emx_cgen.passes.partial_sums import keep_sums_whole
from emx_cgen.passes.profile import ProfileCheck
from emx_cgen.passes.quantized import use_quantized_operands
from emx_cgen.passes.rounding import keep_products_rounded
from emx_cgen.passes.stability import stabilise_logarithms
from emx_cgen.passes.state import append_to_state, update_state
from emx_cgen.passes.thinning import thin_dilated_inputs
from emx_cgen.schedule.scheduler import Scheduler
from emx_cgen.targets import Target


@dataclass(frozen=True)
class Settings:
    options: Options
    target: Target
    numerics: Numerics
    profile: ProfileCheck
    scheduler: Scheduler


class Keeps(Enum):
    """What a stage preserves under --reproducible."""

    BITS = auto()  # it gives the same bits whatever the target is, so it is shown the real one
    AGREEMENT = auto()  # it may round otherwise, so it is shown `generic` and does the same for every target
    NOTHING = auto()  # it does not run


@dataclass(frozen=True)
class Stage:
    name: str
    run: Callable[[Module, Settings], None]
    keeps: Keeps = Keeps.NOTHING
    is_required: bool = False  # it also runs under --no-optimize


_BITS, _AGREEMENT = Keeps.BITS, Keeps.AGREEMENT
GRAPH_STAGES = (
    Stage("import", lambda m, s: s.profile.note_imported(m.graph), _BITS, is_required=True),
    Stage("append", lambda m, s: append_to_state(m.graph, s.numerics), _AGREEMENT),
    Stage("attention", lambda m, s: settle_attention(m.graph, s.target, s.numerics), _AGREEMENT, is_required=True),
    Stage("log-sum-exp", lambda m, _: stabilise_logarithms(m.graph), _AGREEMENT),
    Stage("quantized", lambda m, s: use_quantized_operands(m.graph, s.target, s.numerics), _AGREEMENT),
    Stage("fold", lambda m, _: fold_constants(m.graph), _BITS, is_required=True),
    Stage("fuse", lambda m, _: fuse(m.graph), _BITS),
    Stage("narrow", lambda m, s: narrow_products(m.graph, s.numerics), _BITS),
    Stage("thin", lambda m, s: thin_dilated_inputs(m.graph, s.numerics), _BITS),
    Stage("partial-sums", lambda m, s: keep_sums_whole(m.graph, s.target, s.numerics), _AGREEMENT),
    Stage("epilogues", lambda m, s: simplify_epilogues(m.graph, s.numerics), _AGREEMENT),
    Stage("fixed-point", lambda m, s: lower_quantized_work(m.graph, s.target, s.numerics), _AGREEMENT),
    Stage("dead-channels", lambda m, s: remove_dead_channels(m.graph, s.target, s.numerics), _BITS),
    Stage("banded", lambda m, s: skip_zeros(m.graph, s.target, s.numerics)),
    Stage("rounding", lambda m, _: keep_products_rounded(m.graph)),
    Stage("profile", lambda m, s: s.profile.enforce(m.graph), _BITS, is_required=True),
    Stage("plan", lambda m, s: plan_kernels(m.graph, s.target, s.numerics), _BITS, is_required=True),
    Stage("pack", lambda m, _: fold_constants(m.graph), _BITS, is_required=True),
    Stage("tie", lambda m, _: tie_tables(m.graph)),
    Stage("fuse-operands", lambda m, _: fuse(m.graph), _BITS),
    Stage("layout", lambda m, s: choose_layouts(m.graph, s.target.lanes, s.numerics), _BITS),
    Stage("state", lambda m, s: update_state(m.graph, s.numerics), _BITS, is_required=True),
    Stage("in-place", lambda m, _: reuse_operands(m.graph), _BITS),
)
# These depend on the room for the workspace, so they run again if the first plan is past --max-ram.
LOWERING_STAGES = (
    Stage("schedule", lambda m, s: s.scheduler.run(m.graph), _BITS),
    Stage("emit", lambda m, s: emit_kernels(m.graph, s.options), _BITS, is_required=True),
    Stage("one-nan", lambda m, s: unify_nans(m.graph, s.numerics), _BITS, is_required=True),
    Stage("place", lambda m, s: m.place(s.target, s.options), _BITS, is_required=True),
    Stage("outline", lambda m, _: outline_layers(m), _BITS, is_required=True),
    Stage("arrange", lambda m, _: loop_stages.arrange_loops(m), _BITS, is_required=True),
    Stage("vectorize", lambda m, s: loop_stages.vectorize_functions(m, s.target, s.numerics), _BITS),
    Stage("strips", lambda m, s: put_in_strips(m.functions, s.target), _BITS),
    Stage("flatten", lambda m, _: loop_stages.flatten_functions(m), _BITS, is_required=True),
    Stage("threads", lambda m, s: loop_stages.share_among_threads(m, s.options), _BITS, is_required=True),
    Stage("sequence", lambda m, _: sequence_steps(m), _BITS, is_required=True),
    Stage("watchdog", lambda m, s: loop_stages.pace_watchdog(m, s.options), _BITS, is_required=True),
    Stage("pin", lambda m, s: pin_operations(m, s.numerics), _BITS, is_required=True),
)
STAGES = (*GRAPH_STAGES, *LOWERING_STAGES)


def run_stage(stage: Stage, module: Module, settings: Settings, begin: Callable[[str], None]) -> None:
    """Runs the stage if it is enabled, calling `begin(stage.name)` first."""
    numerics = settings.numerics
    if (numerics.allows_rewrites or stage.is_required) and not (numerics.reproducible and stage.keeps is Keeps.NOTHING):
        begin(stage.name)
        is_shown = stage.keeps is Keeps.BITS
        stage.run(module, settings if is_shown else replace(settings, target=numerics.visible(settings.target)))


def stages_named(names: tuple[str, ...]) -> set[str]:
    """The stages that --print-ir asks for, where "all" names every stage."""
    known = [stage.name for stage in STAGES]
    for name in names:
        if name not in (*known, "all"):
            raise OptionError(f"there is no stage {name!r}", f"choose from all, {', '.join(known)}")
    return set(known if "all" in names else names)
