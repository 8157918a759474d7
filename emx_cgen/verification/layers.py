"""Comparing a model layer by layer, each on the reference's own inputs, so that none inherits another's noise."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper

from emx_cgen.comparing.ulp import is_float
from emx_cgen.frontend.ordering import nodes_behind
from emx_cgen.protos import names_read, node_label, node_name, weight_names
from emx_cgen.verification import operators
from emx_cgen.verification.judgement import Finding, Judge
from emx_cgen.verification.references import Values
from emx_cgen.verification.rounding import Interpreter, Nudger, drawn_names, varying_names

RESULT = " (result)"  # ends the name of a tensor that is cut, on its writer's side

Builder = Callable[[onnx.ModelProto], Callable[[list[Any]], list[Any]]]  # compiles a model, and gives what runs its C


@dataclass(frozen=True)
class NodeGroup:
    """The nodes from the nearest cuts to one tensor. Its writer comes last."""

    nodes: list[onnx.NodeProto]

    @property
    def name(self) -> str:
        return node_name(self.nodes[-1])

    def __str__(self) -> str:
        others = [node for node in self.nodes[:-1] if operators.rounds(node)][-3:]
        return node_label(self.nodes[-1]) + f", together with {', '.join(map(node_label, others))}" * bool(others)


class Layers:
    """The reference's values of every tensor in some calls, whose shapes must agree."""

    def __init__(self, interpreter: Interpreter, feeds: Sequence[Values], most_runs: int) -> None:
        self.interpreter, self.most_runs, self._graph = interpreter, most_runs, interpreter.model.graph
        calls = [(fed, interpreter.exact(fed)) for fed in feeds]
        shapes = [[getattr(x, "shape", None) for x in values.values()] for _, values in calls]
        self.calls = [call for call, own in zip(calls, shapes) if own == shapes[0]]
        self.values = calls[0][1]
        self.drawn, varying = drawn_names(interpreter.model), varying_names(interpreter.model)
        self._outputs = {info.name for info in self._graph.output}
        read = self._outputs.union(*map(names_read, self._graph.node))
        results = (name for node in self._graph.node if node.op_type != "Constant" for name in node.output)
        self.tensors = [name for name in results if name in read and isinstance(self.values.get(name), np.ndarray)]
        self._varying = [name for name in self.tensors if name in varying and self.values[name].size]
        self.drawn &= set(self.tensors)

    def has_silent_channel(self) -> bool:
        """Whether a rectifier gives some channel one value in all these calls."""
        names = {node.output[0] for node in self._graph.node if operators.rectifies(node)}.intersection(self._varying)
        for name in names:
            x = np.stack([values[name] for _, values in self.calls])
            for axis in range(1, x.ndim):
                channels = np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)
                if (channels == channels[:, :1]).all(axis=1).any():
                    return True
        return False

    def _is_data(self, name: str) -> bool:
        """Wide integers may be shapes and indices, which the compiler must see computed."""
        dtype = self.values[name].dtype
        return bool(is_float(dtype) or ("int" in dtype.name and dtype.itemsize <= 2))

    @cached_property
    def at_quantizers(self) -> Cut:
        """Keeps together what the compiler turns into one integer kernel. With no quantiser, each node is a layer."""
        cuts: set[str] = set()
        for node in filter(operators.quantizes, self._graph.node):
            # A node that gives floats has quantised its operands.
            gives_floats = is_float(getattr(self.values.get(node.output[0]), "dtype", np.dtype(bool)))
            cuts.update(node.output, names_read(node) if gives_floats else ())
        if not cuts:
            return self.at_each(self._graph.node)
        exposed = [name for name in self._varying if name in cuts or name in self._outputs]
        return Cut(self, exposed, {name for name in exposed if name in cuts and self._is_data(name)} | self.drawn)

    def at_each(self, nodes: Sequence[onnx.NodeProto]) -> Cut:
        written = {name for node in nodes for name in node.output}
        exposed = [
            name for name in self._varying if name in written or (name in self._outputs and nodes is self._graph.node)
        ]
        return Cut(self, exposed, set(filter(self._is_data, self._varying)) | self.drawn)

    def uncut(self) -> Cut:
        """Shows every tensor, with the error that it inherits."""
        return Cut(self, self.tensors, self.drawn)


class Cut:
    """A model that gives the `exposed` tensors, and takes the reference's values of the `given` ones as inputs."""

    def __init__(self, layers: Layers, exposed: Sequence[str], given: Collection[str]) -> None:
        interpreter, calls = layers.interpreter, layers.calls
        self._model, self._given = interpreter.model, given
        self.exposed = [name for name in exposed if name not in layers.drawn]
        self._values = [values for _, values in calls]
        self.wanted = [{name: values[name] for name in self.exposed} for values in self._values]

        def nudged(run: int) -> list[Values]:
            nudge = Nudger(run)
            return [interpreter.nudged(fed, nudge, {name: values[name] for name in given}) for fed, values in calls]

        self._judge = Judge(self.wanted, lambda: self.wanted, nudged, lambda: interpreter.steps, layers.most_runs)

    def layer_of(self, *names: str) -> NodeGroup:
        nodes = self._model.graph.node
        return NodeGroup(nodes_behind(list(names), nodes, set(self._given) - set(names)))

    def run(self, build: Builder) -> list[Values]:
        model, source, first = onnx.ModelProto(), self._model.graph, self._values[0]
        for field in ("opset_import", "functions"):
            getattr(model, field).extend(getattr(self._model, field))
        model.ir_version, graph = max(self._model.ir_version, 4), model.graph
        graph.node.extend(self.layer_of(*self.exposed).nodes)
        for node in graph.node:
            node.output[:] = [name + RESULT if name in self._given else name for name in node.output]
        read = dict.fromkeys(name for node in graph.node for name in names_read(node))
        graph.initializer.extend(weight for weight in source.initializer if weight.name in read)
        graph.sparse_initializer.extend(source.sparse_initializer)
        declared = {info.name: info for info in source.input if info.name not in weight_names(source)}
        for name in (name for name in read if name in self._given or name in declared):
            is_tensor = name not in declared or declared[name].type.HasField("tensor_type")
            graph.input.append(_declared(name, first[name]) if is_tensor else declared[name])
        graph.output.extend(onnx.ValueInfoProto(name=name + RESULT * (name in self._given)) for name in self.exposed)
        run = build(model)
        return [dict(zip(self.exposed, run([values[info.name] for info in graph.input]))) for values in self._values]

    def judge(self, got: list[Values]) -> Finding:
        return self._judge(got)


def _declared(name: str, value: np.ndarray[Any, Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
