"""The transforms of Winograd's F(m, r) along one axis: m results of r taps, from m + r - 1 multiplications.

With finite points p, and M(x) the product of all x - p, a correlation is

    y[i] = sum over p of p^i * (sum over k of p^k * w[k] / M'(p)) * (sum over j of c[p][j] * d[j]),

where c[p] holds the coefficients of M(x) / (x - p). A point at infinity adds w[r - 1] * (M's coefficients . d) to the
last result. The points are 0 and pairs of opposite sign, so each pair shares its even and odd sums.

Only the point 0 reads the first input, and only infinity reads the last. So with two results, each is computed from the
inputs of its own window alone. With more, the inputs of other windows enter a result and must cancel.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np
from numpy.polynomial import polynomial

from emx_cgen.ir import Expr, Op, const
from emx_cgen.ir.dtypes import Array
from emx_cgen.ir.vectors import Infix, combined


class Transform(Protocol):
    """`results` neighbouring results along one axis, from `products` multiplications."""

    @property
    def results(self) -> int: ...

    @property
    def products(self) -> int: ...

    def of_weights(self) -> Array:
        """A matrix with a column for each tap. Products past its last row share that row."""

    def forward(self, d: Sequence[Expr]) -> list[Expr]:
        """Transforms from the inputs that the results' windows span, to the factor of each product."""

    def backward(self, m: Sequence[Expr]) -> list[Expr]:
        """Transforms from the products to the results."""

    def weights_from(self, u: Sequence[Expr]) -> list[Expr]:
        """Transforms from the transformed weights back to the taps."""


@dataclass(frozen=True)
class Plain:
    """The transform that computes one result as it is written, at any stride."""

    products: int
    results = 1

    def of_weights(self) -> Array:
        return np.eye(self.products)

    def forward(self, d: Sequence[Expr]) -> list[Expr]:
        return list(d)

    def backward(self, m: Sequence[Expr]) -> list[Expr]:
        return [_weighted([1] * len(m), m)]

    def weights_from(self, u: Sequence[Expr]) -> list[Expr]:
        return list(u)


@dataclass(frozen=True)
class ToomCook:
    """A Toom-Cook transform for a stride of 1."""

    taps: int
    pairs: tuple[float, ...]  # the positive points

    @property
    def products(self) -> int:
        return 2 * len(self.pairs) + 2

    @property
    def results(self) -> int:
        return self.products - self.taps + 1

    @property
    def _points(self) -> list[float]:
        return [0.0, *(sign * point for point in self.pairs for sign in (1, -1))]

    def _vanishing(self, without: Sequence[float] = ()) -> Array:
        """The coefficients of the polynomial whose roots are the other points."""
        return np.array(polynomial.polyfromroots([point for point in self._points if point not in without]))

    def of_weights(self) -> Array:
        powers = np.arange(self.taps)
        finite = [point**powers / polynomial.polyval(point, self._vanishing([point])) for point in self._points]
        return np.array([*finite, powers == self.taps - 1])

    def forward(self, d: Sequence[Expr]) -> list[Expr]:
        values = [_weighted(self._vanishing([0]), d)]
        for point in self.pairs:
            others = self._vanishing([point, -point])
            even, odd = _weighted(others, d[1:]), _weighted([point], [_weighted(others, d)])
            values += [combined(Op.ADD, even, odd), combined(Op.SUB, even, odd)]
        return [*values, _weighted(self._vanishing(), d)]

    def backward(self, m: Sequence[Expr]) -> list[Expr]:
        sums = [[combined(op, *pair) for pair in zip(m[1:-1:2], m[2:-1:2])] for op in (Op.ADD, Op.SUB)]
        return [
            _weighted([i == 0, i == self.results - 1, *(point**i for point in self.pairs)], [m[0], m[-1], *sums[i % 2]])
            for i in range(self.results)
        ]

    def weights_from(self, u: Sequence[Expr]) -> list[Expr]:
        """A tap is the first result for an input that is 1 there, and 0 elsewhere. The last is stored as it is."""
        factors = np.array([self._vanishing([point]) for point in self._points])
        return [*(_weighted(factors[:, tap], u) for tap in range(self.taps - 1)), u[-1]]


@dataclass(frozen=True)
class Karatsuba:
    """Two results of two taps, from three multiplications."""

    results, products = 2, 3

    def of_weights(self) -> Array:
        return np.array([[1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])

    def forward(self, d: Sequence[Expr]) -> list[Expr]:
        return [combined(Op.SUB, d[0], d[1]), d[1], combined(Op.SUB, d[2], d[1])]

    def backward(self, m: Sequence[Expr]) -> list[Expr]:
        return [combined(Op.ADD, m[0], m[1]), combined(Op.ADD, m[1], m[2])]

    def weights_from(self, u: Sequence[Expr]) -> list[Expr]:
        return [u[0], u[2]]


@dataclass(frozen=True)
class FiveTaps:
    """Three taps by `head`, and two more by Karatsuba. Six points would save one product, but double the error."""

    head: ToomCook
    results, products = 2, 7

    def of_weights(self) -> Array:
        return np.block([[self.head.of_weights(), np.zeros((4, 2))], [np.zeros((3, 3)), Karatsuba().of_weights()]])

    def forward(self, d: Sequence[Expr]) -> list[Expr]:
        return [*self.head.forward(d[:4]), *Karatsuba().forward(d[3:])]

    def backward(self, m: Sequence[Expr]) -> list[Expr]:
        return [combined(Op.ADD, *pair) for pair in zip(self.head.backward(m[:4]), Karatsuba().backward(m[4:]))]

    def weights_from(self, u: Sequence[Expr]) -> list[Expr]:
        return [*self.head.weights_from(u[:4]), *Karatsuba().weights_from(u[4:])]


@dataclass(frozen=True)
class Halving:
    """Three taps at a stride of 2. The outer two meet the even inputs at a stride of 1; the middle one goes alone."""

    outer: ToomCook | Karatsuba

    @property
    def results(self) -> int:
        return self.outer.results

    @property
    def products(self) -> int:
        return self.outer.products + self.results

    def of_weights(self) -> Array:
        return np.vstack([np.insert(self.outer.of_weights(), 1, 0, axis=1), [0, 1, 0]])

    def forward(self, d: Sequence[Expr]) -> list[Expr]:
        return [*self.outer.forward(d[::2]), *d[1::2]]

    def backward(self, m: Sequence[Expr]) -> list[Expr]:
        outer, middle = m[: self.outer.products], m[self.outer.products :]
        return [combined(Op.ADD, *pair) for pair in zip(self.outer.backward(outer), middle)]

    def weights_from(self, u: Sequence[Expr]) -> list[Expr]:
        first, last = self.outer.weights_from(u[:-1])
        return [first, u[-1], last]


def _weighted(factors: Sequence[float] | Array, values: Sequence[Expr]) -> Expr:
    """Returns the dot product of factors and values.

    It starts with a factor of 1, if it has one, and multiplies by none of 0, 1 and -1.
    """
    (first, start), *terms = sorted(((float(f), v) for f, v in zip(factors, values) if f), key=lambda t: t[0] != 1)

    def scaled(factor: float, value: Expr) -> Expr:
        return value if factor == 1 else Infix.of(Op.MUL, value, const(factor))

    def added(total: Expr, term: tuple[float, Expr]) -> Expr:
        return combined(Op.ADD if term[0] > 0 else Op.SUB, total, scaled(abs(term[0]), term[1]))

    return reduce(added, terms, scaled(first, start))
