"""Operators that reduce over axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from emx_cgen.ir import (
    FLOAT64,
    INT64,
    DType,
    Expr,
    Extent,
    Kind,
    Op,
    Shape,
    Tensor,
    absolute,
    any_of,
    as_expr,
    as_extent,
    as_float,
    call,
    cast,
    compute,
    equal,
    is_nan,
    maximum,
    product,
    reduce_over,
    require,
    select,
    sum_over,
)
from emx_cgen.ops.common import axis_of, operand_or_attribute, replaced, run_time_axes
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.movement import reshaped
from emx_cgen.ops.registry import op
from emx_cgen.ops.tensor.reshaping import without_axes

Read = Callable[..., Expr]
Reducer = Callable[[Shape, Read, Tensor], Expr]  # from the reduced extents, a way to read an element, and the input


def _sum_of(term: Callable[[Expr], Expr]) -> Reducer:
    return lambda extents, read, x: sum_over(extents, lambda *k: term(read(*k)), x.dtype)


def _mean(extents: Shape, read: Read, x: Tensor) -> Expr:
    if x.dtype.is_float:
        return sum_over(extents, read, x.dtype) / cast(product(extents), x.dtype.wide)
    if x.dtype.bits == 64:
        return _long_mean(extents, read, x.dtype)
    return reduce_over(Op.ADD, extents, read, INT64) / cast(product(extents), INT64)


def _long_mean(extents: Shape, read: Read, dtype: DType) -> Expr:
    """The sum of 64-bit integers needs 95 bits, so it is kept as two digits in base 2^32 and divided as on paper."""
    count, mask = maximum(cast(product(extents), dtype), 1), 2**32 - 1
    low = reduce_over(Op.ADD, extents, lambda *k: read(*k) & mask)
    high = reduce_over(Op.ADD, extents, lambda *k: read(*k) >> 32) + (low >> 32)
    carry = call(Op.REM, call(Op.REM, high, count) + count, count)  # never negative, so this rounds down
    rest = (carry << 32) + (low & mask)
    floor = (((high - carry) / count) << 32) + rest / count
    if dtype.kind is Kind.UINT:
        return floor
    return floor + cast((floor < 0) & (call(Op.REM, rest, count) > 0), dtype)  # integers truncate


def _log_sum(extents: Shape, read: Read, x: Tensor) -> Expr:
    """Integers are summed in float64, where they cannot wrap."""
    return call(Op.LOG, sum_over(extents, lambda *k: as_float(read(*k)), x.dtype if x.dtype.is_float else FLOAT64))


def _norm(extents: Shape, read: Read, x: Tensor) -> Expr:
    dtype = x.dtype if x.dtype.is_float else FLOAT64
    return call(Op.SQRT, sum_over(extents, lambda *k: as_float(read(*k)) * as_float(read(*k)), dtype))


def lp_norm(extents: Shape, read: Read, x: Tensor, p: float) -> Expr:
    require(p > 0, f"p is {p}, but must be positive")
    total = sum_over(extents, lambda *k: call(Op.POW, absolute(read(*k)), float(p)), x.dtype)
    return call(Op.SQRT, total) if p == 2 else call(Op.POW, total, 1 / p)


def _log_sum_exp(extents: Shape, read: Read, x: Tensor) -> Expr:
    peak = reduce_over(Op.MAX, extents, lambda *k: as_float(read(*k)))
    shift = select(absolute(peak) < math.inf, peak, 0)
    dtype = x.dtype if x.dtype.is_float else FLOAT64
    return shift + call(Op.LOG, sum_over(extents, lambda *k: call(Op.EXP, as_float(read(*k)) - shift), dtype))


_REDUCERS: dict[str, Reducer] = {
    "ReduceSum": _sum_of(lambda value: value),
    "ReduceL1": _sum_of(absolute),
    "ReduceSumSquare": _sum_of(lambda value: value * value),
    "ReduceMean": _mean,
    "ReduceL2": _norm,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceProd": lambda extents, read, _: reduce_over(Op.MUL, extents, read),
    "ReduceMax": lambda extents, read, _: reduce_over(Op.MAX, extents, read),
    "ReduceMin": lambda extents, read, _: reduce_over(Op.MIN, extents, read),
}


def _reduce_to(x: Tensor, shape: Sequence[Extent], extents: Sequence[Extent], reducer: Reducer) -> Tensor:
    """Sums to a shape.

    Along each axis either the result's extent or the reduced one is 1, so the two indices simply add.
    """
    looped = [axis for axis, extent in enumerate(extents) if extent != 1]

    def element(*index: Expr) -> Expr:
        def read(*k: Expr) -> Expr:
            offsets = dict(zip(looped, k))
            return x[[i + offsets.get(axis, 0) for axis, i in enumerate(index)]]

        return reducer(tuple(extents[axis] for axis in looped), read, x)

    return compute(shape, element, x.dtype)


def reduced(x: Tensor, axes: Sequence[int], name: str) -> Tensor:
    """Applies the operator `name` over fixed axes, which stay with extent 1."""
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    return _reduce_to(x, shape, [extent if axis in axes else 1 for axis, extent in enumerate(x.shape)], _REDUCERS[name])


@op(*_REDUCERS)
def reduce_axes(
    x: Tensor,
    named: Tensor | None = None,
    *,
    node: NodeContext,
    keepdims: int,
    axes: list[int] | None = None,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    given = operand_or_attribute(named, axes) or list(range(0 if noop_with_empty_axes else x.rank))
    chosen = run_time_axes(given, x.rank)
    tests = [any_of(equal(other, axis) for other in chosen) for axis in range(x.rank)]
    kept = [select(test, 1, extent) for test, extent in zip(tests, x.shape)]
    extents = [as_extent(select(test, extent, 1)) for test, extent in zip(tests, x.shape)]
    shape = node.shape(kept) if keepdims else list(map(node.extent, kept))
    result = _reduce_to(x, shape, extents, _REDUCERS[node.op_type])
    return result if keepdims else reshaped(result, node.shape(without_axes(x.shape, chosen), size=result.size))


def position_of_extreme(x: Tensor, axis: int, function: Op, last: bool = False) -> Tensor:
    """The axis stays, with extent 1. As in numpy, NaN counts as the extreme."""
    extent = x.shape[axis]

    def element(*i: Expr) -> Expr:
        best = reduce_over(function, [extent], lambda k: x[replaced(i, axis, k)])

        def candidate(k: Expr) -> Expr:
            value = x[replaced(i, axis, k)]
            matches = equal(value, best) | is_nan(value)
            return select(matches, k, 0 if last else maximum(extent - 1, 0))

        return reduce_over(Op.MAX if last else Op.MIN, [extent], candidate)

    return compute(replaced(x.shape, axis, 1), element, INT64)


@op("ArgMax", "ArgMin")
def arg_extreme(x: Tensor, *, node: NodeContext, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    axis = axis_of(axis, x.rank)
    require((as_expr(x.shape[axis]) > 0) | equal(product(replaced(x.shape, axis)), 0), "the axis is empty")
    result = position_of_extreme(x, axis, Op.MAX if node.op_type == "ArgMax" else Op.MIN, bool(select_last_index))
    return result if keepdims else reshaped(result, replaced(x.shape, axis))
