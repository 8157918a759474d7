"""A C loop around a body that is written as a Python function."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import partial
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
    equal,
    filled,
    held,
    maximum,
    minimum,
)
from emx_cgen.ir.build import add_node, mutable_tensor, region, set_extent
from emx_cgen.ir.expr import Var
from emx_cgen.ir.extents import capacity_of, has_capacity, is_run_time, run_time_extent
from emx_cgen.ir.graph import Exit, Node, Repeat, SetExtent
from emx_cgen.ir.values import Either, SequenceValue, Stack, Value
from emx_cgen.limits import MAX_RANK
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.control.growth import Growth, StateForm
from emx_cgen.ops.control.slots import SequenceForm, assign, form_of, new_slot
from emx_cgen.ops.control.stacks import form_of_item
from emx_cgen.ops.signatures import check


class EndlessLoopError(UnsupportedError):
    """Within the capacities that were assumed, nothing can end a loop."""


@dataclass(frozen=True)
class Iteration:
    """What one iteration leaves behind."""

    state: Sequence[Any]
    gathered: Sequence[Any] = ()  # tensors, each of which is added to a stack
    proceed: Scalar = True


@dataclass(frozen=True)
class _State:
    """A slot for each rank that one value of the state takes. If there are several, `rank` says which holds it."""

    slots: list[Any]
    rank: Var | None

    @classmethod
    def of(cls, forms: StateForm, name: str) -> _State:
        rank = run_time_extent(f"{name}_rank", MAX_RANK) if forms[1:] else None
        return cls([new_slot(form, name) for form in forms], rank)

    def value(self, ranks: Container[int] = range(MAX_RANK + 1)) -> Any:
        """The value that the slots hold, given the ranks that it can have."""
        if self.rank is None:
            return self.slots[0]
        *others, value = [slot for slot in self.slots if slot.rank in ranks]
        for slot in others:
            value = Either(equal(self.rank, slot.rank), slot, value)
        return value

    def slot_for(self, value: Any) -> Any:
        """The slot of the value's rank. It also sets `rank` to that, at run time."""
        if self.rank is None:
            return self.slots[0]
        add_node(SetExtent(const(value.rank), self.rank))
        return next(slot for slot in self.slots if slot.rank == value.rank)


def _decided(value: Any, node: NodeContext) -> Any:
    """A rank that the dims decide is the same in each iteration, so the whole loop is built for each case."""
    while isinstance(value := node.cases.resolved(value), Either) and not is_run_time(value.condition):
        value = value.side(node.cases.decide(value.condition))
    return value


def of_one_rank(value: Any, node: NodeContext, what: str) -> Any:
    """A result of a loop's body as one value. It is refused if its rank depends on data."""
    return node.cases.joined(_decided(value, node), what)


def _build_body(
    body: Callable[[list[Any]], Iteration], initial: Sequence[Value], trips: Extent | None, node: NodeContext
) -> tuple[list[_State], list[Node], Iteration, Growth]:
    """The body is called again for as long as its state changes form, and only the last call is kept."""

    def assume(what: str) -> int:
        capacity = node.room.assume()
        node.note_guessed_bound(f"{what}, so room is made for {capacity}")
        return capacity

    with node.loops.inside(node.label) as findings:
        growth = Growth(trips, assume, node.loops, findings)
        forms = growth.start([form_of(value) for value in initial])
        while True:
            node.loops.begin_body(findings)
            state = [_State.of(form, f"state{k}") for k, form in enumerate(forms)]
            with region() as nodes, node.cases.facts.scope():
                step = body([part.value() for part in state])
                gathered = [of_one_rank(item, node, "what the body gathers") for item in step.gathered]
                step = Iteration([_decided(value, node) for value in step.state], gathered, step.proceed)
            following = [[form_of(case) for _, case in node.cases.each(value)] for value in step.state]
            wider = [growth.widened(k, *pair) for k, pair in enumerate(zip(forms, following))]
            if wider == forms:
                growth.finish(forms)
                return state, nodes, step, growth
            forms = wider


def repeat(
    body: Callable[[Expr, list[Any]], Iteration],
    initial: Sequence[Value],
    trips: Extent | None,
    node: NodeContext,
    proceed: Scalar = True,
) -> tuple[list[Any], list[Stack]]:
    """Runs `body(iteration, state)` up to `trips` times, and returns the last state and what was gathered."""
    trips = None if trips is None else held(maximum(trips, 0), "trips")
    most = capacity_of(trips) if trips is not None and has_capacity(trips) else None
    count = run_time_extent("count", most, counted=True)
    # Its range is one less than the count's, which lets the body's index checks fold away.
    iteration = run_time_extent("iteration", None if most is None else maximum(most - 1, 0), counted=True)
    state, nodes, step, growth = _build_body(partial(body, iteration), initial, trips, node)
    node.room.note_loop_condition(as_expr(step.proceed))

    may_stop = not all(as_expr(test).is_const and test for test in (proceed, step.proceed))
    if trips is None and not may_stop:
        raise EndlessLoopError("the loop never ends", "give it a trip count, or a condition that can be false")
    room = growth.most_trips() if step.gathered else 0
    if may_stop and node.options.max_extent:
        room = as_extent(minimum(room, node.options.max_extent))
        node.note_guessed_bound()
    stacks = [_new_stack(item, room, f"gathered{k}") for k, item in enumerate(step.gathered)]
    going = [mutable_tensor(BOOL, (), "proceed")] * may_stop

    def store(values: list[Any]) -> list[Any]:
        assign([*(part.slot_for(value) for part, value in zip(state, values)), *stacks, *going], values)
        return []

    store([*initial, *(SequenceValue(s.dtype) for s in stacks), *(filled((), proceed) for _ in going)])
    add_node(SetExtent(const(0), count))
    with region() as start:
        add_node(Exit((const(False) if trips is None else count >= trips) | (~going[0][()] if going else False)))
        add_node(SetExtent(count, iteration))
    with region() as end, node.cases.facts.scope():
        longer = [stack.appended(item) for stack, item in zip(stacks, step.gathered)]
        node.cases.build(store, [*step.state, *longer, *(filled((), step.proceed) for _ in going)], node.label)
        if most is None:  # a trip count from data may be past the limit of indices, which must not end the loop early
            set_extent(count, count + 1)
        else:
            add_node(SetExtent(count + 1, count))
    add_node(Repeat([*start, *nodes, *end]))
    gathered = [sequence.stack for sequence in stacks if sequence.stack]
    runs = as_expr(proceed).is_const and proceed and (trips is None or node.cases.facts.verdict(as_expr(trips) > 0))
    finals = [
        part.value({case.rank for _, case in node.cases.each(last)}) if runs and part.rank is not None else part.value()
        for part, last in zip(state, step.state)
    ]
    if may_stop or trips is None or most is None:
        return finals, gathered
    return finals, [Stack(stack.form, *(copied(x, (trips, *x.shape[1:])) for x in stack.tensors)) for stack in gathered]


def _new_stack(item: Any, room: Extent, name: str) -> SequenceValue:
    check("what the body gathers", item, Tensor)
    length = run_time_extent(f"{name}_length", room, counted=True)
    slot = new_slot(SequenceForm(item.dtype, length, form_of_item(item)), name)
    assert isinstance(slot, SequenceValue)
    return slot
