"""Finding the form of a loop's state, by building the body until the next state fits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import Extent, as_expr, as_extent, maximum
from emx_cgen.ir.extents import capacity_of, has_capacity, is_run_time, run_time_extent, typical
from emx_cgen.ir.tensor import format_shape
from emx_cgen.limits import MAX_BODY_BUILDS, MAX_STATE_RANKS
from emx_cgen.ops.control.slots import Form, Joiner, TensorForm, emptied
from emx_cgen.ops.control.stacks import larger

StateForm = tuple[Form, ...]  # one for each rank that it takes, the initial one first

_MOST_WIDENINGS = 2  # times that one extent may widen before it counts as growing without end
_SHALLOW = 3  # levels of loops. In a deeper nest, a loop that is met again resumes from what it found before.
_MOST_NESTED_GAIN = 2**14  # once outer loops have added this to an extent's capacity, inner ones add no more


@dataclass
class _Findings:
    """The forms and capacities that a loop's state had when the loop was last built."""

    builds: int = 0
    forms: Sequence[StateForm] = ()
    gains: dict[str, Extent] = field(default_factory=dict)  # for each extent that varies, the room past its first value
    settled: set[str] = field(default_factory=set)


class LoopNest:
    """The loops that are now being built. Each builds its body several times, which would multiply at each level."""

    def __init__(self) -> None:
        self.depth = 0  # the greatest so far
        self.gains: dict[Extent, int] = {}  # what each extent of a state gains, with the loops around it
        self._findings: dict[Hashable, _Findings] = {}
        self._path: list[Hashable] = []
        self._met: list[Counter[str]] = [Counter()]  # the loops in the present build of each body

    @contextmanager
    def inside(self, label: str) -> Iterator[_Findings]:
        self._met[-1][label] += 1
        self._path.append((label, self._met[-1][label]))
        self._met.append(Counter())
        self.depth = max(self.depth, len(self._path))
        try:
            yield self._findings.setdefault(tuple(self._path), _Findings())
        finally:
            del self._path[-1], self._met[-1]
            if not self._path:
                self.depth, self.gains, self._findings = 0, {}, {}

    def begin_body(self, findings: _Findings) -> None:
        self._met[-1].clear()
        findings.builds += 1
        if findings.builds > MAX_BODY_BUILDS:
            raise UnsupportedError(
                f"the shapes of its state do not settle within the limit of {MAX_BODY_BUILDS} attempts",
                "nest fewer loops whose state changes shape",
            )


class Growth(Joiner):
    """Widens a loop's state until the next state fits. A bound that proves too small gives a status, never a fault."""

    def __init__(self, trips: Extent | None, assume: Callable[[str], int], nest: LoopNest, findings: _Findings) -> None:
        self._trips, self._assumed, self._nest, self._findings = trips, assume, nest, findings
        self._widenings: Counter[str] = Counter()
        self._settled: set[str] = set()
        self._own: set[Extent] = set()
        self._first: dict[str, Extent] = {}  # the first value of each extent that varies
        self._is_resuming = False

    def most_trips(self) -> Extent:
        if self._trips is not None and has_capacity(self._trips):
            return capacity_of(self._trips)
        return self._assumed("the number of iterations depends on data")

    def start(self, initial: Sequence[Form]) -> list[StateForm]:
        forms: list[StateForm] = [(form,) for form in initial]
        earlier = self._findings.forms
        if self._nest.depth <= _SHALLOW or list(map(_kind, initial)) != [_kind(last[0]) for last in earlier]:
            return forms
        self._is_resuming = True
        forms = [self.widened(k, form, last) for k, (form, last) in enumerate(zip(forms, earlier))]
        self._is_resuming = False
        self._settled |= self._findings.settled
        return forms

    def finish(self, forms: Sequence[StateForm]) -> None:
        self._findings.forms, self._findings.settled = forms, self._settled

    def widened(self, position: int, state: StateForm, following: Sequence[Form]) -> StateForm:
        forms = list(state)
        for new in following:
            kinds, first = list(map(_kind, forms)), forms[0]
            is_tensor = isinstance(new, TensorForm) and isinstance(first, TensorForm) and new.dtype is first.dtype
            if is_tensor and _kind(new) not in kinds:
                forms.append(emptied(new))
                kinds.append(_kind(new))
            k = kinds.index(_kind(new)) if is_tensor else 0
            forms[k] = self.join(f"state{position}" + f"_{k}" * (k > 0), forms[k], new)
        if len(forms) > MAX_STATE_RANKS:
            shapes = " or ".join(format_shape(form.shape) for form in forms if isinstance(form, TensorForm))
            raise UnsupportedError(
                f"its state has the shape {shapes}, past the limit of {MAX_STATE_RANKS} ranks", "keep its rank fixed"
            )
        return tuple(forms)

    def bound(self, place: str, a: Extent, b: Extent) -> Extent:
        known, wider = capacity_of(a), super().bound(place, a, b)
        if self._is_resuming or wider == known:
            return wider
        if place in self._settled:
            if not self._widenings[place]:  # it was resumed, so no warning has said this yet
                self._assumed("a value grows with each iteration")
            return known
        self._widenings[place] += 1
        is_linear = a in self._own and not is_run_time(as_extent(b - a))
        if not is_linear and self._widenings[place] <= _MOST_WIDENINGS:
            return wider
        self._settled.add(place)
        if is_linear:
            return as_extent(known + maximum(b - a, 0) * self.most_trips())
        step = capacity_of(b) - known
        # If the growth in one iteration depends on the capacity, it does not bound that of later iterations.
        estimate = known + step * self.most_trips() if step == 1 else wider
        return larger(as_extent(estimate), self._assumed("a value grows with each iteration"))

    def extent(self, place: str, a: Extent, b: Extent) -> Extent:
        if a == b or (self._is_resuming and place not in self._findings.gains):
            return a
        first = self._first.setdefault(place, a)
        outer_gain = max((self._nest.gains.get(variable, 0) for variable in as_expr(first).variables), default=0)
        if self._is_resuming:
            capacity = capacity_of(a) + (self._findings.gains[place] if outer_gain < _MOST_NESTED_GAIN else 0)
        else:
            capacity = larger(self.bound(place, a, b), 0)
        if a in self._own and capacity == capacity_of(a):
            return a
        extent = run_time_extent(place, capacity, counted=True)
        gain = as_extent(maximum(capacity - capacity_of(first), 0))
        if not self._is_resuming:
            self._findings.gains[place] = gain
        self._nest.gains[extent] = outer_gain + typical(gain, dim=1)
        self._own.add(extent)
        return extent


def _kind(form: Form) -> object:
    return (form.dtype, len(form.shape)) if isinstance(form, TensorForm) else type(form)
