"""Random float graphs: flat, or inside an If or a Loop, where the passes work under other rules."""

from collections.abc import Sequence
from copy import deepcopy
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.helper import make_node

from emx_cgen.harness.findings.drawing.fusions import RULES
from emx_cgen.harness.findings.drawing.growing import LARGEST, Drawn, Guide, grow
from emx_cgen.harness.suites.cells import Cell


def float_graph(chance: Random, guide: Guide) -> Drawn:
    graph = grow(chance, guide, RULES)
    may_nest = graph.nodes and guide.lacking.isdisjoint(
        Cell(name, onnx.defs.get_schema(name, graph.opset).since_version, "float32") for name in ("If", "Loop")
    )
    model = nested(graph.model(), chance) if may_nest and graph.chance(0.25) else graph.model()
    peak = max(np.abs(value).max(initial=1) for value in graph.values.values() if value.dtype == np.float32)
    return Drawn.of(model, list(graph.feeds()), rtol=1e-3, atol=1e-4 * peak + graph.slack, largest=LARGEST)


def graph_of(nodes: Sequence[onnx.NodeProto], inputs: Sequence[str], outputs: Sequence[str]) -> onnx.GraphProto:
    scalars = {"i": TensorProto.INT64, "more": TensorProto.BOOL, "again": TensorProto.BOOL}

    def info(name: str) -> ValueInfoProto:
        return helper.make_tensor_value_info(name, scalars[name], []) if name in scalars else ValueInfoProto(name=name)

    return helper.make_graph(nodes, "inner", list(map(info, inputs)), list(map(info, outputs)))


def nested(model: onnx.ModelProto, random: Random) -> onnx.ModelProto:
    """Three turns over two states that feed each other. Each runs the graph on a state, and gathers its outputs."""
    graph = model.graph
    x, nodes = graph.input[0].name, list(graph.node)
    made = {name for node in nodes for name in node.output}
    outputs = [output.name for output in graph.output if output.name in made]

    def copy_on(source: str, prefix: str) -> tuple[list[onnx.NodeProto], list[str]]:
        names = {x: source, **{name: prefix + name for name in made}}
        copies = deepcopy(nodes)
        for node in copies:
            for side in (node.input, node.output):
                side[:] = [names.get(name, name) for name in side]
        return copies, [prefix + name for name in outputs]

    turn, gathered = copy_on("first", "turn_")
    if random.random() < 0.4:
        sides = {"then_branch": copy_on("first", "then_"), "else_branch": copy_on("second", "else_")}
        branches: dict[str, Any] = {name: graph_of(inner, [], results) for name, (inner, results) in sides.items()}
        turn = [make_node("Equal", ["i", "one"], ["middle"]), make_node("If", ["middle"], gathered, **branches)]
    turn += [
        make_node("Identity", ["more"], ["again"]),
        make_node("Neg", ["second"], ["next_first"]),
        make_node("Identity", ["first"], ["next_second"]),
    ]
    body = graph_of(turn, ["i", "more", "first", "second"], ["again", "next_first", "next_second", *gathered])
    results = ["last_first", "last_second", *outputs]
    del graph.node[:], graph.output[:]
    graph.node.append(make_node("Abs", [x], ["magnitude"]))
    graph.node.append(make_node("Loop", ["three", "", x, "magnitude"], results, body=body))
    graph.output.extend(ValueInfoProto(name=name) for name in results)
    graph.initializer.extend(
        numpy_helper.from_array(np.array(n, np.int64), name) for name, n in (("one", 1), ("three", 3))
    )
    return model
