"""When each band of a chain runs, and how much of each tensor must then be in memory.

Time is counted in ticks. A node runs band i at tick `delay + i * period`, and the nodes of one tick run in the order
of the graph. Periods are chosen so that all who use a tensor move through it at one speed. Their distances then
repeat, and one round of them shows the least delay and the widest spread. The ends of a tensor are ignored: leaving
out bands or elements can break no order and widen no window.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from emx_cgen.ir.chains import Beat, Window
from emx_cgen.ir.tensor import Tensor
from emx_cgen.schedule.sweeps import Reach, Sweep

LONGEST_CHAIN = 32  # nodes. It bounds the search; by then, the rows that are kept take what a whole tensor would.
_MOST_RATIO = 16  # between the rows of two nodes that share a tensor


@dataclass(frozen=True)
class Cursor:
    """Band i of a node touches the elements from `i * step + first` to `i * step + last`."""

    node: int  # its position in the run
    reach: Reach
    period: int
    step: int
    first: int
    last: int


class SweepRun:
    """Neighbouring nodes that can each be cut into rows. Any stretch of them may become a chain."""

    def __init__(self, sweeps: Sequence[Sweep]) -> None:
        self.sweeps = sweeps
        self.earliest = [max(n - LONGEST_CHAIN + 1, 0) for n in range(len(sweeps))]  # where a chain with it may start
        self.conflicts: list[tuple[int, Reach, int, Reach]] = []  # uses of one tensor whose order matters
        paces = [Fraction(1)] * len(sweeps)
        groups = [[n] for n in range(len(sweeps))]  # the nodes whose paces are tied to each other
        for before, early, after, late in self._shared_uses():
            ratio = Fraction(late.slope, early.slope or 1)
            is_even = early.slope and late.slope and max(ratio.as_integer_ratio()) <= _MOST_RATIO
            if is_even and groups[before] is not groups[after]:
                scale = paces[before] * ratio / paces[after]
                for member in groups[after].copy():
                    paces[member] *= scale
                    groups[before].append(member)
                    groups[member] = groups[before]
            if is_even and paces[after] == paces[before] * ratio:
                self.conflicts.append((before, early, after, late))
            else:
                self.earliest[after] = max(self.earliest[after], before + 1)
        for n, sweep in enumerate(sweeps[:-1]):
            if sweep.reduction is not None:  # its result is ready only when the chain has ended
                self.earliest[n + 1] = n + 1
        self.earliest = list(itertools.accumulate(self.earliest, max))
        common = math.lcm(*(pace.denominator for pace in paces))
        self.paces = [int(pace * common) for pace in paces]  # ticks for each row

    def _shared_uses(self) -> Iterator[tuple[int, Reach, int, Reach]]:
        users: defaultdict[Tensor, list[tuple[int, Reach]]] = defaultdict(list)
        for after, sweep in enumerate(self.sweeps):
            for late in sweep.reaches:
                for before, early in users[late.root]:
                    if 0 < after - before < LONGEST_CHAIN and (early.writes or late.writes):
                        yield before, early, after, late
                users[late.root].append((after, late))


class Timing:
    """A run with the rows of each node's band settled."""

    def __init__(self, run: SweepRun, rows: Sequence[int]) -> None:
        self.run, self.rows = run, rows
        self.periods = [pace * height for pace, height in zip(run.paces, rows)]
        self.counts = [-(-sweep.extent // height) for sweep, height in zip(run.sweeps, rows)]
        self.cursors: defaultdict[Tensor, list[Cursor]] = defaultdict(list)
        for n, sweep in enumerate(run.sweeps):
            for reach in sweep.reaches:
                self.cursors[reach.root].append(self._cursor(n, reach))
        self._after: list[list[tuple[int, int]]] = [[] for _ in rows]  # whom each node follows, and by how many ticks
        self._before: list[list[tuple[int, int]]] = [[] for _ in rows]
        for before, early, after, late in run.conflicts:
            lag = _least_lag(self._cursor(before, early), self._cursor(after, late))
            self._after[after].append((before, lag))
            self._before[before].append((after, lag))
        self._grows = [_grows(sweep) for sweep in run.sweeps]

    def _cursor(self, node: int, reach: Reach) -> Cursor:
        rows = self.rows[node]
        last = reach.last + (rows - 1) * reach.slope
        return Cursor(node, reach, self.periods[node], rows * reach.slope, reach.first, last)

    def delays(self, chain: range) -> dict[int, int]:
        """Each node runs as early as it can, unless its operands are cheaper to keep than its result."""
        delays: dict[int, int] = {}
        waits = []
        for n in chain:
            ready = [delays[before] + lag for before, lag in self._after[n] if before in delays]
            delays[n] = max(ready, default=0)
            waits += [n] * (self._grows[n] or not ready)
        for n in reversed(waits):
            needed = (delays[after] - lag for after, lag in self._before[n] if after in delays)
            delays[n] = min(needed, default=delays[n])
        return delays

    def beats(self, chain: range) -> dict[int, Beat]:
        """Returns the beats, from tick 0 on, in the longest tick that serves."""
        delays = self.delays(chain)
        start = min(delays.values())
        unit = math.gcd(*(self.periods[n] for n in chain), *(delay - start for delay in delays.values()))
        return {n: Beat((delays[n] - start) // unit, self.periods[n] // unit, self.counts[n]) for n in chain}


def _grows(sweep: Sweep) -> bool:
    return sum(reach.slope * reach.element_bytes * (1 if reach.writes else -1) for reach in sweep.reaches) >= 0


def _round(cursor: Cursor, other: Cursor) -> range:
    """The bands of `cursor` after which its distance from `other` repeats."""
    return range(other.period // math.gcd(cursor.period, other.period))


def _least_lag(early: Cursor, late: Cursor) -> int:
    """The ticks by which `late` must follow, so that it touches nothing that `early` has yet to touch."""
    return max(
        (band * late.step + late.last - early.first) // early.step * early.period - band * late.period
        for band in _round(late, early)
    )


def window_for(cursors: Sequence[Cursor], beats: dict[int, Beat]) -> Window | None:
    """The smallest window that holds what all these touch, if it slides whenever the first of them runs."""
    leader = cursors[0]
    if not all(cursor.step and cursor.step * leader.period == leader.step * cursor.period for cursor in cursors):
        return None
    pace, firsts, lasts, in_step = beats[leader.node], [], [], True
    for cursor in cursors:
        beat = beats[cursor.node]
        for band in _round(cursor, leader):
            slides, since = divmod(beat.first + band * beat.period - pace.first, pace.period)
            shift = band * cursor.step - slides * leader.step
            firsts.append(shift + cursor.first)
            lasts.append(shift + cursor.last)
            in_step = in_step and since == 0
    start, size = min(firsts), max(lasts) + 1 - min(firsts)
    # It slides from the first beat after anyone has used it, until all have ended.
    idle = (min(beats[cursor.node].first for cursor in cursors) - pace.first) // pace.period + 1
    final = (max(beats[cursor.node].last for cursor in cursors) - pace.first) // pace.period
    slides_on = Beat(pace.first + idle * pace.period, pace.period, final - idle + 1)
    return Window(size, start + idle * leader.step, leader.step, slides_on, in_step and size <= leader.step)


def lead_for(writers: Sequence[Cursor], readers: Sequence[Cursor], beats: dict[int, Beat]) -> int | None:
    """How many bytes ahead of an operand a result must start, so that it covers only what has been read for good.

    At tick t, a band that is yet to run has a number of at least (t - delay) / period. That bound and the end of what
    is written are both linear in t, so their distance is greatest at the writer's first or last band.
    """
    if not all(cursor.step for cursor in (*writers, *readers)):
        return None
    lead = 1
    for writer, reader in itertools.product(writers, readers):
        writing, reading = beats[writer.node], beats[reader.node]
        for band in (0, writing.count - 1):
            end = (band * writer.step + writer.last + 1) * writer.reach.element_bytes
            passed = (writing.first + band * writing.period - reading.first) * reader.step // reading.period
            lead = max(lead, end - (passed + reader.first) * reader.reach.element_bytes)
    return lead
