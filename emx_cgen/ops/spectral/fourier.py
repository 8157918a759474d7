"""The fast Fourier transform of any length: mixed radix, by decimation in frequency, in Stockham's order."""

from __future__ import annotations

import math
from dataclasses import dataclass

from emx_cgen.ir import (
    FLOAT64,
    DType,
    Expr,
    Extent,
    NestBuilder,
    Op,
    Tensor,
    call,
    cast,
    compute,
    constant,
    constant_value,
    equal,
    guard,
    maximum,
    select,
)


def roots_of_unity(length: Extent, dtype: DType, inverse: bool, has_doubles: bool) -> Tensor:
    """Without hardware for float64, a fixed length has its table stored, and any other computes it in `dtype`."""
    precise = FLOAT64 if has_doubles or isinstance(length, int) else dtype

    def root(turn: Expr, part: Expr) -> Expr:
        # Whole quarter turns are taken out first, so that the roots on the axes are exact.
        divisor = maximum(length, 1)
        quarters = (4 * turn // divisor + part * (3 if inverse else 1)) % 4
        angle = cast(4 * turn % divisor, precise) / cast(divisor, precise) * (math.pi / 2)
        size = guard(equal(quarters % 2, 0), call(Op.COS, angle), call(Op.SIN, angle))
        return select(equal(quarters, 1) | equal(quarters, 2), -size, size)

    roots = compute((length, 2), root, dtype)
    return roots if has_doubles or (known := constant_value(roots)) is None else constant(known, dtype, "roots")


@dataclass(frozen=True)
class _Butterfly:
    """One transform of length `radix`: element `i` of the `rest` in sequence `k` of the `done` made so far."""

    n: NestBuilder
    roots: Tensor
    data: Tensor
    side: Expr
    radix: Expr
    done: Expr
    rest: Expr
    k: Expr
    i: Expr

    def read(self, term: Extent, part: int) -> Expr:
        return self.data[self.side, (self.k * self.radix + term) * self.rest + self.i, part]

    def write(self, bin: Extent, real: Expr, imaginary: Expr) -> None:
        turn = bin * self.done * self.i
        if bin != 0:
            real, imaginary = self.n.let(real, "real"), self.n.let(imaginary, "imaginary")
            cosine, sine = self.roots[turn, 0], self.roots[turn, 1]
            real, imaginary = real * cosine - imaginary * sine, real * sine + imaginary * cosine
        for part, value in enumerate((real, imaginary)):
            self.n.store(self.data, (1 - self.side, (bin * self.done + self.k) * self.rest + self.i, part), value)

    def of_two(self) -> None:
        self.write(0, self.read(0, 0) + self.read(1, 0), self.read(0, 1) + self.read(1, 1))
        self.write(1, self.read(0, 0) - self.read(1, 0), self.read(0, 1) - self.read(1, 1))

    def of_odd_prime(self) -> None:
        """Terms and bins come in mirrored pairs, which share their products."""
        n, radix, pairs = self.n, self.radix, (self.radix + 1) // 2
        with n.loop(pairs, "bin") as bin:
            even = [n.variable(self.read(0, part), "even") for part in range(2)]
            odd = [n.variable(0.0, "odd", self.data.dtype) for _ in range(2)]
            turn = n.variable(0, "turn")
            with n.loop(pairs, "term", start=1) as term:
                n.assign(turn, select(turn + bin < radix, turn + bin, turn + bin - radix))
                cosine, sine = (self.roots[turn * self.done * self.rest, part] for part in range(2))
                for part in range(2):
                    n.increase(even[part], cosine * (self.read(term, part) + self.read(radix - term, part)))
                    n.increase(odd[part], sine * (self.read(term, part) - self.read(radix - term, part)))
            self.write(bin, even[0] - odd[1], even[1] + odd[0])
            with n.when(bin > 0):
                self.write(radix - bin, even[0] + odd[1], even[1] - odd[0])


def transform(n: NestBuilder, roots: Tensor, data: Tensor) -> Expr:
    """`data` is [2, length, 2], with the signal on side 0. Returns the side that the spectrum is on.

    The work is proportional to the length times the sum of its prime factors.
    """
    side, radix = n.variable(0, "side"), n.variable(2, "radix")
    done, rest = n.variable(1, "done"), n.variable(data.shape[1], "rest")
    with n.repeat_while(rest > 1):
        with n.repeat_while(rest % maximum(radix, 2) > 0):
            n.increase(radix)
        n.assign(rest, rest // maximum(radix, 2))
        with n.loop(done, "k") as k, n.loop(rest, "i") as i:
            butterfly = _Butterfly(n, roots, data, side, radix, done, rest, k, i)
            with n.when(equal(radix, 2)):
                butterfly.of_two()
            with n.otherwise():
                butterfly.of_odd_prime()
        n.assign(done, done * radix)
        n.assign(side, 1 - side)
    return side
