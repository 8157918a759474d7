"""A signature as a `Contract`, with the expressions of its table of extents."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from emx_cgen.codegen.interface.signature import Parameter, Signature
from emx_cgen.ir import graph
from emx_cgen.ir.dtypes import STRING, DType
from emx_cgen.ir.evaluate import evaluate_extent
from emx_cgen.ir.expr import Expr, Extent, Var, as_expr, as_extent, variable
from emx_cgen.ir.rewrite import replace
from emx_cgen.ir.values import PortKind, PortLayout
from emx_cgen.runner.contract import Contract, Port, Slot, Stream


class Description:
    """`guesses` are the capacities that the compiler assumed."""

    def __init__(self, signature: Signature, guesses: Sequence[Extent] = ()) -> None:
        state, self._signature = signature.state, signature
        self.variables: list[Var] = [*signature.dims, *(state.getters if state else ())]
        self._reported = {name: variable(name) for name in signature.extent_names}
        self.given: list[Expr] = [*self.variables, *self._reported.values()]
        self._positions = {expr: position for position, expr in enumerate(self.given)}
        self._parameters = {parameter.tensor: parameter for parameter in signature.parameters}
        inputs, outputs = (list(map(self._port, ports)) for ports in (signature.input_ports, signature.output_ports))
        guessed = list(map(self._position, guesses))
        self.table = list(self._positions)
        self.contract = Contract(
            inputs,
            outputs,
            [(str(extent), int(extent.hi)) for extent in self.variables],
            len(signature.dims),
            len(self._reported),
            len(self.table),
            guessed,
            signature.string_capacity,
            self._stream(),
        )

    def extents(self, given: list[int]) -> list[int]:
        sizes = dict(zip(self.given, given))
        return [evaluate_extent(extent, sizes) for extent in self.table]

    def _position(self, extent: Extent) -> int:
        return self._positions.setdefault(as_expr(extent), len(self._positions))

    def _stream(self) -> Stream | None:
        if not (state := self._signature.state):
            return None
        held, offsets = list(map(self._position, state.held_dims)), list(state.offsets.values())
        return Stream(state.size, state.head_bytes, list(state.first_lengths), held, not state.initial, offsets)

    def _extents_of(self, parameter: Parameter) -> list[Extent]:
        names = parameter.extent_names
        return [self._reported[names[axis]] if axis in names else n for axis, n in enumerate(parameter.tensor.shape)]

    def _slot(self, parameter: Parameter) -> Slot:
        tensor, dtype = parameter.tensor, parameter.tensor.dtype
        stored = f"u{dtype.numpy.itemsize}" if dtype.is_float else dtype.wide.numpy.str[1:]
        return Slot(
            tensor.name,
            str(tensor),
            "string" if dtype is STRING else dtype.numpy.name,
            f"S{self._signature.string_capacity}" if dtype is STRING else stored,
            list(map(self._position, self._extents_of(parameter))),
            [n if isinstance(n, int) else None for n in map(as_extent, tensor.shape)],
            self._position(parameter.capacity if parameter.is_output else tensor.size),
        )

    def _port(self, port: graph.Port) -> Port:
        layout, parameters = port.layout or PortLayout(PortKind.TENSOR), [self._parameters[x] for x in port.tensors]
        first = parameters[0]
        reported = {
            as_expr(first.tensor.shape[axis]): self._reported[name] for axis, name in first.extent_names.items()
        }

        def position(extent: Extent) -> int:
            return self._position(replace(as_expr(extent), reported))

        return Port(
            port.name,
            _type_name(layout, [x.dtype for x in port.tensors[layout.is_optional :]]),
            self._shown_shape(port, parameters[-1]) if layout.kind is PortKind.TENSOR else [],
            layout.kind.name.lower(),
            layout.is_optional,
            list(layout.keys),
            list(map(self._slot, parameters)),
            [(position(condition), list(map(position, shape))) for condition, shape in port.other_shapes],
        )

    def _shown_shape(self, port: graph.Port, parameter: Parameter) -> list[int | str | None]:
        shape = list(map(as_extent, self._extents_of(parameter)))
        declared = port.declared if port.declared and len(port.declared) == len(shape) else [None] * len(shape)

        def shown(extent: Extent, name: Extent | str | None) -> int | str | None:
            if isinstance(extent, int):
                return extent
            if extent in self._signature.dims or not parameter.is_output:
                return str(extent)
            return name if isinstance(name, str) else None

        return list(map(shown, shape, declared))


def _type_name(layout: PortLayout, dtypes: list[DType]) -> str:
    if not dtypes:  # an optional that is always absent has no tensor but its flag
        return "optional"
    first, last = (onnx.TensorProto.DataType.Name(dtype.onnx).lower() for dtype in (dtypes[0], dtypes[-1]))
    key = "string" if any(isinstance(key, str) for key in layout.keys) else "int64"
    name = {
        PortKind.TENSOR: f"tensor({first})",
        PortKind.SEQUENCE: f"seq(tensor({first}))",
        PortKind.MAP: f"map({first},tensor({last}))",
        PortKind.ROWS: f"seq(map({key},tensor({last})))",
    }[layout.kind]
    return f"optional({name})" if layout.is_optional else name
