"""Optionals."""

from __future__ import annotations

import onnx

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import Status, Tensor, constant, require
from emx_cgen.ir.values import OptionalValue, Value
from emx_cgen.ops.registry import op


@op("Optional")
def optional(payload: Value | None = None, *, type: onnx.TypeProto | None = None) -> OptionalValue:
    require(payload is not None or type is not None, "it needs an input or the attribute type")
    require(not isinstance(payload, OptionalValue), "an optional cannot hold an optional")
    return OptionalValue(constant(payload is not None), payload)


@op("OptionalHasElement")
def has_element(value: Value | None = None) -> Tensor:
    return value.present if isinstance(value, OptionalValue) else constant(value is not None)


@op("OptionalGetElement")
def payload_of(value: Value) -> Value:
    if not isinstance(value, OptionalValue):
        return value
    if value.payload is None:
        raise InvalidModelError("the optional is empty")
    require(value.present[()], "the optional is empty", Status.INVALID_VALUE)
    return value.payload
