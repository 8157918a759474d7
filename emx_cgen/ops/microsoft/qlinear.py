"""The QLinear family: each dequantises, applies a float operator, and quantises again."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Unpack

from emx_cgen.ir import Tensor, require, select
from emx_cgen.ops.broadcasting import elementwise
from emx_cgen.ops.common import axes_of, axis_of, require_rank, scalar_of
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.elementwise.activations import leaky_relu, sigmoid
from emx_cgen.ops.movement import moved_axis, reshaped
from emx_cgen.ops.nn.pooling import averaged, max_pool, pooling_window
from emx_cgen.ops.nn.softmax import softmax
from emx_cgen.ops.nn.windows import ConvolutionAttributes, PoolingAttributes
from emx_cgen.ops.quantized.linear import dequantize_linear, quantize, quantize_linear
from emx_cgen.ops.quantized.products import qlinear_conv
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Codes, Flags, Floats, Numbers, check
from emx_cgen.ops.tensor.reductions import reduced
from emx_cgen.ops.tensor.reshaping import flatten
from emx_cgen.ops.tensor.slicing import concat

op("DequantizeLinear", domain=MICROSOFT)(dequantize_linear)
op("QuantizeLinear", domain=MICROSOFT)(quantize_linear)


def real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """Dequantises with one scale for the whole tensor."""
    scalar_of(scale)
    require(not zero or zero.dtype is x.dtype, f"{x} and its zero point {zero} must be of one type")
    return dequantize_linear(x, scale, zero)


def _coded(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    require(not zero or zero.dtype is like.dtype, f"the output's zero point {zero} must be of type {like.dtype}")
    step, offset = scalar_of(scale), scalar_of(zero) if zero else 0
    return elementwise(lambda value: quantize(value, step, offset, like.dtype), y, dtype=like.dtype)


def _channels_first(x: Tensor, channels_last: int, apply: Callable[[Tensor], Tensor]) -> Tensor:
    require_rank(x, "X", 3, -1)
    return moved_axis(apply(moved_axis(x, x.rank - 1, 1)), 1, x.rank - 1) if channels_last else apply(x)


@op("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(
    a: Codes,
    a_scale: Floats,
    a_zero: Codes | None,
    b: Codes,
    b_scale: Floats,
    b_zero: Codes | None,
    y_scale: Floats,
    y_zero: Codes | None = None,
    *,
    node: NodeContext,
) -> Tensor:
    function = operator.add if node.op_type == "QLinearAdd" else operator.mul
    return _coded(elementwise(function, real(a, a_scale, a_zero), real(b, b_scale, b_zero)), y_scale, y_zero, a)


@op("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(
    x: Codes, scale: Floats, zero: Codes | None, y_scale: Floats, y_zero: Codes | None = None
) -> Tensor:
    return _coded(elementwise(sigmoid, real(x, scale, zero)), y_scale, y_zero, x)


@op("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    x: Codes, scale: Floats, zero: Codes | None, y_scale: Floats, y_zero: Codes | None = None, *, alpha: float = 0.01
) -> Tensor:
    return _coded(elementwise(lambda value: leaky_relu(value, alpha), real(x, scale, zero)), y_scale, y_zero, x)


@op("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Codes, scale: Floats, zero: Codes | None, y_scale: Floats, y_zero: Codes, *, opset: int, axis: int = -1
) -> Tensor:
    values, axis = real(x, scale, zero), axis_of(axis, x.rank)
    result = softmax(values, axis) if opset >= 13 else reshaped(softmax(flatten(values, axis=axis), 1), x.shape)
    return _coded(result, y_scale, y_zero, x)


@op("QLinearReduceMean", domain=MICROSOFT)
def qlinear_reduce_mean(
    x: Codes,
    scale: Floats,
    zero: Codes | None,
    y_scale: Floats,
    y_zero: Codes | None = None,
    *,
    axes: list[int] | None = None,
    keepdims: int = 1,
) -> Tensor:
    chosen = axes_of(axes or range(x.rank), x.rank)
    mean = reduced(real(x, scale, zero), chosen, "ReduceMean")
    shape = [extent for axis, extent in enumerate(mean.shape) if keepdims or axis not in chosen]
    return _coded(reshaped(mean, shape), y_scale, y_zero, x)


@op("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    x: Codes, scale: Floats, zero: Codes, y_scale: Floats, y_zero: Codes, *, channels_last: int = 0
) -> Tensor:
    mean = _channels_first(real(x, scale, zero), channels_last, lambda v: reduced(v, range(2, x.rank), "ReduceMean"))
    return _coded(mean, y_scale, y_zero, x)


@op("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    x: Codes,
    scale: Floats,
    zero: Codes | None,
    y_scale: Floats,
    y_zero: Codes | None = None,
    *,
    node: NodeContext,
    kernel_shape: list[int],
    channels_last: int = 0,
    count_include_pad: int = 0,
    **window: Unpack[PoolingAttributes],
) -> Tensor:
    def pool(values: Tensor) -> Tensor:
        # Unlike its AveragePool, this operator of onnxruntime's counts an overhang as ONNX does.
        return averaged(values, pooling_window(values, kernel_shape, node=node, **window), bool(count_include_pad))

    return _coded(_channels_first(real(x, scale, zero), channels_last, pool), y_scale, y_zero, x)


@op("NhwcMaxPool", domain=MICROSOFT)
def nhwc_max_pool(
    x: Codes, *, node: NodeContext, kernel_shape: list[int], **window: Unpack[PoolingAttributes]
) -> Tensor:
    return _channels_first(x, 1, lambda codes: max_pool(codes, node=node, kernel_shape=kernel_shape, **window)[0])


@op("QLinearConv", domain=MICROSOFT)
def qlinear_conv_in_either_layout(
    x: Codes,
    x_scale: Floats,
    x_zero: Codes,
    w: Codes,
    w_scale: Floats,
    w_zero: Codes,
    y_scale: Floats,
    y_zero: Codes,
    bias: Numbers | None = None,
    *,
    node: NodeContext,
    channels_last: int = 0,
    **window: Unpack[ConvolutionAttributes],
) -> Tensor:
    operands = (x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias)
    return _channels_first(x, channels_last, lambda codes: qlinear_conv(codes, *operands, node=node, **window))


@op("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(y_scale: Floats, y_zero: Codes, *operands: Numbers, axis: int) -> Tensor:
    require(len(operands) > 0 and len(operands) % 3 == 0, "each tensor needs a scale and a zero point after it")
    parts = []
    for x, scale, zero in zip(operands[::3], operands[1::3], operands[2::3]):
        check("each tensor", x, Codes)
        parts.append(_coded(real(x, scale, zero), y_scale, y_zero, y_zero))
    return concat(*parts, axis=axis)


@op("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    condition: Flags,
    a: Codes,
    a_scale: Floats,
    a_zero: Codes,
    b: Codes,
    b_scale: Floats,
    b_zero: Codes,
    y_scale: Floats,
    y_zero: Codes,
) -> Tensor:
    chosen = elementwise(select, condition, real(a, a_scale, a_zero), real(b, b_scale, b_zero), dtype=a_scale.dtype)
    return _coded(chosen, y_scale, y_zero, a)
