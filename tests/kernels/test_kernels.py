"""Every kernel of the registry, on every problem that it accepts: packing, edges, epilogues and stores."""

import shutil

import numpy as np
import pytest
from firmware_support import require_target
from onnx.helper import make_node
from support import assert_close, floats, make_model, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen import backend
from emx_cgen.ir import FLOAT32, FLOAT64, INT32, INT64
from emx_cgen.ir.attention import Attention
from emx_cgen.kernels import registry
from emx_cgen.targets import find_target

TARGETS = ("generic", "x86-64-v3", "native", "aarch64", "aarch64-dotprod", "wasm32")
TARGETS += ("cortex-m3", "cortex-m4", "cortex-m55", "cortex-m0", "rv32imac", "rv32-zve32f")

# The shapes of x and of w, and Conv's attributes (None for MatMul). Few extents are a multiple of any tile's.
PROBLEMS = [
    ((1, 37), (37, 67), None),
    ((13, 8), (8, 3), None),
    ((2, 7, 21), (21, 17), None),
    ((3, 9, 10), (3, 10, 24), None),
    ((1, 3, 11, 9), (10, 3, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
    ((2, 12, 5, 7), (35, 12, 1, 1), {}),
    ((1, 6, 9, 8), (10, 3, 2, 3), {"group": 2, "dilations": [2, 2], "pads": [1, 1, 1, 1]}),
    ((1, 5, 23), (8, 5, 4), {"pads": [3, 0]}),
    ((1, 2, 4, 5, 6), (6, 2, 2, 2, 3), {}),
    ((2, 18, 9, 11), (21, 18, 3, 3), {"pads": [1, 1, 1, 1]}),
    ((1, 33, 11, 13), (35, 33, 3, 3), {"pads": [1, 1, 1, 1]}),
    ((1, 19, 7, 11), (19, 1, 3, 3), {"group": 19, "pads": [1, 1, 1, 1]}),
    ((2, 8, 9, 10), (8, 1, 3, 2), {"group": 8, "strides": [2, 2], "dilations": [1, 2], "pads": [0, 1, 1, 0]}),
    ((1, 16, 5, 3), (1, 16, 3, 3), {"pads": [1, 1, 1, 1]}),
    ((2, 5, 6, 7), (10, 1, 3, 2), {"group": 5, "strides": [1, 3]}),
    ((1, 22, 5, 9), (22, 2, 3, 3), {"group": 11, "pads": [1, 1, 1, 1]}),
    ((2, 2, 3, 37), (7, 2, 2, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1], "dilations": [1, 2]}),
]


def product_node(number, x, w, attributes):
    return make_node("MatMul" if attributes is None else "Conv", [x, w], [f"p{number}"], **(attributes or {}))


def bias_shape(w_shape, attributes):
    return (w_shape[-1],) if attributes is None else (w_shape[0],) + (1,) * (len(w_shape) - 2)


def float_model(dtype):
    """Each product has a bias, then in turn: Relu, an epilogue too heavy to unroll, or nothing."""
    nodes, inputs, weights = [], {}, {}
    for n, (x_shape, w_shape, attributes) in enumerate(PROBLEMS):
        inputs[f"x{n}"] = floats(*x_shape).astype(dtype)
        weights[f"w{n}"] = (floats(*w_shape) / 4).astype(dtype)
        weights[f"b{n}"] = floats(*bias_shape(w_shape, attributes)).astype(dtype)
        nodes += [
            product_node(n, f"x{n}", f"w{n}", attributes),
            make_node("Add", [f"p{n}", f"b{n}"], [f"s{n}"]),
            make_node(("Relu", "Tanh", "Identity")[n % 3], [f"s{n}"], [f"y{n}"]),
        ]
    return make_model(nodes, inputs, [f"y{n}" for n in range(len(PROBLEMS))], weights), inputs


def quantized_model():
    """Scales are powers of two, so the float reference is exact, and only a tie can round the other way."""
    random = np.random.default_rng(0)
    nodes, inputs, weights = [], {}, {"x_scale": np.float32(2**-4), "y_scale": np.float32(2)}
    for n, (x_shape, w_shape, attributes) in enumerate(PROBLEMS):
        dtype = (np.int8, np.uint8)[n % 3 == 2]
        limits, channel = np.iinfo(dtype), 0 if attributes is not None else len(w_shape) - 1
        inputs[f"x{n}"] = random.integers(limits.min, limits.max, x_shape, dtype, endpoint=True)
        weights[f"w{n}"] = random.integers(-128, 127, w_shape, np.int8, endpoint=True)
        weights[f"scale{n}"] = 2 ** random.integers(-6, -3, w_shape[channel]).astype(np.float32)
        weights[f"zero{n}"] = dtype(limits.min + 15 * n)
        weights[f"b{n}"] = np.rint(floats(*bias_shape(w_shape, attributes)) * 16)
        nodes += [
            make_node("DequantizeLinear", [f"x{n}", "x_scale", f"zero{n}"], [f"real_x{n}"]),
            make_node("DequantizeLinear", [f"w{n}", f"scale{n}"], [f"real_w{n}"], axis=channel),
            product_node(n, f"real_x{n}", f"real_w{n}", attributes),
            make_node("Add", [f"p{n}", f"b{n}"], [f"s{n}"]),
            make_node(("Relu", "Identity")[n % 2], [f"s{n}"], [f"a{n}"]),
            make_node("QuantizeLinear", [f"a{n}", "y_scale", f"zero{n}"], [f"y{n}"]),
        ]
    return make_model(nodes, inputs, [f"y{n}" for n in range(len(PROBLEMS))], weights), inputs


def declarations():
    """Each kernel and accumulator, on one target of each kind that has the kernel's features."""
    for kernel in registry.all_kernels():
        if kernel.decodes or kernel.takes is Attention:
            continue  # test_coded_weights.py and test_attention_kernel.py have these
        if "float16" in kernel.name or "int16" in kernel.name:
            continue  # test_mcu_vectors.py and test_wide_activations.py have these
        targets = [target for name in TARGETS if kernel.features <= (target := find_target(name)).features]
        kinds = {(t.bare_metal, t.vector_bytes if kernel.features else 0, t.registers): t for t in reversed(targets)}
        if not kernel.features:
            names = ("generic",) if kernel.name == "portable integer dots" else ("generic", "cortex-m4")
            kinds = {name: find_target(name) for name in names}
        if not kinds:
            yield pytest.param(kernel, None, None, id=kernel.name, marks=pytest.mark.skip("this CPU cannot run it"))
        for target in kinds.values():
            for accumulator in kernel.accumulators:
                if accumulator is INT64:
                    continue  # test_wide_activations.py has these
                if accumulator is not FLOAT64 or not target.bare_metal:
                    yield pytest.param(
                        kernel, accumulator, target.name, id=f"{kernel.name}-{accumulator}-{target.name}"
                    )


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "accumulator", "target"), list(declarations()))
def test_kernel_agrees_with_onnxruntime(kernel, accumulator, target, monkeypatch):
    monkeypatch.setattr(registry, "all_kernels", lambda: (kernel,))
    model, inputs = quantized_model() if accumulator is INT32 else float_model(np.float32)
    options = {
        "target": target,
        "relaxed_numerics": kernel.is_relaxed,
        "fp32_accumulation_strategy": "fp64" if accumulator is FLOAT64 else "simple",
    }
    assert kernel.name in {step.kernel for step in emx_cgen.compile(model, **options).program.plan.steps}
    got = run_compiled(model, inputs, **options)
    want = run_onnxruntime(model, inputs)
    if accumulator is INT32:
        assert_close(got, want, rtol=0, atol=1)
        assert np.mean(np.concatenate([(a != b).ravel() for a, b in zip(got, want)])) < 0.005
    else:
        assert_close(got, want)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["generic", "native"])
