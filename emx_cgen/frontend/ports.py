"""A model's inputs and outputs, as the tensors that cross the C boundary."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import onnx

from emx_cgen.errors import NeedsFixedExtentError, UnsupportedError
from emx_cgen.frontend.dims import InputDims
from emx_cgen.ir import (
    BOOL,
    INT64,
    Expr,
    Extent,
    Op,
    Shape,
    Tensor,
    all_of,
    as_expr,
    dtype_from_onnx,
    equal,
    product,
    reduce_over,
    require,
    require_equal,
    to_index,
)
from emx_cgen.ir.build import pinned_copy
from emx_cgen.ir.extents import is_run_time
from emx_cgen.ir.graph import Port
from emx_cgen.ir.tensor import Storage, dense_tensor
from emx_cgen.ir.values import (
    NO_AXIS,
    Either,
    ItemForm,
    MapRows,
    MapValue,
    OptionalValue,
    PortKind,
    PortLayout,
    SequenceValue,
    Stack,
    Value,
)
from emx_cgen.ops.context import Declared
from emx_cgen.ops.control.cases import Cases, way_to_one_rank
from emx_cgen.ops.control.stacks import stacked
from emx_cgen.ops.movement import reshaped, with_shape
from emx_cgen.protos import is_dynamic

OPEN_RANK = 4  # the items of a sequence that declares no rank may have any up to this


def input_port(info: onnx.ValueInfoProto, dims: InputDims) -> tuple[Port, Any]:
    """The port, and the value that the graph sees."""
    value = _input(info.name, info.type, dims)
    return _port(info.name, value), value


def _input(name: str, declared: onnx.TypeProto, dims: InputDims) -> Value:
    if declared.HasField("tensor_type"):
        tensor = declared.tensor_type
        if not tensor.HasField("shape"):
            raise NeedsFixedExtentError(f"input {name!r} has no shape", "declare at least its rank in the model")
        return dense_tensor(dtype_from_onnx(tensor.elem_type), dims.shape(name, tensor.shape))
    if declared.HasField("optional_type") and not declared.optional_type.elem_type.HasField("optional_type"):
        return OptionalValue(dense_tensor(BOOL, ()), _input(name, declared.optional_type.elem_type, dims))
    if declared.sequence_type.elem_type.HasField("tensor_type"):
        return _sequence_input(name, declared.sequence_type.elem_type.tensor_type, dims)
    if declared.map_type.value_type.HasField("tensor_type"):
        types = (declared.map_type.key_type, declared.map_type.value_type.tensor_type.elem_type)
        return MapValue(*(dense_tensor(dtype_from_onnx(code), [dims.extent(f"{name}:0")]) for code in types))
    raise UnsupportedError(f"input {name!r} is not a tensor, a sequence of tensors, a map, or an optional one of those")


def _sequence_input(name: str, item: onnx.TypeProto.Tensor, dims: InputDims) -> SequenceValue:
    """A dimension's name binds nothing here, since each item has its own extents."""
    dtype, length = dtype_from_onnx(item.elem_type), dims.extent(f"{name}:0")
    stated = [None if is_dynamic(dim) else dim.dim_value for dim in item.shape.dim]
    ranks = {len(stated)} if item.HasField("shape") else set(range(OPEN_RANK + 1))
    stated += [None] * (max(ranks) - len(stated))
    bounds = tuple(dims.extent(f"{name}:{axis}") if n is None else n for axis, n in enumerate(stated, 1))
    form = ItemForm(bounds, frozenset(axis for axis, n in enumerate(stated) if n is None), frozenset(ranks))
    shapes = dense_tensor(INT64, (length, len(bounds))) if form.varying else None
    return SequenceValue(dtype, Stack(form, dense_tensor(dtype, (length, *bounds)), shapes))


def _require_valid_shapes(name: str, stack: Stack, present: Tensor | None) -> None:
    form, shapes = stack.form, stack.shapes
    assert shapes is not None

    def fits(item: Extent, axis: int) -> Any:
        extent, bound = to_index(shapes[item, axis]), form.bounds[axis]
        if axis not in form.varying:
            return equal(extent, bound)
        lacking = equal(extent, NO_AXIS) & (as_expr(bound) > 0) & (len(form.ranks) > 1)
        return (extent >= 0) & (extent <= bound) | lacking

    axes = range(len(form.bounds))
    valid = reduce_over(Op.AND, [stack.length], lambda item: all_of(fits(item, axis) for axis in axes))
    require(valid | ~present[()] if present else valid, f"the shape of an item of {name!r} does not fit its array")


