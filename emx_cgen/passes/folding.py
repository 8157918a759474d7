"""Turning maps of constants into weights."""

from __future__ import annotations

from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Graph, Map, Node, replace_nodes, walk_nodes
from emx_cgen.ir.tensor import Tensor
from emx_cgen.passes.pruning import prune

_ALWAYS_FOLDED = 4096  # elements; a larger result is stored only if its operands were about as large


def fold_constants(graph: Graph) -> None:
    computed: set[Tensor] = set()

    def fold(node: Node) -> list[Node]:
        for tensor in node.writes():
            tensor.items = None  # they may name tensors that later passes fuse away
        if isinstance(node, Map) and node.out.is_constant:
            sources, size = node.reads(), typical(node.out.size)
            stored = sum(typical(source.size) for source in sources) if computed.isdisjoint(sources) else 0
            if size <= _ALWAYS_FOLDED + 2 * stored or (node.out.order and node.out.data is not None):
                return []
            computed.add(node.out)
        return [node]

    replace_nodes(graph.nodes, fold)
    prune(graph)
    for node in walk_nodes(graph.nodes):
        for tensor in node.reads():
            if tensor not in computed and constant_value(tensor) is not None and tensor.definition:
                tensor.definition.cost = None  # it is a stored weight now, and packing it starts from there
    for tensor in computed:
        tensor.is_constant, tensor.data = False, None
