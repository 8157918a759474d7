"""Derives the constants of the functions that --reproducible uses, and writes emx_cgen/ir/elementary/constants.json.

    python benchmarks/derive_coefficients.py

Each polynomial is a Chebyshev series, cut off where the rest no longer matters to the type.
"""

import json
from pathlib import Path

import mpmath as mp
import numpy as np

PATH = Path(__file__).parents[1] / "emx_cgen" / "ir" / "elementary" / "constants.json"
NODES = 40
WORDS = 38  # of 32 bits, for the largest exponent of a float64


def of_square(function):
    return lambda z: function(mp.sqrt(z))


def scaled_erfc(t):
    a = 3 * (1 + t) / (1 - t)
    return (a + 0.5) * mp.exp(a * a) * mp.erfc(a)


# The function, its interval, and how many bits past the type's own its absolute error must lie.
POLYNOMIALS = {
    "exp": (lambda r: (mp.expm1(r) - r - r**2 / 2) / r**3, -0.35, 0.35, 1),
    "atanh": (of_square(lambda s: (mp.atanh(s) - s) / s**3), 0, 0.0295, 0),
    "atanh_tail": (of_square(lambda s: (mp.atanh(s) - s - s**3 / 3 - s**5 / 5) / s**7), 0, 0.0295, 1),
    "tanh": (of_square(lambda a: (mp.tanh(a) - a) / a**3), 0, 0.3907, 2),
    "erf": (of_square(lambda a: mp.erf(a) / a - 1), 0, 1, 2),
    "erfc": (scaled_erfc, -0.715, 0.802, 2),
    "atan": (of_square(lambda t: (mp.atan(t) - t) / t**3), 0, 0.1717, 2),
    "sin": (of_square(lambda r: (mp.sin(r) - r) / r**3), 0, 0.62, 4),
    "cos": (of_square(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4), 0, 0.62, 4),
}


def chebyshev_series(function, middle, radius):
    angles = [mp.pi * (node + 0.5) / NODES for node in range(NODES)]
    values = [function(middle + radius * mp.cos(angle)) for angle in angles]
    sums = [mp.fdot(values, [mp.cos(order * angle) for angle in angles]) for order in range(NODES)]
    return [total * (2 if order else 1) / NODES for order, total in enumerate(sums)]


def as_powers(series, middle, radius):
    """The same polynomial by rising powers of x, from T(n + 1) = 2 u T(n) - T(n - 1) with u = (x - middle) / radius."""

    def times_u(p):
        return (np.roll(p, 1) - p * middle) / radius

    current = np.array([mp.mpf(power == 0) for power in range(len(series) + 1)])
    before, total = times_u(current), current * 0
    for weight in series:
        total = total + current * weight
        before, current = current, times_u(current) * 2 - before
    return total[:-1]


def derive():
    constants = {"float32": {}, "float64": {}}
    with mp.workprec(256):
        for name, (function, start, end, spare_bits) in POLYNOMIALS.items():
            middle, radius = (mp.mpf(start) + end) / 2, (mp.mpf(end) - start) / 2
            series = chebyshev_series(function, middle, radius)
            for dtype, polynomials in constants.items():
                tolerance = mp.ldexp(1, -(np.finfo(dtype).nmant + 1 + spare_bits))
                count = next(n for n in range(1, NODES - 4) if mp.fsum(series[n:], absolute=True) < tolerance)
                powers = as_powers(series[:count], middle, radius)
                polynomials[name] = [float(np.dtype(dtype).type(float(value))) for value in powers]
        numbers = {"ln2": mp.log(2), "ln10": mp.log(10), "pi": +mp.pi}
        constants["numbers"] = {name: mp.nstr(value, 45) for name, value in numbers.items()}
    with mp.workprec(32 * WORDS + 64):
        bits = int(mp.ldexp(2 / mp.pi, 32 * WORDS))
    constants["two_over_pi"] = [bits >> 32 * word & 0xFFFFFFFF for word in reversed(range(WORDS))]
    return constants


if __name__ == "__main__":
    PATH.write_text(json.dumps(derive(), indent=1) + "\n")
