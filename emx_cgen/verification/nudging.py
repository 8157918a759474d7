"""Moving a model's weights and inputs by their last bits, as another order of summation moves what follows them."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from emx_cgen.ir.dtypes import Array
from emx_cgen.protos import all_graphs, all_nodes

# The most ULP of each element's own move, and of the move that a tensor's elements share, which no sum averages out.
# Sums of 16-bit floats are kept in float32, so they gather less.
_MOST_STEPS = {"float64": 16, "float32": 16, "float16": 1, "bfloat16": 1}
_FLOATS = (TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
# Operands that decide a shape or a case, and are no rounded measure of anything.
_EXACT_FROM = {"Resize": 1, "Upsample": 1, "Pow": 1, "Range": 0, "Equal": 0, "OneHot": 0}


def exact_names(model: onnx.ModelProto) -> set[str]:
    nodes = [node for node in all_nodes(model.graph.node) if node.op_type in _EXACT_FROM]
    return {name for node in nodes for name in node.input[_EXACT_FROM[node.op_type] :]}


def nudged_model(model: onnx.ModelProto, random: np.random.Generator) -> onnx.ModelProto:
    changed, exact = onnx.ModelProto(), exact_names(model)
    changed.CopyFrom(model)
    for graph in all_graphs(changed.graph):
        constants = [(n.output[0], a.t) for n in graph.node if n.op_type == "Constant" for a in n.attribute]
        for name, tensor in [*((weight.name, weight) for weight in graph.initializer), *constants]:
            if tensor.data_type in _FLOATS and name not in exact:
                tensor.CopyFrom(numpy_helper.from_array(nudged(numpy_helper.to_array(tensor), random), tensor.name))
    return changed


def nudged(value: Any, random: np.random.Generator) -> Any:
    """Whole numbers stay, since masks, counts and indices are among them."""
    if isinstance(value, list):
        return [nudged(item, random) for item in value]
    if not isinstance(value, np.ndarray) or value.dtype.name not in _MOST_STEPS:
        return value
    most = _MOST_STEPS[value.dtype.name]
    steps = random.integers(-most, most + 1, value.shape, np.int8) + np.int8(random.integers(-most, most + 1))
    # Consecutive magnitudes are neighbouring floats. One that steps past zero becomes NaN, and then stays too.
    moved = np.asarray(value.view(f"i{value.itemsize}") + steps).view(value.dtype)
    with np.errstate(invalid="ignore"):
        result: Array = np.where((value == np.rint(value)) | np.isnan(value) | np.isnan(moved), value, moved)
    return result
