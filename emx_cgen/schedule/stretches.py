"""Every stretch of nodes that could be a chain, with the memory that it would need and the work that it would add."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from emx_cgen.ir.chains import Beat, Window
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Overlap
from emx_cgen.ir.tensor import Storage, Tensor
from emx_cgen.memory.placing import Buffer
from emx_cgen.schedule.costs import band_rows, banding_cost, sliding_cost
from emx_cgen.schedule.sweeps import Sweep
from emx_cgen.schedule.timing import SweepRun, Timing, lead_for, window_for

_BAND_ROWS = (1, 2, 4, 8)  # higher bands need more memory, and fewer calls and slides
_MOST_TICKS_FOR_A_BAND = 4
_MOST_PARTNERS = 3  # so many results and operands of a chain are tried for its overlap


@dataclass(frozen=True, eq=False)
class Stretch:
    steps: range  # steps in the plan that has no chains
    peak: int  # the bytes that are live at once
    least_peak: int  # the same, if the placement can use the overlap
    cost: float = 0
    chain: ChainPlan | None = None  # None for one step that runs whole
    drift: int = 0  # the bytes by which the overlap's result starts before its operand

    def steady_peak(self, all_steps: int) -> int:
        """The peak if all steps were like these. Each overlap then starts lower than the last, and that adds up."""
        return min(self.least_peak + self.drift * (all_steps // len(self.steps) - 1), self.peak)


@dataclass(frozen=True)
class ChainPlan:
    timing: Timing
    beats: dict[int, Beat]  # by position in the run
    windows: dict[Tensor, Window]
    overlap: Overlap | None


class Stretches:
    """`buffers` are those of the plan that has no chains."""

    def __init__(self, buffers: Sequence[Buffer], steps: int) -> None:
        self._scratch = [0] * steps
        self._starting: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._ending: defaultdict[int, list[Buffer]] = defaultdict(list)
        for buffer in buffers:
            if buffer.first == buffer.last:
                self._scratch[buffer.first] += buffer.span
            else:
                self._starting[buffer.first].append(buffer)
                self._ending[buffer.last].append(buffer)
        self._started, self._ended = (
            list(itertools.accumulate((sum(buffer.span for buffer in at[step]) for step in range(steps)), initial=0))
            for at in (self._starting, self._ending)
        )

    def _lasting(self, steps: range) -> int:
        return self._started[steps.stop] - self._ended[steps.start]

    def whole(self, step: int, overlap: Overlap | None) -> Stretch:
        steps = range(step, step + 1)
        peak, saved = self._lasting(steps) + self._scratch[step], 0
        for result, operand in itertools.product(self._starting[step], self._ending[step]):
            if overlap and (result.tensor, operand.tensor) == (overlap.result, overlap.operand):
                saved = result.shareable(operand, overlap.lead)
        return Stretch(steps, peak, peak - saved, drift=overlap.lead if overlap else 0)

    def chains(self, sweeps: Sequence[Sweep], first_step: int) -> Iterator[Stretch]:
        """Returns chains of neighbouring nodes. Those that would need as much as their layers do now are left out."""
        run = SweepRun(sweeps)
        plain = [self.whole(first_step + n, None).peak for n in range(len(sweeps))]
        candidates = list(_connected(run))
        for rows in dict.fromkeys(tuple(band_rows(sweep, least) for sweep in sweeps) for least in _BAND_ROWS):
            timing = Timing(run, rows)
            costs = list(map(banding_cost, sweeps, rows))
            for start, stop in candidates:
                stretch = self._chain(timing, range(start, stop), first_step, sum(costs[start:stop]))
                if stretch and stretch.least_peak < max(plain[start:stop]):
                    yield stretch

    def _chain(self, timing: Timing, members: range, shift: int, cost: float) -> Stretch | None:
        steps, beats = range(members.start + shift, members.stop + shift), timing.beats(members)
        bands = sum(beat.count for beat in beats.values())
        if max(beat.last for beat in beats.values()) > _MOST_TICKS_FOR_A_BAND * bands:
            return None
        lasting, brief = self._lasting(steps), self._scratch[steps.start : steps.stop]
        ending = [buffer for step in steps for buffer in self._ending[step]]
        windows = {}
        for buffer in (buffer for buffer in ending if buffer.first in steps):
            root, width = buffer.tensor, buffer.tensor.dtype.numpy.itemsize
            window = window_for(timing.cursors[root], beats) if root.storage is Storage.SCRATCH else None
            if window and window.size < typical(root.size):
                windows[root] = window
                cost += sliding_cost(window.beat.count, window.kept * width)
                lasting -= buffer.span - (0 if window.is_brief else window.size * width)
                for step in range(buffer.first, buffer.last + 1) if window.is_brief else ():
                    brief[step - steps.start] += window.size * width
        if (final := timing.run.sweeps[members[-1]]).reduction is not None:
            lasting += typical(final.node.out.size) * final.reduction.dtype.numpy.itemsize
        operands = [buffer for buffer in ending if buffer.first < steps.start]
        results = [buffer for step in steps for buffer in self._starting[step] if buffer.last >= steps.stop]
        saved, overlap = _best_overlap(timing, beats, results, operands)
        peak = lasting + max(brief)
        plan = ChainPlan(timing, beats, windows, overlap)
        return Stretch(steps, peak, peak - saved, cost, plan, overlap.lead if overlap else 0)


def _connected(run: SweepRun) -> Iterator[tuple[int, int]]:
    """The start and stop of each stretch that cannot be parted without parting a tensor's writer from a reader.

    Any other would keep the windows of both its parts at once, to no purpose.
    """
    readers: defaultdict[int, list[int]] = defaultdict(list)
    for before, early, after, late in run.conflicts:
        if early.writes and not late.writes:
            readers[before].append(after)
    for stop in range(1, len(run.sweeps) + 1):
        starts: list[int] = []
        open_cuts: list[int] = []  # the positions before which the stretch can still be parted, the nearest last
        for start in reversed(range(run.earliest[stop - 1], stop)):
            farthest = max((after for after in readers[start] if after < stop), default=start)
            while open_cuts and open_cuts[-1] <= farthest:
                open_cuts.pop()
            starts += [start] * (not open_cuts)
            open_cuts.append(start)
        yield from ((start, stop) for start in reversed(starts))


def _best_overlap(
    timing: Timing, beats: dict[int, Beat], results: list[Buffer], operands: list[Buffer]
) -> tuple[int, Overlap | None]:
    best: tuple[int, Overlap | None] = 0, None
    largest = (heapq.nlargest(_MOST_PARTNERS, side, key=lambda buffer: buffer.span) for side in (results, operands))
    for result, operand in itertools.product(*largest):
        writers, readers = ([c for c in timing.cursors[b.tensor] if c.node in beats] for b in (result, operand))
        # An operand that is written too could get new values where the result already lies.
        lead = None if any(cursor.reach.writes for cursor in readers) else lead_for(writers, readers, beats)
        if lead and (saved := result.shareable(operand, lead)) > best[0]:
            best = saved, Overlap(result.tensor, operand.tensor, lead)
    return best
