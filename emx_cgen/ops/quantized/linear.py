"""Linear quantisation. Passes recognise the scalar forms of `quantize` and `dequantize`, so keep them."""

from __future__ import annotations

from collections.abc import Callable

from emx_cgen.ir import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    UINT8,
    DType,
    Expr,
    Index,
    Op,
    Scalar,
    Tensor,
    call,
    cast,
    ceil_div,
    compute,
    const,
    constant_value,
    dtype_from_onnx,
    equal,
    maximum,
    minimum,
    reduce_over,
    require,
    select,
)
from emx_cgen.ops.broadcasting import elementwise
from emx_cgen.ops.common import axis_of, replaced, require_shape, scalar_of
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.elementwise.casts import narrowed
from emx_cgen.ops.registry import op
from emx_cgen.ops.signatures import Numbers


def dequantize(q: Expr, scale: Expr, zero: Scalar) -> Expr:
    work = FLOAT32 if q.dtype.is_float else INT32
    return cast(cast(q, work) - cast(zero, work), FLOAT32) * scale


def quantize(x: Expr, scale: Expr, zero: Scalar, dtype: DType) -> Expr:
    return quantize_steps(x / scale, zero, dtype)


def quantize_steps(steps: Expr, zero: Scalar, dtype: DType, saturate: bool = True) -> Expr:
    """Quantises a value that is already divided by its scale."""
    if dtype.is_float:
        offset = cast(zero, steps.dtype.wide)
        return narrowed(select(equal(offset, 0), steps, steps + offset), dtype, saturate)  # keeps the sign of a zero
    work = steps.dtype.wide if dtype.bits < 32 else FLOAT64
    lo, hi = (float(limit) - cast(cast(zero, INT32), work) for limit in dtype.limits)
    return cast(call(Op.ROUND_CLAMP, cast(steps, work), lo, hi) + cast(zero, INT32), dtype)


def uniform_value(parameter: Tensor | None) -> Expr | None:
    """The one value of a scale or zero point that is the same everywhere. One that is left out is 0."""
    if parameter is None:
        return const(0)
    values = constant_value(parameter)
    if values is not None and values.size and (values == values.flat[0]).all():
        return const(values.flat[0], parameter.dtype)
    return scalar_of(parameter) if parameter.size == 1 else None


def parameter_reader(
    parameter: Tensor | None, what: str, x: Tensor, axis: int, block_size: int = 0
) -> Callable[[Index], Expr]:
    """Gives the scale or zero point of each element of `x`, be it one for the tensor, an axis or a block."""
    require(block_size >= 0, f"block_size is {block_size}, but cannot be negative")
    if parameter is None or parameter.size == 1:
        value = scalar_of(parameter) if parameter else const(0)
        return lambda _: value
    along = axis_of(0 if x.rank == 1 else axis, x.rank)
    blocks = replaced(x.shape, along, ceil_div(x.shape[along], block_size)) if block_size else (x.shape[along],)
    require_shape(parameter, what, blocks)
    if (same := uniform_value(parameter)) is not None:
        return lambda _: same
    return lambda i: parameter[replaced(i, along, i[along] // block_size) if block_size else i[along]]


def _require_quantized(dtype: DType) -> None:
    is_code = dtype.bits <= 8 if dtype.is_float else dtype.is_integer and (dtype.bits < 32 or dtype is INT32)
    require(is_code, f"{dtype} is not a quantised type")


@op("QuantizeLinear")
def quantize_linear(
    x: Numbers,
    scale: Numbers,
    zero: Numbers | None = None,
    *,
    node: NodeContext,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtype_from_onnx(output_dtype) if output_dtype else zero.dtype if zero else UINT8
    require(not zero or zero.dtype is dtype, f"output_dtype is {dtype}, but the zero point is {zero}")
    _require_quantized(dtype)
    division = dtype_from_onnx(precision) if precision else scale.dtype
    division = FLOAT64 if not division.is_float else FLOAT32 if division.bits < 16 else division
    if division is FLOAT16 and not precision and node.follows_onnxruntime("the precision of a division by a float16"):
        division = FLOAT32
    scale_at = parameter_reader(scale, "the scale", x, axis, block_size)
    zero_at = parameter_reader(zero, "the zero point", x, axis, block_size)

    def element(*i: Expr) -> Expr:
        steps = cast(cast(x[i], division) / cast(scale_at(i), division), division)
        return quantize_steps(steps, zero_at(i), dtype, bool(saturate))

    return compute(x.shape, element, dtype)


@op("DequantizeLinear")
def dequantize_linear(
    x: Numbers,
    scale: Numbers,
    zero: Numbers | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_from_onnx(output_dtype) if output_dtype else scale.dtype
    _require_quantized(x.dtype)
    require(dtype.is_float and dtype.bits >= 16, f"the result cannot be of type {dtype}; set output_dtype")
    scale_at = parameter_reader(scale, "the scale", x, axis, block_size)
    zero_at = parameter_reader(zero, "the zero point", x, axis, block_size)
    return compute(x.shape, lambda *i: dequantize(x[i], scale_at(i), zero_at(i)), dtype)


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    least = compute((), lambda: minimum(reduce_over(Op.MIN, x.shape, lambda *i: x[i]), 0))
    most = compute((), lambda: maximum(reduce_over(Op.MAX, x.shape, lambda *i: x[i]), 0))
    scale = compute((), lambda: select(equal(most[()], least[()]), 1, (most[()] - least[()]) / 255))
    zero = compute((), lambda: quantize(-least[()], scale[()], 0, UINT8))
    return elementwise(lambda value: quantize(value, scale[()], zero[()], UINT8), x, dtype=UINT8), scale, zero
