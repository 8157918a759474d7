"""The fused attention kernel: its results, and where it is used."""

import numpy as np
import pytest
from firmware_support import require_target
from numerics_support import Nodes, Weight
from support import assert_close, floats, parse_model, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen import backend
from emx_cgen.ir.plans import Region
from emx_cgen.kernels.attention import _FusedAttention
from emx_cgen.targets import find_target

X86 = "x86-64-v3"


@pytest.fixture
def native():
    if not find_target("native").lanes:
        pytest.skip("this machine has no vector target")
    return "native"


def fused_count(model, **options):
    return sum(layer.kernel == "vector attention" for layer in emx_cgen.compile(model, **options).report.layers)


def qkv(heads, shared, queries, keys, size=16, width=16, batch=1):
    shapes = (heads, queries, size), (shared, keys, size), (shared, keys, width)
    return [floats(batch, *shape, seed=seed) for seed, shape in enumerate(shapes)]


def in_float64(q, k, v, bias=0.0):
    """A row without a visible key gives zeros."""
    k, v = (np.repeat(x.astype("d"), q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + bias
    peaks = scores.max(3, keepdims=True, initial=-np.inf)
    terms = np.exp(scores - np.where(peaks == -np.inf, 0, peaks))
    return (terms / np.maximum(terms.sum(3, keepdims=True), 1) @ v).astype("f")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["native", "aarch64"])
def test_dynamic_lengths_at_the_edges_of_tiles_blocks_and_chunks(target, native):
    require_target(target)
    graph = """g (float[N,6,S,32] q, float[N,2,L,32] k, float[N,2,L,80] v, float[S,L] bias) => (y) {
        y = Attention(q, k, v, bias) }"""
    model = parse_model(graph, 24)
    assert fused_count(model, target=target) == 1
    compiled = backend.prepare(model, target=target, strict_warnings=True, sanitize=target == "native")
    for queries, keys in (0, 5), (2, 0), (4, 0), (1, 1), (1, 127), (2, 129), (3, 1), (3, 128), (16, 17), (17, 259):
        operands = [*qkv(6, 2, queries, keys, 32, 80, batch=2), floats(queries, keys) * 3]
        assert_close(list(compiled.run(operands)), [in_float64(*operands)])


def test_masks_and_options_against_onnxruntime(native):
    nodes, last = Nodes(opset=24), np.int32([149])
    nodes.add("Attention", *qkv(2, 2, 131, 131), is_causal=1, softcap=2.0)
    nodes.add("Attention", *qkv(5, 1, 1, 140, width=48), floats(5, 1, 140) > 0)
    nodes.add("Attention", *qkv(2, 1, 2, 200, batch=2), None, None, None, np.array([130, 7]))
    joined = [floats(1, length, 32, seed=seed) for seed, length in enumerate((7, 70, 70))]
    nodes.add("MultiHeadAttention", *joined, None, np.int32([66]), domain="com.microsoft", num_heads=2)
    for steps in (1, 20):
        new, past = floats(1, steps, 6 * 16), qkv(1, 1, 1, 150 - steps)[1:]
        operands = new, None, None, *past, last, Weight(last + 1), *[None] * 4, floats(4) + 2
        attributes = {"domain": "com.microsoft", "num_heads": 4, "kv_num_heads": 1, "local_window_size": 9 + steps}
        nodes.add("GroupQueryAttention", *operands, outputs=3, **attributes)
    assert fused_count(nodes.model, target=native) == len(nodes.nodes)
    assert_close(nodes.run(), nodes.run_onnxruntime())


def test_keys_and_values_whose_features_are_not_adjacent(native):
    graph = """g (float[1,2,1,16] q, float[1,2,16,70] kt, float[1,2,16,70] vt) => (y) {
        k = Transpose<perm = [0, 1, 3, 2]>(kt)
        v = Transpose<perm = [0, 1, 3, 2]>(vt)
        y = Attention(q, k, v) }"""
    model, inputs = parse_model(graph, 24), {"q": floats(1, 2, 1, 16), "kt": floats(1, 2, 16, 70)}
    inputs["vt"] = floats(1, 2, 16, 70, seed=1)
    assert fused_count(model, target=native) == 1
    assert_close(run_compiled(model, inputs), run_onnxruntime(model, inputs))


def test_extremes_come_out_as_without_the_kernel(native):
    (q, k, v), bias = qkv(1, 1, 8, 300), np.zeros((8, 300), "f")
    v[..., 0], v[..., 1] = 3e38, 1e-35  # a plain sum of the first would overflow
    bias[1], bias[2, :256], bias[3, 1:] = -np.inf, -np.inf, -np.inf
    bias[4], bias[5] = np.arange(300) * 50, np.finfo("f").min
    bias[6, 3], bias[7, 200] = np.nan, np.inf
    nodes = Nodes(opset=24).add("Attention", q, k, v, bias).add("Attention", q.repeat(2, 1), k, v, bias)
    joined = [x[0] for x in (q, k, v)]
    nodes.add("MultiHeadAttention", *joined, None, None, bias[None, None], domain="com.microsoft", num_heads=1)
    assert fused_count(nodes.model, target=native) == 3
    got = nodes.run()
    assert np.isfinite(got[0][0, 0, :6]).all() and not got[0][0, 0, 1].any() and np.isnan(got[2][0, 1]).all()
    np.testing.assert_array_equal(got[0][0, 0, 3], v[0, 0, 0])
    for ours, plain in zip(got, nodes.run(optimize=False)):
        np.testing.assert_allclose(ours[..., :2], plain[..., :2], rtol=1e-5)
        np.testing.assert_allclose(ours[..., 2:], plain[..., 2:], atol=1e-5)


def test_a_region_alone(native, monkeypatch):
    whole, regions = _FusedAttention.emit, [Region(1, 2, 2), Region(0, 1, 1), None]

    def emit_one_region(plan, n, region=None):
        assert plan.cuts == {0: 1, 1: 2}
        n.fill(plan.out, 7.0)
        whole(plan, n, regions.pop())

    monkeypatch.setattr(_FusedAttention, "emit", emit_one_region)
    nodes = Nodes(opset=24)
    for _ in regions:
        nodes.add("Attention", *qkv(6, 3, 1, 64, batch=2))
    full, *parts = nodes.run()
    for got, inside in zip(parts, (np.s_[1], np.s_[:, 2:4])):
        want = np.full_like(full, 7)
        want[inside] = full[inside]
        np.testing.assert_array_equal(got, want)


def test_the_workspace_holds_no_scores_and_for_one_query_no_keys():
    def workspace(queries):
        model = Nodes(opset=24).add("Attention", *qkv(4, 2, queries, 2048)).model
        return emx_cgen.compile(model, target=X86).report.workspace_bytes

    assert workspace(1) < 2048 * 4
    assert workspace(2048) < 2048 * 2048


@pytest.mark.parametrize(
    ("sizes", "options", "count"),
    [
        ((64, 8), {}, 1),
        ((63, 8), {}, 0),
        ((64, 12), {}, 0),
        ((64, 256), {}, 1),
        ((64, 264), {}, 0),
        ((64, 8), {"target": "generic"}, 0),
        ((64, 8), {"optimize": False}, 0),
        ((64, 8), {"fp32_accumulation_strategy": "fp64"}, 0),
    ],
)
def test_the_sizes_and_options_that_it_takes(sizes, options, count):
    model = Nodes(opset=24).add("Attention", *qkv(1, 1, 2, *sizes)).model
    assert fused_count(model, **{"target": X86, **options}) == count


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("a = Attention(x, x, x) y = Floor(a)", 0),
        ("a = Attention(x, x, x) b = Attention(x, x, a) y = Floor(b)", 0),
        ("a = Attention(x, x, x) b = MatMul(a, trained) y = Floor(b)", 1),
        ("y = Attention(x, fixed, x)", 0),
        ("a = DequantizeLinear(codes, scale) y = Attention(a, a, x)", 0),
        ("a = Cast<to = 10>(x) y = Attention(a, a, a)", 0),
        ("y = Attention<softmax_precision = 11>(x, x, x)", 0),
    ],
)
def test_the_graphs_that_it_takes(body, count):
    weights = {"trained": floats(8, 8), "fixed": floats(1, 1, 64, 8), "scale": np.float32(0.1)}
    model = parse_model(f"g (float[1,1,64,8] x, int8[1,1,64,8] codes) => (y) {{ {body} }}", 24, weights)
    assert fused_count(model, target=X86) == count
