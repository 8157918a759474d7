"""A map under --parallel. Its loops are final by now, so threads change which statement runs when, and no bit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace as with_fields

from emx_cgen.ir import statements as st
from emx_cgen.ir.expr import walk
from emx_cgen.ir.extents import Guess, typical

_LEAST_WORK = 2**15  # operations; less is done before other threads would have started
_ENOUGH_TRIPS = 8  # for shares that are about equal


def with_parallel_loops(body: Sequence[st.Statement]) -> list[st.Statement]:
    """A dynamic axis is often a batch of 1, so a loop that is large without its help comes first."""
    return [_marked(statement, Guess.BATCH) or _marked(statement, Guess.RUN) or statement for statement in body]


def _marked(loop: st.Statement, dim: int) -> st.Statement | None:
    if not isinstance(loop, st.For) or _work(loop, dim) < _LEAST_WORK:
        return None
    if loop.independent and _trips(loop, dim) >= _ENOUGH_TRIPS:
        return with_fields(loop, is_parallel=True)
    if any(inside := [_marked(statement, dim) for statement in loop.body]):
        return with_fields(loop, body=[new or old for new, old in zip(inside, loop.body)])
    return with_fields(loop, is_parallel=True) if loop.independent and _trips(loop, dim) >= 2 else None


def _trips(loop: st.For, dim: int) -> float:
    count = loop.stop - loop.start
    is_of_dims = not count.reads and not any(variable.is_local for variable in count.variables)
    return (typical(count, dim) if is_of_dims else min(count.hi, _ENOUGH_TRIPS)) / loop.step


def _work(statement: st.Statement, dim: int) -> float:
    own = sum(bool(expr.args) for expr in walk(*statement.expressions()))
    inside = sum(_work(inner, dim) for block in statement.blocks() for inner in block)
    return own + inside * (_trips(statement, dim) if isinstance(statement, st.For) else 1)
