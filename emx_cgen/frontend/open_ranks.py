"""Building a node for each rank that its operands can have, or just once where the rank makes no difference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx

from emx_cgen.ir import Shape, Tensor, product
from emx_cgen.ir.values import Either
from emx_cgen.ops.control.cases import Builder, Cases, is_known
from emx_cgen.ops.movement import reshaped
from emx_cgen.protos import canonical_domain, node_label

# Operators that treat each row along the last axis alike, with the greatest rank of their other operands.
_ROW_WISE = {
    **dict.fromkeys(("Cast", "Clip", "DequantizeLinear", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu"), 0),
    **dict.fromkeys(("QuantizeLinear", "Relu", "Sigmoid", "Tanh"), 0),
    **dict.fromkeys(("Add", "Div", "Mul", "Sub"), 1),
    **dict.fromkeys(("Gemm", "MatMul"), 2),
}


def build_for_each_rank(cases: Cases, builder: Builder, node: onnx.NodeProto, operands: Sequence[Any]) -> list[Any]:
    """Builds the node for each rank of its operands, or once if it is row-wise, so that weights are packed once."""
    label = node_label(node)
    position = next((k for k, x in enumerate(operands) if isinstance(x, Either)), None)
    shape = None if position is None else _common_rows(cases, node, operands, position)
    if position is None or shape is None:
        return cases.build(builder, operands, label, needs_one_rank=node.op_type == "Concat")
    (rows,) = cases.build(lambda x: [reshaped(x[0], shape)], [operands[position]], label)
    results = cases.build(builder, [*operands[:position], rows, *operands[position + 1 :]], label)
    if node.op_type == "Gemm":  # its result is a matrix, also where onnxruntime is given one row as a vector
        return results
    return cases.build(
        lambda x: [reshaped(x[1], (*x[0].shape[:-1], x[1].shape[-1]))], [operands[position], results[0]], label
    )


def _common_rows(cases: Cases, node: onnx.NodeProto, operands: Sequence[Any], position: int) -> Shape | None:
    """The shape of the highest rank, if all cases are the same rows and the node works on each row by itself."""
    most = _ROW_WISE.get(node.op_type)
    others = [x for k, x in enumerate(operands) if k != position and x is not None]
    if most is None or canonical_domain(node.domain) or (position and most != 1):
        return None
    if not all(isinstance(x, Tensor) and x.rank <= most for x in others):
        return None
    if any(attribute.name in ("transA", "broadcast") and attribute.i for attribute in node.attribute):
        return None
    if most == 2 and not (others and others[0].rank == 2):
        return None
    tensors = [x for _, x in cases.each(operands[position])]
    if not tensors[1:] or not all(isinstance(x, Tensor) and x.rank for x in tensors) or all(map(is_known, tensors)):
        return None
    shape: Shape = max((x.shape for x in reversed(tensors)), key=len)
    simplified = cases.facts.simplified
    alike = [
        x.shape[-1] == shape[-1] and simplified(product(x.shape[:-1])) == simplified(product(shape[:-1]))
        for _, x in cases.each(operands[position])
    ]
    return shape if all(alike) and (node.op_type != "Gemm" or len(shape) == 2) else None
