"""Attention as exporters spell it: where it is recognised, and that it keeps its meaning."""

import numpy as np
import pytest
from firmware_support import require_target
from support import assert_close, floats, parse_model, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen import backend
from emx_cgen.targets import find_target

X86 = "x86-64-v3"
TYPES = {"f": "float", "e": "float16"}
PLAIN = "kt = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kt) p = Softmax(s) a = MatMul(p, v)"

# As PyTorch exports it, with three heads for each one of the keys.
SDPA = """
    ku = Unsqueeze(k, two) ke = Expand(ku, repeats) kr = Reshape(ke, heads)
    vu = Unsqueeze(v, two) ve = Expand(vu, repeats) vr = Reshape(ve, heads)
    kt = Transpose<perm = [0, 1, 3, 2]>(kr) ks = Mul(kt, root) qs = Mul(q, root)
    s = MatMul(qs, ks) m = Add(s, bias) p = Softmax(m)
    n = IsNaN(p) g = Where(n, zero, p) y = MatMul(g, vr)"""


@pytest.fixture(autouse=True)
def _vectors():
    if not find_target("native").lanes:
        pytest.skip("this machine has no vector target")


def fused_count(model, **options):
    layers = emx_cgen.compile(model, **{"target": X86, **options}).report.layers
    return sum(layer.kernel == "vector attention" for layer in layers)


def sdpa(kind, n="N", s="S", keys="L"):
    t, number = TYPES[kind], np.dtype(kind).type
    ports = f"{t}[{n},6,{s},16] q, {t}[{n},2,{keys},16] k, {t}[{n},2,{keys},16] v, {t}[{n},1,{s},{keys}] bias"
    weights = {"two": [2], "repeats": [1, 1, 3, 1, 1], "heads": [0, 6, -1, 16], "root": number(0.6), "zero": number(0)}
    return parse_model(f"g ({ports}) => (y) {{ {SDPA} }}", 21, weights)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "target"), [("f", "native"), ("e", "native"), ("e", "aarch64")])
def test_dynamic_lengths_with_shared_heads(kind, target):
    require_target(target)
    model = sdpa(kind)
    assert fused_count(model, target=target) == 1
    compiled = backend.prepare(model, target=target, strict_warnings=True, sanitize=target == "native")
    for queries, keys in (1, 1), (1, 127), (2, 129), (3, 128), (17, 259):
        shapes = {"q": (6, queries, 16), "k": (2, keys, 16), "v": (2, keys, 16), "bias": (1, queries, keys)}
        inputs = {name: floats(2, *shape, seed=n).astype(kind) for n, (name, shape) in enumerate(shapes.items())}
        want = run_onnxruntime(sdpa("f"), {name: x.astype("f") for name, x in inputs.items()})
        got = [y.astype("f") for y in compiled.run(inputs)]
        assert_close(got, want, atol=1e-5 if kind == "f" else 1e-2)


@pytest.mark.parametrize("kind", TYPES)
def test_one_query_copies_neither_keys_nor_values(kind):
    report = emx_cgen.compile(sdpa(kind, 1, 1, 2048), target=X86).report
    assert report.workspace_bytes < 2048 * 16 * 2


