"""Choosing the calls of a verification: the user's test data, or random inputs that tell something."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from emx_cgen.compiler import Compilation, compile_model
from emx_cgen.errors import CompileError, HarnessError, NoReferenceError, RunError, StatusError
from emx_cgen.frontend.given_values import initial_state, pinned_sizes, with_input_values
from emx_cgen.frontend.importer import settled
from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.merged_decoders import cache_switches
from emx_cgen.frontend.selecting import with_selected_outputs
from emx_cgen.ir.evaluate import evaluate_extent
from emx_cgen.ir.expr import Var
from emx_cgen.options import Options
from emx_cgen.protos import all_nodes, fed_inputs, listed
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.machines import machine_for
from emx_cgen.runner.marshal import Exchange
from emx_cgen.verification.calls import Call, Wiring
from emx_cgen.verification.data_sets import load_samples
from emx_cgen.verification.inputs import Maker, Style, Uses
from emx_cgen.verification.references import Run, Values, first_line, reference_form, references
from emx_cgen.verification.rounding import varying_names
from emx_cgen.verification.sizes import SizeFinder, Sizes
from emx_cgen.verification.variety import Variety

# Where the search for sizes starts: a first axis, any other, and any other after a stream's first step.
_SIZES = ((2, 16, 16), (1, 32, 32), (1, 1, 1), (1, 64, 64), (1, 224, 224), (3, 3, 3))
_SOUND_SIZES = ((1, 512, 512), (1, 8192, 8192))  # too long for inputs of more than two axes
_PROMPT_SIZES = (1, 4, 1)
_MOST_SAMPLES, _MOST_EMULATED_SAMPLES = 8, 2
_PROGRESS_STEPS = 20
_ENOUGH_NUMBERS = 256  # in the outputs, after which no more samples are drawn
# The ranges of floats to try where the outputs say nothing on [-1, 1).
_SPANS = ((-8, 8), (0, 1), (-0.125, 0.125), (2, 16), (0, 255), (-1000, 1000), (-16, -2), (-1e-3, 1e-3), (1e3, 1e4))

Progress = Callable[[str], None]


@dataclass
class Trial:
    """Calls, with what each should give and what the C gave."""

    calls: list[Call] = field(default_factory=list)
    wanted: list[Values] = field(default_factory=list)
    got: list[Values] = field(default_factory=list)
    source: str = ""  # of the inputs
    runtime: str = ""
    stored_in: str = ""  # where the wanted results come from, unless they are the runtime's
    last_feeds: Values = field(default_factory=dict)  # of the last call, as the runtime took them
    last_state: bytes = b""  # of the C, before the last call
    warnings: list[str] = field(default_factory=list)

    @property
    def reference(self) -> str:
        return self.stored_in or self.runtime

    @property
    def last_inputs(self) -> list[Any]:
        """As the C takes them."""
        return list(self.calls[-1].inputs.values())

    def extend(self, other: Trial) -> None:
        self.calls += other.calls
        self.wanted += other.wanted
        self.got += other.got
        self.last_feeds, self.last_state = other.last_feeds, other.last_state


class Subject:
    """A model, in the reference's form and as built C."""

    def __init__(self, source: Model, options: Options, compilation: Compilation, executable: Executable) -> None:
        self.source, self.options, self.compilation, self.executable = source, options, compilation, executable
        self.model = with_selected_outputs(with_input_values(source, options), options)
        self.proto = reference_form(self.model)
        self.wiring = Wiring(self.proto, options)
        self.varying = varying_names(self.proto)
        state = compilation.program.signature.state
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
        sizes = sizes | dict(zip(layout.getters, layout.first_lengths)) if layout else sizes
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

    def run_reference(self, run: Run, count: int, call_at: Callable[[int, Values], Call]) -> Trial:
        """`call_at` gives each call, from its number and the state. A stream ends at its state's bound."""
        trial = Trial()
        state: Values = {}
        for number in range(count):
            feeds, results, state = self.wiring.call(run, call := call_at(number, state), state)
            if trial.calls and any(size > extent.hi for extent, size in self.grown(state).items()):
                break
            trial.extend(Trial([call], [{name: results[name] for name in self.wiring.outputs}], last_feeds=feeds))
        return trial


