"""The memory plan: every temporary gets a place in one workspace."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.chains import Chain, Window
from emx_cgen.ir.dtypes import DType
from emx_cgen.ir.expr import Extent
from emx_cgen.ir.extents import capacity_of, fixed_capacity, is_run_time, typical
from emx_cgen.ir.graph import Graph, Node, Overlap, Repeat
from emx_cgen.ir.index import round_up
from emx_cgen.ir.tensor import Storage, Tensor
from emx_cgen.limits import MAX_STATIC_BYTES
from emx_cgen.memory.placing import Buffer, place

IN_WORKSPACE = (Storage.SCRATCH, Storage.SNAPSHOT, Storage.STATE)


@dataclass(frozen=True)
class MemoryPlan:
    buffers: list[Buffer] = field(default_factory=list)  # by offset
    steps: list[Node] = field(default_factory=list)
    total: Extent = 0  # in bytes
    peak: int = 0  # the same, for typical dims
    live_bytes: list[int] = field(default_factory=list)  # at each step
    windows: dict[Tensor, Window] = field(default_factory=dict)  # the buffers that hold only a part of their tensor
    overlapping: dict[Node, Overlap] = field(default_factory=dict)  # the steps whose result lies over an operand

    def workspace_bytes(self, alignment: int) -> int:
        """Includes room to align it, so that callers may pass any address. It is never 0, which no C array can be."""
        return self.peak + alignment - 1 if self.buffers else 1

    @property
    def lower_bound(self) -> int:
        """The most that is live at once, or that a row of overlapping results spans."""
        starts: dict[Tensor, int] = {}
        for overlap in reversed(self.overlapping.values()):
            starts[overlap.operand] = starts.get(overlap.result, 0) + overlap.lead
        return max(self.live_bytes + [starts[b.tensor] + b.span for b in self.buffers if b.tensor in starts])

    @property
    def is_static(self) -> bool:
        return all(isinstance(buffer.size, int) for buffer in self.buffers)


def plan_memory(graph: Graph, element_bytes: Callable[[DType], int], alignment: int) -> MemoryPlan:
    steps: list[Node] = []
    found: dict[Tensor, Buffer] = {}
    _find_lifetimes(graph.nodes, steps, found)
    windows = _stretch_over_chains(steps, found)
    buffers = [buffer for root, buffer in found.items() if root.storage in IN_WORKSPACE]
    live = [0] * (len(steps) + 1)
    for buffer in buffers:
        most = windows[buffer.tensor].size if buffer.tensor in windows else fixed_capacity(buffer.tensor.size)
        size = (capacity_of(buffer.tensor.size) if most is None else most) * element_bytes(buffer.tensor.dtype)
        buffer.size = round_up(size, alignment)
        buffer.span = max(typical(buffer.size), alignment if most is None else 0)
        live[buffer.first] += buffer.span
        live[buffer.last + 1] -= buffer.span
    live = list(itertools.accumulate(live))
    total = place(buffers, max(live))
    overlapping = (
        _place_overlapping(buffers, steps, live, alignment) if all(isinstance(b.size, int) for b in buffers) else {}
    )
    peak = max((buffer.end for buffer in buffers), default=0)
    buffers.sort(key=lambda buffer: (buffer.offset, buffer.first))
    plan = MemoryPlan(buffers, steps, peak if overlapping else total, peak, live, windows, overlapping)
    if plan.is_static and peak > MAX_STATIC_BYTES:
        largest = max(buffers, key=lambda buffer: buffer.span).tensor
        raise UnsupportedError(
            f"the workspace would take {peak:,} bytes, past the limit of {MAX_STATIC_BYTES:,}; the largest tensor is "
            f"{largest.name!r}, {largest}",
            f"{_way_to_shrink(largest)}",
        )
    return plan


def _way_to_shrink(tensor: Tensor) -> str:
    if is_run_time(tensor.size):
        return "state a tighter bound with --max-extent"
    if tensor.is_static:
        return "export the model with smaller shapes, or pin smaller ones"
    return "state a tighter bound with --input-dim"


def _steps_of(node: Node, first: int) -> range:
    return range(first, first + 1 + (len(node.body) if isinstance(node, Chain) else 0))


def _stretch_over_chains(steps: list[Node], found: dict[Tensor, Buffer]) -> dict[Tensor, Window]:
    """A chain's buffers are live all through it, except for scratch space and for windows that last only one tick."""
    windows: dict[Tensor, Window] = {}
    for position, chain in enumerate(steps):
        if isinstance(chain, Chain):
            windows |= chain.windows
            for root in (tensor.root for node in chain.body for tensor in node.tensors()):
                buffer, last = found[root], position + len(chain.body)
                if buffer.first < buffer.last and not (root in windows and windows[root].is_brief):
                    buffer.first, buffer.last = min(buffer.first, position), max(buffer.last, last)
    return windows


def _place_overlapping(
    buffers: list[Buffer], steps: list[Node], live: list[int], alignment: int
) -> dict[Node, Overlap]:
    """Places the buffers anew, with results over operands that die there, if that lowers the peak. Updates `live`."""
    of = {buffer.tensor: buffer for buffer in buffers}
    allowed, least_live = [], live.copy()
    for position, step in enumerate(steps):
        if (overlap := step.overlap) and (result := of.get(overlap.result)) and (operand := of.get(overlap.operand)):
            during, lead = _steps_of(step, position), -(-overlap.lead // alignment) * alignment
            if (result.first, operand.last) == (during[0], during[-1]) and lead < result.span:
                result.leads[operand] = lead
                allowed.append((step, overlap, during, result, operand))
                for n in during:
                    least_live[n] -= result.shareable(operand, lead)
    apart = [(buffer, buffer.offset) for buffer in buffers]
    peak = max((buffer.end for buffer in buffers), default=0)
    if not allowed or max(least_live) == max(live) or typical(place(buffers, max(least_live))) >= peak:
        for buffer, offset in apart:
            buffer.start = buffer.offset = offset
        return {}
    overlapping = {}
    for step, overlap, during, result, operand in allowed:
        if result.offset < operand.offset < result.end:
            overlapping[step] = overlap
            for n in during:
                live[n] -= result.shareable(operand, operand.offset - result.offset)
    return overlapping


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
            for buffer in (found[tensor.root] for step in steps[start:] for tensor in step.tensors()):
                if buffer.first < start or buffer.tensor.storage is Storage.STATE:
                    buffer.first, buffer.last = min(buffer.first, start), len(steps) - 1