@pytest.mark.parametrize("accumulator", [FLOAT32, INT32], ids=str)
def test_chosen_kernels_stay_inside_their_buffers(accumulator, target):
    model, inputs = quantized_model() if accumulator is INT32 else float_model(np.float32)
    got = run_compiled(model, inputs, target=target, sanitize=True)
    assert_close(got, run_onnxruntime(model, inputs), atol=1 if accumulator is INT32 else 1e-5)


@pytest.mark.parametrize("target", ["generic", "native"])
def test_dynamic_extents_use_the_kernels_at_every_size(target):
    nodes = [
        make_node("Conv", ["x", "w"], ["c"], pads=[1, 1, 1, 1]),
        make_node("Conv", ["c", "d"], ["y"], group=20, pads=[1, 1, 1, 1], strides=[2, 2]),
        make_node("MatMul", ["a", "b"], ["z"]),
    ]
    weights = {"w": floats(20, 3, 3, 3), "d": floats(20, 1, 3, 3)}
    dims = {"x": ["n", 3, "h", "w"], "a": ["h", "k"], "b": ["k", "w"]}
    model = make_model(nodes, dict.fromkeys(dims, floats(1)), ["y", "z"], weights, dims=dims)
    steps = emx_cgen.compile(model, target=target).program.plan.steps
    assert sum(bool(step.kernel) for step in steps) == 3
    compiled = backend.prepare(model, target=target, sanitize=True, strict_warnings=True)
    for n, h, w, k in [(1, 1, 1, 1), (2, 9, 37, 5), (1, 17, 16, 33), (1, 3, 15, 0)]:
        inputs = {"x": floats(n, 3, h, w), "a": floats(h, k), "b": floats(k, w)}
        assert_close(list(compiled.run(inputs)), run_onnxruntime(model, inputs), atol=1e-4)


