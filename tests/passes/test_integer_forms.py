"""ConvTranspose, Resize and PRelu between quantised tensors need no floats."""

import numpy as np
import pytest
from firmware_support import Quantized, codes, require_target
from support import assert_close, run_compiled, run_onnxruntime

import emx_cgen


def transposed(q, x, size, group=1, **attributes):
    scales = q.constant(np.linspace(0.001, 0.002, 5, dtype=np.float32))
    w = q.op("DequantizeLinear", q.constant(codes(6, 5, size, size)), scales, axis=1)
    return q.op("Relu", q.op("ConvTranspose", x, w, q.bias(5 * group), group=group, **attributes))


def resized(q, x, factor, **attributes):
    return q.op("Resize", x, "", q.constant(np.array([1, 1, factor, factor], np.float32)), **attributes)


def prelu(q, x, channels=6):
    return q.op("PRelu", x, q.constant(np.linspace(-0.5, 1.5, channels, dtype=np.float32).reshape(-1, 1, 1)))


LAYERS = {
    "transposed 4 by 2": lambda q, x: transposed(q, x, 4, strides=[2, 2], pads=[1] * 4),
    "transposed 3 by 2": lambda q, x: transposed(q, x, 3, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
    "transposed with gaps": lambda q, x: transposed(q, x, 2, strides=[3, 2], dilations=[1, 3]),
    "transposed in groups": lambda q, x: transposed(q, x, 2, group=2, strides=[2, 2]),
    "nearest": lambda q, x: resized(q, x, 1.5),
    "linear": lambda q, x: resized(q, x, 2, mode="linear"),
    "linear to the corners": lambda q, x: resized(
        q, x, 1.7, mode="linear", coordinate_transformation_mode="align_corners"
    ),
    "cubic": lambda q, x: resized(q, x, 2, mode="cubic"),
    "prelu": prelu,
    "prelu of a sum": lambda q, x: prelu(q, q.op("Conv", x, q.weight(8, 6, 1, 1), q.bias(8)), 8),
}


def network(*names, scale=0.02):
    q = Quantized()
    x = q.input(codes(1, 6, 5, 4), scale, -3)
    for name in names:
        q.output(LAYERS[name](q, x), 0.023, -20)
    return q


def assert_within_a_step(got, want):
    assert_close(got, want, 0, 1)
    assert all((ours != theirs).mean() < 0.01 for ours, theirs in zip(got, want))


@pytest.mark.parametrize("name", LAYERS)
def test_under_the_integer_profile(name):
    q = network(name)
    got = run_compiled(q.model(), q.inputs, target="generic", profile="TOSA-1.0+INT")
    assert_within_a_step(got, run_onnxruntime(q.model(), q.inputs))


def test_prelu_after_a_negative_scale():
    q = network("prelu", scale=-0.02)
    got = run_compiled(q.model(), q.inputs, target="generic", profile="TOSA-1.0+INT")
    assert_within_a_step(got, run_onnxruntime(q.model(), q.inputs))


def test_a_microcontroller_needs_no_profile_for_that():
    assert "float" not in emx_cgen.compile(network(*LAYERS).model(), target="cortex-m0").program.code


@pytest.mark.slow
def test_in_vectors():
    require_target("cortex-m55")
    q = network(*LAYERS)
    assert_within_a_step(run_compiled(q.model(), q.inputs, target="cortex-m55"), run_onnxruntime(q.model(), q.inputs))
