"""Measures the worst error of each float function of mlir.math against mpmath, and prints a Markdown table."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import mpmath
import numpy as np
import onnx
from onnx import helper

from emx_cgen import backend
from emx_cgen.ir import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType
from emx_cgen.ops.elementwise.mlir_math import DOMAIN, MATH_FUNCTIONS

TYPES = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
FUNCTIONS = {name: function for name, function in sorted(MATH_FUNCTIONS.items()) if function.on_floats}

_EXACT: dict[str, Callable[..., Any]] = {
    "absf": abs,
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "clampf": lambda x, least, most: max(min(x, most), least),
    "copysign": lambda x, y: abs(x) * mpmath.sign(y),
    "exp2": lambda x: mpmath.power(2, x),
    "fma": lambda a, b, c: a * b + c,
    "log2": lambda x: mpmath.log(x, 2),
    "powf": mpmath.power,
    "round": lambda x: mpmath.sign(x) * mpmath.floor(abs(x) + 0.5),
    "roundeven": mpmath.nint,
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "trunc": lambda x: mpmath.sign(x) * mpmath.floor(abs(x)),
}
_POSITIVE = (0, math.inf)
_DOMAINS = {
    **dict.fromkeys(("acos", "asin", "atanh"), (-1, 1)),
    **dict.fromkeys(("log", "log10", "log2", "rsqrt", "sqrt"), _POSITIVE),
    **dict.fromkeys(("cosh", "exp", "exp2", "expm1", "sinh", "tanh"), (-1100, 1100)),  # constant further out
    "acosh": (1, math.inf),
    "erf": (-30, 30),
    "erfc": (-30, 30),
    "log1p": (-1, math.inf),
}


def bound(name: str, dtype: DType) -> float:
    """A narrow type rounds the float32 result, whose own error is a small part of its step."""
    ulp = FUNCTIONS[name].ulp
    return ulp if dtype.bits >= 32 or ulp == 0 else 0.501


def operands(name: str, dtype: DType, count: int) -> list[Array]:
    """Seeded points inside the domain: a third each of any magnitude, of magnitudes near 1, and within 1 of 0."""
    random, info, columns = np.random.default_rng(0), ml_dtypes.finfo(dtype.numpy), []
    domains = [_POSITIVE, (-40, 40)] if name == "powf" else [_DOMAINS.get(name, (-math.inf, math.inf))]
    for position in range(FUNCTIONS[name].arity):
        least, most = domains[position % len(domains)]
        size = 8 * count
        exponents = [random.uniform(info.minexp - info.nmant, info.maxexp, size), random.uniform(-4, 8, size)]
        pool = np.concatenate([*np.exp2(exponents), random.random(size)]) * random.choice([-1, 1], 3 * size)
        with np.errstate(over="ignore"):
            pool = random.permutation(pool).astype(dtype.numpy)
        wide = pool.astype(np.float64)
        columns.append(pool[(wide > least) & (wide < most) & (wide != 0)][:count])
    return columns


def _error(got: float, exact: Any, dtype: DType) -> float:
    """In steps of `dtype` at the exact result. Infinity stands for the first power of two out of range, and beyond."""
    info = ml_dtypes.finfo(dtype.numpy)
    if math.isnan(got):
        return math.inf
    limit = mpmath.ldexp(1, info.maxexp)
    ours, exact = (max(min(mpmath.mpf(value), limit), -limit) for value in (got, exact))
    exponent = max(mpmath.frexp(exact)[1] - 1, info.minexp) if exact else info.minexp
    return float(mpmath.ldexp(abs(ours - exact), info.nmant - min(exponent, info.maxexp - 1)))


def _model(inputs: dict[str, list[Array]], dtype: DType) -> onnx.ModelProto:
    names = {name: [f"{name}_{n}" for n in range(len(columns))] for name, columns in inputs.items()}
    ports = [
        helper.make_tensor_value_info(port, dtype.onnx, column.shape)
        for name, columns in inputs.items()
        for port, column in zip(names[name], columns)
    ]
    nodes = [helper.make_node(name, names[name], [f"{name}_y"], domain=DOMAIN) for name in inputs]
    graph = helper.make_graph(nodes, "math", ports, [onnx.ValueInfoProto(name=f"{name}_y") for name in inputs])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(DOMAIN, 1)])


def worst_errors(dtype: DType, count: int, targets: Sequence[str], **options: Any) -> dict[str, list[float]]:
    """For each function, the worst error on each target."""
    inputs = {name: operands(name, dtype, count) for name in FUNCTIONS}
    flat = [column for columns in inputs.values() for column in columns]
    results = [backend.prepare(_model(inputs, dtype), target=target, **options).run(flat) for target in targets]
    worst = {}
    with mpmath.workprec(160):
        for position, (name, columns) in enumerate(inputs.items()):
            function = _EXACT.get(name) or getattr(mpmath, name)
            exact = [function(*map(mpmath.mpf, map(float, point))) for point in zip(*columns)]
            worst[name] = [
                max(_error(float(got), want, dtype) for got, want in zip(result[position], exact, strict=True))
                for result in results
            ]
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=4096, help="for each function and type")
    parser.add_argument("--targets", nargs="+", default=["generic", "native"])
    parser.add_argument("--reproducible", action="store_true")
    arguments = parser.parse_args()
    options = {"reproducible": arguments.reproducible}
    measured = [worst_errors(dtype, arguments.points, arguments.targets, **options) for dtype in TYPES]
    print(f"| Function | Bound | {' | '.join(dtype.name for dtype in TYPES)} |")
    print("| --- " * (2 + len(TYPES)) + "|")
    for name, function in FUNCTIONS.items():
        figures = [[f"{error:.2f}" for error in errors[name]] for errors in measured]
        cells = [texts[0] if len(set(texts)) == 1 else " / ".join(texts) for texts in figures]
        print(f"| {name} | {function.ulp:g} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
