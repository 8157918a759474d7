"""`--output`: a model that gives only the results asked for, and holds only the nodes behind them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from emx_cgen.errors import OptionError
from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.ordering import nodes_behind
from emx_cgen.frontend.state_pairs import state_pairs
from emx_cgen.options import Options
from emx_cgen.protos import all_nodes, canonical_domain, given_names, listed

_NUMBER = r"\s*([+-]?[0-9]{1,18})?\s*"
_SUBSCRIPT = re.compile(rf"{_NUMBER}(?:(:){_NUMBER}(?::{_NUMBER})?)?")
_LAST = 2**63 - 1
_SLICE_OPERANDS = ("starts", "ends", "axes", "steps")


def with_selected_outputs(model: Model, options: Options) -> Model:
    """A sliced result is named by its whole specification. State stays among the outputs."""
    if not options.outputs or model.output_stems is not None:
        return model
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    graph, stems = proto.graph, {}
    known = given_names(graph).union(*(node.output for node in graph.node)) - {""}
    declared = {info.name: info for info in model.proto.graph.output}
    specifications = list(dict.fromkeys(options.outputs))
    state = list(dict.fromkeys(state_pairs(proto, options).values()))
    for text in specifications:
        name, _, subscripts = text.rstrip().rpartition("[")
        if text in state:
            raise OptionError(f"--output names {text!r}, which is state", "add a slice, such as [...], to get a copy")
        if text in known:
            continue
        if name.strip() not in known or not subscripts.endswith("]"):
            raise OptionError(f"--output {text!r} names no tensor of the model", f"its outputs are {listed(declared)}")
        stems[text] = name.strip()
        _add_slice(proto, name.strip(), subscripts[:-1], text)
    del graph.output[:]
    graph.output.extend(declared.get(name) or onnx.ValueInfoProto(name=name) for name in (*specifications, *state))
    needed = onnx.GraphProto(node=nodes_behind([*specifications, *state], graph.node, ()))
    dropped = _operators(graph.node) - _operators(needed.node)
    del graph.node[:]
    graph.node.extend(needed.node)
    return replace(model, proto=proto, output_stems=stems, dropped_operators=dropped)


def _operators(nodes: Iterable[onnx.NodeProto]) -> frozenset[tuple[str, str]]:
    return frozenset((canonical_domain(node.domain), node.op_type) for node in all_nodes(nodes))


def _add_slice(proto: onnx.ModelProto, source: str, subscripts: str, result: str) -> None:
    parts = [part.strip() for part in subscripts.split(",")]
    ellipsis = parts.index("...") if "..." in parts else len(parts)
    ranges, dropped, reversals = [], [], []
    for position, part in enumerate(parts):
        if position == ellipsis:
            continue
        if not part or not (match := _SUBSCRIPT.fullmatch(part)) or int(match[4] or 1) == 0:
            raise OptionError(f"--output {result!r}: {part!r} is no subscript", "write them as in [0, 2:-1, ::2, ...]")
        axis, step = position if position < ellipsis else position - len(parts), int(match[4] or 1)
        start, end = int(match[1] or (0 if step > 0 else -1)), int(match[3] or _LAST)
        if step < 0:  # ONNX moves a start before the axis onto it, and numpy does not. They agree going forwards.
            reversals.append((-1, -_LAST, axis, -1))
            start, end, step = -1 - start, -1 - end if match[3] else _LAST, -step
        if not match[2]:
            end = start + 1 or _LAST
            dropped.append(axis)
        ranges.append((start, end, axis, step))
    opset = next((entry.version for entry in proto.opset_import if not canonical_domain(entry.domain)), None)
    if opset is None:
        proto.opset_import.add(domain="", version=(opset := 13))

    def add(operator: str, x: str, y: str, as_inputs: bool, **operands: tuple[int, ...]) -> None:
        names = [f"{y} {name}" for name in operands] if as_inputs else []
        for name, values in zip(names, operands.values()):
            value = numpy_helper.from_array(np.array(values, np.int64))
            proto.graph.node.append(helper.make_node("Constant", [], [name], value=value))
        node = helper.make_node(operator, [x, *names], [y])
        node.attribute.extend(helper.make_attribute(*item) for item in operands.items() if not as_inputs)
        proto.graph.node.append(node)

    if not ranges:
        add("Identity", source, result, False)
        return
    operands = dict(zip(_SLICE_OPERANDS, zip(*ranges)))
    if opset < 10 and (reversals or set(operands.pop("steps")) != {1}):
        raise OptionError(f"--output {result!r} has a step, which opset {opset} lacks", "export at opset 10 or later")
    if reversals:
        add("Slice", source, source := f"{result} reversed", True, **dict(zip(_SLICE_OPERANDS, zip(*reversals))))
    add("Slice", source, f"{result} sliced" if dropped else result, opset >= 10, **operands)
    if dropped:
        add("Squeeze", f"{result} sliced", result, opset >= 13, axes=tuple(dropped))
