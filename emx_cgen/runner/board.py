"""A compiled model that runs on the user's own board."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emx_cgen.codegen.interface.board_runner import (
    CYCLES,
    MOST_DATA,
    SEED,
    STATUS,
    BoardLayout,
    Command,
    RunFlag,
    id_words,
)
from emx_cgen.codegen.program import Program
from emx_cgen.runner.marshal import Exchange
from emx_cgen.runner.serial_link import BoardError, SerialLink
from emx_cgen.targets import Target

_RUN_SECONDS = 120.0


@dataclass(frozen=True)
class Cycles:
    total: int  # of one call, without the layers' hooks
    layers: dict[int, int]  # by position in `Program.plan.steps`
    outputs: list[Any]


class ConnectedBoard:
    """It stands where an `Executable` would. `program` is compiled with --emit-board-runner."""

    def __init__(self, program: Program, target: Target, link: SerialLink) -> None:
        self._program, self._target, self._link = program, target, link
        self._layout = BoardLayout.of(program.signature, program.workspace_bytes, len(program.plan.steps))
        self._word = ">i4" if target.big_endian else "<i4"
        self._state = b""  # what the board is known to hold
        self._require_this_build()

    def _require_this_build(self) -> None:
        answer = self._link.request(Command.HELLO).ljust(24, b"\0")
        *ids, weights, one = struct.unpack("<6I", answer[:24])
        if ids != [*id_words(self._program.code_digest)] * 2:
            raise BoardError(
                "the board runs another build: its C is not that of this model with these flags",
                "give the model, the --model-name and the flags that `compile` had, or flash the firmware anew",
            )
        if (one != 1) != self._target.big_endian:
            raise BoardError(f"the board has another byte order than the target {self._target.name}", "choose another")
        if weights != self._program.weights_crc:
            name = self._program.signature.name
            if not weights and self._program.weights.file_bytes:
                raise BoardError("the board has no weights", f"pass {name}.bin to {name}_bind before serving")
            raise BoardError("the board has this C, but other weights or damaged ones", "flash this model's weights")

    def step(self, inputs: Sequence[Any], state: bytes, seed: int = 0) -> tuple[list[Any], bytes]:
        """The outputs, and the next state. A stream starts with no bytes."""
        outputs = self._call(inputs, state, seed, RunFlag(0))[0]
        if layout := self._program.signature.state:
            self._state = self._read(self._layout.memory.state, layout.size)
        return outputs, self._state

    def cycles(self, inputs: Sequence[Any], state: bytes) -> Cycles:
        outputs, total = self._call(inputs, state, 0, RunFlag(0))
        self._call(inputs, state, 0, RunFlag.BY_LAYER)
        layers = np.frombuffer(self._read(4 * self._layout.first_step, 4 * self._layout.step_count), self._word)
        return Cycles(total, {step: count % 2**32 for step, count in enumerate(layers.tolist())}, outputs)

    def _call(self, inputs: Sequence[Any], state: bytes, seed: int, flags: RunFlag) -> tuple[list[Any], int]:
        signature, layout = self._program.signature, self._layout
        exchange = Exchange.of(signature, inputs, self._target.big_endian, state)
        dims = [exchange.dims[dim] for dim in signature.dims]
        self._write(4 * SEED, np.array([seed, *dims], np.int64).astype(self._word).tobytes())
        for offset, buffer in zip(layout.memory.tensors, exchange.call.input_buffers()):
            self._write(offset, buffer.tobytes())
        if state != self._state:
            self._write(layout.memory.state, state)
        self._state = b""
        self._link.request(Command.RUN, flags if state else flags | RunFlag.RESET, seconds=_RUN_SECONDS)
        words = np.frombuffer(self._read(0, 4 * layout.first_step), self._word)
        # This is the response of the usual driver. After a failure that holds a line of the C, which is unknown here.
        parts = [words[STATUS : STATUS + 1].tobytes(), words[layout.first_extent :].tobytes()]
        slots = zip(layout.memory.tensors[len(signature.inputs) :], exchange.contract.output_slots)
        parts += [bytes(4)] if words[STATUS] else [self._read(at, exchange.call.bytes_of(slot)) for at, slot in slots]
        return exchange.results(b"".join(parts), self._program), int(words[CYCLES]) % 2**32

    def _write(self, offset: int, data: bytes) -> None:
        for start in range(0, len(data), MOST_DATA):
            part = data[start : start + MOST_DATA]
            self._link.request(Command.WRITE, offset + start, len(part), part)

    def _read(self, offset: int, count: int) -> bytes:
        starts = range(0, count, MOST_DATA)
        return b"".join(self._link.request(Command.READ, offset + at, min(count - at, MOST_DATA)) for at in starts)
