"""What a model uses, and what the standard defines: the facts that the matrix is arranged by."""

from typing import Any

import numpy as np
import onnx

from emx_cgen.harness.suites.cells import cells_of, element_code, type_name
from emx_cgen.protos import all_nodes, canonical_domain

_LONGEST_VALUE = 60


def _qualify(domain: str, name: str) -> str:
    return f"{domain}.{name}" if canonical_domain(domain) else name


def qualified_name(node: onnx.NodeProto) -> str:
    return _qualify(node.domain, node.op_type)


def standard_operators() -> dict[str, list[int]]:
    """Every operator of the installed onnx, with the opsets that changed it."""
    opsets: dict[str, set[int]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        opsets.setdefault(_qualify(schema.domain, schema.name), set()).add(schema.since_version)
    return {name: sorted(opsets[name]) for name in sorted(opsets)}


def operators_of(model: onnx.ModelProto) -> tuple[str, ...]:
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return tuple(sorted({qualified_name(node) for node in all_nodes(nodes)}))


def cell_names_of(model: onnx.ModelProto) -> tuple[str, ...]:
    return tuple(f"{cell.operator}-{cell.version} {cell.type}" for cell in cells_of(model))


def opset_of(model: onnx.ModelProto) -> int | None:
    """The version of the default domain, or of the model's only other one."""
    imports = sorted(model.opset_import, key=lambda opset: canonical_domain(opset.domain) != "")
    return imports[0].version if imports else None


def element_types_of(model: onnx.ModelProto) -> tuple[str, ...]:
    """The element types of the inputs and outputs, by their numpy names."""
    codes = {element_code(value.type) for value in [*model.graph.input, *model.graph.output]}
    return tuple(sorted(map(type_name, codes & set(onnx.helper.get_all_tensor_dtypes()))))


def type_of(value: Any, with_extents: bool = True) -> onnx.TypeProto:
    """The type of a tensor, a sequence or a map. What is empty is taken to hold float32."""
    if isinstance(value, list):
        element = type_of(value[0] if value else np.float32(0))
        if element.HasField("tensor_type"):
            element.tensor_type.ClearField("shape")
        return onnx.helper.make_sequence_type_proto(element)
    if isinstance(value, dict):
        key = onnx.TensorProto.STRING if any(isinstance(key, str) for key in value) else onnx.TensorProto.INT64
        return onnx.helper.make_map_type_proto(key, type_of(next(iter(value.values()), np.float32(0))))
    if value is None:
        return onnx.helper.make_optional_type_proto(type_of(np.float32(0)))
    code, shape = onnx.helper.np_dtype_to_tensor_dtype(np.asarray(value).dtype), np.shape(value)
    return onnx.helper.make_tensor_type_proto(code, shape if with_extents else [None] * len(shape))


def attribute_texts(node: onnx.NodeProto) -> list[str]:
    return sorted(f"{item.name}={_value(onnx.helper.get_attribute_value(item))}" for item in node.attribute)


def signature(node: onnx.NodeProto) -> str:
    """The operator with its attributes, such as `Pad(mode='wrap')`."""
    return f"{node.op_type}({', '.join(attribute_texts(node))})" if node.attribute else node.op_type


def _value(value: object) -> str:
    if isinstance(value, list):
        text = f"[{', '.join(map(_value, value[:_LONGEST_VALUE]))}]"
    elif isinstance(value, bytes):
        text = repr(value.decode(errors="replace"))
    elif isinstance(value, int | float):
        text = f"{value:g}" if isinstance(value, float) else str(value)
    else:  # a tensor, a graph or a type
        text = "…"
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"
