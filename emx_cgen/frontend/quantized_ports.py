"""The scale and zero point of a model's quantised inputs and outputs, which a caller needs to use them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx

from emx_cgen.ir import Tensor, constant_value

Quantization = tuple[float, int]

_KEEP_SCALE = {"Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze", "MaxPool", "Slice", "Gather"}
_BINARY = ("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul")
_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
# Where an operator takes the scale of its result; the zero point follows. An operand's two follow the operand.
_RESULT_SCALE = {"QuantizeLinear": 1, "QLinearConcat": 0, **dict.fromkeys(_BINARY, 6), "QGemm": 7}
_RESULT_SCALE |= {f"QLinear{name}": 3 for name in _UNARY}


def input_quantization(name: str, graph: onnx.GraphProto, values: Mapping[str, Any]) -> Quantization | None:
    """An input's scale and zero point, or None unless every node that dequantises it uses the same."""
    found, names = set(), [name]
    for current in names:
        for node in (node for node in graph.node if current in node.input):
            position = list(node.input).index(current)
            if node.op_type in _KEEP_SCALE and position == 0:
                names += node.output[:1]
            elif node.op_type.startswith(("DequantizeLinear", "QLinear", "QGemm")):
                is_operand = position % 3 == (2 if node.op_type == "QLinearConcat" else 0)
                found.add(_stated(node, position + 1, values) if is_operand else None)
    return found.pop() if len(found) == 1 else None


def output_quantization(name: str, graph: onnx.GraphProto, values: Mapping[str, Any]) -> Quantization | None:
    while node := next((node for node in graph.node if name in node.output[:1]), None):
        if node.op_type not in _KEEP_SCALE:
            return _stated(node, _RESULT_SCALE[node.op_type], values) if node.op_type in _RESULT_SCALE else None
        name = node.input[0]
    return None


def _stated(node: onnx.NodeProto, position: int, values: Mapping[str, Any]) -> Quantization | None:
    """None unless one constant pair serves the whole tensor."""
    numbers = []
    for name in filter(None, node.input[position : position + 2]):
        tensor = values.get(name)
        data = constant_value(tensor) if isinstance(tensor, Tensor) and tensor.size == 1 else None
        if data is None:
            return None
        numbers.append(data.item())
    return (float(numbers[0]), int(sum(numbers[1:]))) if numbers else None
