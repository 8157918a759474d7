import ml_dtypes
import numpy as np
import pytest

from emx_cgen.comparing.compare import Tolerance, UlpLimit, compare, compare_outputs
from emx_cgen.comparing.ulp import ulp_distance

NARROW = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
NARROW += ["float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "float16"]
SUITE = Tolerance(1e-3, 1e-7)
X = np.float32([1, 2])


@pytest.mark.parametrize("name", NARROW)
def test_ulp_is_the_rank_among_all_values_of_the_type(name):
    dtype = np.dtype(name)
    values = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float64)
    ascending = values[wide >= 0][np.argsort(wide[wide >= 0])]
    ascending = ascending[~np.signbit(ascending.astype(np.float64))]
    ranks = np.arange(len(ascending))
    assert (ulp_distance(ascending, np.full_like(ascending, ascending[0]), 0) == ranks).all()
    if wide[~np.isnan(wide)].min() < 0:
        assert (ulp_distance(-ascending[1:], ascending[1:], 0) == 2 * ranks[1:] + 1).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ulp_of_special_values(dtype):
    info = np.finfo(dtype)
    got = np.array([np.nextafter(dtype(8), dtype(9)), np.nan, np.nan, -0.0, np.inf, np.inf, -np.inf], dtype)
    want = np.array([8, np.nan, 1, 0.0, np.inf, info.max, np.inf], dtype)
    to_infinity = int(np.array(np.inf, dtype).view(f"u{info.bits // 8}"))
    assert ulp_distance(got, want).tolist() == [1, 0, 2**info.bits - 1, 0, 0, 1, 2 * to_infinity + 1]


def test_a_difference_within_atol_eps_counts_as_none():
    got, want = np.float32([2.0**-23]), np.float32([0])
    assert compare(got, want, UlpLimit(0, 1.0)).passed
    assert not compare(got, want, UlpLimit(100, 0.5)).passed


@pytest.mark.parametrize(
    ("got", "want", "problem"),
    [
        (X.astype(np.float64), X, "got type float64, want float32"),
        (X.reshape(1, 2), X, "got shape [1, 2], want [2]"),
        ([1.0, 2.0], X, "got a sequence, want a tensor"),
        ([], [X], "got a sequence of 0, want 1"),
        (None, X, "got an empty optional"),
        ([], None, "want an empty optional"),
        (np.int64([10005]), np.int64([10000]), "got 10005, want 10000"),
        (np.int64([2**62 + 1]), np.int64([2**62]), "at index [0]"),
        (np.array([1], ml_dtypes.int4), np.array([-8], ml_dtypes.int4), "got 1, want -8"),
        (np.array(True), np.array(False), "got True, want False"),
        (np.array(["a", "b"], object), np.array(["a", "b "], object), "got 'b', want 'b '"),
        ({1: X}, {2: X}, "key 1 is unexpected"),
        ([{1: 0.75}], [{1: np.float32(0.5)}], "value[0][1] at index []"),
        ({1: 2.5}, {1: np.int64(2)}, "got type float64, want int64"),
        (np.float32([np.nan]), np.float32([1]), "got nan"),
        (np.float32([3e38]), np.float32([np.inf]), "want inf"),
        (np.complex64([1 + 2j]), np.complex64([1 + 3j]), "at index [0, 1]"),
    ],
)
@pytest.mark.parametrize("criterion", [SUITE, UlpLimit(0)])
def test_mismatches_fail_and_are_described(got, want, problem, criterion):
    comparison = compare(got, want, criterion)
    assert not comparison.passed
    assert problem in comparison.description


@pytest.mark.parametrize(
    ("got", "want"),
    [
        (None, None),
        ([np.float32(3)], [np.array(3, np.float32)]),
        (np.array(["é"]), np.array(["é".encode()], object)),
        ([{"a": 0.1}], [{"a": np.array(0.1, np.float32)}]),
        (np.zeros((0, 3)), np.zeros((0, 3))),
        (np.float64([np.nan, -np.inf, 1.7e308]), np.float64([np.nan, -np.inf, 1.7e308])),
    ],
)
def test_equal_values_pass(got, want):
    comparison = compare(got, want, SUITE)
    assert (comparison.passed, comparison.max_ulp, comparison.max_abs_error) == (True, 0, 0)


def test_the_worst_element_is_one_that_fails():
    # The first element is more ULP away, but within atol.
    comparison = compare(np.float32([[1e-3, 4.5]]), np.float32([[0, 4]]), Tolerance(1e-3, 1e-2), "y")
    assert comparison.description == "y at index [0, 1]: got 4.5, want 4.0, 1048576 ULP (1 of 2 elements are wrong)"
    assert (comparison.max_abs_error, comparison.max_rel_error) == (0.5, 0.125)


@pytest.mark.parametrize(
    ("dtype", "steps", "atol", "passed"),
    [(np.int8, 1, 1, True), (np.uint8, 2, 1, False), (np.uint8, 1, 0.9, False), (np.int32, 1, 1, False)],
)
def test_only_bytes_may_be_steps_off(dtype, steps, atol, passed):
    assert compare(dtype([100 - steps]), dtype([100]), Tolerance(0.5, atol)).passed is passed


def test_bfloat16_has_its_own_floor_only_when_asked():
    got, want = np.array([129], ml_dtypes.bfloat16), np.array([128], ml_dtypes.bfloat16)
    assert not compare(got, want, SUITE).passed
    assert compare(got, want, Tolerance(1e-3, 1e-7, bfloat16_rtol=2**-6)).passed


def test_a_missing_output_fails():
    assert compare_outputs((X,), [X, X], SUITE, ["a", "b"]).description == "outputs: got 1, want 2"
