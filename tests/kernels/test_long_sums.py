"""Long float32 sums go in blocks: their error does not grow, and every path gives the same bits."""

import numpy as np
import pytest
from support import floats, parse_model, run_compiled

import emx_cgen
from emx_cgen import backend
from emx_cgen.ir.sums import BLOCK

LONG = 300_007  # a plain sum of so many bright terms is off by 1e-3
BUILDS = [{"target": "generic"}, {"target": "native"}, {"optimize": False}, {"target": "native", "reproducible": True}]


def bright(*shape):
    """Few distinct values, so that the roundings of a plain sum all lean one way."""
    return (np.float32(0.9) + (floats(*shape) > 1) * np.float32(0.05)).astype(np.float32)


@pytest.mark.slow
@pytest.mark.parametrize("options", BUILDS, ids=str)
def test_the_error_does_not_grow(options):
    weights = {"w": bright(LONG, 5), "k": bright(4, 1, LONG), "q": np.full((LONG, 4), 3, np.int8), "s": np.float32(0.3)}
    model = parse_model(
        f"""g (float[3, {LONG}] a, float[n, 5] b, float[1, 3, h, w_] c, float[1, 4, {LONG + 1}] d)
        => (rows, columns, pooled, dense, coded, filtered, running, gram) {{
            rows = ReduceMean(a, one) columns = ReduceSum(b, zero) pooled = GlobalAveragePool(c)
            dense = MatMul(a, w) real = DequantizeLinear(q, s) coded = MatMul(a, real)
            filtered = Conv<group=4>(d, k) running = CumSum(b, axis) t = Transpose(b) gram = MatMul(t, b) }}""",
        weights=weights | {"zero": [0], "one": [1], "axis": 0},
    )
    inputs = [bright(3, LONG), bright(LONG, 5), bright(1, 3, 601, 509), bright(1, 4, LONG + 1)]
    a, b, c, d = (x.astype(np.float64) for x in inputs)
    filtered = np.stack([(d[..., i : i + LONG] * weights["k"][:, 0]).sum(-1) for i in (0, 1)], -1)
    exact = [a.mean(1, keepdims=True), b.sum(0, keepdims=True), c.mean((2, 3), keepdims=True), a @ weights["w"]]
    exact += [a @ (weights["q"] * weights["s"]), filtered, b.cumsum(0), b.T @ b]
    for got, want in zip(run_compiled(model, inputs, **options), exact, strict=True):
        np.testing.assert_allclose(got, want, rtol=8e-6)


def blocked_sum(terms):
    total = partial = np.float32(0)
    for count, term in enumerate(terms, 1):
        partial += term
        if count % BLOCK == 0:
            total, partial = total + partial, partial - ((total + partial) - total)
    return total + partial


def test_blocks_depend_only_on_the_order_of_the_terms():
    model = parse_model("g (float[a, b] x) => (y) { y = ReduceSum<keepdims=0>(x) }")
    compiled = backend.prepare(model, target="generic", sanitize=True, strict_warnings=True)
    for shape in (1, 511), (1, 512), (1, 513), (2, 512), (1025, 1), (7, 300), (3, 1500), (0, 600):
        x = floats(*shape) + 3
        assert compiled.run([x])[0] == blocked_sum(x.ravel()), shape


@pytest.mark.parametrize("target", ["generic", "native"])
def test_folding_and_every_kernel_give_the_plain_bits(target):
    inputs = {"x": floats(1, 70, 5, 9) + 1, "m": floats(9, 1100), "p": floats(1, 8, 40, 37), "r": floats(3, 700, 4)}
    weights = {"k": floats(17, 70, 3, 3), "w": floats(1100, 19), "d": floats(8, 1, 23, 25), "axes": [1, 2]}
    weights |= {"q": (floats(1100, 19) * 30).astype(np.int8), "s": np.float32(0.3), "g": floats(8, 2, 23, 25)}
    nodes = """a = Conv<pads=[1, 1, 1, 1]>(x, k) b = MatMul(m, w) c = Conv<group=8>(p, d) e = ReduceSum(r, axes)
        f = AveragePool<kernel_shape=[30, 30], pads=[9, 9, 9, 9], strides=[9, 3]>(p)
        real = DequantizeLinear(q, s) h = MatMul(m, real) i = Conv<group=4>(p, g)"""
    ports = ", ".join(f"float{list(value.shape)} {name}" for name, value in inputs.items())
    model = parse_model(f"g ({ports}) => (a, b, c, e, f, h, i) {{ {nodes} }}", weights=weights)
    constant = parse_model(f"g () => (a, b, c, e, f, h, i) {{ {nodes} }}", weights=weights | inputs)
    plain = run_compiled(model, inputs, target="generic", optimize=False, reproducible=True)
    for form, feeds in (model, inputs), (constant, {}):
        for got, want in zip(run_compiled(form, feeds, target=target, reproducible=True), plain, strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("target", ["generic", "native"])
def test_an_infinite_total_stays_infinite(target):
    model = parse_model(
        "g (float[4, 40000] x) => (y, z) { y = ReduceSum<keepdims=0>(x, one) z = MatMul(x, w) }",
        weights={"one": [1], "w": np.ones((40000, 16), np.float32)},
    )
    x = np.ones((4, 40000), np.float32)
    x[0, 5], x[1, 600], x[2, 7], x[3] = np.inf, -np.inf, np.nan, 1e35
    y, z = run_compiled(model, [x], target=target)
    for got in y, z[:, 3]:
        np.testing.assert_array_equal(got, [np.inf, -np.inf, np.nan, np.inf])


@pytest.mark.parametrize("length", [BLOCK, BLOCK + 1])
def test_a_short_sum_has_no_blocks(length):
    model = parse_model(f"g (float[{length}] x) => (y) {{ y = ReduceSum(x) }}")
    assert ("partial" in emx_cgen.compile(model).files["model.c"]) == (length > BLOCK)


def test_pooling_row_by_row_keeps_the_bits():
    model = parse_model(
        "g (float[1, 2, 64, 50] x) => (y) { c = Conv(x, w) r = Relu(c) y = GlobalAveragePool(r) }",
        weights={"w": floats(16, 2, 1, 1)},
    )
    x, small = [floats(1, 2, 64, 50)], {"target": "generic", "minimize": "ram"}
    assert "totals" in emx_cgen.compile(model, **small).files["model.c"]
    np.testing.assert_array_equal(run_compiled(model, x, **small), run_compiled(model, x, target="generic"))
