"""Models of several independent nodes, so that one build checks many things."""

import numpy as np
from onnx import helper
from support import make_model, run_compiled, run_onnxruntime


class Nodes:
    """Operands are given as arrays. They become inputs, or weights if `folded` or wrapped in `Weight`."""

    def __init__(self, opset=21, folded=False):
        self.opset, self.folded = opset, folded
        self.nodes, self.inputs, self.weights, self.outputs, self.dims = [], {}, {}, [], {}

    def add(self, op_type, *operands, outputs=1, domain="", dims=None, **attributes):
        names = ["" if operand is None else self._name(operand) for operand in operands]
        results = [f"y{len(self.outputs) + n}" for n in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, domain=domain, **attributes))
        self.outputs += results
        if dims:
            self.dims[names[0]] = dims
        return self

    def _name(self, operand):
        name = f"x{len(self.inputs) + len(self.weights)}"
        if isinstance(operand, Weight):
            self.weights[name] = operand.value
        else:
            (self.weights if self.folded else self.inputs)[name] = np.asarray(operand)
        return name

    @property
    def model(self):
        return make_model(self.nodes, self.inputs, self.outputs, self.weights, self.opset, self.dims)

    def run(self, **options):
        return run_compiled(self.model, self.inputs, **options)

    def run_onnxruntime(self):
        return run_onnxruntime(self.model, self.inputs)


class Weight:
    def __init__(self, value, dtype=None):
        self.value = np.asarray(value, dtype)


def codes(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def weight_codes(dtype, *shape):
    """Signed ones have 7 bits: on x86 without VNNI, onnxruntime saturates a pair of larger products."""
    return codes(dtype, *shape) // (2 if dtype is np.int8 else 1)


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def assert_identical(got, want):
    """Bit for bit, but for the payload of a NaN."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    with np.errstate(invalid="ignore"):
        both_nan = (got != got) & (want != want)
    bits = f"u{got.itemsize}"
    wrong = (np.ascontiguousarray(got).view(bits) != np.ascontiguousarray(want).view(bits)) & ~both_nan
    assert not wrong.any(), (got.dtype, np.flatnonzero(wrong)[:5], got[wrong][:5], want[wrong][:5])


def assert_within_a_step(got, want):
    """Quantised results may round the other way, but only now and then."""
    for position, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), position
        if ours.dtype.itemsize == 1:
            steps = np.abs(ours.astype(int) - theirs)
            assert steps.max() <= 1 and steps.mean() < 0.05, position
        else:
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5, err_msg=f"output {position}")