def _port(name: str, value: Value | None, is_output: bool = False) -> Port:
    parts: dict[str, Tensor] = {}
    layout = PortLayout(PortKind.TENSOR, isinstance(value, OptionalValue))
    if isinstance(value, OptionalValue):
        parts["_present"], value = value.present, value.payload
    if isinstance(value, SequenceValue):
        stack, layout = stacked(value), replace(layout, kind=PortKind.SEQUENCE)
        if stack.shapes and not is_output:
            _require_valid_shapes(name, stack, parts.get("_present"))
        parts.update(zip(("", "_shapes"), stack.tensors))
    elif isinstance(value, MapValue):
        parts["_keys"], parts["_values"], layout = value.keys, value.values, replace(layout, kind=PortKind.MAP)
    elif isinstance(value, MapRows):
        parts[""], layout = value.values, replace(layout, kind=PortKind.ROWS, keys=value.keys)
    elif isinstance(value, Tensor):
        parts[""] = value
    tensors = [pinned_copy(tensor) if is_output else tensor for tensor in parts.values()]
    for suffix, tensor in zip(parts, tensors):
        tensor.name, tensor.storage = name + suffix, Storage.OUTPUT if is_output else Storage.INPUT
    return Port(name, tensors, None if layout == PortLayout(PortKind.TENSOR) else layout)


def output_port(info: onnx.ValueInfoProto, value: Any, declared: Declared | None, cases: Cases) -> Port:
    label = f"output {info.name!r}"

    def in_each_case(change: Callable[[Tensor], Tensor]) -> Any:
        return cases.build(lambda given: [change(x) if isinstance(x, Tensor) else x for x in given], [value], label)[0]

    def of_declared_rank(x: Tensor) -> Tensor:
        require(declared is not None and x.rank == len(declared.shape), f"it is {x}, which is not of its declared rank")
        return x

    value = in_each_case(lambda x: _with_declared_extents(x, declared))
    tensors = [(path, x) for path, x in cases.each(value) if isinstance(x, Tensor)]
    ranks = {x.rank for _, x in tensors}
    other_shapes: tuple[tuple[Expr, Shape], ...] = ()
    if len(ranks) > 1:
        shape = max((x.shape for _, x in reversed(tensors)), key=len)
        if _holds_every_case(shape, value, cases):
            other_shapes = tuple((all_of(path), x.shape) for path, x in tensors if x.shape != shape)
            value = in_each_case(lambda x: reshaped(x, shape))
        elif declared and len(declared.shape) in ranks:
            value = in_each_case(of_declared_rank)
        else:
            raise NeedsFixedExtentError(
                f"{label} is {value}, but its rank must be fixed",
                f"declare one of those in the model, or {way_to_one_rank(value.condition)}",
            )
    return replace(_port(info.name, cases.joined(value, label), True), other_shapes=other_shapes)


def _holds_every_case(shape: Shape, value: Either, cases: Cases) -> bool:
    """Whether each case has just as many elements as `shape`, and a caller can tell the case from the extents."""
    simplified, verdicts = cases.facts.simplified, []
    for path, x in cases.each(value):
        verdicts.append(isinstance(x, Tensor) and simplified(x.size) == simplified(product(shape)))
        for expr in map(as_expr, (*path, *(x.shape if verdicts[-1] else ()))):
            verdicts.append(not expr.reads and all(v in shape or not is_run_time(v) for v in expr.variables))
    return all(verdicts)


def _with_declared_extents(x: Tensor, declared: Declared | None) -> Tensor:
    """An extent that follows from a shape operand is held to the declared one. A count of data is passed out."""
    if declared is None or len(declared.shape) != x.rank:
        return x
    shape = [
        require_equal(extent, stated, "the computed and the declared extent of the output")
        if stated is not None and is_run_time(extent) and not any(v.counted for v in as_expr(extent).variables)
        else extent
        for extent, stated in zip(x.shape, declared.shape)
    ]
    return with_shape(x, shape)
