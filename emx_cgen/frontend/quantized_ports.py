"""The scale and zero point of a model's quantised inputs and outputs, which a caller needs to use them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.tensors import read_array
from emx_cgen.ir import Array, Tensor, constant_value, dtype_from_onnx
from emx_cgen.protos import all_graphs

Quantization = tuple[float, int]

_KEEP_SCALE = {"Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze", "MaxPool", "Slice", "Gather"}
_BINARY = ("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul")
_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
# Where an operator takes the scale of its result; the zero point follows. An operand's two follow the operand.
_RESULT_SCALE = {"QuantizeLinear": 1, "QLinearConcat": 0, **dict.fromkeys(_BINARY, 6), "QGemm": 7}
_RESULT_SCALE |= {f"QLinear{name}": 3 for name in _UNARY}
_KEEP_AXES = {"Concat", "Identity", "Pad", "Scatter", "ScatterElements", "ScatterND", "Slice", "Split", "TensorScatter"}
_KEEP_CODES = _KEEP_SCALE | _KEEP_AXES | {"Expand", "GatherElements", "GatherND", "Max", "Min", "Tile", "Where"}
_DECODING = ("DequantizeLinear", "QLinear", "QGemm", "ConvInteger", "MatMulInteger")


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
    """Returns the scale and the zero point, or None unless one constant pair serves the whole tensor."""
    numbers = []
    for name in filter(None, node.input[position : position + 2]):
        tensor = values.get(name)
        data = constant_value(tensor) if isinstance(tensor, Tensor) and tensor.size == 1 else None
        if data is None:
            return None
        numbers.append(data.item())
    return (float(numbers[0]), int(sum(numbers[1:]))) if numbers else None


def zero_codes(model: Model, state: onnx.ValueInfoProto, output: str, shape: Sequence[int | str]) -> Array | None:
    """The codes that mean 0 in a state, as an array that broadcasts to it. None if the model has several answers.

    The nodes that decode the state decide. If there are none, those that encode its next value do.
    """
    dtype = dtype_from_onnx(state.type.tensor_type.elem_type)
    found: list[Array] = []
    if dtype.is_integer:
        flow = _Flow(model)
        for node, name, keeps_axes in list(flow.decoders(state.name)) or flow.encoders(output):
            codes = flow.constant(name) if name else np.zeros((), dtype.numpy)
            if codes is None or codes.dtype != dtype.numpy or not codes.size:
                continue
            if (codes == codes.flat[0]).all():
                found.append(np.array(codes.flat[0]))
                continue
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
            is_per_axis = keeps_axes and node.op_type.endswith("uantizeLinear") and -len(shape) <= axis < len(shape)
            if not is_per_axis or codes.shape != (shape[axis],):
                return None
            found.append(codes.reshape([-1 if n == axis % len(shape) else 1 for n in range(len(shape))]))
    if any(not np.array_equal(codes, found[0]) for codes in found):
        return None
    return found[0] if found else np.zeros((), np.int8)


class _Flow:
    """Follows codes through the nodes that only move them.

    Each node that is found comes with the name of its zero point, and with whether the axes have kept their places.
    """

    def __init__(self, model: Model) -> None:
        graphs = list(all_graphs(model.proto.graph))
        self._model, self._weights = model, {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        nodes = [node for graph in graphs for node in graph.node]
        self._writers = {name: node for node in nodes for name in node.output}
        self._readers: defaultdict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        for node in nodes:
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))

    def decoders(self, name: str) -> Iterator[tuple[onnx.NodeProto, str, bool]]:
        pending = [(name, True)]
        for current, keeps_axes in pending:
            for node, position in self._readers[current]:
                if current in _moved(node):
                    steps = [(output, keeps_axes and node.op_type in _KEEP_AXES) for output in node.output if output]
                    pending += [step for step in steps if step not in pending]
                elif node.op_type.startswith(_DECODING) and (position == 0 or node.op_type != "DequantizeLinear"):
                    yield node, "".join(node.input[position + 2 : position + 3]), keeps_axes

    def encoders(self, name: str) -> Iterator[tuple[onnx.NodeProto, str, bool]]:
        pending = [(name, True)]
        for current, keeps_axes in pending:
            if node := self._writers.get(current):
                steps = [(source, keeps_axes and node.op_type in _KEEP_AXES) for source in _moved(node)]
                pending += [step for step in steps if step not in pending]
                if (position := _RESULT_SCALE.get(node.op_type)) is not None:
                    yield node, "".join(node.input[position + 1 : position + 2]), keeps_axes

    def constant(self, name: str) -> Array | None:
        for _ in range(len(self._writers) + 1):  # a damaged model may have a cycle
            if name in self._weights:
                return read_array(self._weights[name], self._model)
            node = self._writers.get(name)
            if node and node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                return read_array(node.attribute[0].t, self._model)
            if not node or node.op_type != "Identity" or not node.input:
                break
            name = node.input[0]
        return None


def _moved(node: onnx.NodeProto) -> Sequence[str]:
    """The inputs whose elements the node passes on unchanged."""
    if node.op_type in ("Concat", "Max", "Min", "Where"):
        return node.input[node.op_type == "Where" :]
    return node.input[:1] if node.op_type in _KEEP_CODES else ()
