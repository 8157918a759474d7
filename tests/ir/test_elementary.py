"""The formulas behind --reproducible, as the folder evaluates them. test_reproducible.py holds the C to these bits."""

import json
import runpy
from fractions import Fraction
from pathlib import Path

import mpmath
import numpy as np
import pytest
from numerics_support import assert_identical

from emx_cgen.ir import FLOAT32, FLOAT64, Op
from emx_cgen.ir.elementary import OWN_FUNCTIONS, formula_of
from emx_cgen.ir.elementary.terms import evaluate
from emx_cgen.ir.scalar_table import SCALAR_FUNCTIONS, apply_numpy

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
ACCURACY = runpy.run_path(str(BENCHMARKS / "scalar_accuracy.py"))
either_type = pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def own(op, dtype, *operands):
    return evaluate(formula_of(op, dtype), [np.asarray(operand, dtype.numpy) for operand in operands])


def worst_error(op, dtype, *operands):
    name = "powf" if op is Op.POW else op
    exact = ACCURACY["_EXACT"].get(name) or getattr(mpmath, name)
    points = zip(own(op, dtype, *operands).tolist(), *(np.asarray(x, dtype.numpy).tolist() for x in operands))
    with mpmath.workprec(160):
        return max(ACCURACY["_error"](got, exact(*map(mpmath.mpf, point)), dtype) for got, *point in points)


def test_the_constants_are_what_the_script_derives():
    script = runpy.run_path(str(BENCHMARKS / "derive_coefficients.py"))
    assert script["derive"]() == json.loads(script["PATH"].read_text())


@either_type
def test_each_function_keeps_its_bound(dtype):
    errors = {
        op: worst_error(op, dtype, *ACCURACY["operands"]("powf" if op is Op.POW else op, dtype, 100))
        for op in OWN_FUNCTIONS
    }
    assert {op: error for op, error in errors.items() if error > SCALAR_FUNCTIONS[op].ulp} == {}


@either_type
def test_the_hardest_operands(dtype):
    nearest_to_an_axis = 6381956970095103 * 2.0**797 if dtype is FLOAT64 else 16367173 * 2.0**72
    angles = [nearest_to_an_axis, np.finfo(dtype.numpy).max, *(np.pi / 4 * np.arange(1, 20))]
    assert all(worst_error(op, dtype, angles) < 1 for op in (Op.SIN, Op.COS, Op.TAN))
    bases = np.linspace(0.7, 1.42, 60).astype(dtype.numpy)  # with results near overflow, which magnify ln's error
    assert worst_error(Op.POW, dtype, bases, (np.finfo(dtype.numpy).maxexp - 1.5) / np.log2(bases)) < 1


@either_type
def test_special_values_are_those_of_c(dtype):
    limits = np.finfo(dtype.numpy)
    sizes = np.array([0, 1, 2, 3, 0.5, 2000, np.inf, np.nan, limits.max, limits.smallest_subnormal], dtype.numpy)
    for op in OWN_FUNCTIONS:
        grid = np.meshgrid(*[np.concatenate([sizes, -sizes])] * SCALAR_FUNCTIONS[op].arity)
        got, want = own(op, dtype, *grid), apply_numpy(op, dtype, *grid)
        np.testing.assert_allclose(got, want, rtol=8 * limits.eps, atol=limits.smallest_subnormal, err_msg=op)
        assert (np.signbit(got) == np.signbit(want))[want == want].all(), op


@either_type
def test_results_that_a_float_can_hold_are_exact(dtype):
    base, exponent = np.meshgrid(np.arange(-10, 11), np.arange(8))
    assert_identical(own(Op.POW, dtype, base, exponent), (base**exponent).astype(dtype.numpy))
    whole = np.arange(-149, 128)
    assert own(Op.LOG2, dtype, own(Op.EXP2, dtype, whole)).tolist() == whole.tolist()
    assert own(Op.CBRT, dtype, whole**3).tolist() == whole.tolist()
    assert own(Op.LOG10, dtype, 10 ** np.arange(11)).tolist() == list(range(11))


@either_type
def test_fma_rounds_once_beside_ties_and_among_subnormals(dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype.numpy)
    a = (random.integers(1, 16, 600) * (1 + limits.eps * random.integers(-2, 3, 600)) / 16).astype(dtype.numpy)
    unit = np.repeat([float(limits.smallest_subnormal), 1], 300)
    b = (random.integers(1, 2**limits.nmant, 600) >> random.integers(0, limits.nmant, 600)) * unit
    c = random.integers(-3, 4, 600) * unit
    for got, x, y, z in zip(own(Op.FMA, dtype, a, b, c), a.tolist(), b.tolist(), c.tolist()):
        exact = Fraction(x) * Fraction(y) + Fraction(z)
        neighbours = [np.nextafter(got, dtype.numpy.type(side)) for side in (-np.inf, np.inf)]
        error, least = abs(Fraction(float(got)) - exact), min(abs(Fraction(float(n)) - exact) for n in neighbours)
        assert error < least or (error == least and got.view(f"u{got.itemsize}") % 2 == 0), (x, y, z)
