from dataclasses import replace

import numpy as np
import pytest
from firmware_support import NETWORKS, Quantized, codes, require_target, small_classifier
from onnx.reference import ReferenceEvaluator
from support import assert_close, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen.kernels.registry import all_kernels
from emx_cgen.runner.counting import count_instructions
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.sizes import linked_sizes
from emx_cgen.runner.toolchain import BuildOptions

CONVOLUTIONS = [
    ((2, 3, 7, 5), (5, 3, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
    ((1, 8, 5, 5), (19, 8, 3, 3), {"pads": [2, 2, 2, 2], "dilations": [2, 2]}),
    ((1, 16, 3, 3), (70, 8, 3, 3), {"group": 2}),
    ((1, 72, 4, 3), (72, 1, 3, 3), {"group": 72, "pads": [1, 1, 1, 1]}),
    ((2, 12, 9), (12, 1, 5), {"group": 12, "strides": [2], "pads": [3, 0]}),
    ((1, 3, 2, 3, 3), (6, 1, 2, 2, 2), {"group": 3}),
    ((1, 20, 2, 3, 3), (20, 1, 2, 2, 3), {"group": 20, "pads": [1, 0, 1, 1, 1, 0]}),
    ((1, 11, 2, 4), (11, 1, 2, 3), {"group": 11, "pads": [3, 4, 3, 0], "dilations": [3, 2]}),
    ((1, 18, 5, 3), (34, 9, 1, 1), {"group": 2, "strides": [2, 1]}),
    ((1, 2, 2, 9), (1, 2, 1, 4), {"pads": [1, 5, 1, 0]}),
]
PRODUCTS = [((1, 37), (37, 75)), ((2, 3, 12), (12, 7)), ((1, 33), (33, 1)), ((1, 16), (16, 4))]
MICROCONTROLLERS = ["cortex-m0", "cortex-m3", "cortex-m4", "cortex-m55", "rv32imac", "rv32-zve32f"]
# Instructions, a tenth above those measured with GCC 12 at -O2.
MOST_FOR_EACH_MAC = {
    "cortex-m4": {"separable": 2.1, "residual": 1.75, "dense": 1.7},
    "cortex-m3": {"separable": 3.2, "residual": 2.85, "dense": 2.9},
}


def products(dtype):
    """Raw sums, with zero points at both ends of the range and one that is an input."""
    q, limits = Quantized(), np.iinfo(dtype)
    zeros = [q.constant(dtype(limits.min)), q.constant(dtype(limits.max)), q.raw(np.array(17, dtype))]
    cases = [("ConvInteger", *case) for case in CONVOLUTIONS] + [("MatMulInteger", *case, {}) for case in PRODUCTS]
    for position, (op, x, w, attributes) in enumerate(cases):
        operands = q.raw(codes(*x, dtype=dtype)), q.constant(codes(*w)), zeros[position % 3]
        q.outputs.append(q.op(op, *operands, **attributes))
    return q


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("target", [*MICROCONTROLLERS, "generic", "aarch64-dotprod"])
def test_sums_are_exact(target, dtype):
    require_target(target)
    q = products(dtype)
    want = ReferenceEvaluator(q.model()).run(None, q.inputs)
    assert_close(run_compiled(q.model(), q.inputs, target=target), want, 0, 0)


def test_those_cases_reach_every_microcontroller_kernel():
    reports = [emx_cgen.compile(products(np.int8).model(), target=target).report for target in MICROCONTROLLERS]
    used = {layer.kernel for report in reports for layer in report.layers}
    assert {kernel.name for kernel in all_kernels() if "mcu" in kernel.features and "_int8_" in kernel.name} <= used


@pytest.mark.parametrize(("target", "level"), [("cortex-m7", "-O0"), ("cortex-m55", "-O0"), ("cortex-m4", "-Os")])
def test_a_network_with_a_dynamic_batch_at_other_optimisation_levels(target, level):
    require_target(target)
    q = small_classifier()
    model, inputs = q.model(dims={"x0": ["N", 3, 12, 12]}), {"x0": codes(3, 3, 12, 12)}
    assert_close(run_compiled(model, inputs, target=target, cflags=(level,)), run_onnxruntime(model, inputs), 0, 1)


@pytest.mark.parametrize("target", ["cortex-m3", "cortex-m4", "cortex-m55", "rv32-zve32f"])
@pytest.mark.parametrize("features", [1, 2, 4, 5, 9])
def test_a_thin_dense_layer_is_padded_by_at_most_a_third(target, features):
    q = Quantized()
    q.outputs.append(q.op("MatMulInteger", q.raw(codes(1, 600)), q.constant(codes(600, features))))
    assert emx_cgen.compile(q.model(), target=target).report.weight_bytes <= 800 * features + 64


def test_the_plain_kernels_stay_inside_their_buffers():
    """They are ISO C, so the host's sanitizers can watch them."""
    q = products(np.int8)
    compilation = emx_cgen.compile(q.model(), target="cortex-m3")
    host = replace(compilation.target, name="generic", flags=())
    got = Executable(compilation.program, host, BuildOptions(sanitize=True)).run(list(q.inputs.values()))
    assert_close(got, run_compiled(q.model(), q.inputs, optimize=False), 0, 0)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m3"])
def test_whole_networks_keep_their_instructions_and_their_memory(target, name):
    require_target(target)
    q = NETWORKS[name]()
    compilation = emx_cgen.compile(q.model(), target=target)
    build, report = (compilation.program, compilation.target, BuildOptions()), compilation.report
    counts = count_instructions(*build, list(q.inputs.values()))
    assert_close(counts.outputs, run_onnxruntime(q.model(), q.inputs), 0, 1)
    assert counts.total / report.macs <= MOST_FOR_EACH_MAC[target][name]
    if target == "cortex-m4":
        sizes = linked_sizes(*build)
        assert sizes.data_bytes + sizes.bss_bytes + counts.stack_bytes <= report.ram_bytes
        assert sizes.flash_bytes <= report.weight_bytes + 40 * 1024
