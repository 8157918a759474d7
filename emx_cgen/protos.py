"""Questions about ONNX messages that the compiler, the verifier and the harness all ask."""

from collections.abc import Iterable, Iterator

import onnx


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def is_dynamic(dim: onnx.TensorShapeProto.Dimension) -> bool:
    """Some exporters write -1 for a dimension that they do not know."""
    return not dim.HasField("dim_value") or dim.dim_value < 0


def dim_name(dim: onnx.TensorShapeProto.Dimension) -> str:
    return dim.dim_param if dim.dim_param != "?" else ""


def dim_key(input_name: str, axis: int, dim: onnx.TensorShapeProto.Dimension) -> str:
    """What `--input-dim` calls a dynamic dimension."""
    return dim_name(dim) or f"{input_name}:{axis}"


def weight_names(graph: onnx.GraphProto) -> list[str]:
    return [*(dense.name for dense in graph.initializer), *(sparse.values.name for sparse in graph.sparse_initializer)]


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that a caller supplies: those with an initializer are weights."""
    weights = set(weight_names(model.graph))
    return [info for info in model.graph.input if info.name not in weights]


def given_names(graph: onnx.GraphProto) -> set[str]:
    """Returns the names of a graph's inputs and weights, which no node has to compute."""
    return {*(info.name for info in graph.input), *weight_names(graph)}


def listed(names: Iterable[str], most: int = 8) -> str:
    """Lists the first few names for a message, since a model may have hundreds."""
    quoted = list(map(repr, names))
    return ", ".join(quoted[:most]) + f" and {len(quoted) - most} more" * (len(quoted) > most) or "none"


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next((output for output in node.output if output), "")


def node_label(node: onnx.NodeProto) -> str:
    return f"node {node_name(node)!r} ({node.op_type})"


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yields the nodes, and those in their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs_of(node):
            yield from all_nodes(graph.node)


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """This one, and each subgraph after the graph that holds it."""
    yield graph
    for node in all_nodes(graph.node):
        yield from subgraphs_of(node)


def names_read(node: onnx.NodeProto) -> list[str]:
    """Returns a node's inputs, and the outer values that its subgraphs capture."""
    names = [name for name in node.input if name]
    for graph in subgraphs_of(node):
        own = given_names(graph).union(*(inner.output for inner in graph.node))
        used = [*(name for inner in graph.node for name in names_read(inner)), *(out.name for out in graph.output)]
        names += [name for name in used if name not in own]
    return names
