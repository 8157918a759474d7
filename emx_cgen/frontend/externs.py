"""`--extern`: nodes that become calls of the user's own C functions."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto

from emx_cgen.errors import OptionError, UnsupportedError
from emx_cgen.frontend.dims import InputDims
from emx_cgen.frontend.loading import Model
from emx_cgen.ir import FLOAT32, INT32, INT64, STRING, DType, Expr, Shape, Tensor, dtype_from_onnx, nest, row_major
from emx_cgen.ir import statements as st
from emx_cgen.ir.build import constant
from emx_cgen.ir.expr import Helper, const, variable
from emx_cgen.ir.externs import NULL, Extern, ExternParameter, Passing, text_pointer
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.scalar import equal
from emx_cgen.ops.context import Declared
from emx_cgen.protos import all_nodes, canonical_domain, dim_name, is_dynamic

_ATTRIBUTES: dict[int, tuple[Passing, DType | None]] = {
    AttributeProto.INT: (Passing.NUMBER, INT64),
    AttributeProto.FLOAT: (Passing.NUMBER, FLOAT32),
    AttributeProto.INTS: (Passing.NUMBERS, INT64),
    AttributeProto.FLOATS: (Passing.NUMBERS, FLOAT32),
    AttributeProto.STRING: (Passing.TEXT, None),
    AttributeProto.TENSOR: (Passing.INPUT, None),
}
_DECLARE = "give its type and shape in the graph's value_info, with numbers or the names of the inputs' dimensions"


def _operator(node: onnx.NodeProto) -> tuple[str, str]:
    return canonical_domain(node.domain), node.op_type


class Externs:
    def __init__(self, specs: Sequence[str], model: Model) -> None:
        self.called: dict[tuple[str, str], Extern] = {}
        self._nodes: dict[tuple[str, str], list[onnx.NodeProto]] = {}
        bodies = [model.proto.graph.node, *(function.node for function in model.proto.functions)]
        for spec in specs:
            domain, _, op_type = spec.rpartition("::")
            wanted = canonical_domain(domain), op_type
            nodes = [node for body in bodies for node in all_nodes(body)]
            self._nodes[wanted] = [node for node in nodes if _operator(node) == wanted]
            if not self._nodes[wanted] and wanted not in model.dropped_operators:
                known = ", ".join(sorted({Extern(*_operator(node)).name for node in nodes})) or "none"
                raise OptionError(f"--extern names {spec!r}, but the model's operators are: {known}")

    def covers(self, node: onnx.NodeProto) -> bool:
        return _operator(node) in self._nodes

    def call(
        self,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        attributes: Mapping[str, AttributeProto],
        value_of: Callable[[AttributeProto], Any],
        results: Sequence[tuple[DType, Shape] | None],
    ) -> list[Tensor | None]:
        """`attributes` include the defaults. `results` has the type and shape of each output that has a name."""
        if _operator(node) not in self.called:
            self.called[_operator(node)] = _described(self._nodes[_operator(node)], attributes)
        extern = self.called[_operator(node)]
        values = {name: value_of(attribute) for name, attribute in attributes.items()}
        for parameter in extern.attributes:
            given = attributes.get(parameter.name)
            if given is None and parameter.passing is Passing.NUMBER:
                raise UnsupportedError(
                    f"it lacks the attribute {parameter.name!r}, which other nodes pass to the same function", "set it"
                )
        with nest() as n:
            outputs = [result and n.tensor(*result) for result in results]
            pairs = [*itertools.zip_longest(extern.inputs, inputs), *itertools.zip_longest(extern.outputs, outputs)]
            pairs += [(parameter, values.get(parameter.name)) for parameter in extern.attributes]
            labelled = [argument for parameter, value in pairs for argument in _arguments(n, parameter, value)]
            labels = [re.sub(r"[^A-Za-z0-9_]", "_", label) for label, _ in labelled]
            call = Helper.of(extern.name, tuple(argument for _, argument in labelled), INT32, labels=labels)
            status = variable("status", INT32)
            n.body.append(st.Call(call, tuple(y for y in outputs if y and y.size != 0), status))
            with n.when(~equal(status, 0)):
                n.body.append(st.Fail(st.Status.INVALID_VALUE, status))
        return outputs


def declared_result(name: str, declared: Declared | None, dims: InputDims) -> tuple[DType, Shape]:
    """Takes a result's type and shape from the file, for an operator that the compiler does not know."""
    stated = declared and declared.proto
    if not stated or not stated.elem_type:
        raise UnsupportedError(f"nothing says what its output {name!r} is", _DECLARE)
    for axis, dim in enumerate(stated.shape.dim):
        if is_dynamic(dim) and not dims.knows(dim_name(dim)):
            raise UnsupportedError(f"nothing says how long axis {axis} of its output {name!r} is", _DECLARE)
    return dtype_from_onnx(stated.elem_type), dims.shape(name, stated.shape)


