"""Float contractions of dequantised operands become integer ones.

What follows the product (bias, activation, requantisation) is left as it is, and later fuses into the epilogue.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from emx_cgen.ir import rewrite
from emx_cgen.ir.build import axes_for, building, compute, copied, region
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT32
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.expr import Expr, Index, as_expr, const, variable
from emx_cgen.ir.graph import Graph, Node, replace_nodes
from emx_cgen.ir.index import product
from emx_cgen.ir.numerics import Numerics, is_normal
from emx_cgen.ir.operations import Op
from emx_cgen.ir.scalar import absolute, cast, select
from emx_cgen.ir.tensor import Load, Tensor
from emx_cgen.options import Options

_MOST_MOVES = 16


@dataclass(frozen=True)
class _Dequantized:
    """tensor[axes] is (stored - zero) * scale."""

    axes: Index
    stored: Expr
    zero: Expr
    scale: Expr

    def at(self, part: Expr, index: Index) -> Expr:
        return rewrite.replace(part, rewrite.moving(self.axes, index))


def use_integer_products(graph: Graph, options: Options, numerics: Numerics) -> None:
    if not numerics.allows_noise:
        return

    def convert(node: Node) -> list[Node]:
        if not isinstance(node, Contraction) or node.out.dtype is not FLOAT32:
            return [node]
        with building(options) as nodes:
            integer = _as_integers(node)
        for built in nodes:
            built.rely_on(node.after)
        return [node] if integer is None else [*nodes, integer]

    replace_nodes(graph.nodes, convert)


def _as_integers(node: Contraction) -> Contraction | None:
    x, w = _dequantized(node.x), _dequantized(node.w)
    if x is None or w is None or x.stored.dtype.bits != 8:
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
    return replace(node, total=total, epilogue=epilogue, x=stored, w=weights, x_zero=x.zero)


def _smaller_first(a: Expr, b: Expr) -> list[Expr]:
    """An integer times these, one after the other, overflows or underflows only if the true result does."""
    is_ordered = absolute(a) < absolute(b)
    return [select(is_ordered, a, b), select(is_ordered, b, a)]


def _dequantized(tensor: Tensor) -> _Dequantized | None:
    axes = axes_for(tensor.shape)
    value = tensor[axes]
    for _ in range(_MOST_MOVES):  # looks through reshapes and transposes
        if value.dtype is FLOAT32 and (inner := rewrite.written_out(value)) is not None:
            value = inner
    value, scale = value.args if value.op is Op.MUL else (value, const(1.0))
    if value.op is not Op.CAST or value.dtype is not FLOAT32 or not value.args[0].dtype.is_integer:
        return None
    stored, zero = value.args[0].args if value.args[0].op is Op.SUB else (value.args[0], const(0, INT32))
    while stored.op is Op.CAST and stored.args[0].dtype.is_integer and stored.args[0].dtype.bits < stored.dtype.bits:
        if stored.args[0].lo < stored.lo:
            return None  # the cast wraps
        stored = stored.args[0]
    if (
        not isinstance(stored, Load)
        or stored.dtype.bits > 8
        or zero.dtype is not INT32
        or not stored.dtype.holds(zero.lo, zero.hi)
    ):
        return None
    return _Dequantized(axes, stored, zero, scale)
