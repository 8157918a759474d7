"""Statements as C text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from emx_cgen.codegen.printing.expressions import Binding, ExpressionPrinter
from emx_cgen.codegen.printing.names import Namer, comment_text
from emx_cgen.ir import statements as st
from emx_cgen.ir.expr import Expr, Var
from emx_cgen.ir.operations import Op
from emx_cgen.ir.reproducibility import is_reproducible
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.tensor import Tensor
from emx_cgen.ir.vectors import Infix

INDENT = "    "
WIDTH = 116
_UNROLL_HINTS = {Unroll.FULLY: "EMX_UNROLL", Unroll.NEVER: "EMX_NO_UNROLL", Unroll.AS_VECTOR: "EMX_LANE_LOOP"}


@dataclass
class Invoke(st.Statement):
    """A call of a layer's function."""

    function: str
    arguments: tuple[Expr | Tensor, ...]
    may_fail: bool = False
    traced_step: int | None = None
    writes: tuple[Tensor, ...] = ()

    def expressions(self) -> list[Expr]:
        return [argument for argument in self.arguments if isinstance(argument, Expr)]


@dataclass
class DeclarePointer(st.Statement):
    """Names a buffer's place in the workspace."""

    buffer: Tensor
    address: Expr
    note: str


@dataclass
class ReturnSize(st.Statement):
    value: Expr


@dataclass
class ReportExtent(st.Statement):
    parameter: str
    value: Expr


@dataclass
class SetField(st.Statement):
    """Gives a derived extent its value."""

    field: Expr
    value: Expr


@dataclass
class Refuse(st.Statement):
    """Leaves NAME_fits."""


def comment_lines(text: str, width: int = WIDTH) -> list[str]:
    lines = [part for line in text.split("\n") for part in textwrap.wrap(comment_text(line), width - 6) or [""]]
    return [f"/* {lines[0]} */"] if len(lines) == 1 else ["/*", *(f" * {line}".rstrip() for line in lines), " */"]


def call_lines(head: str, arguments: Sequence[str], tail: str, width: int = WIDTH) -> list[str]:
    """`head(arguments)tail`, broken between arguments where it is too long."""
    lines = [f"{head}("]
    for position, argument in enumerate(arguments):
        if position and len(lines[-1]) + len(argument) + 3 > width:
            lines[-1] += ","
            lines.append(INDENT * 2 + argument)
        else:
            lines[-1] += f", {argument}" if position else argument
    lines[-1] += f"){tail}"
    return lines


def indented(lines: Sequence[str]) -> list[str]:
    return [INDENT + line if line and not line.startswith("#") else line for line in lines]


def return_if(condition: str, result: str) -> list[str]:
    return [f"if ({condition}) {{", f"{INDENT}return {result};", "}"]


def function_text(head: list[str], body: list[str]) -> str:
    return "\n".join([*head, "{", *body, "}", ""])


class StatementPrinter:
    """`names` holds the parameters and globals. Locals are named as they are declared."""

    def __init__(
        self, names: dict[Expr | Tensor, str], namer: Namer, macro_prefix: str, externs: dict[str, str] | None = None
    ) -> None:
        self._externs = externs or {}  # the C names of the user's functions, by those of the IR
        self._names, self._namer, self._macro_prefix = names, namer, macro_prefix
        self._expressions = ExpressionPrinter(names)
        self._text = self._expressions.text
        self._scope: list[str] = []

    def block(self, body: Sequence[st.Statement]) -> list[str]:
        outer, self._scope = self._scope, []
        lines = [line for statement in body for line in self._statement(statement)]
        for name in self._scope:
            self._namer.release(name)
        self._scope = outer
        return indented(lines[1:] if lines[:1] == [""] else lines)

    def _declare(self, item: Var | Tensor) -> str:
        self._names[item] = self._namer.fresh(item.name, "t")
        self._scope.append(self._names[item])
        return self._names[item]

    def _statement(self, statement: st.Statement) -> Iterator[str]:
        text = self._text
        match statement:
            case st.For(index, start, stop, step, body, unroll):
                if statement.is_parallel:
                    yield "EMX_PARALLEL"
                if unroll is not None:
                    yield _UNROLL_HINTS[unroll]
                bounds = text(start), self._expressions.code(stop).at_least(Binding.SUM)
                i = self._declare(index)
                advance = f"++{i}" if step == 1 else f"{i} += {step}"
                yield f"for (ptrdiff_t {i} = {bounds[0]}; {i} < {bounds[1]}; {advance}) {{"
                if statement.is_parallel and is_reproducible():
                    yield f"{INDENT}EMX_DEFAULT_MODES;"  # each thread has its own
                yield from self.block(body)
                yield "}"
                self._namer.release(self._scope.pop())
            case st.While(condition, body):
                yield "for (;;) {" if condition == 1 else f"while ({text(condition)}) {{"
                yield from self.block(body)
                yield "}"
            case st.If(condition, then, otherwise):
                yield f"if ({text(condition)}) {{"
                yield from self.block(then)
                if otherwise:
                    yield "} else {"
                    yield from self.block(otherwise)
                yield "}"
            case st.Declare(variable, value, mutable):
                initial = text(value)
                yield f"{'' if mutable else 'const '}{variable.dtype.c_type} {self._declare(variable)} = {initial};"
            case st.DeclareArray(tensor, size):
                yield f"{tensor.dtype.c_type} {self._declare(tensor)}[{size}];"
            case st.Assign(target, value) | st.Store(target, value) | SetField(target, value):
                yield self._assignment(self._expressions.place(target).text, text(value), value)
            case st.Call(call, _, result):
                declared = "" if result is None else f"const {result.dtype.c_type} {self._declare(result)} = "
                function = self._externs.get(call.name, call.name)
                yield f"{declared}{function}({', '.join(self._expressions.arguments(call))});"
            case st.Fail(status, None):
                yield f"return {self._macro_prefix}_{status.name};"
            case st.Fail(_, Expr() as passed_on):
                yield f"return (int){text(passed_on)};"
            case Refuse():
                yield "return false;"
            case st.Break():
                yield "break;"
            case st.Comment(comment):
                yield ""
                yield from comment_lines(comment)
            case DeclarePointer(buffer, address, note):
                c_type = buffer.dtype.c_type
                yield f"{c_type} *const {self._declare(buffer)} = (void *){text(address)}; /* {comment_text(note)} */"
            case ReturnSize(value):
                yield f"return (size_t)({text(value)});"
            case ReportExtent(parameter, value):
                yield f"{parameter}[0] = {text(value)};"
            case Invoke():
                yield from self._invocation(statement)
            case _:
                raise TypeError(f"cannot print {statement}")

    def _assignment(self, target: str, text: str, value: Expr) -> str:
        adds = value.op is Op.ADD or (isinstance(value, Infix) and value.function is Op.ADD)
        if adds and text.startswith(f"{target} + ") and self._text(value.args[0]) == target:
            return f"{target} += {text.removeprefix(f'{target} + ')};"
        return f"{target} = {text};"

    def _invocation(self, invoke: Invoke) -> Iterator[str]:
        arguments = [self._names[a] if isinstance(a, Tensor) else self._text(a) for a in invoke.arguments]
        if invoke.traced_step is not None:
            yield f"EMX_BEFORE_LAYER({invoke.traced_step});"
        yield from call_lines(f"status = {invoke.function}" if invoke.may_fail else invoke.function, arguments, ";")
        if invoke.traced_step is not None:
            yield f"EMX_AFTER_LAYER({invoke.traced_step});"
        if invoke.may_fail:
            yield from return_if(f"status != {self._macro_prefix}_OK", "status")
