"""The trigonometric functions and their inverses."""

from __future__ import annotations

import math
from itertools import pairwise

from emx_cgen.ir.dtypes import FLOAT64
from emx_cgen.ir.elementary.pairs import Pair, either, exact_product, ordered_sum
from emx_cgen.ir.elementary.parts import (
    PI,
    TWO_OVER_PI,
    at_most,
    decomposed,
    is_finite,
    is_nan,
    is_tiny,
    polynomial,
    scaled,
)
from emx_cgen.ir.elementary.terms import Term, converted, looked_up, reinterpreted, where, with_sign

_WORD = 0xFFFFFFFF
_WINDOW = 6  # words of 2/π. No float64 is within 2^-63 of a multiple of π/2, so over 70 good bits are left.
_TABLE = (0, 0, *TWO_OVER_PI)


def _quarter_turns(a: Term) -> tuple[Term, Pair]:
    """q and r such that a = q * π/2 + r and |r| <= π/4, for a float64 a >= 1/2. Only q's two low bits are given.

    This is Payne and Hanek's way. With a = m * 2^e for a whole m, the bits of 2/π above 2^(1 - e) add only whole
    turns. The window after them, times m, holds q in its top two bits, and below those the rest of a quarter turn.
    """
    bits = reinterpreted(where(a < 0.5, 0.5, a))
    skipped = ((bits >> 52) & 0x7FF) - (1075 + 2 - 64)  # e - 2 bits of 2/π, and the table's two words of 0
    words = [looked_up(_TABLE, (skipped >> 5) + n) for n in range(_WINDOW + 1)]
    window = [(((upper << 32) | lower) >> (32 - (skipped & 31))) & _WORD for upper, lower in pairwise(words)]
    m_upper, m_lower = ((bits >> 32) & 0xFFFFF) | 0x100000, bits & _WORD
    product, carry = list[Term](), bits.like(0)
    for word in reversed(window):
        column = m_lower * word + (carry & _WORD)
        product.insert(0, column & _WORD)
        carry = m_upper * word + (column >> 32) + (carry >> 32)
    top = product[0] + (1 << 29)  # half a quarter turn more rounds q to the nearest
    rest = Pair.of((converted(top & (_WORD >> 2), FLOAT64) - (1 << 29)) * math.ldexp(1, -30))
    for position, word in enumerate(product[1:-1], start=1):
        rest += converted(word, FLOAT64) * math.ldexp(1, -30 - 32 * position)
    return top >> 30, rest * Pair.near(PI / 2, a)


def _sine_and_cosine(x: Term) -> tuple[Term, Pair, Pair]:
    """The quarter turns in |x|, and the sine and the cosine of what is left. A float32 goes through float64."""
    a = abs(converted(x, FLOAT64))
    is_reduced, (turns, rest) = a < float(PI / 4), _quarter_turns(a)
    r = either(is_reduced, a, rest)
    z = exact_product(r.hi, r.hi)
    sine = ordered_sum(r.hi, r.hi * z.hi * polynomial("sin", z.hi) + r.lo * (1 - z.hi * 0.5))
    start = ordered_sum(a.like(1), z.hi * -0.5)
    cosine = ordered_sum(start.hi, (start.lo - (z.lo * 0.5 + r.hi * r.lo)) + z.hi * z.hi * polynomial("cos", z.hi))
    return where(is_reduced, 0, turns), sine, cosine


def _turned(turns: Term, sine: Pair, cosine: Pair) -> Term:
    """The sine, so many quarter turns further on."""
    size = where((turns & 1).equals(0), sine.hi, cosine.hi)
    return where((turns & 2).equals(0), size, -size)


def _periodic(x: Term, result: Term, is_odd: bool) -> Term:
    rounded = converted(result, x.dtype)
    return where(is_finite(x), rounded * with_sign(1, x) if is_odd else rounded, math.nan)


def sin(x: Term) -> Term:
    return _periodic(x, _turned(*_sine_and_cosine(x)), is_odd=True)


def cos(x: Term) -> Term:
    turns, sine, cosine = _sine_and_cosine(x)
    return _periodic(x, _turned(turns + 1, sine, cosine), is_odd=False)


def tan(x: Term) -> Term:
    turns, sine, cosine = _sine_and_cosine(x)
    is_even = (turns & 1).equals(0)
    return _periodic(x, (either(is_even, sine, -cosine) / either(is_even, cosine, sine)).hi, is_odd=True)


def _angle(y: Pair, x: Pair) -> Pair:
    """Computes the angle of the point (x, y), where neither is negative and the larger is of moderate size.

    Mirroring in the diagonal and turning by π/4 bring the tangent within tan(π/8) of 0.
    """
    is_steep = y.hi > x.hi
    rise, run = either(is_steep, x, y), either(is_steep, y, x)
    is_turned = rise.hi > run.hi * (math.sqrt(2) - 1)
    t = either(is_turned, rise - run, rise) / either(is_turned, rise + run, run)
    z = t.hi * t.hi
    small = ordered_sum(t.hi, t.hi * z * polynomial("atan", z) + t.lo * (1 - z))
    flat = either(is_turned, Pair.near(PI / 4, z) + small, small)
    return either(is_steep, Pair.near(PI / 2, z) - flat, flat)


def _mirrored(is_left: Term, angle: Pair) -> Term:
    return where(is_left, (Pair.near(PI, angle.hi) - angle).hi, angle.hi)


def _other_side(x: Term) -> Pair:
    """sqrt(1 - x²)"""
    return (-exact_product(x, x) + 1).square_root()


def asin(x: Term) -> Term:
    return where(is_tiny(x), x, with_sign(_angle(Pair.of(abs(x)), _other_side(x)).hi, x))


def acos(x: Term) -> Term:
    return _mirrored(x < 0, _angle(_other_side(x), Pair.of(abs(x))))


def atan(x: Term) -> Term:
    angle = _angle(Pair.of(at_most(abs(x), 1 << 2 * x.digits)), Pair.of(x.like(1)))
    return where(is_tiny(x), x, with_sign(angle.hi, x))


def atan2(y: Term, x: Term) -> Term:
    is_infinite, one = ~(is_finite(y) & is_finite(x)), x.like(1)
    rise = where(is_infinite, where(is_finite(y), 0, one), abs(y))
    run = where(is_infinite, where(is_finite(x), 0, one), where(y.equals(0), 1, abs(x)))
    _, exponent = decomposed(where(rise > run, rise, run))
    slope = rise / run
    angle = either(is_tiny(slope), slope, _angle(Pair.of(scaled(rise, -exponent)), Pair.of(scaled(run, -exponent))))
    return where(is_nan(x) | is_nan(y), math.nan, with_sign(_mirrored(with_sign(1, x) < 0, angle), y))
