"""What the functions share: their constants, and taking floats apart and putting them together."""

from __future__ import annotations

import json
import math
from fractions import Fraction
from importlib.resources import files

from emx_cgen.ir.elementary.terms import Term, reinterpreted, where

_CONSTANTS = json.loads((files(__package__) / "constants.json").read_bytes())  # by benchmarks/derive_coefficients.py
LN2, LN10, PI = (Fraction(_CONSTANTS["numbers"][name]) for name in ("ln2", "ln10", "pi"))
TWO_OVER_PI: tuple[int, ...] = tuple(_CONSTANTS["two_over_pi"])  # its bits after the point, 32 at a time


def polynomial(name: str, x: Term) -> Term:
    *rest, total = (x.like(coefficient) for coefficient in _CONSTANTS[x.dtype.name][name])
    for coefficient in reversed(rest):
        total = total * x + coefficient
    return total


def is_nan(x: Term) -> Term:
    return ~x.equals(x)


def is_finite(x: Term) -> Term:
    return abs(x) < math.inf


def is_tiny(x: Term) -> Term:
    """Whether x³ is lost beside x."""
    return abs(x) < math.ldexp(1, -(x.digits // 2 + 2))


def at_most(x: Term, most: float) -> Term:
    """NaN stays NaN, here and in the next two."""
    return where(x > most, most, x)


def at_least(x: Term, least: float) -> Term:
    return where(x < least, least, x)


def clamped(x: Term, least: float, most: float) -> Term:
    return at_most(at_least(x, least), most)


def _rounder(x: Term) -> Term:
    """Returns a constant whose last place is 1.

    Adding it rounds a small number to a whole one, which the low bits then hold.
    """
    return x.like(3 << (x.digits - 2))


def nearest_whole(x: Term) -> Term:
    """Rounds to the nearest whole number, for |x| < 2^(digits - 2)."""
    return (x + _rounder(x)) - _rounder(x)


def power_of_two(n: Term) -> Term:
    """Builds a power of two, for the exponent of a normal number."""
    return reinterpreted(reinterpreted(n + (_rounder(n) + n.bias)) << (n.digits - 1))


def scaled(x: Term, n: Term) -> Term:
    """x * 2^n, for n up to twice the range of exponents. It goes in two halves, and for x near 1 rounds only once."""
    both = reinterpreted(n + _rounder(n)) - (reinterpreted(_rounder(n)) - 2 * n.bias)
    first = both >> 1
    return x * reinterpreted(first << (n.digits - 1)) * reinterpreted((both - first) << (n.digits - 1))


def decomposed(a: Term, least: float = 1) -> tuple[Term, Term]:
    """m and k such that a = m * 2^k and least <= m < 2 * least. For a finite a > 0, and `least` from 0.5 to 1."""
    places, is_subnormal = a.digits - 1, a < math.ldexp(1, 1 - a.bias)
    start, whole = reinterpreted(a.like(least)), a.like(1 << places)
    bits = reinterpreted(where(is_subnormal, a * (1 << a.digits), a)) + (reinterpreted(a.like(1)) - start)
    offset = where(is_subnormal, whole + (a.bias + a.digits), whole + a.bias)
    exponent = reinterpreted((bits >> places) | reinterpreted(whole)) - offset
    return reinterpreted((bits & ((1 << places) - 1)) + start), exponent


def ln2_in_two_parts(like: Term) -> tuple[float, float]:
    """The first is so short that its product with any exponent is exact."""
    unit = 1 << (like.digits - like.bias.bit_length() - 1)
    first = Fraction(round(LN2 * unit), unit)
    return float(first), float(LN2 - first)
