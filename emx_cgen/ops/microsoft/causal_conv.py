"""The depthwise convolution with carried history that Mamba and Gated DeltaNet layers start with."""

from __future__ import annotations

import math

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import Tensor, require
from emx_cgen.ops.broadcasting import converted, elementwise
from emx_cgen.ops.common import require_choice, require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.elementwise.activations import swish
from emx_cgen.ops.movement import concatenated, padded, reshaped, sliced, transposed
from emx_cgen.ops.nn.convolution import convolve, weight_extents, with_channel_bias
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Floats


@op("CausalConvWithState", domain=MICROSOFT)
def causal_conv(
    x: Floats,
    w: Floats,
    bias: Floats | None = None,
    past: Floats | None = None,
    *,
    node: NodeContext,
    activation: str = "none",
    ndim: int = 1,
    dilation: int = 1,
    channels_last: int = 0,
    state_window: int = 0,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_channels_last: int = -1,
    input_channels: int = 0,
    input_channel_offset: int = 0,
) -> list[Tensor]:
    for_cuda = (state_window, state_length, state_update_capacity, input_channels, input_channel_offset)
    if ndim != 1 or any(for_cuda) or state_channels_last != -1 or node.wants(2):
        raise UnsupportedError("it supports one spatial axis, and none of the attributes that extend it for CUDA")
    require_choice(activation, "activation", ("none", "silu", "swish"))
    require(dilation >= 1, "dilation must be at least 1")
    require_rank(x, "the input", 3, -1 if channels_last else 3)

    def taken_in(y: Tensor) -> Tensor:
        return transposed(reshaped(y, (*y.shape[:2], math.prod(y.shape[2:]))), (0, 2, 1)) if channels_last else y

    def given_back(y: Tensor) -> Tensor:
        return reshaped(transposed(y, (0, 2, 1)), (y.shape[0], y.shape[2], *x.shape[2:])) if channels_last else y

    new = taken_in(x)
    channels, group_size, taps = weight_extents(new, w, None)
    require(group_size == 1, f"the weights must be depthwise, but are {w}")
    batch, length, history = new.shape[0], new.shape[2], (taps - 1) * dilation
    if past:
        require_shape(
            past, "past_state", (batch, history, *x.shape[2:]) if channels_last else (batch, channels, history)
        )
        whole = concatenated([taken_in(past), new], 2)
    else:
        whole = padded(new, (0, 0, history), (*new.shape[:2], history + length))
    y = with_channel_bias(convolve(whole, w, node=node, group=channels, dilations=[dilation]), bias, x.dtype.wide)
    y = y if activation == "none" else elementwise(lambda value: swish(value, 1.0), y)
    return [given_back(converted(y, x.dtype)), given_back(sliced(whole, 2, length, history))]
