"""What a caller must know of a compiled model, as plain data that can be stored as JSON.

Like every module that `package --for python` copies, this one needs only numpy.
"""

from __future__ import annotations

import bisect
import importlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emx_cgen.errors import StatusError

CAPACITY_EXCEEDED, SHAPE_MISMATCH = 2, 3
STRING = "string"


class RoomError(StatusError):
    """The data is past a capacity. That is the capacity of an extent, or else that of strings."""

    is_of_extent = False


@dataclass(frozen=True)
class Slot:
    """One tensor parameter. Its extents are positions in the table that the model's `Extents` function fills."""

    name: str
    text: str  # its type and shape, for messages
    type: str  # numpy's name of the type, or STRING
    stored: str  # the type in which the C holds an element
    shape: list[int]
    fixed: list[int | None]  # the extents that are numbers
    elements: int  # the position of the number of elements that the caller provides

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self.type == STRING:
            return np.dtype(object)
        is_numpys = self.type == "bool" or self.type in np.sctypeDict
        return np.dtype(self.type if is_numpys else getattr(importlib.import_module("ml_dtypes"), self.type))


@dataclass(frozen=True)
class Port:
    """An input or output of the model. Anything but a tensor crosses the C boundary as several tensors."""

    name: str
    type: str  # as onnxruntime spells it
    shape: list[int | str | None]  # as onnxruntime shows it
    kind: str  # "tensor", "sequence", "map", or "rows" for a sequence of maps with fixed keys
    is_optional: bool  # its first slot is then a flag
    keys: list[int | str]
    slots: list[Slot]
    other_shapes: list[tuple[int, list[int]]]  # where the rank is open: a condition, and the shape if it holds


@dataclass(frozen=True)
class Stream:
    """The state, which starts with the words that `StateLayout` describes."""

    size: int
    head_bytes: int
    first_lengths: list[int]
    held_dims: list[int]
    starts_as_zeros: bool
    offsets: list[int]  # builds that agree in these and in the size can take over each other's state


@dataclass(frozen=True)
class Step:
    """A stretch of NAME_run, from its first line on."""

    line: int
    place: str
    explanations: dict[str, tuple[str, str]]  # a cause and a way out by status, where it has its own; "" is for any
    guards_room: bool


@dataclass(frozen=True)
class Failures:
    steps: list[Step]
    explanations: dict[str, tuple[str, str]]

    def error(self, status: int, line: int) -> StatusError:
        """`line` is that of the main C file, or 0 if it is not known."""
        position = bisect.bisect_right(self.steps, line, key=lambda step: step.line)
        step = self.steps[position - 1] if position else Step(0, "", {}, False)
        known = (table.get(key) for table in (step.explanations, self.explanations) for key in (str(status), ""))
        cause, way_out = next(filter(None, known))
        cause = f"the model returned status {status}{step.place}: {cause}"
        if status != CAPACITY_EXCEEDED or not position:
            return StatusError(cause, way_out, status)
        error = RoomError(cause, way_out, status)
        error.is_of_extent = step.guards_room
        return error


@dataclass(frozen=True)
class Contract:
    """The table of extents starts with the dims, then has the state's lengths, then the extents that the C reports.

    All its other entries follow from those.
    """

    inputs: list[Port]
    outputs: list[Port]
    variables: list[tuple[str, int]]  # the name and the bound of each dim and each length
    dim_count: int
    reported_count: int
    table_size: int
    guesses: list[int]  # the capacities that the compiler had to assume
    string_capacity: int
    stream: Stream | None

    @cached_property
    def input_slots(self) -> list[Slot]:
        return [slot for port in self.inputs for slot in port.slots]

    @cached_property
    def output_slots(self) -> list[Slot]:
        return [slot for port in self.outputs for slot in port.slots]


def from_json(record: dict[str, Any]) -> tuple[Contract, Failures]:
    """The inverse of `asdict` on each, as "contract" and "failures"."""
    contract, failures = dict(record["contract"]), record["failures"]
    for side in ("inputs", "outputs"):
        contract[side] = [Port(**port | {"slots": [Slot(**slot) for slot in port["slots"]]}) for port in contract[side]]
    contract["stream"] = contract["stream"] and Stream(**contract["stream"])
    return Contract(**contract), Failures([Step(**step) for step in failures["steps"]], failures["explanations"])
