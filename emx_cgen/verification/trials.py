"""The calls of a verification with their results, and how the user's test data becomes such calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from emx_cgen.compiler import Compilation, compile_model
from emx_cgen.errors import CompileError, HarnessError, NoReferenceError
from emx_cgen.frontend.given_values import initial_state, pinned_sizes, with_input_values
from emx_cgen.frontend.importer import settled
from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.selecting import with_selected_outputs
from emx_cgen.ir.evaluate import evaluate_extent
from emx_cgen.ir.expr import Var
from emx_cgen.options import Options
from emx_cgen.protos import fed_inputs, listed
from emx_cgen.runner.marshal import Exchange
from emx_cgen.verification.calls import ModelCall, Runner, Wiring
from emx_cgen.verification.data_sets import load_samples
from emx_cgen.verification.references import Run, Values, first_line, reference_form, references
from emx_cgen.verification.rounding import varying_names
from emx_cgen.verification.sizes import Sizes

_PROGRESS_STEPS = 20

Progress = Callable[[str], None]


@dataclass
class Trial:
    """Calls, with what each should give and what the C gave."""

    calls: list[ModelCall] = field(default_factory=list)
    wanted: list[Values] = field(default_factory=list)
    got: list[Values] = field(default_factory=list)
    source: str = ""  # where the inputs came from
    runtime: str = ""
    stored_in: str = ""  # where the wanted results come from, unless they are the runtime's
    last_feeds: Values = field(default_factory=dict)  # the last call's inputs, as the runtime took them
    last_state: bytes = b""  # the C's state before the last call
    warnings: list[str] = field(default_factory=list)

    @property
    def reference(self) -> str:
        return self.stored_in or self.runtime

    @property
    def last_inputs(self) -> list[Any]:
        """Returns the last inputs as the C takes them."""
        return list(self.calls[-1].inputs.values())

    def extend(self, other: Trial) -> None:
        self.calls += other.calls
        self.wanted += other.wanted
        self.got += other.got
        self.last_feeds, self.last_state = other.last_feeds, other.last_state


class Candidate:
    """A model, in the reference's form and as built C."""

    def __init__(self, source: Model, options: Options, compilation: Compilation, executable: Runner) -> None:
        self.source, self.options, self.compilation, self.executable = source, options, compilation, executable
        self.model = with_selected_outputs(with_input_values(source, options), options)
        self.proto = reference_form(self.model)
        self.wiring = Wiring(self.proto, options)
        self.varying = varying_names(self.proto)
        state = compilation.program.signature.state
        self.first_lengths = dict(zip(state.getters, state.first_lengths)) if state else {}
        self._initial = initial_state(*settled(self.model, options)) if state and state.initial else {}

    def departs_from_onnxruntime(self) -> bool:
        """Whether the C follows the specification in a case where onnxruntime is known not to."""
        try:
            other = compile_model(self.source, replace(self.options, semantics="onnxruntime", print_ir=())).program
        except CompileError:
            return True
        programs = (self.compilation.program, other)
        ours, theirs = ([p.without_banner(str(text)).lstrip() for text in p.files.values()] for p in programs)
        return ours != theirs

    def first_state(self, sizes: Sizes) -> Values:
        layout = self.compilation.program.signature.state
        sizes = {**sizes, **dict(self.first_lengths.items())}
        state = {}
        for tensor, extents in layout.shapes.items() if layout else ():
            value = self._initial.get(tensor.name, np.array(tensor.dtype.blank, tensor.dtype.numpy))
            state[tensor.name] = np.array(np.broadcast_to(value, [evaluate_extent(n, sizes) for n in extents]))
        return state

    def grown(self, state: Values) -> dict[Var, int]:
        """The extents that grow, in this state."""
        layout = self.compilation.program.signature.state
        shapes = layout.shapes.items() if layout else ()
        sizes = {n: size for tensor, extents in shapes for n, size in zip(extents, state[tensor.name].shape)}
        return {extent: sizes[extent] for extent in layout.getters} if layout else {}

    def run_c(self, trial: Trial, progress: Progress = lambda _: None) -> None:
        with_state = any(name not in self.wiring.outputs for wanted in trial.wanted for name in wanted)
        calls = (_shown(trial.calls, number, "the C", progress) for number in range(len(trial.calls)))
        trial.got = []
        for trial.last_state, results in self.wiring.play_c(self.executable, self.compilation, calls, with_state):
            trial.got.append(results)

    def run_reference(self, run: Run, count: int, call_at: Callable[[int, Values], ModelCall]) -> Trial:
        """`call_at` gives each call, from its number and the state. A stream ends at its state's bound."""
        trial = Trial()
        state: Values = {}
        for number in range(count):
            feeds, results, state = self.wiring.call(run, call := call_at(number, state), state)
            if trial.calls and any(size > extent.hi for extent, size in self.grown(state).items()):
                break
            trial.extend(Trial([call], [{name: results[name] for name in self.wiring.outputs}], last_feeds=feeds))
        return trial


