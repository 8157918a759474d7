"""The log-sum-exp rewrite, which keeps the small log-probabilities of a LogSoftmax that was exported in pieces.

There the greatest element's term is exp(0), and adding 1 swallows all terms under 2^-24. So the terms whose exponent is
0 are counted apart: log(1 + rest) becomes log1p(rest). Without such a term the formula stays as it was.
"""

from __future__ import annotations

from dataclasses import replace

from emx_cgen.ir.expr import Expr, is_reduction
from emx_cgen.ir.graph import Graph, Map, walk_nodes
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import rewrite, written_out
from emx_cgen.ir.scalar import call, cast, equal, reduction, select


def stabilise_logarithms(graph: Graph) -> None:
    """Runs before folding and fusion, while each operator is still a map of its own."""
    for node in walk_nodes(graph.nodes):
        if isinstance(node, Map) and _without_casts(node.body).op is Op.LOG:
            node.body = rewrite(node.body, _stable_form)
            if node.out.definition:  # a constant folds by its definition
                node.out.definition = replace(node.out.definition, body=node.body)


def _is_wide_float(expr: Expr) -> bool:
    return expr.dtype.is_float and expr.dtype.bits >= 16


def _without_casts(expr: Expr) -> Expr:
    """A cast to float8 or less is no rounding noise, and stays."""
    while expr.op is Op.CAST and _is_wide_float(expr) and _is_wide_float(expr.args[0]):
        expr = expr.args[0]
    return expr


def _definition(expr: Expr) -> Expr:
    """What computes a value, behind any reshaping."""
    while (inner := written_out(expr := _without_casts(expr))) is not None:
        expr = inner
    return expr


def _stable_form(expr: Expr) -> Expr | None:
    if expr.op is not Op.LOG or not is_reduction(total := _definition(expr.args[0]), Op.ADD):
        return None
    term = total.args[0]
    if (exponential := _definition(term)).op is not Op.EXP:
        return None
    is_one = equal(exponential.args[0], 0)  # testing the term itself would compute each exponential twice
    ones = reduction(Op.ADD, total.loops, cast(is_one, term.dtype))
    rest = reduction(Op.ADD, total.loops, select(is_one, 0, term))
    return cast(select(ones > 0, call(Op.LOG1P, rest + (ones - 1)), call(Op.LOG, rest)), expr.dtype)
