"""`emx_cgen.load`: a compiled model that runs in the caller's process."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emx_cgen.compiler import Compilation, compile_model, raise_warnings
from emx_cgen.errors import OptionError, RunError
from emx_cgen.frontend.loading import ModelSource, load_model
from emx_cgen.ir.dtypes import STRING, Array
from emx_cgen.ir.graph import Port
from emx_cgen.runner.library import Library, aligned_zeros
from emx_cgen.runner.machines import machine_for
from emx_cgen.runner.marshal import Exchange
from emx_cgen.runner.toolchain import BuildOptions, split_keywords

_MOST_REMEMBERED = 256  # sets of input shapes


def load(model_or_path: ModelSource, *, seed: int = 0, **options: Any) -> Session:
    """Compiles for this machine, and builds through the cache. It takes the options of `compile`, `cc` and `cflags`."""
    for_compiler, for_build = split_keywords(options)
    if for_build.sanitize:
        raise OptionError("a session runs in this process, which has no sanitizer", "use emx_cgen.backend for that")
    compilation = compile_model(load_model(model_or_path), for_compiler)
    if machine_for(compilation.target).emulator:
        raise OptionError(f"a session cannot run code for {compilation.target.name}", "use emx_cgen.backend for that")
    raise_warnings(compilation.report.warnings)
    session = Session(compilation, for_build)
    session.seed = seed
    return session


@dataclass(frozen=True)
class _Sizes:
    """What follows from the types and shapes of the inputs."""

    dims: bytes
    workspace_bytes: int
    outputs: list[tuple[tuple[int, ...], np.dtype[Any]]] | None  # None if they must be decoded


class Session:
    """Threads may share one. With state, their calls take turns."""

    def __init__(self, compilation: Compilation, options: BuildOptions) -> None:
        signature = self._signature = compilation.program.signature
        self.input_names = [port.name for port in signature.input_ports]
        self.output_names = [port.name for port in signature.output_ports]
        self.report = compilation.report
        self._library = Library(compilation.program, compilation.target, options)
        self._takes_arrays = all(map(_is_plain, signature.input_ports))
        self._gives_arrays = all(map(_is_plain, signature.output_ports)) and not signature.extent_names
        self._known: dict[tuple[Any, ...], _Sizes] = {}
        self._workspaces: list[tuple[Array, int]] = []  # the workspaces that no call is using, with their addresses
        self._state = self._library.new_state()
        self._head_bytes = signature.state.head_bytes if signature.state else 0
        self._turn = threading.Lock()
        _sessions.add(self)

    def __copy__(self) -> Session:
        """A session that goes on from here by itself, with its own state and seed. The two share their weights."""
        other = object.__new__(type(self))
        with self._turn:
            vars(other).update(vars(self), _workspaces=[], _turn=threading.Lock(), _library=self._library.fork())
            if self._state is not None:
                other._state = aligned_zeros(self._state.size)
                other._state[:] = self._state
        _sessions.add(other)
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> Session:
        return self.__copy__()

    @property
    def seed(self) -> int:
        """It picks the next call's random numbers, and that call advances it."""
        return self._library.seed.value

    @seed.setter
    def seed(self, value: int) -> None:
        if not isinstance(value, int | np.integer) or not 0 <= value < 2**64:
            raise OptionError(f"the seed is {value!r}", "give a whole number from 0 to 2**64 - 1")
        self._library.seed.value = int(value)

    def run(self, feeds: Mapping[str, Any] | Sequence[Any]) -> list[Any]:
        """The outputs, for inputs given by name or in the model's order."""
        values = self._in_order(feeds)
        if self._state is None:
            return self._run(values, [], b"")
        with self._turn:
            return self._run(values, [self._state.ctypes.data], self._state[: self._head_bytes].tobytes())

    def reset(self) -> None:
        """Starts the stream anew. It does nothing for a model without state."""
        with self._turn:
            self._state = self._library.new_state()

    def _in_order(self, feeds: Mapping[str, Any] | Sequence[Any]) -> Sequence[Any]:
        names = self.input_names
        if isinstance(feeds, list | tuple):
            return feeds
        if not isinstance(feeds, dict | Mapping):
            raise RunError(f"the inputs are a {type(feeds).__name__}", f"give a dict or a list, for {names}")
        if len(feeds) != len(names) or not all(map(feeds.__contains__, names)):
            raise RunError(f"the inputs given are {list(feeds)}, but the model's are {names}")
        return [feeds[name] for name in names]

    def _run(self, values: Sequence[Any], state: list[int], head: bytes) -> list[Any]:
        key = None
        if self._takes_arrays and all(type(value) is np.ndarray and value.flags.carray for value in values):
            key = (head, *[(value.dtype, value.shape) for value in values])
            if (sizes := self._known.get(key)) and sizes.outputs is not None:
                outputs = [np.empty(*output) for output in sizes.outputs]
                self._call(sizes, state, [*values, *outputs], None)
                return outputs
        exchange = Exchange.of(self._signature, values, state=head)
        sizes, buffers = self._sizes(exchange), exchange.output_buffers()
        if key:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            self._known[key] = sizes
        extents = (ctypes.c_int * len(self._signature.extent_names))()
        self._call(sizes, state, [*exchange.input_buffers(), *buffers], extents)
        return exchange.decoded(buffers, list(extents))

    def _sizes(self, exchange: Exchange) -> _Sizes:
        dims = [exchange.dims[dim] for dim in self._signature.dims]
        outputs = [(exchange.shape_of(p), p.tensor.dtype.numpy) for p in self._signature.outputs if self._gives_arrays]
        packed = struct.pack(f"{len(dims)}i", *dims)
        return _Sizes(packed, self._library.workspace_bytes(dims), outputs if self._gives_arrays else None)

    def _call(
        self, sizes: _Sizes, state: list[int], arrays: list[Array], extents: ctypes.Array[ctypes.c_int] | None
    ) -> None:
        try:
            workspace = self._workspaces.pop()
        except IndexError:
            workspace = None
        if workspace is None or workspace[0].size < sizes.workspace_bytes:
            memory = np.empty(sizes.workspace_bytes, np.uint8)
            workspace = memory, memory.ctypes.data
        status = self._library.call([*state, workspace[1], *[a.ctypes.data for a in arrays]], sizes.dims, extents)
        self._workspaces.append(workspace)
        if status:
            raise self._library.error(status)


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held one stayed in the parent. If it had begun to change the state, the C asks for a reset."""
    for session in _sessions:
        session._turn = threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_locks)


def _is_plain(port: Port) -> bool:
    """Whether numpy holds its value just as the C does. It does not extend the sign of a narrow integer."""
    if port.layout is not None or port.other_shapes:
        return False
    dtype = port.tensors[0].dtype
    return dtype is not STRING and not (dtype.is_integer and dtype.bits < 8)
