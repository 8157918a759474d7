"""Every scalar function: its types, its C form, its numpy form (for folding) and its error bound."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from emx_cgen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT32, Array, DType, Kind
from emx_cgen.ir.elementary import OWN_FUNCTIONS, formula_of
from emx_cgen.ir.elementary.terms import evaluate
from emx_cgen.ir.operations import Op
from emx_cgen.ir.reproducibility import is_reproducible, shows_sign_of_nan, with_one_nan
from emx_cgen.limits import INDEX_LIMIT

FLOATS = (Kind.FLOAT,)
INTEGERS = (Kind.INT, Kind.UINT)
NUMBERS = (*FLOATS, *INTEGERS, Kind.INDEX)
ORDERED = (*NUMBERS, Kind.BOOL)
ANYTHING = (*ORDERED, Kind.STRING)


@dataclass(frozen=True)
class ScalarFunction:
    """`c` is an operator or a function's name, in which {f} is the float suffix; a dict gives one for each kind.

    A function of integers is written once, for 64 bits: it takes the width as an extra argument if `sized`.
    """

    op: Op
    arity: int
    kinds: tuple[Kind, ...]
    c: str | dict[Kind, str]
    numpy: Callable[..., ArrayLike]
    ulp: float = 0  # bound on the error in float32 and float64
    result: DType | None = None  # the operands' type by default
    costly: bool = False  # worth computing once, not once for each use
    sized: bool = False

    def c_form(self, dtype: DType) -> str:
        form = self.c if isinstance(self.c, str) else self.c.get(dtype.kind, "")
        return form.format(f="f" if dtype.bits == 32 else "")


def _libm(op: Op, numpy: Callable[..., ArrayLike], ulp: float, arity: int = 1) -> ScalarFunction:
    def precisely(*operands: Array) -> ArrayLike:
        return numpy(*(operand.astype(np.float64) for operand in operands))

    return ScalarFunction(op, arity, FLOATS, op + "{f}", precisely, ulp, costly=ulp > 0)


def _divide(a: Array, b: Array) -> ArrayLike:
    if a.dtype.kind == "f":
        return a / b
    return np.where(b == 0, 0, (a - np.fmod(a, b)) // b)


def _greater(a: Array, b: Array) -> ArrayLike:
    """Returns the greater operand. Of two zeros it gives the first, as the C does and numpy's maximum may not."""
    return np.where((a < b) | (b != b), b, a)


def _lesser(a: Array, b: Array) -> ArrayLike:
    return np.where((b < a) | (b != b), b, a)


def _shift_left(a: Array, b: Array) -> ArrayLike:
    return np.where((b < 0) | (b >= a.itemsize * 8), 0, a << b)


def _shift_right(a: Array, b: Array) -> ArrayLike:
    return np.where((b < 0) | (b >= a.itemsize * 8), (a >> (a.itemsize * 8 - 1)) * (a < 0), a >> b)


def _integer_power(base: int, exponent: int) -> int:
    if exponent < 0:
        return int(base ** (exponent % 2)) if abs(base) == 1 else 0
    return pow(base, exponent, 2**64)


def _trailing_zeros(x: int, bits: int) -> int:
    return (x & -x).bit_length() - 1 if x else bits


def _on_bits(function: Callable[..., int], sized: bool = True) -> Callable[..., ArrayLike]:
    """Applies a function of Python ints to each element, and wraps what it returns."""

    def apply(*operands: Array) -> ArrayLike:
        bits = operands[0].itemsize * 8

        def one(*values: int) -> int:
            return (function(values[0] % 2**bits, bits) if sized else function(*values)) % 2**64

        return np.asarray(np.frompyfunc(one, len(operands), 1)(*operands), dtype=np.uint64)

    return apply


def _round_clamp(x: Array, lo: Array, hi: Array) -> ArrayLike:
    return np.rint(np.fmin(np.fmax(x, lo), hi))


def _round_half_away(x: Array) -> ArrayLike:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _round_to_odd(x: Array) -> ArrayLike:
    nearest = x.astype(np.float32)
    truncated = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(x))
    return (truncated | ((nearest < x) | (nearest > x))).astype(np.uint32).view(np.float32)


