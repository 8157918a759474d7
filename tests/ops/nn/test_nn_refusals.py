"""Malformed nodes are refused, and values out of range give a status."""

import numpy as np
import pytest
from nn_support import case, f32, i64, model_of, results_of
from support import floats

import emx_cgen
from emx_cgen.errors import InvalidModelError, StatusError
from emx_cgen.ir import Status

IMAGE = floats(1, 2, 4, 4)
RNN = floats(3, 1, 2), floats(1, 2, 2), floats(1, 2, 2)
MALFORMED = {
    "kernel_shape": case("MaxPool", IMAGE, kernel_shape=[2]),
    "strides": case("AveragePool", IMAGE, kernel_shape=[2, 2], strides=[0, 1]),
    "the variance": case("BatchNormalization", IMAGE, *[floats(2)] * 3, floats(3)),
    "3 groups": case("GroupNormalization", IMAGE, floats(2), floats(2), num_groups=3),
    "larger than the output": case("ConvTranspose", IMAGE, floats(2, 1, 1, 1), pads=[3, 0, 3, 0]),
    "either scales or sizes": case("Resize", IMAGE, None, f32(1, 2)),
    "not a positive number": case("Resize", IMAGE, None, f32(1, 1, np.nan, 1)),
    "an activation": case("RNN", *RNN, activations=["Cosine"]),
    "extents of W": case("GRU", *RNN),
    "heads must be stated": case("Attention", *RNN),
    "not a term": case("Einsum", IMAGE, equation="a..b"),
    "repeats a label": case("Einsum", IMAGE, equation="abcd->aa"),
    "k must be": case("TopK", IMAGE, i64(5), outputs=2),
    "number of blocks": case("Col2Im", floats(1, 4, 5), i64(3, 3), i64(2, 2)),
    "the updates": case("ScatterND", IMAGE, i64([0]), f32(1)),
    "names 1 axes": case("Squeeze", np.float32(1), i64(0)),
    "cannot take the shape": case("Reshape", IMAGE, i64(-1, *[2**40] * 3)),
    "num_heads": case("Attention", floats(1, 2, 3), floats(3, 6), domain="com.microsoft"),
}
OUT_OF_RANGE = [
    (case("ScatterElements", f32(1, 2), i64(2), f32(0)), Status.INDEX_OUT_OF_RANGE),
    (case("MaxUnpool", f32([[1]]), i64([[-1]]), kernel_shape=[2]), Status.INDEX_OUT_OF_RANGE),
    (case("TensorScatter", floats(1, 3, 1), floats(1, 2, 1), i64(2)), Status.INDEX_OUT_OF_RANGE),
    (case("RoiAlign", IMAGE, f32([0, 0, 1, 1]), i64(1)), Status.INDEX_OUT_OF_RANGE),
    (case("RoiAlign", IMAGE, f32([0, 0, 1e30, 1]), i64(0)), Status.INVALID_VALUE),
    (case("Compress", f32(1), np.array([False, True])), Status.INDEX_OUT_OF_RANGE),
    (case("RNN", *RNN, None, np.int32([4])), Status.INVALID_VALUE),
]


@pytest.mark.parametrize("message", MALFORMED)
def test_a_malformed_node_is_refused(message):
    with pytest.raises(InvalidModelError, match=message):
        emx_cgen.compile(model_of(MALFORMED[message], opset=24)[0])


@pytest.mark.parametrize(("node", "status"), OUT_OF_RANGE, ids=[node[0] for node, _ in OUT_OF_RANGE])
def test_a_value_out_of_range_gives_a_status(node, status):
    with pytest.raises(StatusError) as raised:
        results_of(node, opset=24, fed=5)
    assert raised.value.status == status
