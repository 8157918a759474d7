"""A few whole C files, kept for reading. EMX_CGEN_BLESS=1 rewrites them; read the diff afterwards."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import parse_model

import emx_cgen

FOLDER = Path(__file__).parent / "golden"


def ramp(dtype, *shape):
    values = np.arange(np.prod(shape)).reshape(shape) % 7 - 3
    return (values / 4 if dtype is np.float32 else values).astype(dtype)


MODELS = {
    "classifier": (
        """g (float[1,16] features) => (float[1,8] probabilities) {
            [dense] logits = Gemm(features, weights, bias)
            [softmax] probabilities = Softmax(logits) }""",
        {"weights": ramp(np.float32, 16, 8), "bias": ramp(np.float32, 8)},
        {},
    ),
    "quantized_conv": (
        """g (int8[1,4,4,4] image) => (int8[1,4,4,8] features) {
            [to_nchw] planes = Transpose<perm=[0,3,1,2]>(image)
            [real_image] x = DequantizeLinear(planes, scale, zero)
            [real_filter] w = DequantizeLinear(filter, scale)
            [conv] sums = Conv<pads=[1,1,1,1]>(x, w)
            [relu] active = Relu(sums)
            [requantize] codes = QuantizeLinear(active, scale, zero)
            [to_nhwc] features = Transpose<perm=[0,2,3,1]>(codes) }""",
        {"filter": ramp(np.int8, 8, 4, 3, 3), "scale": np.float32(0.05), "zero": np.int8(-8)},
        {"target": "x86-64-v3"},
    ),
    "embedding_loop": (
        """g (int64[tokens] ids, int64 rounds) => (float[3] state) {
            [embed] vectors = Gather(table, ids)
            [pool] start = ReduceMean<keepdims=0>(vectors, axes)
            [settle] state = Loop<body = round (int64 i, bool going, float[3] old) => (bool still, float[3] new) {
                still = Identity(going)
                [squash] new = Tanh(old) }>(rounds, "", start) }""",
        {"table": ramp(np.float32, 5, 3), "axes": [0]},
        {},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_c_is_as_recorded(name):
    text, weights, options = MODELS[name]
    source = emx_cgen.compile(parse_model(text, weights=weights), model_name=name, **options).files[f"{name}.c"]
    if os.environ.get("EMX_CGEN_BLESS"):
        (FOLDER / f"{name}.c").write_text(source)
    assert source == (FOLDER / f"{name}.c").read_text()
