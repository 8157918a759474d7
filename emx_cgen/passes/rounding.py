"""Keeps the C compiler from fusing one operator's multiplication with the next one's addition, ahead of a step.

In float32 10 * 0.1 - 1 is 0, but as a fused multiply-add it is above 0, which Ceil or Sign turns into 1.
"""

from __future__ import annotations

import math

from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.expr import Expr, walk
from emx_cgen.ir.graph import Graph, Map, walk_nodes
from emx_cgen.ir.numerics import Sensitivity
from emx_cgen.ir.rewrite import rebuild
from emx_cgen.passes.sensitivity import Sensitivities


def keep_products_rounded(graph: Graph) -> None:
    """Runs after fusion, which is what brings two operators into one expression."""
    sensitivities = Sensitivities(graph)
    for node in walk_nodes(graph.nodes):
        if not isinstance(node, Map | Contraction) or len(node.origins) < 2:
            continue
        root = node.body if isinstance(node, Map) else node.epilogue
        sums = [part for part in walk(root) if part.op in ("add", "sub") and any(map(_is_rounded_product, part.args))]
        levels = sensitivities.of_parts(node) if sums else {}
        if sensitive := {part for part in sums if levels.get(part) is Sensitivity.STEP}:
            if isinstance(node, Map):
                node.body = _unfused(root, sensitive)
            else:
                node.epilogue = _unfused(root, sensitive)


def _is_rounded_product(expr: Expr) -> bool:
    if expr.op == "neg":
        return _is_rounded_product(expr.args[0])
    if expr.op != "mul" or not expr.dtype.is_float:
        return False
    return not any(factor.is_const and abs(math.frexp(factor.value)[0]) == 0.5 for factor in expr.args)


def _unfused(root: Expr, sums: set[Expr]) -> Expr:
    """`a * b + 0` is the rounded product, fused or not. No compiler may drop that addition, as it turns -0 into 0."""
    done: dict[Expr, Expr] = {}
    for part in walk(root):
        args = [done[arg] + 0 if part in sums and _is_rounded_product(arg) else done[arg] for arg in part.args]
        done[part] = rebuild(part, args)
    return done[root]
