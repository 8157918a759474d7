"""Constructors of scalar expressions. They fold constants, track ranges, and never change a result."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import index
from emx_cgen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT32, INT64, STRING, Array, DType
from emx_cgen.ir.expr import Expr, Extent, Scalar, as_expr, const, loop_index, make, named
from emx_cgen.ir.ranges import Span, exact_span, product_span, rounded_span
from emx_cgen.ir.scalar_table import SCALAR_FUNCTIONS, apply_numpy, convert_numpy
from emx_cgen.limits import INDEX_LIMIT, WIDE_INDEX_LIMIT

_INDEX_RULES: dict[str, Callable[..., Expr]] = {
    "add": lambda a, b: index.linear(((a, 1), (b, 1))),
    "sub": lambda a, b: index.linear(((a, 1), (b, -1))),
    "neg": lambda a: index.linear(((a, -1),)),
    "mul": lambda a, b: index.multiply(a, b),
    "floordiv": lambda a, b: index.floordiv(a, b),
    "floormod": lambda a, b: index.floormod(a, b),
}
_COMPARISONS = ("less", "less_equal", "equal", "not_equal")
_ORDERINGS = (*_COMPARISONS, "max", "min")


def call(name: str, *operands: Scalar) -> Expr:
    """A function of the scalar table. Storage types widen first, and the result stays wide."""
    function = SCALAR_FUNCTIONS[name]
    args = _unify(operands, widen=True)
    dtype = args[0].dtype
    if dtype is INDEX and name in _INDEX_RULES:
        return _INDEX_RULES[name](*args)
    if dtype is INDEX and name in _ORDERINGS and (known := _decide_by_range(name, *args)) is not None:
        return known
    if dtype is BOOL and name in ("max", "min"):
        return call("or" if name == "max" else "and", *args)
    if dtype.kind not in function.kinds:
        raise UnsupportedError(f"{name} is not defined for {dtype}")
    result = function.result or dtype
    if all(arg.is_const for arg in args):
        return const(apply_numpy(name, result, *map(_as_array, args))[()], result)
    simpler = _simplify_float(name, args) if dtype.is_float else _simplify_exact(name, args)
    return named(make(name, args, result, span=exact_span(name, args, result))) if simpler is None else simpler


def _as_array(constant: Expr) -> Array:
    if constant.dtype is INDEX:  # the C refuses what lies further out
        return np.array(min(max(constant.value, -WIDE_INDEX_LIMIT), WIDE_INDEX_LIMIT), INDEX.numpy)
    return np.array(constant.value, constant.dtype.numpy)


def _unify(operands: Sequence[Scalar], widen: bool) -> tuple[Expr, ...]:
    """Python numbers and indices take the type of the other operands; float32 gives way to float64."""
    types = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    if widen or len(types) > 1:
        types = {dtype.wide for dtype in types}
    if len(types) > 1:
        types -= {INDEX, FLOAT32} if FLOAT64 in types else {INDEX}
    if len(types) > 1:
        raise TypeError(f"operands of different types: {sorted(dtype.name for dtype in types)}")
    dtype = types.pop() if types else as_expr(operands[0]).dtype
    if dtype is INDEX and any(isinstance(operand, float) for operand in operands):
        dtype = FLOAT32
    return tuple(cast(operand, dtype) for operand in operands)


def _simplify_float(name: str, args: tuple[Expr, ...]) -> Expr | None:
    if name in ("mul", "div", "pow") and args[1] == 1:
        return args[0]
    if name == "mul" and args[0] == 1:
        return args[1]
    if name == "pow" and args[1] == 2:
        return args[0] * args[0]
    return None


def _simplify_exact(name: str, args: tuple[Expr, ...]) -> Expr | None:
    a, b = args[0], args[-1]
    if a.dtype in (STRING, INDEX) or a.dtype.lanes > 1:
        return None
    if name in _ORDERINGS:
        return _decide_by_range(name, a, b)
    if name in ("and", "or"):
        if a.is_const or b.is_const:
            known, other = (a, b) if a.is_const else (b, a)
            return other if known.value == (name == "and") else known
        return a if a is b else None
    if name == "not":
        if a.op in _COMPARISONS and a.args[0].dtype.is_integer:
            opposite = {"less": "less_equal", "less_equal": "less", "equal": "not_equal", "not_equal": "equal"}[a.op]
            return call(opposite, *reversed(a.args)) if "less" in opposite else call(opposite, *a.args)
        return a.args[0] if a.op == "not" else None
    neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1, "shift_left": 0, "shift_right": 0}.get(name)
    if neutral is not None and b == neutral:
        return a
    return b if name in ("add", "mul") and a == neutral else None


def _decide_by_range(name: str, a: Expr, b: Expr) -> Expr | None:
    lo, hi = (0, 0) if a is b else (a.lo - b.hi, a.hi - b.lo)
    if a.dtype is INDEX and lo <= 0 <= hi:
        difference = a - b
        lo, hi = max(lo, difference.lo), min(hi, difference.hi)
        if hi >= 0 and not b.is_const and index.is_below(a, b):
            hi = -1
    if name in ("max", "min"):
        return None if lo < 0 < hi else a if (lo >= 0) == (name == "max") else b
    always, never = {
        "less": (hi < 0, lo >= 0),
        "less_equal": (hi <= 0, lo > 0),
        "equal": (lo == hi == 0, lo > 0 or hi < 0),
        "not_equal": (lo > 0 or hi < 0, lo == hi == 0),
    }[name]
    return const(always) if always or never else None


def cast(value: Scalar, dtype: DType) -> Expr:
    """Floats round to nearest and integers wrap. A float saturates on its way to an integer, and NaN becomes 0."""
    if not isinstance(value, Expr):
        return const(value, dtype)
    source = value.dtype
    if source is dtype:
        return value
    if STRING in (source, dtype):
        raise UnsupportedError(f"{source} does not convert to {dtype}")
    if source.wide not in (source, dtype):
        return cast(cast(value, source.wide), dtype)
    if dtype is BOOL:
        return not_equal(value, 0)
    if dtype.wide not in (dtype, source):
        if dtype.is_float and source.bits >= 32:
            # Rounding to odd on the way keeps the second rounding from being a double one.
            return cast(call("round_to_odd", cast(value, FLOAT64)), dtype)
        return cast(cast(cast(value, INT32) if source.is_float else value, dtype.wide), dtype)
    if dtype is INDEX and source.is_float:
        return clamped_index(value)
    if value.is_const:
        return const(convert_numpy(_as_array(value), source, dtype)[()], dtype)
    if value.op == "cast" and source.is_integer and dtype.wide is dtype and _keeps_value(value.args[0], source):
        return cast(value.args[0], dtype)
    span: Span | None = None
    if dtype.is_float:
        span = rounded_span((value.lo, value.hi), dtype) if dtype.wide is dtype else None
    elif dtype.holds(value.lo, value.hi):
        span = (math.trunc(value.lo), math.trunc(value.hi)) if source.is_float else (value.lo, value.hi)
    return named(make("cast", (value,), dtype, span=span))


def _keeps_value(value: Expr, dtype: DType) -> bool:
    return value.dtype.is_integer and value.dtype.wide is value.dtype and dtype.holds(value.lo, value.hi)


def bitcast(value: Expr, dtype: DType) -> Expr:
    """The same bits as another type of the same width."""
    return value if value.dtype is dtype else make("bitcast", (value,), dtype)


def clamped_index(value: Expr) -> Expr:
    """A number as an index within INDEX_LIMIT, computed in its own type."""
    if value.dtype.is_float or value.dtype.bits < 32:
        value = cast(value, INT64 if value.dtype.is_float else INT32)
    if value.lo >= -INDEX_LIMIT and value.hi <= INDEX_LIMIT:
        return cast(value, INDEX)
    return call("index", cast(minimum(value, INDEX_LIMIT) if value.dtype.kind == "uint" else value, INT64))


def select(condition: Scalar, then: Scalar, otherwise: Scalar) -> Expr:
    """One of two values, both of which are safe to compute."""
    return _choose("select", condition, then, otherwise)


def guard(condition: Scalar, then: Scalar, otherwise: Scalar) -> Expr:
    """Like `select`, but only the chosen side is computed, so the other may read out of range."""
    return _choose("guard", condition, then, otherwise)


def _choose(op: str, condition: Scalar, then: Scalar, otherwise: Scalar) -> Expr:
    test = as_expr(condition, BOOL)
    a, b = _unify((then, otherwise), widen=False)
    if test.is_const or a is b:
        return a if a is b or test.value else b
    return named(make(op, (test, a, b), a.dtype, span=(min(a.lo, b.lo), max(a.hi, b.hi))))


def pick(position: Extent, choices: Sequence[Scalar], first: int = 0) -> Expr:
    """`choices[position]`, as a balanced tree of conditions."""
    if len(choices) == 1:
        return as_expr(choices[0])
    half = len(choices) // 2
    below = as_expr(position) < first + half
    return select(below, pick(position, choices[:half], first), pick(position, choices[half:], first + half))


def helper(name: str, dtype: DType, *operands: Scalar) -> Expr:
    """A call of a side-effect-free function in codegen/c/, or among a kernel's helpers. It is never folded."""
    return make("helper", tuple(map(as_expr, operands)), dtype, name)


