"""Several vectors side by side in one walk down a column, so that each cache line is fetched once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace as with_fields

from emx_cgen.ir import statements as st
from emx_cgen.ir.expr import Reduce, walk
from emx_cgen.ir.extents import typical
from emx_cgen.ir.index import stride_along
from emx_cgen.ir.rewrite import loads_in
from emx_cgen.loops.flattening import flatten_expressions

_FAR = 256  # elements between two terms; from here on, the terms of a column crowd a few sets of the cache
_LEAST_TERMS = 8


def walks_far(loop: st.For) -> bool:
    """Whether it has a reduction with many terms that lie far apart."""
    for total in walk(*st.expressions_in(loop.body)):
        if isinstance(total, Reduce) and total.extents[-1].hi >= _LEAST_TERMS:
            strides = (stride_along(load.args[0], total.axes[-1]) for load in loads_in(total.term))
            if any(stride is not None and typical(stride) >= _FAR for stride in strides):
                return True
    return False


def interleaved(bodies: Sequence[list[st.Statement]]) -> list[st.Statement] | None:
    """Independent iterations, whose loops have equal bounds, as one body. None if they share a variable."""
    flat = [flatten_expressions(body) for body in bodies]
    declared = [s.variable for body in flat for s in st.walk_statements(body) if isinstance(s, st.Declare)]
    shapes = {tuple((type(s), *map(len, s.blocks())) for s in st.walk_statements(body)) for body in flat}
    return _zipped(flat) if len(set(declared)) == len(declared) and len(shapes) == 1 else None


def _zipped(bodies: Sequence[list[st.Statement]]) -> list[st.Statement]:
    result: list[st.Statement] = []
    for statements in zip(*bodies):
        loops = [statement for statement in statements if isinstance(statement, st.For)]
        if loops and len({loop.index for loop in loops}) == 1:
            result.append(with_fields(loops[0], body=_zipped([loop.body for loop in loops])))
        else:
            result += statements
    return result
