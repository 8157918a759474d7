"""The formulas of ir/elementary/ as C functions, on scalars or on vectors."""

from __future__ import annotations

from collections import Counter
from functools import cache

from emx_cgen.codegen.helpers import HelperCode
from emx_cgen.codegen.printing.expressions import Uses
from emx_cgen.codegen.printing.literals import literal
from emx_cgen.codegen.printing.statements import function_text, indented
from emx_cgen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, DType, vector_of
from emx_cgen.ir.elementary import formula_of, parameter_names
from emx_cgen.ir.elementary.terms import Primitive, Term, steps_of
from emx_cgen.ir.operations import Op

_TABLE = "emx_two_over_pi"
_LONGEST = 48  # characters; a longer expression gets a variable
_STEP_BYTES = 4  # the size of one step in Thumb-2
_OPERATORS = {
    Primitive.ADD: "+",
    Primitive.SUB: "-",
    Primitive.MUL: "*",
    Primitive.DIV: "/",
    Primitive.LESS: "<",
    Primitive.EQUAL: "==",
    Primitive.AND: "&",
    Primitive.OR: "|",
    Primitive.SHIFT_LEFT: "<<",
    Primitive.SHIFT_RIGHT: ">>",
}


@cache
def own_function(name: str, op: Op, dtype: DType) -> dict[str, HelperCode]:
    """The definition of the function, and of the table that it reads if it has one."""
    result, lanes = formula_of(op, dtype.element), dtype.lanes
    printer = _Printer(result, parameter_names(op), lanes)
    linkage, c_type = printer.uses.one("EMX_POLYNOMIAL") if lanes > 1 else "static", printer.c_type(result.dtype)
    head = f"{linkage} {c_type} {name}({', '.join(f'{c_type} {parameter}' for parameter in parameter_names(op))})"
    about = f"/* {op}, from operations that IEEE 754 defines exactly. Their order must stay as it is. */"
    lines: list[str] = []
    value = printer.text(result, lines, {})
    text = function_text([about, head], indented([*lines, f"return {_bare(value)};"]))
    definitions = {name: HelperCode(text, tuple(printer.uses), True, code_bytes=_STEP_BYTES * len(steps_of(result)))}
    for words in {term.detail for term in steps_of(result) if term.step is Primitive.LOOK_UP}:
        rows = (" ".join(f"0x{word:08X}u," for word in words[n : n + 8]) for n in range(0, len(words), 8))
        table = [f"static const uint32_t {_TABLE}[] = {{", *indented(list(rows)), "};\n"]
        definitions[_TABLE] = HelperCode("\n".join(table))
    return definitions


def _bare(text: str) -> str:
    """The printer puts parentheses around every expression that is not a name, a number or a call."""
    return text[1:-1] if text.startswith("(") else text


@cache
def _always_needed(term: Term) -> frozenset[Term]:
    """The terms that a term needs, whichever way its conditions go."""
    needs = [_always_needed(arg) for arg in term.args]
    return frozenset({term}).union(*([needs[0], needs[1] & needs[2]] if term.step is Primitive.WHERE else needs))


