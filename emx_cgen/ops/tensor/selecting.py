"""Operators that keep the elements which meet a condition."""

from __future__ import annotations

import numpy as np

from emx_cgen.ir import (
    INT64,
    Expr,
    Op,
    Status,
    Tensor,
    as_expr,
    blank,
    compute,
    constant,
    constant_value,
    define_extent,
    nest,
    not_equal,
    pick,
    reduce_over,
    select,
    to_index,
    unravel,
)
from emx_cgen.ops.common import axis_of, require_each, require_rank
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.movement import raveled, reshaped, taken
from emx_cgen.ops.registry import op


def _nonzero_positions(x: Tensor) -> Tensor:
    """The positions of the elements that are not 0, in row-major order."""
    if x.definition and (body := x.definition.body).is_const and body.value:  # how old exporters write a range
        return compute([x.size], lambda i: i, INT64)
    flat = raveled(x)
    flags = compute(flat.shape, lambda i: not_equal(flat[i], blank(x.dtype)))
    if (known := constant_value(flags)) is not None:
        return constant(np.flatnonzero(known), INT64)
    total = reduce_over(Op.ADD, flags.shape, lambda k: select(flags[k], 1, 0))
    count = define_extent(to_index(compute((), lambda: total)[()]), x.size, "count", counted=True)
    with nest() as n:
        positions, found = n.tensor(INT64, [count]), n.variable(0, "filled")
        with n.loop(x.size) as i, n.when(flags[i]):
            n.store(positions, found, i)
            n.increase(found)
    return positions


@op("NonZero")
def nonzero(x: Tensor, *, node: NodeContext) -> Tensor:
    if x.rank == 0 and node.follows_onnxruntime("the rows of the result for a scalar"):
        x = reshaped(x, [1])
    positions = _nonzero_positions(x)

    def coordinate(axis: Expr, i: Expr) -> Expr:
        return pick(axis, unravel(to_index(positions[i]), x.shape) or (0,))

    return compute((x.rank, *positions.shape), coordinate, INT64)


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    require_rank(condition, "the condition", 1)
    x, along = (raveled(x), 0) if axis is None else (x, axis_of(axis, x.rank))
    extent, positions = x.shape[along], _nonzero_positions(condition)
    if not (as_expr(condition.size) <= extent).lo:
        reason = "the condition selects past the end of the axis"
        require_each(positions, lambda position: to_index(position) < extent, reason, Status.INDEX_OUT_OF_RANGE)
    return taken(x, along, positions.size, lambda k: to_index(positions[k]))