def test_other_spellings_against_onnxruntime():
    graph = """g (float[2,3,5,16] q, float[2,3,70,16] k, float[2,3,70,16] v, bool[2,1,5,70] seen, float[2,70,48] x,
                  float[2,1,70,16] one, float[16,70] r) => (y0, y1, y2, y3, y4, y5) {
        kt = Transpose<perm = [0, 1, 3, 2]>(k)
        s0 = MatMul(q, kt) d0 = Div(s0, four) t0 = Tanh(d0) m0 = Where(seen, t0, least) p0 = Softmax<axis = 3>(m0)
        y0 = MatMul(p0, v)

        q1 = Reshape(q, flat) k1 = Reshape(k, flat) v1 = Reshape(v, flat) t1 = Transpose<perm = [0, 2, 1]>(k1)
        s1 = MatMul(q1, t1) r1 = Reshape(s1, split) m1 = Where(seen, r1, least) b1 = Reshape(m1, scores)
        p1 = Softmax<axis = 2>(b1) y1 = MatMul(p1, v1)

        h2 = Reshape(x, heads) k2 = Transpose<perm = [0, 2, 3, 1]>(h2) v2 = Transpose<perm = [0, 2, 1, 3]>(h2)
        s2 = MatMul(v2, k2) d2 = Div(s2, four) p2 = Softmax<axis = 3>(d2) a2 = MatMul(p2, v2)
        y2 = Transpose<perm = [0, 2, 1, 3]>(a2)

        k3 = Transpose<perm = [0, 1, 3, 2]>(one) s3 = MatMul(q, k3) p3 = Softmax<axis = 3>(s3) y3 = MatMul(p3, one)

        s4 = MatMul(q, k3) b4 = MatMul(q, fixed) m4 = Sub(b4, s4) p4 = Softmax<axis = 3>(m4) y4 = MatMul(p4, v)

        q5 = Reshape(q, rows) v5 = Transpose(r) s5 = MatMul(q5, r) p5 = Softmax<axis = 1>(s5) y5 = MatMul(p5, v5)
    }"""
    weights = {"four": np.float32(4), "least": np.finfo("f").min, "fixed": floats(16, 70), "rows": [30, 16]}
    weights |= {"flat": [6, -1, 16], "split": [2, 3, 5, 70], "scores": [6, 5, 70], "heads": [2, 70, 3, 16]}
    inputs = {"q": floats(2, 3, 5, 16), "k": floats(2, 3, 70, 16), "v": floats(2, 3, 70, 16, seed=1)}
    inputs |= {"seen": floats(2, 1, 5, 70) > 0, "x": floats(2, 70, 48), "one": floats(2, 1, 70, 16)}
    inputs["r"], inputs["seen"][0, 0, 1] = floats(16, 70), False
    for opset in (12, 21):
        model = parse_model(graph, opset, weights)
        assert fused_count(model) == 6
        assert_close(run_compiled(model, inputs), run_onnxruntime(model, inputs))


def test_heads_that_repeat_in_turns_and_a_mask_of_its_own_length():
    graph = """g (float[N,4,S,16] q, float[N,2,L,16] k, float[N,2,L,16] v, float[B,1,R,M] bias) => (y) {
        kr = Tile(k, twice) vr = Tile(v, twice) kt = Transpose<perm = [0, 1, 3, 2]>(kr)
        s = MatMul(q, kt) m = Add(s, bias) p = Softmax(m) y = MatMul(p, vr) }"""
    model = parse_model(graph, 21, {"twice": [1, 2, 1, 1]})
    assert fused_count(model) == 1
    compiled = backend.prepare(model, strict_warnings=True)
    for batch, queries, mask in (2, 3, (2, 1, 3, 70)), (2, 3, (1, 1, 1, 1)), (1, 1, (2, 1, 9, 70)):
        inputs = {"q": floats(batch, 4, queries, 16), "k": floats(batch, 2, 70, 16), "bias": floats(*mask)}
        inputs["v"] = floats(batch, 2, 70, 16, seed=1)
        assert_close(list(compiled.run(inputs)), run_onnxruntime(model, inputs))


