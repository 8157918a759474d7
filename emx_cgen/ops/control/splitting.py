"""From one tensor to a sequence of its parts, and back."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate

from emx_cgen.ir import (
    INT64,
    DType,
    Expr,
    Extent,
    Op,
    Status,
    Tensor,
    as_extent,
    blank,
    ceil_div,
    compute,
    constant_value,
    define_extent,
    equal,
    guard,
    maximum,
    minimum,
    nest,
    reduce_over,
    require,
    to_index,
)
from emx_cgen.ir.extents import capacity_of, is_run_time
from emx_cgen.ir.values import ItemForm, SequenceValue
from emx_cgen.ops.common import axis_of, indices, replaced, require_below, require_rank
from emx_cgen.ops.control.stacks import (
    as_tensor,
    built_stack,
    common_extent,
    form_of_item,
    form_of_items,
    item_rank,
    stacked,
)
from emx_cgen.ops.movement import concatenated, moved_axis, reshaped, sliced, unsqueezed
from emx_cgen.ops.registry import op

_MOST_LISTED = 64  # a split into more parts than this becomes a stack, so that the code stays short


def _parts(
    form: ItemForm, count: Extent, read: Callable[..., Expr], extent: Callable[[Expr, int], Extent], dtype: DType
) -> SequenceValue:
    """`read(part, *index)` is asked only for what lies within `extent(part, axis)`."""

    def element(part: Expr, *i: Expr) -> Expr:
        value = read(part, *i)
        for axis in form.varying:
            value = guard(i[axis] < extent(part, axis), value, blank(dtype))
        return value

    return SequenceValue(dtype, built_stack(form, count, element, extent))


def _ragged(
    x: Tensor, axis: int, count: Extent, longest: Extent, start: Callable[[Expr], Expr], size: Callable[[Expr], Expr]
) -> SequenceValue:
    """The parts of `x` along an axis, where the one at a position has `start(position)` and `size(position)`."""
    whole = form_of_item(x)
    form = ItemForm(replaced(whole.bounds, axis, capacity_of(longest)), whole.varying | {axis}, whole.ranks)

    def read(part: Expr, *i: Expr) -> Expr:
        return x[replaced(i, axis, start(part) + i[axis])]

    return _parts(form, count, read, lambda part, own: size(part) if own == axis else x.shape[own], x.dtype)


def _stack_of_rows(x: Tensor) -> SequenceValue:
    form = form_of_item(Tensor(x.dtype, x.shape[1:]))
    return _parts(form, x.shape[0], lambda *i: x[i], lambda _, axis: x.shape[axis + 1], x.dtype)


def _split_by_sizes(x: Tensor, sizes: Tensor, axis: int) -> SequenceValue:
    total, count = x.shape[axis], sizes.shape[0]
    require_below(sizes, total + 1, "a size is out of range", Status.INVALID_VALUE)
    require(
        equal(reduce_over(Op.ADD, [count], lambda k: sizes[k], INT64), total), f"the sizes do not add up to {total}"
    )
    if isinstance(count, int) and count <= _MOST_LISTED:
        lengths = [define_extent(n, total, "size", True) if is_run_time(n) else n for n in indices(sizes)]
        parts = (sliced(x, axis, start, n) for start, n in zip(accumulate([0, *lengths]), lengths))
        return SequenceValue(x.dtype, None, tuple(parts))
    with nest() as n:
        starts, reached = n.tensor(INT64, [count], "starts"), n.variable(0, "reached")
        with n.loop(count) as part:
            n.store(starts, part, reached)
            n.increase(reached, to_index(sizes[part]))
    known = constant_value(sizes)
    longest = total if known is None else int(known.max())
    return _ragged(x, axis, count, longest, lambda k: to_index(starts[k]), lambda k: to_index(sizes[k]))


@op("SplitToSequence")
def split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int) -> SequenceValue:
    axis = axis_of(axis, x.rank)
    total = x.shape[axis]
    if split is None and not keepdims:
        return _stack_of_rows(moved_axis(x, axis, 0))
    if split and split.rank:
        require_rank(split, "split", 1)
        return _split_by_sizes(x, split, axis)
    given = indices(split)[0] if split else 1
    require(given > 0, "split is not positive", Status.INVALID_VALUE)
    size = as_extent(maximum(given, 1))
    if isinstance(size, int) and total % size == 0:
        return _stack_of_rows(moved_axis(reshaped(x, replaced(x.shape, axis, total // size, size)), axis, 0))
    count = ceil_div(total, size)
    if isinstance(count, int) and count <= _MOST_LISTED:
        parts = (sliced(x, axis, k * size, minimum(size, total - k * size)) for k in range(count))
        return SequenceValue(x.dtype, None, tuple(parts))
    count = define_extent(count, total, "parts", True) if is_run_time(size) else count
    return _ragged(x, axis, count, minimum(size, total), lambda k: k * size, lambda k: minimum(size, total - k * size))


@op("ConcatFromSequence")
def concat_from_sequence(sequence: SequenceValue, *, axis: int, new_axis: int) -> Tensor:
    require(sequence.length > 0, "the sequence is empty")
    rank = item_rank(form_of_items(sequence))
    axis = axis_of(axis, rank + bool(new_axis))
    if sequence.stack is None:
        items = [unsqueezed(x, axis) if new_axis else x for x in sequence.tail]
        return concatenated(items, axis)
    stack = stacked(sequence)
    if new_axis:
        return moved_axis(as_tensor(stack), 0, axis)
    if axis not in stack.form.varying:
        x = moved_axis(as_tensor(stack), 0, axis)
        return reshaped(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))
    sizes = compute((), lambda: reduce_over(Op.ADD, [stack.length], lambda k: stack.extent(k, axis), INT64))
    total = define_extent(to_index(sizes[()]), stack.length * stack.form.bounds[axis], "total", counted=True)
    shape = [total if own == axis else common_extent(stack, own) for own in range(rank)]
    with nest() as n:
        out, start = n.tensor(sequence.dtype, shape), n.variable(0, "start")
        with n.loop(stack.length, "item") as item:
            size = n.let(stack.extent(item, axis), "size")
            with n.loops(replaced(shape, axis, size)) as i:
                n.store(out, replaced(i, axis, start + i[axis]), stack.data[item, *i])
            n.increase(start, size)
    return out
