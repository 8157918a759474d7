"""Cells: an operator, one of its versions, and an element type that its schema allows for its data."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass

import onnx
from onnx.defs import OpSchema

from emx_cgen.protos import canonical_domain

# An operator's data is its first input, or its output if it has no input. These have a condition, an index or a
# size there. QuantizeLinear goes by its quantised side, as DequantizeLinear does.
_DATA_INPUTS = {"Where": 1, "OneHot": 2, "Adagrad": 2, "Adam": 2, "Momentum": 2}
_DATA_IS_OUTPUT = {
    *("If", "Loop", "Scan", "ConstantOfShape", "QuantizeLinear", "Unpack", "DequantizePacked"),
    *("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"),
}


@dataclass(frozen=True, order=True)
class Cell:
    operator: str  # with its domain in front, unless that is the default one
    version: int  # the opset that introduced this version of it
    type: str  # numpy's name, or "string". In a sequence, an optional or a map, that of the values


def type_name(code: int) -> str:
    name = onnx.helper.tensor_dtype_to_np_dtype(code).name
    return "string" if name == "object" else name


def element_code(declared: onnx.TypeProto) -> int:
    """The type of the innermost elements."""
    match declared.WhichOneof("value"):
        case "sequence_type":
            return element_code(declared.sequence_type.elem_type)
        case "optional_type":
            return element_code(declared.optional_type.elem_type)
        case "map_type":
            return element_code(declared.map_type.value_type)
    return declared.tensor_type.elem_type


def operator_name(schema: OpSchema) -> str:
    return f"{schema.domain}.{schema.name}" if schema.domain else schema.name


def data_port(schema: OpSchema) -> tuple[bool, int]:
    """Returns where the operator's data is: whether among the outputs, and at which position."""
    if schema.name in _DATA_IS_OUTPUT or not schema.inputs:
        return True, 0
    return False, _DATA_INPUTS.get(schema.name, 0)


def data_parameter(schema: OpSchema) -> OpSchema.FormalParameter:
    is_output, position = data_port(schema)
    return (schema.outputs if is_output else schema.inputs)[position]


def allowed_codes(parameter: OpSchema.FormalParameter) -> list[int]:
    """The element types of an input or an output, less the complex ones."""
    names = {re.findall(r"\w+", text)[-1].upper() for text in parameter.types}
    return sorted(onnx.TensorProto.DataType.Value(name) for name in names if not name.startswith("COMPLEX"))


@functools.cache
def live_schemas() -> dict[str, list[OpSchema]]:
    """Returns each operator's versions that are not deprecated, oldest first."""
    schemas: dict[str, list[OpSchema]] = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: (operator_name(s), s.since_version)):
        if not schema.deprecated:
            schemas.setdefault(operator_name(schema), []).append(schema)
    return schemas


@functools.cache
def all_cells() -> tuple[Cell, ...]:
    """Every cell of the installed onnx, sorted."""
    cells = (
        Cell(name, schema.since_version, type_name(code))
        for name, schemas in live_schemas().items()
        for schema in schemas
        for code in allowed_codes(data_parameter(schema))
    )
    return tuple(sorted(cells))


def cells_of(model: onnx.ModelProto) -> tuple[Cell, ...]:
    """The cells that a model tests exactly: none, unless all nodes of its main graph, constants aside, are of one
    operator of the standard."""
    graph = model.graph
    nodes = [node for node in graph.node if node.op_type != "Constant"] or list(graph.node)
    if len({(canonical_domain(node.domain), node.op_type) for node in nodes}) != 1:
        return ()
    codes = {info.name: element_code(info.type) for info in [*graph.value_info, *graph.input, *graph.output]}
    codes |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            codes[node.output[0]] = node.attribute[0].t.data_type
    found = (cell_of(node, opsets_of(model), codes) for node in nodes)
    return tuple(sorted({cell for cell in found if cell in _known_cells()}))


@functools.cache
def _known_cells() -> frozenset[Cell]:
    return frozenset(all_cells())


def opsets_of(holder: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {canonical_domain(entry.domain): entry.version for entry in holder.opset_import}


def cell_of(node: onnx.NodeProto, opsets: Mapping[str, int], codes: Mapping[str, int]) -> Cell:
    """The version is 0 where the standard has no such operator, and the type is "" where `codes` lacks it."""
    domain = canonical_domain(node.domain)
    if not onnx.defs.has(node.op_type, opsets.get(domain, 0), domain):
        return Cell(f"{domain}.{node.op_type}" if domain else node.op_type, 0, "")
    schema = onnx.defs.get_schema(node.op_type, opsets[domain], domain)
    is_output, position = data_port(schema)
    code = next((codes.get(name) for name in (node.output if is_output else node.input)[position:]), None)
    is_known = code in onnx.helper.get_all_tensor_dtypes()
    return Cell(operator_name(schema), schema.since_version, type_name(code) if code and is_known else "")
