"""Decoders that hold the first call and the later ones as the two branches of an If."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx

from emx_cgen.protos import fed_inputs, names_read


def stand_ins(model: onnx.ModelProto, pairs: Mapping[str, str]) -> dict[str, tuple[onnx.GraphProto, int]]:
    """The state for which a branch returns an empty constant that means "keep it", with that branch and output.

    One branch computes such a state without reading it, and the other only reads it, as with an encoder's keys.
    """
    found = {}
    for name, branch, position, source, is_sole_reader in _next_values(model, pairs):
        tensors = [tensor for graph in (model.graph, branch) for tensor in graph.initializer if tensor.name == source]
        constants = [n for graph in (model.graph, branch) for n in graph.node if n.op_type == "Constant"]
        tensors += [attribute.t for node in constants if source in node.output for attribute in node.attribute]
        if is_sole_reader and any(0 in tensor.dims for tensor in tensors):
            found[name] = branch, position
    return found


def appending_nodes(model: onnx.ModelProto, pairs: Mapping[str, str]) -> list[onnx.NodeProto]:
    """The Concat nodes in branches that make the next state from the present one and more."""
    return [
        node
        for name, branch, _, source, _ in _next_values(model, pairs)
        for node in branch.node
        if node.op_type == "Concat" and source in node.output and name in node.input[:1]
    ]


def _next_values(
    model: onnx.ModelProto, pairs: Mapping[str, str]
) -> Iterator[tuple[str, onnx.GraphProto, int, str, bool]]:
    """A state, a branch that gives its next value, that output's position and source, and whether only it reads."""
    outer = {name: node for node in model.graph.node for name in node.output}
    results = {name: _behind_identities(output, outer) for name, output in pairs.items()}
    for node, branches in _branches(model) if pairs else ():
        reads = list(map(_names_read, branches))
        for branch, own, other in zip(branches, reads, reads[::-1]):
            writers = outer | {name: inner for inner in branch.node for name in inner.output}
            for position, (result, info) in enumerate(zip(node.output, branch.output)):
                for name in (name for name in pairs if results[name] == result):
                    yield name, branch, position, _behind_identities(info.name, writers), name in own - other


def cache_switches(model: onnx.ModelProto, pairs: Mapping[str, str]) -> dict[str, bool]:
    """The inputs that choose between a branch that reads state and one that reads none, with their first value."""
    inputs, switches = {info.name for info in fed_inputs(model)}, {}
    for node, branches in _branches(model):
        then, otherwise = (_names_read(branch).isdisjoint(pairs) for branch in branches)
        if then != otherwise and node.input[0] in inputs:
            switches[node.input[0]] = then
    return switches


def _branches(model: onnx.ModelProto) -> Iterator[tuple[onnx.NodeProto, list[onnx.GraphProto]]]:
    for node in model.graph.node:
        graphs = {attribute.name: attribute.g for attribute in node.attribute}
        if node.op_type == "If" and node.input and graphs.keys() == {"then_branch", "else_branch"}:
            yield node, [graphs["then_branch"], graphs["else_branch"]]


def _names_read(branch: onnx.GraphProto) -> set[str]:
    return {info.name for info in branch.output}.union(*map(names_read, branch.node))


def _behind_identities(name: str, writers: Mapping[str, onnx.NodeProto]) -> str:
    for _ in writers:  # a damaged model may have a cycle
        if name not in writers or writers[name].op_type != "Identity" or not writers[name].input:
            break
        name = writers[name].input[0]
    return name