@pytest.mark.slow
@pytest.mark.parametrize("kind", TYPES)
def test_masked_rows_and_extremes_come_out_as_written(kind):
    t, number, most = TYPES[kind], np.dtype(kind).type, np.finfo(kind).max
    graph = f"""g ({t}[1,1,S,16] q, {t}[1,1,300,16] k, {t}[1,1,300,16] v, {t}[S,300] bias) => (y, z) {{
        kt = Transpose<perm = [0, 1, 3, 2]>(k) ks = Mul(kt, small)
        s = MatMul(q, ks) m = Add(s, bias) p = Softmax(m) y = MatMul(p, v)
        s2 = MatMul(q, ks) m2 = Add(s2, bias) p2 = Softmax(m2)
        n = IsNaN(p2) g = Where(n, zero, p2) z = MatMul(g, v) }}"""
    model = parse_model(graph, 21, {"small": number(0.125), "zero": number(0)})
    assert fused_count(model) == 2
    q, k, v = (floats(1, 1, rows, 16, seed=n).astype(kind) for n, rows in enumerate((10, 300, 300)))
    bias = np.zeros((10, 300), kind)
    bias[1], bias[2, :256], bias[3, 1:], bias[4] = -np.inf, -np.inf, -np.inf, -most
    bias[5, 3], bias[6, 200], bias[7, :128], bias[7, 299] = np.nan, np.inf, -np.inf, np.nan
    q[..., 0], k[..., 0], v[0, 0, 9, 15] = 0, 0, np.inf
    q[0, 0, 8, 0], k[0, 0, 5, 0] = most / 2, 8  # it would overflow if the keys were scaled after the product
    q[0, 0, 9, 0] = most
    bias[9, 5] = most  # and this score does overflow
    fused, plain = (backend.prepare(model, strict_warnings=True, optimize=optimize) for optimize in (True, False))
    for rows in np.s_[:], np.s_[1:5], np.s_[5:9]:  # packed, and read in place
        inputs = [q[:, :, rows], k, v, bias[rows]]
        for got, want in zip(fused.run(inputs), plain.run(inputs), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5 if kind == "f" else 1e-3)
    y, z = (result[0, 0, :, :15] for result in fused.run([q, k, v, bias]))
    spoiled = [1, 5, 6, 7, 9]
    assert np.isnan(y[spoiled]).all() and not z[spoiled].any() and np.isfinite(np.delete(y, spoiled, 0)).all()
    np.testing.assert_array_equal(y[[3, 8]], v[0, 0, [0, 5], :15])


@pytest.mark.parametrize("semantics", ["onnx", "onnxruntime"])
def test_float16_keeps_every_rounding(semantics):
    """Each sum of products has one term, so its order cannot matter, and the results are the probabilities."""
    graph = """g (float16[1,1,S,8] q, float16[1,1,136,8] k, float16[1,1,136,136] v) => (y) {
        kt = Transpose<perm = [0, 1, 3, 2]>(k) ks = Mul(kt, c) s = MatMul(q, ks) m = Mul(s, c)
        p = Softmax(m) y = MatMul(p, v) }"""
    model = parse_model(graph, 21, {"c": np.float16(1.3)})
    assert fused_count(model) == 1
    q, k = (np.eye(8) * 1.7).astype("e")[None, None], floats(1, 1, 136, 8).astype("e")
    fused, plain = (backend.prepare(model, semantics=semantics, optimize=optimize) for optimize in (True, False))
    for queries in 2, 8:
        inputs = [q[:, :, :queries], k, np.eye(136, dtype="e")[None, None]]
        (got,), (want,) = fused.run(inputs), plain.run(inputs)
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-7)
        assert (got == want).mean() > 0.99  # the last bit of a float32 exponential may still tip a rounding


def test_a_cache_that_is_state_inside_a_branch_on_threads():
    graph = """g (float16[1,2,S,16] q, float16[1,2,P,16] past, bool c) => (y, float16[1,2,T,16] k) {
        k = Concat<axis = 2>(past, q) v = Identity(k)
        y = If(c) <then_branch = t () => (a) { PLAIN }, else_branch = e () => (b) { b = Neg(q) }> }"""
    model, options = parse_model(graph.replace("PLAIN", PLAIN)), {"state": "past=k", "input_dim": "P<=300"}
    assert fused_count(model, **options) == 1
    session, past = emx_cgen.load(model, parallel=True, **options), np.zeros((1, 2, 0, 16), "e")
    for step, queries in enumerate((130, 1, 3)):
        inputs = {"q": floats(1, 2, queries, 16, seed=step).astype("e") / 2, "c": np.array(True)}
        want, past = run_onnxruntime(model, {**inputs, "past": past})
        np.testing.assert_allclose(session.run(inputs)[0], want, atol=5e-3)


