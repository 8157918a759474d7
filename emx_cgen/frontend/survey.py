"""Importing a model past its failures, to list them all."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from emx_cgen.errors import CompileError, ExplainedError
from emx_cgen.frontend.axis_hints import MisleadingNamesError
from emx_cgen.frontend.importer import Importer, Scope, default_room, settled
from emx_cgen.frontend.loading import Model
from emx_cgen.ir import dtype_from_onnx
from emx_cgen.ir.tensor import dense_tensor
from emx_cgen.options import Options
from emx_cgen.protos import all_nodes, dim_name, is_dynamic, names_read, node_name

_UNKNOWN = object()  # the result of a failed node, where the file does not state its type and shape either


@dataclass(frozen=True)
class Obstacle:
    node: str | None  # None if it concerns the whole model
    operator: str | None
    operands: tuple[str, ...]
    cause: str
    way_out: str

    @classmethod
    def of(cls, error: Exception, node: onnx.NodeProto | None = None, operands: Sequence[Any] = ()) -> Obstacle:
        explained = error if isinstance(error, ExplainedError) else ExplainedError(str(error))
        cause, way_out = explained.cause, explained.way_out
        if node is None:
            return cls(None, None, (), cause, way_out)
        return cls(node_name(node), f"{node.domain}.{node.op_type}".lstrip("."), _shapes(operands), cause, way_out)

    @property
    def subject(self) -> str:
        operands = f" on {', '.join(self.operands)}" if self.operands else ""
        return "the model" if self.node is None else f"node {self.node!r} ({self.operator}){operands}"


@dataclass
class Survey:
    obstacles: list[Obstacle] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unchecked: int = 0  # nodes whose operands are unknown, so that only their operator and attributes were checked


def survey(model: Model, options: Options, refusal: CompileError) -> Survey:
    """Finds every obstacle in a model. Its refusal names only the first."""
    surveyor = _Surveyor(*settled(model, options))
    found = surveyor.found
    try:
        with contextlib.suppress(MisleadingNamesError):  # the names are settled as far as the model imports
            surveyor.run()
    except CompileError as error:
        found.obstacles.append(Obstacle.of(error))
        if not surveyor.operands:
            found.obstacles += surveyor.bad_operators(model.proto.graph.node, surveyor.top_scope())
    found.warnings = surveyor.graph.warnings
    if found.obstacles:
        return found
    for violation in getattr(refusal, "violations", ()):  # a profile is held against the finished graph
        name, operator = (violation.origin.name, violation.origin.op_type) if violation.origin else (None, None)
        operands = _shapes(surveyor.operands.get(name or "", ()))
        found.obstacles.append(Obstacle(name, operator, operands, violation.cause, violation.way_out))
    found.obstacles = found.obstacles or [Obstacle.of(refusal)]
    return found


def _shapes(operands: Sequence[Any]) -> tuple[str, ...]:
    return tuple("unknown" if value is _UNKNOWN else repr(value) for value in operands if value is not None)


class _Surveyor(Importer):
    def __init__(self, model: Model, options: Options) -> None:
        super().__init__(model, options, default_room(model, options))
        self.found = Survey()
        self.operands: dict[str, list[Any]] = {}  # by node name
        proto = model.proto
        with contextlib.suppress(Exception):  # without inferred shapes, fewer nodes are checked in full
            proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
        self._types = {info.name: info.type.tensor_type for info in (*proto.graph.value_info, *proto.graph.output)}
        self._in_functions: dict[int, list[Obstacle]] = {}

    def run_node(self, node: onnx.NodeProto, scope: Scope) -> None:
        operands = self.operands[node_name(node)] = [scope.values.get(name) for name in node.input]
        if scope.depth:  # a builder may try a subgraph and recover from its failure
            super().run_node(node, scope)
            return
        if any(scope.values[name] is _UNKNOWN for name in names_read(node)):
            obstacles = self.bad_operators([node], scope)
            self.found.unchecked += not obstacles
        else:
            try:
                super().run_node(node, scope)
                return
            except Exception as error:
                cause = error.__cause__ if isinstance(error.__cause__, CompileError) else error
                first = Obstacle.of(cause, node, operands)
            obstacles = self.bad_operators([node], scope)
            if not any(obstacle.cause in first.cause for obstacle in obstacles):
                obstacles.insert(0, first)
        self.found.obstacles += [obstacle for obstacle in obstacles if obstacle not in self.found.obstacles]
        scope.values.update((name, self._stand_in(name)) for name in node.output if name)

    def bad_operators(self, nodes: Sequence[onnx.NodeProto], scope: Scope) -> list[Obstacle]:
        """The obstacles in these nodes and their subgraphs that show without knowing any operand."""
        found = []
        for node in all_nodes(nodes):
            if self.externs.covers(node):
                continue
            try:
                if (function := self.local_function(node)) is None:
                    self.resolve(node, scope)
                    continue
                if id(function) not in self._in_functions:
                    self._in_functions[id(function)] = []  # it may call itself
                    self._in_functions[id(function)] = self.bad_operators(function.node, scope.inside(function))
                found += self._in_functions[id(function)]
            except CompileError as error:
                found.append(Obstacle.of(error, node, [scope.values.get(n, _UNKNOWN) for n in node.input if n]))
        return list(dict.fromkeys(found))

    def set_outputs(self, results: list[Any], scope: Scope) -> None:
        if not self.found.obstacles:
            super().set_outputs(results, scope)

    def keep_state(self, outputs: Iterable[str], scope: Scope) -> None:
        if not self.found.obstacles:
            super().keep_state(outputs, scope)

    def _stand_in(self, name: str) -> Any:
        declared = self._types.get(name)
        if declared is None or not declared.HasField("shape"):
            return _UNKNOWN
        dims = self.dims
        if any(is_dynamic(dim) and not dims.knows(dim_name(dim)) for dim in declared.shape.dim):
            return _UNKNOWN
        with contextlib.suppress(CompileError):
            return dense_tensor(dtype_from_onnx(declared.elem_type), dims.shape(name, declared.shape), name)
        return _UNKNOWN
