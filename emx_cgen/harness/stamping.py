"""`--max-opset`: give a model an older opset's number, where that changes nothing else about it."""

import copy

import onnx
from onnx import version_converter

from emx_cgen.protos import all_nodes, canonical_domain

_OBJECTIONS = (
    RuntimeError,
    version_converter.ConvertError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
)


def stamped(model: onnx.ModelProto, opset: int) -> onnx.ModelProto | None:
    """A copy stamped `opset`. None if the model is no newer, or if an operator of it would mean something else."""
    own = next((entry.version for entry in model.opset_import if not canonical_domain(entry.domain)), 0)
    nodes = all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])
    operators = {node.op_type for node in nodes if not canonical_domain(node.domain)}
    if own <= opset or not all(onnx.defs.has(name, opset) for name in operators):
        return None
    revised = {name for name in operators if onnx.defs.get_schema(name, own).since_version > opset}
    result = copy.deepcopy(model)
    for entry in [*result.opset_import, *(entry for function in result.functions for entry in function.opset_import)]:
        if not canonical_domain(entry.domain):
            entry.version = opset
    if not result.functions:  # a runtime that lacks the opset also lacks the file format that came with it
        needed = onnx.helper.find_min_ir_version_for(result.opset_import, ignore_unknown=True)
        result.ir_version = min(result.ir_version, max(needed, onnx.IR_VERSION_2019_1_22))
    return result if not revised or _means_the_same(model, result, opset, revised) else None


def _means_the_same(model: onnx.ModelProto, result: onnx.ModelProto, opset: int, revised: set[str]) -> bool:
    """Whether the stamped model is valid, and onnx's converter would leave the nodes of revised operators alone."""
    if model.functions:  # the converter does not look into them
        return False
    try:
        onnx.checker.check_model(result, full_check=True)
        converted = version_converter.convert_version(model, opset)
    except _OBJECTIONS:
        return False
    return _outline(converted, revised) == _outline(model, revised)


def _outline(model: onnx.ModelProto, revised: set[str]) -> list[object]:
    def settings(node: onnx.NodeProto) -> object:
        plain = (
            attribute for attribute in node.attribute if not attribute.HasField("g") and not attribute.HasField("t")
        )
        return list(node.input), {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in plain}

    return [(node.op_type, node.op_type in revised and settings(node)) for node in all_nodes(model.graph.node)]
