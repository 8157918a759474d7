"""The simplifier must never change a value, and must find the identities that fusion and views rest on."""

import operator

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from emx_cgen.ir import (
    INT8,
    INT32,
    INT64,
    as_expr,
    cast,
    const,
    equal,
    maximum,
    minimum,
    ravel,
    select,
    to_index,
    unravel,
)
from emx_cgen.ir.expr import loop_index, variable
from emx_cgen.ir.extents import capacity_of, input_dim, run_time_extent
from emx_cgen.ir.index import stride_along
from emx_cgen.ir.rewrite import replace

N, M = input_dim("n"), input_dim("m")
LEAVES = {"n": N, "m": M, "i": loop_index("i", 6), "j": loop_index("j", N), "k": loop_index("k", 4)}
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "max": (max, maximum),
    "min": (min, minimum),
    "<": (lambda a, b: int(a < b), lambda a, b: select(a < b, 1, 0)),
    "==": (lambda a, b: int(a == b), lambda a, b: select(equal(a, b), 1, 0)),
}
TREES = st.recursive(
    st.sampled_from([*LEAVES, -3, -1, 0, 1, 2, 3, 4, 6, 12]),
    lambda inner: st.tuples(st.sampled_from([*OPERATIONS, "*", "+", "//", "%"]), inner, inner),
    max_leaves=9,
)


def both_ways(tree, values):
    """The tree's value in Python, and its expression."""
    if not isinstance(tree, tuple):
        return values.get(tree, tree), as_expr(LEAVES.get(tree, tree))
    (a, left), (b, right) = both_ways(tree[1], values), both_ways(tree[2], values)
    assume(b > 0 or tree[0] not in ("//", "%"))
    plain, symbolic = OPERATIONS[tree[0]]
    return plain(a, b), symbolic(left, right)


@settings(max_examples=1500, deadline=None, derandomize=True)
@given(TREES, st.integers(1, 9), st.integers(0, 9), st.integers(0, 5), st.integers(0, 8), st.integers(0, 3))
def test_index_arithmetic_keeps_its_value_and_its_range(tree, n, m, i, j, k):
    values = {"n": n, "m": m, "i": i, "j": j % n, "k": k}
    want, expr = both_ways(tree, values)
    assert expr.lo <= want <= expr.hi
    assert replace(expr, {LEAVES[name]: value for name, value in values.items()}) == want


@pytest.mark.parametrize("shape", [(2, 3, 4), (N, 3, M), (M, N, 5), (1, N, 1, 4)], ids=str)
def test_ravel_and_unravel_undo_each_other(shape):
    index = tuple(const(0) if extent == 1 else loop_index("i", extent) for extent in shape)
    assert unravel(ravel(index, shape), shape) == index
    position = loop_index("p", np.prod(np.array(shape, object)))
    assert ravel(unravel(position, shape), shape) is position


def test_derived_extents_cancel():
    assert N * M * 64 // (N * 16) is 4 * M
    assert ((N + 1) // 2 + 1) // 2 is (N + 3) // 4
    assert to_index((cast(N, INT64) + 1) * 6 / 3) is 2 * N + 2


def test_stride_is_found_only_where_it_is_even():
    i, k = LEAVES["i"], LEAVES["k"]
    assert stride_along(i * N * 3 + k, i) is 3 * N
    assert stride_along(i // 2 + k, i) is None
    assert stride_along(i * i + k, i) is None


def test_capacity_is_in_terms_of_the_dims():
    count = run_time_extent("count", N * 3)
    assert capacity_of(count * 2 + 1) is 6 * N + 1
    assert capacity_of(10 - count) == 10


def test_a_range_is_forgotten_where_integers_may_wrap():
    byte = variable("byte", INT8)
    assert ((cast(byte, INT32) + 200) < 0) == 0
    assert not ((byte + 100) < -28).is_const
    assert const(127, INT8) + 1 == -128
