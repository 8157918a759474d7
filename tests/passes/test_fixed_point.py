import re

import numpy as np
import pytest
from firmware_support import NETWORKS, Quantized, codes, require_target, small_classifier
from support import assert_close, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen.errors import UnsupportedError
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.sizes import linked_sizes
from emx_cgen.runner.toolchain import BuildOptions

INT = "TOSA-1.0+INT"
FLOAT_ROUTINE = re.compile(r"__aeabi_(c?[fd][a-z2]+|\w+2[fd])$|[sd]f[23]$|^(exp|rint|round)f?$")
EVERY_CODE = np.arange(-128, 128, dtype=np.int8)


def assert_integer_only_and_close(q, most_differing=0.002):
    """Nearly every element equals the float reference, and none is more than a step from it."""
    source = re.sub(r"/\*.*?\*/", "", emx_cgen.compile(q.model(), profile=INT).files["model.c"], flags=re.DOTALL)
    assert not re.search(r"\b(float|double)\b", source)
    got, want = run_compiled(q.model(), q.inputs, profile=INT, sanitize=True), run_onnxruntime(q.model(), q.inputs)
    for name, ours, theirs in zip(q.outputs, got, want, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        assert np.abs(ours.astype(int) - theirs).max() <= 1, name
        assert np.mean(ours != theirs) <= most_differing, name
        assert len(np.unique(theirs)) > 2, name


def test_arithmetic_on_every_pair_of_codes():
    q = Quantized()
    a, b = q.input(EVERY_CODE[:, None], 0.0394, -128), q.input(EVERY_CODE.view(np.uint8)[None], 0.1042, 131)
    low, high = q.constant(np.float32(-1.3)), q.constant(np.float32(6))
    q.output(q.op("Relu", q.op("Add", a, b)), 0.0509, -128)
    q.output(q.op("Clip", q.op("Sub", b, a), low, high), 0.0313, 60, np.uint8)
    q.output(q.op("Mul", a, b), 0.713, 3)
    q.output(q.op("Add", q.op("Relu", b), q.op("Neg", a)), 0.0971, 0)
    q.output(q.op("Where", q.constant(EVERY_CODE[:, None] > EVERY_CODE), a, b), 0.117, 9)
    q.output(q.op("Add", a, b), 0.000771, 0, np.int16)
    q.output(q.op("Mul", a, q.op("Sigmoid", b)), 0.0417, -128)
    assert_integer_only_and_close(q)


def test_ties_go_to_even_with_scales_that_are_powers_of_two():
    q = Quantized()
    a, b = q.input(EVERY_CODE[:, None], 0.25, 1), q.input(EVERY_CODE[None], 0.125, -2)
    q.output(q.op("Add", a, b), 0.5, 3)
    q.output(q.op("Add", a, b), 0.125, -1)
    assert_integer_only_and_close(q, 0)


def test_pooling_joining_and_padding():
    q = Quantized()
    x, other = q.input(codes(2, 5, 9, 9), 0.07, 11), q.input(codes(2, 3, 9, 9), 0.031, -40)
    q.output(q.op("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4), 0.0431, 2)
    q.output(q.op("AveragePool", x, kernel_shape=[3, 2], pads=[1] * 4, count_include_pad=1), 0.0431, 2)
    q.output(q.op("MaxPool", x, kernel_shape=[2, 3], pads=[1] * 4), 0.0531, -20)
    q.output(q.op("GlobalAveragePool", q.op("Relu", x)), 0.0171, -128)
    q.output(q.op("Concat", x, other, axis=1), 0.0613, 0)
    q.output(q.op("Pad", x, q.constant([0, 0, 1, 2, 0, 0, 2, 1]), q.constant(np.float32(1.5))), 0.0813, 0)
    assert_integer_only_and_close(q)


@pytest.mark.parametrize("scale", [0.004, 0.14, 3.0])
def test_softmax(scale):
    q = Quantized()
    x = q.input(codes(40, 12, 9), scale, 14)
    q.output(q.op("Softmax", x), 1 / 256, -128)
    q.output(q.op("Softmax", x, axis=1), 1 / 255, 0, np.uint8)
    q.output(q.op("Softmax", q.input(codes(3, 1000), scale, 0)), 1 / 2**15, 0, np.uint16)
    assert_integer_only_and_close(q)


def test_requantisation_of_channels_whose_scales_are_far_apart():
    q = Quantized()
    x, scales = q.input(codes(200, 64), 0.05, -128), np.float32([1e-9, 3e-6, 2e-4, 1e-3, 0.03, -2e-3])
    w = q.op("DequantizeLinear", q.constant(codes(64, 6)), q.constant(scales), axis=1)
    q.output(q.op("Add", q.op("MatMul", x, w), q.constant(np.float32([2.2, -3.1, 0, 0.4, 9e4, 1]))), 0.171, 5)
    assert_integer_only_and_close(q)


def test_activations_become_tables_on_hosts_too():
    q = Quantized()
    x = q.input(EVERY_CODE, 0.047, 9)
    q.output(q.op("Tanh", x), 1 / 128, 0)
    q.output(q.op("Mul", x, q.requantize(q.op("Sigmoid", x), 1 / 256, -128)), 0.023, -110)
    q.output(q.op("Relu", x), 0.047, 9)
    source = emx_cgen.compile(q.model()).files["model.c"]
    assert source.count("[256] MODEL_WEIGHTS_SECTION") == 2
    assert "tanhf" not in source
    assert_integer_only_and_close(q, 0)


def test_what_has_no_accurate_integer_form_is_refused():
    q = Quantized()
    q.output(q.op("Div", q.input(codes(9), 0.1, 0), q.input(codes(9, seed=1), 0.2, 0)), 0.05, 0)
    q.output(q.op("Mul", *(q.input(codes(9, dtype=np.int16, seed=seed), 0.1, 77) for seed in (0, 1))), 0.01, 0)
    with pytest.raises(UnsupportedError, match=r"(?s)Div 'div2'.*needs \+FP.*Mul 'mul6'"):
        emx_cgen.compile(q.model(), profile=INT)


def float_routines(compilation):
    symbols = linked_sizes(compilation.program, compilation.target, BuildOptions()).symbols
    return [symbol for symbol in symbols if FLOAT_ROUTINE.search(symbol)]


def test_a_network_links_on_cortex_m0_without_a_float_routine():
    require_target("cortex-m0")
    q = small_classifier()
    assert float_routines(emx_cgen.compile(q.model(), target="cortex-m0", profile=INT)) == []
    assert "__aeabi_fmul" in float_routines(emx_cgen.compile(q.model(), target="cortex-m0", optimize=False))
    got = run_compiled(q.model(), q.inputs, target="cortex-m0", profile=INT)
    assert_close(got, run_onnxruntime(q.model(), q.inputs), 0, 1)


@pytest.mark.parametrize("name", NETWORKS)
def test_whole_networks_are_integer_only_on_cortex_m0(name):
    require_target("cortex-m0")
    q = NETWORKS[name]()
    compilation = emx_cgen.compile(q.model(), target="cortex-m0", profile=INT)
    assert float_routines(compilation) == []
    got = Executable(compilation.program, compilation.target, BuildOptions()).run(list(q.inputs.values()))
    assert_close(got, run_onnxruntime(q.model(), q.inputs), 0, 1)


def test_constants_on_the_left_and_scales_for_each_channel_after_a_clip():
    q = Quantized()
    x = q.input(np.stack([EVERY_CODE] * 3, 1), 0.0394, 3)
    other = q.input(codes(256, 3), 0.021, -7)
    scales = q.constant(np.float32([0.5, -1.25, 2]))
    q.output(q.op("Mul", scales, q.op("Relu", q.op("Add", x, other))), 0.0917, 0)
    q.output(q.op("Max", q.constant(np.float32(-0.4)), q.op("Sub", x, other)), 0.0509, -100)
    assert_integer_only_and_close(q, 0.01)
