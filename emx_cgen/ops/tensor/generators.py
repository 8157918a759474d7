"""Operators that make a tensor from attributes, shapes or a few scalars."""

from __future__ import annotations

from typing import Any

from emx_cgen.ir import (
    FLOAT32,
    FLOAT64,
    INT64,
    STRING,
    UINT64,
    Expr,
    Op,
    Status,
    Tensor,
    absolute,
    as_expr,
    call,
    cast,
    compute,
    const,
    constant,
    dtype_from_onnx,
    equal,
    filled,
    maximum,
    not_equal,
    pick,
    require,
    select,
    to_index,
)
from emx_cgen.ir.build import shape_index
from emx_cgen.ops.common import indices, require_rank, scalar_of
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.registry import op


@op("Constant")
def constant_from_attribute(**attributes: Any) -> Tensor:
    require(len(attributes) == 1, "it needs exactly one value attribute")
    ((name, value),) = attributes.items()
    if isinstance(value, Tensor):
        return value
    return constant(value, {"float": FLOAT32, "int": INT64, "string": STRING}[name[6:].removesuffix("s")])


@op("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, node: NodeContext, value: Tensor | None = None) -> Tensor:
    fill = scalar_of(value) if value else const(0.0)
    return filled(node.shape(indices(shape)), fill)


@op("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    extents = [cast(extent, INT64) for extent in x.shape[start:end]]
    return compute((len(extents),), lambda i: pick(i, extents or [0]), INT64)


@op("Size")
def size_of(x: Tensor) -> Tensor:
    return compute((), lambda: x.size, INT64)


@op("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    require_rank(x, "the input", 2)
    result = x.dtype if dtype is None else dtype_from_onnx(dtype)
    return compute(x.shape, lambda row, column: equal(column, row + to_index(k)), result)


@op("Range")
def range_of(start: Tensor, limit: Tensor, delta: Tensor, *, node: NodeContext, stash_type: int = 1) -> Tensor:
    work = start.dtype.wide
    if start.dtype.is_float and work is not start.dtype:
        work = dtype_from_onnx(stash_type)
    first, last, step = (cast(scalar_of(operand), work) for operand in (start, limit, delta))
    require(not_equal(step, 0), "delta is 0", Status.INVALID_VALUE)
    shape = node.shape([maximum(_step_count(first, last, step), 0)])
    return compute(shape, lambda i: first + cast(i, work) * step, start.dtype)


def _step_count(first: Expr, last: Expr, step: Expr) -> Expr:
    if first.dtype.is_float:
        return to_index(call(Op.CEIL, (cast(last, FLOAT64) - first) / step))
    first, last, step = (cast(value, INT64) for value in (first, last, step))
    if step.is_const and not (last - first).reads and not (last - first).is_const and abs(step.value) < 2**20:
        span = shape_index(last - first) if abs(step.value) == 1 else to_index(last - first)
        if abs(step.value) == 1 or span.definition.op is not Op.INDEX:  # a clamp must come after the division
            return as_expr((span * (1 if step.value > 0 else -1) + abs(step.value) - 1) // abs(step.value))
    # Unsigned, because the distance between two int64 values may not be one.
    low, high = select(step > 0, first, last), select(step > 0, last, first)
    distance, stride = cast(high, UINT64) - cast(low, UINT64), cast(absolute(step), UINT64)
    return to_index(select(low < high, (distance - 1) / stride + 1, 0))
