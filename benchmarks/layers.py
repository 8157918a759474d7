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

_SAME = "pads=[1,1,1,1]"
_IMAGE, _TOKENS = {"x": [1, 64, 112, 112]}, {"x": [1, 256, 768]}


def numbers(**values: float) -> str:
    return " ".join(f"{name} = Constant<value=float{{{value}}}>()" for name, value in values.items())


def integers(**values: list[int]) -> str:
    return " ".join(f"{name} = Constant<value_ints={value}>()" for name, value in values.items())


# The kinds of layer that were once far slower than a peer.
CLIFFS = {
    "spelled_mish": ("s = Softplus(x) t = Tanh(s) y = Mul(x, t)", _IMAGE, {}),
    "spelled_tanh_gelu": (
        numbers(three=3, a=0.044715, b=0.7978846, one=1, half=0.5)
        + " p = Pow(x, three) q = Mul(p, a) r = Add(x, q) s = Mul(r, b) t = Tanh(s) u = Add(t, one) h = Mul(x, half)"
        + " y = Mul(h, u)",
        _TOKENS,
        {},
    ),
    "spelled_softplus": (numbers(one=1) + " e = Exp(x) s = Add(e, one) y = Log(s)", _IMAGE, {}),
    "spelled_snake": ("m = Mul(x, a) s = Sin(m) p = Mul(s, s) y = Add(x, p)", {"x": [1, 128, 4000]}, {"a": [128, 1]}),
    "max_pool_3_stride_2": (f"y = MaxPool<kernel_shape=[3,3], strides=[2,2], {_SAME}>(x)", _IMAGE, {}),
    "max_pool_2_stride_2": ("y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", {"x": [1, 16, 320, 320]}, {}),
    "average_pool_3_stride_2": (f"y = AveragePool<kernel_shape=[3,3], strides=[2,2], {_SAME}>(x)", _IMAGE, {}),
    "conv_transpose_one_output": conv([1, 16, 160, 160], [16, 1, 2, 2], "strides=[2,2]", "ConvTranspose"),
    "conv_transpose_1d_one_output": conv([1, 512, 1000], [512, 1, 16], "strides=[8]", "ConvTranspose"),
    "conv_transpose_3x3_two_outputs": conv(
        [1, 32, 128, 128], [32, 2, 3, 3], f"strides=[2,2], {_SAME}, output_padding=[1,1]", "ConvTranspose"
    ),
    "conv_groups_of_16": conv([1, 160, 28, 28], [160, 16, 3, 3], f"{_SAME}, group=10"),
    "conv_groups_of_8": conv([1, 104, 28, 28], [104, 8, 3, 3], f"{_SAME}, group=13"),
}

