"""Activation functions, in forms that stay accurate at both ends of their range."""

from __future__ import annotations

import math
from collections.abc import Callable

import ml_dtypes

from emx_cgen.ir import (
    FLOAT64,
    Expr,
    Op,
    Tensor,
    absolute,
    as_float,
    call,
    cast,
    clamp,
    compute,
    maximum,
    minimum,
    select,
)
from emx_cgen.ops.broadcasting import broadcast_at, converted, elementwise, require_broadcasts_to
from emx_cgen.ops.common import require_choice, require_shape, scalar_of
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.movement import unsqueezed
from emx_cgen.ops.registry import op

# Recurrent and fused operators name these. The first four are no operators of their own here.
ACTIVATIONS: dict[str, Callable[..., Expr]] = {
    "Affine": lambda x, alpha, beta: alpha * x + beta,
    "ParametricSoftplus": lambda x, alpha, beta: alpha * softplus(beta * x),
    "ScaledTanh": lambda x, alpha, beta: alpha * call(Op.TANH, beta * x),
    "Tanh": lambda x: call(Op.TANH, x),
}


def _activation(name: str) -> Callable[[Callable[..., Expr]], Callable[..., Expr]]:
    """Registers a function of one scalar and the attributes as an operator."""

    def register(function: Callable[..., Expr]) -> Callable[..., Expr]:
        op(name)(lambda x, **attributes: elementwise(lambda v: function(cast(v, v.dtype.wide), **attributes), x))
        ACTIVATIONS[name] = function
        return function

    return register


@_activation("Relu")
def relu(x: Expr) -> Expr:
    return maximum(x, 0)


@_activation("LeakyRelu")
def leaky_relu(x: Expr, alpha: float) -> Expr:
    return select(x < 0, x * alpha, x)


@_activation("ThresholdedRelu")
def thresholded_relu(x: Expr, alpha: float) -> Expr:
    return select(x > alpha, x, 0)


@_activation("Elu")
def elu(x: Expr, alpha: float) -> Expr:
    return select(x < 0, alpha * call(Op.EXPM1, x), x)


@_activation("Selu")
def selu(x: Expr, alpha: float, gamma: float) -> Expr:
    return gamma * elu(x, alpha)


@_activation("Celu")
def celu(x: Expr, alpha: float) -> Expr:
    return maximum(x, 0) + minimum(alpha * call(Op.EXPM1, x / alpha), 0)


@_activation("Sigmoid")
def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + call(Op.EXP, -x))


@_activation("HardSigmoid")
def hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return clamp(alpha * x + beta, 0, 1)


@_activation("HardSwish")
def hard_swish(x: Expr) -> Expr:
    return x * hard_sigmoid(x, 1 / 6, 0.5)


@_activation("Swish")
def swish(x: Expr, alpha: float) -> Expr:
    return x * sigmoid(alpha * x)


@_activation("Softplus")
def softplus(x: Expr) -> Expr:
    return maximum(x, 0) + call(Op.LOG1P, call(Op.EXP, -absolute(x)))


@_activation("Softsign")
def softsign(x: Expr) -> Expr:
    return x / (1 + absolute(x))


@_activation("Mish")
def mish(x: Expr) -> Expr:
    return x * call(Op.TANH, softplus(x))


@_activation("Gelu")
def gelu(x: Expr, approximate: str = "none") -> Expr:
    require_choice(approximate, "approximate", ("none", "tanh"))
    if approximate == "tanh":
        return 0.5 * x * (1 + call(Op.TANH, math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * (1 + call(Op.ERF, x * math.sqrt(0.5)))


@_activation("Shrink")
def shrink(x: Expr, bias: float, lambd: float) -> Expr:
    x = as_float(x)
    return select(x < -lambd, x + bias, select(x > lambd, x - bias, 0))


@op("SwiGLU", "GeGLU")
def gated(gate: Tensor, linear: Tensor, *, node: NodeContext, **attributes: float | str) -> Tensor:
    require_shape(linear, "B", gate.shape)
    activation = swish if node.op_type == "SwiGLU" else gelu
    return compute(
        gate.shape, lambda *i: activation(cast(gate[i], gate.dtype.wide), **attributes) * linear[i], gate.dtype
    )


@op("PRelu")
def prelu(x: Tensor, slope: Tensor, *, node: NodeContext) -> Tensor:
    if node.opset < 7 and slope.rank == 1 and x.rank > 2:  # before broadcasting, a slope was one for each channel
        slope = unsqueezed(slope, slope.rank, x.rank - 2)
    require_broadcasts_to(slope, x.shape)
    return compute(x.shape, lambda *i: select(x[i] < 0, x[i] * broadcast_at(slope, i, x.shape), x[i]), x.dtype)


def _clipped(x: Tensor, least: Expr | float | None, most: Expr | float | None) -> Tensor:
    def clip_one(value: Expr) -> Expr:
        value = value if least is None else maximum(value, least)
        return value if most is None else minimum(value, most)

    return elementwise(clip_one, x)


@op("Clip")
def clip_by_attributes(x: Tensor, *, min: float | None = None, max: float | None = None) -> Tensor:
    return converted(_clipped(x if x.dtype.is_float else converted(x, FLOAT64), min, max), x.dtype)


@op("Clip", since=11)
def clip(x: Tensor, least: Tensor | None = None, most: Tensor | None = None, *, node: NodeContext) -> Tensor:
    """The text makes a missing bound the largest finite value. The function body and `onnx.reference` leave it out."""
    largest = None
    if x.dtype.is_float and node.follows_practice:
        largest = float(ml_dtypes.finfo(x.dtype.numpy).max)  # type: ignore[no-untyped-call]
    return _clipped(x, scalar_of(least) if least else largest and -largest, scalar_of(most) if most else largest)
