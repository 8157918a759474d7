"""a * b + c, rounded once. Some C libraries for microcontrollers round it twice."""

from __future__ import annotations

import math

from emx_cgen.ir.elementary.pairs import Pair, exact_product, exact_sum
from emx_cgen.ir.elementary.parts import clamped, decomposed, is_finite, power_of_two, scaled
from emx_cgen.ir.elementary.terms import Term, reinterpreted, where, with_sign


def _signed_parts(x: Term) -> tuple[Term, Term]:
    mantissa, exponent = decomposed(abs(x))
    return with_sign(mantissa, x), exponent


def _have_one_sign(a: Term, b: Term) -> Term:
    return ((a > 0) & (b > 0)) | ((a < 0) & (b < 0))


def _rounded_to_odd(x: Pair) -> Term:
    """Rounds to odd: the last bit says whether anything was lost, so that a later rounding to fewer bits is still
    correct.
    """
    bits = reinterpreted(x.hi)
    return where(x.lo.equals(0), x.hi, reinterpreted(where(_have_one_sign(x.hi, x.lo), bits, bits - 1) | 1))


def _scaled_once(x: Pair, k: Term) -> Term:
    """x * 2^k. A subnormal result is rounded a second time, and where that meets a tie, x.lo settles it."""
    (mantissa, own), least = _signed_parts(x.hi), 2 - k.bias - k.digits
    exponent = clamped(k + own, least - 4, k.bias + 1)
    result = scaled(mantissa, exponent)
    lost = mantissa - scaled(result, -exponent)
    is_tie = abs(lost).equals(power_of_two(clamped((least - 1) - exponent, -2 * k.digits, 4)))
    return where(is_tie & _have_one_sign(lost, x.lo), result + with_sign(math.ldexp(1, least), lost), result)


def fma(a: Term, b: Term, c: Term) -> Term:
    """Boldo and Melquiond's sum of three floats, on operands that are scaled so that nothing leaves the range."""
    (a_mantissa, a_exponent), (b_mantissa, b_exponent), (c_mantissa, c_exponent) = map(_signed_parts, (a, b, c))
    k = a_exponent + b_exponent
    lead, far = c_exponent - k, 2 * a.digits + 8  # further below the product, only the sign of c can matter
    product = exact_product(a_mantissa, b_mantissa)
    upper = exact_sum(product.hi, where(c.equals(0), 0, c_mantissa * power_of_two(clamped(lead, -far, far))))
    total = exact_sum(upper.hi, _rounded_to_odd(exact_sum(upper.lo, product.lo)))
    result = where(total.hi.equals(0), 0, _scaled_once(total, k))
    is_ordinary = is_finite(a) & is_finite(b) & ~a.equals(0) & ~b.equals(0)
    return where(is_ordinary, where(~is_finite(c) | ((lead > far) & ~c.equals(0)), c, result), a * b + c)
