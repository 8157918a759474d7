import numpy as np
import pytest
from firmware_support import Quantized, codes
from support import assert_close, floats, run_compiled, run_onnxruntime

import emx_cgen

SAME = {"pads": [1] * 4}


class Pruned(Quantized):
    """Networks in which three filters of four are zeros, though their biases are not."""

    def __init__(self, is_float):
        super().__init__()
        self.is_float = is_float
        self.x = self.raw(floats(2, 3, 6, 5)) if is_float else self.input(codes(2, 3, 6, 5), 0.02, -3)

    def weights_of(self, *shape, dead=False):
        values = codes(*shape, seed=len(self.nodes))
        values[(np.arange(shape[0]) % 4 != 1) & dead] = 0
        scale = np.float32(0.01 / np.prod(shape[1:]) ** 0.5)
        if self.is_float:
            return self.constant(values * scale)
        return self.op("DequantizeLinear", self.constant(values), self.constant(scale))

    def rounded(self, value):
        return value if self.is_float else self.requantize(value, 0.021, -60)

    def conv(self, x, *shape, dead=False, **attributes):
        total = self.op("Conv", x, self.weights_of(*shape, dead=dead), self.bias(shape[0]), **attributes)
        return self.rounded(self.op("Relu", total))

    def first(self, features=32):
        return self.conv(self.x, features, 3, 1, 1, dead=True)

    def end(self, value):
        self.outputs.append(value)
        return self


def padded_borders(q):
    x = q.conv(q.conv(q.first(), 32, 1, 3, 3, group=32, **SAME), 32, 1, 3, 3, group=32, strides=[2, 1], **SAME)
    return q.end(q.conv(x, 32, 32, 3, 3, pads=[0, 2, 1, 0], dilations=[1, 2]))


def residual(q):
    x = q.first()
    return q.end(q.conv(q.rounded(q.op("Add", x, q.conv(x, 32, 32, 3, 3, dead=True, **SAME))), 32, 32, 1, 1))


def concatenated(q):
    joined = q.rounded(q.op("Concat", q.first(), q.x, q.first(64), axis=1))
    return q.end(q.conv(q.rounded(q.op("AveragePool", joined, kernel_shape=[3, 3], **SAME)), 16, 99, 1, 1))


def flattened(q, order=(0, 1, 2, 3)):
    pooled = q.rounded(q.op("MaxPool", q.first(), kernel_shape=[2, 2], strides=[2, 2]))
    rows = q.op("Flatten", q.op("Transpose", pooled, perm=order))
    hidden = q.rounded(q.op("Gemm", rows, q.weights_of(32, 192, dead=True), q.bias(32), transB=1))
    return q.end(q.rounded(q.op("Gemm", hidden, q.weights_of(5, 32), transB=1)))


def flattened_channels_last(q):
    return flattened(q, (0, 2, 3, 1))


def needed_by_an_output(q):
    x = q.first()
    return q.end(x).end(q.conv(x, 8, 32, 1, 1))


def needed_by_a_softmax(q):
    return q.end(q.conv(q.rounded(q.op("Softmax", q.first(), axis=1)), 8, 32, 1, 1))


def added_to_live_channels(q):
    return q.end(q.conv(q.rounded(q.op("Add", q.first(), q.conv(q.x, 32, 3, 1, 1))), 8, 32, 1, 1))


def reversed_channels(q):
    bounds = (q.constant(np.array([value])) for value in (-1, -99, 1, -1))
    return q.end(q.conv(q.conv(q.op("Slice", q.first(), *bounds), 32, 1, 3, 3, group=32), 8, 32, 1, 1))


SHRINKING = [padded_borders, residual, concatenated, flattened, flattened_channels_last]
STAYING = [needed_by_an_output, needed_by_a_softmax, added_to_live_channels, reversed_channels]


def share_of_work(model, **options):
    kept, whole = (emx_cgen.compile(model, optimize=flag, **options).report.macs for flag in (True, False))
    return kept / whole


@pytest.mark.parametrize("network", SHRINKING + STAYING)
def test_integer_results_keep_their_bits(network, monkeypatch):
    q = network(Pruned(is_float=False))
    model = q.model(dims={"x0": ["N", 3, 6, 5]})
    share = share_of_work(q.model(), reproducible=True)
    assert share < 0.5 if network in SHRINKING else share == 1
    got = run_compiled(model, q.inputs, target="generic", reproducible=True)
    monkeypatch.setattr("emx_cgen.pipeline.remove_dead_channels", lambda *_: None)
    assert_close(got, run_compiled(model, q.inputs, target="generic", reproducible=True), 0, 0)


@pytest.mark.parametrize("network", SHRINKING)
def test_floats_keep_their_values_and_their_nan(network):
    q = network(Pruned(is_float=True))
    assert share_of_work(q.model()) < 0.5
    assert_close(run_compiled(q.model(), q.inputs), run_onnxruntime(q.model(), q.inputs))
    if network is padded_borders:
        q.inputs["x0"][0, 1, 0, 0] = np.nan
        assert_close(run_compiled(q.model(), q.inputs), run_compiled(q.model(), q.inputs, optimize=False))


def test_borders_of_an_image_of_any_size():
    q = padded_borders(Pruned(is_float=True))
    model = q.model(dims={"x0": [2, 3, "H", "W"]})
    assert_close(run_compiled(model, q.inputs, target="generic"), run_onnxruntime(model, q.inputs))


@pytest.mark.parametrize(("is_float", "option"), [(True, "reproducible"), (False, "updatable")])
def test_where_the_weights_must_not_decide(is_float, option):
    assert share_of_work(residual(Pruned(is_float)).model(), **{option: True}) == 1
