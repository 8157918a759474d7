"""Arithmetic on extents in int64_t, where ptrdiff_t may be too narrow for it. The results are for the printer alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.dtypes import INDEX, INT64, UINT64, DType
from emx_cgen.ir.expr import Expr, Helper, Sum, const, make, walk
from emx_cgen.ir.index import magnitude
from emx_cgen.ir.operations import Op
from emx_cgen.limits import NARROW_INDEX_LIMIT, WIDE_INDEX_LIMIT

_STAY_NARROW = (Op.LOAD, Op.ADDRESS, Op.REDUCE)  # subscripts and loops
_PLAIN_DIVISIONS = {Op.FLOORDIV: Op.DIV, Op.FLOORMOD: Op.REM}
_DIVISION_HELPERS = {Op.FLOORDIV: "emx_floor_div64", Op.FLOORMOD: "emx_floor_mod64"}


def steps_of(expr: Expr) -> Iterator[Expr]:
    """Yields each subexpression once, operands first, but nothing inside a subscript or a loop."""
    seen: set[Expr] = set()

    def visit(inner: Expr) -> Iterator[Expr]:
        if inner not in seen:
            seen.add(inner)
            for arg in () if inner.op in _STAY_NARROW else inner.args:
                yield from visit(arg)
            yield inner

    return visit(expr)


def narrow_parts(expr: Expr) -> list[Expr]:
    return [step for step in steps_of(expr) if step.op in _STAY_NARROW]


def is_wide(expr: Expr) -> bool:
    return any(step.dtype is INDEX and magnitude(step) > NARROW_INDEX_LIMIT for step in steps_of(expr))


def converted(value: Expr, dtype: DType = INT64) -> Expr:
    return value if value.dtype is dtype else make(Op.CAST, (value,), dtype, span=value.span)


def widened(expr: Expr, leaf: Callable[[Expr], Expr] = converted, wraps: Callable[[Expr], bool] | None = None) -> Expr:
    """Computes each index in int64. `leaf` converts a variable. A polynomial that `wraps` is computed unsigned."""
    done: dict[Expr, Expr] = {}
    for step in steps_of(expr):
        if not step.args or step.op in _STAY_NARROW:
            keeps = step.dtype is not INDEX
            done[step] = step if keeps else _constant(step.value) if step.is_const else leaf(step)
            continue
        args, span = tuple(done[arg] for arg in step.args), step.span
        if isinstance(step, Sum):
            for factor in (step.offset, *step.coefficients):
                _constant(factor)
        if step.op in (Op.SUM, Op.PRODUCT) and wraps and wraps(step):
            unsigned = tuple(_unsigned(arg) for arg in args)
            done[step] = make(Op.CAST, (step.with_args(unsigned, UINT64),), INT64)
        elif step.op in _PLAIN_DIVISIONS and step.args[0].lo >= 0:
            done[step] = make(_PLAIN_DIVISIONS[step.op], args, INT64, span)
        elif step.op in _PLAIN_DIVISIONS:
            done[step] = Helper.of(_DIVISION_HELPERS[step.op], args, INT64, span)
        elif step.op is Op.CAST and step.dtype in (INDEX, INT64) and args[0].dtype is INT64:
            done[step] = args[0]
        elif step.op is Op.INDEX:
            done[step] = converted(make(Op.INDEX, args, INDEX, span=span))
        else:
            done[step] = step.with_args(args, INT64 if step.dtype is INDEX else step.dtype, span)
    return done[expr]


def _unsigned(value: Expr) -> Expr:
    """The value as a uint64. An earlier conversion to int64 is left out, since it changes no bit."""
    is_step = value.op is Op.CAST and value.args[0].dtype.is_integer
    return converted(value.args[0] if is_step else value, UINT64)


def _constant(value: int) -> Expr:
    if abs(value) > WIDE_INDEX_LIMIT:
        raise UnsupportedError("an extent grows past the limit of 64 bits")
    return const(value, INT64)


def with_safe_divisors(expr: Expr) -> Expr:
    """An extent is computed even where it is not used, so it must never divide by 0."""
    done: dict[Expr, Expr] = {}
    for step in walk(expr):
        args = [done[arg] for arg in step.args]
        if step.op in _PLAIN_DIVISIONS and args[1].lo < 1:
            args[1] = make(Op.MAX, (args[1], const(1)), INDEX, span=(1, max(args[1].hi, 1)))
        done[step] = step.with_args(args, span=step.span)
    return done[expr]
