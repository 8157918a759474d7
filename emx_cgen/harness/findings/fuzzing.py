"""Drawing graphs, running them on a backend, and reducing each distinct fault once."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from emx_cgen.harness.children import Child, ChildDiedError, Notify
from emx_cgen.harness.findings.drawing.families import FAMILIES
from emx_cgen.harness.findings.drawing.growing import Drawn, Guide, Pair, pairs_in, results_of
from emx_cgen.harness.findings.examples import Example, Results, tensors_in
from emx_cgen.harness.findings.judging import ERROR, REFUSAL, Failure, Finding, Witnesses, failures_of
from emx_cgen.harness.findings.reducing import Reduction, confirmed
from emx_cgen.harness.publishing.lookup import cells_used
from emx_cgen.harness.running.isolation import ChildExecutor
from emx_cgen.harness.suites.describe import operators_of

PASSED, REFUSED, NEW, KNOWN, DISPUTED = "passed", "refused", "new", "known", "disputed"
NO_WITNESS, EMPTY, UNSUPPORTED = "no witness", "empty results", "left out"
_SECONDS_TO_DRAW = 120
_SECONDS_TO_REDUCE = 90


class _Drawing:
    """It runs in a child process, since it asks a witness at each node."""

    def __init__(self, _: Notify) -> None:
        pass

    def draw(self, family: str, seed: str | int, guide: Guide) -> tuple[Drawn, Results] | str:
        drawn = FAMILIES[family](random.Random(seed), guide)
        model = drawn.example.model
        if guide.lacking and any(cell in guide.lacking for _, cell in cells_used(model)):
            return UNSUPPORTED
        answers = zip(drawn.example.feeds, results_of(guide.witness, drawn.example, drawn.largest))
        if not (runs := [(feed, want) for feed, want in answers if want]):
            return NO_WITNESS
        want = [outputs for _, outputs in runs]
        drawn.example = Example(model, [feed for feed, _ in runs]).declared(want)
        return drawn, want


@dataclass(frozen=True)
class Round:
    """What came of one graph."""

    outcome: str
    finding: Finding | None = None  # of a new fault, or a refusal
    may_refuse: str = ""


class Campaign:
    def __init__(self, backend: ChildExecutor, witnesses: Witnesses, guide: Guide) -> None:
        self._backend, self._witnesses, self._guide = backend, witnesses, guide
        self._drawing = Child(_Drawing, is_quiet=True)
        self._known: list[tuple[tuple[str, str], set[str]]] = []  # each fault's signature and operators
        self.outcomes: Counter[str] = Counter()
        self.joined: set[Pair] = set()
        self.reduction: Reduction | None = None  # the one that is under way

    def close(self) -> None:
        self._drawing.close()

    def step(self, families: Sequence[str], seed: str, on_reduce: Callable[[Failure], None]) -> Round:
        """The next graph of a run. It depends on the seed and on the graphs before it, and not on the clock."""
        self._guide.joined = self.joined
        return self.play(random.Random(f"family {seed}").choice(families), seed, on_reduce)

    def play(self, family: str, seed: str | int, on_reduce: Callable[[Failure], None] = lambda _: None) -> Round:
        answer: tuple[Drawn, Results] | str = NO_WITNESS
        with suppress(ChildDiedError):
            answer = self._drawing.call("draw", family, seed, self._guide, seconds=_SECONDS_TO_DRAW)
        played = Round(answer) if isinstance(answer, str) else self.judge(*answer, on_reduce)
        self.outcomes[played.outcome] += 1
        return played

    def judge(self, drawn: Drawn, want: Results, on_reduce: Callable[[Failure], None] = lambda _: None) -> Round:
        failures = failures_of(self._backend, drawn.example, want, drawn.margin)
        self.joined |= pairs_in(drawn.example.model.graph.node)
        if not failures:
            return Round(PASSED if any(tensor.size for tensor in tensors_in(want)) else EMPTY)
        finding = Finding(drawn.example, want, drawn.margin, failure := failures[0], (self._guide.witness,))
        if failure.kind == REFUSAL or (drawn.may_refuse and drawn.may_refuse in failure.description):
            return Round(REFUSED, finding, drawn.may_refuse)
        if failure.kind == ERROR and self._is_known(finding):
            return Round(KNOWN)
        on_reduce(failure)
        self.reduction = Reduction(finding, self._backend, self._witnesses, _SECONDS_TO_REDUCE)
        self.reduction.cut_nodes()
        if not self._is_known(self.reduction.best):
            self.reduction.run()
        finding, self.reduction = self.reduction.best, None
        if self._is_known(finding):
            return Round(KNOWN)
        finding = confirmed(finding, self._witnesses, must=True)
        if len(finding.witnesses) < len(self._witnesses.names):
            return Round(DISPUTED)
        self._known.append((finding.failure.signature, _operators(finding)))
        return Round(NEW, finding)

    def _is_known(self, finding: Finding) -> bool:
        """An error is told by its message, and any other fault by the operators that it comes down to."""
        own, operators = finding.failure.signature, _operators(finding)
        return any(signature == own and (own[0] == ERROR or others <= operators) for signature, others in self._known)


def _operators(finding: Finding) -> set[str]:
    return set(operators_of(finding.example.model)) - {"Identity"} or {"Identity"}
