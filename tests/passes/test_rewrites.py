"""Each float rewrite at the edge of where it is valid: it may add rounding noise, and nothing else."""

import numpy as np
import pytest
from support import assert_close, assert_matches_onnxruntime, floats, parse_model, run_compiled

import emx_cgen

F = np.float32
MAGIC = F(1.5 * 2**23)
TARGETS = ["generic", "native"]


def code_of(model, **options):
    return emx_cgen.compile(model, **options).program.code


def chain(first, steps, last="Identity({})"):
    """The text of `first`, of each step with its constant, and of `last`; and the constants."""
    lines = [f"t0 = {first}", *(f"t{n + 1} = {op}(t{n}, c{n})" for n, (op, _) in enumerate(steps))]
    text = " ".join([*lines, "y = " + last.format(f"t{len(steps)}")])
    return text, {f"c{n}": F(value) for n, (_, value) in enumerate(steps)}


# From `q`, which is x / 41 and so a whole number, to the result.
STEP_FUNCTIONS = {
    "Floor": "y = Floor(q)",
    "Ceil": "n = Neg(q) y = Ceil(n)",
    "Round": "h = Add(q, half) y = Round(h)",
    "Cast": "y = Cast<to = 6>(q)",
    "Mod": "y = Mod<fmod = 1>(q, one)",
    "Equal": "y = Equal(q, one)",
    "Less": "y = Less(q, one)",
    "Sign": "e = Sub(q, one) y = Sign(e)",
    "ThresholdedRelu": "e = Sub(two, q) y = ThresholdedRelu(e)",
    "ArgMax": "c = Concat<axis = 1>(q, ones) s = Softmax(c) y = ArgMax<axis = 1>(s)",
    "TopK": "c = Concat<axis = 1>(q, ones) v, y = TopK(c, k)",
    "through a reduction": "r = Relu(q) u = Transpose(r) m = ReduceMax(u, axes) y = Floor(m)",
    "through a scan": "c = CumSum(q, axis) y = Floor(c)",
    "through a product": "p = MatMul(q, eye) y = Floor(p)",
    "through a branch": """b = If<then_branch = a () => (u) { u = Abs(q) },
        else_branch = e () => (v) { v = Neg(q) }>(go)
        y = Floor(b)""",
    "round a loop": """s, y = Loop<body = b (int64 i, bool on, float[8,4] old) => (more, new, seen) {
        more = Identity(on) seen = Floor(old) new = Abs(q) }>(twice, "", ones)""",
}


@pytest.mark.slow
@pytest.mark.parametrize("product", ["MatMul(real, eye)", "Cast<to = 1>(whole)"], ids=["float", "integer"])
@pytest.mark.parametrize("step", STEP_FUNCTIONS)
def test_an_exact_quotient_stays_exact_ahead_of_a_step(step, product):
    weights = {"eye": np.eye(4, dtype=F), "codes": np.eye(4, dtype=np.uint8), "ones": np.ones((8, 4), F)}
    weights |= {"d": F(41), "half": F(0.5), "one": F(1), "two": F(2), "k": [1], "axes": [0], "axis": 1, "twice": 2}
    text = f"""g (uint8[8,4] x, bool go) => (y) {{
        real = Cast<to = 1>(x) whole = MatMulInteger(x, codes) t = {product} q = Div(t, d) {STEP_FUNCTIONS[step]} }}"""
    x = np.uint8(41 * np.minimum(np.arange(32).reshape(8, 4) % 7, np.arange(8)[:, None]))
    assert_matches_onnxruntime(parse_model(text, weights=weights), {"x": x, "go": np.array(True)}, rtol=0, atol=0)


@pytest.mark.parametrize("first", ["Identity(x)", "MatMul(x, eye)"])
@pytest.mark.parametrize("rest", ["s = Sub(t, k) y = Ceil(s)", "n = Neg(t) s = Add(k, n) y = Sign(s)"])
def test_a_product_is_rounded_before_a_sum_ahead_of_a_step(first, rest):
    """It shows on a CPU with a fused multiply-add."""
    text = f"g (float[5,9] x, float[5,9] k) => (y) {{ p = {first} t = Mul(p, tenth) {rest} }}"
    model = parse_model(text, weights={"eye": np.eye(9, dtype=F), "tenth": F(0.1)})
    x = np.arange(45, dtype=F).reshape(5, 9)
    assert not run_compiled(model, {"x": x, "k": x * F(0.1)})[0].any()


