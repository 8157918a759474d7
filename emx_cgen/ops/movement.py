"""Moving elements about, for builders. All of it is index arithmetic, which fuses into whatever reads it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from emx_cgen.ir import (
    DType,
    Expr,
    Extent,
    Index,
    Shape,
    Tensor,
    all_of,
    as_expr,
    as_extent,
    blank,
    compute,
    const,
    copied,
    guard,
    ravel,
    require_equal,
    unravel,
    within,
)
from emx_cgen.ops.broadcasting import broadcast_at
from emx_cgen.ops.common import replaced, require_rank

_MOST_PARTS = 16  # one map joins so many; more are joined in rounds


def reshaped(x: Tensor, shape: Sequence[Extent]) -> Tensor:
    """The same elements in another shape. The caller has checked that the sizes agree."""
    shape = tuple(map(as_extent, shape))
    return x if shape == x.shape else compute(shape, lambda *i: x[_source_index(i, shape, x.shape)])


def _source_index(index: Index, shape: Shape, source: Shape) -> Index:
    """Axes that both shapes end with keep their index, which spares the simplifier, and the reader, a division."""
    moving = [(i, extent) for i, extent in zip(index, shape) if extent != 1]
    rest = list(source)
    tail: list[Expr] = []
    while rest and (rest[-1] == 1 or (moving and moving[-1][1] == rest[-1])):
        tail.insert(0, const(0) if rest.pop() == 1 else moving.pop()[0])
    return (*unravel(ravel([i for i, _ in moving], [extent for _, extent in moving]), rest), *tail)


def with_shape(x: Tensor, shape: Sequence[Extent]) -> Tensor:
    """The same tensor under other names for extents that were checked to be equal."""
    return x if x.shape == tuple(shape) else copied(x, shape)


def raveled(x: Tensor) -> Tensor:
    return reshaped(x, [x.size])


def unsqueezed(x: Tensor, axis: int, count: int = 1) -> Tensor:
    """Returns the tensor with `count` axes of extent 1 before `axis`, which may be the rank."""
    return reshaped(x, (*x.shape[:axis], *[1] * count, *x.shape[axis:]))


def transposed(x: Tensor, perm: Sequence[int]) -> Tensor:
    return compute([x.shape[axis] for axis in perm], lambda *i: x[[i[perm.index(axis)] for axis in range(x.rank)]])


def moved_axis(x: Tensor, source: int, target: int) -> Tensor:
    perm = [axis for axis in range(x.rank) if axis != source % x.rank]
    perm.insert(target % x.rank, source % x.rank)
    return transposed(x, perm)


def expanded(x: Tensor, shape: Shape) -> Tensor:
    return x if shape == x.shape else compute(shape, lambda *i: broadcast_at(x, i, shape))


def sliced(x: Tensor, axis: int, start: Extent, length: Extent) -> Tensor:
    return taken(x, axis, length, lambda k: k + start)


def row_of(x: Tensor, position: Extent, dtype: DType | None = None) -> Tensor:
    return compute(x.shape[1:], lambda *i: x[position, *i], dtype)


def taken(x: Tensor, axis: int, length: Extent, source: Callable[[Expr], Extent]) -> Tensor:
    """Gathers along an axis: element k is the one at `source(k)`."""
    return compute(replaced(x.shape, axis, length), lambda *i: x[replaced(i, axis, as_expr(source(i[axis])))])


def concatenated(parts: Sequence[Tensor], axis: int) -> Tensor:
    shape = parts[0].shape
    for part in parts:
        require_rank(part, "an input", len(shape))
        shape = tuple(
            known if own_axis == axis else require_equal(known, own, f"the inputs' extents along axis {own_axis}")
            for own_axis, (known, own) in enumerate(zip(shape, part.shape))
        )
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(parts) > _MOST_PARTS:
        rounds = range(0, len(parts), _MOST_PARTS)
        return concatenated([concatenated(parts[first : first + _MOST_PARTS], axis) for first in rounds], axis)
    starts = [0, *itertools.accumulate(part.shape[axis] for part in parts)]

    def element(index: Index, first: int, last: int) -> Expr:
        if last - first == 1:
            return parts[first][replaced(index, axis, index[axis] - starts[first])]
        middle = (first + last) // 2
        return guard(index[axis] < starts[middle], element(index, first, middle), element(index, middle, last))

    return compute(replaced(shape, axis, starts[-1]), lambda *i: element(i, 0, len(parts)))


def padded(x: Tensor, before: Sequence[Extent], shape: Shape, fill: Expr | None = None) -> Tensor:
    def element(*index: Expr) -> Expr:
        source = [i - offset for i, offset in zip(index, before)]
        return guard(all_of(map(within, source, x.shape)), x[source], blank(x.dtype) if fill is None else fill)

    return compute(shape, element)
