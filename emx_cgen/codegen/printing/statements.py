"""Statements as C text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from emx_cgen.codegen.printing.expressions import Binding, ExpressionPrinter, Uses
from emx_cgen.codegen.printing.names import Namer, comment_text
from emx_cgen.ir import statements as st
from emx_cgen.ir.expr import Expr, Var
from emx_cgen.ir.functions import DeclarePointer, Function, Invoke, Refuse, ReportExtent, ReturnSize, SetField
from emx_cgen.ir.operations import Op
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.tensor import Tensor
from emx_cgen.ir.vectors import Infix

INDENT = "    "
WIDTH = 116
_UNROLL_HINTS = {Unroll.FULLY: "EMX_UNROLL", Unroll.NEVER: "EMX_NO_UNROLL", Unroll.AS_VECTOR: "EMX_LANE_LOOP"}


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
    """`names` holds the parameters and globals. Locals are named as they are declared.

    `callees` holds the C names of the layers' functions and of the user's. With `traces`, hooks surround each layer.
    """

    def __init__(
        self,
        names: dict[Expr | Tensor, str],
        namer: Namer,
        macro_prefix: str,
        uses: Uses,
        callees: Mapping[str, str] | Mapping[Function, str] | None = None,
        traces: bool = False,
    ) -> None:
        self.step_starts: list[tuple[int, int]] = []  # the index of each line at which a step starts, and that step
        self._names, self._namer, self._macro_prefix, self._uses = names, namer, macro_prefix, uses
        self._callees: Mapping[Any, str] = callees or {}
        self._traces = traces
        self._expressions = ExpressionPrinter(names, uses)
        self._lines: list[str] = []
        self._scope: list[str] = []
        self._indent = ""

    def block(self, body: Sequence[st.Statement]) -> list[str]:
        """Prints the body one level further in, and returns all lines so far."""
        outer, lines, start = (self._scope, self._indent), self._lines, len(self._lines)
        self._scope, self._indent = [], self._indent + INDENT
        for statement in body:
            lines += [""] * (isinstance(statement, st.Comment) and len(lines) > start)
            for line in self._statement(statement):
                lines.append(self._indent + line)
        for name in self._scope:
            self._namer.release(name)
        self._scope, self._indent = outer
        return lines

    def _declare(self, item: Var | Tensor) -> str:
        self._names[item] = self._namer.fresh(item.name, "t")
        self._scope.append(self._names[item])
        return self._names[item]

    def _statement(self, statement: st.Statement) -> Iterator[str]:
        text, use = self._expressions.text, self._uses.one
        match statement:
            case st.For(index, start, stop, step, body, unroll):
                if statement.is_parallel:
                    yield use("EMX_PARALLEL")
                if unroll is not None:
                    yield use(_UNROLL_HINTS[unroll])
                bounds = text(start), text(stop, Binding.SUM)
                i = self._declare(index)
                advance = f"++{i}" if step == 1 else f"{i} += {step}"
                yield f"for (ptrdiff_t {i} = {bounds[0]}; {i} < {bounds[1]}; {advance}) {{"
                self.block(body)
                yield "}"
                self._namer.release(self._scope.pop())
            case st.While(condition, body):
                yield "for (;;) {" if condition == 1 else f"while ({text(condition)}) {{"
                self.block(body)
                yield "}"
            case st.If(condition, then, otherwise):
                yield f"if ({text(condition)}) {{"
                self.block(then)
                if otherwise:
                    yield "} else {"
                    self.block(otherwise)
                yield "}"
            case st.Declare(variable, value, mutable):
                c_type, initial = use(variable.dtype.c_type), text(value)
                yield f"{'' if mutable else 'const '}{c_type} {self._declare(variable)} = {initial};"
            case st.DeclareArray(tensor, size):
                yield f"{use(tensor.dtype.c_type)} {self._declare(tensor)}[{size}];"
            case st.Assign(target, value) | st.Store(target, value) | SetField(target, value):
                yield self._assignment(target, value)
            case st.Call(call, _, result):
                declared = "" if result is None else f"const {use(result.dtype.c_type)} {self._declare(result)} = "
                code = self._expressions.call(call, self._callees.get(call.name, call.name))
                yield f"{declared}{self._expressions.noted(code).text};"
            case st.Fail(status, None):
                yield f"return {self._macro_prefix}_{status.name};"
            case st.Fail(_, Expr() as passed_on):
                yield f"return (int){text(passed_on)};"
            case Refuse():
                yield "return false;"
            case st.Break():
                yield "break;"
            case st.DefaultModes():
                yield f"{use('EMX_DEFAULT_MODES')};"
            case st.Comment(comment, step):
                self.step_starts += [] if step is None else [(len(self._lines), step)]
                yield from comment_lines(comment)
            case DeclarePointer(buffer, address, note):
                pointer = f"{use(buffer.dtype.c_type)} *const {self._declare(buffer)}"
                yield f"{pointer} = (void *){text(address)}; /* {comment_text(note)} */"
            case ReturnSize(value):
                yield f"return (size_t)({text(value)});"
            case ReportExtent(parameter, value):
                yield f"{parameter}[0] = {text(value)};"
            case Invoke():
                yield from self._invocation(statement)
            case _:
                raise TypeError(f"cannot print {statement}")

    def _assignment(self, target: Expr, value: Expr) -> str:
        place, text = self._expressions.noted(self._expressions.place(target)).text, self._expressions.text(value)
        adds = value.op is Op.ADD or (isinstance(value, Infix) and value.function is Op.ADD)
        if adds and value.args[0] is target and text.startswith(f"{place} + "):
            return f"{place} += {text.removeprefix(f'{place} + ')};"
        return f"{place} = {text};"

    def _invocation(self, invoke: Invoke) -> Iterator[str]:
        name, may_fail = self._callees[invoke.function], invoke.function.may_fail
        if self._traces:
            yield f"{self._uses.one('EMX_BEFORE_LAYER')}({invoke.step});"
        arguments = [self._names[a] if isinstance(a, Tensor) else self._expressions.text(a) for a in invoke.arguments]
        yield from call_lines(f"status = {name}" if may_fail else name, arguments, ";")
        if self._traces:
            yield f"{self._uses.one('EMX_AFTER_LAYER')}({invoke.step});"
        if may_fail:
            yield from return_if(f"status != {self._macro_prefix}_OK", "status")
