"""Quantised models built in code, and skipping what needs a toolchain that is not installed."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import make_model

import emx_cgen
from emx_cgen.errors import MissingDependencyError
from emx_cgen.runner.machines import find_tool
from emx_cgen.runner.toolchain import BuildOptions, find_toolchain
from emx_cgen.targets import find_target

MODELS = Path(os.environ.get("EMX_CGEN_MODELS") or Path(__file__).parents[2] / "shared" / "models")


def require_target(name):
    try:
        machine = find_toolchain(find_target(name), BuildOptions()).machine
        if machine.emulator:
            find_tool(machine.emulator.command[0], machine.emulator.package)
    except MissingDependencyError as error:
        pytest.skip(str(error))


def codes(*shape, dtype=np.int8, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape).astype(dtype)


def compile_folder(name, **options):
    """A model of the folder that $EMX_CGEN_MODELS names, and its data sets."""
    folder = MODELS / name
    if not folder.is_dir():
        pytest.skip(f"{name} is not in $EMX_CGEN_MODELS")
    pins = json.loads((folder / "data.json").read_text()).get("pin", [])
    return emx_cgen.compile(folder / "model.onnx", input_dims=pins, **options), sorted(folder.glob("test_data_set_*"))


def tensor_in(data_set, name):
    return numpy_helper.to_array(onnx.load_tensor(data_set / f"{name}_0.pb"))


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
