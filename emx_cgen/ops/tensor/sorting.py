"""TopK and Unique, and the heap that orders their elements. It gives the first k of n in O(n + k log n)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from emx_cgen.ir import (
    INDEX,
    INT32,
    INT64,
    Expr,
    Extent,
    NestBuilder,
    Op,
    Status,
    Tensor,
    as_expr,
    cast,
    compute,
    define_extent,
    equal,
    guard,
    is_nan,
    maximum,
    minimum,
    nest,
    product,
    reduce_over,
    require,
    select,
    to_index,
    within,
)
from emx_cgen.ir.index import round_up
from emx_cgen.ops.common import axis_of, replaced, scalar_of
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.movement import moved_axis, raveled, reshaped, sliced, taken
from emx_cgen.ops.registry import op

Order = Callable[[Expr, Expr], Expr]  # whether the first item comes strictly before the second
_GROUP_STEP = 8  # groups that fill whole vectors
_LEAST_GROUP = 8  # items; smaller groups reject too little to pay


@contextmanager
def in_order(n: NestBuilder, heap: Tensor, count: Extent, precedes: Order) -> Iterator[Expr]:
    """Runs the block on each of the first `count` items of `heap`, in order, until it calls `n.leave()`."""
    size = n.variable(count, "size", INDEX)
    unsifted = n.variable(count // 2, "unsifted", INDEX)

    def item(position: Extent, name: str) -> Expr:
        return n.let(cast(heap[position], INDEX), name)

    with n.repeat_while(size > 0):
        with n.when(unsifted > 0):
            n.assign(unsifted, unsifted - 1)
        with n.otherwise():
            yield item(0, "next")
            n.assign(size, size - 1)
            n.store(heap, 0, heap[size])
        parent, sinking = n.variable(unsifted, "parent"), item(unsifted, "sinking")
        with n.repeat_while(parent < size - 1 - parent):
            child = n.variable(2 * parent + 1, "child")
            with n.when(child + 1 < size), n.when(precedes(item(child + 1, "right"), item(child, "left"))):
                n.increase(child)
            rising = item(child, "rising")
            with n.when(~precedes(rising, sinking)):
                n.leave()
            n.store(heap, parent, rising)
            n.assign(parent, child)
        n.store(heap, parent, sinking)


def _numbered(n: NestBuilder, count: Extent) -> Tensor:
    return n.fill(n.tensor(INT32, [count], "heap"), lambda i: i)


def _candidates(
    n: NestBuilder, value: Callable[[Expr], Expr], extent: Extent, wanted: Extent, largest: bool
) -> tuple[Tensor, Extent]:
    """The items that may be among the first `wanted`, and their number. One comparison rejects each of the others.

    The items are dealt into at least `wanted` groups. Each group's best is as good as the worst of those, so nothing
    worse is needed. A NaN, or a row too short to deal, gives a bound that rejects nothing.
    """
    groups = round_up(maximum(wanted, 1), _GROUP_STEP)
    if as_expr(extent).hi < _LEAST_GROUP * as_expr(groups).lo:
        return _numbered(n, extent), extent
    best, worst = (Op.MAX, Op.MIN) if largest else (Op.MIN, Op.MAX)

    def best_of(group: Expr) -> Expr:
        return reduce_over(best, [extent // groups], lambda turn: value(turn * groups + group))

    bound = n.let(reduce_over(worst, [groups], best_of), "bound")
    heap, count = n.tensor(INT32, [extent], "heap"), n.variable(0, "count")
    with n.loop(extent) as item, n.when(~(value(item) < bound if largest else bound < value(item))):
        n.store(heap, count, item)
        n.increase(count)
    return heap, count


def _is_less(a: Expr, b: Expr) -> Expr:
    """NaN is the greatest value, and equal to itself."""
    return (a < b) | (is_nan(b) & ~is_nan(a))


def by_value(value: Callable[[Expr], Expr], descending: bool) -> Order:
    """Orders by value. Of equal values, the lower index comes first."""

    def precedes(a: Expr, b: Expr) -> Expr:
        low, high = (value(b), value(a)) if descending else (value(a), value(b))
        return select(a < b, ~_is_less(high, low), _is_less(low, high))

    return precedes


@op("TopK")
def top_k(
    x: Tensor,
    wanted: Tensor | None = None,
    *,
    node: NodeContext,
    axis: int,
    k: int = 0,
    largest: int = 1,
    sorted: int = 1,
) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    extent, count = x.shape[axis], to_index(scalar_of(wanted) if wanted else k)
    require(within(count, extent + 1), f"k must be from 0 to the axis's extent of {extent}", Status.INVALID_VALUE)
    shape = node.shape(replaced(x.shape, axis, minimum(count, extent) if count.reads else count))
    with nest() as n:
        positions = n.tensor(INT64, shape)
        with n.when(as_expr(shape[axis]) > 0), n.loops(replaced(shape, axis, 1)) as row:
            rank = n.variable(0, "rank")
            order = by_value(lambda item: x[replaced(row, axis, item)], bool(largest))
            heap, size = _candidates(n, lambda item: x[replaced(row, axis, item)], extent, shape[axis], bool(largest))
            with in_order(n, heap, size, order) as item:
                n.store(positions, replaced(row, axis, rank), item)
                n.increase(rank)
                with n.when(rank >= shape[axis]):
                    n.leave()
    return [compute(shape, lambda *i: x[replaced(i, axis, to_index(positions[i]))]), positions]


def _row_order(rows: Tensor) -> tuple[Order, Callable[[Expr, Expr], Expr]]:
    """Lexicographic order, and whether two rows differ."""
    width = rows.shape[1]

    def first_difference(a: Expr, b: Expr) -> Expr:
        def differs(k: Expr) -> Expr:
            return _is_less(rows[a, k], rows[b, k]) | _is_less(rows[b, k], rows[a, k])

        return reduce_over(Op.MIN, [width], lambda k: select(differs(k), k, width))

    def precedes(a: Expr, b: Expr) -> Expr:
        column = first_difference(a, b)
        return guard(column < width, _is_less(rows[a, column], rows[b, column]), a < b)

    order = by_value(lambda a: rows[a, 0], False) if width == 1 else precedes
    return order, lambda a, b: first_difference(a, b) < width


@op("Unique")
def unique(x: Tensor, *, sorted: int, axis: int | None = None) -> list[Tensor]:
    x, axis = (raveled(x), 0) if axis is None else (x, axis_of(axis, x.rank))
    return distinct_slices(x, axis, bool(sorted))


def distinct_slices(x: Tensor, axis: int, sorted: bool, merges_nans: bool = True) -> list[Tensor]:
    """Unique's four outputs. Without `merges_nans`, which is for rank 1, each NaN is a value of its own."""
    extent = x.shape[axis]
    precedes, differ = _row_order(reshaped(moved_axis(x, axis, 0), (extent, product(replaced(x.shape, axis)))))
    with nest() as n:
        firsts, inverse, counts = (n.tensor(INT64, [extent]) for _ in range(3))
        leaders = n.tensor(INT32, [extent], "leaders")  # where each element's value first occurs
        groups, leader = n.variable(0, "groups"), n.variable(-1, "leader")

        def open_group(first: Expr) -> None:
            n.store(firsts, groups, first)
            n.store(counts, groups, 0)
            n.store(inverse, first, groups)
            n.increase(groups)

        with in_order(n, _numbered(n, extent), extent, precedes) as item:
            is_new = guard(leader < 0, True, differ(leader, item))
            with n.when(is_new if merges_nans else is_new | is_nan(x[item])):
                n.assign(leader, item)
                if sorted:
                    open_group(item)
            n.store(leaders, item, leader)
        with n.loop(extent) as i:
            with n.when(equal(to_index(leaders[i]), i) & (not sorted)):
                open_group(i)
            group = n.let(to_index(inverse[to_index(leaders[i])]), "group")
            n.store(inverse, i, group)
            n.store(counts, group, counts[group] + 1)
        total = n.result(groups)
    count = define_extent(total, extent, "unique_count", counted=True)
    values = taken(x, axis, count, lambda k: to_index(firsts[k]))
    return [values, sliced(firsts, 0, 0, count), inverse, sliced(counts, 0, 0, count)]
