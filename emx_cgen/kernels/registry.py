"""Kernel declarations, and the deterministic choice of one for each contraction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

import numpy as np

from emx_cgen.discovery import import_all
from emx_cgen.ir.attention import Attention
from emx_cgen.ir.build import add_node, building
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.dtypes import DType
from emx_cgen.ir.expr import Expr, walk
from emx_cgen.ir.graph import Graph, Map, Nest, Node, replace_nodes, walk_nodes
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.plans import Plan, Region
from emx_cgen.ir.reproducibility import is_reproducible
from emx_cgen.ir.tensor import Load, Storage, Tensor
from emx_cgen.kernels.attention import plan_attention
from emx_cgen.kernels.parallel import in_parallel
from emx_cgen.kernels.releasing import Collector, release, take_large_weights
from emx_cgen.kernels.widening import decoded_at_run_time, is_better_widened, widened
from emx_cgen.options import Options
from emx_cgen.passes.sensitivity import Sensitivities
from emx_cgen.targets import FP, INT, Target
from emx_cgen.targets.presets import Feature


class Tier(IntEnum):
    PORTABLE = 1  # ISO C
    VECTOR = 2  # GNU vector extensions
    TUNED = 3  # written for one instruction set


@dataclass(frozen=True)
class Kernel:
    """A kernel has two halves, and fuses any epilogue.

    `build` plans: it adds the maps that pack the operands, and a `Plan`. Once layout is settled, the plan emits loops.
    """

    name: str
    accumulators: tuple[DType, ...]
    accepts: Callable[[Contraction, Target], bool]
    build: Callable[[Contraction, Target], None]
    features: frozenset[Feature] = frozenset()  # that the target must have
    tier: Tier = Tier.PORTABLE
    boost: int = 0  # settles a tie within a tier
    profiles: tuple[str, ...] = ()  # the TOSA profiles it serves; by default the one that has its accumulator
    helpers: str = ""  # C functions that it calls, in the form of those in codegen/c/
    regroups: bool = False  # it does not add up the products as they are written, in whatever order
    is_relaxed: bool = False  # it serves only under --relaxed-numerics
    decodes: bool = False  # it takes weights that have a `Coding`, and only those
    # Under --reproducible only these serve. They give the bits of `plain_body`: integer sums are exact, and float sums
    # add one rounded product at a time, in the order of `depth` and through `TileSums`.
    # They may multiply padding by finite weights.
    is_reproducible: bool = False

    def serves(self, node: Contraction, target: Target) -> bool:
        profiles = self.profiles or (FP if node.accumulator.is_float else INT,)
        fits = node.accumulator in self.accumulators and self.features <= target.features
        fits = fits and self.decodes == (node.coding is not None)
        fits = fits and (not is_reproducible() or (self.is_reproducible and _may_multiply_padding(node)))
        return fits and target.admits(*profiles) and self.accepts(node, target)


def _may_multiply_padding(node: Contraction) -> bool:
    """The plain form leaves padding out of the sum, where 0 times an infinite weight would be NaN."""
    if not isinstance(node, Convolution) or not node.accumulator.is_float:
        return True
    is_known = node.coding is not None or node.w.is_constant
    return is_known and all(np.isfinite(part).all() for part in node.weight_values())


_kernels: list[Kernel] = []


def register(kernel: Kernel) -> None:
    _kernels.append(kernel)


@cache
def all_kernels() -> tuple[Kernel, ...]:
    """Best first. Every module of this package may declare some."""
    import_all(__package__)
    return tuple(sorted(_kernels, key=lambda kernel: (-kernel.tier, -kernel.boost, kernel.name)))


def choose_kernel(
    node: Contraction, target: Target, may_regroup: Callable[[], bool], is_relaxed: bool = False
) -> Kernel | None:
    if 0 in (*node.out.shape, *node.depth, *node.x.shape):
        return None
    serving = (kernel for kernel in all_kernels() if kernel.is_relaxed <= is_relaxed and kernel.serves(node, target))
    return next((kernel for kernel in serving if not kernel.regroups or may_regroup()), None)


def _name_constants(epilogue: Expr) -> None:
    """Gives them the names that they have as parameters of the layer's function."""
    for expr in walk(epilogue):
        if role := {Op.ADD: "bias", Op.MUL: "scale"}.get(expr.op):
            for operand in expr.args:
                if isinstance(operand, Load) and operand.tensor.is_constant:
                    operand.tensor.role = operand.tensor.role or role


def _only_outputs(graph: Graph) -> set[Tensor]:
    """The tensors whose one reader copies them, as they are, to an output."""
    nodes = list(walk_nodes(graph.nodes))
    readers = Counter(tensor for node in nodes for tensor in node.reads())
    copies = (node for node in nodes if isinstance(node, Map) and node.out.storage is Storage.OUTPUT)
    loads = (node.body for node in copies if isinstance(node.body, Load) and node.body.args == node.axes)
    return {load.tensor for load in loads if isinstance(load, Load) and readers[load.tensor] == 1}


def plan_kernels(graph: Graph, target: Target, options: Options, numerics: Numerics) -> None:
    """Replaces each contraction by its kernel's plan and packing, or by a plain map where no kernel serves."""
    sensitivities, collector, outputs = Sensitivities(graph), Collector(), _only_outputs(graph)

    def lower(node: Node) -> list[Node]:
        if isinstance(node, Attention):
            return [plan_attention(node, target)]
        if not isinstance(node, Contraction):
            return [node]

        def choice(form: Contraction) -> Kernel | None:
            if not options.optimize:
                return None
            return choose_kernel(
                form, target, lambda: numerics.may_regroup(sensitivities.of(node)), numerics.is_relaxed
            )

        if own := take_large_weights(node):
            sensitivities.of(node)  # all are found at once, and from weights that are about to go
        node.macs, node.is_only_an_output = node.multiplications, node.out in outputs
        with building(options, node) as nodes:
            form = widened(node) if node.coding and is_better_widened(node, target) else node
            kernel = choice(form)
            if form.coding and not kernel:
                kernel = choice(form := decoded_at_run_time(form))
            if kernel:
                _name_constants(form.epilogue)
                graph.helpers.add(kernel.helpers)
                kernel.build(form, target)
            else:
                add_node(Map(form.out, form.axes, form.plain_body(form.axes)))
        main = next(built for built in reversed(nodes) if node.out in built.writes())
        main.stand_in_for(node)
        main.kernel = kernel.name if kernel else ""
        for built in nodes:
            if isinstance(built, Map) and built is not main:
                built.is_staging = True
        kept = release(own, nodes)
        if own:
            collector.note_packed(node)
        return kept

    replace_nodes(graph.nodes, lower)


def loops_of(plan: Plan, options: Options, region: Region | None = None) -> Nest:
    is_shared = options.parallel and not region and not plan.overlap  # rows that overlap must finish in order
    if not (body := is_shared and in_parallel(plan, options.large_temp_threshold)):
        plan.emit(builder := NestBuilder(options.large_temp_threshold), region)
        body = builder.body
    loops = Nest(body)
    loops.stand_in_for(plan)
    loops.overlap = None if region else plan.overlap
    return loops


def emit_kernels(graph: Graph, options: Options) -> None:
    """Replaces each plan by its loops."""
    replace_nodes(graph.nodes, lambda node: [loops_of(node, options) if isinstance(node, Plan) else node])
