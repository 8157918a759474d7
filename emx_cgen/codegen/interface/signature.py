"""The C signature of a model. The header, the testbench and the runner all work from this one description."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

from emx_cgen.codegen.interface.header_extents import array_bound, macro_body
from emx_cgen.codegen.interface.state import StateLayout, lay_out_state
from emx_cgen.codegen.printing.expressions import Code
from emx_cgen.codegen.printing.names import Namer, symbol_prefix
from emx_cgen.codegen.printing.statements import call_lines
from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.dtypes import STRING, DType
from emx_cgen.ir.expr import Extent, Var, as_expr, as_extent
from emx_cgen.ir.extents import capacity_of, fixed_capacity, is_run_time
from emx_cgen.ir.externs import Extern
from emx_cgen.ir.graph import Graph, Port
from emx_cgen.ir.tensor import Tensor
from emx_cgen.memory.elements import element_bytes, string_capacity
from emx_cgen.options import Options

_IS_MSVC = "(defined(_MSC_VER) && !defined(__clang__))"
LACKS_VLA = f"defined(__STDC_NO_VLA__) || {_IS_MSVC}"
_OWN_SUFFIXES = ["", "_run", "_load", "_bind", "_workspace_bytes", "_weights", "_digest", "_fits", "_seed"]
_OWN_SUFFIXES += ["_check_weights", "_probe_math", "_unsafe_math", "_scale", "_zero_point"]
_OWN_SUFFIXES += ["_selftest", "_selftest_in", "_weights_crc", "_code_id", "_layer_hook"]
_STATE_SUFFIXES = ("_step", "_reset", "_elements", "_extents")
_OWN_LOCALS = ("workspace", "arena", "base", "status", "workspace_bytes")

_MOST_MACRO_PARAMETERS = 32  # each macro lists all the dims, which would grow with the square of their number


@dataclass(frozen=True)
class Parameter:
    name: str
    tensor: Tensor
    is_output: bool
    extent_names: dict[int, str]  # the `int *` parameters that receive its run-time extents, by axis
    by_value: bool = False  # only under --abi, as is the next
    stated_type: str = ""

    @property
    def c_type(self) -> str:
        if self.stated_type:
            return self.stated_type
        return "char" if self.tensor.dtype is STRING else self.tensor.dtype.c_type

    @property
    def capacity(self) -> Extent:
        """How many elements the caller provides."""
        return capacity_of(self.tensor.size)


@dataclass(frozen=True)
class Signature:
    name: str
    dims: dict[Var, str]
    parameters: tuple[Parameter, ...]
    input_ports: tuple[Port, ...]
    output_ports: tuple[Port, ...]
    string_capacity: int  # in bytes, the final NUL included
    restrict: bool
    taken_names: frozenset[str]
    externs: dict[str, Extern]  # by the name of the user's C function
    state: StateLayout | None = None
    is_updatable: bool = False  # the C holds no value of the model's, and no name but those of its inputs and outputs

    @property
    def function(self) -> str:
        """The name of the entry point that takes a workspace."""
        return f"{self.name}_step" if self.state else f"{self.name}_run"

    @property
    def memories(self) -> list[str]:
        """The parameters of `function` that come before the dims."""
        return ["state", "workspace"] if self.state else ["workspace"]

    def function_head(self, tail: str, static_name: str = "") -> list[str]:
        memories = (f"void *{name}" for name in self.memories)
        return call_lines(
            f"static int {static_name}" if static_name else f"int {self.function}",
            [*memories, *self.flat_declarations()],
            tail,
        )

    @property
    def macro_prefix(self) -> str:
        return self.name.upper()

    @property
    def inputs(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if not parameter.is_output]

    @property
    def outputs(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.is_output]

    @property
    def quantized_ports(self) -> list[Port]:
        ports = (*self.input_ports, *self.output_ports)
        return [port for port in ports if port.quantization and math.isfinite(port.quantization[0])]

    @property
    def extent_names(self) -> list[str]:
        return [name for parameter in self.outputs for name in parameter.extent_names.values()]

    @property
    def is_bounded(self) -> bool:
        return all(dim.capacity is not None for dim in self.dims)

    def element_bytes(self, dtype: DType) -> int:
        return element_bytes(self.string_capacity, dtype)

    def elements_code(self, parameter: Parameter) -> Code | None:
        """How many elements the caller provides, for a macro; None if NAME_elements has to work it out."""
        capacity = as_expr(parameter.capacity)
        if (most := fixed_capacity(capacity)) is not None:
            return Code(str(most))
        return macro_body(capacity, self.dims, self.macro_prefix) if self.lists_dims_in_macros else None

    @property
    def lists_dims_in_macros(self) -> bool:
        return len(self.dims) <= _MOST_MACRO_PARAMETERS

    def dim_declarations(self) -> list[str]:
        return [f"int {name}" for name in self.dims.values()]

    def flat_declarations(self) -> list[str]:
        """The parameters of NAME_run, after the workspace."""
        return self._declarations([self._flat(parameter) for parameter in self.parameters])

    def shaped_declarations(self, for_cpp: bool = False) -> list[str]:
        """The parameters of NAME."""
        return self._declarations([self._shaped(parameter, for_cpp) for parameter in self.parameters])

    def shaped_heads(self, tail: str) -> list[str]:
        """NAME's prototype. C++ and MSVC lack `restrict`, and others too lack variable-length parameters."""
        c, cpp = (
            call_lines(f"int {self.name}", self.shaped_declarations(for_cpp) or ["void"], tail)
            for for_cpp in (False, True)
        )
        # A definition is never C++, and its layers have `restrict` anyway.
        lacking = ["defined(__cplusplus)"] * bool(tail)
        lacking += ["defined(__TINYC__)", LACKS_VLA] if self.dims else [_IS_MSVC] * bool(tail)
        return c if c == cpp or not lacking else [f"#if {' || '.join(lacking)}", *cpp, "#else", *c, "#endif"]

    def without_vla_warnings(self, lines: list[str]) -> list[str]:
        """Around NAME, whose variable-length parameters take no stack: -Wvla is meant for arrays that do."""
        if not self.dims:
            return lines
        push = ["#pragma GCC diagnostic push", '#pragma GCC diagnostic ignored "-Wvla"']
        return ["#ifdef __GNUC__", *push, "#endif", *lines, "#ifdef __GNUC__", "#pragma GCC diagnostic pop", "#endif"]

    def _declarations(self, tensors: list[str]) -> list[str]:
        return [*self.dim_declarations(), *tensors, *(f"int *{name}" for name in self.extent_names)]

    def _flat(self, parameter: Parameter) -> str:
        return f"{'' if parameter.is_output else 'const '}{parameter.c_type} *{parameter.name}"

    def array_extents(self, parameter: Parameter) -> list[Code] | None:
        """The extents of a parameter's shaped array, or None if it is passed flat."""
        shape = parameter.tensor.shape
        if parameter.extent_names or 0 in shape:
            return None
        bounds = [array_bound(as_expr(extent), self.dims, self.macro_prefix) for extent in shape or (1,)]
        extents = [bound for bound in bounds if bound is not None]
        if len(extents) < len(bounds):
            return None
        return extents + [Code(f"{self.macro_prefix}_STRING_CAPACITY")] * (parameter.tensor.dtype is STRING)

    def _shaped(self, parameter: Parameter, for_cpp: bool) -> str:
        if parameter.by_value:
            return f"{parameter.c_type} {parameter.name}"
        extents = [code.text for code in self.array_extents(parameter) or ()]
        if not extents or (for_cpp and not all(isinstance(n, int) for n in parameter.tensor.shape[1:])):
            return self._flat(parameter)
        if for_cpp:
            extents[0] = extents[0] if extents[0].isdigit() else ""
        elif self.restrict:
            extents[0] = f"restrict {extents[0]}"
        return self._flat(parameter).replace("*", "") + "".join(f"[{extent}]" for extent in extents)


