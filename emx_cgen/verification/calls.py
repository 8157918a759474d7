"""The calls of a verification, as the reference makes them and as the C does."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import onnx

from emx_cgen.compiler import Compilation
from emx_cgen.frontend.merged_decoders import stand_ins
from emx_cgen.frontend.state_pairs import state_pairs
from emx_cgen.options import Options
from emx_cgen.protos import fed_inputs
from emx_cgen.runner.state_bytes import state_arrays, state_bytes
from emx_cgen.verification.references import Run, Values


class Runner(Protocol):
    """Built C, here or on a board."""

    def step(self, inputs: Sequence[Any], state: bytes) -> tuple[list[Any], bytes]: ...


@dataclass(frozen=True)
class ModelCall:
    inputs: Values  # without the state
    label: str = ""  # such as "at step 3"
    state: Values | None = None  # what it starts from; None goes on from the call before
    is_reset: bool = False  # that state is the initial one, which the C must find by itself


class Wiring:
    """Which of a model's inputs and outputs are state."""

    def __init__(self, model: onnx.ModelProto, options: Options) -> None:
        self.pairs = state_pairs(model, options)
        self.inputs = [info for info in fed_inputs(model) if info.name not in self.pairs]
        self.outputs = [info.name for info in model.graph.output if info.name not in self.pairs.values()]
        self._stand_ins = stand_ins(model, self.pairs)

    def next_state(self, state: Mapping[str, Any], results: Mapping[str, Any]) -> Values:
        return {
            name: state[name] if name in self._stand_ins and not results[output].size else results[output]
            for name, output in self.pairs.items()
        }

    def call(self, run: Run, call: ModelCall, state: Values) -> tuple[Values, Values, Values]:
        """The reference's feeds, its results and its next state. `state` is what the call before has left."""
        feeds = call.inputs | (state if call.state is None else call.state)
        results = run(feeds)
        state = self.next_state(feeds, results)
        return feeds, results | {output: state[name] for name, output in self.pairs.items()}, state

    def play(self, run: Run, calls: Iterable[ModelCall]) -> Iterator[tuple[Values, Values]]:
        """The feeds and the results of each call, by a reference that is fed its own outputs."""
        state: Values = {}
        for call in calls:
            feeds, results, state = self.call(run, call, state)
            yield feeds, results

    def play_c(
        self, executable: Runner, compilation: Compilation, calls: Iterable[ModelCall], with_state: bool = False
    ) -> Iterator[tuple[bytes, Values]]:
        """The state before each call of the C, and its results. Those hold the next state if asked."""
        signature, big_endian = compilation.program.signature, compilation.target.big_endian
        after = b""
        for call in calls:
            inputs = [call.inputs[info.name] for info in self.inputs]
            before = after if call.state is None else b""
            if call.state and not call.is_reset:
                before = state_bytes(signature, call.state, inputs, big_endian)
            outputs, after = executable.step(inputs, before)
            results = dict(zip(self.outputs, outputs))
            if with_state:
                arrays = state_arrays(signature, after, inputs, big_endian)
                results |= {output: arrays[name] for name, output in self.pairs.items()}
            yield before, results
