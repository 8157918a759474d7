"""Models from nodes or from text, with arrays as their weights."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_ML_OPSET = 3


def floats(*shape: int) -> Any:
    return np.random.default_rng([0, *shape]).standard_normal(shape).astype(np.float32)


def make_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, Any],
    outputs: Iterable[str],
    weights: Mapping[str, Any],
    opset: int = 21,
    dims: Mapping[str, Sequence[int | str]] | None = None,
) -> onnx.ModelProto:
    """`dims` gives some inputs other shapes than their values have, such as ["N", 3]."""
    shapes = {name: value.shape for name, value in inputs.items()} | dict(dims or {})
    codes = {name: helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in inputs.items()}
    infos = [helper.make_tensor_value_info(name, codes[name], shapes[name]) for name in inputs]
    graph = helper.make_graph(nodes, "g", infos, [onnx.ValueInfoProto(name=name) for name in outputs])
    opsets = [helper.make_opsetid(*pair) for pair in ({n.domain: _ML_OPSET for n in nodes} | {"": opset}).items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
    return _with_weights(model, weights)


def parse_model(text: str, weights: Mapping[str, Any]) -> onnx.ModelProto:
    return _with_weights(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}'), weights)


def _with_weights(model: onnx.ModelProto, weights: Mapping[str, Any]) -> onnx.ModelProto:
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    return model