@pytest.mark.parametrize(
    ("factor", "last", "is_kept_apart"), [(0.1, "Floor", True), (0.25, "Floor", False), (0.1, "Abs", False)]
)
def test_other_products_may_fuse_with_a_sum(factor, last, is_kept_apart):
    text, constants = chain("Identity(x)", [("Mul", factor), ("Add", 3)], last + "({})")
    assert ("+ 0.0f" in code_of(parse_model(f"g (float[9] x) => (y) {{ {text} }}", weights=constants))) == is_kept_apart


@pytest.mark.parametrize("activation", ["Relu(n)", "LeakyRelu(n)", "PRelu(n, s)", "Elu(n)", "Selu(n)", "HardSwish(n)"])
def test_batch_norm_still_folds_in_a_network_that_ends_in_a_step(activation):
    weights = {"w": floats(8, 8, 3, 3), "u": floats(4, 8, 1, 1), "s": floats(8, 1, 1), "v": np.abs(floats(8)) + 0.5}
    weights |= {name: floats(8, seed=seed) for seed, name in enumerate("bgem", 1)}
    text = f"""g (float[1,8,6,6] x) => (y) {{ c = Conv(x, w, b) n = BatchNormalization(c, g, e, m, v)
        a = {activation} l = Conv(a, u) y = ArgMax<axis = 1>(l) }}"""
    stored = emx_cgen.compile(parse_model(text, weights=weights)).report.weight_bytes
    assert stored == weights["w"].nbytes + weights["u"].nbytes + 8 * 4 * (1 + activation.startswith("PRelu"))


DELIBERATE = {
    "rounding": [("Mul", 2), ("Add", MAGIC), ("Sub", MAGIC)],
    "rounding, then more": [("Add", MAGIC), ("Sub", MAGIC - 1000), ("Mul", 3)],
    "rounding in one channel": [("Mul", 2), ("Add", [MAGIC, 1]), ("Sub", [MAGIC, 3])],
    "rounding to a fine grid": [("Mul", 1e-6), ("Add", 1), ("Sub", 0.5), ("Sub", 0.5), ("Mul", 1e6)],
    "overflow": [("Mul", 1e30), ("Mul", 1e30), ("Mul", 1e-30), ("Mul", 2e-30)],
    "underflow": [("Mul", 1e-22), ("Mul", 1e-22), ("Mul", 1e22), ("Mul", 2e22)],
    "a division by 0": [("Add", 1), ("Div", 0)],
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("steps", DELIBERATE)
def test_constants_that_act_on_purpose_are_not_cancelled(steps, target):
    text, weights = chain("MatMul(x, w)", DELIBERATE[steps])
    model = parse_model(f"g (float[2,2] x) => (y) {{ {text} }}", weights={**weights, "w": np.eye(2, dtype=F)})
    assert_matches_onnxruntime(model, {"x": F([[0.3, 1.7], [-2.6, 40.2]])}, rtol=1e-6, atol=0, target=target)


EXTREMES = {  # the weights, the inputs and the steps
    "a weight overflows": ([1e36, 1e36], [1e-10, 0], [("Mul", 1000)]),
    "a weight underflows": ([1e-30, 1], [1e30, 0], [("Mul", 1e-20)]),
    "a partial sum overflows": ([1, 1], [2.0**100, -(2.0**100)], [("Mul", 1e10)]),
    "the scale overflows": ([1, 1], [1e-30, 0], [("Mul", 1e20), ("Mul", 1e20)]),
    "the scale underflows": ([1, 1], [1e30, 0], [("Div", 1e25), ("Div", 1e25)]),
    "the shift overflows": ([1e38, 1], [1, 0], [("Sub", 1e38), ("Mul", 100)]),
    "a large shift is taken off first": ([1, 1], [MAGIC, 1], [("Sub", MAGIC), ("Mul", 0.1)]),
}


@pytest.mark.parametrize("case", EXTREMES)
def test_a_scale_joins_nothing_that_it_would_push_out_of_range(case):
    w, x, steps = EXTREMES[case]
    text, weights = chain("MatMul(x, w)", steps)
    model = parse_model(f"g (float[1,2] x) => (y) {{ {text} }}", weights={**weights, "w": F([w, w]).T})
    assert_matches_onnxruntime(model, {"x": F([x])}, rtol=1e-6, atol=0, target="generic")


@pytest.mark.parametrize("at_run_time", ["", "a", "ab"])
@pytest.mark.parametrize(("a", "b"), [(1e20, 1e19), (1e36, 1e-36), (1e-36, 1e36), (3e-22, 3e-21)])
def test_quantisation_scales_whose_product_leaves_the_range(a, b, at_run_time):
    scales = {"a": np.array(a, F), "b": np.array(b, F)}
    weights = {"k": np.int8([[0, 127]] * 64), **{n: v for n, v in scales.items() if n not in at_run_time}}
    model = parse_model(
        f"""g (int8[1,64] q {"".join(f", float {name}" for name in at_run_time)}) => (y) {{
            x = DequantizeLinear(q, a) w = DequantizeLinear(k, b) y = MatMul(x, w) }}""",
        weights=weights,
    )
    got = run_compiled(model, [np.full((1, 64), 100, np.int8), *(scales[name] for name in at_run_time)])
    with np.errstate(over="ignore"):
        assert_close(got, [F([[0, 64 * 12700 * a * b]])], rtol=1e-6, atol=0)


def test_a_quantiser_with_a_short_scale_breaks_exact_ties_to_even():
    text = """g (uint8[128,1] q) => (y) {
        x = DequantizeLinear(q, one) w = DequantizeLinear(k, one) p = MatMul(x, w) y = QuantizeLinear(p, scale) }"""
    model = parse_model(text, weights={"one": F(1), "k": np.int8([[41, 41]]), "scale": F(82)})
    assert_matches_onnxruntime(model, {"q": np.arange(1, 256, 2, np.uint8)[:, None]}, rtol=0, atol=0)


def test_nan_gets_the_least_code_behind_a_relu():
    text = """g (int8[1,2] q, float[1,2] z) => (y) { x = DequantizeLinear(q, s) w = DequantizeLinear(k, s)
        p = MatMul(x, w) a = Add(p, z) r = Relu(a) y = QuantizeLinear(r, s, zero) }"""
    model = parse_model(text, weights={"s": F(0.5), "k": np.eye(2, dtype=np.int8), "zero": np.int8(0)})
    assert run_compiled(model, [np.int8([[4, 4]]), F([[np.nan, -9]])])[0].tolist() == [[-128, 0]]


@pytest.mark.parametrize("steps", ["rounding", "rounding to a fine grid", "overflow", "underflow"])
def test_fixed_point_keeps_what_floats_do_on_purpose(steps):
    text, weights = chain("Add(a, b)", DELIBERATE[steps], "QuantizeLinear({}, s, zero)")
    model = parse_model(
        f"g (int8[64] p, int8[64] q) => (y) {{ a = DequantizeLinear(p, s) b = DequantizeLinear(q, s) {text} }}",
        weights={**weights, "s": F(0.01), "zero": np.int8(0)},
    )
    p, q = np.random.default_rng(0).integers(-30, 30, (2, 64), np.int8)
    with np.errstate(all="ignore"):
        value = p * F(0.01) + q * F(0.01)
        for op, operand in DELIBERATE[steps]:
            value = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}[op](value, F(operand))
        want = np.int8(np.clip(np.rint(value / F(0.01)), -128, 127))
    assert_close(run_compiled(model, [p, q], target="cortex-m3"), [want], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("last", "weight", "is_used"), [("Relu(c)", 1, True), ("Greater(c, zero)", 1, False), ("Relu(c)", 3e38, False)]
)
def test_winograd_serves_neither_a_step_nor_weights_that_it_would_overflow(last, weight, is_used):
    weights = {"w": np.full((16, 16, 3, 3), weight, F), "zero": F(0)}
    model = parse_model(f"g (float[1,16,12,12] x) => (y) {{ c = Conv(x, w) y = {last} }}", weights=weights)
    assert ("Winograd" in code_of(model, target="x86-64-v3")) == is_used


