"""Loops that are written as `while i < n`, with no trip count, although `i` counts up to a known `n`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx

from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.tensors import read_tensor
from emx_cgen.ir import INT64, Expr, Tensor, ceil_div, constant_value, filled, maximum, to_index
from emx_cgen.limits import MAX_EXTENT


def with_trip_count(node: onnx.NodeProto, inputs: list[Any], values: Mapping[str, Any], model: Model) -> list[Any]:
    """A Loop's operands, with a trip count that the loop cannot pass anyway. It tells how much room the loop needs."""
    body = next((attribute.g for attribute in node.attribute if attribute.name == "body"), None)
    if body is None or len(inputs) < 3 or inputs[1] is None or not body.output:
        return inputs
    if inputs[0] is not None and ((stated := _number(inputs[0])) is None or stated.lo <= MAX_EXTENT):
        return inputs
    writers = {name: inner for inner in body.node for name in inner.output}
    own = {info.name for info in body.input}

    def source(name: str, through: tuple[str, ...] = ("Identity",)) -> str:
        for _ in writers:  # a damaged model may have a cycle
            if name not in writers or writers[name].op_type not in through or not writers[name].input:
                break
            name = writers[name].input[0]
        return name

    def operands(name: str, operator: str) -> list[str]:
        inner = writers.get(source(name))
        return list(map(source, inner.input)) if inner and inner.op_type == operator and len(inner.input) == 2 else []

    def invariant(name: str) -> Expr | None:
        name = source(name, ("Identity", "CastLike"))
        stored = [tensor for tensor in body.initializer if tensor.name == name]
        if name in writers and writers[name].op_type == "Constant":
            stored += [attribute.t for attribute in writers[name].attribute if attribute.HasField("t")]
        if name in own or (name in writers and not stored):
            return None
        return _number(read_tensor(stored[0], model) if stored else values.get(name))

    if not (compared := operands(body.output[0].name, "Less")):
        return inputs
    for first, before, after in zip(inputs[2:], body.input[2:], body.output[1:]):
        terms = operands(after.name, "Add")
        if source(after.name) == compared[0] and before.name in terms:
            start, step, end = _number(first), invariant(terms[terms[0] == before.name]), invariant(compared[1])
            if start is None or end is None or step is None or not step.is_const or step.value <= 0:
                break
            if max(-start.lo, end.hi) <= MAX_EXTENT:  # a greater number may have been clamped
                return [filled((), maximum(ceil_div(end - start, step), 1), INT64), *inputs[1:]]
    return inputs


def _number(x: Any) -> Expr | None:
    """The one element of an int64 tensor, if no data decides it."""
    if not isinstance(x, Tensor) or x.dtype is not INT64 or x.size != 1:
        return None
    constant_value(x)
    value = x[(0,) * x.rank]
    return None if value.reads else to_index(value)
