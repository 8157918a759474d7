"""Packing tensors of different shapes into one, and taking them out again."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from emx_cgen.errors import InvalidModelError, NeedsFixedExtentError
from emx_cgen.ir import (
    INT64,
    Expr,
    Extent,
    Op,
    Status,
    Tensor,
    all_of,
    as_expr,
    as_extent,
    blank,
    compute,
    copied,
    define_extent,
    equal,
    guard,
    maximum,
    pick,
    reduce_over,
    require,
)
from emx_cgen.ir.extents import capacity_of, is_run_time
from emx_cgen.ir.values import NO_AXIS, ItemForm, SequenceValue, Stack
from emx_cgen.ops.movement import concatenated


def larger(a: Extent, b: Extent) -> Extent:
    """The maximum, which is `a` itself whenever `b` adds nothing to it."""

    def candidates(extent: Expr) -> list[Expr]:
        return [inner for arg in extent.args for inner in candidates(arg)] if extent.op is Op.MAX else [extent]

    known = candidates(as_expr(a))
    news = [new for new in candidates(as_expr(b)) if all(maximum(old, new) is not old for old in known)]
    return as_extent(reduce(maximum, news, as_expr(a)))


def form_of_item(item: Tensor) -> ItemForm:
    varying = frozenset(axis for axis, extent in enumerate(item.shape) if is_run_time(extent))
    return ItemForm(tuple(larger(capacity_of(extent), 0) for extent in item.shape), varying, frozenset({item.rank}))


def joined_items(a: ItemForm, b: ItemForm, bound: Callable[[int, Extent, Extent], Extent] | None = None) -> ItemForm:
    """A form for the items of both. `bound` gives an axis its bound, from those of the two."""
    if not a.ranks or not b.ranks:
        return a if a.ranks else b
    ranks = a.ranks | b.ranks
    pairs = list(zip(*((*form.bounds, *[1] * (max(ranks) - len(form.bounds))) for form in (a, b))))
    differing = {axis for axis, (x, y) in enumerate(pairs) if x != y or axis >= min(ranks)}
    bounds = tuple(bound(axis, x, y) if bound else larger(x, y) for axis, (x, y) in enumerate(pairs))
    return ItemForm(bounds, a.varying | b.varying | differing, ranks)


def form_of_items(sequence: SequenceValue) -> ItemForm:
    first = sequence.stack.form if sequence.stack else ItemForm()
    return reduce(joined_items, map(form_of_item, sequence.tail), first)


def built_stack(
    form: ItemForm, length: Extent, element: Callable[..., Expr], extent: Callable[[Expr, int], Extent]
) -> Stack:
    """`element(position, *index)` covers the padding too; `extent(position, axis)` gives each item's shape."""
    data, axes = compute((length, *form.bounds), element), range(len(form.bounds))
    if not form.varying:
        return Stack(form, data)
    shapes = compute((length, len(axes)), lambda item, axis: pick(axis, [extent(item, a) for a in axes]), INT64)
    return Stack(form, data, shapes)


def _padded(source: Tensor, form: ItemForm, extent: Callable[[Expr, int], Extent]) -> Stack:
    def element(position: Expr, *index: Expr) -> Expr:
        own = (*source.shape[1:], *[1] * len(index))
        inside = all_of(i < n for i, n, bound in zip(index, own, form.bounds) if n != bound)
        return guard(inside, source[position, *index[: source.rank - 1]], blank(source.dtype))

    for axis, (own, bound) in enumerate(zip(source.shape[1:], form.bounds)):
        if larger(bound, capacity_of(own)) != bound:
            fits = reduce_over(Op.AND, source.shape[:1], lambda k, a=axis, most=bound: as_expr(extent(k, a)) <= most)
            require(fits, f"an item exceeds its capacity of {bound}", Status.CAPACITY_EXCEEDED, guards_room=True)
    return built_stack(form, source.shape[0], element, extent)


def pieces(sequence: SequenceValue, form: ItemForm) -> list[Stack]:
    """The sequence as consecutive stacks of one form."""
    stack, result = sequence.stack, []
    if stack and stack.form.ranks:
        result.append(stack if stack.form == form else _padded(stack.data, form, stack.extent))
    return [*result, *(_single(item, form) for item in sequence.tail)]


def _single(item: Tensor, form: ItemForm) -> Stack:
    row = compute((1, *item.shape), lambda _, *i: item[i])
    return _padded(row, form, lambda _, axis: item.shape[axis] if axis < item.rank else NO_AXIS)


def stacked(sequence: SequenceValue, form: ItemForm | None = None) -> Stack:
    form = form or form_of_items(sequence)
    parts = pieces(sequence, form)
    if not parts:
        return built_stack(form, 0, lambda *_: blank(sequence.dtype), lambda *_: 0)
    if len(parts) == 1:
        return parts[0]
    return Stack(form, *(concatenated(tensors, 0) for tensors in zip(*(part.tensors for part in parts))))


def has_rank(stack: Stack, position: Extent, rank: int) -> Expr:
    ends = equal(stack.extent(position, rank), NO_AXIS)
    return ends & (stack.extent(position, rank - 1) >= 0) if rank else ends


def item_rank(form: ItemForm, declared: int | None = None) -> int:
    if not form.ranks:
        raise InvalidModelError("the sequence is empty")
    if len(form.ranks) == 1:
        return min(form.ranks)
    if declared is None or declared not in form.ranks:
        raise NeedsFixedExtentError("the rank of the sequence's items is open", "declare it in the model")
    return declared


def item_at(stack: Stack, position: Extent, declared_rank: int | None = None) -> Tensor:
    """The item at a position, which must be in range."""
    form, rank = stack.form, item_rank(stack.form, declared_rank)
    if len(form.ranks) > 1:
        require(has_rank(stack, position, rank), f"an item is not of rank {rank}")
    shape = [
        define_extent(stack.extent(position, axis), bound, f"item_dim{axis}", True) if axis in form.varying else bound
        for axis, bound in enumerate(form.bounds[:rank])
    ]
    return compute(shape, lambda *i: stack.data[position, *i, *[0] * (len(form.bounds) - rank)])


def common_extent(stack: Stack, axis: int) -> Extent:
    """The extent that every item must have along an axis."""
    if axis not in stack.form.varying:
        return stack.form.bounds[axis]
    first = guard(as_expr(stack.length) > 0, stack.extent(0, axis), 0)
    extent = define_extent(first, stack.form.bounds[axis], f"item_dim{axis}")
    same = reduce_over(Op.AND, [stack.length], lambda k: equal(stack.extent(k, axis), extent))
    require(same, f"the items differ along axis {axis}")
    return extent


def as_tensor(stack: Stack) -> Tensor:
    """The items, which must be of one shape, along a new first axis."""
    if not stack.form.varying:
        return stack.data
    shape = [common_extent(stack, axis) for axis in range(item_rank(stack.form))]
    return copied(stack.data, (stack.length, *shape))
