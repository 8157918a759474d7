"""One call of a model: checking its inputs, and converting values to and from the buffers of the C."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from emx_cgen.errors import RunError, StatusError
from emx_cgen.runner.contract import CAPACITY_EXCEEDED, SHAPE_MISMATCH, STRING, Contract, RoomError, Slot
from emx_cgen.runner.ports import Array, blank_array, has_type_of, port_arrays, port_value

Extents = Callable[[list[int]], list[int]]  # from the first entries of the table of extents to all of them


class BoundError(StatusError):
    """An input is past a bound that was stated with --input-dim."""


class Call:
    """`head` is the start of the state, or empty for a new stream. `order` is the byte order of the C."""

    def __init__(
        self, contract: Contract, extents: Extents, values: Sequence[Any], head: bytes = b"", order: str = "="
    ) -> None:
        if len(values) != len(contract.inputs):
            names = ", ".join(repr(port.name) for port in contract.inputs) or "none"
            raise RunError(f"{len(values)} inputs were given, but the model's are: {names}")
        self._contract, self._extents, self._order = contract, extents, order
        given = [array for port, value in zip(contract.inputs, values) for array in port_arrays(port, value)]
        present = [(slot, array) for slot, array in zip(contract.input_slots, given) if array is not None]
        sizes, held = _read_head(contract, head, order)
        self.table = self._checked_table(present, sizes, held)
        self.arrays = [
            blank_array(slot, self.shape_of(slot)) if array is None else array
            for slot, array in zip(contract.input_slots, given)
        ]

    def _checked_table(
        self, present: list[tuple[Slot, Array]], sizes: dict[int, int], held: dict[int, int]
    ) -> list[int]:
        variables = self._contract.variables
        count = len(variables)
        for slot, array in present:
            for position, size in zip(slot.shape, array.shape):
                if position < count and position not in sizes:
                    sizes[position] = size
        # The dims that no array shows belong to absent optionals.
        table = self._extents([*(sizes.get(n, 0) for n in range(count)), *[0] * self._contract.reported_count])
        for slot, array in present:
            if not has_type_of(array, slot) or list(array.shape) != [table[position] for position in slot.shape]:
                known = "".join(f", with {variables[position][0]} = {size}" for position, size in sizes.items())
                raise RunError(
                    f"input {slot.name!r} is {array.dtype}{list(array.shape)}, but the model takes {slot.text}{known}"
                )
        for position, size in sizes.items():
            name, bound = variables[position]
            if size > bound:
                raise BoundError(
                    f"{name} is {size}, past its --input-dim bound of {bound}", "raise that", CAPACITY_EXCEEDED
                )
            if held.get(position, size) != size:
                problem = f"{name} is {size}, but was {held[position]} when this stream began"
                raise StatusError(f"{problem}, and its state has that shape", "reset the stream first", SHAPE_MISMATCH)
        return table

    def shape_of(self, slot: Slot) -> list[int]:
        """Sizes that the model refuses can make an extent negative. The C then writes nothing."""
        return [max(self.table[position], 0) for position in slot.shape]

    def bytes_of(self, slot: Slot) -> int:
        return max(self.table[slot.elements], 0) * np.dtype(slot.stored).itemsize

    def input_buffers(self) -> list[Array]:
        """The inputs as the C reads them."""
        return [self._encoded(array, slot) for slot, array in zip(self._contract.input_slots, self.arrays)]

    def _encoded(self, array: Array, slot: Slot) -> Array:
        stored = np.dtype(self._order + slot.stored)
        if slot.type == STRING:
            texts = [text if isinstance(text, bytes) else str(text).encode() for text in array.flat]
            if any(b"\0" in text for text in texts):
                raise RunError("a string input holds a NUL character", "remove it")
            if (needed := max(map(len, texts), default=0) + 1) > stored.itemsize:
                problem = f"a string input needs {needed} bytes, past the capacity of {stored.itemsize}"
                raise RoomError(problem, "raise --string-capacity", CAPACITY_EXCEEDED)
            return np.array(texts, stored)
        bits = array.view(f"u{array.itemsize}") if "float" in slot.type else array
        return np.require(bits, stored, ["C", "A"])

    def decoded(self, buffers: Sequence[Array], reported: Sequence[int]) -> list[Any]:
        """`reported` are the extents that the C has written."""
        contract, count = self._contract, len(self._contract.variables)
        table = self._extents([*self.table[:count], *reported]) if reported else self.table
        remaining, values = iter(buffers), []
        for port in contract.outputs:
            other = next((shape for condition, shape in port.other_shapes if table[condition]), None)
            shapes = ([table[position] for position in (slot.shape if other is None else other)] for slot in port.slots)
            values.append(port_value(port, [self._decoded(next(remaining), *part) for part in zip(port.slots, shapes)]))
        return values

    def _decoded(self, buffer: Array, slot: Slot, shape: list[int]) -> Array:
        stored = np.frombuffer(buffer, self._order + slot.stored, math.prod(shape))
        if slot.type == STRING:
            texts = [text.partition(b"\0")[0].decode(errors="replace") for text in stored.tolist()]
            return np.array(texts, object).reshape(shape)
        native = stored.astype(slot.stored, copy=False).reshape(shape)
        return native.view(slot.dtype) if "float" in slot.type else native.astype(slot.dtype, copy=False)


def _read_head(contract: Contract, head: bytes, order: str) -> tuple[dict[int, int], dict[int, int]]:
    """The growing extents, and the dims that the stream is held to, by their positions in the table."""
    if not (stream := contract.stream):
        return {}, {}
    words = struct.unpack_from(f"{order}{stream.head_bytes // 4}i", head) if head else stream.first_lengths
    count = len(stream.first_lengths)
    held = {position: word - 1 for position, word in zip(stream.held_dims, words[count:]) if word}
    return dict(enumerate(words[:count], contract.dim_count)), held