def square(body, outputs="y", t="float", keys=64):
    ports = ", ".join(f"{t}[1,1,{keys},64] {name}" for name in "qkv")
    weights = {"trained": floats(64, 8), "fixed": floats(1, 1, 64, 64), "one": np.float32(1), "zero": np.float32(0)}
    weights |= {"row": [1, 1, 1, 4096], "back": [1, 1, 64, 64]}
    return parse_model(f"g ({ports}) => ({outputs}) {{ {body} }}", 21, weights)


@pytest.mark.parametrize(
    ("body", "count"),
    [
        (f"{PLAIN} y = Relu(a)", 1),
        (f"{PLAIN} y = Floor(a)", 0),
        (f"{PLAIN} b = MatMul(a, trained) y = Floor(b)", 1),
        (f"{PLAIN} y = Add(a, p)", 0),
        (f"{PLAIN} y = Add(a, s)", 0),
        (f"{PLAIN} y = Add(a, kt)", 1),
        (f"{PLAIN} p2 = Softmax(a) y = MatMul(p2, v)", 1),
        (f"{PLAIN} s2 = MatMul(a, kt) p2 = Softmax(s2) y = MatMul(p2, a)", 2),
        ("s = MatMul(q, k) f = Floor(s) p = Softmax(f) y = MatMul(p, v)", 0),
        ("s = MatMul(q, k) p = Softmax<axis = 2>(s) y = MatMul(p, v)", 0),
        ("s = MatMul(q, k) p = LogSoftmax(s) y = MatMul(p, v)", 0),
        ("s = MatMul(q, k) p = Softmax(s) y = MatMul(p, p)", 0),
        ("s = MatMul(q, k) p = Softmax(s) y = MatMul(p, s)", 0),
        ("s = MatMul(q, k) p = Softmax(s) y = MatMul(v, p)", 0),
        ("s = MatMul(q, k) p = Softmax(s) y = MatMul(p, fixed)", 0),
        ("s = MatMul(q, fixed) p = Softmax(s) y = MatMul(p, v)", 0),
        ("s = MatMul(q, k) p = Softmax(s) t = Transpose<perm = [0, 1, 3, 2]>(p) y = MatMul(t, v)", 0),
        ("s = MatMul(q, k) t = Transpose<perm = [0, 1, 3, 2]>(s) p = Softmax(t) y = MatMul(p, v)", 0),
        ("s = MatMul(q, k) r = Reshape(s, row) p = Softmax(r) b = Reshape(p, back) y = MatMul(b, v)", 0),
        ("s = MatMul(q, k) p = Softmax(s) n = IsNaN(p) g = Where(n, zero, p) y = MatMul(g, v)", 1),
        ("s = MatMul(q, k) p = Softmax(s) n = IsNaN(p) g = Where(n, one, p) y = MatMul(g, v)", 0),
        ("s = MatMul(q, k) p = Softmax(s) n = IsNaN(q) g = Where(n, zero, p) y = MatMul(g, v)", 0),
    ],
)
def test_the_graphs_that_it_takes(body, count):
    assert fused_count(square(body)) == count


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ({"outputs": "a, p"}, {}),
        ({"keys": 63}, {}),
        ({"t": "double"}, {}),
        ({"t": "bfloat16"}, {}),
        ({"t": "float16"}, {"fp16_accumulation_strategy": "simple"}),
        ({}, {"fp32_accumulation_strategy": "fp64"}),
        ({}, {"reproducible": True}),
        ({}, {"optimize": False}),
        ({}, {"target": "generic"}),
    ],
)
def test_elsewhere_the_c_is_as_without_the_search(form, options, monkeypatch):
    model, options = square(PLAIN, **{"outputs": "a", **form}), {"target": X86, **options}
    checksum = emx_cgen.compile(model, **options).program.checksum
    monkeypatch.setattr("emx_cgen.kernels.planning.recognise_attention", lambda *_: None)
    assert checksum == emx_cgen.compile(model, **options).program.checksum


def test_probabilities_that_are_the_next_state_stay():
    graph = f"g (float[1,1,64,64] q, float[1,1,64,64] k, float[1,1,64,64] v) => (a, p) {{ {PLAIN} }}"
    assert fused_count(parse_model(graph), state="q=p") == 0