def identity_of(function: str, dtype: DType) -> Any:
    """What a reduction over nothing gives."""
    if function in ("max", "min"):
        least, most = (-INDEX_LIMIT, INDEX_LIMIT) if dtype is INDEX else dtype.limits
        return least if function == "max" else most
    return int(function in ("mul", "and"))


def reduce_over(
    function: str, extents: Sequence[Extent], term: Callable[..., Scalar], dtype: DType | None = None
) -> Expr:
    """Combines `term(k0, k1, ...)` over all k below `extents`, in order, with add, mul, max, min, and or or.

    The accumulator has the terms' wide type unless `dtype` says otherwise. An extent may depend on outer indices.
    """
    names = ["k"] if len(extents) == 1 else [f"k{axis}" for axis in range(len(extents))]
    axes = [const(0) if extent == 1 else loop_index(name, extent) for name, extent in zip(names, extents)]
    body = as_expr(term(*axes))
    loops = {axis: as_expr(extent) for axis, extent in zip(axes, extents) if not axis.is_const}
    return reduction(function, loops, cast(body, dtype or body.dtype.wide))


def reduction(function: str, loops: Mapping[Expr, Expr], body: Expr) -> Expr:
    if any(extent.hi <= 0 for extent in loops.values()):
        return const(identity_of(function, body.dtype), body.dtype)
    if not loops:
        return body
    axes, extents = zip(*loops.items())
    span = None
    if body.dtype.is_integer and function in ("max", "min"):
        empty = [identity_of(function, body.dtype)] if any(extent.lo <= 0 for extent in extents) else []
        span = min([body.lo, *empty]), max([body.hi, *empty])
    elif body.dtype.is_integer and function == "add":
        lo, hi = product_span((body.lo, body.hi), (0, math.prod(extent.hi for extent in extents)))
        span = (lo, hi) if body.dtype.holds(lo, hi) else None
    return make("reduce", (body, *extents), body.dtype, (function, axes), span)


