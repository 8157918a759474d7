"""Expressions as C text. Reductions and shared subexpressions have become statements by now."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

from emx_cgen.codegen.printing.literals import literal
from emx_cgen.codegen.printing.names import string_literal
from emx_cgen.ir.dtypes import INDEX, INT64, STRING, UINT64, DType, Kind
from emx_cgen.ir.expr import Const, Expr, Helper, Sum, Var
from emx_cgen.ir.operations import Op
from emx_cgen.ir.ranges import exact_span
from emx_cgen.ir.scalar_table import SCALAR_FUNCTIONS
from emx_cgen.ir.tensor import Access, Tensor
from emx_cgen.ir.vectors import Infix

Names = Mapping[Expr | Tensor, str]


class Uses(dict[str, None]):
    """The functions, macros and types that have been printed, in the order of their first mention."""

    def add(self, *names: str) -> None:
        for name in names:
            self[name] = None

    def one(self, name: str) -> str:
        """Adds the name and returns it, for use inside the text that names it."""
        self[name] = None
        return name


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
    uses: tuple[str, ...] = ()  # the functions, macros and types that the text names, in its order
    operator: str = ""

    def at_least(self, binding: Binding) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


_BINDINGS = {"+": Binding.SUM, "-": Binding.SUM, "*": Binding.PRODUCT, "/": Binding.PRODUCT, "%": Binding.PRODUCT}
_COMPARISONS = ("<", "<=", "==", "!=")


def binary(a: Code, operator: str, b: Code) -> Code:
    if operator in _BINDINGS:
        binding = _BINDINGS[operator]
        return Code(f"{a.at_least(binding)} {operator} {b.at_least(Binding(binding + 1))}", binding, a.uses + b.uses)
    least = Binding.SUM if operator in _COMPARISONS else Binding.UNARY
    chained = a.operator == operator and operator in ("&&", "||")
    left = a.text if chained else f"({a.text})" if a.text.startswith("!") else a.at_least(least)
    return Code(f"{left} {operator} {b.at_least(least)}", Binding.LOOSE, a.uses + b.uses, operator)


def unary(operator: str, a: Code) -> Code:
    return Code(operator + a.at_least(Binding.ATOM), Binding.UNARY, a.uses)


def converted(c_type: str, a: Code) -> Code:
    return Code(f"({c_type}){a.at_least(Binding.UNARY)}", Binding.UNARY, (c_type, *a.uses))


def called(name: str, *args: Code) -> Code:
    return Code(f"{name}({', '.join(arg.text for arg in args)})", Binding.ATOM, (name, *_uses_of(args)))


def _uses_of(codes: Iterable[Code]) -> tuple[str, ...]:
    return tuple(name for code in codes for name in code.uses)


def conditional(test: Code, then: Code, otherwise: Code) -> Code:
    parts = (test.at_least(Binding.UNARY), then.at_least(Binding.SUM), otherwise.at_least(Binding.SUM))
    return Code("{} ? {} : {}".format(*parts), Binding.LOOSE, test.uses + then.uses + otherwise.uses)


class ExpressionPrinter:
    def __init__(self, names: Names, uses: Uses | None = None) -> None:
        self._names, self._uses = names, Uses() if uses is None else uses

    def text(self, expr: Expr, binding: Binding = Binding.LOOSE) -> str:
        """Adds what the text names to the printer's `uses`."""
        return self.noted(self.code(expr)).at_least(binding)

    def noted(self, code: Code) -> Code:
        self._uses.add(*code.uses)
        return code

    def place(self, element: Expr, qualifier: str = "") -> Code:
        """A variable or an element, which may be the first of a vector's."""
        if not isinstance(element, Access):
            return Code(self._names[element])
        index = self.code(element.args[0])
        scalar = f"{self._names[element.tensor]}[{index.text}]"
        if element.op is Op.ADDRESS:
            return Code(f"&{scalar}", Binding.UNARY, index.uses)
        if element.dtype is element.tensor.dtype:
            return Code(scalar, Binding.ATOM, index.uses)
        c_type = element.dtype.c_type
        return Code(f"*({qualifier}{c_type} *)&{scalar}", Binding.UNARY, (c_type, *index.uses))

    def code(self, expr: Expr) -> Code:
        if isinstance(expr, Var | Access):
            return self.place(expr, "const ")
        if isinstance(expr, Helper):
            return self.call(expr, expr.name)
        args = [self.code(arg) for arg in expr.args]
        match expr:
            case Const(value) if expr.dtype is STRING:
                return called("EMX_STRING", Code(string_literal(value)))
            case Const(value):
                text = literal(value, expr.dtype)
                return Code(text, Binding.UNARY if text.startswith("-") else Binding.ATOM)
            case Sum():
                return _sum(expr, args)
            case Infix():
                return binary(args[0], expr.c_operator, args[1])
            case Expr(Op.PRODUCT):
                return Code(" * ".join(arg.at_least(Binding.UNARY) for arg in args), Binding.PRODUCT, _uses_of(args))
            case Expr(Op.LANE):
                return Code(f"{args[0].at_least(Binding.ATOM)}[{args[1].text}]", Binding.ATOM, _uses_of(args))
            case Expr(Op.SELECT | Op.GUARD):
                return conditional(*args)
            case Expr(Op.CAST, (value,)):
                return _cast(value, expr.dtype, args[0])
            case Expr(Op.BITCAST, (value,)):
                return _bitcast(value.dtype, expr.dtype, args[0])
        return _function(expr, args)

    def call(self, call: Helper, name: str) -> Code:
        """A number says nothing by itself, so it gets its label."""
        labels = ("",) * (len(call.args) - len(call.labels)) + call.labels
        codes = (
            code._replace(text=f"/* {label} */ {code.text}") if label and arg.is_const else code
            for label, arg, code in zip(labels, call.args, map(self.code, call.args))
        )
        return called(name, *codes)


