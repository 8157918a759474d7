"""The specification in a few lines of numpy, for operators whose edges the engines cannot be trusted with.

Floats arrive as float64 and integers as Python's own, so nothing here rounds much or wraps at all.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from emx_cgen.harness.derived.elements import NOT_WHOLE, Array, OpenValueError, limits, name_of
from emx_cgen.harness.derived.seeds import Seed

Formula = Callable[..., Any]


def _each(function: Formula) -> Formula:
    return lambda *arrays: np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _quotient(a: int, b: int) -> int:
    if b == 0:
        raise OpenValueError("an integer is divided by zero")
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _divide(a: Array, b: Array) -> Any:
    return _each(_quotient)(a, b) if a.dtype == object else a / b


def _modulo(seed: Seed) -> Formula:
    if seed.inputs[0].dtype.kind not in "iu":
        return np.fmod if seed.attributes.get("fmod") else np.mod

    def remainder(a: int, b: int) -> int:
        truncated = a - _quotient(a, b) * b
        return truncated if seed.attributes.get("fmod") else a % b

    return _each(remainder)


def _shift(seed: Seed) -> Formula:
    low, high = limits(name_of(seed.inputs[0]))
    bits = (high - low).bit_length()

    def shift(value: int, count: int) -> int:
        count = count if 0 <= count < bits else bits
        return value >> count if seed.attributes["direction"] == "RIGHT" else ((value << count) - low) % 2**bits + low

    return _each(shift)


def _reduction(function: Formula) -> Callable[[Seed], Formula | None]:
    def for_seed(seed: Seed) -> Formula | None:
        def reduce(data: Array, axes: Array | None = None) -> Any:
            chosen = None if axes is None or not axes.size else tuple(axes.tolist())
            return function(data, axis=chosen, keepdims=bool(seed.attributes.get("keepdims", 1)))

        is_usual = seed.inputs[0].size and not {"noop_with_empty_axes", "axes"} & seed.attributes.keys()
        return reduce if is_usual else None

    return for_seed


def _gemm(seed: Seed) -> Formula | None:
    def gemm(a: Array, b: Array, c: Any = None) -> Any:
        a = np.swapaxes(a, -1, -2) if given.get("transA") and a.ndim > 1 else a
        product = given.get("alpha", 1) * (a @ (b.T if given.get("transB") else b))
        return product if c is None or given.get("beta") == 0 else product + given.get("beta", 1) * c

    given = {key: value if value % 1 else int(value) for key, value in seed.attributes.items()}
    return gemm


def _erf(x: Array) -> Array:
    return np.asarray(_each(math.erf)(x), np.float64)


def _gelu(seed: Seed) -> Formula:
    """Computes Gelu with the float32 constants of its function body, as both engines do."""
    if seed.attributes.get("approximate") == "tanh":
        return lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return lambda x: x / 2 * (1 + _erf(x / math.sqrt(2)))


_FIXED: dict[str, Formula] = {
    "Abs": np.abs,
    "Neg": np.negative,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Pow": lambda a, b: a ** (b.astype(object) if a.dtype == object else b.astype(np.float64)),
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
    "Equal": np.equal,
    "Greater": np.greater,
    "Less": np.less,
    "GreaterOrEqual": np.greater_equal,
    "LessOrEqual": np.less_equal,
    "BitwiseAnd": _each(operator.and_),
    "BitwiseOr": _each(operator.or_),
    "BitwiseXor": _each(operator.xor),
    "Sign": np.sign,
    "Relu": lambda x: np.maximum(x, 0),
    "MatMul": np.matmul,
    "Erf": _erf,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{name: getattr(np, "arc" + name[1:]) for name in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")},
}
_BY_ATTRIBUTES: dict[str, Callable[[Seed], Formula | None]] = {
    "Mod": _modulo,
    "BitShift": _shift,
    "Gemm": _gemm,
    "Gelu": _gelu,
    "ReduceSum": _reduction(np.sum),
    "ReduceProd": _reduction(np.prod),
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "ReduceL1": _reduction(lambda data, **where: np.sum(np.abs(data), **where)),
    "ReduceSumSquare": _reduction(lambda data, **where: np.sum(data * data, **where)),
}


def formula_for(seed: Seed) -> Formula | None:
    if seed.name in ("Erf", "ReduceLogSum", "ReduceLogSumExp") and seed.inputs[0].dtype.kind in "iu":
        raise OpenValueError(NOT_WHOLE)
    if seed.formula:
        return seed.formula
    return _BY_ATTRIBUTES[seed.name](seed) if seed.name in _BY_ATTRIBUTES else _FIXED.get(seed.name)