def _shown(calls: Sequence[ModelCall], number: int, runner: str, progress: Progress) -> ModelCall:
    if len(calls) > 1 and number % -(-len(calls) // _PROGRESS_STEPS) == 0:
        progress(f"{runner}, call {number + 1} of {len(calls)}")
    return calls[number]


def stored_trial(
    subject: Candidate, path: Path, runtime: str, steps: int, inputs_only: bool, progress: Progress
) -> Trial:
    """Under --state, a sample that holds the state starts from it, and the others are the steps of one stream."""
    wiring, options, infos = subject.wiring, subject.options, fed_inputs(subject.source.proto)
    constants = {info.name for info in infos} - {info.name for info in fed_inputs(subject.proto)}
    pins = pinned_sizes(infos, options)
    spare = [constants, {*wiring.pairs, *wiring.pairs.values()}]
    samples = load_samples(path, subject.source.proto, spare, not (inputs_only or options.outputs), pins)
    if len({bool(sample.outputs) for sample in samples}) > 1:
        lacking = next(sample.name for sample in samples if not sample.outputs)
        raise HarnessError(f"{lacking} in {path} has no outputs, but others do", "add them, or --test-data-inputs-only")
    calls: list[ModelCall] = []
    for sample in samples:
        inputs = {info.name: sample.inputs[info.name] for info in wiring.inputs}
        state = {name: sample.inputs[name] for name in wiring.pairs if name in sample.inputs}
        label = f"in {sample.name}" if samples[1:] else ""
        if state or calls or not wiring.pairs:
            calls.append(ModelCall(inputs, label, state or None))
        else:
            sizes = Exchange.of(subject.compilation.program.signature, list(inputs.values())).dims
            calls.append(ModelCall(inputs, label, subject.first_state(sizes), is_reset=True))
    if samples[0].outputs:
        wanted = [dict(sample.outputs) for sample in samples]
        for call, results in zip(calls, wanted):
            if call.state and results.keys() >= set(wiring.pairs.values()):
                results |= {wiring.pairs[name]: x for name, x in wiring.next_state(call.state, results).items()}
        stored_in = f"{path}/output_*.pb" if path.is_dir() and not samples[1:] else str(path)
        trial = Trial(
            calls, wanted, runtime=runtime, stored_in=stored_in, last_feeds=calls[-1].inputs | (calls[-1].state or {})
        )
        missing = [name for name in wiring.outputs if name not in wanted[0]]
        trial.warnings += [f"{path} lacks the outputs {listed(missing)}, which are not compared"] * bool(missing)
    else:
        if wiring.pairs and not samples[1:]:
            calls += [ModelCall(calls[0].inputs, f"at step {n + 1}") for n in range(1, steps)]
        trial = reference_trial(subject, calls, runtime, progress)
        if len(trial.calls) < len(samples):
            trial.warnings.append(
                f"the state reaches its bound after {len(trial.calls)} samples, so the rest are left out"
            )
    trial.source = str(path) + " at each step" * (len(calls) > len(samples))
    subject.run_c(trial, progress)
    return trial


def reference_trial(subject: Candidate, calls: list[ModelCall], runtime: str, progress: Progress) -> Trial:
    def call_at(runner: str, number: int, _: Values) -> ModelCall:
        return _shown(calls, number, runner, progress)

    problems: list[str] = []
    for name, run in references(subject.proto, runtime, problems):
        try:
            trial = subject.run_reference(run, len(calls), partial(call_at, name))
        except Exception as error:  # each runtime has many ways to refuse
            problems.append(f"{name} fails on the inputs ({first_line(error)})")
        else:
            trial.runtime, trial.warnings = name, [f"{problem}; using {name}" for problem in problems]
            return trial
    subject.run_c(Trial(calls[:1]))  # inputs that do not fit the model are an error, and no reason to skip
    raise NoReferenceError("; ".join(problems))
