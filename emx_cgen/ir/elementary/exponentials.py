"""exp, and the functions that are made of it. Each starts from e^x = 2^n * e^r, with |r| <= ln 2 / 2."""

from __future__ import annotations

from emx_cgen.ir.dtypes import FLOAT32
from emx_cgen.ir.elementary.pairs import Pair, either, exact_product, exact_sum, ordered_sum
from emx_cgen.ir.elementary.parts import (
    LN2,
    at_least,
    at_most,
    clamped,
    is_tiny,
    ln2_in_two_parts,
    nearest_whole,
    polynomial,
    power_of_two,
    scaled,
)
from emx_cgen.ir.elementary.terms import Term, where, with_sign


def _limits(x: Term) -> tuple[float, float]:
    """Past these, e^x rounds to 0 and e^x / 2 to infinity."""
    return float(-(x.bias + x.digits + 1) * LN2), float((x.bias + 3) * LN2)


def _reduced(x: Term) -> tuple[Term, Term, Term]:
    """n, and r as an exact part and a small one."""
    n, (first, second) = nearest_whole(x * float(1 / LN2)), ln2_in_two_parts(x)
    return n, x - n * first, n * -second


def _expm1_near_zero(r: Pair) -> Pair:
    square = exact_product(r.hi, r.hi)
    cubic = square.hi * r.hi * polynomial("exp", r.hi)
    start = ordered_sum(r.hi, square.hi * 0.5)
    return ordered_sum(start.hi, (start.lo + (square.lo * 0.5 + r.lo * (1 + r.hi))) + cubic)


def _precise_parts(x: Pair | Term) -> tuple[Term, Pair]:
    """n and e^r - 1."""
    n, exact, small = _reduced(x.hi if isinstance(x, Pair) else x)
    return n, _expm1_near_zero(exact_sum(exact, small + x.lo if isinstance(x, Pair) else small))


def _rough_parts(x: Term) -> tuple[Term, Term]:
    """n and e^r, which is within one unit in the last place."""
    n, exact, small = _reduced(x)
    r = exact + small
    return n, 1 + (r + r * r * (0.5 + r * polynomial("exp", r)))


def _normal_exp(x: Term) -> Term:
    """Computes exp(x) for an x whose result is a normal number."""
    n, mantissa = _rough_parts(x)
    return mantissa * power_of_two(n)


def exp(x: Term) -> Term:
    least, most = _limits(x)
    n, mantissa = _rough_parts(clamped(x, least, most))
    return scaled(where(x < least, 0, mantissa), n)  # a multiplication that underflows is slow


def exp_of_pair(x: Pair) -> Term:
    bounded = clamped(x.hi, *_limits(x.hi))
    n, rest = _precise_parts(either(bounded.equals(x.hi), x, bounded))
    return scaled((rest + 1).hi, n)


def exp2(x: Term) -> Term:
    bounded = clamped(x, -(x.bias + x.digits + 1), x.bias + 1)
    n = nearest_whole(bounded)
    return scaled((_expm1_near_zero(Pair.near(LN2, x) * (bounded - n)) + 1).hi, n)


def expm1(x: Term) -> Term:
    """2^n * (e^r - 1 + (1 - 2^-n))"""
    n, rest = _precise_parts(clamped(x, -x.digits, _limits(x)[1]))
    return with_sign(scaled((rest + exact_sum(x.like(1), -power_of_two(-at_most(n, 2 * x.digits)))).hi, n), x)


def _hyperbolic(x: Term, sign: int) -> Term:
    """(e^|x| + sign * e^-|x|) / 2, as 2^(n - 1) * (e^r + sign * 2^-2n / e^r)."""
    n, rest = _precise_parts(at_most(abs(x), _limits(x)[1]))
    rising = rest + 1
    falling = Pair.of(power_of_two(at_least(n * -2, -2 * x.digits)) * sign) / rising
    return scaled((rising + falling).hi, n - 1)


def sinh(x: Term) -> Term:
    return where(is_tiny(x), x, with_sign(_hyperbolic(x, -1), x))


def cosh(x: Term) -> Term:
    return _hyperbolic(x, 1)


def tanh(x: Term) -> Term:
    a = at_most(abs(x), x.digits // 2)
    small = a + a * (a * a * polynomial("tanh", a * a))
    return with_sign(where(a < 0.625, small, 1 - 2 / (_normal_exp(a + a) + 1)), x)


def _erf_below_one(x: Term) -> Term:
    return x + x * polynomial("erf", x * x)


def _scaled_erfc(a: Term) -> Term:
    """(a + 1/2) * e^(a²) * erfc(a), which stays near 0.6 for all a from 1/2 on."""
    return polynomial("erfc", (a - 3) / (a + 3))


def erf(x: Term) -> Term:
    a = at_most(abs(x), 4 if x.dtype is FLOAT32 else 6)  # where it rounds to 1
    return with_sign(where(a < 1, _erf_below_one(a), 1 - _normal_exp(-(a * a)) * _scaled_erfc(a) / (a + 0.5)), x)


def erfc(x: Term) -> Term:
    a = at_most(abs(x), 10.1 if x.dtype is FLOAT32 else 27.3)  # where it rounds to 0
    n, rest = _precise_parts(-exact_product(a, a))
    tail = scaled(((rest + 1) * _scaled_erfc(a) / exact_sum(a, a.like(0.5))).hi, n)
    return where(a < 0.5, 1 - _erf_below_one(x), where(x < 0, 2 - tail, tail))
