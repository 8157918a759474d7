"""Loop, Scan and SequenceMap."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import (
    INT64,
    Expr,
    Extent,
    Scalar,
    Status,
    Tensor,
    as_expr,
    constant,
    define_extent,
    dtype_from_onnx,
    filled,
    require,
    require_equal,
    to_index,
)
from emx_cgen.ir.values import OptionalValue, SequenceValue, Value
from emx_cgen.limits import MAX_EXTENT
from emx_cgen.ops.common import axis_of, known_scalar, require_rank, require_shape
from emx_cgen.ops.context import NodeContext, Subgraph
from emx_cgen.ops.control.optionals import payload_of
from emx_cgen.ops.control.repeating import Iteration, of_one_rank, repeat
from emx_cgen.ops.control.stacks import as_tensor, item_at, stacked
from emx_cgen.ops.movement import moved_axis, padded, row_of, sliced, taken
from emx_cgen.ops.registry import op
from emx_cgen.ops.signatures import Flags, Integers, check


def _reversed(x: Tensor) -> Tensor:
    return taken(x, 0, x.shape[0], lambda row: x.shape[0] - 1 - row)


def _require_outputs(body: Subgraph, node: NodeContext, least: int, own: int = 0) -> None:
    count, wanted = len(body.proto.output), max(least, node.output_count) + own
    if count < wanted:
        raise InvalidModelError(f"its body has {count} outputs, but needs {wanted}")


@op("Loop")
def loop(
    limit: Integers | None = None, condition: Flags | None = None, *initial: Value, node: NodeContext, body: Subgraph
) -> list[Value]:
    _require_outputs(body, node, len(initial), own=1)
    trips = None if limit is None else to_index(known_scalar(limit))
    ranks = [len(info.type.tensor_type.shape.dim) for info in body.proto.input[:1]]
    following: list[Value] = []

    def step(iteration: Expr, state: list[Any]) -> Iteration:
        number = filled((1,) * sum(ranks), iteration, INT64)
        holds = constant(np.ones((1,) * (condition.rank if condition else 0), bool))
        going, *following[:] = body(number, holds, *state)
        going = of_one_rank(going, node, "the body's condition")
        check("the body's condition", going, Flags)
        proceed: Scalar = known_scalar(going)
        ignorable = condition is None and limit is not None and proceed != 1
        if ignorable and not node.follows_onnxruntime("whether the body can end a loop that is given no condition"):
            proceed = True
        return Iteration(following[: len(state)], following[len(state) :], proceed)

    first = True if condition is None else known_scalar(condition)
    # Exporters write a while loop with the largest trip count there is.
    state, stacks = repeat(step, initial, None if trips is None or trips.lo > MAX_EXTENT else trips, node, first)
    finals = [last if isinstance(new, OptionalValue) else payload_of(last) for last, new in zip(state, following)]
    return [*finals, *map(as_tensor, stacks)]


def _common_length(lengths: Sequence[Extent], what: str) -> Extent:
    return reduce(lambda a, b: require_equal(a, b, what), lengths)


def _one_each(values: list[int] | None, count: int, name: str) -> list[int]:
    if values and len(values) != count:
        raise InvalidModelError(f"{name} has {len(values)} entries, but needs {count}")
    if "directions" in name and not set(values or ()) <= {0, 1}:
        raise InvalidModelError(f"{name} may hold only 0 and 1")
    return values or [0] * count


def _split_operands(operands: Sequence[Tensor], scanned: int, body: Subgraph, node: NodeContext) -> list[list[Tensor]]:
    require(1 <= scanned <= len(operands), f"num_scan_inputs is {scanned}, but it has {len(operands)} inputs")
    _require_outputs(body, node, len(operands) - scanned)
    return [list(operands[:-scanned]), list(operands[-scanned:])]


def _scan_rows(
    initial: list[Tensor], inputs: list[Tensor], directions: list[int], body: Subgraph, node: NodeContext
) -> tuple[list[Tensor], list[Tensor]]:
    length = _common_length([x.shape[0] for x in inputs], "the lengths of the scanned inputs")

    def step(iteration: Expr, state: list[Any]) -> Iteration:
        rows = [row_of(x, length - 1 - iteration if back else iteration) for x, back in zip(inputs, directions)]
        results = body(*state, *rows)
        return Iteration(results[: len(state)], results[len(state) :])

    finals, stacks = repeat(step, initial, length, node)
    return finals, list(map(as_tensor, stacks))


@op("Scan", since=9)
def scan(
    *operands: Tensor,
    node: NodeContext,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> list[Tensor]:
    initial, inputs = _split_operands(operands, num_scan_inputs, body, node)
    axes = _one_each(scan_input_axes, len(inputs), "scan_input_axes")
    inputs = [moved_axis(x, axis_of(axis, x.rank), 0) for x, axis in zip(inputs, axes)]
    directions = _one_each(scan_input_directions, len(inputs), "scan_input_directions")
    finals, outputs = _scan_rows(initial, inputs, directions, body, node)
    axes = _one_each(scan_output_axes, len(outputs), "scan_output_axes")
    directions = _one_each(scan_output_directions, len(outputs), "scan_output_directions")
    outputs = [_reversed(y) if back else y for y, back in zip(outputs, directions)]
    return [*finals, *(moved_axis(y, 0, axis_of(axis, y.rank)) for y, axis in zip(outputs, axes))]


@op("Scan", since=8)
def batched_scan(
    lengths: Tensor | None,
    *operands: Tensor,
    node: NodeContext,
    body: Subgraph,
    num_scan_inputs: int,
    directions: list[int] | None = None,
) -> list[Tensor]:
    initial, inputs = _split_operands(operands, num_scan_inputs, body, node)
    for position, x in enumerate(operands):
        require_rank(x, "an input", 1 if position < len(initial) else 2, -1)
    batch = _common_length([x.shape[0] for x in operands], "the batch sizes")
    longest = _common_length([x.shape[1] for x in inputs], "the lengths of the scanned inputs")
    backwards = _one_each(directions, len(inputs), "directions")
    if lengths:
        require_shape(lengths, "sequence_lens", [batch])

    def step(item: Expr, _: list[Any]) -> Iteration:
        length = to_index(lengths[item]) if lengths else as_expr(longest)
        require(length <= longest, "a sequence length is past the inputs' extent", Status.INVALID_VALUE)
        own = define_extent(length, longest, "length") if lengths else longest
        rows = [sliced(row_of(x, item), 0, 0, own) for x in inputs]
        finals, outputs = _scan_rows([row_of(x, item) for x in initial], rows, backwards, body, node)
        return Iteration([], [*finals, *(padded(y, [0] * y.rank, (longest, *y.shape[1:])) for y in outputs)])

    return list(map(as_tensor, repeat(step, [], batch, node)[1]))


@op("SequenceMap")
def sequence_map(
    first: SequenceValue, *others: SequenceValue | Tensor, node: NodeContext, body: Subgraph
) -> list[SequenceValue]:
    _require_outputs(body, node, 0)
    operands = [first, *others]
    sequences = [x for x in operands if isinstance(x, SequenceValue)]
    length = _common_length([x.length for x in sequences], "the lengths of the sequences")
    if length == 0:
        return [SequenceValue(dtype_from_onnx(info.type.tensor_type.elem_type)) for info in body.proto.output]
    if not any(x.stack for x in sequences) and any(len({item.shape for item in x.tail}) > 1 for x in sequences):
        # Known items of different shapes or ranks each get code for their own.
        columns = [x.tail if isinstance(x, SequenceValue) else [x] * len(first.tail) for x in operands]
        rows = [[of_one_rank(y, node, "an output of the body") for y in body(*items)] for items in zip(*columns)]
        for y in itertools.chain(*rows):
            check("an output of the body", y, Tensor)
        return [SequenceValue(items[0].dtype, None, items) for items in zip(*rows)]
    stacks = [stacked(x) if isinstance(x, SequenceValue) else None for x in operands]
    types = [info.type.tensor_type for info in body.proto.input]
    ranks = [len(tensor.shape.dim) if tensor.HasField("shape") else None for tensor in types] + [None] * len(operands)

    def step(position: Expr, _: list[Any]) -> Iteration:
        items = [item_at(stack, position, rank) if stack else x for x, stack, rank in zip(operands, stacks, ranks)]
        return Iteration([], body(*items))

    return [SequenceValue(stack.data.dtype, stack) for stack in repeat(step, [], length, node)[1]]
