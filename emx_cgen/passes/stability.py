"""The log-sum-exp rewrite, which keeps the small log-probabilities of a LogSoftmax that was exported in pieces.

There the greatest element's term is exp(0), and adding 1 swallows all terms under 2^-24. So the terms whose exponent is
0 are counted apart: log(1 + rest) becomes log1p(rest). Without such a term the formula stays as it was.
"""

from __future__ import annotations

from emx_cgen.ir.expr import Expr
from emx_cgen.ir.graph import Graph, Map, walk_nodes
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.rewrite import rewrite
from emx_cgen.ir.scalar import call, cast, equal, reduction, select


def stabilise_logarithms(graph: Graph, numerics: Numerics) -> None:
    """Runs before folding and fusion, while each operator is still a map of its own."""
    if not numerics.allows_noise:
        return
    for node in walk_nodes(graph.nodes):
        if isinstance(node, Map) and _without_casts(node.body).op == "log":
            node.body = rewrite(node.body, _stable_form)


def _is_wide_float(expr: Expr) -> bool:
    return expr.dtype.is_float and expr.dtype.bits >= 16


def _without_casts(expr: Expr) -> Expr:
    """A cast to float8 or less is no rounding noise, and stays."""
    while expr.op == "cast" and _is_wide_float(expr) and _is_wide_float(expr.args[0]):
        expr = expr.args[0]
    return expr


def _definition(expr: Expr) -> Expr:
    """What computes a value, behind any reshaping."""
    while (expr := _without_casts(expr)).op == "load" and expr.attr.definition:
        expr = expr.attr.definition.at(expr.args)
    return expr


def _stable_form(expr: Expr) -> Expr | None:
    if expr.op != "log" or (total := _definition(expr.args[0])).combiner != "add":
        return None
    term = total.args[0]
    if (exponential := _definition(term)).op != "exp":
        return None
    is_one = equal(exponential.args[0], 0)  # testing the term itself would compute each exponential twice
    ones = reduction("add", total.loops, cast(is_one, term.dtype))
    rest = reduction("add", total.loops, select(is_one, 0, term))
    return cast(select(ones > 0, call("log1p", rest + (ones - 1)), call("log", rest)), expr.dtype)
