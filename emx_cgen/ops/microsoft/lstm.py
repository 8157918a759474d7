"""The LSTM that onnxruntime's dynamic quantiser writes. It quantises the input once, and the state at every step."""

from __future__ import annotations

from typing import Unpack

from emx_cgen.ir import Tensor
from emx_cgen.ops.common import require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.microsoft.products import dynamic_quantize_matmul
from emx_cgen.ops.movement import moved_axis, row_of
from emx_cgen.ops.nn.recurrent import CellSettings, recurrent
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Codes, Floats, Integers


@op("DynamicQuantizeLSTM", domain=MICROSOFT)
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
    **settings: Unpack[CellSettings],
) -> list[Tensor | None]:
    weights = {"W": (w, w_scale, w_zero), "R": (r, r_scale, r_zero)}
    for name, (codes, *parameters) in weights.items():
        require_rank(codes, name, 3)
        for parameter in parameters:
            require_shape(parameter, f"a parameter of {name}", codes.shape[::2][: max(parameter.rank, 1)])

    def product(way: int, name: str, rows: Tensor) -> Tensor:
        return dynamic_quantize_matmul(rows, *(row_of(operand, way) for operand in weights[name]))

    operands = (x, moved_axis(w, 1, 2), moved_axis(r, 1, 2), bias, lengths, initial_h, initial_c, peepholes)
    return recurrent("LSTM", *operands, node=node, direction=direction, product=product, **settings)