LOG_SOFTMAX_IN_PIECES = (
    "m = ReduceMax(x, axes) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, axes) l = Log(s) y = Sub(d, l)"
)


def test_the_log_sum_exp_rewrite_takes_each_exponential_once_and_is_an_optimisation():
    model = parse_model(f"g (float[1,3] x) => (y) {{ {LOG_SOFTMAX_IN_PIECES} }}", weights={"axes": [1]})
    x = F([[0, -30, -40]])
    assert code_of(model).count("expf(") == 1
    assert run_compiled(model, [x])[0][0, 0] == pytest.approx(-np.exp(-30) - np.exp(-40), rel=1e-6, abs=0)
    assert run_compiled(model, [x], optimize=False)[0][0, 0] == 0


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("rows", [1, 2, 40])
def test_the_log_sum_exp_rewrite_treats_constants_as_it_treats_inputs(rows, optimize):
    x = np.tile(F([[0, -30, -40]]), (rows, 1))
    fed = parse_model(f"g (float[{rows},3] x) => (y) {{ {LOG_SOFTMAX_IN_PIECES} }}", weights={"axes": [1]})
    folded = parse_model(f"g () => (y) {{ {LOG_SOFTMAX_IN_PIECES} }}", weights={"axes": [1], "x": x})
    assert "expf" not in code_of(folded, optimize=optimize)
    assert_close(run_compiled(folded, [], optimize=optimize), run_compiled(fed, [x], optimize=optimize), 1e-6, 0)
