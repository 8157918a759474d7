"""A model's inputs and outputs, as the tensors that cross the C boundary."""

from __future__ import annotations

from typing import Any

import onnx

from emx_cgen.errors import NeedsFixedExtentError, UnsupportedError
from emx_cgen.frontend.dims import InputDims
from emx_cgen.ir import Tensor, as_expr, compute, dtype_from_onnx, require_equal
from emx_cgen.ir.build import pinned_copy
from emx_cgen.ir.extents import is_run_time
from emx_cgen.ir.graph import Port
from emx_cgen.ops.context import Declared


def input_port(info: onnx.ValueInfoProto, dims: InputDims) -> tuple[Port, Any]:
    """The port, and the value that the graph sees."""
    if not info.type.HasField("tensor_type"):
        raise UnsupportedError(f"input {info.name!r} is not a tensor")
    declared = info.type.tensor_type
    if not declared.HasField("shape"):
        raise NeedsFixedExtentError(f"input {info.name!r} has no shape; declare at least its rank in the model")
    shape = dims.shape(info.name, declared.shape)
    tensor = Tensor(dtype_from_onnx(declared.elem_type), shape, info.name, order=tuple(range(len(shape))))
    return Port(info.name, [tensor]), tensor


def output_port(info: onnx.ValueInfoProto, value: Any, declared: Declared | None) -> Port:
    if not isinstance(value, Tensor):
        raise UnsupportedError(f"output {info.name!r} is not a tensor")
    tensor = pinned_copy(_with_declared_extents(value, declared))
    tensor.name = info.name
    return Port(info.name, [tensor])


def _with_declared_extents(x: Tensor, declared: Declared | None) -> Tensor:
    """An extent that follows from a shape operand is held to the declared one. A count of data is passed out."""
    if declared is None or len(declared.shape) != x.rank:
        return x
    shape = [
        require_equal(extent, stated, "the computed and the declared extent of the output")
        if stated is not None and is_run_time(extent) and not any(v.attr.counted for v in as_expr(extent).variables)
        else extent
        for extent, stated in zip(x.shape, declared.shape)
    ]
    return x if tuple(shape) == x.shape else compute(shape, lambda *i: x[i])
