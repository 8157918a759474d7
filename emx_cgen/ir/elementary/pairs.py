"""Numbers of about twice a type's precision, each the sum of two floats.

The exact sum is Knuth's and the exact product Dekker's. They hold while nothing overflows or underflows.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from emx_cgen.ir.elementary.terms import Term, square_root, where


@dataclass(frozen=True)
class Pair:
    hi: Term  # the sum, rounded
    lo: Term  # what that rounding lost

    @staticmethod
    def of(x: Pair | Term) -> Pair:
        return x if isinstance(x, Pair) else Pair(x, x.like(0))

    @staticmethod
    def near(value: Fraction, like: Term) -> Pair:
        hi = like.like(float(value))
        return Pair(hi, like.like(float(value - Fraction(float(hi.value)))))

    def __neg__(self) -> Pair:
        return Pair(-self.hi, -self.lo)

    def __add__(self, other: Pair | Term | float) -> Pair:
        if isinstance(other, Pair):
            total = exact_sum(self.hi, other.hi)
            return ordered_sum(total.hi, total.lo + (self.lo + other.lo))
        total = exact_sum(self.hi, self.hi.like(other))
        return ordered_sum(total.hi, total.lo + self.lo)

    def __sub__(self, other: Pair | Term | float) -> Pair:
        return self + -other

    def __mul__(self, other: Pair | Term) -> Pair:
        if isinstance(other, Pair):
            product = exact_product(self.hi, other.hi)
            return ordered_sum(product.hi, product.lo + (self.hi * other.lo + self.lo * other.hi))
        product = exact_product(self.hi, other)
        return ordered_sum(product.hi, product.lo + self.lo * other)

    def __truediv__(self, other: Pair) -> Pair:
        quotient = self.hi / other.hi
        back = exact_product(quotient, other.hi)
        return ordered_sum(quotient, (((self.hi - back.hi) - back.lo) + (self.lo - quotient * other.lo)) / other.hi)

    def times_power_of_two(self, factor: Term | float) -> Pair:
        return Pair(self.hi * factor, self.lo * factor)

    def square_root(self) -> Pair:
        root = square_root(self.hi)
        back = exact_product(root, root)
        return ordered_sum(root, where(root > 0, (((self.hi - back.hi) - back.lo) + self.lo) / (root + root), 0))


def either(condition: Term, then: Pair | Term, otherwise: Pair | Term) -> Pair:
    a, b = Pair.of(then), Pair.of(otherwise)
    return Pair(where(condition, a.hi, b.hi), where(condition, a.lo, b.lo))


def exact_sum(a: Term, b: Term) -> Pair:
    total = a + b
    share = total - a
    return Pair(total, (a - (total - share)) + (b - share))


def ordered_sum(larger: Term, smaller: Term) -> Pair:
    """Returns a sum and its rounding error.

    They are exact if `larger` is 0, or has at least the exponent of `smaller`.
    """
    total = larger + smaller
    return Pair(total, smaller - (total - larger))


def _halves(x: Term) -> tuple[Term, Term]:
    spread = x * (2 ** -(-x.digits // 2) + 1)
    upper = spread - (spread - x)
    return upper, x - upper


def exact_product(a: Term, b: Term) -> Pair:
    (a1, a2), (b1, b2), product = _halves(a), _halves(b), a * b
    return Pair(product, (((a1 * b1 - product) + a1 * b2) + a2 * b1) + a2 * b2)
