"""The memory plan: every temporary gets a place in one workspace."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from emx_cgen.codegen.storage.placing import Buffer, place
from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.expr import Extent
from emx_cgen.ir.extents import capacity_of, fixed_capacity, is_run_time, typical
from emx_cgen.ir.graph import Graph, Node, Repeat
from emx_cgen.ir.index import round_up
from emx_cgen.ir.tensor import Storage, Tensor
from emx_cgen.limits import MAX_STATIC_BYTES

_IN_WORKSPACE = (Storage.SCRATCH, Storage.SNAPSHOT, Storage.STATE)


@dataclass(frozen=True)
class MemoryPlan:
    buffers: list[Buffer]  # by offset
    steps: list[Node]
    total: Extent  # in bytes
    peak: int  # the same, for typical dims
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
    buffers = [buffer for root, buffer in found.items() if root.storage in _IN_WORKSPACE]
    live = [0] * (len(steps) + 1)
    for buffer in buffers:
        most = fixed_capacity(buffer.tensor.size)
        size = (capacity_of(buffer.tensor.size) if most is None else most) * element_bytes(buffer.tensor)
        buffer.size = round_up(size, alignment)
        buffer.span = max(typical(buffer.size), alignment if most is None else 0)
        live[buffer.first] += buffer.span
        live[buffer.last + 1] -= buffer.span
    live = list(itertools.accumulate(live))
    total = place(buffers, max(live))
    peak = max((buffer.end for buffer in buffers), default=0)
    plan = MemoryPlan(sorted(buffers, key=lambda buffer: (buffer.offset, buffer.first)), steps, total, peak, live)
    if plan.is_static and peak > MAX_STATIC_BYTES:
        largest = max(buffers, key=lambda buffer: buffer.span).tensor
        raise UnsupportedError(
            f"the workspace would take {peak:,} bytes, past the limit of {MAX_STATIC_BYTES:,}; the largest tensor is "
            f"{largest.name!r}, {largest}; {_way_to_shrink(largest)}"
        )
    return plan


def _way_to_shrink(tensor: Tensor) -> str:
    if is_run_time(tensor.size):
        return "state a tighter bound with --max-extent"
    if tensor.is_static:
        return "export the model with smaller shapes, or pin smaller ones"
    return "state a tighter bound with --input-dim"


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
