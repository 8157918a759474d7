"""Giving buffers offsets, so that those which are live at the same time do not overlap."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import reduce

from emx_cgen.ir.expr import Extent, as_expr, as_extent, const
from emx_cgen.ir.scalar import maximum
from emx_cgen.ir.tensor import Tensor

_MOST_ATTEMPTS, _MOST_COMPARISONS = 500, 300_000  # these bound the search for a better plan
_MOST_MOVED = 300  # buffers that are placed anew to make room for one more
# The pairs of live buffers that any model may have, and how many more for each buffer.
_MOST_PAIRS, _MOST_PAIRS_EACH = 20_000, 50


@dataclass(eq=False)
class Buffer:
    tensor: Tensor
    first: int  # the steps in which it is live
    last: int
    size: Extent = 0  # in bytes; an expression if an unbounded dim decides it
    start: Extent = 0  # in bytes, as `size`
    span: int = 0  # the size as a number, for typical dims
    offset: int = 0  # the start as a number, for typical dims
    region: int = 0  # the --memory in which `start` and `offset` count
    leads: dict[Buffer, int] = field(default_factory=dict)  # those it may overlap, and by how much it starts earlier

    def room_below(self, upper: Buffer) -> int:
        """How far before `upper` it must start."""
        return self.leads.get(upper, self.span)

    def shareable(self, upper: Buffer, lead: int) -> int:
        """The bytes that the two have in common, if it starts `lead` bytes before `upper`."""
        return max(min(self.span - lead, upper.span), 0)

    @property
    def end(self) -> int:
        return self.offset + self.span


Neighbours = dict[Buffer, list[Buffer]]
_ORDERS: list[Callable[[Buffer], tuple[int, ...]]] = [
    lambda buffer: (-buffer.span, buffer.first),
    lambda buffer: (-buffer.span, -buffer.first),
    lambda buffer: (-buffer.span * (buffer.last - buffer.first + 1), buffer.first),
    lambda buffer: (buffer.first, -buffer.span),
    lambda buffer: (-buffer.last, -buffer.span),
]


def place(buffers: list[Buffer], lower_bound: int) -> Extent:
    """Sets each buffer's `start` and `offset`, and returns the bytes that they take together."""
    neighbours = _neighbours(buffers)
    if neighbours is None:
        return _place_in_slots(buffers)
    peak = _place_best(buffers, neighbours, lower_bound)
    under = {buffer: [other for other in neighbours[buffer] if other.offset < buffer.offset] for buffer in buffers}
    for buffer in (buffer for buffer in buffers if buffer.span):
        assert all(other.offset + other.room_below(buffer) <= buffer.offset for other in under[buffer]), (
            "buffers overlap"
        )
        assert all(other.offset != buffer.offset or not other.span for other in neighbours[buffer])
    if all(isinstance(buffer.size, int) for buffer in buffers):
        for buffer in buffers:
            buffer.start = buffer.offset
        return peak

    def top_of(lower: list[Buffer]) -> Extent:
        covered = set().union(*(under[buffer] for buffer in lower))
        return _highest([buffer.start + maximum(buffer.size, 0) for buffer in lower if buffer not in covered])

    # With an unbounded dim, the order found for typical dims is kept: a buffer starts where those under it end.
    ordered = sorted(buffers, key=lambda buffer: (buffer.offset, buffer.first))
    for buffer in ordered:
        buffer.start = top_of(under[buffer])
    return top_of(ordered)


def place_within(placed: list[Buffer], new: Buffer, capacity: int) -> bool:
    """Adds a buffer to others, and moves those only if it must. If that fails, all stay where they were."""
    buffers = [*placed, new]
    before = [buffer.offset for buffer in buffers]
    _put_in_first_gap(new, (other for other in placed if other.first <= new.last and new.first <= other.last))
    if new.end <= capacity:
        return True
    neighbours = _neighbours(buffers) if new.span <= capacity and len(buffers) <= _MOST_MOVED else None
    if neighbours and any(_place(sorted(buffers, key=order), neighbours) <= capacity for order in _ORDERS):
        return True
    for buffer, offset in zip(buffers, before):
        buffer.offset = offset
    return False


def _highest(ends: list[Extent]) -> Extent:
    return as_extent(reduce(maximum, dict.fromkeys(map(as_expr, ends)), const(0)))


