"""Walking an ONNX graph and calling each operator's builder."""

from __future__ import annotations

import contextlib
import itertools
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, helper

from emx_cgen.errors import CompileError, InvalidModelError, NeedsFixedExtentError, UnsupportedError
from emx_cgen.frontend import functions, schemas
from emx_cgen.frontend.axis_hints import MisleadingNamesError
from emx_cgen.frontend.capacities import with_enough_room
from emx_cgen.frontend.counted_loops import with_trip_count
from emx_cgen.frontend.dims import InputDims
from emx_cgen.frontend.externs import Externs, built_result, declared_result
from emx_cgen.frontend.given_values import initial_state, with_input_values
from emx_cgen.frontend.guessed_bounds import explain_guesses
from emx_cgen.frontend.learned import with_learned_constants
from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.open_ranks import build_for_each_rank
from emx_cgen.frontend.ordering import in_running_order, nodes_behind, require_single_definitions
from emx_cgen.frontend.ports import input_port, output_port
from emx_cgen.frontend.quantized_ports import input_quantization, output_quantization
from emx_cgen.frontend.selecting import with_selected_outputs
from emx_cgen.frontend.state_pairs import state_pairs
from emx_cgen.frontend.state_ports import StatePorts
from emx_cgen.frontend.tensors import read_sparse_tensor, read_tensor
from emx_cgen.frontend.untying import untied, with_placeholders_apart
from emx_cgen.ir import Array, Shape, Tensor
from emx_cgen.ir.build import building, on_behalf_of, region, state_measure
from emx_cgen.ir.graph import Graph, Measure, Origin, Port
from emx_cgen.ir.numerics import Numerics
from emx_cgen.limits import LEAST_CAPACITY, MAX_NESTING, MAX_NODES
from emx_cgen.ops.context import Declared, NodeContext, Subgraph
from emx_cgen.ops.control.cases import Cases
from emx_cgen.ops.control.growth import LoopNest
from emx_cgen.ops.registry import QONNX_DOMAINS, Definition, find_definition
from emx_cgen.ops.room import Room
from emx_cgen.ops.signatures import check_arguments
from emx_cgen.options import Options
from emx_cgen.protos import canonical_domain, is_dynamic, node_label, node_name
from emx_cgen.targets import find_target

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def import_model(model: Model, options: Options) -> Graph:
    model, options = _prepared(model, options)
    while True:
        try:
            return _import(model, options)
        except MisleadingNamesError as found:
            model, options = found.corrected(model, options)


def settled(model: Model, options: Options) -> tuple[Model, Options]:
    """The model as it is compiled, in which axes share a name just where they are one dimension, and its options."""
    model, options = _prepared(model, options)
    with contextlib.suppress(CompileError):
        while options.states:
            try:
                _import(model, options)
                break
            except MisleadingNamesError as found:
                model, options = found.corrected(model, options)
    return model, options


def _prepared(model: Model, options: Options) -> tuple[Model, Options]:
    model = untied(with_selected_outputs(with_input_values(model, options), options), options)
    return with_placeholders_apart(model, replace(options, untie_dims=()), _import)


def _import(model: Model, options: Options) -> Graph:
    return with_enough_room(lambda room: Importer(model, options, room).run(), default_room(model, options))


def default_room(model: Model, options: Options) -> Room:
    ports = _declarations([*model.proto.graph.input, *model.proto.graph.output], False).values()
    largest = max([LEAST_CAPACITY, *(extent or 0 for declared in ports for extent in declared.shape)])
    return Room(largest, options.max_extent)


