"""Expressions as C text. Reductions and shared subexpressions have become statements by now."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from emx_cgen.codegen.printing.literals import literal
from emx_cgen.codegen.printing.names import string_literal
from emx_cgen.ir.dtypes import INDEX, INT64, STRING, UINT64, DType
from emx_cgen.ir.expr import Expr
from emx_cgen.ir.ranges import exact_span
from emx_cgen.ir.scalar_table import SCALAR_FUNCTIONS
from emx_cgen.ir.tensor import Tensor

Names = Mapping[Expr | Tensor, str]


class Binding(IntEnum):
    """How tightly a piece of text holds together. Whatever a reader might doubt counts as LOOSE."""

    LOOSE = 0
    SUM = 1
    PRODUCT = 2
    UNARY = 3
    ATOM = 4


class Code(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM
    operator: str = ""

    def at_least(self, binding: Binding) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


_BINDINGS = {"+": Binding.SUM, "-": Binding.SUM, "*": Binding.PRODUCT, "/": Binding.PRODUCT, "%": Binding.PRODUCT}
_COMPARISONS = ("<", "<=", "==", "!=")


def binary(a: Code, operator: str, b: Code) -> Code:
    if operator in _BINDINGS:
        binding = _BINDINGS[operator]
        return Code(f"{a.at_least(binding)} {operator} {b.at_least(Binding(binding + 1))}", binding)
    least = Binding.SUM if operator in _COMPARISONS else Binding.UNARY
    chained = a.operator == operator and operator in ("&&", "||")
    left = a.text if chained else f"({a.text})" if a.text.startswith("!") else a.at_least(least)
    return Code(f"{left} {operator} {b.at_least(least)}", Binding.LOOSE, operator)


def unary(operator: str, a: Code) -> Code:
    return Code(operator + a.at_least(Binding.ATOM), Binding.UNARY)


def converted(c_type: str, a: Code) -> Code:
    return Code(f"({c_type}){a.at_least(Binding.UNARY)}", Binding.UNARY)


def called(name: str, *args: Code) -> Code:
    return Code(f"{name}({', '.join(arg.text for arg in args)})")


def conditional(test: Code, then: Code, otherwise: Code) -> Code:
    parts = (test.at_least(Binding.UNARY), then.at_least(Binding.SUM), otherwise.at_least(Binding.SUM))
    return Code("{} ? {} : {}".format(*parts), Binding.LOOSE)


class ExpressionPrinter:
    def __init__(self, names: Names) -> None:
        self._names = names

    def text(self, expr: Expr) -> str:
        return self.code(expr).text

    def place(self, element: Expr, qualifier: str = "") -> Code:
        """A variable or an element, which may be the first of a vector's."""
        if element.op == "var":
            return Code(self._names[element])
        scalar = f"{self._names[element.attr]}[{self.text(element.args[0])}]"
        if element.op == "address":
            return Code(f"&{scalar}", Binding.UNARY)
        if element.dtype is element.attr.dtype:
            return Code(scalar)
        return Code(f"*({qualifier}{element.dtype.c_type} *)&{scalar}", Binding.UNARY)

    def code(self, expr: Expr) -> Code:
        op, dtype = expr.op, expr.dtype
        if op == "const":
            text = f"EMX_STRING({string_literal(expr.value)})" if dtype is STRING else literal(expr.value, dtype)
            return Code(text, Binding.UNARY if text.startswith("-") else Binding.ATOM)
        if op in ("var", "load", "address"):
            return self.place(expr, "const ")
        args = [self.code(arg) for arg in expr.args]
        if op == "sum":
            return _sum(expr, args)
        if op == "product":
            return Code(" * ".join(arg.at_least(Binding.UNARY) for arg in args), Binding.PRODUCT)
        if op == "helper":
            return called(expr.attr, *args)
        if op == "lane":
            return Code(f"{args[0].at_least(Binding.ATOM)}[{args[1].text}]")
        if op == "infix":
            return binary(args[0], expr.attr, args[1])
        if op in ("select", "guard"):
            return conditional(*args)
        if op == "cast":
            return _cast(expr.args[0], dtype, args[0])
        if op == "bitcast":
            return _bitcast(expr.args[0].dtype, dtype, args[0])
        return _function(expr, args)


