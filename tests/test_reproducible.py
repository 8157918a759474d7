"""--reproducible: the bits of the compiled C are those that folding gives, whatever the target, compiler and flags."""

import platform
from dataclasses import replace
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from c_support import run_main, try_build, write_model
from numerics_support import Nodes, Weight, assert_within_a_step, codes
from onnx import TensorProto
from support import floats, parse_model, run_compiled

import emx_cgen
from emx_cgen import CompileError, pipeline
from emx_cgen.errors import OptionError
from emx_cgen.ir.elementary import OWN_FUNCTIONS, parameter_names
from emx_cgen.kernels import registry
from emx_cgen.ops.elementwise.mlir_math import DOMAIN

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are those of x86-64")
SPECIAL = [0, -0.0, 1, -1, 2, np.inf, -np.inf, np.nan, -np.nan, 1e-40, -1e-310, -90, -104, -740, 88.7, 1e30]
SCALED = parse_model("scaled (float[8] x, float[8] w) => (y) { p = Mul(x, w) y = Add(p, x) }")


def wide_range(dtype, count, seed=0):
    random = np.random.default_rng(seed)
    values = random.standard_normal(count) * 2.0 ** random.choice([-33, -9, -1, 0, 0, 1, 3, 60], count)
    return random.permutation(np.concatenate([SPECIAL, values])).astype(dtype)


def functions(folded):
    nodes = Nodes(folded=folded)
    for op in OWN_FUNCTIONS:
        for dtype in "fd":
            operands = [wide_range(dtype, 499, seed) for seed in range(len(parameter_names(op)))]
            nodes.add("powf" if op == "pow" else op, *operands, domain=DOMAIN)
    return nodes


def layers(folded):
    """Sums in each kind of kernel, and each way in which a NaN's bits or a zero's sign can show."""
    nodes, image, rows, odd = Nodes(23, folded), floats(1, 8, 5, 7), floats(7, 37), wide_range("f", 21)
    infinite = floats(4, 8, 3, 3)
    infinite[0, 0, 0, 0] = np.inf
    nodes.add("Conv", image, Weight(floats(9, 8, 3, 3)), Weight(floats(9)), pads=[1] * 4)
    nodes.add("Conv", image, Weight(floats(8, 1, 3, 3)), pads=[1] * 4, group=8)
    nodes.add("Conv", image, infinite, pads=[1] * 4)
    nodes.add("Gemm", rows, Weight(floats(37, 10)), Weight(floats(10)), alpha=0.3)
    nodes.add("Softmax", rows).add("LayerNormalization", rows, floats(37), floats(37, seed=1))
    nodes.add("ReduceSum", rows, Weight([0])).add("Gelu", odd).add("Tanh", odd).add("Elu", odd)
    nodes.add("Attention", *(floats(1, 2, 9, 8, seed=seed) for seed in range(3)))
    zeros = np.tile(np.array([[0, -0.0], [-0.0, 0]], "f"), 17)
    nodes.add("ReduceMax", zeros, Weight([1])).add("ReduceMin", zeros, Weight([1]))
    nodes.add("Sqrt", odd).add("Neg", odd.astype("e")).add("Identity", odd.astype(ml_dtypes.bfloat16))
    nodes.add("copysign", floats(37), odd, domain=DOMAIN).add("Cast", odd, to=TensorProto.FLOAT4E2M1)
    nodes.add("Mul", odd, np.float32(1e-3)).add("Mul", odd.astype("e"), np.float16(0.3)).add("Ceil", odd)
    nodes.add("Conv", image, Weight(floats(9, 8, 2, 7))).add("MatMul", floats(3, 64), Weight(floats(64, 2)))
    coded = floats(2, 64), Weight(codes(np.uint8, 24, 2, 16)), Weight(floats(48))
    nodes.add("MatMulNBits", *coded, domain="com.microsoft", K=64, N=24, bits=4, block_size=32, accuracy_level=4)
    return nodes.add("Sub", np.ones(64), np.random.default_rng(0).uniform(1, 2, 64) * 2.0**-33)  # libgcc on Arm errs


