"""A LogSoftmax that was exported in pieces loses its small log-probabilities. This gives them back."""

from __future__ import annotations

from emx_cgen.ir.expr import Expr
from emx_cgen.ir.graph import Graph, Map, walk_nodes
from emx_cgen.ir.rewrite import rewrite
from emx_cgen.ir.scalar import call, cast, equal, reduction, select


def stabilise_logarithms(graph: Graph) -> None:
    """Runs before fusion, while each operator is still a map of its own."""
    for node in walk_nodes(graph.nodes):
        if isinstance(node, Map) and _without_casts(node.body).op == "log":
            node.body = rewrite(node.body, _stable_form)


def _without_casts(expr: Expr) -> Expr:
    while expr.op == "cast" and expr.args[0].dtype.is_float:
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
    return cast(_log_of_sum(total), expr.dtype) if _definition(total.args[0]).op == "exp" else None


def _log_of_sum(total: Expr) -> Expr:
    """The logarithm of a sum of exponentials. Terms of 1 are counted apart, so that they swallow no small ones."""
    term, loops = total.args[0], total.loops
    ones = reduction("add", loops, cast(equal(term, 1), term.dtype))
    rest = reduction("add", loops, select(equal(term, 1), 0, term))
    return select(ones > 0, call("log1p", rest + (ones - 1)), call("log", rest))