def maximum(a: Scalar, b: Scalar) -> Expr:
    return call("max", a, b)


def minimum(a: Scalar, b: Scalar) -> Expr:
    return call("min", a, b)


def clamp(x: Scalar, lo: Scalar, hi: Scalar) -> Expr:
    return minimum(maximum(x, lo), hi)


def absolute(x: Expr) -> Expr:
    return call("fabs", x) if x.dtype.is_float else select(x < 0, -x, cast(x, x.dtype.wide))


def as_float(x: Expr) -> Expr:
    return x if x.dtype.is_float else cast(x, FLOAT64)


def is_nan(x: Expr) -> Expr:
    return call("isnan", x) if x.dtype.is_float else const(False)


def equal(a: Scalar, b: Scalar) -> Expr:
    return call("equal", a, b)


def not_equal(a: Scalar, b: Scalar) -> Expr:
    return ~equal(a, b) if isinstance(a, Expr) and a.dtype is STRING else call("not_equal", a, b)


def within(position: Extent, extent: Extent) -> Expr:
    return (as_expr(position) >= 0) & (as_expr(position) < extent)


def all_of(conditions: Iterable[Scalar]) -> Expr:
    return reduce(lambda a, b: a & b, conditions, const(True))


def any_of(conditions: Iterable[Scalar]) -> Expr:
    return reduce(lambda a, b: a | b, conditions, const(False))
