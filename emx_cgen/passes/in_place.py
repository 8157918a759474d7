"""Elementwise maps and assignments overwrite an operand that nothing needs afterwards."""

from __future__ import annotations

from emx_cgen.ir.expr import Extent, loop_index
from emx_cgen.ir.graph import Assignment, Graph, Map, Node, walk_nodes
from emx_cgen.ir.rewrite import loads_in, tensors_in
from emx_cgen.ir.statements import expressions_in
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
        if isinstance(node, Map | Assignment) and (out := node.out).root is out and not (out.is_pinned or out in own):
            for root in (tensor.root for tensor in node.reads()):
                fits = not root.is_pinned and root.dtype is out.dtype and root.size == out.size
                if root in own and last_use[root] is node and fits and can_overwrite(node, root):
                    overwrite(node, out, root)
                    last_use[root] = last_use[out]
                    break
        own.update(tensor.root for tensor in node.writes())


def can_overwrite(node: Map | Assignment, operand: Tensor) -> bool:
    """Whether each element of `operand` that the node reads would lie just where it then stores."""
    if isinstance(node, Map):
        target = node.out.locate(node.axes)
        return all(load.position is target for load in loads_in(node.body) if load.tensor.lies_in(operand))
    index = [loop_index("i", extent) for extent in node.out.shape]
    is_aligned = node.base.lies_in(operand) and node.base.locate(index) is node.out.locate(index)
    return is_aligned and not any(x.lies_in(operand) for x in tensors_in(*expressions_in(node.body[1:])))


def overwrite(node: Node | None, result: Tensor, operand: Tensor, offset: Extent = 0) -> None:
    """Gives `result` the memory of `operand`. An assignment from the one to the other then copies nothing."""
    result.alias = Alias(Sharing.REUSE, operand, offset, result.strides)
    if isinstance(node, Assignment):
        del node.body[0]
