"""Comparing every node's result with the reference's, by making each an output of the model."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from emx_cgen.compiler import compile_model
from emx_cgen.frontend.loading import Model
from emx_cgen.harness.compare import Comparison, Criterion, Tolerance, combine, compare
from emx_cgen.harness.ulp import epsilon, is_float
from emx_cgen.ir.dtypes import Array
from emx_cgen.options import Options
from emx_cgen.protos import node_label, node_name
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.verification.references import reference_form, run_reference

_ROUNDING_EPSILONS = 100  # of the largest value in the tensor


@dataclass(frozen=True)
class NodeAccuracy:
    name: str
    operator: str
    label: str
    comparison: Comparison
    is_gross: bool  # it fails by more than another order of summation explains


def node_accuracies(
    model: Model, options: Options, build: BuildOptions, inputs: list[Any], runtime: str, criterion: Criterion
) -> list[NodeAccuracy]:
    """In running order. A node's error includes what it inherits from those before it."""
    proto = reference_form(model)
    graph = proto.graph
    declared = {info.name: onnx.ValueInfoProto(name=info.name, type=info.type) for info in graph.output}
    used = {*declared, *(name for node in graph.node for name in node.input)}

    def expose(names: list[str]) -> None:
        del graph.output[:]
        graph.output.extend(declared.get(name) or onnx.ValueInfoProto(name=name) for name in names)

    nodes = [node for node in graph.node if node.op_type != "Constant"]
    names = [name for node in nodes for name in node.output if name and name in used]
    if not names:
        return []
    expose(names)
    reference = run_reference(proto, runtime, [(inputs, "")])
    wanted = {name: value for name, value in zip(names, reference.outputs) if isinstance(value, np.ndarray)}
    expose(list(wanted))
    # Float values between the quantised layers leave a profile, and the many outputs a budget.
    compilation = compile_model(Model(proto), dataclasses.replace(options, profile=None, max_ram=None, max_flash=None))
    got = dict(zip(wanted, Executable(compilation.program, compilation.target, build).run(inputs)))
    accuracies = []
    for node in nodes:
        if pairs := {f"output {i}": (got[name], wanted[name]) for i, name in enumerate(node.output) if name in got}:
            comparison = combine(compare(*pair, criterion, name) for name, pair in pairs.items())
            is_gross = not comparison.passed and not all(_is_rounding(*pair) for pair in pairs.values())
            accuracies.append(NodeAccuracy(node_name(node), node.op_type, node_label(node), comparison, is_gross))
    return accuracies


def first_divergence(nodes: list[NodeAccuracy]) -> NodeAccuracy | None:
    """Elements near zero are many ULP off in most layers, which must not hide the node that is really wrong."""
    failing = [node for node in nodes if not node.comparison.passed]
    return min(failing, key=lambda node: not node.is_gross, default=None)


def _is_rounding(got: Any, want: Array) -> bool:
    if not is_float(want.dtype):
        return compare(got, want, Tolerance(0, 1)).passed  # lets a quantised value be one step off
    largest = np.nan_to_num(np.abs(want.astype(np.float64)), posinf=0).max(initial=0)
    return compare(got, want, Tolerance(0, _ROUNDING_EPSILONS * epsilon(want.dtype) * largest)).passed
