"""Contractions of dequantised operands work on the codes.

If both operands are quantised, the sum becomes an integer one. What follows the product (bias, activation,
requantisation) is left as it is, and later fuses into the epilogue. If only the weights are, they stay codes, scales
and zero points until a kernel is chosen.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from emx_cgen.ir import rewrite
from emx_cgen.ir.build import axes_for, building, compute, copied, region
from emx_cgen.ir.contraction import Coding, Contraction
from emx_cgen.ir.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT32
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.expr import Expr, Extent, Index, as_expr, const, loop_index, variable, walk
from emx_cgen.ir.graph import Graph, Node, replace_nodes
from emx_cgen.ir.index import ceil_div, product
from emx_cgen.ir.numerics import Numerics, is_normal
from emx_cgen.ir.operations import Op
from emx_cgen.ir.scalar import absolute, cast, select
from emx_cgen.ir.tensor import Decoding, Load, Tensor
from emx_cgen.options import Options
from emx_cgen.targets import INT, Target

_MOST_MOVES = 16


@dataclass(frozen=True)
class _Dequantized:
    """tensor[axes] is (stored - zero) * scale."""

    axes: Index
    stored: Expr
    zero: Expr
    scale: Expr
    scales: tuple[str, ...]  # in words

    def at(self, part: Expr, index: Sequence[Extent]) -> Expr:
        return rewrite.at_index(part, self.axes, index)


def use_quantized_operands(graph: Graph, target: Target, options: Options, numerics: Numerics) -> None:
    def convert(node: Node) -> list[Node]:
        if not isinstance(node, Contraction) or not node.accumulator.is_float:
            return [node]
        may_be_integer = numerics.allows_noise and target.admits(INT) and node.x.dtype is FLOAT32
        for change in (_as_integers, _with_coded_weights) if may_be_integer else (_with_coded_weights,):
            with building(options) as nodes:
                changed = change(node)
            if changed:
                for built in nodes:
                    built.rely_on(node.after)
                return [*nodes, changed]
        return [node]

    replace_nodes(graph.nodes, convert)


def _with_coded_weights(node: Contraction) -> Contraction | None:
    if not node.w.is_constant or node.w.size == 0 or (w := _dequantized(node.w)) is None:
        return None
    shape = [int(as_expr(extent).value) for extent in node.w.shape]
    block = tuple(_block_size(axis, extent, (w.scale, w.zero)) for axis, extent in zip(w.axes, shape))
    if math.prod(block) == 1:
        return None  # a scale for each weight saves nothing

    def for_each_block(part: Expr) -> Tensor:
        blocks = list(map(ceil_div, shape, block))
        return compute(blocks, lambda *i: w.at(part, [position * size for position, size in zip(i, block)]))

    coding = Coding(for_each_block(w.scale), for_each_block(w.zero), block, node.w.dtype)
    codes = compute(shape, lambda *i: w.at(w.stored, i))
    return replace(node, w=codes, coding=coding, scales=(*node.scales, *w.scales))


def _block_size(axis: Expr, extent: int, parameters: Sequence[Expr]) -> int:
    """The most neighbours along an axis for which the parameters are sure to be the same."""
    if not any(axis in parameter.variables for parameter in parameters):
        return extent
    divisions = (part for part in walk(*parameters) if part.op is Op.FLOORDIV and axis in part.variables)
    for size in sorted({part.args[1].value for part in divisions if part.args[1].is_const}, reverse=True):
        block, member = loop_index("block", ceil_div(extent, size)), loop_index("member", size)
        if not any(member in rewrite.replace(part, {axis: block * size + member}).variables for part in parameters):
            return int(size)
    return 1


def _as_integers(node: Contraction) -> Contraction | None:
    x, w = _dequantized(node.x), _dequantized(node.w)
    if x is None or w is None or x.stored.dtype.bits != 8 or not isinstance(x.stored, Load):
        return None
    if not all(side.zero.dtype is INT32 and side.stored.dtype.holds(*side.zero.span) for side in (x, w)):
        return None
    channel = w.axes[node.weight_channel_axis]
    if not (x.scale.variables | x.zero.variables).isdisjoint(x.axes):
        return None
    if not w.scale.variables.isdisjoint(set(w.axes) - {channel}):
        return None  # a scale that varies along the sum cannot be taken out of it
    centred = compute(node.w.shape, lambda *i: w.at(cast(w.stored, INT32) - w.zero, i), INT16)
    values = constant_value(centred) if centred.size != 0 else None
    least, most = (-255, 255) if values is None else (int(values.min()), int(values.max()))
    if as_expr(product(node.depth)).hi * 255 * max(-least, most) >= 2**31:
        return None
    weights = copied(centred, dtype=INT8) if INT8.holds(least, most) else centred
    stored = compute(node.x.shape, lambda *i: x.at(x.stored, i))
    columns = node.w.shape[node.weight_channel_axis]

    def table(scale: Expr) -> Tensor:
        return compute((columns if channel in scale.variables else 1,), lambda n: rewrite.replace(scale, {channel: n}))

    with region():
        both = constant_value(table(cast(x.scale, FLOAT64) * cast(w.scale, FLOAT64)))
    factors = [x.scale * w.scale] if both is not None and is_normal(both) else _smaller_first(x.scale, w.scale)
    total = variable("total", INT32)
    epilogue = cast(total, FLOAT32)
    for factor in factors:
        epilogue *= table(factor)[node.axes[node.channel_axis]] if channel in factor.variables else factor
    scales = (*node.scales, *x.scales, *w.scales)
    return replace(node, total=total, epilogue=epilogue, x=stored, w=weights, x_zero=x.zero, scales=scales)


def _smaller_first(a: Expr, b: Expr) -> list[Expr]:
    """The two factors, smaller first. Applied in turn, they overflow or underflow only if the result does."""
    is_ordered = absolute(a) < absolute(b)
    return [select(is_ordered, a, b), select(is_ordered, b, a)]


def is_dequantized(tensor: Tensor) -> bool:
    return _dequantized(tensor) is not None


def _dequantized(tensor: Tensor) -> _Dequantized | None:
    """Looks through reshapes and transposes for integer codes of at most 8 bits."""
    axes = axes_for(tensor.shape)
    value = tensor[axes]
    for _ in range(_MOST_MOVES):
        if not isinstance(value, Load) or not (formula := value.tensor.definition):
            return None
        decoding = formula.decoding
        if formula.body.op is Op.CAST and isinstance(code := formula.body.args[0], Load):
            decoding = decoding or Decoding(code, const(0), const(1.0))  # a plain Cast
        if decoding:
            parts = decoding.code, decoding.zero, cast(decoding.scale, FLOAT32)
            code, zero, scale = (rewrite.at_index(part, formula.axes, value.args) for part in parts)
            if not code.dtype.is_integer or code.dtype.bits > 8:
                return None
            return _Dequantized(
                axes, code, cast(zero, FLOAT32 if zero.dtype.is_float else INT32), scale, formula.scales
            )
        value = rewrite.at_index(formula.body, formula.axes, value.args)
    return None
