"""Constructors of scalar expressions. They fold constants, track ranges, and never change a result."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce

import numpy as np

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import index
from emx_cgen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT32, INT64, STRING, Array, DType, Kind
from emx_cgen.ir.expr import (
    Expr,
    Extent,
    Helper,
    Reduce,
    Scalar,
    Span,
    Var,
    as_expr,
    const,
    loop_index,
    make,
    named,
    use_for_operators,
)
from emx_cgen.ir.operations import Op
from emx_cgen.ir.ranges import exact_span, product_span, rounded_span
from emx_cgen.ir.scalar_table import SCALAR_FUNCTIONS, apply_numpy, convert_numpy
from emx_cgen.limits import INDEX_LIMIT, WIDE_INDEX_LIMIT

_INDEX_RULES: dict[Op, Callable[..., Expr]] = {
    Op.ADD: lambda a, b: index.linear(((a, 1), (b, 1))),
    Op.SUB: lambda a, b: index.linear(((a, 1), (b, -1))),
    Op.NEG: lambda a: index.linear(((a, -1),)),
    Op.MUL: lambda a, b: index.multiply(a, b),
    Op.FLOORDIV: lambda a, b: index.floordiv(a, b),
    Op.FLOORMOD: lambda a, b: index.floormod(a, b),
}
_COMPARISONS = (Op.LESS, Op.LESS_EQUAL, Op.EQUAL, Op.NOT_EQUAL)
_ORDERINGS = (*_COMPARISONS, Op.MAX, Op.MIN)


def call(name: Op | str, *operands: Scalar) -> Expr:
    """A function of the scalar table. Storage types widen first, and the result stays wide."""
    if len(operands) == 2 and _is_plain_index(operands[0]) and _is_plain_index(operands[1]):
        return _call_on_indices(name, *operands)
    return _call(name, *operands)


def _is_plain_index(operand: Scalar) -> bool:
    """Whether it is an index that reads no tensor. The cache would keep such a tensor's data alive."""
    return type(operand) is int or (isinstance(operand, Expr) and operand.dtype is INDEX and not operand.reads)


def _call(name: Op | str, *operands: Scalar) -> Expr:
    function = SCALAR_FUNCTIONS[name if type(name) is Op else Op(name)]
    op, args = function.op, _unify(operands, widen=True)
    dtype = args[0].dtype
    if dtype is INDEX and op in _INDEX_RULES:
        return _INDEX_RULES[op](*args)
    if dtype is INDEX and op in _ORDERINGS and (known := _decide_by_range(op, *args)) is not None:
        return known
    if dtype is BOOL and op in (Op.MAX, Op.MIN):
        return call(Op.OR if op is Op.MAX else Op.AND, *args)
    if dtype.kind not in function.kinds:
        raise UnsupportedError(f"{op} is not defined for {dtype}")
    result = function.result or dtype
    if all(arg.is_const for arg in args):
        return const(apply_numpy(op, result, *map(_as_array, args))[()], result)
    simpler = _simplify_float(op, args) if dtype.is_float else _simplify_exact(op, args)
    return named(make(op, args, result, exact_span(op, args, result))) if simpler is None else simpler


_call_on_indices = lru_cache(maxsize=2**14, typed=True)(_call)  # each stage repeats the arithmetic of the one before
use_for_operators(call)


def _as_array(constant: Expr) -> Array:
    if constant.dtype is INDEX:  # the C refuses what lies further out
        return np.array(min(max(constant.value, -WIDE_INDEX_LIMIT), WIDE_INDEX_LIMIT), INDEX.numpy)
    return np.array(constant.value, constant.dtype.numpy)


def _unify(operands: Sequence[Scalar], widen: bool) -> tuple[Expr, ...]:
    """Python numbers and indices take the type of the other operands; float32 gives way to float64."""
    if len(operands) == 2:  # most calls are of two indices, or of one wide type
        a, b = operands
        if isinstance(a, Expr) and a.dtype.wide is a.dtype:
            if isinstance(b, Expr) and b.dtype is a.dtype:
                return a, b
            if type(b) is int:
                return a, const(b, a.dtype)
        elif type(a) is int and isinstance(b, Expr) and b.dtype is INDEX:
            return const(a), b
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


