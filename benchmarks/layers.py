"""Single layers in shapes that real networks have. A slow path shows here undiluted."""

from __future__ import annotations

import numpy as np
import onnx
from networks import Network

from emx_cgen.comparing.compare import Tolerance


def conv(x: list[int], w: list[int], attributes: str = "", op: str = "Conv") -> tuple[str, dict, dict]:
    return f"y = {op}{f'<{attributes}>' if attributes else ''}(x, w)", {"x": x}, {"w": w}


# The nodes, and the shapes of the inputs and of the weights.
LAYERS = {
    "conv_last_axis_1": conv([1, 256, 512, 1], [512, 256, 5, 1]),
    "conv_last_axis_3": conv([1, 64, 400, 3], [64, 64, 3, 3], "pads=[1,0,1,0]"),
    "conv_7x7_pixels": conv([1, 512, 7, 7], [512, 512, 3, 3], "pads=[1,1,1,1]"),
    "conv_5x5_one_output": conv([1, 64, 132, 64], [1, 64, 5, 5], "pads=[2,2,2,2]"),
    "conv_5x5_eight_outputs": conv([1, 8, 132, 128], [8, 8, 5, 5], "pads=[2,2,2,2]"),
    "conv_one_input": conv([1, 1, 112, 112], [32, 1, 5, 5]),
    "conv_1d_filter_bank": conv([1, 1, 32000], [514, 1, 512], "strides=[128]"),
    "conv_3d": conv([1, 16, 16, 28, 28], [32, 16, 3, 3, 3], "pads=[1,1,1,1,1,1]"),
    "conv_groups_of_4": conv([1, 128, 56, 56], [128, 4, 3, 3], "pads=[1,1,1,1], group=32"),
    "depthwise_multiplier_2": conv([1, 32, 56, 56], [64, 1, 3, 3], "pads=[1,1,1,1], group=32"),
    "depthwise_1d_31": conv([1, 256, 1000], [256, 1, 31], "pads=[15,15], group=256"),
    "conv_transpose_1d": conv([1, 256, 200], [256, 128, 16], "strides=[8], pads=[4,4]", "ConvTranspose"),
    "conv_transpose_rgb": conv([1, 64, 64, 64], [64, 3, 4, 4], "strides=[2,2], pads=[1,1,1,1]", "ConvTranspose"),
    "matmul_deep": ("y = MatMul(x, w)", {"x": [256, 8192]}, {"w": [8192, 256]}),
    "matmul_1024": ("y = MatMul(x, w)", {"x": [1024, 1024]}, {"w": [1024, 1024]}),
    "matmul_two_columns": ("y = MatMul(x, w)", {"x": [4096, 512]}, {"w": [512, 2]}),
    "matmul_weights_on_the_left": ("y = MatMul(w, x)", {"x": [1024, 4]}, {"w": [2048, 1024]}),
    "matmul_of_constants": ("c = MatMul(v, w) y = Add(x, c)", {"x": [512, 256]}, {"v": [512, 256], "w": [256, 256]}),
    "one_query_many_keys": (
        "t = Transpose<perm=[0,2,1]>(k) y = MatMul(q, t)",
        {"q": [6, 1, 64], "k": [6, 1500, 64]},
        {},
    ),
    "attention_1024": (
        "t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)",
        {name: [4, 1024, 64] for name in "qkv"},
        {},
    ),
    "softmax_over_channels": ("y = Softmax<axis=1>(x)", {"x": [1, 21, 128, 128]}, {}),
    "instance_norm": ("y = InstanceNormalization(x, g, b)", {"x": [1, 64, 112, 112]}, {"g": [64], "b": [64]}),
    "transpose": ("y = Transpose(x)", {"x": [1024, 1024]}, {}),
    "log_and_power": ("a = Abs(x) l = Log(a) p = Pow(a, e) y = Add(l, p)", {"x": [256, 1024], "e": [1024]}, {}),
    "sine_and_cosine": ("s = Sin(x) c = Cos(x) y = Mul(s, c)", {"x": [256, 1024]}, {}),
    "softplus": ("y = Softplus(x)", {"x": [256, 1024]}, {}),
    "max_pool_13": ("y = MaxPool<kernel_shape=[13,13], pads=[6,6,6,6]>(x)", {"x": [1, 256, 20, 20]}, {}),
    "average_pool": ("y = AveragePool<kernel_shape=[4,4], strides=[4,4]>(x)", {"x": [1, 32, 108, 108]}, {}),
    "resize_linear": (
        's = Constant<value=float[4]{1,1,4,4}>() y = Resize<mode="linear">(x, "", s)',
        {"x": [1, 21, 64, 64]},
        {},
    ),
    "top_k": ("k = Constant<value=int64[1]{100}>() y, i = TopK(x, k)", {"x": [4, 25200]}, {}),
    "lstm_batch_1": (
        "y = LSTM<hidden_size=256>(x, w, r)",
        {"x": [200, 1, 256]},
        {"w": [1, 1024, 256], "r": [1, 1024, 256]},
    ),
    "float16_casts": ("h = Cast<to=10>(x) n = Mul(h, h) y = Cast<to=1>(n)", {"x": [512, 1024]}, {}),
}


def layer(name: str) -> Network:
    nodes, inputs, weights = LAYERS[name]
    random = np.random.default_rng(5)
    ports = ", ".join(f"float{shape} {port}" for port, shape in inputs.items())
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g ({ports}) => (y) {{ {nodes} }}')
    for weight, shape in weights.items():
        values = random.standard_normal(shape, np.float32) / 20
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, weight))
    feeds = [random.standard_normal(shape, np.float32) / 2 for shape in inputs.values()]
    return Network(name, onnx.shape_inference.infer_shapes(model), feeds, tolerance=Tolerance(2e-3, 2e-3))