def _fused_multiply_add(a: float, b: float, c: float) -> float:
    if not all(map(math.isfinite, (a, b, c))) or 0 in (a, b):
        return c if math.isfinite(a) and math.isfinite(b) and c != 0 else a * b + c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    return float(exact) if abs(exact) < 2**1024 - 2**970 else math.inf if exact > 0 else -math.inf


def _by_kind(floats: str, signed: str, unsigned: str) -> dict[Kind, str]:
    return {Kind.FLOAT: floats, Kind.INT: signed, Kind.UINT: unsigned}


def _comparison(operator: str, of_strings: str) -> dict[Kind, str]:
    return {**dict.fromkeys(ORDERED, operator), Kind.STRING: of_strings}


_F = ScalarFunction
_FUNCTIONS = (
    # Integers wrap. Division by zero gives 0, and a shift by the width or more shifts every bit out.
    _F(Op.ADD, 2, NUMBERS, "+", np.add, 0.5),
    _F(Op.SUB, 2, NUMBERS, "-", np.subtract, 0.5),
    _F(Op.MUL, 2, NUMBERS, "*", np.multiply, 0.5),
    _F(Op.DIV, 2, FLOATS + INTEGERS, _by_kind("/", "emx_div_signed", "emx_div_unsigned"), _divide, 0.5, costly=True),
    _F(Op.REM, 2, FLOATS + INTEGERS, _by_kind("fmod{f}", "emx_rem_signed", "emx_rem_unsigned"), np.fmod, costly=True),
    _F(Op.FLOORDIV, 2, (Kind.INDEX,), "emx_floor_div", np.floor_divide),
    _F(Op.FLOORMOD, 2, (Kind.INDEX,), "emx_floor_mod", np.mod),
    _F(Op.INDEX, 1, (Kind.INT,), "emx_index", lambda x: np.clip(x, -INDEX_LIMIT, INDEX_LIMIT), result=INDEX),
    _F(Op.NEG, 1, NUMBERS, "-", np.negative),
    _F(Op.MAX, 2, NUMBERS, {Kind.FLOAT: "emx_max{f}"}, _greater),  # NaN wins; integers become a conditional
    _F(Op.MIN, 2, NUMBERS, {Kind.FLOAT: "emx_min{f}"}, _lesser),
    _F(Op.LESS, 2, ANYTHING, _comparison("<", "emx_string_less"), np.less, result=BOOL),
    _F(Op.LESS_EQUAL, 2, ORDERED, "<=", np.less_equal, result=BOOL),
    _F(Op.EQUAL, 2, ANYTHING, _comparison("==", "emx_string_equal"), np.equal, result=BOOL),
    _F(Op.NOT_EQUAL, 2, ORDERED, "!=", np.not_equal, result=BOOL),
    _F(Op.AND, 2, (Kind.BOOL,), "&&", np.logical_and),
    _F(Op.OR, 2, (Kind.BOOL,), "||", np.logical_or),
    _F(Op.NOT, 1, (Kind.BOOL,), "!", np.logical_not),
    _F(Op.BIT_AND, 2, INTEGERS, "&", np.bitwise_and),
    _F(Op.BIT_OR, 2, INTEGERS, "|", np.bitwise_or),
    _F(Op.BIT_XOR, 2, INTEGERS, "^", np.bitwise_xor),
    _F(Op.BIT_NOT, 1, INTEGERS, "~", np.invert),
    _F(Op.SHIFT_LEFT, 2, INTEGERS, "emx_shift_left", _shift_left),
    _F(Op.SHIFT_RIGHT, 2, INTEGERS, _by_kind("", "emx_shift_right_signed", "emx_shift_right_unsigned"), _shift_right),
    _F(Op.IPOW, 2, INTEGERS, _by_kind("", "emx_pow_signed", "emx_pow_unsigned"), _on_bits(_integer_power, False)),
    _F(Op.CTPOP, 1, INTEGERS, "emx_count_ones", _on_bits(lambda x, bits: x.bit_count()), sized=True),
    _F(Op.CTLZ, 1, INTEGERS, "emx_leading_zeros", _on_bits(lambda x, bits: bits - x.bit_length()), sized=True),
    _F(Op.CTTZ, 1, INTEGERS, "emx_trailing_zeros", _on_bits(_trailing_zeros), sized=True),
    _F(Op.ISNAN, 1, FLOATS, "emx_isnan{f}", np.isnan, result=BOOL),
    # Clamps to whole-numbered bounds (NaN to the lower one), then rounds half to even, as a quantiser does.
    _F(Op.ROUND_CLAMP, 3, FLOATS, "emx_round_clamp{f}", _round_clamp, result=INT32),
    _F(Op.ROUND_TO_ODD, 1, FLOATS, "emx_round_to_odd", _round_to_odd, 1, result=FLOAT32),
    _libm(Op.FABS, np.abs, 0),
    _libm(Op.CEIL, np.ceil, 0),
    _libm(Op.FLOOR, np.floor, 0),
    _libm(Op.TRUNC, np.trunc, 0),
    _libm(Op.RINT, np.rint, 0),
    _libm(Op.ROUND, _round_half_away, 0),
    _libm(Op.COPYSIGN, np.copysign, 0, arity=2),
    _libm(Op.FMA, np.vectorize(_fused_multiply_add, otypes=[np.float64]), 0.5, arity=3),
    _libm(Op.SQRT, np.sqrt, 0.5),
    _libm(Op.CBRT, np.cbrt, 4),
    _libm(Op.POW, np.power, 1, arity=2),
    _libm(Op.EXP, np.exp, 2),
    _libm(Op.EXP2, np.exp2, 1),
    _libm(Op.EXPM1, np.expm1, 1),
    _libm(Op.LOG, np.log, 1),
    _libm(Op.LOG2, np.log2, 1),
    _libm(Op.LOG10, np.log10, 3),
    _libm(Op.LOG1P, np.log1p, 2),
    _libm(Op.SIN, np.sin, 1),
    _libm(Op.COS, np.cos, 1),
    _libm(Op.TAN, np.tan, 2),
    _libm(Op.ASIN, np.arcsin, 1),
    _libm(Op.ACOS, np.arccos, 1),
    _libm(Op.ATAN, np.arctan, 1),
    _libm(Op.ATAN2, np.arctan2, 2, arity=2),
    _libm(Op.SINH, np.sinh, 2),
    _libm(Op.COSH, np.cosh, 2),
    _libm(Op.TANH, np.tanh, 3),
    _libm(Op.ASINH, np.arcsinh, 2),
    _libm(Op.ACOSH, np.arccosh, 3),
    _libm(Op.ATANH, np.arctanh, 2),
    _libm(Op.ERF, np.vectorize(math.erf, otypes=[np.float64]), 3),
    _libm(Op.ERFC, np.vectorize(math.erfc, otypes=[np.float64]), 5),
)

