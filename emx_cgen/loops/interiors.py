"""The interior of a loop: the iterations in which no window is clipped, and no guard changes its mind."""

from __future__ import annotations

from dataclasses import replace as with_fields

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import INDEX
from emx_cgen.ir.expr import Expr, Reduce, Var, as_expr, const, walk
from emx_cgen.ir.extents import typical
from emx_cgen.ir.index import stride_along
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import replace, rewrite
from emx_cgen.ir.scalar import clamp, maximum, minimum


def interior_of(loop: st.For) -> st.For | None:
    """Decides each test of the index as it falls in the loop's middle, and narrows the loop to where that holds."""
    if len(loop.body) != 1 or not isinstance(store := loop.body[0], st.Store) or _has_locals(loop.stop):
        return None
    inner_axes = {axis for expr in walk(store.value) if isinstance(expr, Reduce) for axis in expr.axes}
    middle, start, stop = typical(loop.stop) // 2, loop.start, loop.stop

    def decided(expr: Expr) -> Expr | None:
        nonlocal start, stop
        if expr.op not in (Op.MAX, Op.MIN, Op.LESS, Op.LESS_EQUAL) or expr.args[0].dtype is not INDEX:
            return None
        a, b = expr.args
        excess = a - b - int(expr.op is Op.LESS_EQUAL)  # negative where a comparison holds
        if excess.reads or not (slope := _slope(excess, loop.index)):
            return None
        rest, axes = replace(excess, {loop.index: 0}), excess.variables & inner_axes
        if _has_locals(sample := replace(rest, dict.fromkeys(axes, 0))) or not all(_slope(rest, k) for k in axes):
            return None
        is_negative = slope * middle + typical(sample) < 0
        if is_negative:  # where two are level, either is their maximum and their minimum
            slope, rest = -slope, -rest - int(expr.dtype is not INDEX)
        # Now slope * index + rest must not be negative, at any step of a reduction.
        rest = replace(rest, {k: 0 if _slope(rest, k) > 0 else int(k.hi) for k in axes})
        if slope > 0:
            start = maximum(start, -(rest // slope))
        else:
            stop = minimum(stop, rest // -slope + 1)
        return (a if is_negative == (expr.op is Op.MIN) else b) if expr.dtype is INDEX else const(is_negative)

    value = rewrite(store.value, decided, only=lambda expr: loop.index in expr.variables)
    if value is store.value:
        return None
    start = minimum(start, loop.stop)
    return with_fields(loop, start=start, stop=clamp(stop, start, loop.stop), body=[st.Store(store.element, value)])


def _slope(expr: Expr, index: Var) -> int:
    """0 unless it is a fixed number."""
    stride = stride_along(expr, index)
    return stride if isinstance(stride, int) else 0


def _has_locals(expr: Expr) -> bool:
    return as_expr(expr).reads or any(variable.is_local for variable in expr.variables)
