"""Keeping onnxruntime's 8-bit products exact.

On x86 without VNNI it adds pairs of uint8 x int8 products in 16 bits, and saturates. It has no such fault with two
unsigned operands, and adding 128 to an int8 operand and to its zero point changes no result.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from emx_cgen.protos import all_graphs, all_nodes

_PLAIN, _SCALED = ((0, 2), (1, 3)), ((0, 2), (3, 5))
# The positions of each 8-bit operand and of its zero point. An operand that the node quantises itself is unsigned.
_OPERANDS: dict[str, tuple[tuple[int, int], ...]] = {
    "MatMulInteger": _PLAIN,
    "ConvInteger": _PLAIN,
    "QLinearMatMul": _SCALED,
    "QLinearConv": _SCALED,
    "QGemm": _SCALED,
    "MatMulIntegerToFloat": ((0, 4), (1, 5)),
    "QAttention": ((0, 6), (1, 7)),
    "DynamicQuantizeMatMul": ((1, 3),),
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
}


def with_unsigned_products(model: onnx.ModelProto) -> onnx.ModelProto:
    """An equivalent model in which no product has one signed and one unsigned operand."""
    if not any(map(_is_product, all_nodes(model.graph.node))):
        return model
    changed, signed = onnx.ModelProto(), _int8_names(model)
    changed.CopyFrom(model)
    for graph in reversed(list(all_graphs(changed.graph))):  # inner ones first, as new node lists are copies
        nodes = [new for node in graph.node for new in (*_conversions(node, signed), node)]
        rebuilt = onnx.GraphProto(node=nodes)
        del graph.node[:]
        graph.node.extend(rebuilt.node)
    if not any(entry.domain in ("", "ai.onnx") for entry in changed.opset_import):
        changed.opset_import.add(domain="", version=13)
    return changed


def _is_product(node: onnx.NodeProto) -> bool:
    return node.op_type in _OPERANDS and node.domain in ("", "ai.onnx", "com.microsoft")


def _int8_names(model: onnx.ModelProto) -> set[str]:
    with contextlib.suppress(onnx.shape_inference.InferenceError):  # weights and inputs still have their types
        model = onnx.shape_inference.infer_shapes(model)
    types: dict[str, int] = {}
    for graph in all_graphs(model.graph):
        types |= {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
        types |= {weight.name: weight.data_type for weight in graph.initializer}
    return {name for name, code in types.items() if code == TensorProto.INT8}


def _conversions(node: onnx.NodeProto, signed: set[str]) -> Iterator[onnx.NodeProto]:
    """The nodes to put before `node`, whose inputs are changed to their results."""
    operands = _OPERANDS[node.op_type] if _is_product(node) else ()
    given = dict(enumerate(node.input))
    to_convert = [pair for pair in operands if any(given.get(position) in signed for position in pair)]
    if len(to_convert) == len(operands) and not node.op_type.startswith("Dynamic"):
        return
    for position in (position for pair in to_convert for position in pair):
        node.input.extend([""] * (position + 1 - len(node.input)))
        old, new = node.input[position], f"{next(filter(None, node.output))}/unsigned_{position}"
        node.input[position] = new
        if not old:
            yield _constant(new, np.uint8(128))
            continue
        yield _constant(f"{new}/offset", np.int32(128))
        yield helper.make_node("Cast", [old], [f"{new}/wide"], to=TensorProto.INT32)
        yield helper.make_node("Add", [f"{new}/wide", f"{new}/offset"], [f"{new}/moved"])
        yield helper.make_node("Cast", [f"{new}/moved"], [new], to=TensorProto.UINT8)


def _constant(name: str, value: np.generic) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(value)))
