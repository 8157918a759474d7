"""The memory plan: every temporary gets a place in one workspace."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.expr import Extent
from emx_cgen.ir.extents import capacity_of, fixed_capacity, typical
from emx_cgen.ir.graph import Graph, Node, Repeat
from emx_cgen.ir.index import round_up
from emx_cgen.ir.tensor import Tensor
from emx_cgen.limits import MAX_STATIC_BYTES

_MOST_ATTEMPTS, _MOST_COMPARISONS = 500, 300_000  # these bound the search for a better plan


@dataclass(eq=False)
class Buffer:
    tensor: Tensor
    first: int  # the steps in which it is live
    last: int
    size: Extent = 0  # in bytes; an expression if an unbounded dim decides it
    span: int = 0  # the same as a number, for typical dims
    offset: int = 0  # for typical dims too
    rests_on: list[Buffer] = field(default_factory=list)  # those live with it, at lower offsets

    @property
    def end(self) -> int:
        return self.offset + self.span


@dataclass(frozen=True)
class MemoryPlan:
    buffers: list[Buffer]  # by offset
    steps: list[Node]
    peak: int
    live_bytes: list[int]  # at each step

    @property
    def lower_bound(self) -> int:
        return max(self.live_bytes)

    @property
    def is_static(self) -> bool:
        return all(isinstance(buffer.size, int) for buffer in self.buffers)


def plan_memory(graph: Graph, element_bytes: Callable[[Tensor], int], alignment: int) -> MemoryPlan:
    steps: list[Node] = []
    found: dict[Tensor, Buffer] = {}
    _find_lifetimes(graph.nodes, steps, found)
    outside = {*graph.input_tensors, *graph.output_tensors}
    buffers = [buffer for root, buffer in found.items() if root not in outside and root.data is None]
    live = [0] * (len(steps) + 1)
    for buffer in buffers:
        most = fixed_capacity(buffer.tensor.size)
        size = (capacity_of(buffer.tensor.size) if most is None else most) * element_bytes(buffer.tensor)
        buffer.size = round_up(size, alignment)
        buffer.span = max(typical(buffer.size), alignment if most is None else 0)
        live[buffer.first] += buffer.span
        live[buffer.last + 1] -= buffer.span
    live = list(itertools.accumulate(live))
    neighbours = _neighbours(buffers)
    peak = _place_best(buffers, neighbours, max(live))
    for buffer in buffers:
        buffer.rests_on = [other for other in neighbours[buffer] if other.offset < buffer.offset]
        assert all(other.end <= buffer.offset for other in buffer.rests_on if buffer.span), "buffers overlap"
        assert not buffer.span or all(o.offset != buffer.offset or not o.span for o in neighbours[buffer])
    plan = MemoryPlan(sorted(buffers, key=lambda buffer: (buffer.offset, buffer.first)), steps, peak, live)
    if plan.is_static and peak > MAX_STATIC_BYTES:
        largest = max(buffers, key=lambda buffer: buffer.span).tensor
        raise UnsupportedError(
            f"the workspace would take {peak:,} bytes, past the limit of {MAX_STATIC_BYTES:,}; the largest tensor is "
            f"{largest.name!r}, {largest}. State tighter bounds with --input-dim or --max-extent"
        )
    return plan


def _find_lifetimes(nodes: list[Node], steps: list[Node], found: dict[Tensor, Buffer]) -> None:
    for node in nodes:
        start = len(steps)
        steps.append(node)
        for root in (tensor.root for tensor in node.tensors()):
            found.setdefault(root, Buffer(root, start, start)).last = start
        for block in node.blocks():
            _find_lifetimes(block, steps, found)
        if isinstance(node, Repeat):
            # What comes from outside a loop, or gathers its results, is live all through it.
            for buffer in found.values():
                if buffer.last > start and (buffer.first < start or buffer.tensor.is_mutable):
                    buffer.first, buffer.last = min(buffer.first, start), len(steps) - 1


def _neighbours(buffers: list[Buffer]) -> dict[Buffer, list[Buffer]]:
    """For each buffer, those that are live at the same time."""
    result: dict[Buffer, list[Buffer]] = {buffer: [] for buffer in buffers}
    ordered = sorted(buffers, key=lambda buffer: buffer.first)
    firsts = [buffer.first for buffer in ordered]
    for position, buffer in enumerate(ordered):
        for other in ordered[position + 1 : bisect.bisect_right(firsts, buffer.last)]:
            result[buffer].append(other)
            result[other].append(buffer)
    return result


def _place_best(buffers: list[Buffer], neighbours: dict[Buffer, list[Buffer]], lower_bound: int) -> int:
    """Largest first nearly always meets the lower bound. The other orders are for when it does not."""
    orders: list[Callable[[Buffer], tuple[int, ...]]] = [
        lambda buffer: (-buffer.span, buffer.first),
        lambda buffer: (-buffer.span, -buffer.first),
        lambda buffer: (-buffer.span * (buffer.last - buffer.first + 1), buffer.first),
        lambda buffer: (buffer.first, -buffer.span),
        lambda buffer: (-buffer.last, -buffer.span),
    ]
    peaks = []
    for order in orders:
        peaks.append(_place(sorted(buffers, key=order), neighbours))
        if peaks[-1] == lower_bound:
            return lower_bound
    return _place(_improved(sorted(buffers, key=orders[peaks.index(min(peaks))]), neighbours, lower_bound), neighbours)


def _improved(ordered: list[Buffer], neighbours: dict[Buffer, list[Buffer]], lower_bound: int) -> list[Buffer]:
    """Again and again, a buffer that lies past the lower bound moves up the order. The best order seen wins."""
    best, least = ordered, _place(ordered, neighbours)
    for attempt in range(min(_MOST_ATTEMPTS, _MOST_COMPARISONS // sum(map(len, neighbours.values())))):
        if least <= lower_bound * 1.01:
            break
        too_high = [buffer for buffer in ordered if buffer.end > lower_bound]
        chosen = too_high[attempt % len(too_high)]
        ordered = [chosen, *(buffer for buffer in ordered if buffer is not chosen)]
        if (peak := _place(ordered, neighbours)) < least:
            best, least = ordered, peak
    return best


def _place(ordered: list[Buffer], neighbours: dict[Buffer, list[Buffer]]) -> int:
    """Puts each buffer into the first gap among its neighbours, and returns the peak."""
    placed: set[Buffer] = set()
    for buffer in ordered:
        buffer.offset = 0
        for other in sorted((other for other in neighbours[buffer] if other in placed), key=lambda b: b.offset):
            if other.offset >= buffer.end:
                break
            buffer.offset = max(buffer.offset, other.end)
        placed.add(buffer)
    return max((buffer.end for buffer in ordered), default=0)