# Layers of other families of networks, which are named first.
FURTHER = {
    "yolo_focus": (
        "s = SpaceToDepth<blocksize=2>(x) y = Conv<pads=[1,1,1,1]>(s, w)",
        {"x": [1, 3, 256, 256]},
        {"w": [32, 12, 3, 3]},
    ),
    "yolo_box_bins": (
        "t = Transpose<perm=[0,2,1,3]>(x) s = Softmax<axis=1>(t) y = Conv(s, w)",
        {"x": [1, 4, 16, 8400]},
        {"w": [1, 16, 1, 1]},
    ),
    "yolo_upsample_concat": (
        's = Constant<value=float[4]{1,1,2,2}>() r = Resize(x, "", s) y = Concat<axis=1>(r, z)',
        {"x": [1, 128, 40, 40], "z": [1, 64, 80, 80]},
        {},
    ),
    "deeplab_dilated": conv([1, 128, 33, 33], [128, 128, 3, 3], "dilations=[6,6], pads=[6,6,6,6]"),
    "deeplab_arg_max": ("i = ArgMax<axis=1>(x) y = Cast<to=1>(i)", {"x": [1, 21, 256, 256]}, {}),
    "espcn_pixel_shuffle": ('y = DepthToSpace<blocksize=3, mode="CRD">(x)', {"x": [1, 27, 128, 128]}, {}),
    "shufflenet_shuffle": (
        integers(a=[1, 2, 58, 28, 28], b=[1, 116, 28, 28])
        + " r = Reshape(x, a) t = Transpose<perm=[0,2,1,3,4]>(r) s = Reshape(t, b) y = Conv(s, w)",
        {"x": [1, 116, 28, 28]},
        {"w": [58, 116, 1, 1]},
    ),
    "efficientnet_squeeze": (
        "g = GlobalAveragePool(x) a = Conv(g, v) r = Relu(a) b = Conv(r, w) s = Sigmoid(b) y = Mul(x, s)",
        {"x": [1, 240, 28, 28]},
        {"v": [10, 240, 1, 1], "w": [240, 10, 1, 1]},
    ),
    "efficientnet_depthwise_5": conv([1, 144, 56, 56], [144, 1, 5, 5], "strides=[2,2], pads=[2,2,2,2], group=144"),
    "replknet_depthwise_13": conv([1, 128, 28, 28], [128, 1, 13, 13], "pads=[6,6,6,6], group=128"),
    "inception_1x7": conv([1, 128, 17, 17], [192, 128, 1, 7], "pads=[0,3,0,3]"),
    "alexnet_lrn": ("y = LRN<size=5>(x)", {"x": [1, 96, 55, 55]}, {}),
    "vit_patches": conv([1, 3, 224, 224], [192, 3, 16, 16], "strides=[16,16]"),
    "cbam_spatial_gate": (
        "a = ReduceMean<axes=[1]>(x) m = ReduceMax<axes=[1]>(x) c = Concat<axis=1>(a, m) g = Conv<pads=[3,3,3,3]>(c, w)"
        " s = Sigmoid(g) y = Mul(x, s)",
        {"x": [1, 128, 56, 56]},
        {"w": [1, 2, 7, 7]},
    ),
    "style_reflect_pad": (
        integers(p=[0, 0, 1, 1, 0, 0, 1, 1]) + ' r = Pad<mode="reflect">(x, p) y = Conv(r, w)',
        {"x": [1, 32, 64, 64]},
        {"w": [32, 32, 3, 3]},
    ),
    "arcface_prelu": ("y = PRelu(x, w)", _IMAGE, {"w": [64, 1, 1]}),
    "superpoint_normalise": ("y = LpNormalization<axis=1>(x)", {"x": [1, 256, 60, 80]}, {}),
    "raft_grid_sample": ("y = GridSample(x, g)", {"x": [1, 32, 64, 64], "g": [1, 64, 64, 2]}, {}),
    "midas_resize_cubic": (
        's = Constant<value=float[4]{1,1,2,2}>() y = Resize<mode="cubic">(x, "", s)',
        {"x": [1, 8, 96, 96]},
        {},
    ),
    "pointnet_max": ("c = Conv(x, w) y = ReduceMax<axes=[2]>(c)", {"x": [1, 64, 1024]}, {"w": [256, 64, 1]}),
    "c3d_max_pool": ("y = MaxPool<kernel_shape=[2,2,2], strides=[2,2,2]>(x)", {"x": [1, 32, 8, 56, 56]}, {}),
    "wavenet_gate": (
        "c = Conv<dilations=[8], pads=[16,0]>(x, w) a, b = Split<axis=1>(c) t = Tanh(a) s = Sigmoid(b) y = Mul(t, s)",
        {"x": [1, 32, 4000]},
        {"w": [64, 32, 3]},
    ),
    "hifigan_residual": (
        "l = LeakyRelu<alpha=0.1>(x) c = Conv<dilations=[3], pads=[9,9]>(l, w) y = Add(x, c)",
        {"x": [1, 32, 8000]},
        {"w": [32, 32, 7]},
    ),
    "conformer_glu": ("a, b = Split<axis=2>(x) s = Sigmoid(b) y = Mul(a, s)", {"x": [1, 500, 512]}, {}),
    "rnnoise_gru": ("y = GRU<hidden_size=96>(x, w, r)", {"x": [200, 1, 42]}, {"w": [1, 288, 42], "r": [1, 288, 96]}),
    "crnn_log_softmax": ("y = LogSoftmax<axis=2>(x)", {"x": [80, 1, 6625]}, {}),
    "t5_rms_norm": (
        numbers(two=2, e=0.000001)
        + " p = Pow(x, two) m = ReduceMean<axes=[-1]>(p) a = Add(m, e) s = Sqrt(a) d = Div(x, s) y = Mul(d, w)",
        _TOKENS,
        {"w": [768]},
    ),
    "mixer_token_mixing": (
        "t = Transpose<perm=[0,2,1]>(x) p = MatMul(t, w) y = Transpose<perm=[0,2,1]>(p)",
        {"x": [1, 196, 256]},
        {"w": [196, 196]},
    ),
    "dlrm_interaction": ("t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t)", {"x": [128, 27, 16]}, {}),
    "performer_prefix_sum": ("a = Constant<value=int64{1}>() y = CumSum(x, a)", _TOKENS, {}),
}
ALL = LAYERS | CLIFFS | FURTHER


def layer(name: str) -> Network:
    nodes, inputs, weights = ALL[name]
    random = np.random.default_rng(5)
    ports = ", ".join(f"float{shape} {port}" for port, shape in inputs.items())
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g ({ports}) => (y) {{ {nodes} }}')
    for weight, shape in weights.items():
        values = random.standard_normal(shape, np.float32) / 20
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, weight))
    feeds = [random.standard_normal(shape, np.float32) / 2 for shape in inputs.values()]
    return Network(name, onnx.shape_inference.infer_shapes(model), feeds, tolerance=Tolerance(2e-3, 2e-3))
