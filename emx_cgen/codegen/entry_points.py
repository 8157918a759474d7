"""NAME_run, which calls the layers in order, and the two functions around it: NAME and NAME_workspace_bytes."""

from __future__ import annotations

from functools import cache, reduce

from emx_cgen.codegen.dim_guard import addressable_test
from emx_cgen.codegen.layers import Layers, describe_node
from emx_cgen.codegen.loader import union_members
from emx_cgen.codegen.memory import Buffer, MemoryPlan
from emx_cgen.codegen.names import Namer, short_name
from emx_cgen.codegen.printer import (
    INDENT,
    DeclarePointer,
    Invoke,
    ReportExtent,
    ReturnSize,
    StatementPrinter,
    call_lines,
    function_text,
    indented,
    return_if,
)
from emx_cgen.codegen.scheduling import schedule
from emx_cgen.codegen.signature import Parameter, Signature
from emx_cgen.codegen.weights import Weights
from emx_cgen.ir import graph as g
from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import INDEX, INT32, POINTER, STRING
from emx_cgen.ir.expr import Expr, as_expr, const, loop_index, make, variable
from emx_cgen.ir.rewrite import tensors_in
from emx_cgen.ir.scalar import cast, maximum
from emx_cgen.ir.tensor import Tensor


def run_statements(nodes: list[g.Node], layers: Layers, signature: Signature) -> list[st.Statement]:
    """The body of NAME_run. It is scheduled here, since a buffer that only a dropped statement names is not used."""
    body = _statements(nodes, layers) + [
        ReportExtent(name, cast(as_expr(parameter.tensor.shape[axis]), INT32))
        for parameter in signature.outputs
        for axis, name in parameter.extent_names.items()
    ]
    declared = [st.Declare(extent, const(0), True) for extent in st.free_extents(body) if extent.attr.role != "dim"]
    return schedule([*declared, *body])


def _statements(nodes: list[g.Node], layers: Layers) -> list[st.Statement]:
    return [statement for node in nodes for statement in _statements_for(node, layers)]


def _statements_for(node: g.Node, layers: Layers) -> list[st.Statement]:
    flatten = layers.buffers.flatten
    about = st.Comment(describe_node(node))
    match node:
        case g.Check(value, status, reason) if not value.contains("reduce"):
            return [st.Comment(f"{about.text}: fails if {reason}"), st.If(~flatten(value), [st.Fail(status)])]
        case g.Map() | g.Nest() | g.Check():
            return [about, layers.invoke(node)]
        case g.SetExtent(value, extent):
            return [st.Assign(extent, flatten(value))]
        case g.Branch(value, then, otherwise):
            return [about, st.If(flatten(value), _statements(then, layers), _statements(otherwise, layers))]
        case g.Repeat(body):
            return [about, st.While(const(True), _statements(body, layers))]
        case g.Exit(value):
            return [st.If(flatten(value), [st.Break()])]
        case g.Copy(target, source, offset) if source.size != 0:
            i = loop_index("i", source.size)
            store = st.Store(layers.buffers.of(target)[offset + i], layers.buffers.of(source)[i])
            return [st.For(i, const(0), as_expr(source.size), 1, [store])]
        case g.Copy():
            return []
    raise TypeError(f"cannot lower {node}")


def buffers_used(body: list[st.Statement]) -> list[Tensor]:
    used: list[Tensor] = []
    for statement in st.walk_statements(body):
        arguments = statement.arguments if isinstance(statement, Invoke) else tensors_in(*statement.expressions())
        used += [argument for argument in arguments if isinstance(argument, Tensor)]
    return list(dict.fromkeys(used))


def workspace_bytes(plan: MemoryPlan, alignment: int) -> int:
    """With room to align it, so that callers may pass any address; and never 0, which no C array can be."""
    return plan.peak + alignment - 1 if plan.buffers else 1


