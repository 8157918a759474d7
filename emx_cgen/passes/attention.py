"""Attention that no kernel takes whole becomes two products around a softmax."""

from __future__ import annotations

from emx_cgen.ir.attention import Attention
from emx_cgen.ir.build import add_node, axes_for, building
from emx_cgen.ir.graph import Graph, Map, Node, replace_nodes
from emx_cgen.ops.nn.attention import plain_attention
from emx_cgen.options import Options


def expand_attention(graph: Graph, options: Options) -> None:
    """Runs before the other passes, so that they treat the pieces like any others."""

    def expand(node: Node) -> list[Node]:
        if not isinstance(node, Attention):
            return [node]
        with building(options, node) as nodes:
            result, axes = plain_attention(node).result, axes_for(node.out.shape)
            add_node(Map(node.out, axes, result[axes]))
        return nodes

    replace_nodes(graph.nodes, expand)
