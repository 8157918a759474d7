"""int16 and uint16 activations with int8 weights are summed in integers: in 32 bits where that is safe, else in 64."""

from dataclasses import replace

import numpy as np
import pytest
from firmware_support import Quantized, codes, require_target
from support import assert_close, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen.errors import UnsupportedError
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.toolchain import BuildOptions

TARGETS = ["generic", "native", "aarch64", "cortex-m0", "cortex-m3", "cortex-m4", "cortex-m55", "rv32imac"]
LAYERS = [
    ((2, 3, 7, 5), (5, 3, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
    ((1, 8, 5, 5), (19, 8, 3, 3), {"pads": [2, 2, 2, 2], "dilations": [2, 2]}),
    ((1, 16, 4, 4), (70, 8, 3, 3), {"group": 2}),
    ((1, 72, 4, 3), (72, 1, 3, 3), {"group": 72, "pads": [1, 1, 1, 1]}),
    ((1, 131, 3, 3), (18, 131, 3, 3), {"pads": [1, 1, 1, 1]}),  # this and the last need 64 bits
    ((2, 3, 12), (23, 12), None),
    ((1, 1500), (21, 1500), None),
]


def layers(dtype):
    """Zero points at both ends of the range and in the middle."""
    q, limits = Quantized(), np.iinfo(dtype)
    zeros = [limits.min, limits.max, limits.max - 2**15 + 1]
    for position, (x_shape, w_shape, attributes) in enumerate(LAYERS):
        x, w = q.input(codes(*x_shape, dtype=dtype), 1e-4, zeros[position % 3]), q.weight(*w_shape)
        if attributes is None:
            y = q.op("Add", q.op("MatMul", x, q.op("Transpose", w)), q.bias(w_shape[0]))
        else:
            y = q.op("Conv", x, w, q.bias(w_shape[0]), **attributes)
        q.output(q.op("Relu", y) if position % 2 else y, 2e-4 * np.prod(w_shape[1:]) ** 0.5, zeros[2] + 5, dtype)
    return q


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
@pytest.mark.parametrize("target", TARGETS)
def test_layers_are_within_a_step_and_need_no_floats(target, dtype):
    require_target(target)
    q = layers(dtype)
    options = {"profile": "TOSA-1.0+INT+int16"} if target.startswith(("cortex", "rv32")) else {}
    compiled = emx_cgen.compile(q.model(), target=target, **options)
    kernels = [layer.kernel for layer in compiled.report.layers if layer.kernel]
    assert len(kernels) == len(LAYERS) and not any("decoding" in kernel for kernel in kernels)
    assert not options or all("_int" in kernel for kernel in kernels)
    got, want = run_compiled(q.model(), q.inputs, target=target, **options), run_onnxruntime(q.model(), q.inputs)
    steps = np.concatenate([abs(a.astype(int) - b).ravel() for a, b in zip(got, want, strict=True)])
    assert steps.max() <= 1 and steps.mean() < 0.02


def heaviest(depth, zero):
    """Rows of the greatest and the least input, against columns of the greatest and the least weight."""
    q = Quantized()
    x = q.input(np.repeat(np.int16([[-(2**15)], [2**15 - 1], [1], [0]]), depth, 1), 1.0, zero)
    w = q.op("DequantizeLinear", q.constant(np.tile(np.int8([-128, 127]), (depth, 4))), q.constant(np.float32(1)))
    q.outputs.append(q.op("MatMul", x, w))
    return q, (q.inputs["x0"].astype(np.int64) - zero) @ q.weights["c2"].astype(np.int64)


@pytest.mark.parametrize("target", ["generic", "native", "cortex-m3"])
@pytest.mark.parametrize(
    ("depth", "zero", "is_wide"), [(511, 0, False), (512, 0, True), (256, 2**15 - 1, False), (257, 2**15 - 1, True)]
)
def test_no_sum_overflows(depth, zero, is_wide, target):
    """The plain kernels are ISO C, so the host's sanitizers can watch them."""
    q, exact = heaviest(depth, zero)
    compiled = emx_cgen.compile(q.model(), target=target)
    assert ("totals" in compiled.program.code) == is_wide
    host = replace(compiled.target, name="generic", flags=()) if target == "cortex-m3" else compiled.target
    (got,) = Executable(compiled.program, host, BuildOptions(sanitize=True)).run(list(q.inputs.values()))
    np.testing.assert_array_equal(got, exact.astype(np.float32))


def test_the_profile_decides():
    q = layers(np.int16)
    with pytest.raises(UnsupportedError, match=r"16-bit activations.*\+int16"):
        emx_cgen.compile(q.model(), profile="TOSA-1.0+INT")
    assert "emx_dots" not in emx_cgen.compile(q.model(), profile="TOSA-1.0+INT+FP").program.code


def test_the_same_bits_on_the_desk_and_on_the_board_and_row_by_row():
    require_target("cortex-m4")
    q = Quantized()
    x = q.input(codes(1, 4, 24, 9, dtype=np.int16), 1e-4, -300)
    for shape, group in ((140, 4, 3, 3), 1), ((140, 1, 3, 3), 140), ((8, 140, 3, 3), 1):
        y = q.op("Relu", q.op("Conv", x, q.weight(*shape), q.bias(shape[0]), pads=[1] * 4, group=group))
        parameters = q.constant(np.float32(1e-3)), q.constant(np.int16(-(2**15)))
        x = q.op("DequantizeLinear", q.op("QuantizeLinear", y, *parameters), *parameters)
    q.output(x, 1e-3, 0, np.int16)
    want = run_compiled(q.model(), q.inputs, target="native", reproducible=True)
    assert len(np.unique(want[0])) > 100
    for options in ({"target": "generic"}, {"target": "cortex-m4"}):
        plans = [emx_cgen.compile(q.model(), reproducible=True, minimize=m, **options).report for m in ("time", "ram")]
        assert plans[1].workspace_bytes < plans[0].workspace_bytes / 2
        assert_close(run_compiled(q.model(), q.inputs, reproducible=True, minimize="ram", **options), want, 0, 0)