class EntryPoints:
    def __init__(self, signature: Signature, plan: MemoryPlan, namer: Namer, alignment: int) -> None:
        self._signature, self._plan, self._namer, self._alignment = signature, plan, namer, alignment
        self._name, self._prefix = signature.name, signature.macro_prefix

    def _printer(self, names: dict[Expr | Tensor, str], namer: Namer) -> StatementPrinter:
        # The dims arrive as int, and their products must not be computed in it.
        names.update((dim, f"(ptrdiff_t){name}") for dim, name in self._signature.dims.items())
        return StatementPrinter(names, namer, self._prefix)

    def dim_test(self) -> str:
        """NAME_fits, which says whether the dims are within their bounds, and small enough that no size overflows."""
        signature = self._signature
        if not signature.dims:
            return ""
        tests = [f"({name} >= 0) && ({name} <= {dim.hi})" for dim, name in signature.dims.items()]
        if not signature.is_bounded:
            tests.append(addressable_test(signature, self._plan))
        head = call_lines(f"static bool {self._name}_fits", signature.dim_declarations(), "")
        return function_text(head, indented(("return " + " &&\n       ".join(tests) + ";").splitlines()))

    def _dim_checks(self, failure: str = "") -> list[str]:
        names = list(self._signature.dims.values())
        negative = " || ".join(f"({name} < 0)" for name in names)
        negative = f"({negative})" if len(names) > 1 else negative
        status = f"{negative} ? {self._prefix}_SHAPE_MISMATCH : {self._prefix}_CAPACITY_EXCEEDED"
        return return_if(f"!{self._name}_fits({', '.join(names)})", failure or status) if names else []

    def _layout(self) -> tuple[list[st.Statement], dict[Buffer, Expr], Expr]:
        """Each buffer's offset, and the total. With an unbounded dim, a buffer starts where those under it end."""
        if self._plan.is_static:
            return [], {buffer: const(buffer.offset) for buffer in self._plan.buffers}, const(self._plan.peak)
        statements: list[st.Statement] = []
        offsets: dict[Buffer, Expr] = {}

        def top_of(buffers: list[Buffer]) -> Expr:
            covered = {lower for buffer in buffers for lower in buffer.rests_on}
            ends = dict.fromkeys(offsets[b] + maximum(b.size, 0) for b in buffers if b not in covered)
            return reduce(higher, ends, const(0))

        @cache
        def higher(a: Expr, b: Expr) -> Expr:
            top = maximum(a, b)
            if top.weight <= 16:
                return top
            named = variable("offset", INDEX, (top.lo, top.hi))
            statements.append(st.Declare(named, top))
            return named

        for buffer in self._plan.buffers:
            offsets[buffer] = top_of(buffer.rests_on)
        return statements, offsets, top_of(self._plan.buffers)

    def run(self, body: list[st.Statement], layers: Layers, weights: Weights) -> str:
        signature, namer = self._signature, Namer(self._namer.taken)
        names: dict[Expr | Tensor, str] = {}
        used = {layers.buffers.roots[buffer]: buffer for buffer in buffers_used(body)}
        lines = self._dim_checks()
        if weights.file_bytes:
            lines += return_if(f"{self._name}_weights == NULL", f"{self._prefix}_WEIGHTS_NOT_LOADED")
        for parameter in signature.parameters:
            if parameter.tensor not in used:
                lines.append(f"(void){parameter.name};")
            else:
                names[used[parameter.tensor]] = _as_elements(parameter)
        names.update((used[tensor], weight.name) for tensor, weight in weights.of.items())
        for weight in weights.all:
            if weight.offset is not None:
                pointer = f"const {weight.tensor.dtype.c_type} *"
                lines.append(f"{pointer}const {weight.name} = ({pointer})&{self._name}_weights[{weight.offset}];")

        layout, offsets, _ = self._layout()
        arena = Tensor(INT32, (1,))
        names[arena] = "arena"
        for buffer in (buffer for buffer in self._plan.buffers if buffer.tensor in used):
            start = make("address", (offsets[buffer],), POINTER, arena)
            used[buffer.tensor].name = short_name(buffer.tensor.name) or "scratch"
            layout.append(DeclarePointer(used[buffer.tensor], start))
        if any(buffer.tensor in used for buffer in self._plan.buffers):
            mask = self._alignment - 1
            lines.append("unsigned char *const base = workspace;")
            lines.append(f"unsigned char *const arena = &base[(0u - (uintptr_t)base) & {mask}u];")
        else:
            lines.append("(void)workspace;")
        if any(isinstance(statement, Invoke) and statement.may_fail for statement in st.walk_statements(body)):
            lines.append("int status;")

        printed = self._printer(names, namer).block([*schedule(layout), *body])
        head = call_lines(f"int {self._name}_run", ["void *workspace", *signature.flat_declarations()], "")
        return function_text(head, [*indented(lines), *printed, f"{INDENT}return {self._prefix}_OK;"])

    def size(self) -> str:
        head = call_lines(f"size_t {self._name}_workspace_bytes", self._signature.dim_declarations() or ["void"], "")
        if self._plan.is_static:
            lines = [f"(void){name};" for name in self._signature.dims.values()]
            return function_text(head, indented([*lines, f"return {workspace_bytes(self._plan, self._alignment)}u;"]))
        layout, _, total = self._layout()
        printer = self._printer({}, Namer(self._namer.taken))
        body = schedule([*layout, ReturnSize(total + self._alignment - 1)])
        return function_text(head, [*indented(self._dim_checks("1u")), *printer.block(body)])

    def shaped(self) -> str:
        signature, name = self._signature, self._name
        dims = list(signature.dims.values())
        tensors = [f"({'' if p.is_output else 'const '}{p.c_type} *){p.name}" for p in signature.parameters]
        if self._plan.is_static:
            c_types = {buffer.tensor.dtype.c_type for buffer in self._plan.buffers}
            members = union_members(c_types, f"{workspace_bytes(self._plan, self._alignment)}u")
            lines = ["static union {", *indented(members), f"}} workspace {self._prefix}_WORKSPACE_SECTION;"]
        else:
            lines = [f"const size_t workspace_bytes = {name}_workspace_bytes({', '.join(dims)});"]
            lines += return_if(f"workspace_bytes > {self._prefix}_STACK_LIMIT", f"{self._prefix}_CAPACITY_EXCEEDED")
            lines.append("unsigned char workspace[workspace_bytes];")
        memory = "workspace.bytes" if self._plan.is_static else "workspace"
        lines += call_lines(f"return {name}_run", [memory, *dims, *tensors, *signature.extent_names], ";")
        function = function_text(signature.shaped_heads(""), indented(lines))
        return f"#ifndef {self._prefix}_NO_STATIC_WORKSPACE\n{function}#endif\n"


def _as_elements(parameter: Parameter) -> str:
    if parameter.tensor.dtype is not STRING:
        return parameter.name
    return f"(({'' if parameter.is_output else 'const '}emx_string *){parameter.name})"
