"""Growing a random graph a node at a time. A witness runs each candidate, so the rules need no shape inference."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import helper

from emx_cgen.comparing.compare import Tolerance
from emx_cgen.comparing.engines import OnnxRuntime, Reference
from emx_cgen.harness.derived.witnesses import RUNTIME
from emx_cgen.harness.findings.drawing.models import make_model
from emx_cgen.harness.findings.examples import Example, Feed, Margin
from emx_cgen.harness.suites.cells import Cell, cell_of
from emx_cgen.protos import all_nodes

OPSETS = (23, 23, 21, 19)
MOST_ELEMENTS = 60_000
LARGEST = 1e6
WIDTHS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 70)  # around the kernels' tile sizes


Pair = tuple[str, str]  # an operator, and one that reads its result
Rule = Callable[["Graph", str], str]


@dataclass
class Guide:
    """What steers the drawing."""

    witness: str = RUNTIME
    lacking: frozenset[Cell] = frozenset()  # what the backend is recorded not to support
    feeds_shapes: bool = True  # whether it takes shapes, axes and pads at run time
    joined: set[Pair] = field(default_factory=set)  # by earlier graphs


@dataclass
class Drawn:
    example: Example
    margin: Margin
    largest: float = np.inf  # of the results that are worth comparing
    may_refuse: str = ""  # a message with this in it reports a limit, and no fault

    @staticmethod
    def of(
        model: onnx.ModelProto, feeds: Sequence[Feed], rtol: float = 0, atol: float = 0, noise: float = 0, **rest: Any
    ) -> "Drawn":
        return Drawn(Example(model, feeds), Margin(Tolerance(rtol, float(atol)), noise), **rest)


@np.errstate(all="ignore")
def results_of(witness: str, example: Example, largest: float) -> list[list[Any] | None]:
    """For each feed. None stands where the witness refuses, or where its numbers are too wild to compare."""
    results: list[list[Any] | None] = [None] * len(example.feeds)
    with suppress(Exception):  # the errors of engines share no narrower base
        engine = OnnxRuntime(example.model, optimize=False) if witness == RUNTIME else Reference(example.model)
        for index, inputs in enumerate(example.inputs):
            with suppress(Exception):
                outputs = list(map(np.asarray, engine.run(inputs)))
                if largest == np.inf or all(np.all(np.abs(output.astype(np.float64)) < largest) for output in outputs):
                    results[index] = outputs
    return results


def pairs_in(nodes: Iterable[onnx.NodeProto]) -> set[Pair]:
    every = list(all_nodes(nodes))
    makers = {name: node.op_type for node in every for name in node.output if name}
    return {(makers[name], node.op_type) for node in every for name in node.input if name in makers}


class Unfit(Exception):
    """The rule does not apply to the value that it was given."""


def need(condition: object) -> None:
    if not condition:
        raise Unfit


class Graph:
    def __init__(self, random: Random, guide: Guide) -> None:
        self.random, self.guide, self.opset = random, guide, random.choice(OPSETS)
        self.numbers = np.random.default_rng(random.randint(0, 2**16))
        self.nodes: list[onnx.NodeProto] = []
        self.values: dict[str, Any] = {}
        self.inputs: dict[str, Any] = {}
        self.weights: dict[str, Any] = {}
        self.dims: dict[str, list[int | str]] = {}
        self.outputs: list[str] = []
        self.wants_new_reader = ""  # a value whose next reader must make a pair that no earlier graph had
        self.slack = 0.0  # one step of a last quantisation, whose rounding may go either way

    def chance(self, probability: float = 0.5) -> bool:
        return self.random.randint(0, 99) >= 100 * (1 - probability)

    def pick(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def ints(self, count: int, least: int, most: int) -> list[int]:
        return [self.random.randint(least, most) for _ in range(count)]

    def data(self, shape: int | Sequence[int], spread: int = 2) -> Any:
        """Eighths, whose sums and products are exact in any order."""
        return (self.numbers.integers(-8 * spread, 8 * spread + 1, shape) / 8).astype(np.float32)

    def operand(self, value: Any, dtype: Any = None, run_time: float = 0.0) -> str:
        name = f"v{len(self.values)}"
        self.values[name] = np.asarray(value, dtype)
        (self.inputs if run_time and self.chance(run_time) else self.weights)[name] = self.values[name]
        return name

    def weight(self, *shape: int) -> str:
        return self.operand(self.data(shape, 1), run_time=0.15)

    def list_of(self, numbers: Any, run_time: float = 0.0) -> str:
        return self.operand(numbers, np.int64, run_time * self.guide.feeds_shapes)

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.values[name].shape)

    def rank(self, name: str) -> int:
        return len(self.shape(name))

    def axis(self, name: str) -> int:
        need(self.rank(name) > 0)
        return self.random.randint(-self.rank(name), self.rank(name) - 1)

    def axes(self, name: str) -> list[int]:
        need(self.rank(name) > 0)
        chosen = self.random.sample(range(self.rank(name)), self.random.randint(1, self.rank(name)))
        return [axis - self.rank(name) * self.chance(0.3) for axis in chosen]

    def is_exact(self, name: str) -> bool:
        """Whether no rounding can have happened yet, so that a step function may follow."""
        scaled = self.values[name].astype(np.float64) * 2**9
        is_whole = np.array_equal(scaled, np.rint(scaled)) and np.all(np.abs(scaled) < 2**20)
        return bool(is_whole and np.unique(scaled).size > 3)

    def add(self, op_type: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        names = [f"v{len(self.values) + k}" for k in range(outputs)]
        node = helper.make_node(op_type, inputs, names, **attributes)
        operands = {name: self.values[name] for name in inputs if name}
        if self.wants_new_reader in operands:
            maker = next((other.op_type for other in self.nodes if self.wants_new_reader in other.output), "")
            need((maker, op_type) not in self.guide.joined)
            self.wants_new_reader = ""
        alone = Example(make_model([node], operands, names, {}, self.opset), [operands])
        results = results_of(self.guide.witness, alone, LARGEST)[0] or []
        need(results and all(0 < result.size <= MOST_ELEMENTS for result in results))
        ports = operands | dict(zip(names, results))
        codes = {name: helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in ports.items()}
        need(cell_of(node, {"": self.opset}, codes) not in self.guide.lacking)
        self.nodes.append(node)
        self.values.update(zip(names, results))
        self.outputs += names[1:]
        return names[0]

    def model(self) -> onnx.ModelProto:
        used = {name for node in self.nodes for name in node.input}
        weights = {name: value for name, value in self.weights.items() if name in used}
        inputs = {name: value for name, value in self.inputs.items() if name in used or not self.nodes}
        return make_model(self.nodes, inputs, dict.fromkeys(self.outputs), weights, self.opset, self.dims)

    def feeds(self) -> Iterator[Feed]:
        """The inputs that the graph grew on, and others of other sizes if some extents are dynamic."""
        yield self.inputs
        for name, dims in self.dims.items():
            shape = [
                max(n + self.pick(-2, -1, 1, 3), 1) if isinstance(d, str) else n for d, n in zip(dims, self.shape(name))
            ]
            yield {**self.inputs, name: self.data(shape)}


def grow(random: Random, guide: Guide, rules: Sequence[Rule], most_steps: int = 5) -> Graph:
    graph = Graph(random, guide)
    rank = graph.pick(4, 3, 2, 4, 4, 3, 1, 5)
    shape = graph.ints(1, 1, 3) + graph.ints(rank - 1, 1, 5 if rank == 5 else 11)
    shape[graph.pick(1, 1, -1) % rank] = graph.pick(*WIDTHS)
    live = [graph.operand(graph.data(shape), run_time=1)]
    if graph.chance(0.4):
        graph.dims[live[0]] = [
            f"d{axis}" if graph.chance(0.2 if axis == 1 else 0.6) else n for axis, n in enumerate(shape)
        ]
    steps = random.randint(1, most_steps)
    for _ in range(24 * steps):
        if len(live) > steps or graph.slack:
            break
        nodes, outputs = len(graph.nodes), len(graph.outputs)
        value = graph.pick(*live) if graph.chance(0.15) else live[-1]
        graph.wants_new_reader = value if graph.chance(0.8) else ""
        try:
            result = graph.pick(*rules)(graph, value)
        except Unfit:
            del graph.nodes[nodes:], graph.outputs[outputs:]
            graph.slack = 0.0
            continue
        live.append(result)
    read = {name for node in graph.nodes for name in node.input}
    graph.outputs += [name for name in live if name not in read or (name != live[0] and graph.chance(0.1))]
    return graph
