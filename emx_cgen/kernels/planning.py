"""The stages that choose kernels for the graph's nodes, and the stage that has their plans write loops."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from functools import partial

from emx_cgen.ir.attention import Attention
from emx_cgen.ir.build import add_node, axes_for, building
from emx_cgen.ir.contraction import Contraction, MatMul
from emx_cgen.ir.expr import Expr, Shape, as_expr, walk
from emx_cgen.ir.graph import Graph, Map, Nest, Node, replace_nodes, walk_nodes
from emx_cgen.ir.index import product
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.numerics import Numerics, Sensitivity
from emx_cgen.ir.operations import Op
from emx_cgen.ir.plans import Plan, Region
from emx_cgen.ir.tensor import Load, Storage, Tensor
from emx_cgen.ir.weights import LARGE, WeightOwner, largest_source
from emx_cgen.kernels.parallel import in_parallel
from emx_cgen.kernels.registry import Kernel, choose_kernel, kernels_for
from emx_cgen.kernels.widening import decoded_at_run_time, is_better_widened, widened
from emx_cgen.ops.nn.attention import plain_attention
from emx_cgen.options import Options
from emx_cgen.passes.masks import write_out_masks
from emx_cgen.passes.quantized import is_dequantized
from emx_cgen.passes.sensitivity import Sensitivities
from emx_cgen.passes.spelled_attention import recognise_attention
from emx_cgen.targets import Target


def settle_attention(graph: Graph, target: Target, numerics: Numerics) -> None:
    """Makes attention one node where a kernel takes it, and elsewhere two products around a softmax.

    It runs before the other passes, so that they treat the pieces like any others.
    """
    sensitivities = Sensitivities(graph)

    def has_kernel(node: Attention, *results: Tensor) -> bool:
        if not choose_kernel(node, target, numerics, lambda: max(map(sensitivities.of_tensor, results))):
            return False
        # Products do better with these: constants are packed when compiling, and codes are multiplied as integers.
        with building(numerics):
            return not (node.k.is_constant or node.v.is_constant or (is_dequantized(node.q) and is_dequantized(node.k)))

    def expand(node: Node) -> list[Node]:
        if not isinstance(node, Attention) or has_kernel(node, node.out):
            return [node]
        with building(numerics, node) as nodes:
            result, axes = plain_attention(node).result, axes_for(node.out.shape)
            add_node(Map(node.out, axes, result[axes]))
        return nodes

    replace_nodes(graph.nodes, expand)
    if numerics.allows_noise and kernels_for(Attention, target):
        recognise_attention(graph, numerics, has_kernel)
    if numerics.allows_rewrites:
        write_out_masks(graph)


def plan_kernels(graph: Graph, target: Target, numerics: Numerics) -> None:
    """Replaces each contraction by its kernel's plan and packing, or by a plain map where no kernel serves."""
    sensitivities, owner, outputs = Sensitivities(graph), WeightOwner(graph), _only_outputs(graph)
    _mark_shared_weights(graph)

    def build(node: Contraction | Attention) -> Kernel | None:
        if isinstance(node, Attention):
            kernel = choose_kernel(node, target, numerics, lambda: Sensitivity.SMOOTH)
            assert kernel, "`settle_attention` keeps only the nodes that a kernel takes"
            kernel.build(node, target)
            return kernel
        node.is_only_an_output, sensitivity = node.out in outputs, partial(sensitivities.of, node)
        form = widened(node) if node.coding and is_better_widened(node, target) else node
        kernel = choose_kernel(form, target, numerics, sensitivity)
        if form.coding and not kernel:
            kernel = choose_kernel(form := decoded_at_run_time(form), target, numerics, sensitivity)
        if kernel:
            _name_constants(form.epilogue)
            kernel.build(form, target)
        else:
            add_node(Map(form.out, form.axes, form.plain_body(form.axes)))
        return kernel

    def plan(node: Node) -> list[Node]:
        if not isinstance(node, Contraction | Attention):
            return [node]
        node.macs = node.multiplications
        with building(numerics, node) as nodes:
            kernel = build(node)
        main = next(built for built in reversed(nodes) if node.out in built.writes())
        main.stand_in_for(node)
        if kernel:
            main.kernel = kernel.name
            graph.helpers.add(kernel.helpers)
        for built in nodes:
            if isinstance(built, Map) and built is not main:
                built.is_staging = True
        if not isinstance(node, Contraction) or not _has_large_weights(node):
            return nodes
        sensitivities.of(node)  # all are found at once, from weights that are about to be released
        return _with_packing_done(node, nodes, owner)

    replace_nodes(graph.nodes, plan)


def _has_large_weights(node: Contraction) -> bool:
    return node.w.is_constant and as_expr(node.w.size).hi >= LARGE


def _with_packing_done(node: Contraction, built: list[Node], owner: WeightOwner) -> list[Node]:
    """Stores the constants that a node's kernel has built, and returns the other nodes."""
    packed = {new.out for new in built if isinstance(new, Map) and new.out.is_constant}
    kept = [new for new in built if not (isinstance(new, Map) and new.out in packed)]
    reads = [tensor for new in kept for tensor in new.reads()]
    owner.add_reads(reads)
    for tensor in filter(packed.__contains__, reads):
        owner.store(tensor)
    owner.drop_reads(node.reads())
    return kept


def _mark_shared_weights(graph: Graph) -> None:
    """Finds products of the same large weights and unlike rows, as the two branches of a merged decoder have."""
    users: defaultdict[tuple[Tensor, Shape], list[MatMul]] = defaultdict(list)
    for node in walk_nodes(graph.nodes):
        if isinstance(node, MatMul) and node.w.rank == 2 and _has_large_weights(node):
            users[largest_source(node.w), node.w.shape].append(node)
    for nodes in users.values():
        if len({product(node.x.shape[:-1]) for node in nodes}) > 1:
            for node in nodes:
                node.shares_weights = True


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


def nodes_for_level(nodes: list[Node], level: Target) -> list[Node]:
    """Copies of the nodes that lowering would change, with each plan in the vectors of one of a target's levels."""

    def copied(node: Node) -> Node:
        if not (blocks := node.blocks()):
            return node.for_level(level) if isinstance(node, Plan) else node
        other = copy.copy(node)
        for name, value in vars(node).items():
            if any(value is block for block in blocks):
                setattr(other, name, nodes_for_level(value, level))
        return other

    return list(map(copied, nodes))
