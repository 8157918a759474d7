"""NAME_run, which calls the layers in order, and the functions around it."""

from __future__ import annotations

from collections.abc import Callable

from emx_cgen.codegen.interface.older_abi import OlderAbi
from emx_cgen.codegen.interface.regions import UNGUARDED, guarded_entry, region_name
from emx_cgen.codegen.interface.shaped import ShapedEntry
from emx_cgen.codegen.interface.signature import Parameter
from emx_cgen.codegen.interface.state import state_functions
from emx_cgen.codegen.interface.stream_guards import HEAD, entry_checks, with_marks
from emx_cgen.codegen.lowering.overflow import bound_of
from emx_cgen.codegen.module import Module
from emx_cgen.codegen.printing.expressions import ExpressionPrinter, Uses
from emx_cgen.codegen.printing.names import Namer, short_name
from emx_cgen.codegen.printing.statements import (
    INDENT,
    StatementPrinter,
    call_lines,
    function_text,
    indented,
    return_if,
)
from emx_cgen.codegen.weights import Weights
from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import INT32, STRING
from emx_cgen.ir.expr import Expr, as_expr, describe
from emx_cgen.ir.functions import DeclarePointer, Function, Invoke, ReturnSize, SetField
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.rewrite import tensors_in
from emx_cgen.ir.tensor import Address, Tensor, dense_tensor
from emx_cgen.loops.flattening import flatten_expressions
from emx_cgen.memory.placing import Buffer
from emx_cgen.targets import Target


def buffers_used(body: list[st.Statement]) -> list[Tensor]:
    used: list[Tensor] = []
    for statement in st.walk_statements(body):
        arguments = statement.arguments if isinstance(statement, Invoke) else tensors_in(*statement.expressions())
        used += [argument for argument in arguments if isinstance(argument, Tensor)]
    return list(dict.fromkeys(used))


