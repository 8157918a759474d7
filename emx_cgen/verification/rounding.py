"""The reference, run one node at a time: once as exactly as it can be, and then with other last bits.

The difference between the two is how far rounding alone moves each value. The C has no part in it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.inliner import inline_local_functions

from emx_cgen.comparing.ulp import epsilon
from emx_cgen.errors import NoReferenceError
from emx_cgen.ir.dtypes import Array
from emx_cgen.protos import all_graphs, all_nodes, canonical_domain, fed_inputs, given_names, names_read, node_label
from emx_cgen.verification import operators
from emx_cgen.verification.bodies import run_control
from emx_cgen.verification.references import Run, Values, first_line, references

# How many epsilons each element moves at most, and how many more all of a tensor's share, which no sum averages out.
# Sums of 16-bit floats are kept in float32, so they gather less. Narrower floats are codes, and only tip.
_NUDGES = {"float64": (16, 16), "float32": (16, 16), "float16": (1, 0), "bfloat16": (1, 0)}
_LARGE = 4096  # elements of a constant; a larger one becomes the runtime's own weight, and is not nudged
_CORRECTLY_ROUNDED = {"Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal", "QuantizeLinear", "DequantizeLinear"}
_NARROW = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))


class Nudger:
    """Moves values by their last bits. Runs come in pairs with opposite moves, so that whatever can tip does."""

    def __init__(self, run: int) -> None:
        self._random, self._sign = np.random.default_rng(run // 2), -1 if run % 2 else 1

    def _draw(self, shape: tuple[int, ...]) -> Array:
        return self._sign * (2 * self._random.random(shape, np.float32) - 1)

    def __call__(self, value: Any, spares_counts: bool = True) -> Any:
        """Small whole numbers stay, since masks, counts and indices are among them."""
        if not isinstance(value, np.ndarray) or value.dtype.name not in _NUDGES:
            return value
        (own, shared), step = _NUDGES[value.dtype.name], epsilon(value.dtype)
        wide = value.astype(np.float32) if value.dtype in _NARROW else value
        with np.errstate(all="ignore"):
            moved = (wide + wide * (step * (own * self._draw(value.shape) + shared * self._draw(())))).astype(
                value.dtype
            )
            stays = ~np.isfinite(moved) | (spares_counts & (wide == np.rint(wide)) & (np.abs(wide) < 1 / (16 * step)))
        return np.where(stays, value, moved)

    def as_difference(self, value: Array) -> Array:
        """Moves each element by a few last bits of 1, in the type that it is computed in."""
        if value.dtype.name not in _NUDGES:
            return value
        step = epsilon(np.dtype(np.float32) if value.dtype in _NARROW else value.dtype)
        return np.asarray(value + 4 * step * self._draw(value.shape), value.dtype)

    def as_int8(self, value: Array, block: int) -> Array:
        """Moves each element as far as rounding it to int8 could, with a scale for each block of the last axis."""
        largest = np.maximum.reduceat(np.abs(value), np.arange(0, value.shape[-1], block), axis=-1)
        half_step = np.repeat(largest, block, axis=-1)[..., : value.shape[-1]] / 254
        return np.asarray(value + half_step * self._draw(value.shape), value.dtype)


class Interpreter:
    """Runs the nodes of a model in its reference form, each in a session of the runtime.

    With a `body`, it runs that graph of the model instead, within the scope of the `outer` interpreter.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        runtime: str,
        body: onnx.GraphProto | None = None,
        outer: Interpreter | None = None,
    ) -> None:
        self.model, self._runtime, self._graph = model, runtime, model.graph if body is None else body
        graph = self._graph
        self.steps: dict[str, float] = {}  # between neighbouring values of each quantised tensor; `exact` finds them
        self._sessions: dict[tuple[Any, ...], Run | None] = {}
        self._bodies: dict[tuple[str, str], Interpreter] = {}
        self._functions = {(function.domain, function.name) for function in model.functions}
        # A function may use a domain that the model does not import. IR version 2 imported none.
        opsets = [*(entry for function in model.functions for entry in function.opset_import), *model.opset_import]
        versions = {"": 13 if opsets else 1} | {canonical_domain(entry.domain): entry.version for entry in opsets}
        self._opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
        own = given_names(graph)
        self._types: dict[str, onnx.TypeProto] = (outer._types if outer else {}) | {x.name: x.type for x in graph.input}
        self._constants: Values = {name: x for name, x in outer._constants.items() if name not in own} if outer else {}
        self._constants |= {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
        self._nodes: list[tuple[onnx.NodeProto, list[str]]] = []
        self._rounded = {name for node in graph.node if operators.rounds(node) for name in node.output}
        for node in graph.node:
            names = list(dict.fromkeys(names_read(node)))
            is_steady = not operators.rounds(node) or node.op_type == "DequantizeLinear"
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                self._constants[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            elif is_steady and all(name in self._constants for name in names):
                self._constants |= self._call(node, {name: self._constants[name] for name in names})
            else:
                self._nodes.append((node, names))
        self._rounded -= self._constants.keys()

    def exact(self, feeds: Mapping[str, Any], given: Mapping[str, Any] | None = None) -> Values:
        """Every value, with each node computed in a wider type where the runtime can, and then rounded once.

        Where a tensor is `given`, its readers get that in place of what was computed.
        """
        return self._run(feeds, given or {}, None)

    def nudged(self, feeds: Mapping[str, Any], nudge: Nudger, given: Mapping[str, Any] | None = None) -> Values:
        """Every value, by the runtime with all its errors, and with other last bits wherever something rounds."""
        return self._run(feeds, given or {}, nudge)

    def _run(self, feeds: Mapping[str, Any], given: Mapping[str, Any], nudge: Nudger | None) -> Values:
        values = {**self._constants, **feeds}
        for node, names in self._nodes:
            operands = {name: given.get(name, values.get(name)) for name in names}
            if (inner := self._through_body(node, operands, nudge)) is not None:
                values |= {name: value for name, value in zip(node.output, inner) if name}
            elif nudge:
                values |= self._nudged_results(node, operands, given, nudge)
            else:
                results = self._call(node, operands)
                self._note_steps(node, operands, results)
                values |= self._widened_results(node, operands, results)
        return values

    def _through_body(self, node: onnx.NodeProto, operands: Values, nudge: Nudger | None) -> list[Any] | None:
        def run_body(attribute: str, inputs: list[Any]) -> list[Any]:
            if (key := (next(filter(None, node.output), ""), attribute)) not in self._bodies:
                body = next(a.g for a in node.attribute if a.name == attribute) if attribute else self._inlined(node)
                self._bodies[key] = Interpreter(self.model, self._runtime, body, self)
            interpreter = self._bodies[key]
            graph = interpreter._graph
            values = interpreter._run(operands | {info.name: x for info, x in zip(graph.input, inputs)}, {}, nudge)
            return [values[info.name] for info in graph.output]

        if (node.domain, node.op_type) in self._functions:
            outputs = iter(run_body("", []))
            return [next(outputs) if name else None for name in node.output]
        return run_control(node, [operands.get(name) for name in node.input], run_body)

    def _nudged_results(self, node: onnx.NodeProto, operands: Values, given: Iterable[str], nudge: Nudger) -> Values:
        for position, name in enumerate(operators.measured_operands(node)):
            if not position and (block := operators.int8_block(node)):
                operands[name] = nudge.as_int8(operands[name], block)
            elif name and not self._is_weight(name) and (name in given or name not in self._rounded):
                operands[name] = nudge(operands[name], spares_counts=not operators.sums_products(node))
        results = self._call(node, operands)
        if operators.cancels_inside(node):
            results = {name: nudge.as_difference(value) for name, value in results.items()}
        return {name: nudge(value) for name, value in results.items()} if operators.rounds(node) else results

    def _widened_results(self, node: onnx.NodeProto, operands: Values, results: Values) -> Values:
        if not operators.rounds(node) or node.op_type in _CORRECTLY_ROUNDED or operators.draws(node):
            return results
        floats = {name: x for name, x in operands.items() if isinstance(x, np.ndarray) and x.dtype.name in _NUDGES}
        # Weights in float64 would double the memory, and the runtimes sum their products well.
        for wide in (np.float32,) if any(map(self._is_weight, floats)) else (np.float64, np.float32):
            if all(x.itemsize >= np.dtype(wide).itemsize for x in floats.values()):
                continue
            with contextlib.suppress(NoReferenceError), np.errstate(all="ignore"):
                better = self._call(node, operands | {name: x.astype(wide) for name, x in floats.items()}, alone=True)
                if all(isinstance(y, np.ndarray) and y.shape == better[name].shape for name, y in results.items()):
                    return {name: better[name].astype(y.dtype) for name, y in results.items()}
        return results

    def _note_steps(self, node: onnx.NodeProto, operands: Values, results: Values) -> None:
        name, first = next(iter(results.items()), ("", None))
        if not isinstance(first, np.ndarray):
            return
        if operators.quantizes(node) and "int" in first.dtype.name:
            self.steps[name] = 1
        elif node.op_type == "DequantizeLinear":
            self.steps[name] = self.steps.get(node.input[0], 0) * float(abs(operands[node.input[1]]).max(initial=0))
        elif node.op_type in operators.COPIES:
            sources = node.input if node.op_type == "Concat" else node.input[:1]
            self.steps |= dict.fromkeys(results, min(self.steps.get(source, 0) for source in sources))

    def _is_weight(self, name: str) -> bool:
        return isinstance(value := self._constants.get(name), np.ndarray) and value.size > _LARGE

    def _call(self, node: onnx.NodeProto, operands: Values, alone: bool = False) -> Values:
        """The node's results. Unless the runtime is to do it `alone`, onnx-reference stands in where it fails."""
        key = (next(filter(None, node.output), ""), *(getattr(x, "dtype", None) for x in operands.values()))
        if run := self._sessions.get(key):
            try:
                return run(operands)
            except Exception as error:  # each runtime has many ways to refuse
                raise NoReferenceError(f"{node_label(node)} fails: {first_line(error)}") from error
        problems: list[str] = []
        if key not in self._sessions or not alone:
            self._sessions[key] = None
            for runtime, run in references(self._model_of(node, operands), self._runtime, problems):
                if alone and runtime != self._runtime:
                    break
                try:
                    results = run(operands)
                except Exception as error:
                    problems.append(first_line(error))
                else:
                    self._sessions[key] = run
                    return results
        raise NoReferenceError(f"{node_label(node)} does not run by itself: {'; '.join(problems)}")

    def _inlined(self, node: onnx.NodeProto) -> onnx.GraphProto:
        try:
            model = inline_local_functions(self._alone(node))
        except Exception as error:  # onnx has no error type for this
            raise NoReferenceError(f"{node_label(node)} cannot be inlined: {first_line(error)}") from error
        if any((inner.domain, inner.op_type) in self._functions for inner in model.graph.node):
            raise NoReferenceError(f"{node_label(node)} cannot be inlined, as its function has another opset")
        return model.graph

    def _alone(self, node: onnx.NodeProto) -> onnx.ModelProto:
        """A model of that one node, whose inputs are still to be declared."""
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        model = helper.make_model(helper.make_graph([node], "node", [], outputs), opset_imports=[])
        model.ir_version = max(self.model.ir_version, 4)  # before that, every weight had to be an input
        model.opset_import.extend(self._opsets)
        model.functions.extend(self.model.functions)
        return model

    def _model_of(self, node: onnx.NodeProto, operands: Values) -> onnx.ModelProto:
        inputs = [helper.make_value_info(name, self._type_of(name, value)) for name, value in operands.items()]
        model = self._alone(node)
        model.graph.input.extend(inputs)
        with contextlib.suppress(onnx.shape_inference.InferenceError):  # the runtime infers types too
            model = onnx.shape_inference.infer_shapes(model)
        for info in model.graph.output:
            self._types[info.name] = onnx.TypeProto.FromString(info.type.SerializeToString())
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
        del model.graph.input[:]
        model.graph.input.extend(info for info in inputs if not self._is_weight(info.name))
        weights = (name for name in operands if self._is_weight(name))
        model.graph.initializer.extend(numpy_helper.from_array(operands[name], name) for name in weights)
        return model

    def _type_of(self, name: str, value: Any) -> onnx.TypeProto:
        known = self._types.get(name, onnx.TypeProto())
        if known.WhichOneof("value") not in (None, "tensor_type"):
            return known
        if isinstance(value, list) and value:
            return helper.make_sequence_type_proto(self._type_of("", value[0]))
        if not isinstance(value, np.ndarray):
            raise NoReferenceError(f"the type of {name!r} is not known")
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)


def varying_names(model: onnx.ModelProto, sources: Iterable[str] | None = None) -> set[str]:
    """The values that depend on the elements of the sources, and not only on their shapes.

    The default sources are the inputs and the random numbers.
    """
    if sources is None:
        sources = [*(info.name for info in fed_inputs(model)), *drawn_names(model)]
    names = set(sources)
    for node in model.graph.node:
        if node.op_type not in ("Shape", "Size") and not names.isdisjoint(names_read(node)):
            names.update(node.output)
    return names - {""}


def drawn_names(model: onnx.ModelProto) -> set[str]:
    """The results of the top-level nodes that draw random numbers."""
    graphs = list(all_graphs(model.graph))
    constants = [(n.output[0], a.t) for g in graphs for n in g.node if n.op_type == "Constant" for a in n.attribute]
    constants += [(weight.name, weight) for graph in graphs for weight in graph.initializer]
    false = {
        name for name, x in constants if x.data_type == onnx.TensorProto.BOOL and not numpy_helper.to_array(x).any()
    }
    drawing = {function.name for function in model.functions if any(map(operators.draws, function.node))}
    return {
        name
        for node in model.graph.node
        if operators.draws(node, false) or any(inner.op_type in drawing for inner in all_nodes([node]))
        for name in filter(None, node.output)
    }
