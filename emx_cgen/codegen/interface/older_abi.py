"""`--abi emx-onnx-cgen`: NAME with the parameters that release 0.4 of that tool gives it. NAME_run keeps ours.

There, an optional input's flag follows it by value, an optional output has none, and the caller passes the dimensions
that only outputs name. An output is an array of its declared shape, even where the data decides how much it holds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from emx_cgen.codegen.interface.signature import Parameter, Signature
from emx_cgen.codegen.printing.names import Namer
from emx_cgen.codegen.printing.statements import call_lines, indented, return_if
from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.dtypes import FLOAT16, STRING
from emx_cgen.ir.evaluate import evaluate_extent
from emx_cgen.ir.expr import Expr, Extent, Var, as_expr
from emx_cgen.ir.extents import capacity_of, fixed_capacity, input_dim, is_run_time
from emx_cgen.ir.graph import Port
from emx_cgen.ir.tensor import dense_tensor
from emx_cgen.ir.values import PortKind

_FLAG = "--abi emx-onnx-cgen"


class OlderAbi:
    def __init__(self, signature: Signature) -> None:
        self._own, self._namer = signature, Namer(signature.taken_names)
        self._output_dims: dict[Var, Extent] = {}  # each with the extent that it must hold
        by_tensor = {parameter.tensor: parameter for parameter in signature.parameters}
        self._outer: dict[str, Parameter] = {}  # by name, in the caller's order
        self._flags: dict[str, str] = {}  # the name of each optional input's flag, by that of its payload
        for port in (*signature.input_ports, *signature.output_ports):
            _require_tensor(port)
            *flags, payload = (by_tensor[tensor] for tensor in port.tensors)
            outer = self._as_declared(payload, port) if payload.is_output else payload
            self._outer[outer.name] = replace(outer, stated_type="_Float16" * (outer.tensor.dtype is FLOAT16))
            if flags and not payload.is_output:
                self._outer[flags[0].name] = replace(flags[0], by_value=True)
                self._flags[payload.name] = flags[0].name
        dims = signature.dims | {dim: self._namer.fresh(dim.name, "dim") for dim in self._output_dims}
        parameters, taken = tuple(self._outer.values()), frozenset(self._namer.taken)
        self.signature = replace(signature, dims=dims, parameters=parameters, taken_names=taken)

    def _as_declared(self, parameter: Parameter, port: Port) -> Parameter:
        tensor, shape = parameter.tensor, []
        declared = port.declared if port.declared and len(port.declared) == tensor.rank else (None,) * tensor.rank
        for axis, (stated, actual) in enumerate(zip(declared, tensor.shape)):
            if stated is None and is_run_time(actual):
                raise UnsupportedError(
                    f"the data decides axis {axis} of output {port.name!r}, which {_FLAG} cannot report",
                    "give that axis a size or a name in the model, or drop the flag",
                )
            if isinstance(stated, str):
                stated = next((dim for dim in self._output_dims if dim.name == stated), input_dim(stated))
                self._output_dims.setdefault(stated, actual)
            shape.append(actual if stated is None else stated)
        if parameter.extent_names and fixed_capacity(parameter.capacity) is None:
            raise UnsupportedError(
                f"{_FLAG} needs static room for output {port.name!r}", "bound the dimensions with --input-dim 'NAME<=N'"
            )
        return replace(parameter, tensor=dense_tensor(tensor.dtype, shape, tensor.name), extent_names={})

    def sizes_for(self, dims: dict[Var, int]) -> dict[Var, int]:
        """Returns sizes of the dimensions that only outputs name, such that those fit."""
        return {dim: evaluate_extent(capacity_of(held), dims) for dim, held in self._output_dims.items()}

    def _differing(self) -> list[Parameter]:
        outputs = (p for p in self._own.outputs if p.name in self._outer)
        return [p for p in outputs if p.tensor.shape != self._outer[p.name].tensor.shape]

    def computed_extents(self) -> list[Expr]:
        """Returns the extents that NAME works out from the dims."""
        return [as_expr(extent) for p in self._differing() for extent in p.tensor.shape if not is_run_time(extent)]

    @property
    def copies_outputs(self) -> bool:
        """Whether an output passes through static memory, which only one call at a time may use."""
        return any(parameter.extent_names for parameter in self._differing())

    def call(self, text: Callable[[Expr], str]) -> tuple[list[str], Callable[[str], list[str]]]:
        """What prepares the arguments, and what calls NAME_run in some memory and sets `status`.

        `text` prints an extent that follows from the dims.
        """
        prefix, namer = self._own.macro_prefix, Namer(self._namer.taken)
        before: list[str] = []
        arguments = {p.name: self._argument(p, namer, before) for p in self._own.parameters}
        copies, overflows = [], []
        for parameter in self._differing():
            own, declared = parameter.tensor.shape, self._outer[parameter.name].tensor.shape
            actual = [parameter.extent_names.get(axis) or _operand(n, text) for axis, n in enumerate(own)]
            stated = [a if extent == n else self._stated(extent) for a, n, extent in zip(actual, own, declared)]
            unlike = [(axis, a, b) for axis, (a, b) in enumerate(zip(actual, stated)) if a != b]
            if parameter.extent_names:
                copies += _copy(parameter, arguments[parameter.name], actual, stated, Namer(namer.taken))
                overflows += [f"({a} > {b})" for _, a, b in unlike]
            for axis, a, b in () if parameter.extent_names else unlike:  # spare rows at the end do no harm
                before += return_if(f"{a} {'!=' if axis else '>'} {b}", f"{prefix}_SHAPE_MISMATCH")
        unused = [f"(void){self.signature.dims[dim]};" for dim in self._output_dims]
        extents = [f"&{name}" for name in self._own.extent_names]
        passed = [*self._own.dims.values(), *arguments.values(), *extents]

        def run(memory: str) -> list[str]:
            return call_lines(f"status = {self._own.function}", [memory, *passed], ";")

        def run_and_copy(memory: str) -> list[str]:
            outcome = f"status = ({' || '.join(overflows)}) ? {prefix}_CAPACITY_EXCEEDED : {prefix}_OK;"
            body = [*run(memory), f"if (status == {prefix}_OK) {{", *indented([*copies, outcome]), "}"]
            body.append("(void)emx_swap(&emx_is_copying, 1u, 0u);")
            return ["if (emx_swap(&emx_is_copying, 0u, 1u) == 0u) {", *indented(body), "}"]

        if not copies:
            return [*unused, *before], run
        counts = (f"int {name} = 0;" for name in self._own.extent_names)
        return [*before, *counts, "static volatile uintptr_t emx_is_copying;"], run_and_copy

    def _stated(self, extent: Extent) -> str:
        return self.signature.dims[extent] if isinstance(extent, Var) else str(extent)

    def _argument(self, parameter: Parameter, namer: Namer, declarations: list[str]) -> str:
        name, c_type, room = parameter.name, parameter.c_type, fixed_capacity(parameter.capacity)
        if name not in self._outer:
            declarations.append(f"bool {name};")
        if name not in self._outer or self._outer[name].by_value:
            return f"&{name}"
        if parameter.extent_names:
            declarations.append(f"static {c_type} {(found := namer.fresh(f'{name}_found'))}[{max(room or 0, 1)}];")
            return found
        pointer = f"({'' if parameter.is_output else 'const '}{c_type} *){name}"
        if name not in self._flags or not room:
            return pointer
        # NAME_run may read an absent input, for which these callers pass NULL.
        declarations.append(f"static {c_type} {(blank := namer.fresh(f'{name}_absent'))}[{room}];")
        return f"{self._flags[name]} ? {pointer} : {blank}"


def _operand(extent: Extent, text: Callable[[Expr], str]) -> str:
    return str(extent) if isinstance(extent, int) else f"({text(extent)})"


def _require_tensor(port: Port) -> None:
    if (port.layout and port.layout.kind is not PortKind.TENSOR) or port.tensors[-1].dtype is STRING:
        raise UnsupportedError(
            f"{port.name!r} is a sequence, a map or text, for which {_FLAG} has no parameters", "drop the flag"
        )


def _copy(parameter: Parameter, found: str, actual: list[str], stated: list[str], namer: Namer) -> list[str]:
    """As much of the dense result as fits goes to its place in the declared shape. The rest of that is left alone."""
    indices = [namer.fresh(f"i{axis}") for axis in range(len(actual))]

    def offset(extents: list[str]) -> str:
        text = indices[0]
        for i, extent in zip(indices[1:], extents[1:]):
            text = f"(({text} * {extent}) + {i})"
        return text

    lines = [f"(({parameter.c_type} *){parameter.name})[{offset(stated)}] = {found}[{offset(actual)}];"]
    for i, a, b in reversed(list(zip(indices, actual, stated))):
        test = f"{i} < {b}" if a == b else f"({i} < {a}) && ({i} < {b})"
        lines = [f"for (ptrdiff_t {i} = 0; {test}; ++{i}) {{", *indented(lines), "}"]
    return lines
