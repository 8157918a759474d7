"""Putting a graph's nodes in an order in which they can run."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Container, Sequence

import onnx

from emx_cgen.errors import InvalidModelError
from emx_cgen.protos import given_names, names_read, node_label, weight_names


def nodes_behind(outputs: list[str], nodes: Sequence[onnx.NodeProto], given: Container[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs need, once the `given` values are known."""
    producers = {name: n for n, node in enumerate(nodes) for name in node.output if name and name not in given}
    needed, pending = set(), [*outputs]
    while pending:
        if (position := producers.get(pending.pop())) is not None and position not in needed:
            needed.add(position)
            pending += names_read(nodes[position])
    return [nodes[position] for position in sorted(needed)]


def require_single_definitions(graph: onnx.GraphProto) -> None:
    written = {name for node in graph.node for name in node.output if name}
    for names in ([info.name for info in graph.input], weight_names(graph), sorted([*given_names(graph), *written])):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InvalidModelError(f"{repeated[0]!r} is defined twice", "each value needs a name of its own")


def in_running_order(nodes: Sequence[onnx.NodeProto], defined: Container[str]) -> list[onnx.NodeProto]:
    """Orders the nodes, each node after those that it reads. Nodes keep the file's order wherever that allows it."""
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