SCALAR_FUNCTIONS = {function.op: function for function in _FUNCTIONS}


def apply_numpy(op: Op, dtype: DType, *operands: Array) -> Array:
    """The function's value on arrays, as the C would give it."""
    if op in OWN_FUNCTIONS and is_reproducible():
        return evaluate(formula_of(op, dtype), operands)
    if op is Op.COPYSIGN:
        operands = (operands[0], with_one_nan(operands[1]))
    with np.errstate(all="ignore"):
        return np.asarray(SCALAR_FUNCTIONS[op].numpy(*operands)).astype(dtype.numpy, copy=False)


def log2(x: float) -> float:
    """Computes log2 for a pass whose choices reach the results, and so must not rest on this machine's C library."""
    return float(apply_numpy(Op.LOG2, FLOAT64, np.array(x, np.float64))) if is_reproducible() else math.log2(x)


def convert_numpy(values: Array, source: DType, target: DType) -> Array:
    """A cast between types that C has, or between a storage type and its wide type, as the C would give it."""
    with np.errstate(all="ignore"):
        if not (source.is_float and target.is_integer):
            return (with_one_nan(values) if shows_sign_of_nan(target) else values).astype(target.numpy)
        bounds = np.iinfo(target.numpy)
        wide = np.nan_to_num(values.astype(np.float64))
        inside = np.where((wide > bounds.min) & (wide < bounds.max), wide, 0).astype(target.numpy)
        least, most = target.numpy.type(bounds.min), target.numpy.type(bounds.max)
        return np.where(wide <= bounds.min, least, np.where(wide >= bounds.max, most, inside))
