"""The ranges of results. Guards and helpers are left out by them, so one that is too narrow is a wrong result.

A float's range is either finite, which also promises that it is no NaN, or says nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from emx_cgen.ir.dtypes import DType
from emx_cgen.ir.expr import Expr, Span
from emx_cgen.ir.operations import Op
from emx_cgen.limits import INDEX_LIMIT

_ROUNDING = 2**-22  # relative; more than a float32 operation errs by, fused with the next one or not
_LARGEST = 1e30  # far enough from overflow


def product_span(a: Span, b: Span) -> Span:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def exact_span(op: Op, args: Sequence[Expr], dtype: DType) -> Span | None:
    """The range of a scalar function's result, if it is known and cannot wrap."""
    a, b = args[0], args[-1]
    if op is Op.ROUND_CLAMP:
        least = min(args[1].lo, b.lo)  # the upper bound wins where they cross
        return (round(least), round(b.hi)) if math.isfinite(least + b.hi) and dtype.holds(least, b.hi) else None
    if op is Op.INDEX:
        return min(max(a.lo, -INDEX_LIMIT), INDEX_LIMIT), max(min(a.hi, INDEX_LIMIT), -INDEX_LIMIT)
    if dtype.is_float and not all(math.isfinite(arg.hi - arg.lo) for arg in args):
        return None
    span: Span
    if op in (Op.ADD, Op.SUB, Op.NEG):
        span = {Op.ADD: (a.lo + b.lo, a.hi + b.hi), Op.SUB: (a.lo - b.hi, a.hi - b.lo), Op.NEG: (-a.hi, -a.lo)}[op]
    elif op is Op.MUL:
        span = product_span(a.span, b.span)
    elif op is Op.DIV and b.lo > 0 and a.lo >= 0:
        span = (a.lo / b.hi, a.hi / b.lo) if dtype.is_float else (a.lo // b.hi, a.hi // b.lo)
    elif op is Op.REM and b.lo > 0 and a.lo >= 0 and not dtype.is_float:
        span = 0, min(a.hi, b.hi - 1)
    elif op in (Op.MAX, Op.MIN):
        pick = max if op is Op.MAX else min
        span = pick(a.lo, b.lo), pick(a.hi, b.hi)
    elif op in (Op.FLOOR, Op.CEIL, Op.RINT, Op.TRUNC):
        span = math.floor(a.lo), math.ceil(a.hi)
    elif op is Op.BIT_AND and b.lo >= 0:
        span = 0, b.hi
    elif op is Op.SHIFT_RIGHT and b.is_const and 0 <= b.value < dtype.bits:
        span = int(a.lo) >> b.value, int(a.hi) >> b.value
    else:
        return None
    if dtype.is_float:
        return rounded_span(span, dtype)
    return span if dtype.holds(*span) else None


def rounded_span(span: Span, dtype: DType) -> Span | None:
    """What exact values within `span` can become in a float type.

    Under the least normal number the error is not relative: the result is anything from 0 (some processors flush to
    it) up to that number.
    """
    if not max(-span[0], span[1]) < _LARGEST:
        return None
    lo, hi = span[0] - abs(span[0]) * _ROUNDING, span[1] + abs(span[1]) * _ROUNDING
    normal = float(np.finfo(dtype.numpy).smallest_normal)
    if abs(lo) < normal:
        lo = -normal if lo < 0 else 0
    if abs(hi) < normal:
        hi = normal if hi > 0 else 0
    return lo, hi
