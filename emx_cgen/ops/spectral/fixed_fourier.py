"""The fast Fourier transform of a fixed length with small factors: in place, by decimation in time, with tables.

A real signal of even length is taken as a complex one of half the length, whose spectrum is then pulled apart.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emx_cgen.ir import UINT16, DType, Expr, Extent, NestBuilder, Tensor, as_expr, cast, constant, to_index
from emx_cgen.ir.dtypes import Array

_RADICES = (4, 2, 3, 5, 7)
_LONGEST = 2**15  # the tables of a longer one would outweigh most models

Complex = tuple[Expr, Expr]


def radices_of(length: Extent) -> list[int] | None:
    if not isinstance(length, int) or not 2 <= length <= _LONGEST:
        return None
    radices: list[int] = []
    for radix in _RADICES:
        while length % radix == 0:
            radices, length = [*radices, radix], length // radix
    return radices if length == 1 else None


def _roots(count: int, length: int, sign: int) -> Array:
    """Whole quarter turns are taken out first, so that the roots on the axes are exact."""
    quarters, rest = np.divmod(4 * np.arange(count), length)
    within = np.exp(sign * 0.5j * np.pi * rest / length)
    return np.asarray(within * np.array([1, sign * 1j, -1, -sign * 1j])[quarters % 4])


def _table(values: Array, dtype: DType, name: str) -> Tensor:
    table = constant(np.stack([values.real, values.imag], 1) if values.dtype.kind == "c" else values, dtype, name)
    table.role = name
    return table


def _plus(a: Complex, b: Complex) -> Complex:
    return a[0] + b[0], a[1] + b[1]


def _minus(a: Complex, b: Complex) -> Complex:
    return a[0] - b[0], a[1] - b[1]


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _weighted(terms: list[Complex], weights: list[float]) -> Complex:
    real, imaginary = ([term[part] * weight for term, weight in zip(terms, weights)] for part in range(2))
    return sum(real[1:], real[0]), sum(imaginary[1:], imaginary[0])


@dataclass(frozen=True)
class FixedTransform:
    n: NestBuilder
    dtype: DType
    sign: int  # the exponent's

    def _held(self, value: Complex) -> Complex:
        return self.n.let(value[0], "re"), self.n.let(value[1], "im")

    def _read(self, tensor: Tensor, at: Extent) -> Complex:
        return self._held((tensor[at, 0], tensor[at, 1]))

    def _mirrored(self, even: Complex, odd: Complex) -> tuple[Complex, Complex]:
        """`even` plus and minus `odd` turned by a quarter."""
        left, right = (even[0] - odd[1], even[1] + odd[0]), (even[0] + odd[1], even[1] - odd[0])
        return (left, right) if self.sign > 0 else (right, left)

    def _butterfly(self, x: list[Complex]) -> list[Complex]:
        radix = len(x)
        if radix == 2:
            return [_plus(*x), _minus(*x)]
        if radix == 4:
            a, b, c, d = (self._held(step(x[i], x[i + 2])) for step in (_plus, _minus) for i in (0, 1))
            first, last = self._mirrored(c, d)
            return [_plus(a, b), first, _minus(a, b), last]
        # Terms and bins come in mirrored pairs, which share their products.
        pairs = range(1, radix // 2 + 1)
        sums, gaps = ([self._held(step(x[i], x[-i])) for i in pairs] for step in (_plus, _minus))
        bins = [x[0]] * radix
        for k in pairs:
            bins[0] = _plus(bins[0], sums[k - 1])
            angles = [2 * math.pi * (k * i % radix) / radix for i in pairs]
            even, odd = _weighted(sums, [*map(math.cos, angles)]), _weighted(gaps, [*map(math.sin, angles)])
            bins[k], bins[-k] = self._mirrored(self._held(_plus(x[0], even)), self._held(odd))
        return bins

    def _store(self, data: Tensor, first: Expr, step: int, values: list[Complex]) -> None:
        for q, value in enumerate(values):
            for part in range(2):
                self.n.store(data, (first + q * step, part), value[part])

    def of_complex(self, sample: Callable[[Expr], Complex], length: int) -> Tensor:
        """Returns the spectrum as [bin, part]."""
        n, (first, *radices) = self.n, radices_of(length) or [1]
        data, count, order = n.tensor(self.dtype, (length, 2), "spectrum"), length // first, np.zeros(1, int)
        for radix in radices:
            order = np.concatenate([q + radix * order for q in range(radix)])
        places = _table(np.argsort(order) * first, UINT16, "places")
        with n.loop(count, "t") as t:
            x = [self._held(sample(t + q * count)) for q in range(first)]
            self._store(data, n.let(to_index(places[t]), "at"), 1, self._butterfly(x))
        reach = length - length // max(radices, default=1)
        roots, done = _table(_roots(reach + 1, length, self.sign), self.dtype, "roots"), first
        for radix in radices:
            blocks = length // (done * radix)
            with n.loop(done, "k") as k:
                turns = [self._read(roots, k * q * blocks) for q in range(1, radix)]
                with n.loop(blocks, "block") as block:
                    at = block * done * radix + k
                    x = [self._read(data, at + q * done) for q in range(radix)]
                    x[1:] = map(self._held, map(_times, x[1:], turns))
                    self._store(data, at, done, self._butterfly(x))
            done *= radix
        return data

    def of_real(self, sample: Callable[[Expr], Expr], length: int, put: Callable[[Expr, Complex], None]) -> None:
        """Hands the bins from 0 to half the even length to `put`."""
        half = length // 2
        data = self.of_complex(lambda t: (sample(2 * t), sample(2 * t + 1)), half)
        turns = _table(_roots(half // 2 + 1, length, self.sign) * -0.5j, self.dtype, "turns")
        (even, odd), zero = self._read(data, 0), cast(0.0, self.dtype)
        put(as_expr(0), (even + odd, zero))
        put(as_expr(half), (even - odd, zero))
        with self.n.loop(half // 2 + 1, "k", start=1) as k:
            a, b = self._read(data, k), self._read(data, half - k)
            shared = self._held(((a[0] + b[0]) * 0.5, (a[1] - b[1]) * 0.5))
            turned = self._held(_times(self._held((a[0] - b[0], a[1] + b[1])), self._read(turns, k)))
            put(k, _plus(shared, turned))
            put(half - k, (shared[0] - turned[0], turned[1] - shared[1]))
