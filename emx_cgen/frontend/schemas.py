"""Holding a node against its operator's schema."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx
from onnx import defs

from emx_cgen.errors import InvalidModelError, UnsupportedError
from emx_cgen.ir import DType, Kind, Tensor
from emx_cgen.ir.dtypes import ELEMENT_TYPES

# A later opset may change what an operator means, and the installed onnx must have its schemas.
_NEWEST_OPSETS = {"": min(29, defs.onnx_opset_version()), "ai.onnx.ml": 5}
_CODES = dict(onnx.TensorProto.DataType.items())  # an older onnx lacks the newest types
_ONNX_NAMES = {f"tensor({name.lower()})": t for name, code in _CODES.items() for t in ELEMENT_TYPES if t.onnx == code}
_Option = defs.OpSchema.FormalParameterOption


@cache
def find_schema(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    if opset > _NEWEST_OPSETS.get(domain, opset):
        raise UnsupportedError(
            f"opset {opset} of {domain or 'ai.onnx'} is newer than {_NEWEST_OPSETS[domain]}",
            "export with an older one, or upgrade onnx and emx-cgen",
        )
    if (domain, op_type) == ("", "MeanVarianceNormalization") and opset < 9:
        return None  # an experimental operator had the name then
    # An operator that is used before its first opset is held to its first schema.
    for version in range(max(opset, 1), _NEWEST_OPSETS.get(domain, 1) + 1) or [opset]:
        with contextlib.suppress(defs.SchemaError, TypeError):
            return defs.get_schema(op_type, version, domain)
    return None


def complete_attributes(node: onnx.NodeProto, schema: defs.OpSchema | None) -> dict[str, onnx.AttributeProto]:
    """The node's attributes, checked, with the defaults of those it leaves out."""
    # onnx leaves names that start with two underscores to tools, for notes of their own.
    attributes = {attribute.name: attribute for attribute in node.attribute if not attribute.name.startswith("__")}
    if schema is None:
        return attributes
    formal, defaults = _formal_attributes(schema)
    for name, attribute in attributes.items():
        if name not in formal:
            raise InvalidModelError(f"{schema.name}-{schema.since_version} has no attribute {name!r}")
        if attribute.type != int(formal[name].type):
            given = onnx.AttributeProto.AttributeType.Name(attribute.type)
            raise InvalidModelError(f"attribute {name!r} must be of type {formal[name].type.name}, not {given}")
    for name, default in defaults.items():
        if attributes.setdefault(name, default) is None:
            raise InvalidModelError(f"attribute {name!r} is missing")
    attributes.pop("consumed_inputs", None)  # an optimisation hint of opset 1
    return attributes


@cache
def _formal_attributes(schema: defs.OpSchema) -> tuple[dict[str, Any], dict[str, Any]]:
    """The attributes, and the default of each that has one or None if it is required. onnx copies them on each read."""
    formal: dict[str, Any] = schema.attributes
    values = {name: wanted.default_value for name, wanted in formal.items()}
    return formal, {name: v if v.name else None for name, v in values.items() if v.name or formal[name].required}


@cache
def _formal_inputs(schema: defs.OpSchema) -> Sequence[Any]:
    return schema.inputs


def check_operands(node: onnx.NodeProto, schema: defs.OpSchema, inputs: Sequence[Any]) -> None:
    inputs = [*inputs, *[None] * (min(len(node.input), schema.min_input) - len(inputs))]  # as in Loop(n, "")
    for what, count, least, most in (
        ("inputs", len(inputs), schema.min_input, schema.max_input),
        ("outputs", len(node.output), schema.min_output, schema.max_output),
    ):
        if not least <= count <= most:
            raise InvalidModelError(
                f"it has {count} {what}, but takes {f'at least {least}' if count < least else most}"
            )
    formals = _formal_inputs(schema)
    bound: dict[str, DType] = {}
    for position, value in enumerate(inputs):
        formal = formals[min(position, len(formals) - 1)]
        if value is None:
            if formal.option != _Option.Optional:
                raise InvalidModelError(f"input {formal.name} is missing")
        elif not isinstance(value, Tensor):
            if all(name.startswith("tensor") for name in formal.types):
                raise InvalidModelError(f"input {formal.name} must be a tensor")
        elif _family(value.dtype) not in _families(schema.domain, schema.name, schema.since_version, position):
            raise InvalidModelError(f"input {formal.name} cannot be of type {value.dtype}")
        elif formal.is_homogeneous and bound.setdefault(formal.type_str, value.dtype) is not value.dtype:
            raise InvalidModelError(f"inputs of types {bound[formal.type_str]} and {value.dtype} must be of one type")


def _family(dtype: DType) -> Kind:
    return Kind.INT if dtype.is_integer else dtype.kind


@cache
def _families(domain: str, op_type: str, version: int, position: int) -> frozenset[str]:
    """Looser than the schema, because exporters use types an opset early: any width of a kind that it ever takes."""
    own, newest = defs.get_schema(op_type, version, domain).inputs, defs.get_schema(op_type, domain).inputs
    formal = own[min(position, len(own) - 1)]
    names = {*formal.types, *(name for later in newest if later.name == formal.name for name in later.types)}
    return frozenset(_family(_ONNX_NAMES[name]) for name in names if name in _ONNX_NAMES)
