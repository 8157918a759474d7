"""The calls that all sessions take, which include those of onnxruntime's InferenceSession."""

from __future__ import annotations

import operator
import os
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from emx_cgen.errors import OptionError, RunError
from emx_cgen.runner.binding import Binding
from emx_cgen.runner.contract import Port

Feeds = Mapping[str, Any] | Sequence[Any]


class NodeArg(NamedTuple):
    """An input or an output, as onnxruntime describes one."""

    name: str
    type: str
    shape: list[int | str | None]


class BaseSession:
    """Threads may share one. With state, their calls take turns."""

    def __init__(self, binding: Binding) -> None:
        self._binding, self._state = binding, binding.new_state()
        self.input_names = [port.name for port in binding.contract.inputs]
        self.output_names = [port.name for port in binding.contract.outputs]
        self._renew_locks()

    def _renew_locks(self) -> None:
        self._turn = threading.Lock()
        _sessions.add(self)

    def get_inputs(self) -> list[NodeArg]:
        return _described(self._binding.contract.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _described(self._binding.contract.outputs)

    @property
    def seed(self) -> int:
        """It picks the next call's random numbers, and that call advances it."""
        return self._binding.seed.value

    @seed.setter
    def seed(self, value: int) -> None:
        if not hasattr(type(value), "__index__") or not 0 <= value < 2**64:
            raise OptionError(f"the seed is {value!r}", "give a whole number from 0 to 2**64 - 1")
        self._binding.seed.value = operator.index(value)

    def run(
        self,
        output_names: Feeds | None = None,
        input_feed: Feeds | None = None,
        run_options: object = None,
        *,
        feeds: Feeds | None = None,
    ) -> list[Any]:
        """Takes `run(feeds)`, or onnxruntime's `run(output_names, feeds)`, where None names all outputs.

        The inputs are given by name or in the model's order. `run_options` has no effect.
        """
        if (given := feeds if input_feed is None else input_feed) is None:
            given, output_names = output_names, None
        wanted = None if output_names is None else self._positions(output_names)
        values = self._in_order(given)
        if self._state is None:
            outputs = self._run(values)
        else:
            with self._turn:
                outputs = self._run(values)
        return [outputs[position] for position in wanted] if wanted else outputs

    def reset(self) -> None:
        """Starts the stream anew. It does nothing for a model without state."""
        with self._turn:
            self._state = self._binding.new_state()

    def _run(self, values: Sequence[Any]) -> list[Any]:
        return self._binding.run(values, self._state)

    def _positions(self, names: Feeds) -> list[int]:
        known = self.output_names
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) and name in known for name in names):
            raise RunError(f"the outputs asked for are {names!r:.200}", f"give None, or a list out of {known}")
        return list(map(known.index, names))

    def _in_order(self, feeds: Feeds | None) -> Sequence[Any]:
        names = self.input_names
        if isinstance(feeds, list | tuple):
            return feeds
        if not isinstance(feeds, dict | Mapping):
            raise RunError(f"the inputs are a {type(feeds).__name__}", f"give a dict or a list, for {names}")
        if len(feeds) != len(names) or not all(map(feeds.__contains__, names)):
            required = {port.name for port in self._binding.contract.inputs if not port.is_optional}
            if not required <= set(feeds) <= set(names):
                raise RunError(f"the inputs given are {list(feeds)}, but the model's are {names}")
        return list(map(feeds.get, names))


def _described(ports: list[Port]) -> list[NodeArg]:
    return [NodeArg(port.name, port.type, list(port.shape)) for port in ports]


_sessions: weakref.WeakSet[BaseSession] = weakref.WeakSet()


def _after_fork() -> None:
    """A thread that held a lock stayed in the parent. If it had begun to change the state, the C asks for a reset."""
    for session in list(_sessions):
        session._renew_locks()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
