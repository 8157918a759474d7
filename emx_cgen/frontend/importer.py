"""Walking an ONNX graph and calling each operator's builder."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import AttributeProto, helper

from emx_cgen.errors import CompileError, InvalidModelError, UnsupportedError
from emx_cgen.frontend import functions, schemas
from emx_cgen.frontend.dims import InputDims, is_dynamic
from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.ordering import in_running_order, node_label
from emx_cgen.frontend.ports import input_port, output_port
from emx_cgen.frontend.tensors import read_sparse_tensor, read_tensor
from emx_cgen.ir import Tensor
from emx_cgen.ir.build import building, on_behalf_of
from emx_cgen.ir.graph import Graph, Origin
from emx_cgen.limits import MAX_NESTING, MAX_NODES
from emx_cgen.ops.context import Declared, NodeContext, Subgraph
from emx_cgen.ops.registry import Definition, find_definition
from emx_cgen.options import Options

_LEAST_CAPACITY = 16


def import_model(model: Model, options: Options) -> Graph:
    return _Importer(model, options).run()


@dataclass(frozen=True)
class _Scope:
    opsets: Mapping[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    declared: Mapping[str, Declared] = field(default_factory=dict)
    depth: int = 0
    origin: Origin | None = None  # inside an operator's function body, the work is still that operator's

    def nested(self, **changes: Any) -> _Scope:
        if self.depth >= MAX_NESTING:
            raise UnsupportedError(f"subgraphs and functions nest past the limit of {MAX_NESTING}, or recurse")
        return replace(self, depth=self.depth + 1, **changes)


class _Importer:
    def __init__(self, model: Model, options: Options) -> None:
        self._model, self._options = model, options
        self._graph = Graph(description=f"{model.proto.producer_name} {model.proto.producer_version}".strip())
        self._functions = {(f.domain, f.name, f.overload): f for f in model.proto.functions}
        self._positions = itertools.count()
        ports = _declarations([*model.proto.graph.input, *model.proto.graph.output], False).values()
        stated = [extent or 0 for declared in ports for extent in declared.shape]
        self._fallback_capacity = options.max_extent or max([_LEAST_CAPACITY, *stated])

    def run(self) -> Graph:
        proto, graph = self._model.proto.graph, self._graph
        declared = {**_declarations(proto.value_info, False), **_declarations(proto.output, True)}
        scope = _Scope(_opsets(self._model.proto.opset_import), declared=declared)
        with building(self._options) as graph.nodes:
            self._read_initializers(proto, scope)
            inputs = [info for info in proto.input if info.name not in scope.values]
            dims = InputDims(self._options.input_dims, inputs)
            for info in inputs:
                port, scope.values[info.name] = input_port(info, dims)
                graph.inputs.append(port)
            dims.require_all_used()
            graph.dims = dims.dims
            results = self._run_nodes(proto.node, [info.name for info in proto.output], scope)
            graph.outputs = [
                output_port(info, value, declared.get(info.name)) for info, value in zip(proto.output, results)
            ]
        return graph

    def _read_initializers(self, proto: onnx.GraphProto, scope: _Scope) -> None:
        for dense in proto.initializer:
            scope.values[dense.name] = read_tensor(dense, self._model.folder)
        for sparse in proto.sparse_initializer:
            scope.values[sparse.values.name] = read_sparse_tensor(sparse, self._model.folder)

    def _run_nodes(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: _Scope) -> list[Any]:
        for node in in_running_order(nodes, scope.values):
            self._run_node(node, scope)
        for name in outputs:
            if name not in scope.values:
                raise InvalidModelError(f"nothing defines the output {name!r}")
        return [scope.values[name] for name in outputs]

    def _run_node(self, node: onnx.NodeProto, scope: _Scope) -> None:
        position = next(self._positions)
        if position > MAX_NODES:
            raise UnsupportedError(f"the model expands to more than the limit of {MAX_NODES:,} nodes")
        origin = scope.origin or Origin(position, node.op_type, node.name or next(iter(node.output), ""))
        inputs = [scope.values[name] if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        try:
            with on_behalf_of(origin):
                results = self._build(node, inputs, scope, origin)
            for name, value in itertools.zip_longest(node.output, results):
                if name and value is None:
                    raise UnsupportedError(f"it has no value for the output {name!r}")
                if name:
                    scope.values[name] = value
                if name and isinstance(value, Tensor) and not value.name and not scope.origin:
                    value.name = name
        except CompileError as error:
            operands = ", ".join(repr(value) for value in inputs if value is not None)
            raise type(error)(f"{node_label(node)}{f' on {operands}' if operands else ''}: {error}") from error

    def _build(self, node: onnx.NodeProto, inputs: list[Any], scope: _Scope, origin: Origin) -> Sequence[Any]:
        domain = schemas.canonical_domain(node.domain)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, inputs, schemas.complete_attributes(node, None), scope)
        if domain not in scope.opsets:
            raise InvalidModelError(f"the model imports no opset of the domain {domain or 'ai.onnx'!r}")
        opset = scope.opsets[domain]
        schema = schemas.find_schema(domain, node.op_type, opset)
        attributes = schemas.complete_attributes(node, schema)
        if schema:
            schemas.check_operands(node, schema, inputs)
        if definition := find_definition(domain, node.op_type, opset):
            return self._apply(definition, node, inputs, attributes, scope, opset)
        if schema and (function := functions.schema_body(schema, node, inputs, opset)):
            return self._call(function, inputs, attributes, replace(scope, origin=origin))
        raise UnsupportedError(f"there is no operator {node.op_type} in opset {opset} of {domain or 'ai.onnx'}")

    def _apply(
        self,
        definition: Definition,
        node: onnx.NodeProto,
        inputs: list[Any],
        attributes: Mapping[str, AttributeProto],
        scope: _Scope,
        opset: int,
    ) -> Sequence[Any]:
        keywords = {name: self._attribute_value(attribute, scope) for name, attribute in attributes.items()}
        if "node" in definition.signature.parameters:
            keywords["node"] = NodeContext(
                proto=node,
                label=node_label(node),
                opset=opset,
                options=self._options,
                declared=[scope.declared.get(name) for name in node.output],
                fallback_capacity=self._fallback_capacity,
                warnings=self._graph.warnings,
                value_of=scope.values.get,
            )
        try:
            definition.signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise UnsupportedError(f"its inputs and attributes do not fit: {error}") from error
        results = definition.build(*inputs, **keywords)
        return results if isinstance(results, list | tuple) else [results]

    def _attribute_value(self, attribute: AttributeProto, scope: _Scope) -> Any:
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.TENSOR:
            return read_tensor(value, self._model.folder)
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            return read_sparse_tensor(value, self._model.folder)
        if attribute.type == AttributeProto.GRAPH:
            return Subgraph(value, lambda inputs: self._run_subgraph(value, inputs, scope))
        try:
            if attribute.type == AttributeProto.STRINGS:
                return [text.decode() for text in value]
            return value.decode() if attribute.type == AttributeProto.STRING else value
        except UnicodeDecodeError as error:
            raise InvalidModelError(f"attribute {attribute.name!r} is not UTF-8") from error

    def _run_subgraph(self, proto: onnx.GraphProto, inputs: Sequence[Any], outer: _Scope) -> list[Any]:
        declared = _declarations([*proto.value_info, *proto.output], False)
        scope = outer.nested(values=outer.values.new_child(), declared=declared)
        self._read_initializers(proto, scope)
        names = [info.name for info in proto.input]
        if len(inputs) > len(names) or any(name not in scope.values.maps[0] for name in names[len(inputs) :]):
            raise InvalidModelError(f"subgraph {proto.name!r} has {len(names)} inputs, but is given {len(inputs)}")
        scope.values.update(zip(names, inputs))
        return self._run_nodes(proto.node, [info.name for info in proto.output], scope)

    def _call(
        self, function: onnx.FunctionProto, inputs: list[Any], attributes: Mapping[str, AttributeProto], caller: _Scope
    ) -> list[Any]:
        if len(inputs) > len(function.input):
            raise InvalidModelError(f"it has {len(inputs)} inputs, but the function takes {len(function.input)}")
        scope = caller.nested(
            opsets={**caller.opsets, **_opsets(function.opset_import)},
            values=ChainMap(dict(itertools.zip_longest(function.input, inputs))),
            declared={},
        )
        nodes = functions.bound_nodes(function, attributes)
        # The body of an operator leaves out the optional outputs that its node does not ask for.
        defined = {*function.input, *(name for node in nodes for name in node.output)}
        scope.values.update((name, None) for name in function.output if name not in defined)
        return self._run_nodes(nodes, function.output, scope)


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {schemas.canonical_domain(entry.domain): entry.version for entry in imports}


def _declarations(infos: Iterable[onnx.ValueInfoProto], is_binding: bool) -> dict[str, Declared]:
    return {
        info.name: Declared(tuple(None if is_dynamic(d) else d.dim_value for d in tensor.shape.dim), is_binding)
        for info in infos
        if (tensor := info.type.tensor_type).HasField("shape")
    }
