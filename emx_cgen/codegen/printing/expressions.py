"""Expressions as C text. Reductions and shared subexpressions have become statements by now."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

from emx_cgen.codegen.printing.literals import literal
from emx_cgen.codegen.printing.names import string_literal
from emx_cgen.ir.dtypes import FLOAT64, INDEX, INT64, STRING, UINT64, DType, Kind
from emx_cgen.ir.elementary import OWN_FUNCTIONS
from emx_cgen.ir.expr import Const, Expr, Helper, Sum, Var
from emx_cgen.ir.operations import Op
from emx_cgen.ir.ranges import exact_span
from emx_cgen.ir.reproducibility import TYPES_WITH_MANY_NANS, is_reproducible, shows_sign_of_nan
from emx_cgen.ir.scalar_table import SCALAR_FUNCTIONS
from emx_cgen.ir.tensor import Access, Tensor
from emx_cgen.ir.vectors import Infix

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
        if not isinstance(element, Access):
            return Code(self._names[element])
        scalar = f"{self._names[element.tensor]}[{self.text(element.args[0])}]"
        if element.op is Op.ADDRESS:
            return Code(f"&{scalar}", Binding.UNARY)
        if element.dtype is element.tensor.dtype:
            return Code(scalar)
        return Code(f"*({qualifier}{element.dtype.c_type} *)&{scalar}", Binding.UNARY)

    def code(self, expr: Expr) -> Code:
        if isinstance(expr, Var | Access):
            return self.place(expr, "const ")
        args = [self.code(arg) for arg in expr.args]
        if is_reproducible() and (pinned := _reproducible(expr, args)):
            return pinned
        match expr:
            case Const(value):
                text = f"EMX_STRING({string_literal(value)})" if expr.dtype is STRING else literal(value, expr.dtype)
                return Code(text, Binding.UNARY if text.startswith("-") else Binding.ATOM)
            case Sum():
                return _sum(expr, args)
            case Helper(name):
                return Code(f"{name}({', '.join(self.arguments(expr, args))})")
            case Infix():
                return binary(args[0], expr.c_operator, args[1])
            case Expr(Op.PRODUCT):
                return Code(" * ".join(arg.at_least(Binding.UNARY) for arg in args), Binding.PRODUCT)
            case Expr(Op.LANE):
                return Code(f"{args[0].at_least(Binding.ATOM)}[{args[1].text}]")
            case Expr(Op.SELECT | Op.GUARD):
                return conditional(*args)
            case Expr(Op.CAST, (value,)):
                return _cast(value, expr.dtype, args[0])
            case Expr(Op.BITCAST, (value,)):
                return _bitcast(value.dtype, expr.dtype, args[0])
        return _function(expr, args)

    def arguments(self, call: Helper, args: Iterable[Code] | None = None) -> list[str]:
        """A number says nothing by itself, so it gets its label."""
        labels = ("",) * (len(call.args) - len(call.labels)) + call.labels
        codes = map(self.code, call.args) if args is None else args
        return [
            f"/* {label} */ {code.text}" if label and arg.is_const else code.text
            for label, arg, code in zip(labels, call.args, codes)
        ]


def _reproducible(expr: Expr, args: list[Code]) -> Code | None:
    """The form of an operation whose usual C would leave some bits to the compiler, its library or the processor."""
    op, dtype, lanes = expr.function if isinstance(expr, Infix) else expr.op, expr.dtype, expr.dtype.lanes
    if isinstance(expr, Helper):
        op = next((known for known in (*OWN_FUNCTIONS, Op.COPYSIGN) if expr.name == f"emx_{known}_x{lanes}"), op)
    kind = f"x{lanes}" if lanes > 1 else dtype.name
    if op is Op.BITCAST and (source := expr.args[0].dtype) in TYPES_WITH_MANY_NANS:
        return _bitcast(source, dtype, called(f"emx_one_nan_{source}", *args))
    if op is Op.CAST and shows_sign_of_nan(dtype):
        return _cast(expr.args[0], dtype, called("emx_one_nan_float32", *args))
    if not dtype.is_float:
        return None
    suffix = f"_{kind}" if lanes > 1 else "f" * (dtype is not FLOAT64)
    if op in OWN_FUNCTIONS:
        return called(f"emx_own_{op}_{kind}", *args)
    if op is Op.COPYSIGN:
        return called(f"{'emx_' * (lanes > 1)}copysign{suffix}", args[0], called(f"emx_one_nan_{kind}", args[1]))
    if op in (Op.MUL, Op.DIV):  # a division by a power of two may become a product
        return called(f"emx_unfused{suffix}", binary(args[0], "*" if op is Op.MUL else "/", args[1]))
    if op in (Op.ADD, Op.SUB) and dtype is FLOAT64:
        return called("emx_double_sum", args[0], args[1] if op is Op.ADD else unary("-", args[1]))
    return None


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
        return called("__builtin_convertvector", code, Code(target.c_type))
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
