"""Between a caller's values and the plain arrays of a model's ports."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from emx_cgen.errors import RunError, StatusError
from emx_cgen.ir.dtypes import STRING, Array
from emx_cgen.ir.graph import Port
from emx_cgen.ir.statements import Status
from emx_cgen.ir.tensor import Tensor
from emx_cgen.ir.values import NO_AXIS, PortKind, PortLayout

_TENSOR = PortLayout(PortKind.TENSOR)


def blank_array(tensor: Tensor, shape: list[int]) -> Array:
    return np.full(shape, tensor.dtype.blank, tensor.dtype.numpy)


def has_type_of(array: Array, tensor: Tensor) -> bool:
    return array.dtype == tensor.dtype.numpy or (tensor.dtype is STRING and array.dtype.kind in "US")


def port_arrays(port: Port, value: Any) -> list[Array | None]:
    """Returns the arrays of a port, where None stands for a tensor of an absent optional."""
    layout: PortLayout = port.layout or _TENSOR
    flag: list[Array | None] = [np.array(value is not None)] if layout.is_optional else []
    tensors = port.tensors[len(flag) :]
    if flag and value is None:
        return [*flag, *(None for _ in tensors)]
    if layout.kind is PortKind.SEQUENCE:
        if not isinstance(value, list | tuple):
            raise RunError(f"input {port.name!r} must be a list of arrays")
        return [*flag, *_stacked(port.name, tensors, [np.asarray(item) for item in value])]
    if layout.kind is PortKind.MAP:
        if not isinstance(value, Mapping):
            raise RunError(f"input {port.name!r} must be a dict")
        try:
            return [*flag, *(np.array(list(part), t.dtype.numpy) for part, t in zip((value, value.values()), tensors))]
        except (ValueError, TypeError, OverflowError) as error:
            raise RunError(f"input {port.name!r} must map {tensors[0].dtype} to {tensors[1].dtype}") from error
    return [*flag, np.asarray(value)]


def _stacked(name: str, tensors: list[Tensor], items: list[Array]) -> list[Array]:
    data, rank = tensors[0], tensors[0].rank - 1
    shapes = np.full((len(items), rank), NO_AXIS, np.int64)
    for row, item in zip(shapes, items):
        fits = item.ndim <= rank if tensors[1:] else item.shape == data.shape[1:]
        if not fits or not has_type_of(item, data):
            raise RunError(f"input {name!r} holds a {item.dtype}{list(item.shape)}, but its items stack to {data}")
        row[: item.ndim] = item.shape
    largest = np.abs(shapes).max(axis=0, initial=0).tolist()
    bounds = [own if isinstance(own, int) else size for own, size in zip(data.shape[1:], largest)]
    if any(size > bound for size, bound in zip(largest, bounds)):
        raise StatusError(f"input {name!r} holds an item that does not fit {data}", status=Status.SHAPE_MISMATCH)
    array = blank_array(data, [len(items), *bounds])
    for position, item in enumerate(items):
        array[_place(position, shapes[position])] = item
    return [array, shapes][: len(tensors)]


def _place(position: int, shape: Array) -> tuple[Any, ...]:
    return (position, *(0 if extent == NO_AXIS else slice(extent) for extent in shape), ...)


def port_value(port: Port, arrays: list[Array]) -> Any:
    layout: PortLayout = port.layout or _TENSOR
    if layout.is_optional:
        present, *arrays = arrays
        if not present:
            return None
    data = arrays[0]
    if layout.kind is PortKind.SEQUENCE:
        shapes = arrays[1] if arrays[1:] else np.tile(np.array(data.shape[1:], np.int64), (len(data), 1))
        return [data[_place(position, shape)].copy() for position, shape in enumerate(shapes)]
    if layout.kind is PortKind.MAP:
        return dict(zip(data.tolist(), arrays[1].tolist()))
    return [dict(zip(layout.keys, row)) for row in data.tolist()] if layout.kind is PortKind.ROWS else data
