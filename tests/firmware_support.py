"""Quantised models built in code, and skipping what needs a toolchain that is not installed."""

import numpy as np
import pytest
from onnx import helper
from support import make_model

from emx_cgen.errors import MissingDependencyError
from emx_cgen.runner.toolchain import BuildOptions, find_toolchain
from emx_cgen.targets import find_target


def require_target(name):
    try:
        find_toolchain(find_target(name), BuildOptions()).machine.require_emulator()
    except MissingDependencyError as error:
        pytest.skip(str(error))


def codes(*shape, dtype=np.int8, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape).astype(dtype)


class Quantized:
    """Builds a QDQ graph. Each method returns the name of its result."""

    def __init__(self):
        self.nodes, self.inputs, self.weights, self.outputs = [], {}, {}, []

    def constant(self, value):
        self.weights[name := f"c{len(self.weights)}"] = np.asarray(value)
        return name

    def op(self, op_type, *inputs, **attributes):
        name = f"{op_type.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def raw(self, values):
        self.inputs[name := f"x{len(self.inputs)}"] = values
        return name

    def input(self, values, scale, zero):
        return self.op("DequantizeLinear", self.raw(values), *self._parameters(scale, values.dtype.type(zero)))

    def weight(self, *shape, scale=0.003):
        scales = (scale * np.linspace(0.5, 1.5, shape[0])).astype(np.float32)
        return self.op("DequantizeLinear", self.constant(codes(*shape)), self.constant(scales), axis=0)

    def bias(self, count):
        return self.constant(np.linspace(-0.7, 0.9, count, dtype=np.float32))

    def requantize(self, value, scale, zero):
        parameters = self._parameters(scale, np.int8(zero))
        return self.op("DequantizeLinear", self.op("QuantizeLinear", value, *parameters), *parameters)

    def output(self, value, scale, zero, dtype=np.int8):
        self.outputs.append(self.op("QuantizeLinear", value, *self._parameters(scale, dtype(zero))))

    def _parameters(self, scale, zero):
        return self.constant(np.float32(scale)), self.constant(zero)

    def model(self, **keywords):
        return make_model(self.nodes, self.inputs, self.outputs, self.weights, **keywords)


def small_classifier():
    q = Quantized()
    x = q.input(codes(1, 3, 12, 12), 0.02, -3)
    first = q.requantize(q.op("Relu", q.op("Conv", x, q.weight(16, 3, 3, 3), q.bias(16), pads=[1] * 4)), 0.02, -128)
    spread = q.requantize(q.op("Conv", first, q.weight(16, 1, 3, 3), q.bias(16), pads=[1] * 4, group=16), 0.03, 5)
    mixed = q.requantize(q.op("Conv", spread, q.weight(16, 16, 1, 1), q.bias(16)), 0.04, -7)
    joined = q.requantize(q.op("Relu", q.op("Add", first, mixed)), 0.03, -128)
    pooled = q.op("Flatten", q.requantize(q.op("GlobalAveragePool", joined), 0.011, -128))
    scores = q.requantize(q.op("Gemm", pooled, q.weight(5, 16), q.bias(5), transB=1), 0.03, 2)
    q.output(q.op("Softmax", scores), 1 / 256, -128)
    return q


def _convolved(q, x, features, channels, size, **attributes):
    weight = q.weight(features, channels, size, size, scale=0.01 / size / channels**0.5)
    total = q.op("Conv", x, weight, q.bias(features), pads=[size // 2] * 4, **attributes)
    return q.requantize(q.op("Relu", total), 0.02, -128)


def _classified(q, x, channels):
    pooled = q.op("Flatten", q.requantize(q.op("GlobalAveragePool", x), 0.011, -128))
    q.output(q.op("Gemm", pooled, q.weight(12, channels, scale=0.001), q.bias(12), transB=1), 0.03, 2)
    return q


def separable_network():
    """Depthwise and pointwise layers, as keyword spotting and visual wake words have."""
    q = Quantized()
    x = _convolved(q, q.input(codes(1, 1, 48, 10), 0.02, -3), 64, 1, 5, strides=[2, 2])
    for _ in range(2):
        x = _convolved(q, _convolved(q, x, 64, 1, 3, group=64), 64, 64, 1)
    return _classified(q, x, 64)


def residual_network():
    q = Quantized()
    x = _convolved(q, q.input(codes(1, 3, 32, 32), 0.02, -3), 16, 3, 3)
    x = q.requantize(q.op("Add", x, _convolved(q, _convolved(q, x, 16, 16, 3), 16, 16, 3)), 0.03, -128)
    return _classified(q, _convolved(q, x, 32, 16, 3, strides=[2, 2]), 32)


def dense_network():
    """An autoencoder with a narrow middle, as anomaly detection has."""
    q = Quantized()
    x = q.input(codes(1, 320), 0.02, -3)
    for inputs, outputs in ((320, 128), (128, 8), (8, 128)):
        total = q.op("Gemm", x, q.weight(outputs, inputs, scale=0.01 / inputs**0.5), q.bias(outputs), transB=1)
        x = q.requantize(q.op("Relu", total), 0.02, -128)
    q.output(q.op("Gemm", x, q.weight(320, 128, scale=0.001), q.bias(320), transB=1), 0.03, 2)
    return q


NETWORKS = {"separable": separable_network, "residual": residual_network, "dense": dense_network}
