"""Growing a random graph a node at a time. onnxruntime runs each candidate, so the rules need no shape inference."""

import numpy as np
from fuzz_campaign import reference
from onnx import helper
from support import make_model

OPSET = 23
MOST_ELEMENTS = 60_000
LARGEST = 1e6
WIDTHS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 70)  # around the kernels' tile sizes


class Unfit(Exception):
    """The rule does not apply to the value that it was given."""


def need(condition):
    if not condition:
        raise Unfit


class Graph:
    def __init__(self, random):
        self.random = random
        self.numbers = np.random.default_rng(random.randint(0, 2**16))
        self.nodes, self.inputs, self.weights, self.dims, self.values = [], {}, {}, {}, {}
        self.outputs = []
        self.slack = 0.0  # one step of a last quantisation, whose rounding may go either way

    def chance(self, probability=0.5):
        return self.random.randint(0, 99) >= 100 * (1 - probability)

    def pick(self, *choices):
        return self.random.choice(choices)

    def ints(self, count, least, most):
        return [self.random.randint(least, most) for _ in range(count)]

    def data(self, shape, spread=2):
        """Eighths, whose sums and products are exact in any order."""
        return (self.numbers.integers(-8 * spread, 8 * spread + 1, shape) / 8).astype(np.float32)

    def operand(self, value, dtype=None, run_time=0.0):
        name = f"v{len(self.values)}"
        self.values[name] = np.asarray(value, dtype)
        (self.inputs if run_time and self.chance(run_time) else self.weights)[name] = self.values[name]
        return name

    def weight(self, *shape):
        return self.operand(self.data(shape, 1), run_time=0.15)

    def list_of(self, numbers, run_time=0.0):
        return self.operand(numbers, np.int64, run_time)

    def shape(self, name):
        return self.values[name].shape

    def rank(self, name):
        return self.values[name].ndim

    def axis(self, name):
        need(self.rank(name) > 0)
        return self.random.randint(-self.rank(name), self.rank(name) - 1)

    def axes(self, name):
        need(self.rank(name) > 0)
        chosen = self.random.sample(range(self.rank(name)), self.random.randint(1, self.rank(name)))
        return [axis - self.rank(name) * self.chance(0.3) for axis in chosen]

    def is_exact(self, name):
        """Whether no rounding can have happened yet, so that a step function may follow."""
        scaled = self.values[name].astype(np.float64) * 2**9
        return np.array_equal(scaled, np.rint(scaled)) and np.all(np.abs(scaled) < 2**20) and np.unique(scaled).size > 3

    def add(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.values) + k}" for k in range(outputs)]
        node = helper.make_node(op_type, inputs, names, **attributes)
        operands = {name: self.values[name] for name in inputs if name}
        results = reference(make_model([node], operands, names, opset=OPSET), operands, LARGEST)
        need(results is not None and all(0 < result.size <= MOST_ELEMENTS for result in results))
        self.nodes.append(node)
        self.values.update(zip(names, results))
        self.outputs += names[1:]
        return names[0]

    def model(self):
        used = {name for node in self.nodes for name in node.input}
        weights = {name: value for name, value in self.weights.items() if name in used}
        return make_model(self.nodes, self.inputs, dict.fromkeys(self.outputs), weights, OPSET, self.dims)

    def feeds(self):
        """The inputs that the graph grew on, and others of other sizes if some extents are dynamic."""
        yield self.inputs
        for name, dims in self.dims.items():
            shape = [
                max(n + self.pick(-2, -1, 1, 3), 1) if isinstance(d, str) else n for d, n in zip(dims, self.shape(name))
            ]
            yield {**self.inputs, name: self.data(shape)}


def grow(random, rules, most_steps=5):
    graph = Graph(random)
    rank = graph.pick(4, 3, 2, 4, 4, 3, 1, 5)
    shape = graph.ints(1, 1, 3) + graph.ints(rank - 1, 1, 5 if rank == 5 else 11)
    shape[graph.pick(1, 1, -1) % rank] = graph.pick(*WIDTHS)
    live = [graph.operand(graph.data(shape), run_time=1)]
    if graph.chance(0.4):
        graph.dims[live[0]] = [
            f"d{axis}" if graph.chance(0.2 if axis == 1 else 0.6) else n for axis, n in enumerate(shape)
        ]
    steps = random.randint(1, most_steps)
    for _ in range(8 * steps):
        if len(live) > steps or graph.slack:
            break
        nodes, outputs = len(graph.nodes), len(graph.outputs)
        try:
            result = graph.pick(*rules)(graph, graph.pick(*live) if graph.chance(0.15) else live[-1])
        except Unfit:
            del graph.nodes[nodes:], graph.outputs[outputs:]
            continue
        live.append(result)
    read = {name for node in graph.nodes for name in node.input}
    graph.outputs += [name for name in live if name not in read or (name != live[0] and graph.chance(0.1))]
    return graph
