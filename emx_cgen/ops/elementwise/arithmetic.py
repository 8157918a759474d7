"""Elementwise arithmetic, comparison and logic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

from emx_cgen.ir import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    Expr,
    Kind,
    Op,
    Tensor,
    absolute,
    as_float,
    call,
    cast,
    equal,
    is_nan,
    maximum,
    minimum,
    not_equal,
    require,
    select,
)
from emx_cgen.ops.broadcasting import elementwise
from emx_cgen.ops.common import axis_of, require_choice
from emx_cgen.ops.movement import unsqueezed
from emx_cgen.ops.registry import op


def _sign(x: Expr) -> Expr:
    return select(x > 0, 1, select(x < 0, -1, x) if x.dtype.kind is not Kind.UINT else x)


def _of_floats(function: Op, x: Expr) -> Expr:
    return call(function, as_float(x))


def _power(base: Expr, exponent: Expr) -> Expr:
    if base.dtype.is_integer and exponent.dtype.is_integer:
        return call(Op.IPOW, cast(base, INT64), cast(exponent, INT64))
    narrow = base.dtype.wide is FLOAT32 and (exponent.dtype.wide is FLOAT32 or abs(exponent.lo) + exponent.hi < 2**24)
    base, exponent = (cast(value, FLOAT32 if narrow else FLOAT64) for value in (base, exponent))
    return base * base * base if exponent == 3 else call(Op.POW, base, exponent)


_LIBRARY_FUNCTIONS = (
    "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Sin Sinh Sqrt Tan Tanh"
)
_UNARY: dict[str, Callable[[Expr], Expr]] = {
    **{name: partial(_of_floats, Op[name.upper()]) for name in _LIBRARY_FUNCTIONS.split()},
    "Abs": absolute,
    "BitwiseNot": operator.invert,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Reciprocal": lambda x: 1 / x,
    "Round": partial(call, Op.RINT),
    "Sign": _sign,
}
_BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Pow": _power,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
}
_COMPARISONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Equal": equal,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}


def _register_binary(name: str, function: Callable[[Expr, Expr], Expr]) -> None:
    @op(name)
    def binary(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        if broadcast and axis is not None and b.size != 1:  # before opset 7, `axis` says where b lines up
            trailing = a.rank - axis_of(axis, a.rank) - b.rank
            require(trailing >= 0, f"{b} does not fit into {a} from axis {axis}")
            b = unsqueezed(b, b.rank, trailing)
        return elementwise(function, a, b, dtype=BOOL if name in _COMPARISONS else None)


for _name, _unary in _UNARY.items():
    op(_name)(partial(elementwise, _unary))
for _name, _binary in {**_BINARY, **_COMPARISONS}.items():
    _register_binary(_name, _binary)


def _fold(function: Callable[[Expr, Expr], Expr], *operands: Tensor) -> Tensor:
    """Combines the operands two at a time, which keeps each expression short however many there are."""
    wide = operands[0].dtype.wide
    return reduce(lambda a, b: elementwise(function, a, b, dtype=wide), operands)


def _register_variadic(name: str, function: Callable[[Expr, Expr], Expr]) -> None:
    @op(name)
    def variadic(*operands: Tensor) -> Tensor:
        divisor = len(operands) if name == "Mean" else 1
        return elementwise(lambda total: total / divisor, _fold(function, *operands), dtype=operands[0].dtype)


for _name, _binary in {"Sum": operator.add, "Mean": operator.add, "Max": maximum, "Min": minimum}.items():
    _register_variadic(_name, _binary)


@op("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    require_choice(fmod, "fmod", (0, 1))

    def floored(x: Expr, y: Expr) -> Expr:
        rest = call(Op.REM, x, y)
        result = select(not_equal(rest, 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)
        return select(equal(rest, 0), call(Op.COPYSIGN, 0.0, y), result) if x.dtype.is_float else result

    return elementwise(partial(call, Op.REM) if fmod else floored, a, b)


@op("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    require_choice(direction, "direction", ("LEFT", "RIGHT"))
    return elementwise(operator.lshift if direction == "LEFT" else operator.rshift, x, y)


@op("IsNaN")
def find_nans(x: Tensor) -> Tensor:
    return elementwise(is_nan, x, dtype=BOOL)


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    def test(value: Expr) -> Expr:
        return (equal(value, math.inf) & bool(detect_positive)) | (equal(value, -math.inf) & bool(detect_negative))

    return elementwise(test, x, dtype=BOOL)


@op("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return elementwise(select, condition, x, y, dtype=x.dtype)
