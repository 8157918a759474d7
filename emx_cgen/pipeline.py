"""The stages that take an imported graph to the nodes that C is written from. docs/architecture.md explains each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from emx_cgen.errors import OptionError
from emx_cgen.ir.graph import Graph
from emx_cgen.ir.numerics import Numerics
from emx_cgen.kernels.registry import emit_kernels, plan_kernels
from emx_cgen.options import Options
from emx_cgen.passes.attention import settle_attention
from emx_cgen.passes.epilogues import simplify_epilogues
from emx_cgen.passes.fixed_point import lower_quantized_work
from emx_cgen.passes.folding import fold_constants
from emx_cgen.passes.fusion import fuse
from emx_cgen.passes.in_place import reuse_operands
from emx_cgen.passes.layout import choose_layouts
from emx_cgen.passes.lookups import tie_tables
from emx_cgen.passes.narrowing import narrow_products
from emx_cgen.passes.one_nan import unify_nans
from emx_cgen.passes.profile import ProfileCheck
from emx_cgen.passes.quantized import use_quantized_operands
from emx_cgen.passes.rounding import keep_products_rounded
from emx_cgen.passes.stability import stabilise_logarithms
from emx_cgen.passes.state import append_to_state, update_state
from emx_cgen.passes.thinning import thin_dilated_inputs
from emx_cgen.schedule.scheduler import Scheduler
from emx_cgen.targets import Target
from emx_cgen.targets.presets import GENERIC


@dataclass(frozen=True)
class Settings:
    options: Options
    target: Target
    numerics: Numerics
    profile: ProfileCheck
    scheduler: Scheduler


@dataclass(frozen=True)
class Stage:
    name: str
    run: Callable[[Graph, Settings], None]
    is_required: bool = False  # it also runs under --no-optimize


STAGES = (
    Stage("import", lambda graph, s: s.profile.note_imported(graph), is_required=True),
    Stage("append", lambda graph, s: append_to_state(graph, s.options)),
    Stage("attention", lambda graph, s: settle_attention(graph, s.target, s.options, s.numerics), is_required=True),
    Stage("log-sum-exp", lambda graph, s: stabilise_logarithms(graph, s.numerics)),
    Stage("quantized", lambda graph, s: use_quantized_operands(graph, s.target, s.options, s.numerics)),
    Stage("fold", lambda graph, _: fold_constants(graph), is_required=True),
    Stage("fuse", lambda graph, _: fuse(graph)),
    Stage("narrow", lambda graph, s: narrow_products(graph, s.options)),
    Stage("thin", lambda graph, s: thin_dilated_inputs(graph, s.options)),
    Stage("epilogues", lambda graph, s: simplify_epilogues(graph, s.options, s.numerics)),
    Stage("fixed-point", lambda graph, s: lower_quantized_work(graph, s.target, s.options, s.numerics)),
    Stage("rounding", lambda graph, _: keep_products_rounded(graph)),
    Stage("profile", lambda graph, s: s.profile.enforce(graph), is_required=True),
    Stage("plan", lambda graph, s: plan_kernels(graph, s.target, s.options, s.numerics), is_required=True),
    Stage("pack", lambda graph, _: fold_constants(graph), is_required=True),
    Stage("tie", lambda graph, _: tie_tables(graph)),
    Stage("fuse-operands", lambda graph, _: fuse(graph)),
    Stage("layout", lambda graph, _: choose_layouts(graph)),
    Stage("state", lambda graph, s: update_state(graph, s.options), is_required=True),
    Stage("in-place", lambda graph, _: reuse_operands(graph)),
    Stage("schedule", lambda graph, s: s.scheduler.run(graph)),
    Stage("emit", lambda graph, s: emit_kernels(graph, s.options), is_required=True),
    Stage("one-nan", lambda graph, s: unify_nans(graph, s.numerics), is_required=True),
)

# Under --reproducible, an optional stage runs only if it is in one of these sets. The first are shown the real target,
# and must give the same bits whatever it is. All others are shown `generic`, so they cannot differ between targets.
_EXACT_FOR_ANY_TARGET = frozenset({"plan", "schedule"})
_ALIKE_FOR_ALL_TARGETS = frozenset(
    {"append", "log-sum-exp", "quantized", "fuse", "narrow", "thin", "epilogues", "fixed-point"}
    | {"fuse-operands", "layout", "in-place"}
)


def options_for_operators(options: Options) -> Options:
    """Under --reproducible they are not told the target either."""
    return replace(options, target=GENERIC.name) if options.reproducible else options


def run_stage(stage: Stage, graph: Graph, settings: Settings, begin: Callable[[str], None]) -> None:
    """Unless the options leave it out. `begin` hears its name."""
    is_wanted = settings.options.optimize
    if settings.numerics.reproducible and stage.name not in _EXACT_FOR_ANY_TARGET:
        is_wanted = is_wanted and stage.name in _ALIKE_FOR_ALL_TARGETS
        target = replace(GENERIC, profile=settings.target.profile)
        settings = replace(settings, target=target, options=options_for_operators(settings.options))
    if is_wanted or stage.is_required:
        begin(stage.name)
        stage.run(graph, settings)


def stages_named(names: tuple[str, ...]) -> set[str]:
    """For --print-ir, where "all" names every stage."""
    known = [stage.name for stage in STAGES]
    for name in names:
        if name not in (*known, "all"):
            raise OptionError(f"there is no stage {name!r}; choose from all, {', '.join(known)}")
    return set(known if "all" in names else names)
