"""Random calls that the reference and the C both accept, and whose outputs tell something."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

import numpy as np

from emx_cgen.errors import NoReferenceError, RunError, StatusError
from emx_cgen.frontend.merged_decoders import cache_switches
from emx_cgen.ir.evaluate import evaluate_extent
from emx_cgen.protos import all_nodes
from emx_cgen.runner.machines import machine_for
from emx_cgen.verification.calls import ModelCall
from emx_cgen.verification.inputs import InputUses, Maker, Style
from emx_cgen.verification.references import Run, Values, first_line, references
from emx_cgen.verification.sizes import SizeFinder, Sizes
from emx_cgen.verification.trials import Candidate, Progress, Trial
from emx_cgen.verification.variety import Variety

# Where the search for sizes starts: a first axis, any other, and any other after a stream's first step.
_SIZES = ((2, 16, 16), (1, 32, 32), (1, 1, 1), (1, 64, 64), (1, 224, 224), (3, 3, 3))
_SOUND_SIZES = ((1, 512, 512), (1, 8192, 8192))  # too long for inputs of more than two axes
_PROMPT_SIZES = (1, 4, 1)
_MOST_SAMPLES, _MOST_EMULATED_SAMPLES = 8, 2
_ENOUGH_NUMBERS = 256  # in the outputs, after which no more samples are drawn
# The ranges of floats to try where the outputs say nothing on [-1, 1).
_SPANS = ((-8, 8), (0, 1), (-0.125, 0.125), (2, 16), (0, 255), (-1000, 1000), (-16, -2), (-1e-3, 1e-3), (1e3, 1e4))


class _Drawer:
    """Draws samples. A sample is one call, or a whole stream."""

    def __init__(self, subject: Candidate, seed: int, steps: int) -> None:
        self.subject, self._seed, self._steps = subject, seed, steps if subject.wiring.pairs else 1
        self.finder = SizeFinder(subject.compilation.program)
        self._uses = InputUses(subject.proto, subject.model.proto.graph.value_info)
        self._switches = cache_switches(subject.proto, subject.wiring.pairs) if subject.wiring.pairs else {}

    def sample(self, run: Run, start: tuple[int, int, int], style: Style, number: int) -> Trial:
        """Draws a sample with the reference's results. It raises whatever the reference raises."""
        subject, (batch, first, later) = self.subject, start

        def call_at(step: int, state: Values) -> ModelCall:
            sizes = self.finder.near(batch, later, subject.grown(state)) if step else first_sizes
            inputs = self._inputs(sizes, Maker(self._uses, style, [self._seed, number, step]))
            inputs |= {name: np.full_like(inputs[name], on != bool(step)) for name, on in self._switches.items()}
            label = f"at step {step + 1}" if subject.wiring.pairs else f"in sample {number + 1}" * bool(number)
            return ModelCall(inputs, label, None if step else subject.first_state(sizes), is_reset=not step)

        first_sizes = self.finder.near(batch, first, subject.first_lengths)
        return subject.run_reference(run, self._steps, call_at)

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
        found = {start: self.finder.near(*start[:2], subject.first_lengths) for start in starts}
        distinct: dict[tuple[int, ...], tuple[int, int, int]] = {}
        for start, sizes in found.items():
            distinct.setdefault((*sizes.values(), start == _PROMPT_SIZES and bool(self.finder.dims)), start)
        for style in dict.fromkeys([Style(not has_cache), Style(False), Style(False, True)]):
            yield from ((start, style, found[start]) for start in distinct.values())


def drawn_trial(
    subject: Candidate, runtime: str, seed: int, steps: int, progress: Progress, is_thorough: bool = True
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
        cause = refusal.cause
        raise RunError(f"no inputs were found that both the C and the reference take: {cause}", _way_out(drawer.finder))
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
