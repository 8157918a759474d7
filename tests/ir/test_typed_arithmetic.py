"""Ranges decide which checks and helpers the C may leave out, so a range that is too narrow is a wrong result.

Random expressions are built twice: from variables, where the simplifier works by range, and from constants, where
numpy computes each step.
"""

import itertools
import math
import operator

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from emx_cgen.ir import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    UINT8,
    UINT32,
    call,
    cast,
    const,
    select,
    to_index,
)
from emx_cgen.ir.expr import variable
from emx_cgen.ir.extents import capacity_of, input_dim, is_run_time, run_time_extent
from emx_cgen.ir.rewrite import replace

INTEGERS = (INT8, UINT8, INT32, UINT32, INT64)
SHARED = ("add", "sub", "mul", "div", "rem", "max", "min")
ON_BITS = ("bit_and", "bit_or", "bit_xor", "shift_left", "shift_right")
COMPARISONS = ("less", "less_equal", "equal", "not_equal")
NUMBERS = st.sampled_from([-(2**31), -129, -128, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 127, 128, 255, 2**31 - 1])


# Underflow, overflow and their neighbours, in float32 and in float64.
REALS = st.sampled_from([0.0, 1e-320, 1e-200, 1e-45, 1e-39, 1e-30, 1e-20, 0.3, 0.5, 1.0, 7.0, 6e4, 1e20, 3e38, 1e300])
FLOATS = (FLOAT32, FLOAT64)


def numbers(dtype):
    return st.one_of(NUMBERS, REALS, REALS, REALS.map(operator.neg)) if dtype.is_float else NUMBERS


@st.composite
def pairs(draw, dtype, values, depth):
    """An expression, and its constant. `values` receives what each variable stands for."""
    kind = draw(st.sampled_from(["variable", "constant", *["binary", "binary", "cast", "unary", "choice"] * depth]))
    if kind in ("variable", "constant"):
        least, most = dtype.limits
        lo, value, hi = (const(n, dtype) for n in sorted(min(max(draw(numbers(dtype)), least), most) for _ in range(3)))
        value = draw(st.sampled_from([lo, value, hi]))
        span = (lo.lo, hi.hi)
        if dtype.is_float and (math.isinf(hi.hi - lo.lo) or draw(st.integers(0, 9)) == 0):
            span, value = None, const(draw(st.sampled_from([value.value, math.nan, math.inf, -math.inf])), dtype)
        if kind == "constant":
            return value, value
        values[unknown := variable("v", dtype, span)] = value
        return unknown, value
    source = draw(st.sampled_from([*INTEGERS, *FLOATS, *FLOATS])) if kind == "cast" else dtype
    a = draw(pairs(source, values, depth - 1))
    if kind == "cast":
        through = draw(st.sampled_from([dtype, dtype, dtype, FLOAT16]))
        return tuple(cast(cast(x, through), dtype) for x in a)
    if kind == "unary":
        name = draw(
            st.sampled_from(["neg", "floor", "ceil", "rint", "trunc"] if dtype.is_float else ["neg", "bit_not"])
        )
        return tuple(call(name, x) for x in a)
    b = draw(pairs(dtype, values, depth - 1))
    if kind == "choice":
        name, negated = draw(st.sampled_from(COMPARISONS)), draw(st.booleans())
        return tuple(select(~call(name, x, y) if negated else call(name, x, y), x - y, y) for x, y in zip(a, b))
    name = draw(st.sampled_from(SHARED if dtype.is_float else SHARED + ON_BITS))
    return tuple(call(name, x, y) for x, y in zip(a, b))


@pytest.mark.slow
@pytest.mark.parametrize("dtypes", [INTEGERS, FLOATS], ids=["integers", "floats"])
@settings(max_examples=1500, deadline=None, derandomize=True)
@given(st.data())
def test_typed_arithmetic_keeps_its_value_and_its_range(dtypes, data):
    dtype = data.draw(st.sampled_from(dtypes))
    values = {}
    expr, want = data.draw(pairs(dtype, values, 3))
    np.testing.assert_equal(replace(expr, values).value, want.value)
    assert expr.lo <= want.value <= expr.hi or (math.isnan(want.value) and math.isinf(expr.hi - expr.lo))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
def test_the_range_of_a_float_step_holds_at_every_scale(name, dtype):
    ends = [const(sign * x, dtype) for x in (0, 1e-320, 1e-200, 1e-45, 1e-38, 1e-30, 1, 1e25) for sign in (-1, 1)]
    for a, b in itertools.product(ends, repeat=2):
        expr = call(name, variable("a", dtype, (a.lo, a.hi)), variable("b", dtype, (b.lo, b.hi)))
        value = call(name, a, b).value
        flushed = 0 if abs(value) < np.finfo(dtype.numpy).smallest_normal else value
        assert math.isinf(expr.hi - expr.lo) or expr.lo <= min(value, flushed) <= max(value, flushed) <= expr.hi


def trees(leaves, operations):
    return st.recursive(
        st.sampled_from(leaves), lambda inner: st.tuples(st.sampled_from(operations), inner, inner), max_leaves=5
    )


def built(tree, leaf):
    return call(tree[0], built(tree[1], leaf), built(tree[2], leaf)) if isinstance(tree, tuple) else leaf(tree)


def divisions(tree):
    if not isinstance(tree, tuple):
        return []
    return [tree[1:]] * (tree[0] == "div") + divisions(tree[1]) + divisions(tree[2])


DIMS = {"n": input_dim("n"), "m": input_dim("m", 1)}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [INT64, INT32, UINT32], ids=str)
@settings(max_examples=500, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from([*range(8), 2148, 70_000, 2**29 - 1]), st.integers(0, 1))
def test_shape_arithmetic_is_the_same_as_an_index(dtype, data, n, m):
    tree = data.draw(trees([*DIMS, "n", 0, 1, 2, 6, 1_000_003, *[-3, -1] * (dtype is not UINT32)], (*SHARED, "bit_or")))
    sizes = {"n": n, "m": m}

    def number(part):
        return built(part, lambda leaf: const(sizes.get(leaf, leaf), dtype))

    assume(not any(number(a).value == number(b).value == 0 for a, b in divisions(tree)))  # these may cancel
    want = to_index(number(tree))
    index = to_index(built(tree, lambda leaf: cast(DIMS.get(leaf, leaf), dtype)))
    got = replace(index, {DIMS[name]: size for name, size in sizes.items()}).value
    assert to_index(got) is want
    assert index.lo <= got <= index.hi


def test_an_exact_quotient_of_extents_cancels():
    n = cast(DIMS["n"], INT64)
    assert to_index(call("div", n * 6, n)) == 6


EXTENTS = {"n": DIMS["n"], "a": run_time_extent("a", DIMS["n"]), "b": run_time_extent("b", 3)}


@settings(max_examples=1000, deadline=None, derandomize=True)
@given(trees([*EXTENTS, -2, 1, 3], ("add", "sub", "mul", "max", "min")), *[st.integers(0, 3)] * 3, st.integers(1, 3))
def test_no_extent_exceeds_its_capacity(tree, n, a, b, divisor):
    assume(a <= n)
    extent = built(tree, lambda leaf: EXTENTS.get(leaf) if leaf in EXTENTS else const(leaf)) // divisor
    sizes = dict(zip(EXTENTS.values(), (n, a, b)))
    capacity = const(0) + capacity_of(extent)
    assert not is_run_time(capacity)
    assert replace(extent, sizes).value <= replace(capacity, sizes).value