@dataclass(frozen=True)
class Scope:
    opsets: Mapping[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    declared: Mapping[str, Declared] = field(default_factory=dict)
    nodes: Sequence[onnx.NodeProto] = ()  # the nodes of the graph or function being run
    depth: int = 0
    origin: Origin | None = None  # inside an operator's function body, the work is still that operator's
    is_for_shapes: bool = False  # only the shapes of its results will be used

    def nested(self, **changes: Any) -> Scope:
        if self.depth >= MAX_NESTING:
            raise UnsupportedError(f"subgraphs and functions nest past the limit of {MAX_NESTING}, or recurse")
        return replace(self, depth=self.depth + 1, **changes)

    def inside(self, function: onnx.FunctionProto, inputs: Sequence[Any] = ()) -> Scope:
        values = ChainMap(dict(itertools.zip_longest(function.input, inputs)))
        return self.nested(opsets={**self.opsets, **_opsets(function.opset_import)}, values=values, declared={})


class _Operator(NamedTuple):
    opset: int
    schema: onnx.defs.OpSchema | None
    definition: Definition | None
    attributes: dict[str, AttributeProto]


class Importer:
    def __init__(self, model: Model, options: Options, room: Room) -> None:
        self._model, self._options = model, options
        self._target = find_target(options.target, options.profile, options.cc)
        self.numerics = Numerics.of(options, self._target)
        self.graph = Graph(description=f"{model.proto.producer_name} {model.proto.producer_version}".strip())
        self._functions = {(f.domain, f.name, f.overload): f for f in model.proto.functions}
        self.dims = InputDims((), ())
        self.externs = Externs(options.extern, model)
        self._pairs = state_pairs(model.proto, options)
        self._state: StatePorts | None = None
        self._initial: dict[str, Array] = {}
        self._positions = itertools.count()
        self._room, self._cases, self._loops = room, Cases(self.graph.warnings), LoopNest()

    def top_scope(self) -> Scope:
        proto = self._model.proto
        declared = {**_declarations(proto.graph.value_info, False), **_declarations(proto.graph.output, True)}
        opsets = _opsets(proto.opset_import) or {"": 1}  # IR version 2 imported no opsets
        # QONNX models often use their domain without importing it.
        return Scope(dict.fromkeys(QONNX_DOMAINS, 1) | opsets, declared=declared)

    def run(self) -> Graph:
        proto, graph, scope = self._model.proto.graph, self.graph, self.top_scope()
        require_single_definitions(proto)
        functions.require_bounded_expansion(proto.node, self.local_function)
        self._initial = initial_state(self._model, self._options)
        with building(self.numerics) as graph.nodes:
            self._read_initializers(proto, scope)
            inputs = [info for info in proto.input if info.name not in scope.values]
            dims = self.dims = InputDims(self._options.input_dims, inputs, bool(self._pairs), self._model.false_sums)
            state = self._state = StatePorts(self._model.proto, self._pairs, dims) if self._pairs else None
            for info in (info for info in inputs if info.name not in self._pairs):
                port, scope.values[info.name] = input_port(info, dims)
                graph.inputs.append(port)
            scope.values.update((info.name, state.read(info)) for info in inputs if state and info.name in self._pairs)
            dims.require_all_used(proto.input)
            graph.dims = dims.dims
            try:
                results = self._run_nodes(proto.node, [info.name for info in proto.output], scope)
            except InvalidModelError:
                if state:  # the shapes may differ only because a name was believed
                    state.check_names()
                raise
            self.set_outputs(results, scope)
        explain_guesses(graph, self._room.guesses)
        graph.guesses = [self._room.capacity, *self._room.assumed] if self._room.guesses else []
        graph.externs = list(self.externs.called.values())
        for ports, find in ((graph.inputs, input_quantization), (graph.outputs, output_quantization)):
            for port in ports:
                if port.layout is None and port.tensors[0].dtype.is_integer and port.tensors[0].dtype.bits <= 16:
                    port.quantization = find(port.name, proto, scope.values)
        return graph

    def set_outputs(self, results: list[Any], scope: Scope) -> None:
        stems = self._model.output_stems or {}
        outputs = [info.name for info in self._model.proto.graph.output if info.name not in self._pairs.values()]
        uses = Counter(stems.get(name, name) for name in outputs)
        for info, value in zip(self._model.proto.graph.output, results):
            if info.name in self._pairs.values():
                continue
            declared = scope.declared.get(info.name)
            named = onnx.ValueInfoProto(name=stems.get(info.name, info.name))
            self.graph.outputs.append(port := output_port(named, value, declared, self._cases))
            port.name = info.name if uses[named.name] > 1 else named.name
            port.declared = self.dims.declared_shape(info.type)
            if port.layout is None and _contradicts(port, info.type.tensor_type.elem_type, declared):
                self.graph.warnings.append(
                    f"output {info.name!r} is {port.tensors[0]}, although the model declares another type or shape"
                )
        if self._state:
            self.keep_state(self._pairs.values(), scope)
            self.graph.state = self._state.finish(self._initial, self.graph.warnings)

    def keep_state(self, outputs: Iterable[str], scope: Scope) -> None:
        """Takes the next state as soon as it is there, so that its operands need not outlive it."""
        for output in outputs if self._state else ():
            assert self._state
            for name in self._state.awaiting(output):
                info, declared = onnx.ValueInfoProto(name=output), scope.declared.get(output)
                self._state.write(name, output_port(info, scope.values[output], declared, self._cases))

    def local_function(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((node.domain, node.op_type, node.overload))

    def resolve(self, node: onnx.NodeProto, scope: Scope) -> _Operator:
        """A node's opset, schema, builder and attributes, none of which depend on its operands."""
        domain = canonical_domain(node.domain)
        if domain not in scope.opsets:
            raise InvalidModelError(f"the model imports no opset of the domain {domain or 'ai.onnx'!r}")
        opset = scope.opsets[domain]
        schema = schemas.find_schema(domain, node.op_type, opset)
        attributes = schemas.complete_attributes(node, schema)
        definition = find_definition(domain, node.op_type, opset)
        if not definition and not (schema and functions.has_body(schema)):
            raise _no_such_operator(node, opset)
        return _Operator(opset, schema, definition, attributes)

    def _read_initializers(self, proto: onnx.GraphProto, scope: Scope) -> None:
        for dense in proto.initializer:
            scope.values[dense.name] = read_tensor(dense, self._model)
        for sparse in proto.sparse_initializer:
            scope.values[sparse.values.name] = read_sparse_tensor(sparse, self._model)

    def _run_nodes(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope) -> list[Any]:
        scope = replace(scope, nodes=nodes)
        for node in in_running_order(nodes, scope.values):
            self.run_node(node, scope)
            if not scope.depth:
                self.keep_state(node.output, scope)
        for name in outputs:
            if name not in scope.values:
                raise InvalidModelError(f"nothing defines the output {name!r}")
        return [scope.values[name] for name in outputs]

    def run_node(self, node: onnx.NodeProto, scope: Scope) -> None:
        position = next(self._positions)
        if position > MAX_NODES:
            raise UnsupportedError(f"the model expands to more than the limit of {MAX_NODES:,} nodes")
        origin = scope.origin or Origin(position, node.op_type, node_name(node))
        inputs = [scope.values[name] if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        try:
            with on_behalf_of(origin):
                if self._state:
                    self._state.note(node, inputs)
                build = partial(self._build, node, scope=scope, origin=origin)
                results = build_for_each_rank(self._cases, build, node, inputs)
            for name, value in itertools.zip_longest(node.output, results):
                if name and value is None:
                    raise UnsupportedError(f"it has no value for the output {name!r}")
                if name:
                    scope.values[name] = value
                if name and isinstance(value, Tensor) and not value.name and not scope.origin:
                    value.name = name
        except CompileError as error:
            operands = ", ".join(repr(value) for value in inputs if value is not None)
            raise error.within(node_label(node) + f" on {operands}" * bool(operands)) from error
        except Exception as error:
            error.add_note(f"in {node_label(node)}")
            raise

    def _build(self, node: onnx.NodeProto, inputs: list[Any], scope: Scope, origin: Origin) -> Sequence[Any]:
        if self.externs.covers(node) and not scope.origin and not scope.is_for_shapes:
            return self._call_extern(node, inputs, scope, origin)
        if function := self.local_function(node):
            return self._call(function, inputs, {given.name: given for given in node.attribute}, scope)
        opset, schema, definition, attributes = self.resolve(node, scope)
        if schema:
            schemas.check_operands(node, schema, inputs)
        if node.op_type in _COMPARISONS and schema:
            self._room.note_comparison(x for x in inputs if isinstance(x, Tensor))
        if node.op_type == "Loop" and schema:
            inputs = with_trip_count(node, inputs, scope.values, self._model)
        if not (self.numerics.may_use_values or scope.origin):
            inputs = with_learned_constants(node, inputs)
        if definition:
            return self._apply(definition, node, inputs, attributes, scope, opset, origin)
        if schema and (function := functions.schema_body(schema, node, inputs, opset)):
            return self._call(function, inputs, attributes, replace(scope, origin=origin))
        if any(isinstance(value, Tensor) and not value.is_static for value in inputs):
            raise NeedsFixedExtentError("onnx gives its function body only for fixed extents")
        raise UnsupportedError("onnx gives no function body for these operands and attributes")

    def _call_extern(self, node: onnx.NodeProto, inputs: list[Any], scope: Scope, origin: Origin) -> Sequence[Any]:
        """Calls the user's C. The compiler's own definition, if it has one, gives the shapes and the checks."""
        function, domain = self.local_function(node), canonical_domain(node.domain)
        schema = None if function else schemas.find_schema(domain, node.op_type, scope.opsets.get(domain, 1))
        attributes = {default.name: default for default in function.attribute_proto} if function else {}
        attributes |= schemas.complete_attributes(node, schema)
        build_own = partial(self._build, node, inputs, replace(scope, is_for_shapes=True), origin)
        try:
            with region():
                build_own()
        except UnsupportedError:
            results = [declared_result(n, scope.declared.get(n), self.dims) if n else None for n in node.output]
        else:
            own = itertools.chain(build_own(), itertools.repeat(None))
            results = [built_result(value) if name else None for name, value in zip(node.output, own)]
        return self.externs.call(node, inputs, attributes, partial(self._attribute_value, scope=scope), results)

    def _apply(
        self,
        definition: Definition,
        node: onnx.NodeProto,
        inputs: list[Any],
        attributes: Mapping[str, AttributeProto],
        scope: Scope,
        opset: int,
        origin: Origin,
    ) -> Sequence[Any]:
        keywords = {name: self._attribute_value(attribute, scope) for name, attribute in attributes.items()}
        if "node" in definition.signature.parameters:
            keywords["node"] = NodeContext(
                proto=node,
                label=node_label(node),
                opset=opset,
                options=self._options,
                numerics=self.numerics,
                target=self.numerics.visible(self._target),
                declared=[scope.declared.get(name) for name in node.output],
                room=self._room,
                cases=self._cases,
                loops=self._loops,
                warnings=self.graph.warnings,
                origin=origin,
            )
        if "rebuild" in definition.signature.parameters:
            keywords["rebuild"] = partial(self._rebuild, scope)
        check_arguments(definition.signature, inputs, keywords)
        results = definition.build(*inputs, **keywords)
        return results if isinstance(results, list | tuple) else [results]

    def _rebuild(self, scope: Scope, output: str, given: Mapping[str, Any]) -> Any:
        """Builds `output` once more, with other values under the `given` names."""
        inner = scope.nested(values=scope.values.new_child(dict(given)))
        for node in in_running_order(nodes_behind([output], scope.nodes, given), inner.values):
            self.run_node(node, inner)
        if output not in inner.values:
            raise InvalidModelError(f"nothing defines {output!r}")
        return inner.values[output]

    def _attribute_value(self, attribute: AttributeProto, scope: Scope) -> Any:
        if attribute.ref_attr_name or attribute.type == AttributeProto.UNDEFINED:
            raise InvalidModelError(f"attribute {attribute.name!r} has no value")
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.TENSOR:
            return read_tensor(value, self._model)
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            return read_sparse_tensor(value, self._model)
        if attribute.type == AttributeProto.GRAPH:
            state_measure(Measure.TENSORS, len(value.output))
            return Subgraph(value, lambda inputs: self._run_subgraph(value, inputs, scope))
        try:
            if attribute.type == AttributeProto.STRINGS:
                return [text.decode() for text in value]
            return value.decode() if attribute.type == AttributeProto.STRING else value
        except UnicodeDecodeError as error:
            raise InvalidModelError(f"attribute {attribute.name!r} is not UTF-8") from error

    def _run_subgraph(self, proto: onnx.GraphProto, inputs: Sequence[Any], outer: Scope) -> list[Any]:
        declared = _declarations([*proto.value_info, *proto.output], False)
        require_single_definitions(proto)
        scope = outer.nested(values=outer.values.new_child(), declared=declared)
        self._read_initializers(proto, scope)
        names = [info.name for info in proto.input]
        if len(inputs) > len(names) or any(name not in scope.values.maps[0] for name in names[len(inputs) :]):
            raise InvalidModelError(f"subgraph {proto.name!r} has {len(names)} inputs, but is given {len(inputs)}")
        scope.values.update(zip(names, inputs))
        results = self._run_nodes(proto.node, [info.name for info in proto.output], scope)
        return self._state.without_stand_ins(proto, results) if self._state else results

    def _call(
        self, function: onnx.FunctionProto, inputs: list[Any], attributes: Mapping[str, AttributeProto], caller: Scope
    ) -> list[Any]:
        if len(inputs) > len(function.input):
            raise InvalidModelError(f"it has {len(inputs)} inputs, but the function takes {len(function.input)}")
        scope = caller.inside(function, inputs)
        nodes = functions.bound_nodes(function, attributes)
        # The body of an operator leaves out the optional outputs that its node does not ask for.
        defined = {*function.input, *(name for node in nodes for name in node.output)}
        scope.values.update((name, None) for name in function.output if name not in defined)
        return self._run_nodes(nodes, function.output, scope)


def _no_such_operator(node: onnx.NodeProto, opset: int) -> UnsupportedError:
    way_out = "export it as standard operators, define it as a function in the model, or write it in C with --extern"
    if node.domain == "com.microsoft.nchwc":
        way_out = (
            "onnxruntime laid this model out for one CPU, so give the original, "
            "or save it with graph_optimization_level = ORT_ENABLE_EXTENDED"
        )
    return UnsupportedError(
        f"there is no operator {node.op_type} in opset {opset} of {node.domain or 'ai.onnx'}", way_out
    )


def _contradicts(port: Port, element_type: int, declared: Declared | None) -> bool:
    def differs(shape: Shape, stated: Sequence[int | None]) -> bool:
        return len(stated) != len(shape) or any(
            isinstance(b, int) and a not in (None, b) for a, b in zip(stated, shape)
        )

    (value,) = port.tensors
    if element_type not in (onnx.TensorProto.UNDEFINED, value.dtype.onnx):
        return True
    shapes = [value.shape, *(shape for _, shape in port.other_shapes)]
    return declared is not None and all(differs(shape, declared.shape) for shape in shapes)


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {canonical_domain(entry.domain): entry.version for entry in imports}


def _declarations(infos: Iterable[onnx.ValueInfoProto], is_binding: bool) -> dict[str, Declared]:
    return {
        info.name: Declared(tuple(None if is_dynamic(d) else d.dim_value for d in tensor.shape.dim), is_binding, tensor)
        for info in infos
        if (tensor := info.type.tensor_type).HasField("shape")
    }
