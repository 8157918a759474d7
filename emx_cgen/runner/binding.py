"""A model's shared library, called with numpy's arrays. `shim.py` writes the functions that are called here."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from emx_cgen.errors import BuildError
from emx_cgen.runner.calling import Call
from emx_cgen.runner.contract import STRING, Port, from_json
from emx_cgen.runner.ports import Array

_CACHE_LINE = 64
_MOST_REMEMBERED = 256  # sets of input shapes


def aligned_zeros(size: int) -> Array:
    """Bytes that start on a cache line. The system provides each page when it is first used."""
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size]


class _Sizes(NamedTuple):
    """What follows from the types and shapes of the inputs."""

    table: bytes
    workspace_bytes: int
    outputs: list[tuple[list[int], np.dtype[Any]]]


class Binding:
    """Threads may share one. With `checks_weights` it reads all of them once, to find any damage."""

    def __init__(self, library: ctypes.CDLL, record: dict[str, Any], weights: Array, checks_weights: bool) -> None:
        self.contract, self._failures = from_json(record)
        self._library, self._weights = library, weights
        library.emx_workspace_bytes.restype, library.emx_seed.restype = ctypes.c_size_t, ctypes.c_void_p
        if not library.emx_bind(ctypes.c_void_p(weights.ctypes.data), ctypes.c_size_t(weights.size), checks_weights):
            raise BuildError("the weights are damaged, or belong to another build", "build the model again")
        self.is_random = bool(address := library.emx_seed())
        self.seed = ctypes.c_uint64.from_address(address) if address else ctypes.c_uint64()
        contract = self.contract
        self._addresses = struct.Struct(
            f"{1 + bool(contract.stream) + len(contract.input_slots + contract.output_slots)}P"
        )
        self._table = struct.Struct(f"{contract.table_size}q")
        self._takes_arrays = all(map(_is_plain, contract.inputs))
        self._gives_arrays = all(map(_is_plain, contract.outputs)) and not contract.reported_count
        self._known: dict[tuple[Any, ...], _Sizes] = {}
        self._workspaces: list[tuple[Array, int]] = []  # the workspaces that no call is using, with their addresses

    def new_state(self) -> Array | None:
        """The state of a new stream. Where that is all zeros, no page is touched before a call needs it."""
        if not (stream := self.contract.stream):
            return None
        state = aligned_zeros(stream.size)
        if not stream.starts_as_zeros:
            self._library.emx_reset(ctypes.c_void_p(state.ctypes.data))
        return state

    def call_for(self, values: Sequence[Any], state: Array | None) -> Call:
        return Call(self.contract, self._extents, values, self._head_of(state))

    def run(self, values: Sequence[Any], state: Array | None) -> list[Any]:
        is_direct = self._takes_arrays and all(
            type(value) is np.ndarray and (flags := value.flags).c_contiguous and flags.aligned for value in values
        )
        if is_direct and self._gives_arrays:
            key = (self._head_of(state), *[(value.dtype, value.shape) for value in values])
            if not (sizes := self._known.get(key)):
                if len(self._known) >= _MOST_REMEMBERED:
                    self._known.clear()
                sizes = self._known[key] = self._sizes(self.call_for(values, state))
            outputs = [np.empty(*output) for output in sizes.outputs]
            self._invoke(sizes, state, [*values, *outputs], None)
            return outputs
        call = self.call_for(values, state)
        buffers = [np.empty(call.bytes_of(slot), np.uint8) for slot in self.contract.output_slots]
        reported = (ctypes.c_int * self.contract.reported_count)()
        self._invoke(self._sizes(call), state, [*(values if is_direct else call.input_buffers()), *buffers], reported)
        return call.decoded(buffers, reported[:])

    def _head_of(self, state: Array | None) -> bytes:
        stream = self.contract.stream
        return state[: stream.head_bytes].tobytes() if stream and state is not None else b""

    def _extents(self, given: list[int]) -> list[int]:
        table = (ctypes.c_int64 * self.contract.table_size)(*given)
        self._library.emx_extents(table)
        return table[:]

    def _sizes(self, call: Call) -> _Sizes:
        table = self._table.pack(*call.table)
        outputs = [(call.shape_of(slot), slot.dtype) for slot in self.contract.output_slots if self._gives_arrays]
        return _Sizes(table, self._library.emx_workspace_bytes(table), outputs)

    def _invoke(
        self, sizes: _Sizes, state: Array | None, arrays: list[Array], reported: ctypes.Array[ctypes.c_int] | None
    ) -> None:
        try:
            workspace = self._workspaces.pop()
        except IndexError:
            workspace = None
        if workspace is None or workspace[0].size < sizes.workspace_bytes:
            memory = np.empty(sizes.workspace_bytes, np.uint8)
            workspace = memory, memory.ctypes.data
        first = (workspace[1],) if state is None else (state.ctypes.data, workspace[1])
        addresses = self._addresses.pack(*first, *[array.ctypes.data for array in arrays])
        status = self._library.emx_call(addresses, sizes.table, reported)  # it releases the GIL
        self._workspaces.append(workspace)
        if status:
            raise self._failures.error(status, self._library.emx_failed_line())


def _is_plain(port: Port) -> bool:
    """Whether numpy holds its value just as the C does. It does not extend the sign of a narrow integer."""
    is_tensor = port.kind == "tensor" and not port.is_optional and not port.other_shapes
    return is_tensor and port.slots[0].type not in (STRING, "int2", "int4", "uint2", "uint4")
