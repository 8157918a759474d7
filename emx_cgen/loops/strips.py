"""Epilogues and quantised maps on the vectors of microcontrollers, a strip of elements at a time.

Every value takes 32 bits a lane. Integer results have the bits of the scalar form: a 64-bit sum is kept as two words.
codegen/strip_helpers.py has the C of each operation. A loop with any other operation stays as it is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace as with_fields

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import BOOL, FLOAT16, FLOAT32, INDEX, INT8, INT16, INT32, INT64, UINT8, UINT16, DType
from emx_cgen.ir.expr import Expr, Helper, Reduce, Scalar, Sum, as_expr, const, variable, walk
from emx_cgen.ir.functions import Function
from emx_cgen.ir.index import stride_along
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import replace
from emx_cgen.ir.scalar import cast, identity_of
from emx_cgen.ir.tensor import Address, Load
from emx_cgen.targets import Feature, Target

_HELIUM_LANES = 4
_INTEGERS = (INT8, UINT8, INT16, UINT16, INT32)
_COMMUTING = (Op.ADD, Op.MUL, Op.MAX, Op.MIN, Op.BIT_AND)
_HALF = 16  # bits
_TYPES = {
    (unit, element): with_fields(element, name=f"{element}s", c_type=f"emx_{unit}_{element}s", lanes=_HELIUM_LANES)
    for unit in (Feature.HELIUM, Feature.RVV)
    for element in (INT32, INT64, FLOAT32)
}


class _ScalarOnlyError(Exception):
    pass


def put_in_strips(functions: Sequence[Function], target: Target) -> None:
    """Helium flushes subnormal numbers to 0, so floats are taken only where a kernel has done that already."""
    for unit in target.features & {Feature.HELIUM, Feature.RVV}:
        for function in functions:
            function.body = _in_strips(function.body, unit, function.layers[0].kernel.startswith(f"{unit}_float"))


def _in_strips(body: Sequence[st.Statement], unit: Feature, takes_floats: bool) -> list[st.Statement]:
    result: list[st.Statement] = []
    for statement in body:
        if isinstance(statement, st.For) and _is_candidate(statement, takes_floats):
            try:
                result += _Strips(statement, unit, takes_floats).loops()
                continue
            except _ScalarOnlyError:
                pass
        blocks = {name: value for name, value in vars(statement).items() if isinstance(value, list)}
        result.append(with_fields(statement, **{name: _in_strips(b, unit, takes_floats) for name, b in blocks.items()}))
    return result


def _is_candidate(loop: st.For, takes_floats: bool) -> bool:
    """Mere copies and narrow arithmetic are left to the C compiler, which can fit more of those into a vector."""
    if not (loop.independent and loop.step == 1 and all(isinstance(inner, st.Store) for inner in loop.body)):
        return False
    parts = (expr for expr in walk(*st.expressions_in(loop.body)) if loop.index in expr.variables)
    pays = takes_floats or any(expr.op in (Op.HELPER, Op.REDUCE, Op.SHIFT_RIGHT) for expr in parts)
    return pays and (loop.stop - loop.start).hi >= _HELIUM_LANES


def _reach(expr: Expr) -> float:
    return max(-expr.lo, expr.hi)


class _Strips:
    def __init__(self, loop: st.For, unit: Feature, takes_floats: bool) -> None:
        self._loop, self._index, self._unit = loop, loop.index, unit
        self._floats = () if not takes_floats else (FLOAT32, FLOAT16) if unit is Feature.HELIUM else (FLOAT32,)
        self._before, self._n = NestBuilder(), NestBuilder()
        self._count = [variable("count")] if unit is Feature.RVV else []  # the last operand of each operation
        self._known: dict[Expr, Expr] = {}
        self._hoisted: dict[Expr, Expr] = {}
        self._is_certain = (loop.stop - loop.start).lo > 0  # the code that is now being written runs at least once

    def loops(self) -> list[st.Statement]:
        loop = self._loop
        for store in loop.body:
            assert isinstance(store, st.Store)
            self._store(store.element, store.value)
        body, n = self._n.body, self._before
        if self._unit is Feature.RVV:
            done = n.variable(loop.start, "done")
            with n.repeat_while(done < loop.stop):
                count = Helper.of("emx_rvv_count", (loop.stop - done,), INDEX)
                n.body += [st.Declare(loop.index, done), st.Declare(self._count[0], count), *body]
                n.increase(done, self._count[0])
            return [st.If(loop.start < loop.stop, n.body)]
        end = loop.stop - (loop.stop - loop.start) % _HELIUM_LANES
        n.body.append(st.For(loop.index, loop.start, end, _HELIUM_LANES, body, st.Unroll.NEVER))
        if end is not loop.stop:
            index = variable(loop.index.name, INDEX, loop.index.span)
            rest = st.map_expressions(loop.body, lambda expr: replace(expr, {loop.index: index}))
            n.body.append(st.For(index, end, loop.stop, 1, rest, st.Unroll.NEVER))
        return n.body

    def _call(self, name: str, *operands: Scalar, element: DType = INT32) -> Expr:
        args = (*(as_expr(operand, INT32) for operand in operands), *self._count)
        return Helper.of(f"emx_{self._unit}_{name}", args, _TYPES[self._unit, element], is_cheap=True)

    def _varies(self, expr: Expr) -> bool:
        return self._index in expr.variables

    def _held(self, value: Expr, name: str = "lanes") -> Expr:
        """Names a value, so that the stores of several rows share it."""
        if value.args and value not in self._known:
            self._known[value] = self._n.let(value, name)
        return self._known.get(value, value)

    def _fixed(self, value: Expr) -> Expr:
        """Moves what is the same for all strips out of their loop, where that is safe."""
        if not value.args or any(count in value.variables for count in self._count):
            return value
        if value not in self._hoisted and (self._is_certain or not (value.reads or value.variables)):
            self._hoisted[value] = self._before.let(value, "fixed")
        return self._hoisted.get(value, value)

    @contextmanager
    def _inner_block(self) -> Iterator[None]:
        outer = self._known, self._is_certain
        self._known, self._is_certain = dict(self._known), False
        yield
        self._known, self._is_certain = outer

    def _element(self, dtype: DType) -> DType:
        if dtype not in (*_INTEGERS, *self._floats):
            raise _ScalarOnlyError
        return FLOAT32 if dtype.is_float else INT32

    def _address(self, element: Load) -> Expr:
        if stride_along(element.args[0], self._index) != 1:
            raise _ScalarOnlyError
        return Address.of(element.tensor, element.args)

    def _store(self, element: Load, value: Expr) -> None:
        """A store narrows by itself."""
        kind = self._element(element.dtype)
        value = value.args[0] if value.op is Op.CAST and value.args[0].dtype is kind else value
        name = element.dtype.name if kind is FLOAT32 else f"int{element.dtype.bits}"
        args = self._address(element), self._lanes(value), *self._count
        self._n.body.append(st.Call(Helper.of(f"emx_{self._unit}_store_{name}", args, BOOL), (element.tensor,)))

    def _lanes(self, expr: Expr) -> Expr:
        element = self._element(expr.dtype)
        if not self._varies(expr):
            return self._fixed(self._call(f"splat_{element}", cast(expr, element), element=element))
        if expr not in self._known:
            self._known[expr] = self._varying(expr, element)
        return self._known[expr]

    def _varying(self, expr: Expr, element: DType) -> Expr:
        match expr:
            case Load():
                return self._held(self._load(expr, element))
            case Reduce() if element is INT32:
                return self._reduction(expr)
            case Helper("emx_requantize", (x, multiplier, offset, shift)) if shift.is_const:
                return self._requantized(*_terms(x, multiplier, offset), shift.value)
            case Helper("emx_requantize_high", (x, multiplier, offset, shift)):
                return self._binary("shift_right", self._wide_sum(*_terms(x, multiplier, offset))[0], shift)
            case Expr(Op.CAST, (value,)) if element is FLOAT32 and value.dtype.is_float:
                lanes = self._lanes(value)
                return self._call("round_float16", lanes, element=element) if expr.dtype is FLOAT16 else lanes
            case Expr(Op.CAST, (value,)) if value.dtype.is_integer and element is INT32:
                if expr.dtype.holds(*value.span):
                    return self._lanes(value)
            case Expr(Op.GUARD | Op.SELECT, (condition, then, otherwise)) if not self._varies(condition):
                return self._choice(condition, then, otherwise)
            case Expr(Op.MAX | Op.MIN, (a, b)) if element is FLOAT32:
                if b.is_const and not math.isnan(b.value):
                    is_relu = expr.op is Op.MAX and b == 0 and _is_sum(a)
                    operands = [self._lanes(a), self._lanes(b)]
                    return self._call("rectify_sum" if is_relu else f"{expr.op}_float32", *operands, element=element)
            case Expr(Op.SHIFT_LEFT | Op.SHIFT_RIGHT, (a, b)) if expr.dtype is INT32:
                if not self._varies(b) and 0 <= b.lo <= b.hi < 32:
                    return self._binary(expr.op, self._lanes(a), b)
            case Expr(Op.ADD | Op.SUB | Op.MUL | Op.MAX | Op.MIN | Op.BIT_AND, (a, b)):
                if expr.dtype is element or expr.op in (Op.MAX, Op.MIN):
                    a, b = (b, a) if expr.op in _COMMUTING and not self._varies(a) else (a, b)
                    return self._binary(expr.op, self._lanes(a), b)
        raise _ScalarOnlyError

    def _binary(self, name: str, a: Expr, b: Scalar) -> Expr:
        """`a` is a vector. `b` is one too, or else what the scalar code has."""
        element, b = a.dtype.element, as_expr(b, INT32)
        suffix = "_float32" if element is FLOAT32 else ""
        takes_scalar = name in (Op.ADD, Op.SUB, Op.MUL) or name.startswith("shift")
        if b.dtype.lanes == 1 and not self._varies(b) and takes_scalar:
            return self._call(f"{name}{suffix}_by", a, self._fixed(b), element=element)
        return self._call(name + suffix, a, b if b.dtype.lanes > 1 else self._lanes(b), element=element)

    def _load(self, load: Load, element: DType) -> Expr:
        (position,) = load.args
        if stride_along(position, self._index) is not None or load.dtype.bits != 8:
            return self._call(f"load_{load.dtype}", self._address(load), element=element)
        terms = [term for term in (position.args if isinstance(position, Sum) else [position]) if self._varies(term)]
        code, start = terms[0], position - terms[0]
        if code.op is not Op.CAST or self._varies(start) or _reach(code) > 2**_HALF:
            raise _ScalarOnlyError
        if position.lo < 0 or position.hi >= as_expr(load.tensor.size).lo:  # a guard keeps only real codes in range
            raise _ScalarOnlyError
        table, codes = Address.of(load.tensor, (start + int(code.lo),)), self._lanes(code.args[0])
        return self._call(
            f"look_up_{load.dtype}", table, self._binary(Op.SUB, codes, int(code.lo)) if code.lo else codes
        )

    def _choice(self, condition: Expr, then: Expr, otherwise: Expr) -> Expr:
        n = self._n
        chosen = n.variable(self._lanes(const(0, self._element(then.dtype))), "chosen")
        with n.when(condition), self._inner_block():
            n.assign(chosen, self._lanes(then))
        with n.otherwise(), self._inner_block():
            n.assign(chosen, self._lanes(otherwise))
        return chosen

    def _reduction(self, expr: Reduce) -> Expr:
        is_exact = expr.combiner in (Op.MAX, Op.MIN) or (expr.combiner is Op.ADD and expr.dtype is INT32)
        if not is_exact or any(map(self._varies, expr.extents)):
            raise _ScalarOnlyError
        n = self._n
        total = n.variable(self._lanes(const(identity_of(expr.combiner, expr.dtype), expr.dtype)), "total")
        with n.loops(expr.extents, "k") as taps, self._inner_block():
            n.assign(total, self._binary(expr.combiner, total, replace(expr.term, dict(zip(expr.axes, taps)))))
        return total

    def _requantized(self, terms: list[tuple[Expr, Expr]], offset: Expr, shift: int) -> Expr:
        is_small = sum(_reach(x) for x, _ in terms) < 2**14 and _reach(offset) < 2**45
        if is_small and _HALF <= shift < 32 + _HALF and not any(map(self._varies, [offset, *(m for _, m in terms)])):
            return self._in_halves(terms, offset, shift)
        high, low = self._wide_sum(terms, offset)
        if shift >= 32:
            return self._binary("shift_right", high, shift - 32) if shift > 32 else high
        high = self._binary("shift_left", high, 32 - shift)
        return self._binary(Op.ADD, high, self._binary("shift_unsigned", low, shift))

    def _in_halves(self, terms: list[tuple[Expr, Expr]], offset: Expr, shift: int) -> Expr:
        """Small terms times either half of their multipliers fit 32 bits, as in a sum of two quantised tensors."""
        total = self._lanes(cast(offset & (2**_HALF - 1), INT32))
        for x, multiplier in terms:
            total = self._call("multiply_add", total, self._lanes(x), self._fixed(multiplier & (2**_HALF - 1)))
        total = self._binary(Op.ADD, self._binary("shift_right", total, _HALF), cast(offset >> _HALF, INT32))
        for x, multiplier in terms:
            total = self._call("multiply_add", total, self._lanes(x), self._fixed(multiplier >> _HALF))
        return self._binary("shift_right", total, shift - _HALF) if shift > _HALF else total

    def _wide_sum(self, terms: list[tuple[Expr, Expr]], offset: Expr) -> tuple[Expr, Expr]:
        """Returns the high and the low word of the offset plus each integer times its multiplier."""
        high, low = self._words(offset)
        for x, multiplier in terms:
            a, b = self._held(self._lanes(x)), self._lanes(multiplier)
            part = self._held(self._call("mul", a, b), "low")
            high = self._call("add", self._call("add", self._call("high", a, b), high), self._call("carry", part, low))
            low = self._call("add", part, low)
        return high, low

    def _words(self, value: Expr) -> tuple[Expr, Expr]:
        if not self._varies(value):
            return self._lanes(cast(value >> 32, INT32)), self._lanes(cast(value, INT32))
        if isinstance(value, Load) and value.dtype is INT64:
            words = self._held(self._call("load_int64", self._address(value), element=INT64), "words")
            return self._call("high_words", words), self._call("low_words", words)
        factor = value.args[1].value if value.op is Op.MUL and value.args[1].is_const else 0
        value, bits = (value.args[0], factor.bit_length() - 1) if factor > 0 == factor & (factor - 1) else (value, 0)
        if value.op is not Op.CAST:
            raise _ScalarOnlyError
        lanes = self._lanes(value.args[0])
        if bits >= 32:
            return self._held(self._binary("shift_left", lanes, bits - 32), "high"), self._lanes(const(0, INT32))
        high, low = self._binary("shift_right", lanes, min(32 - bits, 31)), self._binary("shift_left", lanes, bits)
        return self._held(high, "high"), self._held(low, "low")


def _is_sum(expr: Expr) -> bool:
    while expr.op is Op.CAST:
        expr = expr.args[0]
    return expr.op is Op.ADD


def _terms(x: Expr, multiplier: Expr, offset: Expr) -> tuple[list[tuple[Expr, Expr]], Expr]:
    """Returns each integer of a sum in fixed point with its multiplier, and the offset."""
    terms = [(x, multiplier)]
    while isinstance(offset, Helper) and offset.name == "emx_multiply_add":
        x, multiplier, offset = offset.args
        terms.append((x, multiplier))
    return terms, offset