def _place_in_slots(buffers: list[Buffer]) -> Extent:
    """Places the buffers of a very wide model in one sweep.

    Each takes the free slot that fits it best, or else the largest.
    """
    slots: list[list[Buffer]] = []
    spans: list[int] = []
    free: list[tuple[int, int]] = []  # spans and slots, sorted
    taken: list[tuple[int, int]] = []  # last steps and slots, as a heap
    for buffer in sorted(buffers, key=lambda buffer: (buffer.first, -buffer.span)):
        while taken and taken[0][0] < buffer.first:
            slot = heapq.heappop(taken)[1]
            bisect.insort(free, (spans[slot], slot))
        if free:
            slot = free.pop(min(bisect.bisect_left(free, (buffer.span, 0)), len(free) - 1))[1]
        else:
            slot = len(slots)
            slots.append([])
            spans.append(0)
        slots[slot].append(buffer)
        spans[slot] = max(spans[slot], buffer.span)
        heapq.heappush(taken, (buffer.last, slot))
    start: Extent = 0
    offset = 0
    for members, span in zip(slots, spans):
        for buffer in members:
            buffer.start, buffer.offset = start, offset
        start, offset = as_extent(start + _highest([buffer.size for buffer in members])), offset + span
    return start


def _neighbours(buffers: list[Buffer]) -> Neighbours | None:
    """Lists the buffers that are live together with each one. Returns None if that would take quadratic time."""
    ordered = sorted(buffers, key=lambda buffer: buffer.first)
    firsts = [buffer.first for buffer in ordered]
    later = [range(position + 1, bisect.bisect_right(firsts, buffer.last)) for position, buffer in enumerate(ordered)]
    if sum(map(len, later)) > _MOST_PAIRS + _MOST_PAIRS_EACH * len(buffers):
        return None
    result: Neighbours = {buffer: [] for buffer in buffers}
    for buffer, positions in zip(ordered, later):
        for other in ordered[positions.start : positions.stop]:
            result[buffer].append(other)
            result[other].append(buffer)
    return result


def _place_best(buffers: list[Buffer], neighbours: Neighbours, lower_bound: int) -> int:
    """Largest first nearly always meets the lower bound. The other orders are for when it does not."""
    peaks = []
    for order in _ORDERS:
        peaks.append(_place(sorted(buffers, key=order), neighbours))
        if peaks[-1] == lower_bound:
            return lower_bound
    return _place(_improved(sorted(buffers, key=_ORDERS[peaks.index(min(peaks))]), neighbours, lower_bound), neighbours)


def _improved(ordered: list[Buffer], neighbours: Neighbours, lower_bound: int) -> list[Buffer]:
    """Repeatedly places first a buffer that ends past the lower bound. Returns the best order that it saw."""
    best, least = ordered, _place(ordered, neighbours)
    # Overlaps in a row add up their leads, so with them the bound is rarely met.
    attempts = _MOST_ATTEMPTS // 5 if any(buffer.leads for buffer in ordered) else _MOST_ATTEMPTS
    for attempt in range(min(attempts, _MOST_COMPARISONS // sum(map(len, neighbours.values())))):
        if least <= lower_bound * 1.01:
            break
        too_high = [buffer for buffer in ordered if buffer.end > lower_bound]
        chosen = too_high[attempt % len(too_high)]
        ordered = [chosen, *(buffer for buffer in ordered if buffer is not chosen)]
        if (peak := _place(ordered, neighbours)) < least:
            best, least = ordered, peak
    return best


def _place(ordered: list[Buffer], neighbours: Neighbours) -> int:
    """Puts each buffer into the first gap among its neighbours, and returns the peak."""
    placed: set[Buffer] = set()
    for buffer in ordered:
        _put_in_first_gap(buffer, (other for other in neighbours[buffer] if other in placed))
        placed.add(buffer)
    return max((buffer.end for buffer in ordered), default=0)


def _put_in_first_gap(buffer: Buffer, others: Iterable[Buffer]) -> None:
    buffer.offset = 0
    barred = [(other.offset - buffer.room_below(other), other.offset + other.room_below(buffer)) for other in others]
    for after, before in sorted(barred):
        if after >= buffer.offset:
            break
        buffer.offset = max(buffer.offset, before)
