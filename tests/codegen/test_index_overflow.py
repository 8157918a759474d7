"""Integer arithmetic that feeds an index or a shape keeps its ONNX value, on 32-bit targets too, or gives a status."""

import numpy as np
import pytest
from support import assert_close, floats, parse_model, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen import backend
from emx_cgen.errors import StatusError
from emx_cgen.ir.statements import Status

ON_BOTH_WIDTHS = pytest.mark.parametrize(
    "options", [{"target": "generic", "sanitize": True}, {"target": "cortex-m4"}], ids=["host", "32-bit"]
)


def numbers(dtype, **values):
    return {name: np.array(value, dtype) for name, value in values.items()}


@ON_BOTH_WIDTHS
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    "steps",
    [
        "p = Mul(r, big)  i = Mod(p, seven)",
        "p = Mul(r, big)  q = Div(p, big)  i = Mod(q, seven)",
        "s = Mul(r, r)  p = Mul(s, big)  t = Mul(p, big)  q = Max(t, zero)  i = Mod(q, seven)",
    ],
)
def test_a_computed_index_wraps_as_its_type_does(steps, dtype, options):
    weights = numbers(dtype, zero=0, one=1, count=8000, big=1_000_003, seven=7)
    model = parse_model(
        f"g (float[7] x) => (y) {{ r = Range(zero, count, one)  {steps}  y = Gather(x, i) }}", 21, weights
    )
    inputs = {"x": floats(7)}
    assert_close(run_compiled(model, inputs, **options), run_onnxruntime(model, inputs), 0, 0)


EXTENT_WEIGHTS = {
    **numbers(np.int64, zero=[0], one=[1], big=[1_000_000], other=[3_000_007], origin=0, stride=400_000_000),
    **numbers(np.int32, big32=[1_000_003], prime32=[1009]),
}
EXTENT_MODELS = {
    "ratio": "p = Mul(n, big)  e = Div(p, other)  y = Slice(x, zero, e)",
    "square": "s = Mul(n, n)  p = Mul(s, big)  e = Mod(p, other)  f = Mod(e, n)  y = Slice(x, zero, f)",
    "far_end": "e = Mul(n, big)  y = Slice(x, one, e)",
    "far_step": "e = Mul(n, big)  y = Slice(x, one, n, zero, e)",
    "int32": "m = Cast<to = 6>(n)  p = Mul(m, big32)  r = Mod(p, prime32)  e = Cast<to = 7>(r)  y = ConstantOfShape(e)",
    "int32_end": "m = Cast<to = 6>(n)  p = Mul(m, big32)  e = Cast<to = 7>(p)  y = Slice(x, zero, e)",
    "int64": "p = Mul(n, big)  q = Mul(p, big)  r = Mul(q, big)  e = Mod(r, n)  y = Slice(x, e, n)",
    "range": "p = Mul(n, big)  e = Squeeze(p)  y = Range(origin, e, stride)",
    "index": "p = Mul(n, other)  q = Add(p, big)  e = Mod(q, n)  y = Gather(x, e)",
    "condition": "p = Mul(n, big)  q = Mul(n, other)  t = Less(p, q)  e = Where(t, one, n)  y = Slice(x, zero, e)",
    "diagonal": "p = Mul(n, big)  k = Squeeze(p)  row = Unsqueeze(x, zero)  y = Trilu(row, k)",
    "counted": "c = NonZero(x)  m = Shape<start = 1>(c)  p = Mul(m, big)  e = Div(p, other)  y = Slice(x, zero, e)",
}


@pytest.mark.slow
@ON_BOTH_WIDTHS
@pytest.mark.parametrize("name", EXTENT_MODELS)
def test_arithmetic_on_extents_is_exact_past_32_bits(name, options):
    model = parse_model(f"g (float[N] x) => (y) {{ n = Shape(x)  {EXTENT_MODELS[name]} }}", 21, EXTENT_WEIGHTS)
    compiled = backend.prepare(model, strict_warnings=True, **options)
    for size in (5, 3000):
        inputs = {"x": floats(size)}
        assert_close(list(compiled.run(inputs)), run_onnxruntime(model, inputs), 0, 0)


def status_of(compiled, inputs):
    with pytest.raises(StatusError) as caught:
        compiled.run(inputs)
    return caught.value.status


def test_a_product_of_int32_extents_cancels_and_is_checked():
    text = """g (float[N] x) => (y) {
        n = Shape(x)  m = Cast<to = 6>(n)  p = Mul(m, big32)  q = Div(p, big32)  e = Cast<to = 7>(q)
        y = Reshape(x, e) }"""
    model = parse_model(text, 21, EXTENT_WEIGHTS)
    assert "float y[restrict N]" in emx_cgen.compile(model).files["model.h"]
    compiled = backend.prepare(model, strict_warnings=True)
    assert_close(list(compiled.run({"x": floats(2147)})), [floats(2147)])
    assert status_of(compiled, {"x": floats(2148)}) == Status.CAPACITY_EXCEEDED


def test_an_extent_past_64_bits_gives_a_status():
    text = """g (float[N] x) => (y) {
        n = Shape(x)  s = Mul(n, n)  t = Mul(s, s)  p = Mul(t, big)  q = Div(p, other)  e = Min(q, one)
        y = ConstantOfShape(e) }"""
    compiled = backend.prepare(parse_model(text, 21, EXTENT_WEIGHTS), sanitize=True)
    assert compiled.run({"x": floats(100)})[0].shape == (1,)
    assert status_of(compiled, {"x": floats(3000)}) == Status.CAPACITY_EXCEEDED


@ON_BOTH_WIDTHS
def test_a_tensor_that_takes_no_memory_is_still_held_to_the_limits(options):
    text = """g (float[N] x) => (y) {
        n = Shape(x)  f = Cast<to = 1>(n)  g = Mul(f, scale)  e = Cast<to = 7>(g)  all = Expand(half, e)
        y = ReduceSum(all) }"""
    compiled = backend.prepare(parse_model(text, 21, numbers(np.float32, scale=[1e6], half=[0.5])), **options)
    assert compiled.run({"x": floats(1)})[0] == 500_000
    assert status_of(compiled, {"x": floats(600)}) == Status.CAPACITY_EXCEEDED


def test_a_quotient_that_underflows_is_no_number():
    text = """g (uint16[3] x) => (y) {
        f = Cast<to = 1>(x)  a = Add(f, one)  b = Mul(a, tiny)  c = Mul(b, tiny)  d = Div(c, c)
        y = Cast<to = 6>(d) }"""
    model = parse_model(text, 21, numbers(np.float32, one=1, tiny=1e-30))
    assert run_compiled(model, {"x": np.uint16([0, 7, 65535])})[0].tolist() == [0, 0, 0]
