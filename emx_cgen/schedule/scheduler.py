"""Choosing among the plans: the fastest, the smallest, or the fastest that fits.

`sweeps.py` finds the memory that each row of a node touches. From that, `timing.py` gives each tensor of a chain a
window. A window does a ring's job, but moves the rows that stay to its front, so kernels keep their strides and need no
modulo. `search.py` covers the graph with chains, and the best covers are placed here to learn their true size.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial

from emx_cgen.ir.extents import typical
from emx_cgen.ir.frames import Frames
from emx_cgen.ir.graph import Graph, Node, walk_nodes
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.plans import Plan
from emx_cgen.kernels.planning import emit_kernels, loops_of
from emx_cgen.memory.elements import element_bytes, string_capacity
from emx_cgen.memory.workspace import IN_WORKSPACE, MemoryPlan, plan_memory
from emx_cgen.options import Options
from emx_cgen.schedule.chaining import chained
from emx_cgen.schedule.costs import chain_stack_bytes, work_of
from emx_cgen.schedule.ordering import reordered
from emx_cgen.schedule.overlaps import overlap_of
from emx_cgen.schedule.search import Cover, covers
from emx_cgen.schedule.stretches import Stretch, Stretches
from emx_cgen.schedule.sweeps import sweep_of
from emx_cgen.targets import Target

_FRAME_SHARE = 0.05  # what chains may add to the work of a Fourier transform without being asked for
_LISTED_PLANS = 6  # so many plans are placed only for the report


@dataclass(frozen=True, eq=False)
class Choice:
    """A plan whose buffers have been placed."""

    nodes: list[Node]
    bytes: int  # the workspace, and the stack that its chains add
    extra_work: float = 0  # an estimate, as a share of the fastest plan's


@dataclass
class Scheduler:
    """The stage. It keeps the plans that it weighed, for the report."""

    target: Target
    options: Options
    numerics: Numerics
    most_bytes: int | None = None  # as `Choice.bytes`
    lists_plans: bool = False
    chosen: Choice | None = None
    fastest: Choice | None = None
    plans: list[Choice] = field(default_factory=list)  # fastest first, and each smaller than the one before

    def run(self, graph: Graph) -> None:
        wants_less = self.options.minimize == "ram" or self.most_bytes is not None
        if not graph.nodes or not (self.target.bare_metal or wants_less or self.lists_plans):
            return
        search = _Search(graph, self.target, self.options, self.numerics)
        # With a cache, another order or a pointer that is not `restrict` could cost time. Without one, they are free.
        if self.target.bare_metal:
            graph.nodes[:] = search.nodes
        frames = [node for node in graph.nodes if isinstance(node, Frames) and self.target.bare_metal]
        if not (wants_less or self.lists_plans or frames) or not (fastest := search.placed(list(graph.nodes))):
            return
        cheapest_first = search.covers()
        if frames:
            # A spectrogram outgrows most microcontrollers, and going frame by frame costs next to nothing.
            cheap = (cover for cover in cheapest_first if cover.cost <= _FRAME_SHARE * sum(map(work_of, frames)))
            smallest = search.choice_for(min(cheap, key=lambda cover: cover.least_peak))
            fastest = min(fastest, smallest, key=_size_then_work)
        self.fastest, found = fastest, [fastest]
        if self.most_bytes is not None:
            found += _until_one_fits(search, cheapest_first, self.most_bytes)
        fitting = [choice for choice in found if choice.bytes <= (self.most_bytes or 0)]
        if self.lists_plans or not fitting:
            found += _towards_the_smallest(search, cheapest_first, fastest)
        if self.lists_plans:
            found += map(search.choice_for, cheapest_first[:: -(-len(cheapest_first) // _LISTED_PLANS)])
            # A plan is listed with its limit, so it gives way to a faster one that the same limit would select.
            found[1:] = [_selected_by_its_size(search, cheapest_first, choice) for choice in found[1:]]
        self.chosen = fitting[0] if fitting else min(found, key=_size_then_work) if wants_less else fastest
        for choice in sorted(dict.fromkeys(found), key=lambda choice: choice.extra_work) if self.lists_plans else ():
            if not self.plans or choice.bytes < self.plans[-1].bytes or choice is self.chosen:
                self.plans.append(choice)
        graph.nodes[:] = self.chosen.nodes


def _size_then_work(choice: Choice) -> tuple[int, float]:
    return choice.bytes, choice.extra_work


def _until_one_fits(search: _Search, cheapest_first: list[Cover], most: int) -> Iterator[Choice]:
    for cover in (cover for cover in cheapest_first if cover.least_peak <= most):
        yield (choice := search.choice_for(cover))
        if choice.bytes <= most:
            return


def _selected_by_its_size(search: _Search, cheapest_first: list[Cover], choice: Choice) -> Choice:
    tried = _until_one_fits(search, cheapest_first, choice.bytes)
    return next((other for other in tried if other.bytes <= choice.bytes), choice)


def _towards_the_smallest(search: _Search, cheapest_first: list[Cover], fastest: Choice) -> Iterator[Choice]:
    least = fastest.bytes
    for cover in sorted(cheapest_first, key=lambda cover: cover.least_peak):
        if cover.least_peak < least:
            yield (choice := search.choice_for(cover))
            least = min(least, choice.bytes)


class _Search:
    """`nodes` are the graph's, in the better of two orders."""

    def __init__(self, graph: Graph, target: Target, options: Options, numerics: Numerics) -> None:
        self._target, self._options, self._numerics = target, options, numerics
        self._width = partial(element_bytes, string_capacity(graph, options))
        self._loops = cache(lambda plan: loops_of(plan, options))
        self.choice_for = cache(self._choice_for)
        for node in graph.nodes if target.bare_metal else ():
            node.overlap = overlap_of(node)
        self._work = max(sum(map(work_of, walk_nodes(graph.nodes))), 1)
        self._at_step: dict[int, Node] = {}
        self.nodes = list(graph.nodes)
        other = reordered(self.nodes, lambda x: typical(x.size) * self._width(x.dtype) * (x.storage in IN_WORKSPACE))
        if other != self.nodes and self._memory(other).peak < self._memory(self.nodes).peak:
            self.nodes = other

    def _memory(self, nodes: list[Node]) -> MemoryPlan:
        """A kernel's scratch space shows only in its loops. Those inside control flow are written for good."""
        trial = Graph([self._loops(node) if isinstance(node, Plan) else node for node in nodes])
        emit_kernels(trial, self._options)
        return plan_memory(trial, self._width, self._target.alignment)

    def placed(self, nodes: list[Node], cost: float = 0) -> Choice | None:
        """Places the buffers of a plan. Returns None if an unbounded dimension decides the size."""
        if not (memory := self._memory(nodes)).is_static:
            return None
        size = memory.workspace_bytes(self._target.alignment) + chain_stack_bytes(nodes, self._target)
        return Choice(nodes, size, cost / self._work)

    def covers(self) -> list[Cover]:
        memory = self._memory(self.nodes)
        starts = itertools.accumulate((len(list(walk_nodes([node]))) for node in self.nodes), initial=0)
        self._at_step = dict(zip(starts, self.nodes))
        stretches = Stretches(memory.buffers, len(memory.steps))
        found: list[Stretch] = [stretches.whole(n, step.overlap) for n, step in enumerate(memory.steps)]
        sweeps = [(step, sweep_of(node, self._target.lanes, self._numerics)) for step, node in self._at_step.items()]
        for can_be_cut, group in itertools.groupby(sweeps, lambda pair: pair[1] is not None):
            if can_be_cut:
                steps, run = zip(*group)
                found += stretches.chains(run, steps[0])
        return covers(found)

    def _choice_for(self, cover: Cover) -> Choice:
        nodes: list[Node] = []
        for stretch in cover.stretches:
            if stretch.chain:
                nodes += chained(stretch.chain, self._options)
            elif stretch.steps.start in self._at_step:
                nodes.append(self._at_step[stretch.steps.start])
        choice = self.placed(nodes, cover.cost)
        assert choice is not None
        return choice
