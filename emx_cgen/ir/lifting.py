"""Numbers as indices. Integer arithmetic moves into the index algebra, where terms cancel, if it cannot wrap."""

from __future__ import annotations

from emx_cgen.ir.dtypes import INDEX, INT64, DType, Kind
from emx_cgen.ir.expr import Expr, Scalar, const, is_of_extents, walk
from emx_cgen.ir.index import magnitude, polynomial
from emx_cgen.ir.operations import Op
from emx_cgen.ir.scalar import call, clamped_index, maximum, select
from emx_cgen.limits import INDEX_LIMIT, MAX_ELEMENTS, NARROW_INDEX_LIMIT, WIDE_INDEX_LIMIT

_LIFTED = (Op.CAST, Op.SELECT, Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.DIV, Op.REM, Op.MAX, Op.MIN)


def to_index(value: Scalar) -> Expr:
    """A number as an index. Data is clamped to INDEX_LIMIT, which no extent reaches, so that nothing overflows.

    Arithmetic on extents alone keeps its exact value: the C checks that it fits where it is used.
    """
    if not isinstance(value, Expr):
        return const(max(-INDEX_LIMIT, min(int(value), INDEX_LIMIT)))
    if value.dtype is INDEX:
        return value
    lifter = _Lifter()
    lifted = lifter.lift(value)
    if lifted is None or lifter.unproved or not (is_of_extents(lifted) or _fits_every_target(lifted)):
        return clamped_index(value)
    return lifted


def simplified_clamp(value: Expr) -> Expr:
    """Converts as `to_index`, but always within INDEX_LIMIT."""
    index = to_index(value)
    return index if max(-index.lo, index.hi) <= INDEX_LIMIT else clamped_index(value)


def to_shape_index(value: Expr) -> tuple[Expr, list[Expr]]:
    """Converts as `to_index`, with the conditions under which nothing wraps. The caller has the C check those.

    Exporters multiply extents to state a shape, and later layers need the products to cancel. No range proves that
    `batch * height * width` fits, but it does for every tensor within the limits.
    """
    lifter = _Lifter()
    lifted = lifter.lift(value)
    if lifted is None or not lifter.unproved or not (lifted.is_const or is_of_extents(lifted)):
        return to_index(value), []
    only_multiplies = lifted.variables <= value.variables
    wraps_past_all_sizes = all(
        dtype.bits == 64 and all(abs(factor) <= MAX_ELEMENTS for factor in polynomial(step).values())
        for step, dtype in lifter.unproved
    )
    if not all(is_of_extents(step) for step, _ in lifter.unproved) or not (only_multiplies or wraps_past_all_sizes):
        return to_index(value), []
    return lifted, [_is_value_of(step, dtype) for step, dtype in lifter.unproved]


def _is_value_of(step: Expr, dtype: DType) -> Expr:
    least, most = max(dtype.limits[0], 1 - WIDE_INDEX_LIMIT), min(dtype.limits[1], WIDE_INDEX_LIMIT - 1)
    return (step >= least) & (step <= most)


def _fits_every_target(index: Expr) -> bool:
    steps = (step for step in walk(index) if step.dtype is INDEX)
    return max(-index.lo, index.hi) <= INDEX_LIMIT and all(magnitude(step) <= NARROW_INDEX_LIMIT for step in steps)


class _Lifter:
    """Redoes integer arithmetic exactly. `unproved` gathers the steps whose range leaves their type."""

    def __init__(self) -> None:
        self.unproved: list[tuple[Expr, DType]] = []
        self._done: dict[Expr, Expr | None] = {}

    def lift(self, value: Expr) -> Expr | None:
        if value not in self._done:
            lifted = self._done[value] = self._exact(value)
            is_extent = value.op is Op.CAST and value.args[0].dtype is INDEX and value.dtype is INT64
            if lifted is not None and not is_extent and not value.dtype.holds(lifted.lo, lifted.hi):
                self.unproved.append((lifted, value.dtype))
        return self._done[value]

    def _exact(self, value: Expr) -> Expr | None:
        if value.dtype is INDEX:
            return value
        if not value.dtype.is_integer or value.dtype.bits < 32:
            return None
        if value.is_const:
            return const(value.value) if abs(value.value) <= INDEX_LIMIT else None
        if value.op not in _LIFTED or value.reads:
            return None
        condition = value.args[:1] if value.op is Op.SELECT else ()
        numbers = value.args[len(condition) :]
        args = [arg for number in numbers if (arg := self.lift(number)) is not None]
        if len(args) < len(numbers):
            return None
        if value.op in (Op.DIV, Op.REM):
            return _lift_division(value.op, *args)
        lifted = args[0] if value.op is Op.CAST else select(*condition, *args) if condition else call(value.op, *args)
        wraps = value.dtype.kind is Kind.UINT and lifted.lo < 0
        return None if wraps or max(map(abs, polynomial(lifted).values()), default=0) >= WIDE_INDEX_LIMIT else lifted


def _lift_division(op: Op, a: Expr, b: Expr) -> Expr | None:
    """Indices round down and integers truncate, which is the same only where nothing is negative."""
    if a.lo < 0 or b.lo < 0 or b.hi < 1:
        return None
    if op is Op.DIV and (a // b * b) is a:
        return a // b
    return select(b > 0, a // maximum(b, 1) if op is Op.DIV else a % maximum(b, 1), 0)
