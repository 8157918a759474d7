"""The rule: in each channel, the C may be as far from the reference as rounding alone moves the reference.

docs/verify.md explains it. A model does not say which axis holds its channels, so every slice of a tensor at one index
of one axis counts as a channel, and so does the whole tensor. Each must pass.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emx_cgen.comparing.compare import UlpLimit, compare
from emx_cgen.comparing.ulp import epsilon, is_float
from emx_cgen.errors import NoReferenceError
from emx_cgen.ir.dtypes import Array

_FLOOR_EPSILONS = 256  # times the epsilon of the channel's largest value; narrow floats get that of float32
_MARGIN = 3
_SPARE_STEPS = 2  # how many elements of a channel may be one step off, though no run moved any
_BAND_GAP = 6  # powers of two between elements that are never of one channel, as a mask and the scores under it
_WIDE_CHANNEL = 8  # elements; a narrower one may hold nothing but sums that cancelled

Results = Sequence[Mapping[str, Any]]  # the values of each call, by name
_Place = tuple[int, str, str]  # a tensor's call, its value's name, and its path through sequences and maps
_Channels = tuple[int, int | None]  # a band of sizes, and the axis that is kept


@dataclass(frozen=True)
class Fault:
    call: int
    name: str
    description: str  # without the name


@dataclass(frozen=True)
class Finding:
    faults: list[Fault]  # at most one for each name, in the order of the names
    channel_error: float = 0.0  # the largest mean error of a channel, over its mean size. Other integers count as 1.
    tensor_error: float = 0.0  # the same for whole tensors, and by the size of the integers
    noise: float = 0.0  # the most that rounding moved an element, if that had to be measured


def tensors_of(value: Any, path: str = "") -> Iterator[tuple[str, Array]]:
    """The tensors in a value, each with its path. A map is one tensor, in the order of its keys."""
    if isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from tensors_of(item, f"{path}[{position}]")
    elif isinstance(value, Mapping):
        items = np.array([value[key] for key in sorted(value)])
        yield f"{path} with the keys {sorted(value)}", items.astype(np.float32) if is_float(items.dtype) else items
    elif value is not None:
        array = np.asarray(value)
        yield path, array.astype(object) if array.dtype.kind in "SU" else array


def _layout(value: Any) -> list[Any]:
    return [value is None, *((path, x.shape, x.dtype) for path, x in tensors_of(value))]


class Judge:
    """Judges results against the `wanted` ones, and measures the noise only as far as it must.

    `exact` gives the reference's most exact results, and `nudged` those of its nth run with other last bits. Unless the
    wanted results `are_stored`, the C may be near either them or the exact ones.
    """

    def __init__(
        self,
        wanted: Results,
        exact: Callable[[], Results],
        nudged: Callable[[int], Results],
        steps: Callable[[], Mapping[str, float]],
        most_runs: int,
        are_stored: bool = False,
    ) -> None:
        self._wanted, self._find_exact, self._nudged, self._steps = wanted, exact, nudged, steps
        self._runs, self._are_stored = iter(range(most_runs)), are_stored
        self._exact: Results | None = None
        self._unsteady: set[tuple[int, str]] = set()  # the values whose shapes rounding can change
        self.problem = ""  # why the noise cannot be measured, if so
        groups: defaultdict[Any, dict[_Place, Array]] = defaultdict(dict)
        for place, tensor in _placed(wanted).items():
            groups[place[1], tensor.shape, tensor.dtype][place] = tensor
        self._stacks = [_Stack(tensors) for (_, shape, _), tensors in groups.items() if 0 not in shape]

    def __call__(self, got: Results) -> Finding:
        misshapen = self._misshapen(got)
        tensors = _placed(got, misshapen, self._wanted)
        values = [stack.of(tensors) for stack in self._stacks]
        pending = list(zip(self._stacks, values))
        # Further runs only widen what passes, so they end once everything does.
        while True:
            found = [(stack, x, fault) for stack, x in pending if (fault := stack.fault(x))]
            pending = [(stack, x) for stack, x, _ in found]
            if not (pending or misshapen - self._unsteady) or not self._measure():
                break
        faults = {fault.name: fault for _, _, fault in reversed(found)}
        for call, name in sorted(misshapen - self._unsteady, reverse=True):
            mismatch = compare(got[call][name], self._wanted[call][name], UlpLimit(2**64), "")
            faults[name] = Fault(call, name, mismatch.description or ": it has another shape or type")
        errors = [stack.errors(x) for stack, x in zip(self._stacks, values)] + [(1.0, 1.0)] * bool(misshapen)
        names = dict.fromkeys(name for results in self._wanted for name in results)
        largest = (max(column) for column in zip((0.0, 0.0), *errors))
        noise = max((stack.noise for stack in self._stacks), default=0.0)
        return Finding([faults[name] for name in names if name in faults], next(largest), next(largest), noise)

    def _misshapen(self, results: Results) -> set[tuple[int, str]]:
        calls = enumerate(zip(results, self._wanted))
        return {(n, name) for n, (got, want) in calls for name in want if _layout(got[name]) != _layout(want[name])}

    def _measure(self) -> bool:
        """Learns more of the reference. False once there is no more to learn."""
        if self.problem:
            return False
        if self._exact is None:
            try:
                self._exact = self._find_exact()
            except NoReferenceError as error:
                self.problem = str(error)
                return False
            tensors = _placed(self._exact, self._misshapen(self._exact), self._wanted)
            for stack in self._stacks:
                stack.learn_exact(stack.of(tensors), self._steps().get(stack.name, 0), self._are_stored)
            return True
        for run in self._runs:
            with contextlib.suppress(NoReferenceError):  # a last bit has decided a shape that a later node needs
                moved = self._nudged(run)
                misshapen = self._misshapen(moved)
                self._unsteady |= {(n, x) for n, x in misshapen if _layout(moved[n][x]) != _layout(self._exact[n][x])}
                tensors = _placed(moved, misshapen, self._wanted)
                for stack in self._stacks:
                    stack.learn_noise(tensors)
                return True
        return False


def _placed(
    results: Results, left_out: set[tuple[int, str]] | None = None, names: Results | None = None
) -> dict[_Place, Array]:
    return {
        (call, name, path): tensor
        for call, (values, own) in enumerate(zip(results, names or results))
        for name in own
        if not left_out or (call, name) not in left_out
        for path, tensor in tensors_of(values[name])
    }


def _difference(got: Array, want: Array) -> Array:
    """got - want. It is infinite where only one is a number, and at least 1 between other strings or integers."""
    if want.dtype.hasobject:
        return np.asarray(got != want, np.float64)
    with np.errstate(all="ignore"):
        a, b = got.astype(np.float64), want.astype(np.float64)
        difference = a - b
    if not is_float(want.dtype):
        return np.where((difference == 0) & (got != want), 1, difference)
    if not (odd := ~np.isfinite(difference)).any():
        return difference
    return np.where(odd, np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf), difference)


def _bands(sizes: Array) -> list[Array | bool]:
    """Masks that part the elements wherever their sizes leave a wide gap. Zeros go with the smallest."""
    powers = np.frexp(sizes[sizes > 0])[1]
    lowest = int(powers.min(initial=0))
    present = np.flatnonzero(np.bincount(powers - lowest)) + lowest
    starts = [0.0, *np.ldexp(0.5, present[1:][np.diff(present) > _BAND_GAP]), np.inf]
    return [(low <= sizes) & (sizes < high) for low, high in itertools.pairwise(starts)] if starts[2:] else [True]


class _Stack:
    """The tensors of one name and shape, from all calls, along a new first axis."""

    def __init__(self, tensors: dict[_Place, Array]) -> None:
        self._places, self._want = list(tensors), np.stack(list(tensors.values()))
        self.name, self.noise = self._places[0][1], 0.0
        self._exact, self._centres = self._want, [self._want]
        dtype, shape = self._want.dtype, self._want.shape
        with np.errstate(invalid="ignore"):
            numbers = np.ones(shape) if dtype.hasobject else self._want.astype(np.float64)
        self._sizes = np.abs(np.nan_to_num(numbers, posinf=0, neginf=0))
        self._signs = np.sign(np.nan_to_num(numbers))
        self._bands = _bands(self._sizes) if is_float(dtype) else [True]
        self._axes = [axis for axis, extent in enumerate(shape) if extent > 1]
        self._floor, self._step = np.zeros(shape), np.zeros(())
        if is_float(dtype):
            computed: Any = np.float64 if dtype == np.float64 else np.float32
            scales = np.full(shape, np.inf)
            for (band, _), largest in self._by_channel(np.maximum, self._sizes).items():
                np.minimum(scales, largest, out=scales, where=self._bands[band])
            self._floor = _FLOOR_EPSILONS * np.finfo(computed).eps * scales + np.finfo(computed).tiny
        self._allowed: list[dict[_Channels, Array]] = []  # for the worst error, the bias, the gain and the count
        self._may_overflow = np.zeros(shape, np.bool_)

    def of(self, tensors: Mapping[_Place, Array], otherwise: Array | None = None) -> Array:
        rows = self._want if otherwise is None else otherwise
        return np.stack([tensors.get(place, rows[n, ...]) for n, place in enumerate(self._places)])

    def _by_channel(self, combine: np.ufunc, values: Array) -> dict[_Channels, Array]:
        figures: dict[_Channels, Array] = {}
        for band, mask in enumerate(self._bands):
            rest = values if mask is True else values * mask
            for axis in self._axes:  # what has been combined along the earlier axes serves the later ones too
                figures[band, axis] = combine.reduce(rest, tuple(range(axis + 1, rest.ndim)), keepdims=True)
                rest = combine.reduce(rest, axis, keepdims=True)
            figures[band, None] = rest
        return figures

    def learn_exact(self, exact: Array, step: float, is_stored: bool) -> None:
        self._exact, self._centres = exact, [self._want] if is_stored else [self._want, exact]
        self._step = np.asarray(step, np.float64)
        if is_float(self._want.dtype) and self._want.itemsize < 4:
            self._step = np.maximum(step, epsilon(self._want.dtype) * self._sizes)

    def learn_noise(self, tensors: Mapping[_Place, Array]) -> None:
        noise = _difference(self.of(tensors, self._exact), self._exact)
        self._may_overflow |= np.isinf(noise)
        noise = np.nan_to_num(noise, posinf=0, neginf=0)
        self.noise = max(self.noise, float(np.abs(noise).max()))
        worst, bias, gain, count = self._figures(_MARGIN * noise)
        with np.errstate(over="ignore"):
            squares = self._by_channel(np.add, np.square(2 * _MARGIN * noise))
        # A sum of unbiased errors may be twice their root sum of squares, whatever this run's happened to be.
        bias, gain = ({key: np.maximum(x, np.sqrt(squares[key])) for key, x in sums.items()} for sums in (bias, gain))
        allowed = [worst, bias, gain, {key: _MARGIN * x for key, x in count.items()}]
        for new, old in zip(allowed, self._allowed):
            new.update({key: np.maximum(x, new[key]) for key, x in old.items()})
        self._allowed = allowed

    def _figures(self, error: Array) -> list[dict[_Channels, Array]]:
        sizes = np.abs(error)
        sums = (self._by_channel(np.add, terms) for terms in (error, error * self._signs))
        counts = self._by_channel(np.add, (sizes > self._floor).astype(np.float64))
        return [self._by_channel(np.maximum, sizes), *({k: np.abs(x) for k, x in s.items()} for s in sums), counts]

    def _nearest(self, got: Array) -> Array:
        differences = [_difference(got, centre) for centre in self._centres]
        nearest = min(differences, key=lambda d: (np.isinf(d).sum(), np.abs(d[np.isfinite(d)]).sum()))
        return np.where(self._may_overflow & np.isinf(nearest), 0, nearest)

    def fault(self, got: Array) -> Fault | None:
        error = self._nearest(got)
        sizes = np.abs(error)
        if (sizes <= self._floor).all():
            return None
        allowed = np.full(error.shape, np.inf if self._allowed else 0.0)
        for (band, _), noise in self._allowed[0].items() if self._allowed else ():
            np.minimum(allowed, noise, out=allowed, where=self._bands[band])
        allowed = np.maximum(allowed, self._floor + self._step * bool(self._allowed))
        if (wrong := sizes > allowed).any():
            with np.errstate(all="ignore"):
                worst = np.unravel_index(np.argmax(np.where(wrong, sizes / (allowed + 1e-300), 0)), wrong.shape)
            about = f"rounding explains {allowed[worst]:.3g}; {wrong.sum()} of {wrong.size} elements are wrong"
            return self._fault_at(worst, got, about)
        floors = self._by_channel(np.add, self._floor)
        steps = self._by_channel(np.maximum, np.broadcast_to(self._step, error.shape))
        words = ("is biased", "has a gain", "has too many elements that differ")
        for figures, noise_figures, word in zip(self._figures(error)[1:], self._allowed[1:], words):
            for (band, axis), figure in reversed(figures.items()):
                step = steps[band, axis]
                spare = _SPARE_STEPS * (step > 0) if word is words[2] else _SPARE_STEPS * step + floors[band, axis]
                if (past := figure > noise_figures[band, axis] + spare).any():
                    worst = np.unravel_index(np.argmax(sizes * past * self._bands[band]), sizes.shape)
                    where = f"the channel at index {worst[axis]} of axis {axis - 1}" if axis else "the tensor"
                    return self._fault_at(worst, got, f"{where} {word}, beyond what rounding explains")
        return None

    def _fault_at(self, index: tuple[Any, ...], got: Array, about: str) -> Fault:
        call, name, path = self._places[index[0]]
        values = (np.asarray(side[index]).item() for side in (got, self._want))
        place = f"{path} at index {list(map(int, index[1:]))}"
        return Fault(call, name, "{}: got {!r}, want {!r} ({})".format(place, *values, about))

    def errors(self, got: Array) -> tuple[float, float]:
        """The mean error over the mean size, of the worst channel and of the whole."""
        error = np.nan_to_num(np.abs(self._nearest(got)), posinf=0)
        if not (error > self._floor).any():
            return 0.0, 0.0
        sums, sizes = self._by_channel(np.add, error), self._by_channel(np.add, np.maximum(self._sizes, error))
        whole = float(error.sum() / np.maximum(self._sizes, error).sum())
        if not is_float(self._want.dtype):
            return 1.0, whole
        counts = self._by_channel(np.add, np.ones(error.shape))
        shares = (sums[key] / np.where(counts[key] < _WIDE_CHANNEL, np.inf, x + 1e-300) for key, x in sizes.items())
        return max(whole, *(float(share.max()) for share in shares)), whole
