"""Products whose dynamic rows turn out to be one, as in decoding."""

import pytest
from firmware_support import require_target
from numerics_support import Nodes, Weight, assert_identical
from support import assert_close, floats, parse_model, run_onnxruntime

import emx_cgen
from emx_cgen import backend


@pytest.mark.slow
@pytest.mark.parametrize(("target", "reproducible"), [("native", False), ("native", True), ("aarch64", False)])
def test_one_row_has_the_bits_that_it_has_among_others(target, reproducible):
    require_target(target)
    nodes, shapes = Nodes(), [(2048, 64), (1100, 129), (1000, 136), (900, 151), (700, 201), (33, 4099)]
    for depth, columns in shapes:
        weights = Weight(floats(depth, columns) / 32), Weight(floats(columns))
        nodes.add("Gemm", floats(3, depth), *weights, dims=["N", depth])
    options = {"reproducible": reproducible, "sanitize": target == "native" and not reproducible}
    compiled = backend.prepare(nodes.model, target=target, strict_warnings=True, **options)
    several = list(compiled.run(nodes.inputs))
    assert_close(several, nodes.run_onnxruntime())
    for rows in 0, 1:
        for got, want in zip(compiled.run({name: x[:rows] for name, x in nodes.inputs.items()}), several, strict=True):
            assert_identical(got, want[:rows])


def test_keys_and_values_that_the_caller_keeps_are_read_where_they_are():
    text = """g (float[2, N, 32] x, float[2, T, 32] k, float[2, T, 32] v) => (y, s) {
        q = Neg(x) t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) y = MatMul(s, v) }"""
    model = parse_model(text)
    report = emx_cgen.compile(model, target="x86-64-v3", input_dims=["N<=9", "T<=500"]).report
    assert report.workspace_bytes < 2 * 500 * 32 * 4
    compiled = backend.prepare(model, sanitize=True, strict_warnings=True)
    for queries, keys in ((1, 37), (9, 3), (2, 0)):
        feeds = {"x": floats(2, queries, 32), "k": floats(2, keys, 32), "v": floats(2, keys, 32, seed=1)}
        assert_close(list(compiled.run(feeds)), run_onnxruntime(model, feeds), atol=1e-4)
