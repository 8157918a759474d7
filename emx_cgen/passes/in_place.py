"""Elementwise maps overwrite an operand that nothing needs afterwards."""

from __future__ import annotations

from emx_cgen.ir.graph import Graph, Map, Node, walk_nodes
from emx_cgen.ir.rewrite import loads_in
from emx_cgen.ir.tensor import Alias, Sharing, Tensor


def reuse_operands(graph: Graph) -> None:
    last_use: dict[Tensor, Node] = {}
    for node in walk_nodes(graph.nodes):
        last_use.update((tensor.root, node) for tensor in node.tensors())
    _visit(graph.nodes, last_use)


def _visit(block: list[Node], last_use: dict[Tensor, Node]) -> None:
    own: set[Tensor] = set()  # a tensor from outside a loop is read again by the next iteration
    for node in block:
        for inner in node.blocks():
            _visit(inner, last_use)
        if isinstance(node, Map) and not node.out.is_pinned and node.out.root is node.out and node.out not in own:
            for root in (tensor.root for tensor in node.reads()):
                if root in own and last_use[root] is node and _can_overwrite(node, root):
                    node.out.alias = Alias(Sharing.REUSE, root, 0, node.out.strides)
                    last_use[root] = last_use[node.out]
                    break
        own.update(tensor.root for tensor in node.writes())


def _can_overwrite(node: Map, root: Tensor) -> bool:
    if root.is_pinned or root.dtype is not node.out.dtype or root.size != node.out.size:
        return False
    target = node.out.locate(node.axes)
    return all(load.position is target for load in loads_in(node.body) if load.tensor.root is root)
