"""Sequences. While a sequence is a list of known tensors, its operators cost nothing at run time."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import (
    INT64,
    Expr,
    Extent,
    Status,
    Tensor,
    as_expr,
    as_extent,
    ceil_div,
    compute,
    constant_value,
    define_extent,
    dtype_from_onnx,
    equal,
    guard,
    held,
    maximum,
    minimum,
    nest,
    reduce_over,
    require,
    select,
    to_index,
    within,
)
from emx_cgen.ir.extents import capacity_of, is_run_time
from emx_cgen.ir.values import ItemForm, SequenceValue, Stack
from emx_cgen.ops.common import axis_of, indices, replaced, require_each, require_rank, scalar_of
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.control.stacks import (
    as_tensor,
    blank,
    built_stack,
    common_extent,
    form_of_item,
    form_of_items,
    item_at,
    item_rank,
    stacked,
)
from emx_cgen.ops.registry import op
from emx_cgen.ops.reshaping import moved_axis, reshaped
from emx_cgen.ops.slicing import concatenated, sliced

_MOST_LISTED = 64  # a split into more parts than this becomes a stack, so that the code stays short


def as_sequence(value: Any) -> SequenceValue:
    if not isinstance(value, SequenceValue):
        raise InvalidModelError(f"an operand is {value}, where a sequence is needed")
    return value


def _position(position: Tensor, length: Extent, past_end: int = 0) -> Extent:
    constant_value(position)
    given = to_index(scalar_of(position))
    reason = f"a position is out of range for a sequence of length {length}"
    require(within(given + length, 2 * length + past_end), reason, Status.INDEX_OUT_OF_RANGE)
    return held(select(given < 0, given + length, given), "position")


def _in_tail(sequence: SequenceValue, position: Extent) -> int | None:
    """The position counted from the start of the tail, if it is known to lie there."""
    place = as_extent(position - sequence.length + len(sequence.tail))
    return place if isinstance(place, int) and place >= 0 else None


def _rearranged(sequence: SequenceValue, length: Extent, source: Callable[[Expr], Expr]) -> SequenceValue:
    def rows(x: Tensor) -> Tensor:
        return compute((length, *x.shape[1:]), lambda row, *i: x[source(row), *i])

    stack = stacked(sequence)
    return SequenceValue(sequence.dtype, Stack(stack.form, *map(rows, stack.tensors)))


@op("SequenceEmpty")
def empty(*, dtype: int = 1) -> SequenceValue:
    return SequenceValue(dtype_from_onnx(dtype))


@op("SequenceConstruct")
def construct(*items: Tensor) -> SequenceValue:
    return SequenceValue(items[0].dtype, None, items)


@op("SequenceLength")
def length_of(sequence: Any) -> Tensor:
    return compute((), lambda: as_sequence(sequence).length, INT64)


@op("SequenceAt")
def at(operand: Any, position: Tensor, *, node: NodeContext) -> Tensor:
    sequence, declared = as_sequence(operand), node.declared_shape()
    place = _position(position, sequence.length)
    if (known := _in_tail(sequence, place)) is not None:
        return sequence.tail[known]
    return item_at(stacked(sequence), place, len(declared.shape) if declared else None)


@op("SequenceInsert")
def insert(operand: Any, item: Tensor, position: Tensor | None = None) -> SequenceValue:
    sequence = as_sequence(operand)
    require(item.dtype is sequence.dtype, f"a {sequence} cannot hold {item}")
    end, tail = sequence.length, sequence.tail
    place = end if position is None else _position(position, end, past_end=1)
    if (known := _in_tail(sequence, place)) is not None:
        return SequenceValue(sequence.dtype, sequence.stack, (*tail[:known], item, *tail[known:]))
    return _rearranged(
        sequence.appended(item), end + 1, lambda row: select(row < place, row, select(equal(row, place), end, row - 1))
    )


@op("SequenceErase")
def erase(operand: Any, position: Tensor | None = None) -> SequenceValue:
    sequence = as_sequence(operand)
    require(as_expr(sequence.length) > 0, "the sequence is empty", Status.INDEX_OUT_OF_RANGE)
    place = sequence.length - 1 if position is None else _position(position, sequence.length)
    if (known := _in_tail(sequence, place)) is not None:
        return SequenceValue(sequence.dtype, sequence.stack, replaced(sequence.tail, known))
    return _rearranged(sequence, maximum(sequence.length - 1, 0), lambda row: select(row < place, row, row + 1))


def _ragged(
    x: Tensor, axis: int, count: Extent, longest: Extent, start: Callable[[Expr], Expr], size: Callable[[Expr], Expr]
) -> SequenceValue:
    """The parts of `x` along an axis, where the one at a position has `start(position)` and `size(position)`."""
    whole = form_of_item(x)
    form = ItemForm(replaced(whole.bounds, axis, capacity_of(longest)), whole.varying | {axis}, whole.ranks)

    def extent(part: Expr, own: int) -> Extent:
        return size(part) if own == axis else x.shape[own]

    def element(part: Expr, *i: Expr) -> Expr:
        value = x[replaced(i, axis, start(part) + i[axis])]
        for own in form.varying:
            value = guard(i[own] < extent(part, own), value, blank(x.dtype))
        return value

    return SequenceValue(x.dtype, built_stack(form, count, element, extent))


def _stack_of_rows(x: Tensor) -> SequenceValue:
    form = form_of_item(compute(x.shape[1:], lambda *_: blank(x.dtype)))

    def element(row: Expr, *i: Expr) -> Expr:
        value = x[row, *i]
        for axis in form.varying:
            value = guard(i[axis] < x.shape[axis + 1], value, blank(x.dtype))
        return value

    return SequenceValue(x.dtype, built_stack(form, x.shape[0], element, lambda _, axis: x.shape[axis + 1]))


def _split_by_sizes(x: Tensor, sizes: Tensor, axis: int) -> SequenceValue:
    total, count = x.shape[axis], sizes.shape[0]
    require_each(sizes, lambda n: within(to_index(n), total + 1), "a size is out of range", Status.INVALID_VALUE)
    require(equal(reduce_over("add", [count], lambda k: sizes[k], INT64), total), f"the sizes do not add up to {total}")
    if isinstance(count, int) and count <= _MOST_LISTED:
        lengths = [define_extent(n, total, "size", True) if is_run_time(n) else n for n in indices(sizes)]
        parts = (sliced(x, axis, start, n) for start, n in zip(accumulate([0, *lengths]), lengths))
        return SequenceValue(x.dtype, None, tuple(parts))
    with nest() as n:
        starts, reached = n.tensor(INT64, [count], "starts"), n.variable(0, "reached")
        with n.loop(count) as part:
            n.store(starts, part, reached)
            n.assign(reached, reached + to_index(sizes[part]))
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
    require(as_expr(given) > 0, "split is not positive", Status.INVALID_VALUE)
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
def concat_from_sequence(operand: Any, *, axis: int, new_axis: int) -> Tensor:
    sequence = as_sequence(operand)
    require(as_expr(sequence.length) > 0, "the sequence is empty")
    rank = item_rank(form_of_items(sequence))
    axis = axis_of(axis, rank + bool(new_axis))
    if sequence.stack is None:
        items = [reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:])) if new_axis else x for x in sequence.tail]
        return concatenated(items, axis)
    stack = stacked(sequence)
    if new_axis:
        return moved_axis(as_tensor(stack), 0, axis)
    if axis not in stack.form.varying:
        x = moved_axis(as_tensor(stack), 0, axis)
        return reshaped(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))
    sizes = compute((), lambda: reduce_over("add", [stack.length], lambda k: stack.extent(k, axis), INT64))
    total = define_extent(to_index(sizes[()]), stack.length * stack.form.bounds[axis], "total", counted=True)
    shape = [total if own == axis else common_extent(stack, own) for own in range(rank)]
    with nest() as n:
        out, start = n.tensor(sequence.dtype, shape), n.variable(0, "start")
        with n.loop(stack.length, "item") as item:
            size = n.let(stack.extent(item, axis), "size")
            with n.loops(replaced(shape, axis, size)) as i:
                n.store(out, replaced(i, axis, start + i[axis]), stack.data[item, *i])
            n.assign(start, start + size)
    return out
