"""Taking the sizes that a model leaves open from the inputs that it is run with. Their values play no part."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from emx_cgen.frontend.loading import Model


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that have no initializer."""
    weights = {tensor.name for tensor in model.graph.initializer}
    weights.update(sparse.values.name for sparse in model.graph.sparse_initializer)
    return [info for info in model.graph.input if info.name not in weights]


def with_input_sizes(model: Model, values: Sequence[Any]) -> Model:
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    for info, value in zip(fed_inputs(proto), values):
        if info.type.HasField("tensor_type"):
            info.type.CopyFrom(helper.make_tensor_type_proto(info.type.tensor_type.elem_type, np.shape(value)))
    return Model(proto, model.folder)
