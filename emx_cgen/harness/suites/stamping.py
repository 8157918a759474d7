"""`--max-opset`: give a model an older opset's number, where that changes nothing else about it."""

import copy
from collections.abc import Callable
from typing import Any

import onnx
from onnx import version_converter

from emx_cgen.harness.suites.describe import element_types_of
from emx_cgen.protos import all_nodes, canonical_domain

_OLDEST_COMPARED = 13  # the table below knows the revisions from this opset on
# Revisions that gave a valid node another result, which neither onnx's checker nor its converter can be trusted to
# see. Each tells, from a node's attributes and the model's element types, whether it affects that node.
_REDEFINED: dict[tuple[str, int], Callable[[dict[str, Any], str], bool]] = {
    **{(name, 13): lambda given, _: given.get("axis") != -1 for name in ("Softmax", "LogSoftmax", "Hardmax")},
    **{(name, 22): lambda given, _: bool(given.get("ceil_mode")) for name in ("MaxPool", "AveragePool")},
    **{(name, 24): lambda _, types: "fnuz" in types for name in ("Cast", "CastLike")},  # they saturate infinity
    ("Mod", 28): lambda given, types: not given.get("fmod") and "float" in types,
    **dict.fromkeys([("QuantizeLinear", 13), ("DequantizeLinear", 13), ("RoiAlign", 16)], lambda *_: True),
    **dict.fromkeys([("DFT", 20), ("GridSample", 20), ("GroupNormalization", 21), ("Attention", 24)], lambda *_: True),
}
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
    # The installed onnx cannot tell what an opset newer than its own changed.
    if not opset < own <= onnx.defs.onnx_opset_version() or not all(onnx.defs.has(name, opset) for name in operators):
        return None
    revised = {name for name in operators if onnx.defs.get_schema(name, own).since_version > opset}
    result = copy.deepcopy(model)
    for entry in [*result.opset_import, *(entry for function in result.functions for entry in function.opset_import)]:
        if not canonical_domain(entry.domain):
            entry.version = opset
    if not result.functions:  # a runtime that lacks the opset also lacks the file format that came with it
        needed = onnx.helper.find_min_ir_version_for(result.opset_import, ignore_unknown=True)
        result.ir_version = min(result.ir_version, max(needed, onnx.IR_VERSION_2019_1_22))
    return result if not revised or _means_the_same(model, result, own, opset, revised) else None


def _means_the_same(model: onnx.ModelProto, result: onnx.ModelProto, own: int, opset: int, revised: set[str]) -> bool:
    """Whether no revision affects a node, the stamped model is valid, and onnx's converter would change nothing."""
    types = " ".join(element_types_of(model))
    if model.functions:  # the converter does not look into them
        return False
    if any(_is_affected(node, types, own, opset) for node in all_nodes(model.graph.node) if node.op_type in revised):
        return False
    try:
        onnx.checker.check_model(result, full_check=True)
        converted = version_converter.convert_version(model, opset)
    except _OBJECTIONS:
        return False
    return _outline(converted, revised) == _outline(model, revised)


def _is_affected(node: onnx.NodeProto, types: str, own: int, opset: int) -> bool:
    given, older = _attributes(node), onnx.defs.get_schema(node.op_type, opset)
    versions = {onnx.defs.get_schema(node.op_type, number).since_version for number in range(opset + 1, own + 1)}
    versions.discard(older.since_version)
    if older.deprecated or min(versions, default=own) < _OLDEST_COMPARED:
        return True
    if any(_REDEFINED[key](given, types) for version in versions if (key := (node.op_type, version)) in _REDEFINED):
        return True
    # A schema lists the values of an attribute such as `mode` only in its text.
    newer = onnx.defs.get_schema(node.op_type, own)
    words = [value.decode(errors="replace") for value in given.values() if isinstance(value, bytes)]
    return any(word in _text(newer) and word not in _text(older) for word in words)


def _text(schema: onnx.defs.OpSchema) -> str:
    return " ".join([schema.doc or "", *(attribute.description for attribute in schema.attributes.values())])


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    plain = (attribute for attribute in node.attribute if not attribute.HasField("g") and not attribute.HasField("t"))
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in plain}


def _outline(model: onnx.ModelProto, revised: set[str]) -> list[object]:
    return [
        (node.op_type, node.op_type in revised and (list(node.input), _attributes(node)))
        for node in all_nodes(model.graph.node)
    ]
