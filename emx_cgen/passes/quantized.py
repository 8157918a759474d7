"""Contractions of dequantised operands work on the codes.

If both operands are quantised, the sum becomes an integer one. What follows the product (bias, activation,
requantisation) is left as it is, and later fuses into the epilogue. If only the weights are, they stay codes, scales
and zero points until a kernel is chosen. So do weights of float16 and bfloat16.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from emx_cgen.ir import rewrite
from emx_cgen.ir.build import axes_for, building, compute, constant, copied, learned, region
from emx_cgen.ir.contraction import FEW_WEIGHTS, Coding, Contraction, is_symmetric
from emx_cgen.ir.deferring import deferred, fixed_shape, from_sources, values_of
from emx_cgen.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT8, Array, DType
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.expr import Expr, Extent, Index, Var, as_expr, const, loop_index, variable, walk
from emx_cgen.ir.graph import Graph, Map, Node, replace_nodes
from emx_cgen.ir.index import ceil_div, product
from emx_cgen.ir.numerics import Numerics, is_normal
from emx_cgen.ir.operations import Op
from emx_cgen.ir.scalar import absolute, cast, select
from emx_cgen.ir.tensor import Decoding, Load, Tensor
from emx_cgen.ir.weights import largest_source
from emx_cgen.passes.lookups import decode_after_lookup
from emx_cgen.targets import FP, INT, Target

_MOST_MOVES = 16
_SHORT_FLOATS = (FLOAT16, BFLOAT16)


@dataclass(frozen=True)
class _Dequantized:
    """tensor[axes] is (stored - zero) * scale."""

    axes: Index
    stored: Expr
    zero: Expr
    scale: Expr
    scales: tuple[str, ...]  # in words
    dtype: DType  # the type that it is rounded to
    allows_int8_input: bool = False

    def at(self, part: Expr, index: Sequence[Extent]) -> Expr:
        return rewrite.at_index(part, self.axes, index)


def use_quantized_operands(graph: Graph, target: Target, numerics: Numerics) -> None:
    # A profile that has floats but no `int16` keeps such products in floats. One with neither refuses them by name.
    takes_int16 = target.admits("int16") or not target.admits(FP)
    as_integers = partial(_as_integers, most_bits=16 if takes_int16 else 8)

    def convert(node: Node) -> list[Node]:
        if isinstance(node, Map) and target.admits(INT):
            decode_after_lookup(node)
        if not isinstance(node, Contraction) or not node.accumulator.is_float:
            return [node]
        may_be_integer = numerics.allows_rewrites and target.admits(INT) and node.x.dtype is FLOAT32
        for change in (as_integers, _with_coded_weights) if may_be_integer else (_with_coded_weights,):
            with building(numerics) as nodes:
                changed = change(node)
            if changed:
                for built in nodes:
                    built.rely_on(node.after)
                return [*nodes, changed]
        return [node]

    replace_nodes(graph.nodes, convert)


def _with_coded_weights(node: Contraction) -> Contraction | None:
    if not node.w.is_constant or node.w.size == 0 or (w := _dequantized(node.w) or _short_floats(node.w)) is None:
        return None
    shape, name = fixed_shape(node.w.shape), largest_source(node.w).name
    block = tuple(_block_size(axis, extent, (w.scale, w.zero)) for axis, extent in zip(w.axes, shape))
    if math.prod(block) == 1:
        return None  # a scale for each weight saves nothing

    def for_each_block(part: Expr, types: Sequence[DType], role: str) -> Tensor:
        blocks = [-(-extent // size) for extent, size in zip(shape, block)]
        return _narrowest(blocks, lambda *i: w.at(part, list(map(operator.mul, i, block))), types, f"{name}_{role}")

    code, zero, bits = w.stored, w.zero, w.stored.dtype.wide.bits
    if node.w.is_learned and code.dtype is INT8 and _is_symmetric(node, w):
        zero = const(0, zero.dtype)
    if code.dtype.is_float:
        bits = code.dtype.bits
    elif code.hi - code.lo < 16 and (code.lo >= 0 or zero.dtype.is_integer):
        bits, least = 2 if code.hi - code.lo < 4 else 4, int(code.lo)
        code, zero = cast(cast(code, code.dtype.wide) - least, UINT8), zero - least
    scales = for_each_block(w.scale, (BFLOAT16, FLOAT16), "scales")
    zeros = for_each_block(cast(zero, FLOAT32), (UINT8, INT8, FLOAT16), "zeros")
    coding = Coding(scales, zeros, block, w.dtype, bits, w.allows_int8_input)
    codes = deferred(shape, lambda *i: w.at(code, i), name=name)
    return replace(node, w=codes, coding=coding, scales=(*node.scales, *w.scales))


def _narrowest(shape: Sequence[int], element: Callable[..., Expr], types: Sequence[DType], name: str) -> Tensor:
    """Float32 values in the first of `types` that holds them exactly, and only one of them if all are the same."""
    whole = deferred(shape, element, name=name)
    values = values_of(whole)
    if whole.is_learned:
        return _narrowest_by_type(whole, element, types)
    bits = values.view(np.uint32)
    if bits.min() == bits.max():
        return constant(np.full([1] * len(shape), values.flat[0]), FLOAT32, name)
    with np.errstate(all="ignore"):
        fitting = (t for t in types if np.array_equal(values.astype(t.numpy).astype(np.float32).view(np.uint32), bits))
        return deferred(shape, element, next(fitting, FLOAT32), name)


def _narrowest_by_type(whole: Tensor, element: Callable[..., Expr], types: Sequence[DType]) -> Tensor:
    """The same, for whatever values another weight file may hold."""
    value = element(*axes_for(whole.shape))
    if not value.variables:
        return learned(values_of(whole)[(slice(1),) * whole.rank], FLOAT32, whole.name)
    source = value.args[0] if value.op is Op.CAST else value
    fitting = (
        t for t in types if t is source.dtype or (t.is_integer and source.dtype.is_integer and t.holds(*source.span))
    )
    return deferred(fixed_shape(whole.shape), element, next(fitting, FLOAT32), whole.name)


def _short_floats(tensor: Tensor) -> _Dequantized | None:
    """Looks through a Cast for float16 or bfloat16, which are their own codes."""
    axes = axes_for(tensor.shape)
    value = tensor[axes] if tensor.dtype in _SHORT_FLOATS else from_sources(tensor[axes])
    value = value.args[0] if value.op is Op.CAST and value.dtype is FLOAT32 else value
    if value.dtype not in _SHORT_FLOATS or as_expr(tensor.size).hi <= FEW_WEIGHTS:
        return None
    return _Dequantized(axes, value, const(0, INT32), const(1.0), (), tensor.dtype)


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


def _as_integers(node: Contraction, most_bits: int) -> Contraction | None:
    x, w = _dequantized(node.x, most_bits), _dequantized(node.w)
    if x is None or w is None or x.stored.dtype.bits < 8 or not isinstance(x.stored, Load):
        return None
    if not (x.dtype is w.dtype is FLOAT32):
        return None
    if not all(side.zero.dtype is INT32 and side.stored.dtype.holds(*side.zero.span) for side in (x, w)):
        return None
    channel = w.axes[node.weight_channel_axis]
    if not (x.scale.variables | x.zero.variables).isdisjoint(x.axes):
        return None
    if not w.scale.variables.isdisjoint(set(w.axes) - {channel}):
        return None  # a scale that varies along the sum cannot be taken out of it
    centred = compute(node.w.shape, lambda *i: w.at(cast(w.stored, INT32) - w.zero, i), INT16)
    values = constant_value(centred) if centred.size != 0 and not centred.is_learned else None
    if centred.is_learned:
        values = _worst_weights(node, w)
    least, most = (-255, 255) if values is None else (int(values.min()), int(values.max()))
    if x.stored.dtype.bits == 8:
        is_safe = as_expr(product(node.depth)).hi * 255 * max(-least, most) < 2**31
        total = variable("total", INT32) if is_safe else None
    else:
        total = _total_of_wide_codes(node, x, values)
    if total is None:
        return None
    weights = copied(centred, dtype=INT8) if INT8.holds(least, most) else centred
    stored = compute(node.x.shape, lambda *i: x.at(x.stored, i))
    columns = node.w.shape[node.weight_channel_axis]

    def table(scale: Expr) -> Tensor:
        return compute((columns if channel in scale.variables else 1,), lambda n: rewrite.replace(scale, {channel: n}))

    with region():
        both = constant_value(table(cast(x.scale, FLOAT64) * cast(w.scale, FLOAT64)))
    factors = [x.scale * w.scale] if both is not None and is_normal(both) else _smaller_first(x.scale, w.scale)
    epilogue = cast(total, FLOAT32)
    for factor in factors:
        epilogue *= table(factor)[node.axes[node.channel_axis]] if channel in factor.variables else factor
    scales = (*node.scales, *x.scales, *w.scales)
    zero = cast(x.zero, total.dtype)
    changed = replace(node, total=total, epilogue=epilogue, x=stored, w=weights, x_zero=zero, scales=scales)
    return changed if stored.dtype.bits == 8 else changed.with_signed_input()


def _is_symmetric(node: Contraction, w: _Dequantized) -> bool:
    with region():
        zeros = constant_value(compute(node.w.shape, lambda *i: w.at(w.zero, i)))
    return zeros is not None and is_symmetric(w.stored.dtype, zeros, bool(w.zero.variables))


def _worst_weights(node: Contraction, w: _Dequantized) -> Array:
    """Stands for the codes less their zero points, which another weight file may make as large as their types allow."""
    fits = w.stored.dtype.bits < 8 or _is_symmetric(node, w)
    return np.broadcast_to(np.int16(-128 if fits else -255), fixed_shape(node.w.shape))


def _total_of_wide_codes(node: Contraction, x: _Dequantized, weights: Array | None) -> Var | None:
    """The sum for 16-bit input, with bounds that hold whether or not the zero point is taken out of it."""
    if weights is None:
        heaviest = as_expr(product(node.depth)).hi * 255
    elif not INT8.holds(weights.min(), weights.max()):
        return None  # they would take twice their room
    else:
        channel = node.weight_channel_axis
        summed = tuple(axis for axis in range(weights.ndim) if axis > channel or axis == channel - 1)
        heaviest = int(np.abs(weights).sum(summed, np.int64).max())
    least, most = x.stored.dtype.limits
    reach = heaviest * max(2**15, most - x.zero.lo, x.zero.hi - least)
    if reach < 2**31 - 1:
        return variable("total", INT32, (-reach, reach))
    return None if weights is None else variable("total", INT64, (-reach, reach))


def _smaller_first(a: Expr, b: Expr) -> list[Expr]:
    """The two factors, smaller first. Applied in turn, they overflow or underflow only if the result does."""
    is_ordered = absolute(a) < absolute(b)
    return [select(is_ordered, a, b), select(is_ordered, b, a)]


def is_dequantized(tensor: Tensor) -> bool:
    return _dequantized(tensor) is not None


def _dequantized(tensor: Tensor, most_bits: int = 8) -> _Dequantized | None:
    """Looks through reshapes, transposes and a widening Cast for integer codes."""
    axes = axes_for(tensor.shape)
    value = tensor[axes]
    for _ in range(_MOST_MOVES):
        if not isinstance(value, Load) or not (formula := value.tensor.definition):
            return None
        decoding, body = formula.decoding, formula.body
        if body.op is Op.CAST and isinstance(source := body.args[0], Load):
            if source.dtype in _SHORT_FLOATS and not decoding:
                body = source
            else:
                decoding = decoding or Decoding(source, const(0), const(1.0))  # a plain Cast
        if decoding:
            parts = decoding.code, decoding.zero, cast(decoding.scale, FLOAT32)
            code, zero, scale = (rewrite.at_index(part, formula.axes, value.args) for part in parts)
            if not code.dtype.is_integer or code.dtype.bits > most_bits:
                return None
            zero = cast(zero, FLOAT32 if zero.dtype.is_float else INT32)
            return _Dequantized(axes, code, zero, scale, formula.scales, value.dtype, decoding.allows_int8_input)
        value = rewrite.at_index(body, formula.axes, value.args)
    return None
