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
    writers = {name: node for node in model.graph.node for name in node.output}
    sources = {name: _behind_identities(output, writers) for name, output in pairs.items()}
    for node, branches in _branches(model) if pairs else ():
        reads = list(map(_names_read, branches))
        for name, source in sources.items():
            readers = [branch for branch, names in zip(branches, reads) if name in names]
            if source in node.output and len(readers) == 1:
                position = list(node.output).index(source)
                if _is_empty_constant(readers[0], position, model.graph):
                    found[name] = readers[0], position
    return found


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


def _is_empty_constant(branch: onnx.GraphProto, position: int, outer: onnx.GraphProto) -> bool:
    if position >= len(branch.output):
        return False
    writers = {name: node for graph in (outer, branch) for node in graph.node for name in node.output}
    name = _behind_identities(branch.output[position].name, writers)
    tensors = [tensor for graph in (outer, branch) for tensor in graph.initializer if tensor.name == name]
    if name in writers and writers[name].op_type == "Constant":
        tensors += [attribute.t for attribute in writers[name].attribute]
    return any(0 in tensor.dims for tensor in tensors)
