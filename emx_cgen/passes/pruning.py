"""Dropping work that no output depends on."""

from __future__ import annotations

from emx_cgen.ir.graph import Graph, Nest, Node, replace_nodes, walk_nodes
from emx_cgen.ir.statements import may_fail
from emx_cgen.ir.tensor import Storage, Tensor


def prune(graph: Graph) -> None:
    writers: dict[Tensor, list[Node]] = {}
    pending: list[Node] = []
    for node in walk_nodes(graph.nodes):
        written = [tensor for tensor in node.writes() if tensor.size != 0]
        for tensor in written:
            writers.setdefault(tensor, []).append(node)
        is_lasting = any(tensor.storage is Storage.KEPT for tensor in written)
        if not node.writes() or is_lasting or (isinstance(node, Nest) and may_fail(node.body)):
            pending.append(node)
    results = [*graph.output_tensors, *(tensor.new for tensor in (graph.state.tensors if graph.state else ()))]
    pending += [node for tensor in results for node in writers.pop(tensor, ())]
    needed: set[Node] = set()
    while pending:
        node = pending.pop()
        if node not in needed:
            needed.add(node)
            pending += [writer for tensor in node.reads() for writer in writers.pop(tensor, ())]
    replace_nodes(graph.nodes, lambda node: [node] if node in needed else [])
