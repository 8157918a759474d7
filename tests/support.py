"""Building small models, and holding the compiled C against onnxruntime or a known value."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from emx_cgen import backend
from emx_cgen.comparing.compare import Tolerance, compare


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def make_model(nodes, inputs, outputs=("y",), weights=None, opset=21, dims=None):
    """`inputs` and `weights` map names to arrays. `dims` gives some inputs other shapes, such as ["N", 3]."""
    infos = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(value.dtype), (dims or {}).get(name, value.shape)
        )
        for name, value in inputs.items()
    ]
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", infos, [onnx.ValueInfoProto(name=name) for name in outputs], initializers)
    opsets = {node.domain: 3 if node.domain == "ai.onnx.ml" else 1 for node in nodes} | {"": opset}
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()], ir_version=10)


def parse_model(text, opset=21, weights=None):
    """A graph in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in (weights or {}).items())
    return model


def run_compiled(model, inputs, **options):
    return list(backend.prepare(model, **{"strict_warnings": True, **options}).run(inputs))


def run_onnxruntime(model, inputs):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), settings).run(None, inputs)


def assert_close(got, want, rtol=1e-4, atol=1e-5):
    comparison = compare(got, want, Tolerance(rtol, atol))
    assert comparison.passed, comparison


def assert_matches_onnxruntime(model, inputs, rtol=1e-4, atol=1e-5, **options):
    assert_close(run_compiled(model, inputs, **options), run_onnxruntime(model, inputs), rtol, atol)
