"""Under -ffast-math and its parts the C is right on finite inputs, or its build stops and names the flag."""

import shutil

import numpy as np
import pytest
from c_support import build, run_main, try_build, write_model
from onnx import helper
from support import assert_close, floats, parse_model, run_compiled, run_onnxruntime

from emx_cgen.errors import BuildError

# Each output goes wrong under one of the flags, unless the C turns it off.
FRAGILE = """g (float[32] x, float[32] whole, float[1,1,4,8] q, bool[4,4] mask) => (e, t, s, r, d, a, inf, tree) {
    e = Exp(x) t = Tanh(x) big = Mul(x, hundred) s = Sigmoid(big)
    up = Add(x, magic) r = Sub(up, magic)
    part = Div(whole, divisor) d = Floor(part)
    a = Attention(q, q, q, mask)
    huge = Exp(big) inf = IsInf(huge)
    rows = Reshape(whole, shape)
    tree = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0, 0, 0],
        nodes_nodeids = [0, 1, 2, 3, 4], nodes_featureids = [0, 0, 1, 0, 0],
        nodes_values = [0.0, 0.0, 200.0, 0.0, 0.0],
        nodes_modes = ["BRANCH_LT", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_truenodeids = [1, 0, 3, 0, 0], nodes_falsenodeids = [2, 0, 4, 0, 0],
        target_treeids = [0, 0, 0], target_nodeids = [1, 3, 4], target_ids = [0, 0, 0],
        target_weights = [1.0, 10.0, 100.0]>(rows)
}"""
WEIGHTS = {"hundred": np.float32(100), "magic": np.float32(1.5 * 2**23), "divisor": np.float32(41), "shape": [16, 2]}
INPUTS = {
    "x": floats(32) * 3,
    "whole": np.arange(-8, 24, dtype=np.float32) * 41,
    "q": floats(1, 1, 4, 8),
    "mask": np.tri(4, dtype=bool),
}
ASSOCIATIVE = "-fassociative-math -fno-signed-zeros -fno-trapping-math"
PARTS = [ASSOCIATIVE, "-freciprocal-math", "-funsafe-math-optimizations", "-ffast-math -fno-finite-math-only"]
FINITE = ["-ffast-math", "-Ofast", "-ffinite-math-only"]


@pytest.fixture(scope="module")
def fragile():
    model = parse_model(FRAGILE, 23, WEIGHTS)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return model


def assert_right(model, flags, **options):
    assert_close(
        run_compiled(model, INPUTS, cflags=flags.split(), **options), run_onnxruntime(model, INPUTS), 1e-5, 1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("target", ["generic", "native"])
@pytest.mark.parametrize("flags", [*FINITE, *PARTS])
def test_gcc_is_right(fragile, flags, target):
    assert_right(fragile, flags, target=target, cc="gcc")


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "aarch64"])
def test_gcc_is_right_on_arm(fragile, target):
    assert_right(fragile, "-Ofast", target=target)


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
@pytest.mark.parametrize("flags", PARTS)
def test_clang_is_right_or_names_the_flag(fragile, flags):
    try:
        assert_right(fragile, flags, target="native", cc="clang")
    except BuildError as error:  # on a host for which this clang lacks the pragma
        assert flags != ASSOCIATIVE and "cannot turn -freciprocal-math" in str(error)


@pytest.mark.parametrize("flags", FINITE)
def test_clang_stops_if_it_may_assume_finite_values(tmp_path, fragile, flags):
    write_model(tmp_path, fragile)
    result = try_build(tmp_path, flags, "-c", "model.c", cc="clang")
    assert result.returncode and "cannot turn -ffinite-math-only (of -ffast-math, -Ofast)" in result.stderr


def test_clang_for_a_microcontroller_keeps_a_division_or_stops(tmp_path):
    write_model(tmp_path, parse_model("g (float[1] x) => (y) { y = Div(x, divisor) }", weights=WEIGHTS))
    for header in ("math.h", "string.h"):  # this model needs no C library
        (tmp_path / header).touch()
    command = ["--target=thumbv7em-none-eabihf", "-mcpu=cortex-m4", "-ffreestanding", "-I.", "-O2", "-S", "model.c"]
    build(tmp_path, *command, cc="clang")
    result = try_build(tmp_path, *command, "-freciprocal-math", cc="clang")
    assert "-freciprocal-math" in result.stderr if result.returncode else "vdiv" in (tmp_path / "model.s").read_text()


@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_integer_code_builds_under_any_flags(tmp_path, cc):
    write_model(tmp_path, parse_model("g (int32[4] x) => (y) { y = Mul(x, x) }"))
    build(tmp_path, "-Ofast", "-c", "model.c", cc=cc)


def test_a_file_that_includes_the_c_keeps_its_own_flags(tmp_path):
    write_model(tmp_path, parse_model("g (float[4] x) => (y) { y = Mul(x, x) }"))
    main = "int main(void) { volatile float x = 0.25f; EXPECT((x + 12582912.0f) - 12582912.0f == 0.25f); return 0; }"
    run_main(tmp_path, f'#include "model.c"\n{main}', "-Ofast")
