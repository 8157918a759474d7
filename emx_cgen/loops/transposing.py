"""Gathers of neighbouring columns become a square of whole vectors, which is transposed in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace as with_fields

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import INDEX
from emx_cgen.ir.expr import Expr, Helper, Var, variable, walk
from emx_cgen.ir.index import stride_along
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import is_costly, replace, tensors_in
from emx_cgen.ir.scalar import minimum
from emx_cgen.ir.tensor import as_load

_MOST_SQUARES = 2  # for one store; each takes a vector's bytes squared over four of the stack


def in_squares(loop: st.For) -> list[st.Statement] | None:
    """Rewrites an independent loop around vector stores that all gather one element further on in each iteration.

    The squares read every element that the gathers name, so no gather may be under a guard. No value changes.
    """
    inside = list(st.walk_statements(loop.body))
    stores = [statement for statement in inside if isinstance(statement, st.Store)]
    loops = [s for s in inside if isinstance(s, st.For) and loop.index not in s.start.variables | s.stop.variables]
    if not loop.independent or loop.step != 1 or len(stores) + len(loops) < len(inside):
        return None
    columns = [_columns(store.value, loop.index) for store in stores]
    widths = {column.dtype.lanes for found in columns for column in found}
    if len(widths) != 1 or not all(0 < len(found) <= _MOST_SQUARES for found in columns):
        return None
    (lanes,), count = widths, loop.stop - loop.start
    if count.hi < lanes:
        return None
    first = variable(loop.index.name, INDEX, (loop.start.lo, loop.stop.hi - lanes))
    n, is_whole = NestBuilder(), count % lanes == 0
    if (
        not is_whole
        and count.lo >= lanes
        and not {s.element.tensor for s in stores} & set(tensors_in(*(s.value for s in stores)))
    ):
        # The last square moves back to be a whole one, and so stores some results twice.
        step = variable("step", INDEX, (loop.start.lo, loop.stop.hi - 1))
        moved = st.Declare(first, minimum(step, loop.stop - lanes))
        return [st.For(step, loop.start, loop.stop, lanes, [moved, *_squared(loop.body, loop.index, first, lanes)])]
    end = loop.stop if is_whole else n.let(loop.stop - count % lanes, "end")
    n.body.append(
        st.For(first, loop.start, end, lanes, _squared(loop.body, loop.index, first, lanes), independent=True)
    )
    return n.body if is_whole else [*n.body, with_fields(loop, start=end)]


def _columns(value: Expr, index: Var) -> list[Helper]:
    if value.contains(Op.GUARD) or value.contains(Op.REDUCE):
        return []
    gathers = [e for e in walk(value) if isinstance(e, Helper) and e.name == f"emx_gather_x{e.dtype.lanes}"]
    return [g for g in gathers if stride_along(g.args[0].args[0], index) == 1 and index not in g.args[1].variables]


def _squared(body: Sequence[st.Statement], index: Var, first: Var, lanes: int) -> list[st.Statement]:
    n = NestBuilder()
    for statement in body:
        if isinstance(statement, st.For):
            n.body.append(with_fields(statement, body=_squared(statement.body, index, first, lanes)))
            continue
        assert isinstance(statement, st.Store)
        squares = {column: n.array(column.dtype, (lanes,), "square") for column in _columns(statement.value, index)}
        for column, square in squares.items():
            address, stride = (replace(operand, {index: first}) for operand in column.args)
            n.call(f"emx_transpose_x{lanes}", square.address(), address, stride, writes=[square])
        is_light = not any(is_costly(expr) for expr in walk(statement.value) if expr not in squares)
        with n.loop(lanes, "line", unroll=st.Unroll.FULLY if is_light else None) as line:
            value = replace(statement.value, {column: square[line] for column, square in squares.items()})
            place: dict[Expr, Expr] = {index: first + line}
            n.body.append(st.Store(as_load(replace(statement.element, place)), replace(value, place)))
    return n.body