def _sum(expr: Expr, args: list[Code]) -> Code:
    offset, factors = expr.attr
    terms = [
        (factor < 0, arg if abs(factor) == 1 else binary(arg, "*", Code(str(abs(factor)))))
        for factor, arg in zip(factors, args)
    ]
    if offset:
        terms.insert(0 if terms[0][0] and offset > 0 else len(terms), (offset < 0, Code(str(abs(offset)))))
    (negative, total), *rest = terms
    total = unary("-", total) if negative else total
    for negative, term in rest:
        total = binary(total, "-" if negative else "+", term)
    return total


def _cast(value: Expr, target: DType, code: Code) -> Code:
    source = value.dtype
    if target.lanes > 1:
        return called("__builtin_convertvector", code, Code(target.c_type))
    if source.is_float and source.wide is not source:
        return called(f"emx_{source.name}_to_float", code)
    if target.is_float and target.wide is not target:
        return called(f"emx_float_to_{target.name}", code)
    if target.is_integer and target.wide is not target:
        low = binary(code, "&", Code(str(2**target.bits - 1)))
        sign = Code(str(2 ** (target.bits - 1)))
        return converted(target.c_type, binary(binary(low, "^", sign), "-", sign) if target.kind == "int" else low)
    if source.is_float and target.is_integer and not target.holds(value.lo, value.hi):
        name = f"emx_to_{'signed' if target.kind == 'int' else 'unsigned'}{'f' if source.bits == 32 else ''}"
        code = called(name, code, Code(literal(target.limits[1], INT64 if target.kind == "int" else UINT64)))
    return converted(target.c_type, code)


def _bitcast(source: DType, target: DType, code: Code) -> Code:
    if target.lanes > 1:
        return converted(target.c_type, code)
    return Code(f"((union {{ {source.c_type} from; {target.c_type} to; }}){{{code.text}}}).to")


def _function(expr: Expr, args: list[Code]) -> Code:
    function, dtype = SCALAR_FUNCTIONS[expr.op], expr.args[0].dtype
    if dtype.is_integer and function.result is None:
        return _integer_function(expr, args)
    return _applied(function.c_form(dtype), args)


def _applied(form: str, args: list[Code]) -> Code:
    if form[0].isalpha():
        return called(form, *args)
    if form in "+-" and len(args) == 2 and re.fullmatch(r"-[0-9][\w.+-]*", args[1].text):
        return binary(args[0], "-" if form == "+" else "+", Code(args[1].text[1:]))
    return unary(form, args[0]) if len(args) == 1 else binary(args[0], form, args[1])


def _integer_function(expr: Expr, args: list[Code]) -> Code:
    """Plain C where the operands' ranges make it safe; otherwise through unsigned types or a helper."""
    op, dtype, (a, b) = expr.op, expr.dtype, (expr.args[0], expr.args[-1])
    function = SCALAR_FUNCTIONS[op]
    form = function.c_form(dtype)
    if op in ("max", "min"):
        return conditional(binary(args[0], ">" if op == "max" else "<", args[1]), *args)
    if dtype is INDEX:
        return _applied({"floordiv": "/", "floormod": "%"}[op] if a.lo >= 0 else form, args)
    in_range = 0 <= b.lo <= b.hi < dtype.bits
    if op in ("div", "rem") and (b.lo > 0 or b.hi < -1):
        form = "/" if op == "div" else "%"
    elif op in ("shift_left", "shift_right") and in_range:
        form = "<<" if op == "shift_left" else ">>"
    unsigned = f"uint{max(dtype.bits, 32)}_t"
    if form[0].isalpha():
        if function.sized or op == "shift_left":
            args = [converted("uint64_t", arg) for arg in args]
        args += [Code(str(dtype.bits))] * function.sized
    elif form in ("+", "-", "*", "<<") and dtype.c_type != unsigned and not _cannot_overflow(expr):
        args = [converted(unsigned, arg) for arg in args]
    elif dtype.bits >= 32:
        return _applied(form, args)
    return converted(dtype.c_type, _applied(form, args))


def _cannot_overflow(expr: Expr) -> bool:
    if expr.op != "shift_left" and math.prod(max(-arg.lo, arg.hi, 2) for arg in expr.args) < 2**31:
        return True
    return exact_span(expr.op, expr.args, expr.dtype) is not None
