"""A choice that the weight file makes once for a whole layer moves out of the loops over its elements."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from emx_cgen.ir import rewrite
from emx_cgen.ir import statements as st
from emx_cgen.ir.expr import Expr, const, walk
from emx_cgen.ir.operations import Op


def unswitched(body: list[st.Statement]) -> list[st.Statement]:
    """Writes the loops twice, as far out as they hold no call. The second form is the rare one, so it stays small."""
    return list(map(_unswitched, body))


def _unswitched(statement: st.Statement) -> st.Statement:
    if not isinstance(statement, st.For) or (choice := _choice_in(statement)) is None:
        return statement
    inner = list(st.walk_statements([statement]))
    if any(not isinstance(s, st.For | st.Store) for s in inner):
        return replace(statement, body=unswitched(statement.body))
    usual, rare = (
        st.map_expressions([statement], partial(rewrite.replace, replacements={choice: const(side)}))
        for side in (True, False)
    )
    for loop in st.walk_statements(rare):
        if isinstance(loop, st.For) and loop.unroll is None:
            loop.unroll = st.Unroll.NEVER
    return st.If(choice, usual, rare)


def _choice_in(loop: st.For) -> Expr | None:
    conditions = (expr.args[0] for expr in walk(*st.expressions_in([loop])) if expr.op is Op.SELECT)
    fixed = (condition for condition in conditions if condition.reads and not condition.variables)
    return next((c for c in fixed if all(tensor.root.is_learned for tensor in rewrite.tensors_in(c))), None)
