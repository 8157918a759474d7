"""Attention that the fused kernel does not take becomes two products around a softmax."""

from __future__ import annotations

from emx_cgen.ir.attention import Attention
from emx_cgen.ir.build import add_node, axes_for, building
from emx_cgen.ir.dtypes import FLOAT32
from emx_cgen.ir.expr import as_expr
from emx_cgen.ir.graph import Graph, Map, Node, replace_nodes
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ops.nn.attention import plain_attention
from emx_cgen.options import Options
from emx_cgen.passes.quantized import is_dequantized
from emx_cgen.passes.sensitivity import Sensitivities
from emx_cgen.targets import FP, Target

# Beyond these, two products were measured to be faster.
_FEWEST_KEYS, _WIDEST_HEAD = 64, 256


def _suits_fused_kernel(node: Attention, target: Target, numerics: Numerics) -> bool:
    types = {node.q.dtype, node.k.dtype, node.v.dtype, node.softmax.dtype, numerics.accumulator(FLOAT32)}
    if not (target.lanes and target.admits(FP) and numerics.allows_noise) or types != {FLOAT32}:
        return False
    if 0 in (*node.score_shape, *node.k.shape, *node.v.shape) or as_expr(node.k.shape[2]).hi < _FEWEST_KEYS:
        return False
    sizes = node.q.shape[3], node.v.shape[3]
    if not all(isinstance(size, int) and size % target.lanes == 0 and size <= _WIDEST_HEAD for size in sizes):
        return False
    # Products do better with these: constants are packed when compiling, and codes are multiplied as integers.
    return not (node.k.is_constant or node.v.is_constant or (is_dequantized(node.q) and is_dequantized(node.k)))


def expand_attention(graph: Graph, target: Target, options: Options, numerics: Numerics) -> None:
    """Runs before the other passes, so that they treat the pieces like any others."""
    sensitivities = Sensitivities(graph)

    def expand(node: Node) -> list[Node]:
        if not isinstance(node, Attention):
            return [node]
        with building(options, node) as nodes:
            if _suits_fused_kernel(node, target, numerics) and numerics.may_regroup(sensitivities.of_tensor(node.out)):
                return [node]
            result, axes = plain_attention(node).result, axes_for(node.out.shape)
            add_node(Map(node.out, axes, result[axes]))
        return nodes

    replace_nodes(graph.nodes, expand)