def _simplify_float(op: Op, args: tuple[Expr, ...]) -> Expr | None:
    if op in (Op.MUL, Op.DIV, Op.POW) and args[1] == 1:
        return args[0]
    if op is Op.MUL and args[0] == 1:
        return args[1]
    if op is Op.POW and args[1] == 2:
        return args[0] * args[0]
    return None


def _simplify_exact(op: Op, args: tuple[Expr, ...]) -> Expr | None:
    a, b = args[0], args[-1]
    if a.dtype in (STRING, INDEX) or a.dtype.lanes > 1:
        return None
    if op in _ORDERINGS:
        return _decide_by_range(op, a, b)
    if op in (Op.AND, Op.OR):
        if a.is_const or b.is_const:
            known, other = (a, b) if a.is_const else (b, a)
            return other if known.value == (op is Op.AND) else known
        return a if a is b else None
    if op is Op.NOT:
        if a.op in _COMPARISONS and a.args[0].dtype.is_integer:
            opposite = {Op.LESS: Op.LESS_EQUAL, Op.LESS_EQUAL: Op.LESS, Op.EQUAL: Op.NOT_EQUAL, Op.NOT_EQUAL: Op.EQUAL}[
                a.op
            ]
            return (
                call(opposite, *reversed(a.args)) if opposite in (Op.LESS, Op.LESS_EQUAL) else call(opposite, *a.args)
            )
        return a.args[0] if a.op is Op.NOT else None
    neutral = {Op.ADD: 0, Op.SUB: 0, Op.MUL: 1, Op.DIV: 1, Op.SHIFT_LEFT: 0, Op.SHIFT_RIGHT: 0}.get(op)
    if neutral is not None and b == neutral:
        return a
    return b if op in (Op.ADD, Op.MUL) and a == neutral else None


def _decide_by_range(op: Op, a: Expr, b: Expr) -> Expr | None:
    lo, hi = (0, 0) if a is b else (a.lo - b.hi, a.hi - b.lo)
    if a.dtype is INDEX and lo <= 0 <= hi:
        difference = a - b
        lo, hi = max(lo, difference.lo), min(hi, difference.hi)
        if hi >= 0 and not b.is_const and index.is_below(a, b):
            hi = -1
    if op in (Op.MAX, Op.MIN):
        return None if lo < 0 < hi else a if (lo >= 0) == (op is Op.MAX) else b
    always, never = {
        Op.LESS: (hi < 0, lo >= 0),
        Op.LESS_EQUAL: (hi <= 0, lo > 0),
        Op.EQUAL: (lo == hi == 0, lo > 0 or hi < 0),
        Op.NOT_EQUAL: (lo > 0 or hi < 0, lo == hi == 0),
    }[op]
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
            return cast(call(Op.ROUND_TO_ODD, cast(value, FLOAT64)), dtype)
        return cast(cast(cast(value, INT32) if source.is_float else value, dtype.wide), dtype)
    if dtype is INDEX and source.is_float:
        return clamped_index(value)
    if value.is_const:
        return const(convert_numpy(_as_array(value), source, dtype)[()], dtype)
    if value.op is Op.CAST and source.is_integer and dtype.wide is dtype and _keeps_value(value.args[0], source):
        return cast(value.args[0], dtype)
    span: Span | None = None
    if dtype.is_float:
        span = rounded_span(value.span, dtype) if dtype.wide is dtype else None
    elif dtype.holds(value.lo, value.hi):
        span = (math.trunc(value.lo), math.trunc(value.hi)) if source.is_float else value.span
    return named(make(Op.CAST, (value,), dtype, span=span))


def _keeps_value(value: Expr, dtype: DType) -> bool:
    return value.dtype.is_integer and value.dtype.wide is value.dtype and dtype.holds(value.lo, value.hi)


def bitcast(value: Expr, dtype: DType) -> Expr:
    """The same bits as another type of the same width."""
    return value if value.dtype is dtype else make(Op.BITCAST, (value,), dtype)


def clamped_index(value: Expr) -> Expr:
    """A number as an index within INDEX_LIMIT, computed in its own type."""
    if value.dtype.is_float or value.dtype.bits < 32:
        value = cast(value, INT64 if value.dtype.is_float else INT32)
    if value.lo >= -INDEX_LIMIT and value.hi <= INDEX_LIMIT:
        return cast(value, INDEX)
    return call(Op.INDEX, cast(minimum(value, INDEX_LIMIT) if value.dtype.kind is Kind.UINT else value, INT64))