def bits(results):
    return [result.tobytes() for result in results]


@cache
def folded_bits(build):
    return bits(build(folded=True).run(reproducible=True, target="generic", cflags="-O0"))


def assert_as_folded(build, **options):
    nodes = build(folded=False)
    pairs = zip(nodes.nodes, bits(nodes.run(reproducible=True, **options)), folded_bits(build), strict=True)
    assert [(node.op_type, *node.output) for node, got, want in pairs if got != want] == []


@pytest.mark.parametrize("target", ["native", "cortex-m4"])
def test_the_functions(target):
    assert_as_folded(functions, target=target, cflags="-O1")


@pytest.mark.parametrize(
    ("target", "cc", "flags"),
    [
        ("native", "gcc", "-Ofast -ffp-contract=fast"),
        ("native", "clang", "-O1 -ffp-contract=fast"),
        ("generic", "tcc", ""),
        ("cortex-m4", None, ""),
        ("rv32imafc", None, ""),
        ("powerpc", None, "-ffp-contract=fast"),
    ],
)
def test_layers_and_nans(target, cc, flags):
    assert_as_folded(layers, target=target, cc=cc, cflags=flags, strict_warnings=cc != "tcc")


def test_the_results_are_right_as_well_as_alike():
    nodes = layers(folded=False)
    chosen = [0, 1, *range(3, 7)]
    nodes.nodes, nodes.outputs = [nodes.nodes[n] for n in chosen], [nodes.outputs[n] for n in chosen]
    nodes.inputs = {name: nodes.inputs[name] for node in nodes.nodes for name in node.input if name in nodes.inputs}
    for n, want in zip(chosen, nodes.run_onnxruntime(), strict=True):
        np.testing.assert_allclose(np.frombuffer(folded_bits(layers)[n], "f"), want.ravel(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("folded", [False, True])
def test_every_nan_has_the_same_bits(folded):
    nodes, words = Nodes(26, folded), np.array([0xFFC00001, 0x7F800001, 0x7F800000], np.uint32)
    nodes.add("Identity", words.view("f")).add("BitCast", words.view("f"), to=TensorProto.UINT32)
    nodes.add("BitCast", np.uint16([0xFE01]).view("e"), to=TensorProto.UINT16).add("Log", np.float64([-1]))
    got = [result.view(f"u{result.itemsize}").tolist() for result in nodes.run(reproducible=True)]
    assert got == [[0x7FC00000, 0x7FC00000, 0x7F800000]] * 2 + [[0x7E00], [0x7FF8 << 48]]


def test_one_requantisation_scheme():
    scale, zero = (lambda value: Weight(value, "f")), Weight(3, np.int8)
    operands = (codes(np.int8, 64, 24), scale(0.1), zero, Weight(codes(np.int8, 24, 16) // 2), scale(0.1))
    nodes = Nodes().add("QLinearMatMul", *operands, Weight(0, np.int8), scale(1.3), zero)
    native, board = (nodes.run(reproducible=True, target=target) for target in ("native", "cortex-m4"))
    assert bits(native) == bits(board)
    assert_within_a_step(native, nodes.run_onnxruntime())
    for target in ("generic", "native", "cortex-m4"):
        assert "emx_requantize(" in emx_cgen.compile(nodes.model, reproducible=True, target=target).program.code


def test_a_plan_for_less_ram_keeps_the_bits():
    weights = {"a": floats(8, 2, 3, 3), "b": floats(2, 8, 3, 3)}
    text = "g (float[1,2,24,6] x) => (y) { p = Conv<pads=[1,1,1,1]>(x, a) t = Tanh(p) y = Conv<pads=[1,1,1,1]>(t, b) }"
    model, x, board = (
        parse_model(text, weights=weights),
        floats(1, 2, 24, 6),
        {"target": "cortex-m4", "minimize": "ram"},
    )
    assert any(layer.chain is not None for layer in emx_cgen.compile(model, reproducible=True, **board).report.layers)
    desk = run_compiled(model, [x], reproducible=True)
    assert bits(run_compiled(model, [x], reproducible=True, **board)) == bits(desk)


def test_threads_keep_subnormal_numbers_under_ofast(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    x = floats(64, 1024) * np.float32(1e-40)
    model = Nodes().add("Add", x, x).model
    assert "EMX_PARALLEL" in emx_cgen.compile(model, reproducible=True, parallel=True).program.code
    options = {"reproducible": True, "parallel": True, "target": "generic", "cc": "gcc", "cflags": "-Ofast"}
    assert bits(run_compiled(model, [x, x], **options)) == bits([x + x])


def test_vectors_go_across_results_only():
    code = emx_cgen.compile(layers(folded=False).model, reproducible=True, target="x86-64-v3").program.code
    assert "Kernel: vector tile" in code and "emx_own_erf_x8(" in code and "_lanes_x" not in code


def test_kernels_and_stages_must_opt_in(monkeypatch):
    model, seen = Nodes().add("MatMul", floats(8, 8), floats(8, 8)).model, []
    kernels = [replace(kernel, is_reproducible=False) for kernel in registry.all_kernels()]
    monkeypatch.setattr(registry, "all_kernels", lambda: kernels)
    optional = pipeline.Stage("optional", lambda _, settings: seen.append("optional"))
    agreeing = pipeline.Stage(
        "agreeing", lambda _, s: seen.append((s.target.name, s.numerics.allows_noise)), pipeline.Keeps.AGREEMENT
    )
    monkeypatch.setattr("emx_cgen.compiler.GRAPH_STAGES", (*pipeline.GRAPH_STAGES, optional, agreeing))
    assert "Kernel:" not in emx_cgen.compile(model, reproducible=True, target="x86-64-v3").program.code
    assert seen == [("generic", False)]


def test_the_testbench_is_not_refused():
    assert "int main(" in emx_cgen.compile(SCALED, reproducible=True, emit_testbench=True).program.code


def test_what_it_cannot_vouch_for_is_refused():
    with pytest.raises(CompileError, match="image libraries"):
        emx_cgen.compile(parse_model("g (uint8[9] x) => (y) { y = ImageDecoder(x) }"), reproducible=True)
    with pytest.raises(OptionError, match="--extern"):
        emx_cgen.compile(SCALED, reproducible=True, extern="::Mul")


@on_x86
@pytest.mark.parametrize(
    ("cc", "flags", "message"),
    [
        ("gcc", "-mfpmath=387", "Excess precision"),
        ("gcc", "-fsingle-precision-constant", "needs_no_single_precision_constants"),
        ("clang", "-ffast-math", "-fno-fast-math"),
    ],
)
def test_flags_that_would_change_the_bits_stop_the_build(tmp_path, cc, flags, message):
    write_model(tmp_path, SCALED, reproducible=True)
    result = try_build(tmp_path, "-c", "model.c", "-O2", flags, cc=cc)
    assert result.returncode != 0 and message in result.stderr


def test_the_callers_rounding_mode_neither_counts_nor_changes(tmp_path):
    write_model(tmp_path, SCALED, reproducible=True)
    main = """
        #include <fenv.h>
        #include "model.h"
        int main(void) {
            volatile float one = 1.0f, tiny = 0x1p-30f;
            float x[8] = {1.0f}, w[8] = {0x1p-30f}, y[8];
            fesetround(FE_UPWARD);
            EXPECT(model(x, w, y) == MODEL_OK && y[0] == 1.0f);
            EXPECT(one + tiny > 1.0f);
            return 0;
        }"""
    run_main(tmp_path, main, "model.c", "-O2")
