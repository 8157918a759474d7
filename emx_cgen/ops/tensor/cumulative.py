"""Operators that run along one axis."""

from __future__ import annotations

from collections.abc import Callable

from emx_cgen.ir import (
    DType,
    Expr,
    Extent,
    Op,
    Tensor,
    absolute,
    accumulator_for,
    as_expr,
    as_extent,
    call,
    cast,
    compute,
    equal,
    maximum,
    minimum,
    nest,
    pick,
    product,
    reduce_over,
    require,
    select,
    to_index,
)
from emx_cgen.ir.scalar import identity_of
from emx_cgen.ir.sums import BLOCK, end_block, is_long
from emx_cgen.ops.broadcasting import converted
from emx_cgen.ops.common import axis_of, index_of, replaced, require_lengths, require_rank, run_time_axes
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.movement import raveled, reshaped
from emx_cgen.ops.registry import op

_MOST_SUMMED_ANEW = 8  # elements of a list that may be a shape, and so is worth keeping as a map


def _scanned(
    x: Tensor,
    axis: Extent,
    combine: Callable[[Expr, Expr], Expr],
    dtype: DType,
    start: float | None = None,
    reverse: bool = False,
    is_sum: bool = False,
) -> Tensor:
    """Running results, kept in `dtype`. Given a `start`, each leaves its own element out. A long sum goes in blocks."""
    parts = [(product(x.shape[:a]), x.shape[a], product(x.shape[a + 1 :])) for a in range(x.rank)]
    rows, length, width = (as_extent(pick(axis, choices)) for choices in zip(*parts))
    flat = raveled(x)
    with nest() as n:
        out = n.tensor(dtype, flat.shape)
        with n.when(as_expr(length) > 0), n.loop(rows, "row") as row:

            def at(step: Extent, column: Expr) -> Expr:
                return (row * length + (length - 1 - step if reverse else step)) * width + column

            with n.loop(width, "column") as column:
                n.store(out, at(0, column), flat[at(0, column)] if start is None else start)

            def term(step: Expr, column: Expr) -> Expr:
                return cast(flat[at(step if start is None else step - 1, column)], dtype)

            plain = minimum(length, BLOCK) if is_sum and is_long(dtype, [length]) else length
            with n.loop(plain, "step", start=1) as step, n.loop(width, "column") as column:
                n.store(out, at(step, column), combine(out[at(step - 1, column)], term(step, column)))
            if plain is not length:
                with n.when(as_expr(length) > BLOCK):
                    totals = n.fill(n.tensor(dtype, (width,), "totals"), lambda column: out[at(BLOCK - 1, column)])
                    partial = n.fill(n.tensor(dtype, (width,), "partial"), -0.0)
                    with n.loop(length, "block", BLOCK, BLOCK) as block:
                        steps = n.loop(minimum(block + BLOCK, length), "step", block)
                        with steps as step, n.loop(width, "column") as column:
                            n.store(partial, column, partial[column] + term(step, column))
                            n.store(out, at(step, column), totals[column] + partial[column])
                        with n.loop(width, "column") as column:
                            n.body += end_block(totals[column], partial[column])
    return reshaped(converted(out, x.dtype), x.shape)


@op("CumSum", "CumProd")
def cumulative(x: Tensor, named: Tensor, *, node: NodeContext, exclusive: int, reverse: int) -> Tensor:
    require_rank(x, "the input", 1, -1)
    (axis,) = run_time_axes([index_of(named)], x.rank)
    function, dtype = (Op.ADD, accumulator_for(x.dtype)) if node.op_type == "CumSum" else (Op.MUL, x.dtype.wide)
    start = identity_of(function, dtype)
    if x.rank == 1 and isinstance(length := x.shape[0], int) and length <= _MOST_SUMMED_ANEW and x.dtype.is_integer:

        def element(i: Expr) -> Expr:
            least, way = 1 if exclusive else 0, -1 if reverse else 1
            return reduce_over(function, [length], lambda k: select((i - k) * way >= least, x[k], start))

        return compute(x.shape, element, x.dtype)
    return _scanned(
        x,
        axis,
        lambda a, b: call(function, a, b),
        dtype,
        start if exclusive else None,
        bool(reverse),
        function is Op.ADD,
    )


@op("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    def log_add_exp(a: Expr, b: Expr) -> Expr:
        gap = select(equal(a, b), 0, absolute(a - b))  # equal infinities have no difference
        return maximum(a, b) + call(Op.LOG1P, call(Op.EXP, -gap))

    return _scanned(x, axis_of(axis, x.rank), log_add_exp, x.dtype.wide)


@op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    require_rank(x, "the input", 2, -1)
    require({batch_axis, time_axis} == {0, 1}, "of batch_axis and time_axis, one must be 0 and the other 1")
    require_lengths(lengths, x.shape[batch_axis], x.shape[time_axis])

    def element(*i: Expr) -> Expr:
        length, step = to_index(lengths[i[batch_axis]]), i[time_axis]
        return x[replaced(i, time_axis, select(step < length, length - 1 - step, step))]

    return compute(x.shape, element)
