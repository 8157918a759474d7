"""Random float graphs: flat, or inside an If or a Loop, where the passes work under other rules."""

from copy import deepcopy

import numpy as np
from fuzz_campaign import Case
from fuzz_graphs import LARGEST, grow
from fuzz_rules import RULES
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.helper import make_node


def float_graph(chance):
    graph = grow(chance, RULES)
    model = nested(graph.model(), chance) if graph.nodes and graph.chance(0.25) else graph.model()
    peak = max(np.abs(value).max(initial=1) for value in graph.values.values() if value.dtype == np.float32)
    return Case(model, list(graph.feeds()), rtol=1e-3, atol=1e-4 * peak + graph.slack, largest=LARGEST)


def graph_of(nodes, inputs, outputs):
    scalars = {"i": TensorProto.INT64, "more": TensorProto.BOOL, "again": TensorProto.BOOL}

    def info(name):
        return helper.make_tensor_value_info(name, scalars[name], []) if name in scalars else ValueInfoProto(name=name)

    return helper.make_graph(nodes, "inner", list(map(info, inputs)), list(map(info, outputs)))


def nested(model, random):
    """Three turns over two states that feed each other. Each runs the graph on a state, and gathers its outputs."""
    graph = model.graph
    x, nodes = graph.input[0].name, list(graph.node)
    made = {name for node in nodes for name in node.output}
    outputs = [output.name for output in graph.output if output.name in made]

    def copy_on(source, prefix):
        names = {x: source, **{name: prefix + name for name in made}}
        copies = deepcopy(nodes)
        for node in copies:
            for side in (node.input, node.output):
                side[:] = [names.get(name, name) for name in side]
        return copies, [prefix + name for name in outputs]

    turn, gathered = copy_on("first", "turn_")
    if random.random() < 0.4:
        sides = {"then_branch": copy_on("first", "then_"), "else_branch": copy_on("second", "else_")}
        branches = {name: graph_of(inner, [], results) for name, (inner, results) in sides.items()}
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
    graph.initializer.extend(numpy_helper.from_array(np.int64(n), name) for name, n in (("one", 1), ("three", 3)))
    return model
