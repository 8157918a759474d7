"""log, and the functions that are made of it. Each starts from ln(m * 2^k) = k ln 2 + 2 atanh((m - 1) / (m + 1))."""

from __future__ import annotations

import math
from fractions import Fraction

from emx_cgen.ir.elementary.exponentials import exp_of_pair
from emx_cgen.ir.elementary.pairs import Pair, either, exact_product, exact_sum, ordered_sum
from emx_cgen.ir.elementary.parts import (
    LN2,
    LN10,
    clamped,
    decomposed,
    is_finite,
    is_nan,
    is_tiny,
    ln2_in_two_parts,
    polynomial,
)
from emx_cgen.ir.elementary.terms import Term, where, with_sign


def _ln(a: Term, doublings: Term | None = None, for_power: bool = False) -> Pair:
    """Computes the logarithm of a * 2^doublings, for a finite a > 0.

    A power multiplies the error by up to 745, so it needs more bits.
    """
    m, k = decomposed(a, math.sqrt(0.5))
    k = k if doublings is None else k + doublings
    s = Pair.of(m - 1) / exact_sum(m, m.like(1))
    if for_power:
        z = s * s
        series = Pair.near(Fraction(1, 5), a) + z.hi * polynomial("atanh_tail", z.hi)
        atanh_s = s + s * z * (Pair.near(Fraction(1, 3), a) + z * series)
    else:
        square = s.hi * s.hi
        atanh_s = ordered_sum(s.hi, s.lo + s.hi * square * polynomial("atanh", square))
    first, second = ln2_in_two_parts(a)
    return ordered_sum(k * first, k * second) + atanh_s.times_power_of_two(2)


def _ln_of_pair(u: Pair, doublings: Term | None = None) -> Term:
    return (_ln(u.hi, doublings) + u.lo / u.hi).hi


def _in_domain(x: Term, result: Term) -> Term:
    """The result where x is positive and finite, and elsewhere what a logarithm gives."""
    return where(x > 0, where(x < math.inf, result, x), where(x.equals(0), x.like(-math.inf), math.nan))


def log(x: Term) -> Term:
    return _in_domain(x, _ln(x).hi)


def log2(x: Term) -> Term:
    return _in_domain(x, (_ln(x) * Pair.near(1 / LN2, x)).hi)


def log10(x: Term) -> Term:
    return _in_domain(x, (_ln(x) * Pair.near(1 / LN10, x)).hi)


def log1p(x: Term) -> Term:
    u = exact_sum(x, x.like(1))
    return _in_domain(u.hi, with_sign(_ln_of_pair(u), x))


def _inverse_hyperbolic(a: Term, offset: int) -> Term:
    """ln(a + sqrt(a² + offset)), which is ln(2a) where the square would drown the offset or overflow."""
    is_large = a > (1 << a.digits // 2 + 2)
    u = either(is_large, a, (exact_product(a, a) + offset).square_root() + a)
    return where(a < math.inf, _ln_of_pair(u, where(is_large, a.like(1), 0)), a)


def asinh(x: Term) -> Term:
    return where(is_tiny(x), x, with_sign(_inverse_hyperbolic(abs(x), 1), x))


def acosh(x: Term) -> Term:
    return where(x < 1, math.nan, _inverse_hyperbolic(x, -1))


def atanh(x: Term) -> Term:
    a, one = abs(x), x.like(1)
    inside = _ln_of_pair(ordered_sum(one, a) / ordered_sum(one, -a)) * 0.5
    return where(is_tiny(x), x, with_sign(where(a < 1, inside, where(a.equals(1), x.like(math.inf), math.nan)), x))


def cbrt(x: Term) -> Term:
    size = exp_of_pair(_ln(abs(x)) * Pair.near(Fraction(1, 3), x))
    return where(is_finite(x) & ~x.equals(0), with_sign(size, x), x)


def _is_whole(a: Term) -> Term:
    """Whether a >= 0 is a whole number. Infinity counts as one."""
    all_whole = 1 << (a.digits - 1)
    return ~(a < all_whole) | ((a + all_whole) - all_whole).equals(a)


def power(x: Term, y: Term) -> Term:
    a, b = abs(x), abs(y)
    far = 1 << (x.digits + 12)  # from here on every base but 1 gives 0 or infinity
    extreme = where(((y < 0) & (a < 1)) | ((y > 0) & (a > 1)), x.like(math.inf), 0)
    is_ordinary = (a > 0) & (a < math.inf)
    size = where(is_ordinary, exp_of_pair(_ln(a, for_power=True) * clamped(y, -far, far)), extreme)
    signed = where(_is_whole(b) & ~_is_whole(b * 0.5), with_sign(size, x), size)
    result = where(is_nan(x) | is_nan(y) | ((x < 0) & is_ordinary & ~_is_whole(b)), math.nan, signed)
    # The compiler writes x * x where it sees an exponent of 2, and must get the same where it does not see it.
    return where(y.equals(0) | x.equals(1), 1, where(y.equals(2), x * x, where(y.equals(1), x, result)))
