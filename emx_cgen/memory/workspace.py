"""The memory plan: every temporary gets a place in one workspace."""

from __future__ import annotations

import itertools
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.chains import Chain, Window
from emx_cgen.ir.dtypes import DType
from emx_cgen.ir.expr import Extent, Var
from emx_cgen.ir.extents import capacity_of, fixed_capacity, is_run_time, typical
from emx_cgen.ir.graph import Graph, Node, Overlap, Repeat
from emx_cgen.ir.index import round_up
from emx_cgen.ir.tensor import Storage, Tensor
from emx_cgen.limits import MAX_STATIC_BYTES
from emx_cgen.memory.placing import Buffer, place
from emx_cgen.memory.regions import MemoryRegion, place_in_regions

IN_WORKSPACE = (Storage.SCRATCH, Storage.SNAPSHOT, Storage.STATE)
_WIDEST = 8  # bytes of an element


class RegionsTooSmallError(UnsupportedError):
    """This plan does not fit the regions of --memory, but a smaller one may."""


@dataclass(frozen=True)
class MemoryPlan:
    buffers: list[Buffer] = field(default_factory=list)  # by offset
    steps: list[Node] = field(default_factory=list)
    total: Extent = 0  # in bytes
    peak: int = 0  # the same, for typical dims
    live_bytes: list[int] = field(default_factory=list)  # at each step
    windows: dict[Tensor, Window] = field(default_factory=dict)  # the buffers that hold only a part of their tensor
    overlapping: dict[Node, Overlap] = field(default_factory=dict)  # the steps whose result lies over an operand
    regions: list[MemoryRegion] = field(default_factory=list)  # if there are any, they hold all the buffers

    def workspace_bytes(self, alignment: int) -> int:
        """Includes room to align it, so that callers may pass any address. It is never 0, which no C array can be."""
        return self.peak + alignment - 1 if self.buffers and not self.regions else 1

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


def plan_memory(
    graph: Graph, element_bytes: Callable[[DType], int], alignment: int, regions: Sequence[tuple[str, int]] = ()
) -> MemoryPlan:
    """`regions` has the name and the bytes of each --memory."""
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
    is_static = all(isinstance(buffer.size, int) for buffer in buffers)
    allowed = _allow_overlaps(buffers, steps, alignment) if is_static else []
    _place_overlapping(buffers, allowed, live)
    filled = _fill_regions(graph, buffers, steps, regions) if regions and buffers else []
    overlapping = _overlaps_in_use(allowed, live)
    peak = sum(region.used for region in filled) or max((buffer.end for buffer in buffers), default=0)
    buffers.sort(key=lambda buffer: (buffer.region, buffer.offset, buffer.first))
    plan = MemoryPlan(buffers, steps, peak if is_static else total, peak, live, windows, overlapping, filled)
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


class _Allowed(NamedTuple):
    """A step whose result may lie over an operand that dies there."""

    step: Node
    overlap: Overlap
    during: range
    result: Buffer
    operand: Buffer


def _allow_overlaps(buffers: list[Buffer], steps: list[Node], alignment: int) -> list[_Allowed]:
    of, allowed = {buffer.tensor: buffer for buffer in buffers}, []
    for position, step in enumerate(steps):
        if (overlap := step.overlap) and (result := of.get(overlap.result)) and (operand := of.get(overlap.operand)):
            during, lead = _steps_of(step, position), -(-overlap.lead // alignment) * alignment
            if (result.first, operand.last) == (during[0], during[-1]) and lead < result.span:
                result.leads[operand] = lead
                allowed.append(_Allowed(step, overlap, during, result, operand))
    return allowed


def _place_overlapping(buffers: list[Buffer], allowed: list[_Allowed], live: list[int]) -> None:
    """Places the buffers anew, with results over operands, if that lowers the peak."""
    least_live = live.copy()
    for _, _, during, result, operand in allowed:
        for n in during:
            least_live[n] -= result.shareable(operand, result.leads[operand])
    apart = [(buffer, buffer.offset) for buffer in buffers]
    peak = max((buffer.end for buffer in buffers), default=0)
    if max(least_live) < max(live) and typical(place(buffers, max(least_live))) >= peak:
        for buffer, offset in apart:
            buffer.start = buffer.offset = offset


def _overlaps_in_use(allowed: list[_Allowed], live: list[int]) -> dict[Node, Overlap]:
    """Also takes the bytes that they share off `live`."""
    overlapping = {}
    for step, overlap, during, result, operand in allowed:
        if result.region == operand.region and result.offset < operand.offset < result.end:
            overlapping[step] = overlap
            for n in during:
                live[n] -= result.shareable(operand, operand.offset - result.offset)
    return overlapping


def _fill_regions(
    graph: Graph, buffers: list[Buffer], steps: list[Node], regions: Sequence[tuple[str, int]]
) -> list[MemoryRegion]:
    if not all(isinstance(buffer.size, int) for buffer in buffers):
        raise UnsupportedError("--memory needs a workspace of a fixed size", way_to_bound(graph.dims))
    work: dict[Tensor, float] = defaultdict(float)
    for step in (step for step in steps if not step.blocks()):
        for root in {tensor.root for tensor in step.tensors()}:
            work[root] += typical(step.macs) + sum(typical(tensor.size) for tensor in step.writes())
    whole = max(buffer.end for buffer in buffers)
    # An array of mixed types grows to a multiple of the widest.
    capacities = [capacity - capacity % _WIDEST for _, capacity in regions]
    if not place_in_regions(buffers, capacities, {buffer: work[buffer.tensor] for buffer in buffers}):
        largest = max(buffers, key=lambda buffer: buffer.span)
        writer = ", ".join(f"{o.op_type} {o.name!r}" for o in steps[largest.first].origins[:1]) or "several layers"
        raise RegionsTooSmallError(
            f"no plan was found that fits --memory ({', '.join(f'{name} {size:,}' for name, size in regions)} bytes). "
            f"The smallest takes {whole:,} bytes in one region, and its largest buffer, which cannot be split, "
            f"takes {largest.span:,} at step {largest.first} ({writer})",
            "give larger regions, or shrink or quantise that layer",
        )
    used = [max((b.end for b in buffers if b.region == number), default=0) for number in range(len(regions))]
    return [MemoryRegion(name, capacity, size) for (name, capacity), size in zip(regions, used)]


def way_to_bound(dims: Iterable[Var]) -> str:
    """Names the unbounded dimensions, in flags that can be pasted."""
    names = [dim.name for dim in dims if dim.capacity is None]
    if not names:
        return "bound what the data decides with --max-extent"
    pins = " ".join(f"--input-dim {shlex.quote(f'{name}=1')}" for name in names)
    return f"pin {', '.join(names)}, as in {pins}, or give a bound, as in --input-dim {shlex.quote(f'{names[0]}<=8')}"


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
