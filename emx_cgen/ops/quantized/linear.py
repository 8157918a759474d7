"""Linear quantisation."""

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
from emx_cgen.ir.build import dequantized, may_use_values, state_scales
from emx_cgen.ir.tensor import Decoding
from emx_cgen.ops.broadcasting import elementwise
from emx_cgen.ops.common import axis_of, replaced, require_shape, scalar_of
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.elementwise.casts import narrowed
from emx_cgen.ops.registry import op
from emx_cgen.ops.signatures import Numbers

_MOST_NAMED = 40  # characters of a tensor's name


def state_parameters(name: str, scale: Tensor | None, zero: Tensor | None) -> None:
    """Has the layer's comment say what the codes of a tensor mean."""

    def in_words(parameter: Tensor, what: str) -> str:
        if (values := constant_value(parameter)) is None or not values.size:
            return f"{what} given at run time"
        least, most = (str(value) for value in (values.min(), values.max()))
        return f"{what} {least}" if least == most else f"{values.size} {what}s from {least} to {most}"

    if may_use_values():
        parts = [in_words(scale, "scale") if scale else "", in_words(zero, "zero point") if zero else "zero point 0"]
        state_scales(f"{name}: {', '.join(filter(None, parts))}")


def label_of(name: str, role: str) -> str:
    """TensorFlow's exporter joins the names of all that it fused."""
    return f'{role} "{name.partition(";")[0][-_MOST_NAMED:]}"' if name else role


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
    values = None if parameter.is_learned else constant_value(parameter)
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
    if division is FLOAT16 and not precision:  # the text gives the division the scale's type from opset 23 on
        widens = node.follows_practice if node.opset < 23 else node.follows_onnxruntime("a division by a float16")
        division = FLOAT32 if widens else division
    scale_at = parameter_reader(scale, "the scale", x, axis, block_size)
    zero_at = parameter_reader(zero, "the zero point", x, axis, block_size)

    state_parameters(label_of(node.proto.output[0], "result"), scale, zero)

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
    state_parameters(label_of(x.name, "weights" if x.is_constant else "input"), scale, zero)
    return dequantized(x.shape, lambda i: Decoding(x[i], zero_at(i), scale_at(i)), dtype)


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    least = compute((), lambda: minimum(reduce_over(Op.MIN, x.shape, lambda *i: x[i]), 0))
    most = compute((), lambda: maximum(reduce_over(Op.MAX, x.shape, lambda *i: x[i]), 0))
    scale = compute((), lambda: select(equal(most[()], least[()]), 1, (most[()] - least[()]) / 255))
    zero = compute((), lambda: quantize(-least[()], scale[()], 0, UINT8))
    return elementwise(lambda value: quantize(value, scale[()], zero[()], UINT8), x, dtype=UINT8), scale, zero