def select(condition: Scalar, then: Scalar, otherwise: Scalar) -> Expr:
    """Chooses one of two values, both of which are safe to compute."""
    return _choose(Op.SELECT, condition, then, otherwise)


def guard(condition: Scalar, then: Scalar, otherwise: Scalar) -> Expr:
    """Chooses like `select`, but only the chosen side is computed, so the other may read out of range."""
    return _choose(Op.GUARD, condition, then, otherwise)


def _choose(op: Op, condition: Scalar, then: Scalar, otherwise: Scalar) -> Expr:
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


def helper(name: str, dtype: DType, *operands: Scalar, **labelled: Scalar) -> Helper:
    """A call of a side-effect-free function in codegen/c/, or among a kernel's helpers. It is never folded.

    The `labelled` arguments follow the others, in order. The C shows the label of each that is a plain number.
    """
    return Helper.of(name, tuple(map(as_expr, (*operands, *labelled.values()))), dtype, labels=labelled)


def identity_of(combiner: Op, dtype: DType) -> float:
    """What a reduction over nothing gives."""
    if combiner in (Op.MAX, Op.MIN):
        least, most = (-INDEX_LIMIT, INDEX_LIMIT) if dtype is INDEX else dtype.limits
        return least if combiner is Op.MAX else most
    return int(combiner in (Op.MUL, Op.AND))


def reduce_over(
    function: Op | str, extents: Sequence[Extent], term: Callable[..., Scalar], dtype: DType | None = None
) -> Expr:
    """Combines `term(k0, k1, ...)` over all k below `extents`, in order, with add, mul, max, min, and or or.

    The accumulator has the terms' wide type unless `dtype` says otherwise. An extent may depend on outer indices.
    """
    names = ["k"] if len(extents) == 1 else [f"k{axis}" for axis in range(len(extents))]
    axes = [const(0) if extent == 1 else loop_index(name, extent) for name, extent in zip(names, extents)]
    body = as_expr(term(*axes))
    loops = {axis: as_expr(extent) for axis, extent in zip(axes, extents) if isinstance(axis, Var)}
    return reduction(Op(function), loops, cast(body, dtype or body.dtype.wide))


def reduction(combiner: Op, loops: dict[Var, Expr], body: Expr) -> Expr:
    extents = loops.values()
    if any(extent.hi <= 0 for extent in extents):
        return const(identity_of(combiner, body.dtype), body.dtype)
    if not loops:
        return body
    span = None
    if body.dtype.is_integer and combiner in (Op.MAX, Op.MIN):
        empty = [identity_of(combiner, body.dtype)] if any(extent.lo <= 0 for extent in extents) else []
        span = min([body.lo, *empty]), max([body.hi, *empty])
    elif body.dtype.is_integer and combiner is Op.ADD:
        lo, hi = product_span(body.span, (0, math.prod(extent.hi for extent in extents)))
        span = (lo, hi) if body.dtype.holds(lo, hi) else None
    return Reduce.of(combiner, loops, body, span)


def maximum(a: Scalar, b: Scalar) -> Expr:
    return call(Op.MAX, a, b)


def minimum(a: Scalar, b: Scalar) -> Expr:
    return call(Op.MIN, a, b)


def clamp(x: Scalar, lo: Scalar, hi: Scalar) -> Expr:
    return minimum(maximum(x, lo), hi)


def absolute(x: Expr) -> Expr:
    return call(Op.FABS, x) if x.dtype.is_float else select(x < 0, -x, cast(x, x.dtype.wide))


def as_float(x: Expr) -> Expr:
    return x if x.dtype.is_float else cast(x, FLOAT64)


def is_nan(x: Expr) -> Expr:
    return call(Op.ISNAN, x) if x.dtype.is_float else const(False)


def equal(a: Scalar, b: Scalar) -> Expr:
    return call(Op.EQUAL, a, b)


def not_equal(a: Scalar, b: Scalar) -> Expr:
    return ~equal(a, b) if isinstance(a, Expr) and a.dtype is STRING else call(Op.NOT_EQUAL, a, b)


def within(position: Extent, extent: Extent) -> Expr:
    return (as_expr(position) >= 0) & (as_expr(position) < extent)


def all_of(conditions: Iterable[Scalar]) -> Expr:
    return reduce(lambda a, b: a & b, conditions, const(True))


def any_of(conditions: Iterable[Scalar]) -> Expr:
    return reduce(lambda a, b: a | b, conditions, const(False))
