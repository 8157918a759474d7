"""What a model uses, and what the standard defines: the facts that the matrix is arranged by."""

import onnx

from emx_cgen.harness.suites.cells import cells_of, element_code, type_name
from emx_cgen.protos import all_nodes, canonical_domain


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
