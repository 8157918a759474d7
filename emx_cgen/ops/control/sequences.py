"""Sequences. While a sequence is a list of known tensors, its operators cost nothing at run time."""

from __future__ import annotations

from collections.abc import Callable

from emx_cgen.ir import (
    INT64,
    Expr,
    Extent,
    Status,
    Tensor,
    as_extent,
    dtype_from_onnx,
    equal,
    filled,
    held,
    maximum,
    require,
    select,
    to_index,
    within,
)
from emx_cgen.ir.values import SequenceValue, Stack
from emx_cgen.ops.common import known_scalar, replaced
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.control.stacks import item_at, stacked
from emx_cgen.ops.movement import taken
from emx_cgen.ops.registry import op


def _position(position: Tensor, length: Extent, past_end: int = 0) -> Extent:
    given = to_index(known_scalar(position))
    reason = f"a position is out of range for a sequence of length {length}"
    require(within(given + length, 2 * length + past_end), reason, Status.INDEX_OUT_OF_RANGE)
    return held(select(given < 0, given + length, given), "position")


def _in_tail(sequence: SequenceValue, position: Extent) -> int | None:
    """The position counted from the start of the tail, if it is known to lie there."""
    place = as_extent(position - sequence.length + len(sequence.tail))
    return place if isinstance(place, int) and place >= 0 else None


def _rearranged(sequence: SequenceValue, length: Extent, source: Callable[[Expr], Expr]) -> SequenceValue:
    stack = stacked(sequence)
    return SequenceValue(sequence.dtype, Stack(stack.form, *(taken(x, 0, length, source) for x in stack.tensors)))


@op("SequenceEmpty")
def empty(*, dtype: int = 1) -> SequenceValue:
    return SequenceValue(dtype_from_onnx(dtype))


@op("SequenceConstruct")
def construct(*items: Tensor) -> SequenceValue:
    return SequenceValue(items[0].dtype, None, items)


@op("SequenceLength")
def length_of(sequence: SequenceValue) -> Tensor:
    return filled((), sequence.length, INT64)


@op("SequenceAt")
def at(sequence: SequenceValue, position: Tensor, *, node: NodeContext) -> Tensor:
    declared = node.declared_shape()
    place = _position(position, sequence.length)
    if (known := _in_tail(sequence, place)) is not None:
        return sequence.tail[known]
    return item_at(stacked(sequence), place, len(declared.shape) if declared else None)


@op("SequenceInsert")
def insert(sequence: SequenceValue, item: Tensor, position: Tensor | None = None) -> SequenceValue:
    require(item.dtype is sequence.dtype, f"a {sequence} cannot hold {item}")
    end, tail = sequence.length, sequence.tail
    place = end if position is None else _position(position, end, past_end=1)
    if (known := _in_tail(sequence, place)) is not None:
        return SequenceValue(sequence.dtype, sequence.stack, (*tail[:known], item, *tail[known:]))
    return _rearranged(
        sequence.appended(item), end + 1, lambda row: select(row < place, row, select(equal(row, place), end, row - 1))
    )


@op("SequenceErase")
def erase(sequence: SequenceValue, position: Tensor | None = None) -> SequenceValue:
    require(sequence.length > 0, "the sequence is empty", Status.INDEX_OUT_OF_RANGE)
    place = sequence.length - 1 if position is None else _position(position, sequence.length)
    if (known := _in_tail(sequence, place)) is not None:
        return SequenceValue(sequence.dtype, sequence.stack, replaced(sequence.tail, known))
    return _rearranged(sequence, maximum(sequence.length - 1, 0), lambda row: select(row < place, row, row + 1))
