"""Putting a graph's nodes in an order in which they can run."""

from __future__ import annotations

import heapq
from collections.abc import Container, Iterator, Sequence

import onnx

from emx_cgen.errors import InvalidModelError


def node_label(node: onnx.NodeProto) -> str:
    name = node.name or next((output for output in node.output if output), "")
    return f"node {name!r} ({node.op_type})"


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def names_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and the outer values that its subgraphs capture."""
    names = [name for name in node.input if name]
    for graph in subgraphs_of(node):
        own = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(sparse.values.name for sparse in graph.sparse_initializer)
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in names_read(inner)), *(out.name for out in graph.output)]
        names += [name for name in used if name not in own]
    return names


def in_running_order(nodes: Sequence[onnx.NodeProto], defined: Container[str]) -> list[onnx.NodeProto]:
    """The file's order, as far as it is a valid one."""
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise InvalidModelError(f"{name!r} is written twice, the second time by {node_label(node)}")
            producers[name] = position
    waiting = [0] * len(nodes)
    consumers: list[list[int]] = [[] for _ in nodes]
    for position, node in enumerate(nodes):
        for name in names_read(node):
            if name in producers:
                waiting[position] += 1
                consumers[producers[name]].append(position)
            elif name not in defined:
                raise InvalidModelError(f"{node_label(node)} reads {name!r}, which nothing defines")
    ready = [position for position, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        position = heapq.heappop(ready)
        ordered.append(nodes[position])
        for consumer in consumers[position]:
            waiting[consumer] -= 1
            if not waiting[consumer]:
                heapq.heappush(ready, consumer)
    if len(ordered) < len(nodes):
        stuck = next(node for node, count in zip(nodes, waiting) if count)
        raise InvalidModelError(f"the graph has a cycle: {node_label(stuck)} can never run")
    return ordered
