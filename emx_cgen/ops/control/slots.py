"""Mutable values: the results of a branch and the state of a loop.

A slot's form comes from joining the forms of everything that it must hold. Where their extents differ, it gets a
run-time extent of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from emx_cgen.errors import InvalidModelError, UnsupportedError
from emx_cgen.ir import BOOL, INT64, DType, Extent, Shape, Tensor, blank, constant, filled, product
from emx_cgen.ir.build import add_node, copy_into, mutable_tensor, pinned_copy, set_extent
from emx_cgen.ir.expr import Var
from emx_cgen.ir.extents import capacity_of, is_run_time, run_time_extent
from emx_cgen.ir.graph import SetExtent
from emx_cgen.ir.tensor import format_shape
from emx_cgen.ir.values import ItemForm, OptionalValue, SequenceValue, Stack, Value
from emx_cgen.ops.control.stacks import form_of_items, joined_items, larger, pieces


@dataclass(frozen=True)
class TensorForm:
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class SequenceForm:
    dtype: DType
    length: Extent
    items: ItemForm


@dataclass(frozen=True)
class OptionalForm:
    payload: Form | None


Form = TensorForm | SequenceForm | OptionalForm


def form_of(value: Value) -> Form:
    if isinstance(value, Tensor):
        return TensorForm(value.dtype, value.shape)
    if isinstance(value, SequenceValue):
        return SequenceForm(value.dtype, value.length, form_of_items(value))
    if isinstance(value, OptionalValue):
        return OptionalForm(form_of(value.payload) if value.payload else None)
    raise UnsupportedError(f"a {value} cannot be the result of a branch or the state of a loop")


class Joiner:
    """Makes forms wide enough for two values. A `place` names one extent of one slot."""

    def bound(self, place: str, a: Extent, b: Extent) -> Extent:
        return larger(capacity_of(a), capacity_of(b))

    def extent(self, place: str, a: Extent, b: Extent) -> Extent:
        return a if a == b else run_time_extent(place, larger(self.bound(place, a, b), 0), counted=True)

    def join(self, name: str, a: Form, b: Form) -> Form:
        if isinstance(a, OptionalForm) or isinstance(b, OptionalForm):
            first, second = (form.payload if isinstance(form, OptionalForm) else form for form in (a, b))
            known = first or second
            return OptionalForm(known and self.join(name, first or emptied(known), second or emptied(known)))
        if isinstance(a, TensorForm) and isinstance(b, TensorForm) and a.dtype is b.dtype:
            if len(a.shape) != len(b.shape):
                shapes = f"{format_shape(a.shape)} or {format_shape(b.shape)}"
                raise UnsupportedError(f"a value has the shape {shapes}, but its rank must be fixed")
            pairs = enumerate(zip(a.shape, b.shape))
            return TensorForm(a.dtype, tuple(self.extent(f"{name}_dim{axis}", x, y) for axis, (x, y) in pairs))
        if isinstance(a, SequenceForm) and isinstance(b, SequenceForm) and a.dtype is b.dtype:
            items = joined_items(a.items, b.items, lambda axis, x, y: self.bound(f"{name}_item{axis}", x, y))
            return SequenceForm(a.dtype, self.extent(f"{name}_length", a.length, b.length), items)
        kinds = [f"{form.dtype} {'tensor' if isinstance(form, TensorForm) else 'sequence'}" for form in (a, b)]
        raise InvalidModelError(f"a value is a {kinds[0]} on one path and a {kinds[1]} on another")


def _emptied_shape(shape: Shape) -> Shape:
    return tuple(0 if is_run_time(extent) else extent for extent in shape)


def emptied(form: Form) -> Form:
    """The form of what stands in for an absent payload."""
    if isinstance(form, TensorForm):
        return TensorForm(form.dtype, _emptied_shape(form.shape))
    return SequenceForm(form.dtype, 0, form.items) if isinstance(form, SequenceForm) else form


def new_slot(form: Form, name: str) -> Value:
    if isinstance(form, TensorForm):
        return mutable_tensor(form.dtype, form.shape, name)
    if isinstance(form, OptionalForm):
        payload = new_slot(form.payload, name) if form.payload else None
        return OptionalValue(mutable_tensor(BOOL, (), f"{name}_present"), payload)
    items = form.items
    data = mutable_tensor(form.dtype, (form.length, *items.bounds), name)
    shapes = mutable_tensor(INT64, (form.length, len(items.bounds)), f"{name}_shapes") if items.varying else None
    return SequenceValue(form.dtype, Stack(items, data, shapes))


@dataclass
class _Assignment:
    copies: list[tuple[Tensor, Tensor, Extent]] = field(default_factory=list)
    extents: dict[Var, Extent] = field(default_factory=dict)

    def add(self, slot: Value, value: Value | None) -> None:
        if isinstance(slot, OptionalValue):
            given = value if isinstance(value, OptionalValue) else OptionalValue(constant(True), value)
            self.add(slot.present, given.present)
            if slot.payload:
                self.add(slot.payload, given.payload)
        elif isinstance(slot, SequenceValue):
            self._add_sequence(slot, value if isinstance(value, SequenceValue) else SequenceValue(slot.dtype))
        elif isinstance(slot, Tensor) and value is not slot:
            if not isinstance(value, Tensor):
                value = filled(_emptied_shape(slot.shape), blank(slot.dtype))
            self.copies.append((slot, pinned_copy(value), 0))
            self._add_extents(slot.shape, value.shape)

    def _add_sequence(self, slot: SequenceValue, value: SequenceValue) -> None:
        assert slot.stack is not None
        start: Extent = 0
        for piece in pieces(value, slot.stack.form):
            if piece is not slot.stack:  # items that are in place stay there
                for target, source in zip(slot.stack.tensors, piece.tensors):
                    self.copies.append((target, pinned_copy(source), start * product(target.shape[1:])))
            start = start + piece.length
        self._add_extents([slot.length], [value.length])

    def _add_extents(self, own: Sequence[Extent], given: Sequence[Extent]) -> None:
        for extent, new in zip(own, given):
            if extent != new:
                assert isinstance(extent, Var), "a slot has an extent of its own wherever its values differ"
                self.extents[extent] = new


def assign(slots: Sequence[Value], values: Sequence[Value]) -> None:
    """Fills all the slots at once, so the values may rest on what the slots hold now."""
    assignment = _Assignment()
    for slot, value in zip(slots, values, strict=True):
        assignment.add(slot, value)
    staged: dict[Var, Var] = {}
    for extent, new in assignment.extents.items():
        staged[extent] = run_time_extent(f"next_{extent}", extent.capacity)
        set_extent(staged[extent], new)  # checks the capacity before anything is copied
    for target, source, offset in assignment.copies:
        copy_into(target, source, offset)
    for extent, new in staged.items():
        add_node(SetExtent(new, extent))