def test_thin_products_and_short_rows():
    """Vectors along the sum, and tiles whose rows run across a last axis of 1 or 3, also with a dynamic length."""
    nodes = [
        make_node("Transpose", ["keys"], ["t"], perm=[0, 2, 1]),
        make_node("MatMul", ["query", "t"], ["scores"]),
        make_node("MatMul", ["left", "thin"], ["mixed"]),
        make_node("Conv", ["signal", "taps"], ["filtered"], pads=[2, 0, 1, 0], strides=[2, 1]),
        make_node("Conv", ["strip", "window"], ["edges"], pads=[1, 1, 1, 1]),
        make_node("Conv", ["strip", "one"], ["mask"], pads=[1, 1, 1, 1]),
    ]
    weights = {"left": floats(11, 512), "taps": floats(9, 4, 5, 1), "window": floats(17, 8, 3, 3)}
    weights["one"] = floats(1, 8, 3, 3)
    dims = {
        "keys": [3, "n", 32],
        "query": [3, 2, 32],
        "thin": [512, 5],
        "signal": [2, 4, "n", 1],
        "strip": [2, 8, "n", 3],
    }
    outputs = ["scores", "mixed", "filtered", "edges", "mask"]
    model = make_model(nodes, dict.fromkeys(dims, floats(1)), outputs, weights, dims=dims)
    if find_target("native").lanes:
        kernels = [step.kernel for step in emx_cgen.compile(model, target="native").program.plan.steps]
        assert kernels.count("vector dots") == 3
    compiled = backend.prepare(model, sanitize=True, strict_warnings=True)
    for n in (2, 7, 29):
        inputs = {name: floats(*(n if extent == "n" else extent for extent in shape)) for name, shape in dims.items()}
        assert_close(list(compiled.run(inputs)), run_onnxruntime(model, inputs), atol=1e-4)


def test_large_weights_are_streamed_in_panels():
    nodes = [make_node("MatMul", ["x", "w"], ["y"]), make_node("Conv", ["image", "k"], ["z"], pads=[1, 1, 1, 1])]
    inputs = {"x": floats(45, 300), "image": floats(1, 100, 21, 20)}
    model = make_model(nodes, inputs, ["y", "z"], {"w": floats(300, 530), "k": floats(104, 100, 3, 3)})
    assert_close(run_compiled(model, inputs, sanitize=True), run_onnxruntime(model, inputs), atol=3e-4)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"cc": "clang"}, {"cflags": ("-O1", "-march=armv8-a")}], ids=str)
def test_dot_products_with_another_compiler_and_without_the_instruction(options):
    require_target("aarch64-dotprod")
    model, inputs = quantized_model()
    got = run_compiled(model, inputs, target="aarch64-dotprod", **options)
    assert_close(got, run_compiled(model, inputs, target="generic"), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("-march=x86-64-v2",)])
def test_native_code_is_right_without_the_instructions_it_was_tuned_for(flags):
    if flags and "avx2" not in find_target("native").features:
        pytest.skip("needs an x86-64 host")
    if not shutil.which("gcc" if flags else "clang"):
        pytest.skip("needs gcc and clang")
    model, inputs = quantized_model()
    got = run_compiled(model, inputs, cflags=flags, cc="gcc" if flags else "clang")
    assert_close(got, run_onnxruntime(model, inputs), rtol=0, atol=1)
