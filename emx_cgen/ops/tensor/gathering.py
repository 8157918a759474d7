"""Operators that read at indices which come from data."""

from __future__ import annotations

from emx_cgen.ir import Expr, Tensor, as_expr, compute, require, require_equal
from emx_cgen.ops.common import axis_of, fixed, replaced, require_indices, require_rank, wrapped
from emx_cgen.ops.grids import positions_in
from emx_cgen.ops.movement import sliced
from emx_cgen.ops.registry import op


@op("Gather")
def gather(x: Tensor, positions: Tensor, *, axis: int) -> Tensor:
    axis = axis_of(axis, x.rank)
    extent, end = x.shape[axis], axis + positions.rank
    require_indices(positions, extent)
    shape = replaced(x.shape, axis, *positions.shape)
    position = positions_in(positions, extent)
    return compute(shape, lambda *i: x[(*i[:axis], position(i[axis:end]), *i[end:])])


def require_element_indices(x: Tensor, positions: Tensor, axis: int) -> None:
    """The rules that GatherElements and ScatterElements share."""
    require_rank(positions, "indices", x.rank)
    for other, (count, extent) in enumerate(zip(positions.shape, x.shape)):
        require((as_expr(count) <= extent) | (other == axis), f"the indices, {positions}, are larger than the data")
    require_indices(positions, x.shape[axis])


@op("GatherElements")
def gather_elements(x: Tensor, positions: Tensor, *, axis: int) -> Tensor:
    axis = axis_of(axis, x.rank)
    require_element_indices(x, positions, axis)
    return compute(positions.shape, lambda *i: x[replaced(i, axis, wrapped(positions[i], x.shape[axis]))])


def require_tuple_indices(x: Tensor, positions: Tensor, first_axis: int = 0) -> int:
    """The rules that GatherND and ScatterND share. Returns the length of one tuple."""
    require_rank(positions, "indices", first_axis + 1, -1)
    length = fixed(positions.shape[-1], "the last extent of the indices")
    require(first_axis + length <= x.rank, f"an index of {length} parts is too long for {x}")
    for part in range(length):
        require_indices(sliced(positions, positions.rank - 1, part, 1), x.shape[first_axis + part])
    return length


@op("GatherND")
def gather_nd(x: Tensor, positions: Tensor, *, batch_dims: int = 0) -> Tensor:
    require(batch_dims >= 0, "batch_dims is negative")
    length, outer = require_tuple_indices(x, positions, batch_dims), positions.rank - 1
    for own, other in zip(x.shape[:batch_dims], positions.shape):
        require_equal(own, other, "the batch extents of the data and of the indices")
    parts = [positions_in(positions, x.shape[batch_dims + part], part) for part in range(length)]

    def element(*i: Expr) -> Expr:
        return x[(*i[:batch_dims], *(part(i[:outer]) for part in parts), *i[outer:])]

    return compute(positions.shape[:-1] + x.shape[batch_dims + length :], element)
