"""Large masks are computed where they are read, and not stored.

A causal or sliding-window mask compares two positions, so it takes a few operations for an element and the square of
the length in memory. Fusion would keep it, since every head of every layer reads it.
"""

from __future__ import annotations

from dataclasses import replace as with_changes

from emx_cgen.ir.attention import Attention
from emx_cgen.ir.expr import Expr, as_expr, walk
from emx_cgen.ir.extents import capacity_of, typical
from emx_cgen.ir.graph import Graph, Map, Node, walk_nodes
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import is_costly, loads_in, replace, tensors_in
from emx_cgen.ir.tensor import Storage, Tensor

_MOST_STORED = 2**16  # elements; a smaller mask costs little memory, and is faster to read than to compute
_LEAST_EXPANSION = 16  # the size of a mask over that of each tensor that it is computed from
_LARGEST_TREE = 100  # a mask with a larger formula is stored
_COMPARISONS = Op.LESS, Op.LESS_EQUAL, Op.EQUAL, Op.NOT_EQUAL


def write_out_masks(graph: Graph) -> None:
    """The maps that nothing reads any more are left for pruning."""
    # These rest on positions and much smaller tensors, with earlier formulas written out.
    formulas: dict[Tensor, Map] = {}
    masks: dict[Tensor, Map] = {}
    for node in walk_nodes(graph.nodes):
        if isinstance(node, Attention):
            node.score = _written_out(node.score, masks, node)
        elif isinstance(node, Map):
            formula = with_changes(node)
            formula.body = _written_out(node.body, formulas, formula)
            if not _is_cheap_expansion(formula):
                node.body = _written_out(node.body, masks, node)
                continue
            formulas[node.out] = formula
            if formula.body.contains(*_COMPARISONS) and as_expr(capacity_of(node.out.size)).hi > _MOST_STORED:
                masks[node.out], node.body = formula, formula.body
                node.rely_on(formula.after)


def _written_out(expr: Expr, formulas: dict[Tensor, Map], reader: Node) -> Expr:
    loads = [load for load in loads_in(expr) if load.tensor in formulas]
    for load in loads:
        reader.rely_on(formulas[load.tensor].after)
    return replace(expr, {load: formulas[load.tensor].at(load.args) for load in loads}) if loads else expr


def _is_cheap_expansion(node: Map) -> bool:
    if node.out.is_pinned or node.body.tree_size > _LARGEST_TREE:
        return False
    most = typical(node.out.size) // _LEAST_EXPANSION
    # A loop's state may have changed by the time that the mask is read.
    are_small = all(typical(x.size) <= most and x.storage is not Storage.STATE for x in tensors_in(node.body))
    return are_small and not any(map(_slows_its_reader, walk(node.body)))


def _slows_its_reader(expr: Expr) -> bool:
    """A guarded load, as of a Concat of stored tensors, could keep the reader's loop from being vectorised."""
    return is_costly(expr) or (expr.op is Op.GUARD and any(side.reads for side in expr.args[1:]))