class _Printer:
    """Scalars compute only the chosen side of a `where`, and vectors both."""

    def __init__(self, result: Term, parameters: list[str], lanes: int) -> None:
        self.uses, self._parameters, self._lanes, self._variables = Uses(), parameters, lanes, 0
        self._order = steps_of(result)
        self._readers = Counter(arg for term in self._order for arg in term.args)

    def c_type(self, dtype: DType) -> str:
        held = dtype if self._lanes == 1 else vector_of(INT32 if dtype is BOOL else dtype, self._lanes)
        return self.uses.one(held.c_type)

    def text(self, result: Term, lines: list[str], outer: dict[Term, str]) -> str:
        """Adds the statements that it needs to `lines`. `outer` has what enclosing blocks have computed."""
        known = dict(outer)
        for term in self._order:
            if term not in known and (self._lanes > 1 or term in _always_needed(result)):
                if term.step is Primitive.WHERE and self._lanes == 1:
                    known[term] = self._choice(term, lines, known)
                else:
                    known[term] = self._held(term, self._operation(term, [known[arg] for arg in term.args]), lines)
        return known[result]

    def _variable(self) -> str:
        self._variables += 1
        return f"t{self._variables}"

    def _held(self, term: Term, text: str, lines: list[str]) -> str:
        if not term.args or (self._readers[term] < 2 and len(text) <= _LONGEST):
            return text
        lines.append(f"const {self.c_type(term.dtype)} {(name := self._variable())} = {_bare(text)};")
        return name

    def _choice(self, term: Term, lines: list[str], known: dict[Term, str]) -> str:
        condition, blocks = known[term.args[0]], (list[str](), list[str]())
        then, otherwise = (self.text(side, block, known) for side, block in zip(term.args[1:], blocks))
        if not any(blocks):
            return self._held(term, f"({condition} ? {then} : {otherwise})", lines)
        name = self._variable()
        lines += [f"{self.c_type(term.dtype)} {name};", f"if ({_bare(condition)}) {{"]
        lines += [*indented([*blocks[0], f"{name} = {_bare(then)};"]), "} else {"]
        lines += [*indented([*blocks[1], f"{name} = {_bare(otherwise)};"]), "}"]
        return name

    def _operation(self, term: Term, args: list[str]) -> str:
        dtype, is_scalar, use = term.dtype, self._lanes == 1, self.uses.one
        suffix = ("f" if dtype is FLOAT32 else "") if is_scalar else f"_x{self._lanes}"
        match term.step:
            case Primitive.OPERAND:
                return str(self._parameters[term.detail])
            case Primitive.CONSTANT:
                return _constant(term)
            case Primitive.MUL | Primitive.DIV if dtype.is_float:
                return f"{use(f'emx_unfused{suffix}')}({args[0]} {_OPERATORS[term.step]} {args[1]})"
            case Primitive.ADD | Primitive.SUB if dtype is FLOAT64:
                addend = _bare(args[1]) if term.step is Primitive.ADD else "-" + args[1]
                return f"{use('emx_double_sum')}({_bare(args[0])}, {addend})"
            case Primitive.NEG | Primitive.NOT:
                return f"({'-' if term.step is Primitive.NEG else '!' if is_scalar else '~'}{args[0]})"
            case Primitive.AND | Primitive.OR if dtype is BOOL and is_scalar:
                return f"({args[0]} {_OPERATORS[term.step] * 2} {args[1]})"
            case Primitive.FABS | Primitive.SQRT | Primitive.COPYSIGN | Primitive.WHERE:
                name = "select" if term.step is Primitive.WHERE else term.step.name.lower()
                spread = (
                    _bare(text)
                    if is_scalar or arg.step is not Primitive.CONSTANT
                    else f"{use('emx_splat' + suffix)}({_bare(text)})"
                    for arg, text in zip(term.args, args)
                )
                return f"{use('emx_' * (not is_scalar) + name + suffix)}({', '.join(spread)})"
            case Primitive.REINTERPRET if is_scalar:
                union = f"union {{ {self.c_type(term.args[0].dtype)} from; {self.c_type(dtype)} to; }}"
                return f"((({union}){{{_bare(args[0])}}}).to)"
            case Primitive.REINTERPRET | Primitive.CONVERT:
                return f"(({self.c_type(dtype)}){args[0]})"
            case Primitive.LOOK_UP:
                return f"(({dtype.c_type}){use(_TABLE)}[{_bare(args[0])}])"
        return f"({args[0]} {_OPERATORS[term.step]} {args[1]})"


def _constant(term: Term) -> str:
    value = term.value.item()
    if not term.dtype.is_float:
        return f"{value}u" if value < 256 else f"0x{value:X}u"
    text = literal(value, term.dtype)
    text = f"(double){text}" if term.dtype is FLOAT64 and text[-1].isupper() else text  # NAN and INFINITY are floats
    return f"({text})" if text[0] in "-(" else text
