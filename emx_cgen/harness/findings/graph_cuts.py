"""Smaller graphs to try: with fewer nodes, outputs, operands or attributes. A witness tells which are valid."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper

from emx_cgen.harness.findings.examples import Example, Feed
from emx_cgen.harness.suites.describe import type_of
from emx_cgen.protos import all_graphs, all_nodes, fed_inputs, is_dynamic, names_read, subgraphs_of, weight_names

_LONGEST_SHAPE = 16  # elements of an integer tensor that is taken for a shape or the like


def keep(items: Any, wanted: Sequence[bool]) -> None:
    """Filters a repeated field in place."""
    for position in reversed(range(len(items))):
        if not wanted[position]:
            del items[position]


def pruned(example: Example) -> Example:
    """Removes, in place, what no output needs."""
    model = example.model
    for graph in reversed(list(all_graphs(model.graph))):
        needed, is_live = {info.name for info in graph.output}, []
        for node in reversed(graph.node):
            is_live.append(not needed.isdisjoint(node.output))
            needed.update(names_read(node) if is_live[-1] else ())
        keep(graph.node, is_live[::-1])
        keep(graph.initializer, [tensor.name in needed for tensor in graph.initializer])
    keep(model.graph.input, [info.name in needed for info in model.graph.input])
    domains = {node.domain for node in all_nodes(model.graph.node)}
    keep(model.functions, [not domains.isdisjoint(f.domain for f in model.functions)] * len(model.functions))
    keep(
        model.opset_import, [bool(model.functions) or e.domain in {*domains, "", "ai.onnx"} for e in model.opset_import]
    )
    model.ClearField("metadata_props")
    names = [info.name for info in fed_inputs(model)]
    return Example(model, [{name: feed[name] for name in names} for feed in example.feeds])


def undeclared(example: Example) -> Example:
    """Forgets, in place, the shapes that a cut may have made untrue."""
    main, *inner = all_graphs(example.model.graph)
    for graph in (main, *inner):
        del graph.value_info[:]
    for info in (info for graph in inner for info in [*graph.input, *graph.output]):
        if info.type.tensor_type.shape.dim:
            info.type.tensor_type.ClearField("shape")
    for info in main.output:
        if info.type.HasField("tensor_type"):
            info.ClearField("type")
    return example


def with_outputs(example: Example, names: Sequence[str]) -> Example:
    copy = example.copy()
    known = {info.name: info for info in example.model.graph.output}
    del copy.model.graph.output[:]
    copy.model.graph.output.extend(known.get(name) or onnx.ValueInfoProto(name=name) for name in names)
    return copy


def add_weight(model: onnx.ModelProto, name: str, value: Any) -> None:
    model.graph.initializer.append(numpy_helper.from_array(value, name))
    if model.ir_version < onnx.IR_VERSION_2019_1_22:  # until then, each weight was also an input
        model.graph.input.append(helper.make_value_info(name, type_of(value)))


class Slicer:
    """Takes nodes out of the main graph. What they computed is fed in, so all other nodes still see the same values."""

    def __init__(self, example: Example, values: Sequence[Feed]) -> None:
        self._example, self._values = example, values
        graph = example.model.graph
        self._constants = set(weight_names(graph))
        for node in graph.node:
            if self._constants.issuperset(names_read(node)):
                self._constants.update(node.output)
        self._inferred: dict[str, onnx.TypeProto] = {}
        if example.dynamic_axes:
            with suppress(onnx.shape_inference.InferenceError, ValueError):
                inferred = onnx.shape_inference.infer_shapes(example.model, data_prop=True).graph
                self._inferred = {info.name: info.type for info in [*inferred.value_info, *inferred.output]}

    def only(self, positions: Collection[int], feeds_shapes: bool = False) -> Example:
        nodes = self._example.model.graph.node
        kept = [node for position, node in enumerate(nodes) if position in positions]
        gone = [node for position, node in enumerate(nodes) if position not in positions]
        # A value that had a second reader stays visible, since that keeps an optimiser from fusing it away.
        seen = {name for node in gone for name in names_read(node)}
        seen |= {info.name for info in self._example.model.graph.output}
        example = with_outputs(self._example, [name for node in kept for name in node.output if name in seen])
        keep(example.model.graph.node, [position in positions for position in range(len(nodes))])
        read = {name for node in kept for name in names_read(node)}
        cut = [name for node in gone for name in node.output if name in read]
        for name in cut:
            first, *others = (values[name] for values in self._values)
            is_same = isinstance(first, np.ndarray) and all(np.array_equal(first, other) for other in others)
            is_shape = is_same and first.dtype.kind == "i" and first.ndim < 2 and first.size <= _LONGEST_SHAPE
            if (is_same and name in self._constants) or (is_shape and not feeds_shapes):
                add_weight(example.model, name, first)
            else:
                example.model.graph.input.append(helper.make_value_info(name, self._type(name)))
        fed = [{**feed, **{name: values[name] for name in cut}} for feed, values in zip(example.feeds, self._values)]
        return Example(example.model, fed)

    def _type(self, name: str) -> onnx.TypeProto:
        declared = type_of(self._values[0][name])
        known = self._inferred.get(name, onnx.TypeProto()).tensor_type.shape.dim
        for axis, dim in enumerate(declared.tensor_type.shape.dim):
            varies = len({np.shape(values[name])[axis : axis + 1] for values in self._values}) > 1
            if varies or (self._example.dynamic_axes and (axis >= len(known) or is_dynamic(known[axis]))):
                dim.dim_param = re.sub(r"\W", "_", f"d_{name}_{axis}")
        return declared


def _rename(nodes: Sequence[onnx.NodeProto], names: Mapping[str, str]) -> None:
    for node in all_nodes(nodes):
        node.input[:] = [names.get(name, name) for name in node.input]


def inlined(example: Example) -> Iterator[Example]:
    """Replaces a function by its body, an If by one of its branches, or a Loop by its first turn."""
    if example.model.functions:
        with suppress(RuntimeError, ValueError):
            yield Example(inliner.inline_local_functions(example.model), example.feeds)
    for position, node in enumerate(example.model.graph.node):
        for body in subgraphs_of(node) if node.op_type in ("If", "Loop") else ():
            copy = example.copy()
            graph, names = copy.model.graph, [info.name for info in body.input]
            for name, value in zip(names, (np.array(0, np.int64), np.array(True))):
                add_weight(copy.model, name, value)
            results = [info.name for info in body.output][node.op_type == "Loop" :]
            before = [helper.make_node("Identity", [outer], [own]) for outer, own in zip(node.input[2:], names[2:])]
            after = [helper.make_node("Identity", [own], [outer]) for own, outer in zip(results, node.output) if outer]
            graph.initializer.extend(body.initializer)
            del graph.node[position:]
            graph.node.extend([*before, *body.node, *after, *example.model.graph.node[position + 1 :]])
            yield copy


def bypassed(example: Example) -> Iterator[Example]:
    """A node's readers read one of its operands instead. This reaches the nodes of subgraphs too."""
    weights = set(weight_names(example.model.graph))
    for number, graph in enumerate(all_graphs(example.model.graph)):
        for position, node in enumerate(graph.node):
            for operand in [name for name in node.input if name and name not in weights][:2]:
                copy = example.copy()
                own = list(all_graphs(copy.model.graph))[number]
                if any(operand in other.output for other in own.node):
                    for info in (info for info in own.output if info.name == node.output[0]):
                        info.name = operand
                _rename(own.node, {node.output[0]: operand})
                own.node[position].CopyFrom(helper.make_node("Identity", [operand], node.output[:1]))
                if len({info.name for info in own.output}) == len(own.output):
                    yield copy


def plainer_nodes(example: Example) -> Iterator[Example]:
    """Drops an attribute, an operand or a last output of one node."""
    for position, node in enumerate(all_nodes(example.model.graph.node)):
        operands = [index for index, name in enumerate(node.input) if index and name]
        edits = [("attribute", index) for index in range(len(node.attribute))] + [("input", n) for n in operands[::-1]]
        for field, index in edits + [("output", -1)] * (len(node.output) > 1):
            copy = example.copy()
            items = getattr(list(all_nodes(copy.model.graph.node))[position], field)
            if field == "input" and index < len(items) - 1:
                items[index] = ""
            else:
                del items[index]
            while field == "input" and not items[-1]:
                del items[-1]
            yield copy