def _shown(calls: Sequence[Call], number: int, runner: str, progress: Progress) -> Call:
    if len(calls) > 1 and number % -(-len(calls) // _PROGRESS_STEPS) == 0:
        progress(f"{runner}, call {number + 1} of {len(calls)}")
    return calls[number]


def stored_trial(
    subject: Subject, path: Path, runtime: str, steps: int, inputs_only: bool, progress: Progress
) -> Trial:
    """Under --state, a sample that holds the state starts from it, and the others are the steps of one stream."""
    wiring, options, infos = subject.wiring, subject.options, fed_inputs(subject.source.proto)
    constants = {info.name for info in infos} - {info.name for info in fed_inputs(subject.proto)}
    pins = pinned_sizes(infos, options)
    spare = [constants, {*wiring.pairs, *wiring.pairs.values()}]
    samples = load_samples(path, subject.source.proto, spare, not (inputs_only or options.outputs), pins)
    if len({bool(sample.outputs) for sample in samples}) > 1:
        lacking = next(sample.name for sample in samples if not sample.outputs)
        raise HarnessError(f"{lacking} in {path} has no outputs, but others do; add them, or --test-data-inputs-only")
    calls: list[Call] = []
    for sample in samples:
        inputs = {info.name: sample.inputs[info.name] for info in wiring.inputs}
        state = {name: sample.inputs[name] for name in wiring.pairs if name in sample.inputs}
        label = f"in {sample.name}" if samples[1:] else ""
        if state or calls or not wiring.pairs:
            calls.append(Call(inputs, label, state or None))
        else:
            sizes = Exchange.of(subject.compilation.program.signature, list(inputs.values())).dims
            calls.append(Call(inputs, label, subject.first_state(sizes), is_reset=True))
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
            calls += [Call(calls[0].inputs, f"at step {n + 1}") for n in range(1, steps)]
        trial = reference_trial(subject, calls, runtime, progress)
    trial.source = str(path) + " at each step" * (len(calls) > len(samples))
    subject.run_c(trial, progress)
    return trial


def reference_trial(subject: Subject, calls: list[Call], runtime: str, progress: Progress) -> Trial:
    def call_at(runner: str, number: int, _: Values) -> Call:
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


class _Drawer:
    """Draws samples. A sample is one call, or a whole stream."""

    def __init__(self, subject: Subject, seed: int, steps: int) -> None:
        self.subject, self._seed, self._steps = subject, seed, steps if subject.wiring.pairs else 1
        self.finder, self._uses = (
            SizeFinder(subject.compilation.program),
            Uses(subject.proto, subject.model.proto.graph.value_info),
        )
        self._switches = cache_switches(subject.proto, subject.wiring.pairs) if subject.wiring.pairs else {}

    def sample(self, run: Run, start: tuple[int, int, int], style: Style, number: int) -> Trial:
        """With the reference's results. It raises whatever the reference does."""
        subject, (batch, first, later) = self.subject, start

        def call_at(step: int, state: Values) -> Call:
            sizes = self.finder.near(batch, later, subject.grown(state)) if step else first_sizes
            inputs = self._inputs(sizes, Maker(self._uses, style, [self._seed, number, step]))
            inputs |= {name: np.full_like(inputs[name], on != bool(step)) for name, on in self._switches.items()}
            label = f"at step {step + 1}" if subject.wiring.pairs else f"in sample {number + 1}" * bool(number)
            return Call(inputs, label, None if step else subject.first_state(sizes), is_reset=not step)

        first_sizes = self.finder.near(batch, first, self.first_lengths)
        return subject.run_reference(run, self._steps, call_at)

    @property
    def first_lengths(self) -> dict[Var, int]:
        layout = self.subject.compilation.program.signature.state
        return dict(zip(layout.getters, layout.first_lengths)) if layout else {}

    def _inputs(self, sizes: Sizes, maker: Maker) -> Values:
        inputs = {}
        for info, port in zip(self.subject.wiring.inputs, self.subject.compilation.program.signature.input_ports):
            data = port.tensors[bool(port.layout and port.layout.is_optional)]
            inputs[info.name] = maker.value(info.name, info.type, [evaluate_extent(n, sizes) for n in data.shape])
        return inputs

    def candidates(self) -> Iterator[tuple[tuple[int, int, int], Style, Sizes]]:
        """Later ones are for a model that rejects the earlier."""
        subject = self.subject
        is_sound = all(len(info.type.tensor_type.shape.dim) <= 2 for info in subject.wiring.inputs)
        starts = (*_SIZES, *_SOUND_SIZES * is_sound)
        if subject.wiring.pairs:
            starts = (_PROMPT_SIZES, *((1, *start[1:]) for start in starts))
        # GroupQueryAttention takes the sum of the mask as the length of its cache.
        has_cache = subject.wiring.pairs or any(
            n.op_type == "GroupQueryAttention" for n in all_nodes(subject.proto.graph.node)
        )
        found = {start: self.finder.near(*start[:2], self.first_lengths) for start in starts}
        distinct: dict[tuple[int, ...], tuple[int, int, int]] = {}
        for start, sizes in found.items():
            distinct.setdefault((*sizes.values(), start == _PROMPT_SIZES and bool(self.finder.dims)), start)
        for style in dict.fromkeys([Style(not has_cache), Style(False), Style(False, True)]):
            yield from ((start, style, found[start]) for start in distinct.values())


def drawn_trial(
    subject: Subject, runtime: str, seed: int, steps: int, progress: Progress, is_thorough: bool = True
) -> Trial:
    """The first inputs that both the reference and the C accept, and if `is_thorough` more until the outputs vary."""
    drawer = _Drawer(subject, seed, steps)
    problems: list[str] = []
    refusal: StatusError | None = None
    for name, run in references(subject.proto, runtime, problems):
        rejections = []
        for start, style, sizes in drawer.candidates():
            if unmet := drawer.finder.unmet(sizes):
                refusal = refusal or StatusError(f"the C finds that {unmet}")
                continue
            try:
                trial = drawer.sample(run, start, style, 0)
            except Exception as error:  # each runtime has many ways to refuse
                rejections.append(f"{name} fails on the inputs ({first_line(error)}); {_way_out(drawer.finder)}")
                continue
            try:
                subject.run_c(trial, progress)
            except StatusError as error:
                refusal = refusal or error
                problems.append(f"the C refuses inputs that {name} takes: {error}")
                continue
            dims = "".join(f", {dim.name}={sizes[dim]}" for dim in drawer.finder.dims)
            trial.runtime, trial.source = name, f"random, seed {seed}{dims}"
            advice = f"using {name}" if name != runtime else "using other inputs"
            trial.warnings = [f"{problem}; {advice}" for problem in problems[:1]]
            if is_thorough:
                _add_samples(trial, drawer, run, start, style, progress)
            return trial
        problems += rejections[:1]
        if refusal and not rejections:
            break
    if refusal:
        cause = str(refusal).partition("; ")[0]
        raise RunError(
            f"no inputs were found that both the C and the reference take: {cause}; {_way_out(drawer.finder)}"
        )
    raise NoReferenceError("; ".join(problems))


def _way_out(finder: SizeFinder) -> str:
    flags = " ".join(f"--input-dim {shlex.quote(f'{dim.name}=N')}" for dim in finder.dims[:6])
    return f"state sizes that the model takes with {flags}, or give --test-data-dir" if flags else "try --test-data-dir"


def _add_samples(
    trial: Trial, drawer: _Drawer, run: Run, start: tuple[int, int, int], style: Style, progress: Progress
) -> None:
    """Small outputs need several samples to show a channel's scale and bias. Dull ones need inputs of another range."""
    subject = drawer.subject
    most = _MOST_EMULATED_SAMPLES if machine_for(subject.compilation.target).emulator else _MOST_SAMPLES
    numbers = iter(range(1, 2**16))

    def variety(*more: Trial) -> Variety:
        return Variety([results for part in (trial, *more) for results in part.wanted], subject.varying)

    def draw(span: tuple[float, float] | None) -> Trial:
        progress(f"sample {(number := next(numbers)) + 1}")
        try:
            return drawer.sample(run, start, Style(style.pads, style.cautious, span, has_stripes=True), number)
        except Exception:  # the first sample has shown that the reference works
            return Trial()

    def keep(sample: Trial) -> None:
        if not sample.calls:
            return
        try:
            subject.run_c(sample)
        except StatusError as error:
            trial.warnings.append(f"the C refuses inputs that {trial.runtime} takes: {error}")
        else:
            trial.extend(sample)

    def fill(span: tuple[float, float] | None, count: int) -> None:
        for _ in range(count):
            if variety().numbers >= _ENOUGH_NUMBERS:
                return
            keep(draw(span))

    if subject.varying.isdisjoint(subject.wiring.outputs):
        return
    fill(None, 0 if subject.wiring.pairs else most - 1)
    if len(trial.calls) == 1 and variety(second := draw(None)).dull:  # outputs that are large may still be fixed
        keep(second)
    for span in _SPANS:
        if not (dull := variety().dull):
            break
        if variety(sample := draw(span)).dull < dull:
            keep(sample)
            fill(span, 0 if subject.wiring.pairs else most // 2 - 1)
