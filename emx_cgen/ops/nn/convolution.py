"""Convolution."""

from __future__ import annotations

from typing import Any

from emx_cgen.ir import DType, Scalar, Tensor, as_expr, as_extent, compute, maximum, minimum, require, require_equal
from emx_cgen.ir.contraction import Convolution
from emx_cgen.ops.broadcasting import converted
from emx_cgen.ops.common import fixed, require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.linalg.matrices import contract
from emx_cgen.ops.movement import sliced
from emx_cgen.ops.nn.windows import sliding_window
from emx_cgen.ops.registry import op


def weight_extents(x: Tensor, w: Tensor, kernel_shape: list[int] | None) -> list[int]:
    """The extents of the weights, after the checks that every kind of convolution makes of them."""
    require_rank(x, "X", 3, -1)
    require_rank(w, "W", x.rank)
    extents = [fixed(extent, "an extent of the weights") for extent in w.shape]
    require(0 not in extents[2:], f"the kernel of {w} is empty")
    require(not kernel_shape or kernel_shape == extents[2:], f"kernel_shape {kernel_shape} is not that of {w}")
    return extents


def convolve(
    x: Tensor,
    w: Tensor,
    accumulator: DType | None = None,
    x_zero: Scalar = 0,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    **geometry: Any,
) -> Tensor:
    """Takes Conv's attributes. The result is unrounded: it has the operands' wide type, or `accumulator`."""
    features, channels, *kernel = weight_extents(x, w, kernel_shape)
    require(group > 0 and features % group == 0, f"{features} output channels do not divide into {group} groups")
    require_equal(x.shape[1], channels * group, "the channels of the input and of the weights")
    window = sliding_window(x.shape[2:], kernel, **geometry)
    for axis, before in enumerate(map(as_expr, window.before), 2):
        if before.lo < 0:
            x = sliced(x, axis, maximum(-before, 0), maximum(x.shape[axis] + minimum(before, 0), 0))
    pads = tuple(as_extent(maximum(before, 0)) for before in window.before)
    details = {"strides": window.strides, "dilations": window.dilations, "pads": pads, "groups": group}
    return contract(Convolution, (x.shape[0], features, *window.output), x, w, accumulator, x_zero, **details)


def with_channel_bias(result: Tensor, bias: Tensor | None, dtype: DType) -> Tensor:
    if bias is None:
        return converted(result, dtype)
    require_shape(bias, "the bias", result.shape[1:2])
    return compute(result.shape, lambda *i: result[i] + bias[i[1]], dtype)


@op("Conv")
def conv(x: Tensor, w: Tensor, bias: Tensor | None = None, *, node: NodeContext, **attributes: Any) -> Tensor:
    return with_channel_bias(convolve(x, w, node=node, **attributes), bias, x.dtype)
