"""A C loop around a body that is written as a Python function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import (
    BOOL,
    Expr,
    Extent,
    Scalar,
    Tensor,
    as_expr,
    as_extent,
    const,
    copied,
    filled,
    held,
    maximum,
    minimum,
)
from emx_cgen.ir.build import add_node, mutable_tensor, region, set_extent
from emx_cgen.ir.extents import capacity_of, has_capacity, is_run_time, run_time_extent
from emx_cgen.ir.graph import Exit, Repeat, SetExtent
from emx_cgen.ir.values import SequenceValue, Stack, Value
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.control.slots import Joiner, SequenceForm, assign, form_of, new_slot
from emx_cgen.ops.control.stacks import form_of_item, larger
from emx_cgen.ops.signatures import check

_MOST_WIDENINGS = 2  # of one extent, before it counts as growing without end


@dataclass(frozen=True)
class Step:
    """What one iteration leaves behind."""

    state: Sequence[Any]
    gathered: Sequence[Any] = ()  # tensors, each of which is added to a stack
    proceed: Scalar = True


class _Growth(Joiner):
    """Widens a loop's state until the next state fits. A bound that proves too small gives a status, never a fault."""

    def __init__(self, trips: Extent | None, node: NodeContext) -> None:
        self._trips, self._node = trips, node
        self._widenings: Counter[str] = Counter()
        self._settled: set[str] = set()
        self._own: set[Extent] = set()

    def most_trips(self) -> Extent:
        if self._trips is not None and has_capacity(self._trips):
            return capacity_of(self._trips)
        return self._assumed("the number of iterations depends on data")

    def _assumed(self, what: str) -> int:
        capacity = self._node.fallback_capacity
        self._node.warn(f"{what}, so room is made for {capacity}; --max-extent states another bound")
        return capacity

    def bound(self, place: str, a: Extent, b: Extent) -> Extent:
        known, wider = capacity_of(a), super().bound(place, a, b)
        if place in self._settled or wider == known:
            return known
        self._widenings[place] += 1
        is_linear = a in self._own and not is_run_time(as_extent(b - a))
        if not is_linear and self._widenings[place] <= _MOST_WIDENINGS:
            return wider
        self._settled.add(place)
        if is_linear:
            return as_extent(known + maximum(b - a, 0) * self.most_trips())
        step = capacity_of(b) - known
        # A step that rests on the capacity itself says nothing of the later ones.
        estimate = known + step * self.most_trips() if step == 1 else wider
        return larger(as_extent(estimate), self._assumed("a value grows with each iteration"))

    def extent(self, place: str, a: Extent, b: Extent) -> Extent:
        if a == b:
            return a
        capacity = larger(self.bound(place, a, b), 0)
        if a in self._own and capacity == capacity_of(a):
            return a
        extent = run_time_extent(place, capacity, counted=True)
        self._own.add(extent)
        return extent


def repeat(
    body: Callable[[Expr, list[Any]], Step],
    initial: Sequence[Value],
    trips: Extent | None,
    node: NodeContext,
    proceed: Scalar = True,
) -> tuple[list[Any], list[Stack]]:
    """Runs `body(iteration, state)` up to `trips` times, and returns the last state and what was gathered.

    The body is called again for as long as its state changes form, and only the last call is kept.
    """
    trips = None if trips is None else held(maximum(trips, 0), "trips")
    most = capacity_of(trips) if trips is not None and has_capacity(trips) else None
    count = run_time_extent("count", most, counted=True)
    # Its range is one less than the count's, which lets the body's index checks fold away.
    iteration = run_time_extent("iteration", None if most is None else maximum(most - 1, 0), counted=True)
    growth, forms = _Growth(trips, node), [form_of(value) for value in initial]
    while True:
        state = [new_slot(form, f"state{k}") for k, form in enumerate(forms)]
        with region() as nodes:
            step = body(iteration, list(state))
        wider = [growth.join(f"state{k}", form, form_of(step.state[k])) for k, form in enumerate(forms)]
        if wider == forms:
            break
        forms = wider

    may_stop = not all(as_expr(test).is_const and test for test in (proceed, step.proceed))
    if trips is None and not may_stop:
        raise UnsupportedError("the loop never ends")
    room = growth.most_trips() if step.gathered else 0
    if may_stop and node.options.max_extent:
        room = as_extent(minimum(room, node.options.max_extent))
    stacks = [_new_stack(item, room, f"gathered{k}") for k, item in enumerate(step.gathered)]
    going = [mutable_tensor(BOOL, (), "proceed")] * may_stop
    slots = [*state, *stacks, *going]

    assign(slots, [*initial, *(SequenceValue(s.dtype) for s in stacks), *(filled((), proceed) for _ in going)])
    add_node(SetExtent(const(0), count))
    with region() as start:
        add_node(Exit((const(False) if trips is None else count >= trips) | (~going[0][()] if going else False)))
        add_node(SetExtent(count, iteration))
    with region() as end:
        longer = [stack.appended(item) for stack, item in zip(stacks, step.gathered)]
        assign(slots, [*step.state, *longer, *(filled((), step.proceed) for _ in going)])
        if most is None:  # a trip count from data may be past the limit of indices, which must not end the loop early
            set_extent(count, count + 1)
        else:
            add_node(SetExtent(count + 1, count))
    add_node(Repeat([*start, *nodes, *end]))
    gathered = [sequence.stack for sequence in stacks if sequence.stack]
    if may_stop or trips is None or most is None:
        return state, gathered
    return state, [Stack(stack.form, *(copied(x, (trips, *x.shape[1:])) for x in stack.tensors)) for stack in gathered]


def _new_stack(item: Any, room: Extent, name: str) -> SequenceValue:
    check("what the body gathers", item, Tensor)
    length = run_time_extent(f"{name}_length", room, counted=True)
    slot = new_slot(SequenceForm(item.dtype, length, form_of_item(item)), name)
    assert isinstance(slot, SequenceValue)
    return slot
