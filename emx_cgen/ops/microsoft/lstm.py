"""The LSTM that onnxruntime's dynamic quantiser writes. It quantises the input once, and the state at every step."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import onnx

from emx_cgen.ir import Tensor, compute
from emx_cgen.ops.common import require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.microsoft.products import dynamic_quantize_matmul
from emx_cgen.ops.microsoft.signatures import Codes, Floats, Integers, contrib
from emx_cgen.ops.recurrent import recurrent
from emx_cgen.ops.reshaping import moved_axis

_SETTINGS = {
    **dict.fromkeys(("activation_alpha", "activation_beta"), "list[float]"),
    **dict.fromkeys(("hidden_size", "input_forget"), "int"),
    "activations": "list[str]",
    "clip": "float",
}


@contrib("DynamicQuantizeLSTM", further=_SETTINGS)
def dynamic_quantize_lstm(
    x: Floats,
    w: Codes,
    r: Codes,
    bias: Floats | None,
    lengths: Integers | None,
    initial_h: Floats | None,
    initial_c: Floats | None,
    peepholes: Floats | None,
    w_scale: Floats,
    w_zero: Codes,
    r_scale: Floats,
    r_zero: Codes,
    *,
    node: NodeContext,
    direction: str = "forward",
    **settings: Any,
) -> list[Tensor | None]:
    weights = {"W": (w, w_scale, w_zero), "R": (r, r_scale, r_zero)}
    for name, (codes, *parameters) in weights.items():
        require_rank(codes, name, 3)
        for parameter in parameters:
            require_shape(parameter, f"a parameter of {name}", codes.shape[::2][: max(parameter.rank, 1)])

    def product(way: int, name: str, rows: Tensor) -> Tensor:
        def own(operand: Tensor) -> Tensor:
            return compute(operand.shape[1:], lambda *i: operand[(way, *i)])

        return dynamic_quantize_matmul(rows, *map(own, weights[name]))

    standard = replace(node, proto=onnx.NodeProto(op_type="LSTM", output=node.proto.output))
    operands = (x, moved_axis(w, 1, 2), moved_axis(r, 1, 2), bias, lengths, initial_h, initial_c, peepholes)
    return recurrent(*operands, node=standard, direction=direction, product=product, **settings)
