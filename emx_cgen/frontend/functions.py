"""ONNX functions: a model's own, and the bodies that define some operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
from onnx import defs, helper

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import Tensor
from emx_cgen.limits import MAX_NESTING, MAX_NODES
from emx_cgen.protos import all_nodes, subgraphs_of


def require_bounded_expansion(
    nodes: Sequence[onnx.NodeProto], function_of: Callable[[onnx.NodeProto], onnx.FunctionProto | None]
) -> None:
    """Refuses too many nodes before any is expanded: functions that each call the next twice grow exponentially."""
    counts: dict[int, int] = {}

    def count(body: Sequence[onnx.NodeProto], depth: int) -> int:
        if depth > MAX_NESTING:
            raise UnsupportedError(f"functions nest past the limit of {MAX_NESTING}, or recurse", "flatten them")
        total = 0
        for node in all_nodes(body):
            function = function_of(node)
            if function and id(function) not in counts:
                counts[id(function)] = count(function.node, depth + 1)
            total += 1 + counts.get(id(function), 0)
        return total

    if (total := count(nodes, 0)) > MAX_NODES:
        raise UnsupportedError(f"the model has {total:,} nodes, past the limit of {MAX_NODES:,}", "compile it in parts")


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def schema_body(
    schema: defs.OpSchema, node: onnx.NodeProto, inputs: Sequence[Any], opset: int
) -> onnx.FunctionProto | None:
    """The function that the specification gives for an operator, on these inputs."""
    bindings: Any = schema  # the stubs lack most of these methods
    if versions := _usable(bindings.context_dependent_function_opset_versions, opset):
        types = [_type_of(value).SerializeToString() for value in inputs]
        body = bindings.get_context_dependent_function_with_opset_version(versions[-1], node.SerializeToString(), types)
    elif versions := _usable(bindings.function_opset_versions, opset):
        body = bindings.get_function_with_opset_version(versions[-1])
    else:
        return None
    return onnx.FunctionProto.FromString(body) if body else None


def _usable(versions: Sequence[int], opset: int) -> list[int]:
    return sorted(version for version in versions if version <= opset) or sorted(versions)[:1]


def _type_of(value: Any) -> onnx.TypeProto:
    if not isinstance(value, Tensor):
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(value.dtype.onnx, [n if isinstance(n, int) else None for n in value.shape])


def bound_nodes(function: onnx.FunctionProto, attributes: Mapping[str, onnx.AttributeProto]) -> list[onnx.NodeProto]:
    """The function's nodes, with the caller's attributes in place of the references to them."""
    given = {**{default.name: default for default in function.attribute_proto}, **attributes}
    body = onnx.GraphProto(node=function.node)
    _bind(body, given)
    return list(body.node)


def _bind(graph: onnx.GraphProto, given: Mapping[str, onnx.AttributeProto]) -> None:
    for node in graph.node:
        for subgraph in subgraphs_of(node):
            _bind(subgraph, given)
        for attribute in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
