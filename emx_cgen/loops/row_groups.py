"""Short rows go through each of their steps in groups, since one row's reductions would leave the CPU waiting."""

from __future__ import annotations

import math
from itertools import groupby

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import FLOAT32
from emx_cgen.ir.expr import Expr, Reduce, walk
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.rewrite import replace
from emx_cgen.ir.scalar import minimum
from emx_cgen.ir.tensor import Tensor

_GROUP = 8
_MOST_STEPS = 32  # a longer reduction keeps the CPU busy by itself


def in_row_groups(loop: st.For) -> list[st.Statement] | None:
    """Rewrites an independent loop over rows that each have several short reductions in vectors. No sum changes."""
    declared = [statement for statement in loop.body if isinstance(statement, st.Declare)]
    if not loop.independent or loop.step != 1 or (loop.stop - loop.start).hi < 2 * _GROUP or len(declared) < 2:
        return None
    if not all(isinstance(s, st.For | st.Store | st.Declare) for s in loop.body) or not all(map(_is_short, declared)):
        return None
    n = NestBuilder()
    with n.loop(loop.stop, "group", loop.start, _GROUP, independent=True) as group:
        known: dict[Expr, Tensor] = {}
        for _, steps in groupby(loop.body, lambda statement: isinstance(statement, st.Declare) and id(statement)):
            first, *others = steps
            held = n.array(FLOAT32, (_GROUP,), first.variable.name) if isinstance(first, st.Declare) else None
            with n.loop(minimum(loop.stop - group, _GROUP), "row") as row:
                values = {loop.index: group + row} | {name: tensor[row] for name, tensor in known.items()}
                if held and isinstance(first, st.Declare):
                    n.store(held, row, replace(first.value, values))
                    known[first.variable] = held
                else:
                    n.body += _replaced([first, *others], values)
    return n.body


def _replaced(body: list[st.Statement], values: dict[Expr, Expr]) -> list[st.Statement]:
    return st.map_expressions(body, lambda expr: replace(expr, values))


def _is_short(statement: st.Declare) -> bool:
    totals = [expr for expr in walk(statement.value) if isinstance(expr, Reduce)]
    is_in_vectors = any(total.dtype.lanes > 1 for total in totals)
    is_short = all(math.prod(extent.hi for extent in total.extents) <= _MOST_STEPS for total in totals)
    return statement.variable.dtype is FLOAT32 and not statement.mutable and is_in_vectors and is_short
