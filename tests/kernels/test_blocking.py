"""Bands of rows, sums in parts and channels-first stores change no bit."""

import numpy as np
import pytest
from support import assert_close, floats, parse_model, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen import backend
from emx_cgen.kernels import blocking, products, vector
from emx_cgen.kernels.tiles import choose_vector_tile
from emx_cgen.targets import Target, find_target

WIDE = Target("wide", vector_bytes=64, registers=32)
pytestmark = pytest.mark.skipif(not find_target("native").lanes, reason="needs a host with vectors")

DEEP = 33_001  # a panel of one vector's width then has more than 512 KiB
WEIGHTS = {
    "wide": floats(300, 250) / 17,
    "deep": floats(DEEP, 37) / 180,
    "window": floats(37, 1100, 6, 6) / 180,
    "strided": floats(90, 90, 2, 5) / 28,
}
BLOCKED = parse_model(
    f"""g (float[n, 300] a, float[m, {DEEP}] b, float[1, 1100, h, 21] c, float[2, 90, n, 31] d) => (p, q, r, s) {{
        p = MatMul(a, wide) e = MatMul(b, deep) q = Relu(e)
        r = Conv(c, window) s = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(d, strided) }}""",
    weights=WEIGHTS,
)


def feeds(n, m, h):
    return {"a": floats(n, 300), "b": floats(m, DEEP), "c": floats(1, 1100, h, 21), "d": floats(2, 90, n, 31)}


def assert_same_bits(got, want):
    for a, b in zip(got, want, strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"input_dims": {"n": 401, "m": 19, "h": 8}}, {"parallel": True}], ids=str)
def test_bands_and_parts(options, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    blocked_plans, emit = [], products.RegisterTiles.emit
    monkeypatch.setattr(
        products.RegisterTiles, "emit", lambda plan, *rest: blocked_plans.append(plan) or emit(plan, *rest)
    )
    blocked = backend.prepare(BLOCKED, cc="gcc", sanitize=True, **options)
    assert len({plan.out for plan in blocked_plans if plan.tiling.band}) >= 2
    assert len({plan.out for plan in blocked_plans if plan.tiling.parts > 1}) == 2
    monkeypatch.setattr(blocking, "choose_band", lambda *_: None)
    monkeypatch.setattr(blocking, "choose_parts", lambda *_: 1)
    plain = backend.prepare(BLOCKED, cc="gcc", sanitize=True, **options)
    for sizes in [(401, 19, 8)] + [(1, 1, 6), (193, 2, 7), (7, 200, 6)] * ("input_dims" not in options):
        got = list(blocked.run(feeds(*sizes)))
        assert_same_bits(got, plain.run(feeds(*sizes)))
        assert_close(got, run_onnxruntime(BLOCKED, feeds(*sizes)), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("channels", "width", "is_direct"), [(3, 16, True), (28, 19, True), (29, 19, False), (3, 15, False)]
)
def test_a_shallow_convolution_writes_the_callers_array(channels, width, is_direct, monkeypatch):
    model = parse_model(
        f"""g (float[2, {channels}, 5, {width}] x) => (y, z) {{
            c = Conv<pads=[1, 1, 1, 1]>(x, w, b) y = Relu(c) d = Conv<pads=[1, 1, 1, 1]>(x, few) z = Tanh(d) }}""",
        weights={"w": floats(13, channels, 3, 3), "b": floats(13), "few": floats(9, channels, 3, 3) / 9},
    )
    x = [floats(2, channels, 5, width)]
    layers, got = emx_cgen.compile(model, target="native").report.layers, run_compiled(model, x, sanitize=True)
    monkeypatch.setattr(vector, "_stores_channels_first", lambda _: False)
    copies = len(emx_cgen.compile(model, target="native").report.layers) - len(layers)
    assert copies == 2 * is_direct
    assert_close(got, run_compiled(model, x, sanitize=True), rtol=1e-6, atol=1e-6)


def test_depthwise_pixels_that_would_crowd_the_cache():
    model = parse_model(
        "g (float[1, 512, 5, 7] x) => (y) { y = Conv<group=512, pads=[1, 1, 1, 1]>(x, w) }",
        weights={"w": floats(512, 1, 3, 3)},
    )
    x = {"x": floats(1, 512, 5, 7)}
    assert_close(run_compiled(model, x, sanitize=True), run_onnxruntime(model, x))


@pytest.mark.parametrize(("depth", "rows", "tallest"), [(1024, 26, 8), (1000, 26, 13), (1000, 260, 8)])
def test_rows_that_would_crowd_the_cache_make_low_tiles(depth, rows, tallest):
    tile = choose_vector_tile(rows, 1024, depth, WIDE)
    assert tile.rows == tallest if tallest > 8 else tile.rows <= tallest


@pytest.mark.parametrize(("columns", "depth", "lanes"), [(8, 64, 8), (9, 64, 16), (15, 64, 16), (9, 63, 8)])
def test_a_deep_sum_takes_one_partly_empty_vector(columns, depth, lanes):
    assert choose_vector_tile(100, columns, depth, WIDE, may_overhang=True).lanes == lanes


@pytest.mark.parametrize("columns", [5, 7, 9, 15])
def test_a_partly_empty_vector_stores_only_its_columns(columns):
    model = parse_model(f"""g (float[37, 256] x, float[256, {columns}] w, float[37, {columns}] r, float[1, 8, 5, 21] p,
        float[{columns}, 8, 3, 3] k, uint8[37, 256] q, int8[256, {columns}] v) => (y, c, i) {{
        m = MatMul(x, w) s = Add(m, r) y = Tanh(s) c = Conv(p, k) i = MatMulInteger(q, v) }}""")
    inputs = {"x": floats(37, 256) / 16, "w": floats(256, columns), "r": floats(37, columns)}
    inputs |= {"p": floats(1, 8, 5, 21), "k": floats(columns, 8, 3, 3)}
    inputs |= {"q": np.abs(floats(37, 256) * 20).astype(np.uint8), "v": (floats(256, columns) * 20).astype(np.int8)}
    got = run_compiled(model, inputs, target="native", sanitize=True)
    assert_close(got, run_onnxruntime(model, inputs), 1e-4, 1e-5)
