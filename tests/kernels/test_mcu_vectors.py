"""Helium and RISC-V's vectors: float kernels, and epilogues that must have the bits of the scalar ones."""

from dataclasses import replace

import numpy as np
import pytest
from firmware_support import NETWORKS, Quantized, codes, require_target
from support import assert_close, floats, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen.kernels.registry import all_kernels
from emx_cgen.runner import machines
from emx_cgen.runner.counting import count_instructions
from emx_cgen.runner.toolchain import BuildOptions

FLOAT_LAYERS = [
    ((1, 3, 6, 5), (13, 3, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
    ((2, 10, 2, 4), (80, 5, 1, 1), {"group": 2}),
    ((1, 70, 3, 2), (8, 70, 3, 3), {"pads": [1] * 4}),  # a long sum
    ((1, 530, 1), (23, 530, 1), {}),
    ((1, 35, 4, 3), (35, 1, 3, 3), {"group": 35, "pads": [1] * 4}),
    ((1, 6, 9), (6, 1, 4), {"group": 6, "pads": [5, 0], "dilations": [2]}),
    ((1, 32, 3, 3), (32, 1, 2, 2), {"group": 32}),
]


def float_layers(dtype):
    """Each input has a NaN, which the activations must pass on."""
    q = Quantized()
    for position, (x, w, attributes) in enumerate(FLOAT_LAYERS):
        values = floats(*x).astype(dtype)
        values.flat[-1] = np.nan if np.prod(x[2:]) > 6 else 1
        operands = (q.constant((floats(*shape) / 8).astype(dtype)) for shape in (w, w[:1]))
        total = q.op("Conv", q.raw(values), *operands, **attributes)
        bounds = q.constant(dtype(-0.5)), q.constant(dtype(1))
        q.outputs.append(q.op("Clip", total, *bounds) if position % 2 else q.op("Relu", total))
    return q


def epilogues():
    """Each form of requantisation, with channels that do not fill the vectors."""
    q = Quantized()
    x = q.input(codes(1, 18, 4, 5), 0.02, -3)

    def product(scale, bias=1.0, features=18):
        offsets = q.constant(np.linspace(-bias, bias, features, dtype=np.float32))
        return q.op("Conv", x, q.weight(features, 18, 1, 1, scale=scale), offsets)

    first = q.requantize(product(0.003), 1 / 32, -7)
    q.output(q.op("Relu", q.op("Add", q.requantize(product(0.002), 0.03, 9), first)), 0.05, -100)
    q.output(product(0.03), 0.0005, 3, np.int16)  # a shift under 32
    q.output(product(0.003, bias=900, features=39), 0.03, 130, np.uint8)  # offsets of 64 bits
    q.output(q.op("Sigmoid", q.requantize(product(0.004), 0.05, 1)), 1 / 256, -128)

    def channels_last(value):
        return q.op("Transpose", value, perm=[0, 2, 3, 1])

    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}
    q.output(channels_last(q.op("MaxPool", first, **window)), 0.03, 1)
    q.output(channels_last(q.op("AveragePool", first, kernel_shape=[2, 2])), 1 / 32, -7)
    q.output(q.op("GlobalAveragePool", first), 0.01, 4)
    q.output(q.op("Mul", first, q.requantize(product(0.001), 0.02, 0)), 0.1, 0)
    return q


BUILDS = [("cortex-m55", None), ("cortex-m85", "clang-19"), ("rv32-zve32f", None)]


@pytest.mark.slow
@pytest.mark.parametrize(("target", "cc"), BUILDS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float16, 4e-3)])
def test_float_layers(target, cc, dtype, tolerance):
    require_target(target)
    q = float_layers(dtype)
    want = run_compiled(q.model(), q.inputs, optimize=False)
    assert any(np.isnan(values).any() for values in want)
    assert_close(run_compiled(q.model(), q.inputs, target=target, cc=cc), want, tolerance, tolerance)


def test_those_layers_reach_every_float_kernel():
    models = [float_layers(dtype).model() for dtype in (np.float32, np.float16)]
    reports = [emx_cgen.compile(m, target=t).report for m in models for t in ("cortex-m55", "rv32-zve32f")]
    used = {layer.kernel for report in reports for layer in report.layers}
    assert {kernel.name for kernel in all_kernels() if "mcu" in kernel.features and "float" in kernel.name} <= used


def test_reproducible_bits_do_without_them():
    report = emx_cgen.compile(float_layers(np.float32).model(), target="cortex-m55", reproducible=True).report
    assert not any("helium" in layer.kernel for layer in report.layers)


@pytest.mark.slow
@pytest.mark.parametrize(("target", "cc"), BUILDS)
def test_epilogues_have_the_bits_of_the_scalar_ones(target, cc):
    require_target(target)
    q = epilogues()
    want = run_compiled(q.model(), q.inputs, target="cortex-m3")
    assert_close(run_compiled(q.model(), q.inputs, target=target, cc=cc), want, 0, 0)


def test_those_epilogues_reach_each_form():
    code = emx_cgen.compile(epilogues().model(), target="cortex-m55").program.code
    for name in ("multiply_add", "shift_unsigned_by", "load_int64", "look_up_int8", "store_int16", "bit_and"):
        assert f"emx_helium_{name}(" in code


@pytest.mark.slow
@pytest.mark.parametrize("bits", [256, 1024])
def test_longer_vectors_give_the_same_results(bits, monkeypatch):
    require_target("rv32-zve32f")
    usual, cases = machines._FOREIGN["rv32-zve32f"], (epilogues(), float_layers(np.float32))
    want = [run_compiled(q.model(), q.inputs, target="rv32-zve32f") for q in cases]
    command = tuple(word.replace("vlen=128", f"vlen={bits}") for word in usual.emulator.command)
    assert command != usual.emulator.command
    monkeypatch.setitem(
        machines._FOREIGN, usual.name, replace(usual, emulator=replace(usual.emulator, command=command))
    )
    for q, results in zip(cases, want):
        assert_close(run_compiled(q.model(), q.inputs, target="rv32-zve32f"), results, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "name", "most"),
    [("cortex-m55", "separable", 0.5), ("cortex-m55", "dense", 0.26), ("rv32-zve32f", "residual", 0.3)],
)
def test_instructions_for_each_multiplication(target, name, most):
    require_target(target)
    q = NETWORKS[name]()
    compilation = emx_cgen.compile(q.model(), target=target)
    counts = count_instructions(compilation.program, compilation.target, BuildOptions(), list(q.inputs.values()))
    assert_close(counts.outputs, run_onnxruntime(q.model(), q.inputs), 0, 1)
    assert counts.total / compilation.report.macs <= most