def describe_signature(graph: Graph, options: Options) -> Signature:
    name = symbol_prefix(options.model_name)
    namer = Namer([*(name + suffix for suffix in _OWN_SUFFIXES), *_OWN_LOCALS])
    externs = _extern_functions(name, graph.externs)
    namer.taken.update(externs)
    if graph.state:
        namer.taken.update([*(name + suffix for suffix in _STATE_SUFFIXES), "state", "kept"])
    capitals: set[str] = set()

    def fresh(text: str, fallback: str) -> str:
        """The header's macros hold these names in capitals, so they differ in more than case."""
        c_name = namer.fresh(text, fallback)
        while c_name.upper() in capitals:
            c_name = namer.fresh(text, fallback)
        capitals.add(c_name.upper())
        return c_name

    dims = {dim: fresh(dim.name, "dim") for dim in graph.dims}
    parameters: list[Parameter] = []
    for is_output, tensors in ((False, graph.input_tensors), (True, graph.output_tensors)):
        for tensor in tensors:
            c_name = fresh(tensor.name, "output" if is_output else "input")
            axes = [axis for axis, extent in enumerate(tensor.shape) if is_output and is_run_time(as_extent(extent))]
            parameters.append(Parameter(c_name, tensor, is_output, {a: namer.fresh(f"{c_name}_dim{a}") for a in axes}))
    signature = Signature(
        name,
        dims,
        tuple(parameters),
        tuple(graph.inputs),
        tuple(graph.outputs),
        string_capacity(graph, options),
        options.restrict_arrays,
        frozenset(namer.taken),
        externs,
        is_updatable=options.updatable,
    )
    if not graph.state:
        return signature
    state = lay_out_state(graph.state, name, dims, namer, signature.element_bytes, options.updatable)
    return replace(signature, state=state, taken_names=frozenset(namer.taken))


def _extern_functions(name: str, externs: list[Extern]) -> dict[str, Extern]:
    """NAME_extern_OP, with the domain before OP where two share it."""
    functions: dict[str, Extern] = {}
    for extern in externs:
        is_shared = sum(other.op_type == extern.op_type for other in externs) > 1
        words = re.findall(r"[A-Za-z0-9]+", extern.name if is_shared else extern.op_type)
        function = "_".join([name, "extern", *words])
        if functions.setdefault(function, extern) is not extern:
            raise UnsupportedError(f"two --extern operators would both be {function} in C", "rename one")
    return functions
