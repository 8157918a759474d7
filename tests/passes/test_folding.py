"""Constants fold to the bits that `generic` computes at run time, in time and memory that fit the model's size."""

import tracemalloc

import numpy as np
import pytest
from support import floats, parse_model, run_compiled

import emx_cgen
from emx_cgen.ir import evaluate

SUMS = {
    "ReduceSum": "y = ReduceSum(x)",
    "ReduceSum along one axis": "y = ReduceSum(x, last)",
    "ReduceSum across axes": "y = ReduceSum(x, outer)",
    "ReduceMean": "y = ReduceMean(x, last)",
    "ReduceL2": "y = ReduceL2(x)",
    "ReduceProd": "s = Softsign(x) h = HardSigmoid<alpha = 0.01, beta = 0.99>(s) y = ReduceProd(h)",
    "MatMul": "y = MatMul(x, columns)",
    "Conv": "y = Conv<pads = [1, 1, 1, 1]>(x, taps)",
    "AveragePool": "y = AveragePool<kernel_shape = [3, 17], pads = [1, 2, 1, 2]>(x)",
    "LayerNormalization": "y = LayerNormalization(x, gains)",
    "the sign of a zero": "z = Sub(x, x) n = Neg(z) r = Relu(n) s = ReduceSum(n, last) y = Concat<axis = 3>(r, s)",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float", {}),
        ("float", {"fp32_accumulation_strategy": "fp64"}),
        ("float16", {}),
        ("float16", {"fp16_accumulation_strategy": "simple"}),
        ("double", {}),
    ],
)
@pytest.mark.parametrize("text", SUMS)
def test_a_sum_folds_in_the_order_and_the_precision_of_the_c(text, dtype, options):
    operands = {"x": floats(1, 4, 5, 300), "columns": floats(300, 9), "taps": floats(8, 4, 3, 3), "gains": floats(300)}
    operands = {name: value.astype("f" if dtype == "float" else dtype) / 3 for name, value in operands.items()}
    weights = {**operands, "last": [-1], "outer": [1, 3]}
    folded = parse_model(f"g () => (y) {{ {SUMS[text]} }}", weights=weights)
    x = weights.pop("x")
    fed = parse_model(f"g ({dtype}[1,4,5,300] x) => (y) {{ {SUMS[text]} }}", weights=weights)
    (want,), (got,) = (run_compiled(*run, target="generic", **options) for run in ((fed, [x]), (folded, [])))
    assert got.tobytes() == want.tobytes()


@pytest.mark.parametrize("target", ["generic", "native"])
def test_a_folded_sum_loses_what_a_float32_accumulator_loses(target):
    model = parse_model("g () => (y) { y = ReduceSum(x) }", weights={"x": np.float32([2**24, *[1] * 300, -(2**24)])})
    assert run_compiled(model, [], target=target)[0] == 0


def peak_bytes(model):
    emx_cgen.compile(parse_model("g (float[1] x) => (y) { y = Neg(x) }"))  # imports the operators
    tracemalloc.start()
    try:
        return emx_cgen.compile(model), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


EXPANSIONS = {
    "Range": "t = Range(zero, count, one)",
    "ConstantOfShape": "t = ConstantOfShape(shape)",
    "an outer product": "r = Range(zero, side, one) c = Unsqueeze(r, last) t = Mul(r, c)",
    "doubling": "t0 = Range(zero, side, one) "
    + " ".join(f"t{n + 1} = Concat<axis = 0>(t{n}, t{n})" for n in range(13))
    + " t = Neg(t13)",
}


@pytest.mark.parametrize("expansion", EXPANSIONS)
def test_a_huge_constant_from_a_small_model_is_left_to_run_time(expansion):
    weights = {name: np.float32(n) for name, n in {"zero": 0, "one": 1, "side": 10**4, "count": 10**8}.items()}
    text = f"g () => (y) {{ {EXPANSIONS[expansion]} s = Sin(t) c2 = Cos(s) y = ReduceMax(c2) }}"
    compilation, peak = peak_bytes(parse_model(text, weights={**weights, "shape": [10**8], "last": [1]}))
    assert "greatest" in compilation.program.code and peak < 100e6


def test_a_long_chain_on_a_large_weight_holds_few_copies():
    w = floats(2**20)
    steps = " ".join(f"t{n + 1} = Neg(t{n})" for n in range(40))
    compilation, peak = peak_bytes(parse_model(f"g () => (y) {{ {steps} y = ReduceMax(t40) }}", weights={"t0": w}))
    assert compilation.report.weight_bytes <= 4 and peak < 10 * w.nbytes


@pytest.mark.parametrize("size", [100, 2**19])
def test_taking_a_result_from_each_step_of_a_chain_is_not_quadratic(size, monkeypatch):
    def evaluations(count):
        steps = " ".join(
            f"t{n + 1} = Neg(t{n}) m{n} = Slice(t{n}, zero, one) s{n + 1} = Add(s{n}, m{n})" for n in range(count)
        )
        weights = {"t0": floats(size), "zero": [0], "one": [1]}
        calls.clear()
        emx_cgen.compile(parse_model(f"g (float[1] s0) => (s{count}) {{ {steps} }}", weights=weights))
        return len(calls)

    calls, plain = [], evaluate._evaluate
    monkeypatch.setattr(evaluate, "_evaluate", lambda *arguments: calls.append(None) or plain(*arguments))
    assert evaluations(120) < 2.5 * evaluations(60)


def test_a_constant_larger_than_a_block_folds_right():
    w = floats(3, 700, 500)
    model = parse_model("g () => (y, z) { y = Transpose(w) z = ReduceMax(w, axes) }", weights={"w": w, "axes": [1]})
    y, z = run_compiled(model, [])
    assert np.array_equal(y, w.T) and np.array_equal(z, w.max(1, keepdims=True))


def test_a_large_product_of_constants_has_the_bits_of_the_plain_c():
    v, w, x = floats(2, 150, 260), floats(2, 260, 270), floats(2, 150, 270)
    text = "g (float[2, 150, 270] x{}) => (y) {{ c = MatMul(v, w) y = Add(x, c) }}"
    folded = parse_model(text.format(""), weights={"v": v, "w": w})
    computed = parse_model(text.format(", float[2, 150, 260] v"), weights={"w": w})
    assert emx_cgen.compile(folded).report.macs == 0
    options = {"target": "generic", "optimize": False, "cflags": ("-ffp-contract=off",)}
    np.testing.assert_array_equal(run_compiled(folded, [x])[0], run_compiled(computed, [x, v], **options)[0])


@pytest.mark.parametrize(("size", "rank", "base", "stored"), [(1500, 8, False, 24_000), (200, 2, True, 40_000)])
def test_a_product_of_constants_is_stored_unless_it_outgrows_them(size, rank, base, stored):
    weights = {"a": floats(size, rank), "b": floats(rank, size), "w": floats(*[size] * 2 * base)}
    text = f"g (float[{size}, {size}] x) => (y) {{ c = MatMul(a, b) d = Add(c, w) y = Mul(x, d) }}"
    report = emx_cgen.compile(parse_model(text, weights=weights)).report
    assert report.weight_bytes == pytest.approx(4 * stored, rel=0.02)
