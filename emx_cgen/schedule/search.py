"""The ways to cover the steps with chains that are not beaten in both memory and work."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter, methodcaller

from emx_cgen.schedule.stretches import Stretch

_NEXT_PEAK = 0.96  # each plan that is listed needs at most this share of the one before


@dataclass(frozen=True)
class Cover:
    stretches: tuple[Stretch, ...]

    @property
    def cost(self) -> float:
        return sum(stretch.cost for stretch in self.stretches)

    @property
    def least_peak(self) -> int:
        return max(stretch.least_peak for stretch in self.stretches)


def covers(stretches: Sequence[Stretch]) -> list[Cover]:
    """Cheapest first. Only the placement shows what overlaps save, so the search is made with three estimates."""
    ordered = sorted(stretches, key=lambda stretch: stretch.steps.stop)
    measures = attrgetter("peak"), attrgetter("least_peak"), methodcaller("steady_peak", ordered[-1].steps.stop)
    found = (cover for peak_of in measures for cover in _descending(ordered, peak_of))
    return sorted(dict.fromkeys(found), key=attrgetter("cost"))


def _descending(ordered: list[Stretch], peak_of: Callable[[Stretch], int]) -> Iterator[Cover]:
    lowest = {0: 0}  # for each number of steps, the least peak with which they can be covered
    for stretch in ordered:
        peak = max(lowest[stretch.steps.start], peak_of(stretch))
        lowest[stretch.steps.stop] = min(lowest.get(stretch.steps.stop, peak), peak)
    floor, limit = lowest[ordered[-1].steps.stop], math.inf
    while True:
        ordered = [stretch for stretch in ordered if peak_of(stretch) <= limit]
        yield (cover := _cheapest(ordered))
        if (peak := max(map(peak_of, cover.stretches))) == floor:
            return
        limit = max(peak * _NEXT_PEAK, floor)


def _cheapest(ordered: list[Stretch]) -> Cover:
    costs, lasts = {0: 0.0}, {}
    for stretch in ordered:
        cost = costs.get(stretch.steps.start, math.inf) + stretch.cost
        if cost < costs.get(stretch.steps.stop, math.inf):
            costs[stretch.steps.stop], lasts[stretch.steps.stop] = cost, stretch
    chosen = [lasts[max(lasts)]]
    while chosen[-1].steps.start:
        chosen.append(lasts[chosen[-1].steps.start])
    return Cover(tuple(reversed(chosen)))
