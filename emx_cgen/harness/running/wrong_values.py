"""The reason for a wrong result: which node gave it, with which attributes, and how far off it is."""

import re

import onnx

from emx_cgen.comparing.compare import Comparison
from emx_cgen.harness.records.entries import WRONG_VALUES
from emx_cgen.harness.suites.describe import signature

_RANDOM_OPERATORS = ("Bernoulli", "Multinomial", "Random")  # how their names start


def reason(model: onnx.ModelProto, output: str, comparison: Comparison) -> str:
    """`comparison` is the one that failed, of the graph's output called `output`."""
    if comparison.description == comparison.cause:  # a shape, a type or a length
        return comparison.cause
    node = next((signature(node) for node in model.graph.node if output in node.output), "the graph")
    if any(node.op_type.startswith(_RANDOM_OPERATORS) for node in _nodes(model)):  # figures would never repeat
        return f"{WRONG_VALUES} from {node}; the specification does not define the random stream"
    distance = f"; off by up to {comparison.max_abs_error:.2g}" if comparison.max_abs_error else ""
    return f"{WRONG_VALUES} from {node}: {_rounded(comparison.description)}{distance}"


def _nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [*model.graph.node, *(node for function in model.functions for node in function.node)]


def _rounded(description: str) -> str:
    """Drops the last digits of the numbers, which differ between machines, unless got and want differ in no others."""
    text = re.sub(r", \d+ ULP", "", description)
    numbers = re.findall(decimal := r"-?\d+\.\d+(?:e[+-]\d+)?", text)
    if len({f"{float(number):.4g}" for number in numbers}) < len(set(numbers)):
        return text
    return re.sub(decimal, lambda number: f"{float(number[0]):.4g}", text)
