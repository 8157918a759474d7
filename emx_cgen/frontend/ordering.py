"""Putting a graph's nodes in an order in which they can run."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Container, Iterator, Sequence

import onnx

from emx_cgen.errors import InvalidModelError


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next((output for output in node.output if output), "")


def node_label(node: onnx.NodeProto) -> str:
    return f"node {node_name(node)!r} ({node.op_type})"


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These, and those in their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs_of(node):
            yield from all_nodes(graph.node)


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


def nodes_behind(output: str, nodes: Sequence[onnx.NodeProto], given: Container[str]) -> list[onnx.NodeProto]:
    """Those that `output` needs, once the `given` values are known."""
    producers = {name: n for n, node in enumerate(nodes) for name in node.output if name and name not in given}
    needed, pending = set(), [output]
    while pending:
        if (position := producers.get(pending.pop())) is not None and position not in needed:
            needed.add(position)
            pending += names_read(nodes[position])
    return [nodes[position] for position in sorted(needed)]


def require_single_definitions(graph: onnx.GraphProto) -> None:
    inputs = [info.name for info in graph.input]
    weights = [*(dense.name for dense in graph.initializer), *(s.values.name for s in graph.sparse_initializer)]
    written = [name for node in graph.node for name in node.output if name]
    for names in (inputs, weights, [*dict.fromkeys([*inputs, *weights]), *dict.fromkeys(written)]):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InvalidModelError(f"{repeated[0]!r} is defined twice; each value needs a name of its own")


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
        stuck, seen = next(position for position, count in enumerate(waiting) if count), set()
        while stuck not in seen:  # walk back from a node that merely waits for the cycle, into it
            seen.add(stuck)
            stuck = next(producers[n] for n in names_read(nodes[stuck]) if n in producers and waiting[producers[n]])
        raise InvalidModelError(f"the graph has a cycle: {node_label(nodes[stuck])} depends on its own result")
    return ordered
