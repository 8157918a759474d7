"""The rounding error of whole networks against float64, beside onnxruntime's.

    python benchmarks/architectures.py DIR && python benchmarks/architectures.py DIR mobilevit
    python benchmarks/network_error.py DIR

The exact result is that of the same graph with every float32 widened to float64, as compiled C. A figure is the largest
error over the largest output. It exits with 1 if the default has more than twice the error of the plain kernels.
"""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from networks import from_folder
from tabulate import tabulate

from emx_cgen import backend
from emx_cgen.kernels import winograd_choice
from emx_cgen.protos import fed_inputs

FLOAT, DOUBLE = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
MOST_OVER_PLAIN = 2


def widened(model: onnx.ModelProto) -> onnx.ModelProto:
    wide = onnx.ModelProto.FromString(model.SerializeToString())
    graph = wide.graph
    graph.ClearField("value_info")
    attributes = [(node, attribute) for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for _, attribute in attributes)):
        if tensor.data_type == FLOAT:
            values = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    for node, attribute in attributes:
        if (node.op_type, attribute.name, attribute.i) == ("Cast", "to", FLOAT):
            attribute.i = DOUBLE
    for port in (*graph.input, *graph.output):
        if port.type.tensor_type.elem_type == FLOAT:
            port.type.tensor_type.elem_type = DOUBLE
    return wide


def errors(network) -> dict[str, float]:
    def ours(model=network.model, inputs=network.inputs, **options):
        return backend.prepare(model, target="native", input_dims=network.pins, **options).run(inputs)[0]

    exact = ours(widened(network.model), [x.astype(np.float64) if x.dtype == np.float32 else x for x in network.inputs])
    with mock.patch.dict(winograd_choice.GENTLE, clear=True):
        plain = ours()
    feeds = {port.name: x for port, x in zip(fed_inputs(network.model), network.inputs)}
    peer = onnxruntime.InferenceSession(network.model.SerializeToString()).run(None, feeds)[0]
    results = {"onnxruntime": peer, "plain": plain, "default": ours(), "relaxed": ours(relaxed_numerics=True)}
    return {name: float(abs(got - exact).max() / abs(exact).max()) for name, got in results.items()}


if __name__ == "__main__":
    rows = [{"model": network.name, **errors(network)} for network in from_folder(Path(sys.argv[1]))]
    print(tabulate(rows, "keys", "github", floatfmt=".1e"))
    sys.exit(not rows or not all(row["default"] <= MOST_OVER_PLAIN * row["plain"] for row in rows))
