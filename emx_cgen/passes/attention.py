"""Attention is one node where the fused kernel takes it, and elsewhere two products around a softmax."""

from __future__ import annotations

from emx_cgen.ir.attention import Attention
from emx_cgen.ir.build import add_node, axes_for, building
from emx_cgen.ir.dtypes import FLOAT16, FLOAT32, DType
from emx_cgen.ir.expr import as_expr
from emx_cgen.ir.graph import Graph, Map, Node, replace_nodes
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.tensor import Tensor
from emx_cgen.ops.nn.attention import plain_attention
from emx_cgen.options import Options
from emx_cgen.passes.masks import write_out_masks
from emx_cgen.passes.quantized import is_dequantized
from emx_cgen.passes.sensitivity import Sensitivities
from emx_cgen.passes.spelled_attention import recognise_attention
from emx_cgen.targets import FP, Target

# Beyond these, two products were measured to be faster.
_FEWEST_KEYS, _WIDEST_HEAD = 64, 256


def _suits_fused_kernel(node: Attention, target: Target, numerics: Numerics, dtype: DType = FLOAT32) -> bool:
    types = {node.q.dtype, node.k.dtype, node.v.dtype, node.softmax.dtype}
    if types != {dtype} or numerics.accumulator(dtype) is not FLOAT32:
        return False
    if not (target.lanes and target.admits(FP) and numerics.allows_noise):
        return False
    if 0 in (*node.score_shape, *node.k.shape, *node.v.shape) or as_expr(node.k.shape[2]).hi < _FEWEST_KEYS:
        return False
    sizes = node.q.shape[3], node.v.shape[3]
    if not all(isinstance(size, int) and size % target.lanes == 0 and size <= _WIDEST_HEAD for size in sizes):
        return False
    # Products do better with these: constants are packed when compiling, and codes are multiplied as integers.
    return not (node.k.is_constant or node.v.is_constant or (is_dequantized(node.q) and is_dequantized(node.k)))


def settle_attention(graph: Graph, target: Target, options: Options, numerics: Numerics) -> None:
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

    def is_wanted(node: Attention, dots: Tensor, result: Tensor) -> bool:
        with building(options):
            suits = any(_suits_fused_kernel(node, target, numerics, dtype) for dtype in (FLOAT32, FLOAT16))
        return suits and all(numerics.may_regroup(sensitivities.of_tensor(tensor)) for tensor in (dots, result))

    replace_nodes(graph.nodes, expand)
    if target.lanes and numerics.allows_noise:
        recognise_attention(graph, options, is_wanted)
    if options.optimize:
        write_out_masks(graph)
