"""Between a caller's values and the plain arrays of a model's ports."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from emx_cgen.errors import RunError, StatusError
from emx_cgen.runner.contract import SHAPE_MISMATCH, STRING, Port, Slot

Array = np.ndarray[Any, Any]
NO_AXIS = -1  # in a table of shapes, the extent of an axis that an item of lower rank lacks


def blank_array(slot: Slot, shape: list[int]) -> Array:
    return np.full(shape, "" if slot.type == STRING else 0, slot.dtype)


def has_type_of(array: Array, slot: Slot) -> bool:
    return array.dtype == slot.dtype or (slot.type == STRING and array.dtype.kind in "US")


def port_arrays(port: Port, value: Any) -> list[Array | None]:
    """Returns the arrays of a port, where None stands for a tensor of an absent optional."""
    flag: list[Array | None] = [np.array(value is not None)] if port.is_optional else []
    slots = port.slots[len(flag) :]
    if flag and value is None:
        return [*flag, *(None for _ in slots)]
    if port.kind == "sequence":
        if not isinstance(value, list | tuple):
            raise RunError(f"input {port.name!r} must be a list of arrays")
        return [*flag, *_stacked(port.name, slots, [np.asarray(item) for item in value])]
    if port.kind == "map":
        if not isinstance(value, Mapping):
            raise RunError(f"input {port.name!r} must be a dict")
        try:
            return [*flag, *(np.array(list(part), slot.dtype) for part, slot in zip((value, value.values()), slots))]
        except (ValueError, TypeError, OverflowError) as error:
            raise RunError(f"input {port.name!r} must map {slots[0].type} to {slots[1].type}") from error
    return [*flag, _from_list(value, slots[0]) if isinstance(value, list) else np.asarray(value)]


def _from_list(value: list[Any], slot: Slot) -> Array:
    """A list of numbers has no type of its own, so it takes the model's, unless that would change an integer."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise RunError(f"input {slot.name!r} is a list whose items differ in length") from error
    if array.dtype.kind in "iuf" and slot.dtype.kind in "iuf":
        with suppress(FloatingPointError), np.errstate(over="raise", invalid="raise"):
            converted = array.astype(slot.dtype)
            return converted if slot.dtype.kind == "f" or np.array_equal(converted, array) else array
    return array


def _stacked(name: str, slots: list[Slot], items: list[Array]) -> list[Array]:
    data, fixed = slots[0], slots[0].fixed[1:]
    shapes = np.full((len(items), len(fixed)), NO_AXIS, np.int64)
    for row, item in zip(shapes, items):
        fits = item.ndim <= len(fixed) if slots[1:] else list(item.shape) == fixed
        if not fits or not has_type_of(item, data):
            raise RunError(f"input {name!r} holds a {item.dtype}{list(item.shape)}, but its items stack to {data.text}")
        row[: item.ndim] = item.shape
    largest = np.abs(shapes).max(axis=0, initial=0).tolist()
    bounds = [size if own is None else own for own, size in zip(fixed, largest)]
    if any(size > bound for size, bound in zip(largest, bounds)):
        raise StatusError(f"input {name!r} holds an item that does not fit {data.text}", status=SHAPE_MISMATCH)
    array = blank_array(data, [len(items), *bounds])
    for position, item in enumerate(items):
        array[_place(position, shapes[position])] = item
    return [array, shapes][: len(slots)]


def _place(position: int, shape: Array) -> tuple[Any, ...]:
    return (position, *(0 if extent == NO_AXIS else slice(extent) for extent in shape), ...)


def port_value(port: Port, arrays: list[Array]) -> Any:
    if port.is_optional:
        present, *arrays = arrays
        if not present:
            return None
    data = arrays[0]
    if port.kind == "sequence":
        shapes = arrays[1] if arrays[1:] else np.tile(np.array(data.shape[1:], np.int64), (len(data), 1))
        return [data[_place(position, shape)].copy() for position, shape in enumerate(shapes)]
    if port.kind == "map":
        return dict(zip(data.tolist(), arrays[1].tolist()))
    return [dict(zip(port.keys, row)) for row in data.tolist()] if port.kind == "rows" else data
