"""Nodes that have a body, run through whatever runs that body, so that its rounding can be measured too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from emx_cgen.protos import canonical_domain

RunBody = Callable[[str, list[Any]], list[Any]]  # from the name of a body's attribute and its inputs, to its outputs


def run_control(node: onnx.NodeProto, inputs: list[Any], run_body: RunBody) -> list[Any] | None:
    """The outputs of an If, a Loop or a Scan. None for any other node, and for a body that never runs."""
    if canonical_domain(node.domain):
        return None
    if node.op_type == "If":
        return run_body("then_branch" if inputs[0].item() else "else_branch", [])
    if node.op_type == "Loop":
        return _loop(inputs, run_body)
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    # Before opset 9, a Scan has a batch axis and one more input than its body.
    if node.op_type == "Scan" and len(inputs) == len(attributes["body"].input):
        return _scan(inputs, attributes, run_body)
    return None


def _loop(inputs: list[Any], run_body: RunBody) -> list[Any] | None:
    most, condition, *carried = inputs + [None] * (2 - len(inputs))
    condition = np.array(True) if condition is None else condition
    rows: list[list[Any]] = []
    while condition.item() and (most is None or len(rows) < most.item()):
        condition, *results = run_body("body", [np.array(len(rows), np.int64), condition, *carried])
        carried, row = results[: len(carried)], results[len(carried) :]
        rows.append(row)
    return [*carried, *map(np.stack, zip(*rows))] if rows else None


def _scan(inputs: list[Any], attributes: dict[str, Any], run_body: RunBody) -> list[Any] | None:
    def setting(name: str, position: int) -> int:
        return int(attributes[f"scan_{name}"][position]) if f"scan_{name}" in attributes else 0

    count = len(inputs) - attributes["num_scan_inputs"]
    carried, rows = inputs[:count], []
    scanned = [
        np.moveaxis(x, setting("input_axes", n), 0)[:: -1 if setting("input_directions", n) else 1]
        for n, x in enumerate(inputs[count:])
    ]
    for step in range(len(scanned[0])):
        results = run_body("body", [*carried, *(np.array(x[step, ...]) for x in scanned)])
        carried = results[:count]
        rows.append(results[count:])
    stacked = [
        np.stack(column[:: -1 if setting("output_directions", n) else 1], setting("output_axes", n))
        for n, column in enumerate(zip(*rows))
    ]
    return [*carried, *stacked] if rows else None