def built_result(value: Any) -> tuple[DType, Shape]:
    """Takes a result's type and shape from what the compiler's own definition of the operator gives."""
    tensor = _plain_tensor(value, "an output")
    return tensor.dtype, tensor.shape


def _plain_tensor(value: Any, what: str) -> Tensor:
    if not isinstance(value, Tensor) or value.dtype is STRING:
        raise UnsupportedError(f"{what} is no tensor of numbers with one rank, which --extern needs", "drop the flag")
    return value


def _described(nodes: Sequence[onnx.NodeProto], defaults: Mapping[str, AttributeProto]) -> Extern:
    extern = Extern(*_operator(nodes[0]))
    for parameters, stem, passing, count in (
        (extern.inputs, "input", Passing.INPUT, max(_used(node.input) for node in nodes)),
        (extern.outputs, "output", Passing.OUTPUT, max(_used(node.output) for node in nodes)),
    ):
        parameters += [ExternParameter(f"{stem}{k}", passing) for k in range(count)]
    types: dict[str, int] = {}
    given = [(attribute.name, attribute) for node in nodes for attribute in node.attribute]
    for name, attribute in (*given, *defaults.items()):
        if attribute.type not in _ATTRIBUTES:
            kind = AttributeProto.AttributeType.Name(attribute.type)
            raise UnsupportedError(f"--extern cannot pass the attribute {name!r} of type {kind}", "drop the flag")
        if types.setdefault(name, attribute.type) != attribute.type:
            raise UnsupportedError(f"the attribute {name!r} has another type on another node", "give it one type")
    extern.attributes = [ExternParameter(name, *_ATTRIBUTES[types[name]]) for name in sorted(types)]
    return extern


def _used(names: Sequence[str]) -> int:
    return max((position + 1 for position, name in enumerate(names) if name), default=0)


def _arguments(n: NestBuilder, parameter: ExternParameter | None, value: Any) -> list[tuple[str, Expr]]:
    """Returns each argument with its label. An output that no node names has no parameter."""
    if parameter is None:
        return []
    name = parameter.name
    if parameter.passing is Passing.NUMBER:
        return [(name, const(value, parameter.dtype))]
    if parameter.passing is Passing.TEXT:
        if value and "\0" in value:
            raise UnsupportedError(f"the attribute {name!r} holds a NUL character")
        return [(name, NULL if value is None else text_pointer(value))]
    if parameter.passing is Passing.NUMBERS:
        address = constant(value, parameter.dtype, name).address() if value else NULL
        return [(name, address), ("count", const(len(value or ())))]
    if value is None:
        return [(name, NULL), ("shape", NULL), ("rank", const(0))]
    tensor = _plain_tensor(value, name)
    if parameter.dtype not in (None, tensor.dtype):
        raise UnsupportedError(
            f"{name} is {tensor.dtype}, but {parameter.dtype} on another node, and one C function takes one type",
            "give these nodes different operators",
        )
    parameter.dtype = tensor.dtype
    elements = NULL if tensor.size == 0 else row_major(tensor).address()
    return [(name, elements), ("shape", _shape_array(n, tensor, name)), ("rank", const(tensor.rank))]


def _shape_array(n: NestBuilder, tensor: Tensor, name: str) -> Expr:
    if not tensor.rank:
        return NULL
    shape = n.array(INT32, (tensor.rank,), f"{name}_shape")
    for axis, extent in enumerate(tensor.shape):
        n.store(shape, axis, extent)
    return shape.address()
