"""Layers with compact weights, beside the same layers in float32: python benchmarks/compact_weights.py

Times are the median CPU time of the thread, on `native`. The forms take turns.
"""

import statistics
import time

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper, numpy_helper
from tabulate import tabulate

import emx_cgen

# The operator, and the shapes of the input and of the weights.
LAYERS = {
    "1 x 2048 by 2048 x 6144": ("MatMul", (1, 2048), (2048, 6144)),
    "128 x 768 by 768 x 768": ("MatMul", (128, 768), (768, 768)),
    "Conv 1 x 1, 64 to 192 at 56 x 56": ("Conv", (1, 64, 56, 56), (192, 64, 1, 1)),
    "Conv 3 x 3, 96 to 96 at 28 x 28": ("Conv", (1, 96, 28, 28), (96, 96, 3, 3)),
}
FORMS = {
    "float32": np.float32,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "int8": np.int8,
    "int4": ml_dtypes.int4,
}
ROUNDS = 30


def layer(op, input_shape, shape, dtype):
    """Integers have a scale for each channel, or for each block of 32 in a 4-bit matrix."""
    random = np.random.default_rng(0)
    weights = {"stored": random.integers(-8, 8, shape, np.int8).astype(dtype)}
    decode = helper.make_node("Cast", ["stored"], ["w"], to=TensorProto.FLOAT)
    if dtype in (np.int8, ml_dtypes.int4):
        block = 32 if op == "MatMul" and dtype is not np.int8 else 0
        axis = int(op == "MatMul" and not block)
        weights["scales"] = random.random((shape[0] // block, shape[1]) if block else shape[axis], np.float32)
        decode = helper.make_node("DequantizeLinear", list(weights), ["w"], axis=axis, block_size=block)
    x, y = helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape), helper.make_empty_tensor_value_info("y")
    initializers = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = helper.make_graph([decode, helper.make_node(op, ["x", "w"], ["y"])], "layer", [x], [y], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def row(op, input_shape, shape):
    x = np.random.default_rng(1).random(input_shape, np.float32)
    seconds = {emx_cgen.load(layer(op, input_shape, shape, dtype)): [] for dtype in FORMS.values()}
    for _ in range(ROUNDS):
        for session, own in seconds.items():
            start = time.thread_time()
            session.run([x])
            own.append(time.thread_time() - start)
    plain, *compact = map(statistics.median, seconds.values())
    return [plain * 1e3, *(own / plain for own in compact)]


if __name__ == "__main__":
    headers = ["Layer", "float32, ms", *(f"{form}, ×" for form in list(FORMS)[1:])]
    print(tabulate([[name, *row(*shapes)] for name, shapes in LAYERS.items()], headers, "github", floatfmt=".2f"))
