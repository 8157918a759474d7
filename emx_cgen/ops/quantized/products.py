"""Matrix products and convolutions of quantised operands, summed exactly in int32."""

from __future__ import annotations

from typing import Any

from emx_cgen.ir import FLOAT32, INT8, INT16, INT32, Expr, Index, Shape, Tensor, cast, compute, constant_value, require
from emx_cgen.ir.contraction import is_symmetric
from emx_cgen.ops.broadcasting import broadcast_at, converted, require_broadcasts_to
from emx_cgen.ops.common import require_rank, require_shape, scalar_of
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.linalg.matrices import matrix_product
from emx_cgen.ops.movement import unsqueezed
from emx_cgen.ops.nn.convolution import convolve
from emx_cgen.ops.quantized.linear import label_of, parameter_reader, quantize, state_parameters, uniform_value
from emx_cgen.ops.registry import op


def spread(parameter: Tensor, index: Index, shape: Shape) -> Expr:
    """Reads a scale or zero point that broadcasts to `shape`."""
    if parameter.size != 1:
        require_broadcasts_to(parameter, shape)
    same = uniform_value(parameter)
    return broadcast_at(parameter, index, shape) if same is None else same


def state_operands(*operands: tuple[Tensor, Tensor | None, Tensor | None]) -> None:
    """Takes the codes, the scale and the zero point of the input, and of the weights."""
    for role, (codes, scale, zero) in zip(("input", "weights"), operands):
        state_parameters(label_of(codes.name, role), scale, zero)


def _along(parameter: Tensor, trailing_axes: int) -> Tensor:
    """Lines a vector up with the axis that so many others follow."""
    return unsqueezed(parameter, parameter.rank, trailing_axes) if parameter.rank == 1 else parameter


def _centred(x: Tensor, zero: Tensor | None) -> Tensor:
    """x - zero, in the narrowest type that is known to hold it."""
    require(x.dtype.bits == 8, f"{x} is not of an 8-bit type")
    if x.dtype is INT8 and uniform_value(zero) == 0:
        return x
    dtype = FLOAT32 if x.dtype.is_float else INT16
    result = compute(x.shape, lambda *i: cast(x[i], dtype) - cast(spread(zero, i, x.shape) if zero else 0, dtype))
    if result.is_learned:
        zeros = constant_value(zero) if zero else None
        return converted(result, INT8) if is_symmetric(x.dtype, zeros, bool(zero and zero.size != 1)) else result
    values = constant_value(result) if dtype is INT16 else None
    fits = values is not None and values.size > 0 and INT8.holds(values.min(), values.max())
    return converted(result, INT8) if fits else result


@op("MatMulInteger")
def unscaled_matmul(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    state_operands((a, None, a_zero), (b, None, b_zero))
    return matmul_integer(a, b, a_zero, b_zero)


def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    weights, offset = _centred(b, b_zero), uniform_value(a_zero)
    is_exact = not (a.dtype.is_float or b.dtype.is_float)
    if is_exact and offset is not None and a.dtype.bits == 8:
        return matrix_product(a, weights, INT32, offset)
    rows = _centred(a, a_zero and _along(a_zero, 1))
    if is_exact:
        return matrix_product(rows, weights, INT32)
    return matrix_product(converted(rows, FLOAT32), converted(weights, FLOAT32))


def rescaled(total: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Tensor | None = None) -> Tensor:
    """The real values of a product of quantised matrices. The bias counts in the same steps as the product."""
    rows = _along(a_scale, 1)
    if bias:
        require_broadcasts_to(bias, total.shape)

    def element(*i: Expr) -> Expr:
        steps = total[i] + cast(broadcast_at(bias, i, total.shape), total.dtype) if bias else total[i]
        return cast(steps, FLOAT32) * (spread(rows, i, total.shape) * spread(b_scale, i, total.shape))

    return compute(total.shape, element, FLOAT32)


def requantized(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    require(zero.dtype.bits == 8, f"the output's zero point is {zero}, which is not of an 8-bit type")
    state_parameters("result", scale, zero)
    return compute(x.shape, lambda *i: quantize(x[i], scalar_of(scale), scalar_of(zero), zero.dtype))


@op("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    state_operands((a, a_scale, a_zero), (b, b_scale, b_zero))
    return requantized(rescaled(matmul_integer(a, b, a_zero, b_zero), a_scale, b_scale), y_scale, y_zero)


@op("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    node: NodeContext,
    **attributes: Any,
) -> Tensor:
    require(x.dtype.bits == 8, f"{x} is not of an 8-bit type")
    require_rank(w, "W", 3, -1)
    if node.op_type == "ConvInteger":
        state_operands((x, None, x_zero), (w, None, w_zero))
    weights = _centred(w, w_zero and _along(w_zero, w.rank - 1))
    return convolve(x, weights, INT32, scalar_of(x_zero) if x_zero else 0, node=node, **attributes)


@op("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    node: NodeContext,
    **attributes: Any,
) -> Tensor:
    state_operands((x, x_scale, x_zero), (w, w_scale, w_zero))
    total = conv_integer(x, w, x_zero, w_zero, node=node, **attributes)
    w_scale_at = parameter_reader(w_scale, "w_scale", total, 1)
    if bias:
        require_shape(bias, "the bias", total.shape[1:2])

    def real(*i: Expr) -> Expr:
        steps = total[i] + cast(bias[i[1]], INT32) if bias else total[i]
        return cast(steps, FLOAT32) * (scalar_of(x_scale) * w_scale_at(i))

    return requantized(compute(total.shape, real), y_scale, y_zero)
