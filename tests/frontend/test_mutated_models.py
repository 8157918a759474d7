"""A damaged model is refused with a CompileError, or gives C that builds. Set EMX_CGEN_MUTATIONS for a longer run."""

import os

import numpy as np
import pytest
from c_support import build
from mutations import mutate
from support import floats, parse_model

import emx_cgen

ROUNDS = int(os.environ.get("EMX_CGEN_MUTATIONS", "250"))
MODELS = {
    "vision": parse_model(
        """g (float[N, 2, 6, 6] x) => (float[N, 3] y) {
        c = Conv<pads = [1, 1, 1, 1], strides = [1, 1], group = 1>(x, w) r = Relu(c)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r) f = Reshape(p, flat)
        d = Gemm<transB = 1, alpha = 0.5>(f, v) y = Softmax<axis = 1>(d) }""",
        weights={"w": floats(1, 2, 3, 3), "v": floats(3, 9), "flat": [-1, 9]},
    ),
    "text": parse_model(
        """g (int64[1, T] ids) => (float[T, 4] y) {
        e = Gather<axis = 0>(table, ids) t = Transpose<perm = [1, 0, 2]>(e) s = Slice(t, zero, one, two)
        p = Pad(s, pads) c = Concat<axis = 2>(t, p) y = ReduceMean<keepdims = 0>(c, one) }""",
        weights={"table": floats(5, 2), "zero": [0], "one": [1], "two": [2], "pads": [0, 0, 1, 0, 0, 0]},
    ),
    "flow": parse_model(
        """g (float[3] x, bool c, int64 n) => (int8[3] y) {
        a = If(c) <then_branch = t () => (float[3] p) { p = Neg(x) }, else_branch = e () => (q) { q = Abs(x) }>
        b = Loop(n, c, a) <body = b (int64 i, bool go, float[3] v) => (bool more, float[3] u) {
            more = Identity(go) u = Add(v, x) }>
        y = QuantizeLinear(b, s, z) }""",
        weights={"s": np.float32(0.5), "z": np.int8(1)},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_mutations_are_refused_or_build(tmp_path, name):
    sources = {emx_cgen.compile(MODELS[name]).files["model.c"]: -1}
    refused = 0
    for seed in range(ROUNDS):
        try:
            sources.setdefault(emx_cgen.compile(mutate(MODELS[name], seed)).files["model.c"], seed)
        except emx_cgen.CompileError:
            refused += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert refused > ROUNDS / 4 and len(sources) > 5
    for source, seed in sources.items():
        (tmp_path / f"seed{seed}.c").write_text(source)
    build(tmp_path, "-fsyntax-only", *(path.name for path in tmp_path.iterdir()))
