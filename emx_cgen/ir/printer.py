"""The IR as text, for people and for tests. docs/architecture.md explains the notation.

Names are given in the order of first use, so the same graph always gives the same text.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from emx_cgen.ir import functions as f
from emx_cgen.ir import graph as g
from emx_cgen.ir import statements as st
from emx_cgen.ir.attention import Attention
from emx_cgen.ir.chains import Beat, Chain
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.dtypes import BOOL, FLOAT32, INDEX, STRING
from emx_cgen.ir.expr import Const, Expr, Extent, Helper, Reduce, Sum, Var, as_expr, derived_in, walk
from emx_cgen.ir.operations import Op
from emx_cgen.ir.plans import Plan
from emx_cgen.ir.scalar_table import SCALAR_FUNCTIONS
from emx_cgen.ir.tensor import Access, Address, Tensor
from emx_cgen.ir.vectors import Infix

_INDENT = "  "
_MOST_SHOWN = 8  # elements of a weight
_MOST_REPEATED = 12  # the size of the largest expression that is written out at each use
_SUM, _PRODUCT, _ATOM = range(1, 4)  # how tightly text binds; comparisons and logic are 0
_BINDINGS = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "//": _PRODUCT, "%": _PRODUCT}
_SIGNS = {
    **{op: row.c_form(FLOAT32) for op, row in SCALAR_FUNCTIONS.items() if row.arity == 2},
    Op.FLOORDIV: "//",
    Op.FLOORMOD: "%",
    Op.SHIFT_LEFT: "<<",
    Op.SHIFT_RIGHT: ">>",
}

_Text = tuple[str, int]


def format_graph(graph: g.Graph, places: Mapping[Tensor, Extent] | None = None) -> str:
    """`places` has the offset of each buffer in the workspace, once those are known."""
    printer = _Printer(places)
    lines = [f"dim {printer.name(dim)}{'' if dim.capacity is None else f' <= {dim.capacity}'}" for dim in graph.dims]
    lines += printer.declarations([*graph.input_tensors, *graph.output_tensors])
    return "\n".join([*lines, *printer.nodes(graph.nodes)]) + "\n"


def format_functions(functions: Sequence[f.Function], entry: Sequence[st.Statement] = ()) -> str:
    printer = _Printer()
    lines = [line for function in functions for line in (*printer.function(function), "")]
    return "\n".join([*lines, *["run:"] * bool(entry), *_indented(printer.statements(entry))]) + "\n"


def format_node(node: g.Node) -> str:
    return "\n".join(_Printer().nodes([node])).strip("\n")


def _bound(text: _Text, least: int) -> str:
    return text[0] if text[1] >= least else f"({text[0]})"


def _number(value: object, expr: Expr) -> str:
    """An index, a float32, a bool or a string as it is; any other with its type after it."""
    if isinstance(value, str):
        return ascii(value)
    text = str(expr.dtype.wide.numpy.type(value)).lower()
    return text if expr.dtype in (INDEX, FLOAT32, BOOL) else f"{text}:{expr.dtype}"


def _polynomial(terms: Sequence[tuple[int, _Text | None]]) -> _Text:
    text = ""
    for factor, term in (pair for pair in terms if pair[0]):
        text += (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
        if term is None:
            text += str(abs(factor))
        else:
            text += _bound(term, _PRODUCT) + f" * {abs(factor)}" * (abs(factor) != 1)
    return text, _SUM


def _indented(lines: Iterable[str]) -> list[str]:
    return [_INDENT + line for line in lines if line]


class _Printer:
    def __init__(self, places: Mapping[Tensor, Extent] | None = None) -> None:
        self._places = places or {}
        self._functions: dict[f.Function, str] = {}
        self._names: dict[Var | Tensor | g.Check, str] = {}
        self._uses: Counter[str] = Counter()  # how often each name has been given
        self._locals: dict[Var, str] = {}  # the names in the node that is being printed
        self._declared: set[Tensor | Var] = set()
        self._shared: list[str] = []  # the definitions of what the current line names with $

    def name(self, item: Var | Tensor | g.Check) -> str:
        if isinstance(item, Var) and item.is_local:
            if item not in self._locals:
                taken = {*self._locals.values()}
                numbered = (item.name + (f".{n}" if n > 1 else "") for n in range(1, len(taken) + len(self._uses) + 2))
                self._locals[item] = next(name for name in numbered if name not in taken and name not in self._uses)
            return self._locals[item]
        if item not in self._names:
            own = "check" if isinstance(item, g.Check) else re.sub(r"[^A-Za-z0-9]+", "_", item.name).strip("_")[-40:]
            base = f"%{own or 't'}" if isinstance(item, Tensor) else own or "n"
            self._uses[base] += 1
            self._names[item] = base if self._uses[base] == 1 else f"{base}.{self._uses[base]}"
        return self._names[item]

    def text(self, value: Extent) -> str:
        root = as_expr(value)
        parts = list(walk(root))
        uses = Counter(arg for part in parts for arg in part.args)
        done: dict[Expr, _Text] = {}
        for part in parts:
            done[part] = self._operation(part, [done[arg] for arg in part.args])
            if uses[part] > 1 and part.tree_size > _MOST_REPEATED:
                self._shared.append(f"${len(self._shared) + 1} = {done[part][0]}")
                done[part] = f"${len(self._shared)}", _ATOM
        return done[root][0]

    def _list(self, values: Iterable[Extent]) -> str:
        return f"[{', '.join(map(self.text, values))}]"

    def _operation(self, expr: Expr, args: list[_Text]) -> _Text:
        listed = ", ".join(text for text, _ in args)
        match expr:
            case Const(value):
                return _number(value, expr), _ATOM
            case Var():
                return self.name(expr), _ATOM
            case Access(tensor):
                vector = "" if isinstance(expr, Address) or expr.dtype is tensor.dtype else f":{expr.dtype}"
                return f"{'&' * isinstance(expr, Address)}{self.name(tensor)}[{listed}]{vector}", _ATOM
            case Sum(_, coefficients, offset):
                return _polynomial([*zip(coefficients, args), (offset, None)])
            case Reduce(combiner):
                loops = ", ".join(f"{self.name(axis)} < {extent[0]}" for axis, extent in zip(expr.axes, args[1:]))
                return f"reduce_{combiner}({loops}: {args[0][0]})", _ATOM
            case Helper(name):
                return f"{name}({listed})", _ATOM
            case Expr(Op.PRODUCT):
                return " * ".join(_bound(arg, _ATOM) for arg in args), _PRODUCT
            case Expr(Op.CAST | Op.BITCAST):
                return f"{'bits_as_' * (expr.op is Op.BITCAST)}{expr.dtype}({listed})", _ATOM
        sign = expr.c_operator if isinstance(expr, Infix) else _SIGNS.get(expr.op, "")
        if not sign or sign[0].isalpha():
            return f"{expr.op}({listed})", _ATOM
        if sign in ("<<", ">>", "&", "|", "^"):
            return f"{_bound(args[0], _ATOM)} {sign} {_bound(args[1], _ATOM)}", 0
        binding = _BINDINGS.get(sign, 0)
        return f"{_bound(args[0], max(binding, _SUM))} {sign} {_bound(args[1], binding + 1)}", binding

    def _line(self, text: str) -> list[str]:
        shared, self._shared = self._shared, []
        return [text, *(f"{_INDENT * 2}where {definition}" for definition in shared)]

    def _derived(self, values: Iterable[Extent]) -> Iterator[str]:
        for derived in derived_in(map(as_expr, values), self._declared.__contains__):
            self._declared.add(derived)
            yield from self._line(f"extent {self.name(derived)} = {self.text(derived.definition)}")

    def declarations(self, tensors: Iterable[Tensor]) -> Iterator[str]:
        for tensor in tensors:
            chain = [tensor]
            while chain[-1].alias:
                chain.append(chain[-1].alias.base)
            for new in reversed(chain):
                if new not in self._declared:
                    self._declared.add(new)
                    yield from self._derived([*new.shape, *((new.alias.offset, *new.strides) if new.alias else ())])
                    yield from self._line(f"{self.name(new)}: {self._about(new)}")

    def _about(self, tensor: Tensor) -> str:
        text = f"{tensor.dtype}{self._list(tensor.shape)}"
        if alias := tensor.alias:
            start = "" if alias.offset == 0 else f" from {self.text(alias.offset)}"
            return f"{text} {alias.sharing} of {self.name(alias.base)}{start}, strides {self._list(alias.strides)}"
        text += f" {tensor.storage}"
        if tensor in self._places:
            text += f" at {self.text(self._places[tensor])}"
        if tensor.order and list(tensor.order) != sorted(tensor.order):
            text += f", order {self._list(tensor.order)}"
        if tensor.data is not None and tensor.data.size <= _MOST_SHOWN:
            show = ascii if tensor.dtype is STRING else str
            text += f" = [{', '.join(map(show, tensor.data.flat))}]"
        return text

    def nodes(self, nodes: Sequence[g.Node]) -> Iterator[str]:
        for node in nodes:
            self._locals = {}
            origins = ", ".join(f"{ascii(origin.op_type)[1:-1]} {origin.name!a}" for origin in node.origins)
            notes = [origins, f"after {self.name(node.after)}" if node.after else ""]
            yield ""
            if any(notes):
                yield f"# {'; '.join(filter(None, notes))}"
            yield from self.declarations(node.tensors())
            yield from self._derived(node.expressions())
            yield from self._node(node)
            if overlap := node.overlap:
                result, operand = self.name(overlap.result), self.name(overlap.operand)
                yield f"{_INDENT * 2}{result} may overlap {operand}, from {overlap.lead} bytes before it"

    def _chain(self, chain: Chain) -> Iterator[str]:
        def when(beat: Beat) -> str:
            return f"at ticks {beat.first}..{beat.last + 1} by {beat.period}"

        for node, bands in zip(chain.body, chain.bands):
            yield from self.nodes([node])
            yield f"{_INDENT * 2}in bands of {bands.rows} of {bands.extent} rows, {when(bands.beat)}"
        for root, window in chain.windows.items():
            slides = f"slides by {window.step} {when(window.beat)}"
            yield f"window of {self.name(root)}: {window.size} elements, {slides}, first to {window.start}"

    def _node(self, node: g.Node) -> list[str]:
        name, text = self.name, self.text
        match node:
            case g.Map(out, axes, body):
                return self._line(f"{name(out)}{self._list(axes)} = {text(body)}")
            case Contraction():
                line = self._line(f"{name(node.out)}{self._list(node.axes)} = {text(node.epilogue)}")
                return [*line, *self._line(f"{_INDENT * 2}where {name(node.total)} = {self._product(node)}")]
            case Attention(out, q, k, v, axes, _, score):
                head = f"{name(out)} = attention({name(q)}, {name(k)}, {name(v)}), softmax in {node.softmax.dtype}"
                head += "" if node.sink is None else f", with a sink of {text(node.sink)}"
                head += "" if node.key_scale == 1 else f", keys times {node.key_scale:.9g}"
                head += ", NaN as 0" * node.softmax.zeroes_nan
                return [head, *self._line(f"{_INDENT * 2}where score{self._list(axes)} = {text(score)}")]
            case Plan(out, operands):
                head = f"{name(out)} = plan {node.kernel!r}({', '.join(map(name, operands))}), {node.describe()}"
                return [head, *self._line(f"{_INDENT * 2}then {text(node.expressions()[0])}")]
            case g.Nest(body):
                return [f"nest{f' {node.kernel!r}' * bool(node.kernel)}:", *_indented(self.statements(body))]
            case g.Check(value, status):
                return self._line(f"{name(node)}: {text(value)} or fail {status.name}")
            case g.SetExtent(value, extent):
                capacity = "" if extent.capacity is None else f", at most {text(extent.capacity)}"
                return self._line(f"set {name(extent)} = {text(value)}{capacity}")
            case g.Branch(value, then, otherwise):
                lines = [*self._line(f"if {text(value)}:"), *_indented(self.nodes(then))]
                return [*lines, "else:", *_indented(self.nodes(otherwise))] if otherwise else lines
            case Chain():
                return ["chain:", *_indented(self._chain(node))]
            case g.Repeat(body):
                return ["repeat:", *_indented(self.nodes(body))]
            case g.Exit(value):
                return self._line(f"exit if {text(value)}")
            case g.Copy(target, source, offset):
                return self._line(
                    f"copy {name(source)} to {name(target)}{'' if offset == 0 else f' from {text(offset)}'}"
                )
        raise TypeError(f"cannot print {type(node).__name__}")

    def _product(self, node: Contraction) -> str:
        x, w = self.name(node.x), self.name(node.w)
        parts = [x if node.x_zero == 0 else f"{x} - {self.text(node.x_zero)}", w]
        if coding := node.coding:
            parts[1] = f"({w} - {self.name(coding.zeros)}) * {self.name(coding.scales)} by {self._list(coding.block)}"
        if isinstance(node, Convolution):
            usual = {"strides": (node.strides, 1), "dilations": (node.dilations, 1), "pads": (node.pads, 0)}
            parts += [f"{what} {self._list(own)}" for what, (own, default) in usual.items() if set(own) != {default}]
            parts += [f"groups {node.groups}"] * (node.groups > 1)
        return f"{type(node).__name__.lower()}({', '.join(parts)}) in {node.accumulator}"

    def function(self, function: f.Function) -> list[str]:
        self._locals, self._functions[function] = {}, f"layer{len(self._functions) + 1}"
        parameters = ", ".join(map(self.name, function.parameters))
        return [f"{self._functions[function]}({parameters}):", *_indented(self.statements(function.body))]

    def statements(self, body: Sequence[st.Statement]) -> Iterator[str]:
        outer = dict(self._locals)
        for statement in body:
            yield from self._line(self._statement(statement))
            for position, block in enumerate(statement.blocks()):
                yield from ["else:"] * bool(position and block)
                yield from _indented(self.statements(block))
            if isinstance(statement, st.For):
                del self._locals[statement.index]
        self._locals = outer

    def _statement(self, statement: st.Statement) -> str:
        text = self.text
        match statement:
            case st.For(index, start, stop, step, _, unroll):
                hints = f" by {step}" * (step != 1) + (f", unroll {unroll.name.lower()}" if unroll else "")
                hints += ", in parallel" * statement.is_parallel
                return f"for {self.name(index)} in {text(start)}..{text(stop)}{hints}:"
            case st.While(condition) | st.If(condition):
                return f"{type(statement).__name__.lower()} {text(condition)}:"
            case st.Declare(variable, value, mutable):
                return f"{'var' if mutable else 'let'} {self.name(variable)} = {text(value)}"
            case st.DeclareArray(tensor):
                return f"{self.name(tensor)}: {self._about(tensor)}"
            case st.Assign(target, value) | st.Store(target, value):
                return f"{text(target)} = {text(value)}"
            case st.Call(call, _, result):
                return text(call) if result is None else f"let {self.name(result)} = {text(call)}"
            case st.Fail(status, passed_on):
                return f"fail {status.name if passed_on is None else text(passed_on)}"
            case st.Comment(comment):
                return f"# {comment!a}"
            case st.Break():
                return "break"
            case st.DefaultModes():
                return "use the default floating-point modes"
            case f.Invoke(function):
                arguments = (self.name(x) if isinstance(x, Tensor) else text(x) for x in statement.arguments)
                return f"{self._functions[function]}({', '.join(arguments)})"
            case f.ReportExtent(parameter, value):
                return f"{parameter} = {text(value)}"
            case f.SetField(target, value):
                return f"{text(target)} = {text(value)}"
        raise TypeError(f"cannot print {type(statement).__name__}")