def _sum(expr: Sum, args: list[Code]) -> Code:
    offset, factors = expr.offset, expr.coefficients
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
        return called("__builtin_convertvector", code, Code(target.c_type, uses=(target.c_type,)))
    if source.is_float and source.wide is not source:
        return called(f"emx_{source.name}_to_float", code)
    if target.is_float and target.wide is not target:
        return called(f"emx_float_to_{target.name}", code)
    if target.is_integer and target.wide is not target:
        low = binary(code, "&", Code(str(2**target.bits - 1)))
        sign = Code(str(2 ** (target.bits - 1)))
        return converted(target.c_type, binary(binary(low, "^", sign), "-", sign) if target.kind is Kind.INT else low)
    if source.is_float and target.is_integer and not target.holds(value.lo, value.hi):
        name = f"emx_to_{'signed' if target.kind is Kind.INT else 'unsigned'}{'f' if source.bits == 32 else ''}"
        code = called(name, code, Code(literal(target.limits[1], INT64 if target.kind is Kind.INT else UINT64)))
    return converted(target.c_type, code)


def _bitcast(source: DType, target: DType, code: Code) -> Code:
    if target.lanes > 1:
        return converted(target.c_type, code)
    union = f"union {{ {source.c_type} from; {target.c_type} to; }}"
    return Code(f"(({union}){{{code.text}}}).to", Binding.ATOM, (source.c_type, target.c_type, *code.uses))


def _function(expr: Expr, args: list[Code]) -> Code:
    function, dtype = SCALAR_FUNCTIONS[expr.op], expr.args[0].dtype
    if dtype.is_integer and function.result is None:
        return _integer_function(expr, args)
    return _applied(function.c_form(dtype), args)


def _is_negative_number(code: Code) -> bool:
    return code.binding is Binding.UNARY and code.text[0] == "-" and code.text[1].isdigit()


def _applied(form: str, args: list[Code]) -> Code:
    if form[0].isalpha():
        return called(form, *args)
    if form in "+-" and len(args) == 2 and _is_negative_number(args[1]):
        return binary(args[0], "-" if form == "+" else "+", Code(args[1].text[1:]))
    return unary(form, args[0]) if len(args) == 1 else binary(args[0], form, args[1])


def _integer_function(expr: Expr, args: list[Code]) -> Code:
    """Plain C where the operands' ranges make it safe; otherwise through unsigned types or a helper."""
    op, dtype, (a, b) = expr.op, expr.dtype, (expr.args[0], expr.args[-1])
    function = SCALAR_FUNCTIONS[op]
    form = function.c_form(dtype)
    if op in (Op.MAX, Op.MIN):
        return conditional(binary(args[0], ">" if op is Op.MAX else "<", args[1]), *args)
    if dtype is INDEX:
        return _applied({Op.FLOORDIV: "/", Op.FLOORMOD: "%"}[op] if a.lo >= 0 else form, args)
    in_range = 0 <= b.lo <= b.hi < dtype.bits
    if op in (Op.DIV, Op.REM) and (b.lo > 0 or b.hi < -1):
        form = "/" if op is Op.DIV else "%"
    elif op in (Op.SHIFT_LEFT, Op.SHIFT_RIGHT) and in_range:
        form = "<<" if op is Op.SHIFT_LEFT else ">>"
    unsigned = f"uint{max(dtype.bits, 32)}_t"
    if form[0].isalpha():
        if function.sized or op is Op.SHIFT_LEFT:
            args = [converted("uint64_t", arg) for arg in args]
        args += [Code(str(dtype.bits))] * function.sized
    elif form in ("+", "-", "*", "<<") and dtype.c_type != unsigned and not _cannot_overflow(expr):
        args = [converted(unsigned, arg) for arg in args]
    elif dtype.bits >= 32:
        return _applied(form, args)
    return converted(dtype.c_type, _applied(form, args))


def _cannot_overflow(expr: Expr) -> bool:
    if expr.op is not Op.SHIFT_LEFT and math.prod(max(-arg.lo, arg.hi, 2) for arg in expr.args) < 2**31:
        return True
    return exact_span(expr.op, expr.args, expr.dtype) is not None
