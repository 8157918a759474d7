"""Expressions and statements of one index, as vectors of their values at consecutive indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace as with_fields

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    INDEX,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    vector_of,
)
from emx_cgen.ir.expr import Expr, Helper, Reduce, as_expr, const, is_reduction, make, variable
from emx_cgen.ir.index import stride_along
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.ranges import exact_span
from emx_cgen.ir.rewrite import replace
from emx_cgen.ir.scalar import cast, helper, identity_of, reduction, select
from emx_cgen.ir.tensor import Load, as_load
from emx_cgen.ir.vectors import ARITHMETIC, Infix, address_of, combined, splat, vector_at, vector_call, widened_load

_HALVES = (FLOAT16, BFLOAT16)
_NARROW = (INT8, UINT8, INT16, UINT16, BOOL)
_FLOAT_FUNCTIONS = (
    *(Op.EXP, Op.EXPM1, Op.TANH, Op.ERF, Op.LOG, Op.LOG1P, Op.POW, Op.SIN, Op.COS, Op.SQRT),
    *(Op.FABS, Op.NEG, Op.COPYSIGN, Op.RINT, Op.FLOOR, Op.CEIL),
)
_COMPARISONS = (Op.LESS, Op.LESS_EQUAL, Op.EQUAL, Op.NOT_EQUAL)
_BITWISE = (Op.AND, Op.OR, Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR)


class ScalarOnlyError(Exception):
    """The message completes the sentence "The layer is scalar, as ..."."""


def _no_form(what: object) -> ScalarOnlyError:
    return ScalarOnlyError(f"{what} has no vector form")


def _is_decay(expr: Expr) -> bool:
    """Whether the expression is exp(-|x|), which lies between 0 and 1, as in Softplus."""
    return expr.op is Op.EXP and expr.args[0].op is Op.NEG and expr.args[0].args[0].op is Op.FABS


def _added_to_one(expr: Expr) -> Expr | None:
    """The erf or exp in 1 + erf(x) or 1 + exp(x), which have shorter forms."""
    if expr.op is not Op.ADD or expr.dtype is not FLOAT32:
        return None
    return next((a for a, b in (expr.args, expr.args[::-1]) if a.op in (Op.ERF, Op.EXP) and b == 1), None)


def _softplus_operand(expr: Expr) -> Expr | None:
    """The x in max(x, 0) + log1p(exp(-|x|)), which is how Softplus is built."""
    for ramp, rest in (expr.args, expr.args[::-1]) if expr.op is Op.ADD else ():
        is_softplus = ramp.op is Op.MAX and ramp.args[1] == 0 and rest.op is Op.LOG1P and _is_decay(rest.args[0])
        if is_softplus and rest.args[0].args[0].args[0].args[0] is ramp.args[0]:
            return ramp.args[0]
    return None


def _short_form(expr: Expr) -> tuple[str, Expr] | None:
    """The helper that computes several functions at once, and its operand."""
    if expr.dtype is not FLOAT32:
        return None
    if (term := _added_to_one(expr)) is not None:
        return f"one_plus_{term.op}", term.args[0]
    if expr.op is Op.TANH and (operand := _softplus_operand(expr.args[0])) is not None:
        return "tanh_of_softplus", operand
    if expr.op is Op.LOG and (term := _added_to_one(expr.args[0])) is not None and term.op is Op.EXP:
        return "log_from_one", expr.args[0]
    return None


class Lanes:
    """The values at `first`, `first` + 1, and so on. Floats come as float32, integers as int32, booleans as masks.

    Where elements are not neighbours in memory, a load must be allowed to gather them, and a store to scatter them.
    """

    def __init__(
        self, index: Expr, first: Expr, lanes: int, numerics: Numerics, gathers: bool = False, scatters: bool = False
    ) -> None:
        self._takes_shortcuts = not numerics.reproducible  # shorter forms of functions, which round differently
        self._index, self._first, self._lanes, self._gathers, self._scatters = index, first, lanes, gathers, scatters
        self._floats, self._ints = vector_of(FLOAT32, lanes), vector_of(INT32, lanes)
        self._varying = {index}  # the variables that hold a vector join it
        self._done: dict[Expr, Expr] = {}

    def _varies(self, expr: Expr) -> bool:
        return not self._varying.isdisjoint(expr.variables)

    def block(self, body: Sequence[st.Statement]) -> list[st.Statement]:
        return [self._statement(statement) for statement in body]

    def _statement(self, statement: st.Statement) -> st.Statement:
        match statement:
            case st.Store():
                return self._store(statement)
            case st.For(_, start, stop) if not (self._varies(start) or self._varies(stop)):
                return with_fields(statement, body=self.block(statement.body))
            case st.Declare(held, value, False):
                if not self._varies(value):
                    return statement
                vector = self.of(value)
                self._done[held] = renamed = variable(held.name, vector.dtype)
                self._varying.add(held)
                return st.Declare(renamed, vector)
        raise ScalarOnlyError("its loops differ from one element to the next")

    def _store(self, store: st.Store) -> st.Statement:
        stride, value = self._stride(store.element.args[0]), store.value
        element = as_load(replace(store.element, {self._index: self._first}))
        dtype, operands = element.dtype, []
        if stride != 1:
            if stride is None or stride == 0 or dtype is not FLOAT32 or not self._scatters:
                raise ScalarOnlyError("its results are not neighbours in memory")
            name, operands = "scatter", [stride]
        elif dtype in (FLOAT32, INT32):
            return st.Store(vector_at(element, vector_of(dtype, self._lanes)), self.of(value))
        elif dtype in (INT8, UINT8, INT16, UINT16):
            name = "store_bytes" if dtype.bits == 8 else "store_halves"
            if value.op is Op.CAST and value.args[0].dtype.is_integer and value.args[0].dtype.bits <= 32:
                value = value.args[0]  # the store keeps the low bits
        elif dtype is BOOL:
            name, value = "store_bytes", make(Op.CAST, (value,), INT32, span=(0, 1))
        elif dtype is INT64:
            name = "store_int64"
        elif dtype in _HALVES and value.op is Op.CAST:  # a mere copy must keep the bits of a NaN
            name, value = f"store_{dtype}", value.args[0]
        else:
            raise _no_form(f"a store of {dtype}")
        call = helper(f"emx_{name}_x{self._lanes}", BOOL, address_of(element), *operands, self.of(value))
        return st.Call(call, (element.tensor,))

    def of(self, expr: Expr) -> Expr:
        if expr not in self._done:
            fits = expr.dtype in (INDEX, INT64) and INT32.holds(expr.lo, expr.hi)
            if expr.dtype not in (FLOAT32, INT32, *_HALVES, *_NARROW) and not fits:
                raise _no_form("64-bit arithmetic" if expr.dtype.bits == 64 else expr.dtype)
            self._done[expr] = self._convert(expr) if self._varies(expr) else self._uniform(expr)
        return self._done[expr]

    def _uniform(self, expr: Expr) -> Expr:
        if expr.dtype is BOOL:
            expr = select(expr, const(-1, INT32), 0)
        return splat(cast(expr, FLOAT32 if expr.dtype.is_float else INT32), self._lanes)

    def _stride(self, position: Expr) -> Expr | None:
        stride = stride_along(position, self._index) if position.variables & self._varying <= {self._index} else None
        return None if stride is None else as_expr(stride)

    def _convert(self, expr: Expr) -> Expr:
        op, args = expr.op, expr.args
        if isinstance(expr, Load):
            return self._load(expr)
        if expr.dtype is INDEX and self._stride(expr) == 1:
            return vector_call("count_from", self._ints, cast(replace(expr, {self._index: self._first}), INT32))
        if op is Op.LANE and args[1] is self._index and self._first == 0 and args[0].dtype.lanes == self._lanes:
            return args[0]
        if op is Op.CAST:
            return self._cast(args[0], expr)
        if op in (Op.SELECT, Op.GUARD) and not self._varies(args[0]):
            then, otherwise = self.of(args[1]), self.of(args[2])
            return make(Op.GUARD, (args[0], then, otherwise), then.dtype)
        if isinstance(expr, Reduce):
            return self._reduce(expr)
        if op is Op.GUARD:
            raise ScalarOnlyError("what it may read differs from one element to the next")
        if op in (Op.VAR, Op.LANE, Op.HELPER, Op.BITCAST, Op.SUM, Op.PRODUCT):
            raise _no_form(expr.name if isinstance(expr, Helper) else "index arithmetic" if expr.dtype is INDEX else op)
        if self._takes_shortcuts and (form := _short_form(expr)):
            return vector_call(form[0], self._floats, self.of(form[1]))
        vectors = [self.of(arg) for arg in args]
        if op is Op.SELECT:
            return vector_call("select" if expr.dtype.is_float else "select_int", vectors[1].dtype, *vectors)
        if op in _COMPARISONS and args[0].dtype is not BOOL:
            return Infix.of(op, vectors[0], vectors[1], self._ints)
        if op is Op.ISNAN:
            return vector_call("is_nan", self._ints, *vectors)
        if op is Op.ROUND_CLAMP and max(-expr.lo, expr.hi) < 2**22:
            return vector_call(op, self._ints, *vectors)
        return self._float_function(expr, vectors) if expr.dtype is FLOAT32 else self._int_function(expr, vectors)

    def _load(self, expr: Load) -> Expr:
        stride = self._stride(expr.args[0])
        if expr.tensor.shape[0] < self._lanes:  # the loop is bound to be shorter, whatever its extent says
            raise ScalarOnlyError("its rows are shorter than a vector")
        if stride is None:
            raise ScalarOnlyError("it reads at uneven steps")
        element = replace(expr, {self._index: self._first})
        if stride == 1:
            vector = widened_load(element, self._lanes)
            return Infix.of(Op.NOT_EQUAL, vector, const(0, INT32)) if expr.dtype is BOOL else vector
        if expr.dtype is not FLOAT32 or not self._gathers:
            raise ScalarOnlyError("its operands are not neighbours in memory")
        return vector_call("gather", self._floats, address_of(element), stride)

    def _cast(self, source: Expr, expr: Expr) -> Expr:
        if expr.dtype in _HALVES:
            return vector_call(f"round_to_{expr.dtype}", self._floats, self.of(source))
        if not expr.dtype.holds(source.lo, source.hi):
            raise _no_form(f"a cast from {source.dtype} to {expr.dtype}")
        vector = Infix.of(Op.BIT_AND, self.of(source), const(1, INT32)) if source.dtype is BOOL else self.of(source)
        target = self._floats if expr.dtype is FLOAT32 else self._ints
        return vector if vector.dtype is target else make(Op.CAST, (vector,), target)

    def _reduce(self, expr: Reduce) -> Expr:
        if any(map(self._varies, expr.extents)):
            raise ScalarOnlyError("its window differs from one element to the next")
        function, scalar = expr.combiner, expr.term
        may_wrap = expr.dtype.is_integer and function is Op.ADD and expr.span == expr.dtype.limits
        if not is_reduction(expr, Op.ADD, Op.MAX, Op.MIN) or expr.dtype in (BOOL, *_HALVES) or may_wrap:
            raise _no_form(f"a reduction of {expr.dtype} by {function}")
        term = self.of(scalar)
        if scalar.op is Op.MUL and scalar.dtype is FLOAT32 and scalar.args[0].op is Op.CAST:
            # Averages of dequantised values often tie exactly, and a fused multiply-add would tip them differently.
            term = vector_call("rounded", self._floats, term)
        vector = reduction(function, expr.loops, term)
        if expr.dtype in (*_NARROW, INDEX) and function is not Op.ADD:  # over nothing, it gives its own type's limit
            return combined(function, vector, self._uniform(const(identity_of(function, expr.dtype), expr.dtype)))
        return vector

    def _float_function(self, expr: Expr, vectors: list[Expr]) -> Expr:
        if expr.op in (Op.MAX, Op.MIN) and expr.args[1].is_const and expr.args[1].value == expr.args[1].value:
            return vector_call("at_least" if expr.op is Op.MAX else "at_most", self._floats, *vectors)
        if expr.op in (Op.MAX, Op.MIN):
            return combined(expr.op, *vectors)
        if expr.op in ARITHMETIC:
            # An operator spreads a scalar operand by itself, which reads better.
            a, b = (vector if self._varies(arg) else arg for arg, vector in zip(expr.args, vectors))
            return Infix.of(expr.op, a, b, self._floats)
        if _is_decay(expr.args[0] if expr.op is Op.LOG1P else expr) and self._takes_shortcuts:
            return vector_call(f"{expr.op}_to_one", self._floats, *vectors)
        if expr.op in _FLOAT_FUNCTIONS:
            return vector_call(expr.op, self._floats, *vectors)
        raise _no_form(expr.op)

    def _int_function(self, expr: Expr, vectors: list[Expr]) -> Expr:
        if expr.op in _BITWISE:
            return Infix.of(expr.op, vectors[0], vectors[1])
        if expr.op is Op.NOT:
            return Infix.of(Op.EQUAL, vectors[0], const(0, INT32))
        if expr.op in (Op.MAX, Op.MIN):
            return combined(expr.op, *vectors)
        if expr.op in (Op.ADD, Op.SUB, Op.MUL):
            if exact_span(expr.op, expr.args, expr.dtype) is not None:
                return combined(expr.op, *vectors)
            if expr.dtype is INT32:
                a, b = (make(Op.BITCAST, (vector,), vector_of(UINT32, self._lanes)) for vector in vectors)
                return make(Op.BITCAST, (combined(expr.op, a, b),), self._ints)
        raise _no_form(f"{expr.op} of {expr.args[0].dtype}")
