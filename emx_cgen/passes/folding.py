"""Turning maps of constants into weights."""

from __future__ import annotations

from dataclasses import replace

from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Graph, Map, Node, replace_nodes, walk_nodes
from emx_cgen.ir.tensor import Tensor
from emx_cgen.ir.weights import store
from emx_cgen.passes.pruning import prune

_ALWAYS_FOLDED = 4096  # elements; a larger result is stored only if its operands were about as large


def fold_constants(graph: Graph) -> None:
    computed: dict[Tensor, int] = {}  # too large to store, each with the size of the stored constants under it

    def fold(node: Node) -> list[Node]:
        for tensor in node.writes():
            tensor.items = None  # they may name tensors that later passes fuse away
        if isinstance(node, Map) and node.out.is_constant:
            sources, size = node.reads(), typical(node.out.size)
            stored = sum(computed.get(source, typical(source.size)) for source in sources)
            if size <= _ALWAYS_FOLDED + 2 * stored or (node.out.order and node.out.data is not None):
                return []
            computed[node.out] = stored
        return [node]

    replace_nodes(graph.nodes, fold)
    prune(graph)
    for node in walk_nodes(graph.nodes):
        coded = (node.w, node.coding.scales, node.coding.zeros) if isinstance(node, Contraction) and node.coding else ()
        for tensor in node.reads():
            if tensor.is_constant and tensor not in computed and tensor not in coded:
                store(tensor)
    for tensor in computed:
        tensor.data, tensor.definition = None, tensor.definition and replace(tensor.definition, cost=None)
