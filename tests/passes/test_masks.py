"""A large mask is computed where it is read."""

import numpy as np
import pytest
from support import assert_matches_onnxruntime, floats, parse_model

import emx_cgen

WEIGHTS = {"zero": 0, "one": 1, "two": 2, "reach": 40, "rows": [0], "columns": [1], "middle": [1, 2]}
WEIGHTS |= {"open": np.float32(0), "shut": np.float32(-1e9)}
POSITIONS = """shape = Shape(x)  n = Gather(shape, two)  r = Range(zero, n, one)
    i = Unsqueeze(r, columns)  j = Unsqueeze(r, rows)"""
MASKS = {
    "causal": "allowed = LessOrEqual(j, i)",
    "window": "d = Sub(i, j)  near = Less(d, reach)  past = GreaterOrEqual(d, zero)  allowed = And(near, past)",
    "after a past": """past = LessOrEqual(j, i)  start = Constant<value_ints = [30]>()  end = Unsqueeze(n, rows)
        new = Slice(past, start, end, columns)  size = Concat<axis = 0>(end, start)
        old = ConstantOfShape<value = bool[1] {1}>(size)  allowed = Concat<axis = 1>(old, new)""",
    "padded": "p = Cast<to = 9>(pad)  q = Unsqueeze(p, middle)  past = LessOrEqual(j, i)  allowed = And(past, q)",
}
LAYERS = """bias = Where(allowed, open, shut)  u = Attention(x, x, x, bias)  k = Transpose<perm = [0, 1, 3, 2]>(u)
    dots = MatMul(u, k)  scores = Where(allowed, dots, shut)  shares = Softmax(scores)  y = MatMul(shares, u)"""


def masked(kind, length):
    inputs = f"float[1, 2, {length}, 16] x, int64[1, {length}] pad"
    return parse_model(f"g ({inputs}) => (y) {{ {POSITIONS} {MASKS[kind]} {LAYERS} }}", 23, WEIGHTS)


@pytest.mark.parametrize("kind", MASKS)
@pytest.mark.parametrize("length", [8000, "L"])
def test_memory_grows_with_the_length_and_not_with_its_square(kind, length):
    bounds = ["L<=8000"] * (length == "L")
    report = emx_cgen.compile(masked(kind, length), target="x86-64-v3", input_dims=bounds).report
    assert report.workspace_bytes + report.weight_bytes < 1000 * 8000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "target"),
    [
        ("causal", "native"),
        ("window", "native"),
        ("after a past", "native"),
        ("padded", "native"),
        ("padded", "generic"),
    ],
)
def test_the_results_stay(kind, target):
    inputs = {"x": floats(1, 2, 150, 16) / 2, "pad": np.int64([[1] * 140 + [0] * 10])}
    assert_matches_onnxruntime(masked(kind, "L"), inputs, target=target)


def test_a_mask_of_a_loop_s_state_keeps_the_values_from_its_own_iteration():
    body = """b (int64 trip, bool go, float[300] v) => (more, next, row) {
        more = Identity(go)  i = Unsqueeze(v, columns)  j = Unsqueeze(v, rows)  less = Less(i, j)
        next = Neg(v)  kept = Where(less, next, open)  row = ReduceSum<keepdims = 0>(kept, columns) }"""
    model = parse_model(f"g (float[300] x) => (y, z) {{ y, z = Loop(two, , x) <body = {body}> }}", weights=WEIGHTS)
    assert_matches_onnxruntime(model, {"x": floats(300)}, atol=1e-3)