class EntryPoints:
    """Each method that prints a function adds the types and helpers that it names to `uses`."""

    def __init__(self, module: Module, namer: Namer, target: Target, abi: OlderAbi | None, uses: Uses) -> None:
        signature, plan, extents = module.signature, module.memory, module.extents
        self._signature, self._plan, self._extents, self._alignment = signature, plan, extents, target.alignment
        self._body, self._target, self._uses = module.entry, target, uses
        self._name, self._prefix, self._namer = signature.name, signature.macro_prefix, namer
        self._total = as_expr(plan.total) + target.alignment - 1
        self._counted = {n: p for n, p in enumerate(signature.parameters) if signature.elements_code(p) is None}
        sizes = [as_expr(p.capacity) * signature.element_bytes(p.tensor.dtype) for p in signature.parameters]
        named = [*(buffer.start for buffer in plan.buffers), *(p.capacity for p in self._counted.values())]
        self._abi = abi
        named += abi.computed_extents() if abi else []
        extents.require_addressable(
            [*map(as_expr, named), self._total],
            map(bound_of, [*sizes, *(as_expr(buffer.size) for buffer in plan.buffers), self._total]),
        )
        self._fits_statements = extents.fits_statements()
        self._local = namer.fresh("extents") if extents.field_declarations() else ""

    def _printer(self, access: str = ".") -> StatementPrinter:
        names = self._extents.names(self._local + access)
        return StatementPrinter(names, Namer(self._namer.taken), self._prefix, self._uses)

    def _extent_text(self) -> Callable[[Expr], str]:
        return ExpressionPrinter(self._extents.names(f"{self._local}."), self._uses).text

    def dim_test(self) -> str:
        """NAME_fits, which says whether the dims are within their bounds, and small enough that nothing overflows."""
        signature, fields = self._signature, self._extents.field_declarations()
        about = "/* The extents that follow from others. */"
        declared = "\n".join([about, f"struct {self._name}_extents {{", *indented(fields), "};\n\n"]) * bool(fields)
        if not signature.dims:
            return declared.removesuffix("\n")
        lines = []
        for dim, name in signature.dims.items():
            lines += return_if(f"({name} < 0) || ({name} > {dim.hi})", "false")
        parameters = signature.dim_declarations()
        if self._fills_extents:
            parameters.append(f"struct {self._name}_extents *{self._local}")
        body = self._printer("->").block(flatten_expressions(self._fits_statements))
        head = call_lines(f"static bool {self._name}_fits", parameters, "")
        return declared + function_text(head, [*indented(lines), *body, f"{INDENT}return true;"])

    @property
    def _fills_extents(self) -> bool:
        return any(isinstance(statement, SetField) for statement in self._fits_statements)

    def _dim_checks(self, failure: str = "", for_run: bool = False) -> list[str]:
        names = list(self._signature.dims.values())
        has_fields = self._fills_extents or (self._local and for_run)
        lines = [f"struct {self._name}_extents {self._local} = {{0}};"] if has_fields else []
        negative = " || ".join(f"({name} < 0)" for name in names)
        negative = f"({negative})" if len(names) > 1 else negative
        status = f"{negative} ? {self._prefix}_SHAPE_MISMATCH : {self._prefix}_CAPACITY_EXCEEDED"
        arguments = ", ".join([*names, f"&{self._local}"] if self._fills_extents else names)
        return lines + (return_if(f"!{self._name}_fits({arguments})", failure or status) if names else [])

    def elements(self) -> str:
        """NAME_elements, for the parameters whose size is too long to write in the header."""
        if not self._counted:
            return ""
        which, text = Namer(self._namer.taken).fresh("parameter"), self._extent_text()
        lines = self._dim_checks("0")
        for position, parameter in self._counted.items():
            lines += return_if(f"{which} == {position}", text(as_expr(parameter.capacity)))
        head = call_lines(f"ptrdiff_t {self._name}_elements", [f"int {which}", *self._signature.dim_declarations()], "")
        return function_text(head, indented([*lines, "return 0;"]))

    def run(
        self, callees: dict[Function, str], weights: Weights, numerics: Numerics, traces: bool
    ) -> tuple[str, list[tuple[int, int]]]:
        """The text of NAME_run, and the index of each line of it at which a step starts, with that step."""
        signature, body, names = self._signature, self._body, self._extents.names(f"{self._local}.")
        used = {buffer.root: buffer for buffer in buffers_used(body)}
        self._uses.add(*(parameter.c_type for parameter in signature.parameters))
        lines = [f"{self._uses.one('EMX_DEFAULT_MODES')};"] if numerics.reproducible else []
        lines += self._dim_checks(for_run=True)
        if weights.file_bytes:
            lines += return_if(f"{self._name}_weights == NULL", f"{self._prefix}_WEIGHTS_NOT_LOADED")
        if weights.stale_test:
            lines += return_if(weights.stale_test, f"{self._prefix}_WEIGHTS_NOT_LOADED")
        if state := signature.state:
            lines += entry_checks(state, signature.dims, self._prefix)
            head_words = dense_tensor(INT32, (state.head_bytes // 4 + 1,))
            names[head_words] = HEAD
            body = with_marks(body, state, head_words, {used[tensor] for tensor in state.overwritten if tensor in used})
        for parameter in signature.parameters:
            if parameter.tensor not in used:
                lines.append(f"(void){parameter.name};")
            else:
                names[used[parameter.tensor]] = _as_elements(parameter)
        names.update((used[tensor], weight.name) for tensor, weight in weights.of.items() if tensor in used)
        for weight in weights.all:
            if weight.offset is not None and weight.tensor in used:
                pointer = f"const {weight.tensor.dtype.c_type} *"
                lines.append(f"{pointer}const {weight.name} = ({pointer})&{self._name}_weights[{weight.offset}];")

        layout: list[st.Statement] = []
        memories = [f"{region_name(region)}.bytes" for region in self._plan.regions] or ["arena"]
        arenas = [Tensor(INT32, (1,)) for _ in memories]
        names.update(zip(arenas, memories))
        for buffer in (buffer for buffer in self._plan.buffers if buffer.tensor in used):
            start = Address.of(arenas[buffer.region], (as_expr(buffer.start),))
            used[buffer.tensor].name = "t" if signature.is_updatable else short_name(buffer.tensor.name) or "scratch"
            layout.append(DeclarePointer(used[buffer.tensor], start, _size_and_lifetime(buffer)))
        if layout:
            layout.insert(0, st.Comment("The workspace. Buffers may overlap if no step needs both."))
        if layout and not self._plan.regions:
            mask = self._alignment - 1
            lines.append("unsigned char *const base = workspace;")
            lines.append(f"unsigned char *const arena = &base[(0u - (uintptr_t)base) & {mask}u];")
        else:
            lines.append("(void)workspace;")
        if signature.state:
            memory = Tensor(INT32, (1,))
            names[memory] = "kept"
            offsets = {used[tensor]: offset for tensor, offset in signature.state.offsets.items() if tensor in used}
            lines += ["unsigned char *const kept = state;"] * bool(offsets)
            layout += [st.Comment("The state.")] * bool(offsets)
            layout += [
                DeclarePointer(buffer, Address.of(memory, (as_expr(offset),)), repr(buffer.root))
                for buffer, offset in offsets.items()
            ]
        if any(isinstance(call, Invoke) and call.function.may_fail for call in st.walk_statements(body)):
            lines.append("int status;")

        printer = StatementPrinter(names, Namer(self._namer.taken), self._prefix, self._uses, callees, traces)
        printed = printer.block([*flatten_expressions(layout), *body])
        self._uses.add(*(root.dtype.c_type for root in used))
        lines += [""] * bool(layout)
        head = signature.function_head("", UNGUARDED if self._plan.regions else "")
        text = function_text(head, [*indented(lines), *printed, f"{INDENT}return {self._prefix}_OK;"])
        text += f"\n{guarded_entry(signature, self._target)}" if self._plan.regions else ""
        return text, [(len(head) + 1 + len(lines) + line, step) for line, step in printer.step_starts]

    def size(self) -> str:
        head = call_lines(f"size_t {self._name}_workspace_bytes", self._signature.dim_declarations() or ["void"], "")
        if self._plan.is_static:
            lines = [f"(void){name};" for name in self._signature.dims.values()]
            return function_text(head, indented([*lines, f"return {self._plan.workspace_bytes(self._alignment)}u;"]))
        body = flatten_expressions([ReturnSize(self._total)])
        return function_text(head, [*indented(self._dim_checks("1u")), *self._printer().block(body)])

    def shaped(self, initial_pointers: dict[Tensor, str]) -> str:
        signature, abi = self._signature, self._abi
        if signature.state:
            self._uses.add(*(tensor.dtype.c_type for tensor in signature.state.initial))
            return state_functions(signature.state, self._name, self._prefix, initial_pointers)
        dims = list(signature.dims.values())
        tensors = [f"({'' if p.is_output else 'const '}{p.c_type} *){p.name}" for p in signature.parameters]

        def call(memory: str) -> list[str]:
            return call_lines(f"status = {signature.function}", [memory, *dims, *tensors, *signature.extent_names], ";")

        if abi:
            before, adapted = abi.call(self._extent_text())
            checks = self._dim_checks() if abi.computed_extents() else []
            entry = ShapedEntry(
                abi.signature, self._target, [*checks, *before], adapted, abi.copies_outputs and not self._plan.regions
            )
        else:
            entry = ShapedEntry(signature, self._target, [], call)
        if self._plan.is_static:
            c_types = {buffer.tensor.dtype.c_type for buffer in self._plan.buffers}
            self._uses.add(*sorted(c_types))
            c_types = set() if self._plan.regions else c_types
            lines = entry.with_fixed_workspace(self._plan.workspace_bytes(self._alignment), c_types)
        else:
            lines = entry.with_fitted_workspace(dims)
        return "\n".join([f"#ifndef {self._prefix}_NO_STATIC_WORKSPACE", *lines, "#endif\n"])


def _size_and_lifetime(buffer: Buffer) -> str:
    steps = f"step {buffer.first}" if buffer.first == buffer.last else f"steps {buffer.first} to {buffer.last}"
    return f"{describe(buffer.size)} bytes, {steps}"


def _as_elements(parameter: Parameter) -> str:
    if parameter.tensor.dtype is not STRING:
        return parameter.name
    return f"(({'' if parameter.is_output else 'const '}emx_string *){parameter.name})"
