"""Rewriting loops and reductions to work on GNU vectors.

C compilers leave most of these loops scalar: they call libm, branch on floats, or add floats in a fixed order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace as with_fields

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import BOOL, FLOAT32, INDEX, INT8, INT16, INT32, UINT8, UINT32, vector_of
from emx_cgen.ir.expr import Expr, Reduce, Var, const, is_reduction, loop_index, make, variable
from emx_cgen.ir.index import stride_along
from emx_cgen.ir.operations import Op
from emx_cgen.ir.ranges import exact_span
from emx_cgen.ir.rewrite import replace, rewrite, tensors_in
from emx_cgen.ir.scalar import call, cast, helper, reduction, select
from emx_cgen.ir.tensor import Load, as_load
from emx_cgen.ir.vectors import ARITHMETIC, Infix, address_of, combined, splat, vector_at, vector_call, widened_load

_LEAST_LANES = 4
_NARROW = (INT8, UINT8, INT16, BOOL)
_FLOAT_FUNCTIONS = (Op.EXP, Op.TANH, Op.ERF, Op.EXPM1, Op.SQRT, Op.FABS, Op.NEG, Op.COPYSIGN)
_COMPARISONS = (Op.LESS, Op.LESS_EQUAL, Op.EQUAL, Op.NOT_EQUAL)
_BITWISE = (Op.AND, Op.OR, Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR)


class _ScalarOnlyError(Exception):
    pass


def vectorize(body: Sequence[st.Statement], lanes: int) -> list[st.Statement]:
    result: list[st.Statement] = []
    for statement in body:
        if isinstance(statement, st.For) and statement.independent and (loops := _vector_loops(statement, lanes)):
            result += loops
            continue
        changes = {
            name: vectorize(value, lanes) if isinstance(value, list) else _with_vector_reductions(value, lanes)
            for name, value in vars(statement).items()
            if isinstance(value, list | Expr)
        }
        result.append(with_fields(statement, **changes))
    return result


def _lanes_for(count: Expr, lanes: int) -> int:
    while lanes > count.hi:
        lanes //= 2
    return lanes


def _vector_loops(loop: st.For, widest: int) -> list[st.Statement] | None:
    """A loop over whole vectors, then one over what is left."""
    count = loop.stop - loop.start
    lanes, store = _lanes_for(count, widest), loop.body[0] if len(loop.body) == 1 else None
    if lanes < _LEAST_LANES or not isinstance(store, st.Store) or stride_along(store.element.args[0], loop.index) != 1:
        return None
    end = loop.start + count // lanes * lanes
    first = variable(loop.index.name, INDEX, (loop.start.lo, max(loop.stop.hi - lanes, loop.start.lo)))
    # Unless the loop works in place, a last vector that overlaps the one before does what is left.
    overlaps = count.lo >= lanes and end is not loop.stop and store.element.tensor not in tensors_in(store.value)
    try:
        if count == lanes:
            return [_Lanes(loop.index, loop.start, lanes).store(store)]
        loops: list[st.Statement] = [
            st.For(first, loop.start, end, lanes, [_Lanes(loop.index, first, lanes).store(store)])
        ]
        if overlaps:
            return [*loops, _Lanes(loop.index, loop.stop - lanes, lanes).store(store)]
    except _ScalarOnlyError:
        return None
    if end is not loop.stop:
        rest = [with_fields(loop, start=end)]
        loops += vectorize(rest, lanes // 2) if count.is_const else rest
    return loops


def _with_vector_reductions(expr: Expr, widest: int) -> Expr:
    def split(inner: Expr) -> Expr | None:
        if inner.dtype is not FLOAT32 or not is_reduction(inner, Op.ADD, Op.MAX, Op.MIN):
            return None
        function, term, outer = inner.combiner, inner.args[0], inner.loops
        axis, extent = outer.popitem()
        lanes = _lanes_for(extent, widest)
        if lanes < _LEAST_LANES or not extent.variables.isdisjoint(outer):
            return None
        whole, rest = extent // lanes, extent % lanes
        block, tail = const(0) if whole == 1 else loop_index("k", whole), loop_index("k", rest)
        try:
            vector = _Lanes(axis, block * lanes, lanes, may_gather=False).of(term)
        except _ScalarOnlyError:
            return None
        loops = {**outer, block: whole} if isinstance(block, Var) else outer
        total = helper(f"emx_{function}_lanes_x{lanes}", FLOAT32, reduction(function, loops, vector))
        if rest == 0:
            return total
        left = replace(term, {axis: whole * lanes + tail})
        return call(function, total, reduction(function, {**outer, tail: rest}, left))

    return rewrite(expr, split) if expr.contains(Op.REDUCE) else expr


class _Lanes:
    """Turns expressions of `index` into vectors of their values at `first`, `first` + 1, and so on."""

    def __init__(self, index: Expr, first: Expr, lanes: int, may_gather: bool = True) -> None:
        self._index, self._first, self._lanes, self._may_gather = index, first, lanes, may_gather
        self._floats, self._ints = vector_of(FLOAT32, lanes), vector_of(INT32, lanes)
        self._done: dict[Expr, Expr] = {}

    def store(self, store: st.Store) -> st.Statement:
        self._may_gather = not store.value.contains(Op.REDUCE)
        element, value = as_load(replace(store.element, {self._index: self._first})), store.value
        if element.dtype in (FLOAT32, INT32):
            return st.Store(vector_at(element, vector_of(element.dtype, self._lanes)), self.of(value))
        if element.dtype not in (INT8, UINT8):
            raise _ScalarOnlyError
        if value.op is Op.CAST and value.args[0].dtype.is_integer:
            value = value.args[0]  # the store keeps the low byte
        address = address_of(element)
        return st.Call(helper(f"emx_store_bytes_x{self._lanes}", BOOL, address, self.of(value)), (element.tensor,))

    def of(self, expr: Expr) -> Expr:
        """Integers come as int32, and booleans as masks."""
        if expr not in self._done:
            if expr.dtype not in (FLOAT32, INT32, *_NARROW):
                raise _ScalarOnlyError
            self._done[expr] = self._convert(expr) if self._index in expr.variables else self._uniform(expr)
        return self._done[expr]

    def _uniform(self, expr: Expr) -> Expr:
        if expr.dtype is BOOL:
            expr = select(expr, const(-1, INT32), 0)
        return splat(expr if expr.dtype is FLOAT32 else cast(expr, INT32), self._lanes)

    def _convert(self, expr: Expr) -> Expr:
        op, args = expr.op, expr.args
        if isinstance(expr, Load):
            return self._load(expr)
        if op is Op.LANE and args[1] is self._index and self._first == 0 and args[0].dtype.lanes == self._lanes:
            return args[0]
        if op is Op.CAST:
            return self._cast(args[0], expr)
        if op in (Op.SELECT, Op.GUARD) and self._index not in args[0].variables:
            then, otherwise = self.of(args[1]), self.of(args[2])
            return make(Op.GUARD, (args[0], then, otherwise), then.dtype)
        if is_reduction(expr, Op.ADD, Op.MAX, Op.MIN) and expr.dtype is not BOOL:
            exact = expr.dtype is FLOAT32 or expr.combiner is not Op.ADD or expr.span != expr.dtype.limits
            if exact and all(self._index not in extent.variables for extent in args[1:]):
                return self._reduce(expr)
        if op in (Op.VAR, Op.LANE, Op.GUARD, Op.REDUCE, Op.HELPER, Op.BITCAST):
            raise _ScalarOnlyError
        vectors = [self.of(arg) for arg in args]
        if op is Op.SELECT:
            return vector_call("select" if expr.dtype is FLOAT32 else "select_int", vectors[1].dtype, *vectors)
        if op in _COMPARISONS and args[0].dtype is not BOOL:
            return Infix.of(op, vectors[0], vectors[1], self._ints)
        if op is Op.ROUND_CLAMP and max(-expr.lo, expr.hi) < 2**22:
            return vector_call(op, self._ints, *vectors)
        return self._float_function(expr, vectors) if expr.dtype is FLOAT32 else self._int_function(expr, vectors)

    def _load(self, expr: Load) -> Expr:
        stride = stride_along(expr.args[0], self._index)
        element = replace(expr, {self._index: self._first})
        if expr.tensor.shape[0] < self._lanes:
            raise _ScalarOnlyError  # the loop is bound to be shorter, whatever its extent says
        if stride == 1:
            vector = widened_load(element, self._lanes)
            return Infix.of(Op.NOT_EQUAL, vector, const(0, INT32)) if expr.dtype is BOOL else vector
        if stride is None or expr.dtype is not FLOAT32 or not self._may_gather:
            raise _ScalarOnlyError
        return vector_call("gather", self._floats, address_of(element), stride)

    def _cast(self, source: Expr, expr: Expr) -> Expr:
        if not expr.dtype.holds(source.lo, source.hi):
            raise _ScalarOnlyError
        vector = Infix.of(Op.BIT_AND, self.of(source), const(1, INT32)) if source.dtype is BOOL else self.of(source)
        target = self._floats if expr.dtype is FLOAT32 else self._ints
        return vector if vector.dtype is target else make(Op.CAST, (vector,), target)

    def _reduce(self, expr: Reduce) -> Expr:
        function, term, scalar = expr.combiner, self.of(expr.args[0]), expr.args[0]
        if scalar.op is Op.MUL and scalar.dtype is FLOAT32 and scalar.args[0].op is Op.CAST:
            # Averages of dequantised values often tie exactly, and a fused multiply-add would tip them differently.
            term = vector_call("rounded", self._floats, term)
        vector = reduction(function, expr.loops, term)
        if expr.dtype in _NARROW and function is not Op.ADD:  # over nothing, it gives the narrow type's limit
            return combined(function, vector, self._uniform(const(expr.dtype.limits[function is Op.MIN], expr.dtype)))
        return vector

    def _float_function(self, expr: Expr, vectors: list[Expr]) -> Expr:
        if expr.op in (Op.MAX, Op.MIN) and expr.args[1].is_const and expr.args[1].value == expr.args[1].value:
            return vector_call("at_least" if expr.op is Op.MAX else "at_most", self._floats, *vectors)
        if expr.op in (Op.MAX, Op.MIN):
            return combined(expr.op, *vectors)
        if expr.op in ARITHMETIC:
            # An operator spreads a scalar operand by itself, which reads better.
            a, b = (vector if self._index in arg.variables else arg for arg, vector in zip(expr.args, vectors))
            return Infix.of(expr.op, a, b, self._floats)
        if expr.op in _FLOAT_FUNCTIONS:
            return vector_call(expr.op, self._floats, *vectors)
        raise _ScalarOnlyError

    def _int_function(self, expr: Expr, vectors: list[Expr]) -> Expr:
        if expr.op in _BITWISE:
            return Infix.of(expr.op, vectors[0], vectors[1])
        if expr.op is Op.NOT:
            return Infix.of(Op.EQUAL, vectors[0], const(0, INT32))
        if expr.op in (Op.MAX, Op.MIN):
            return combined(expr.op, *vectors)
        if expr.op not in (Op.ADD, Op.SUB, Op.MUL):
            raise _ScalarOnlyError
        if exact_span(expr.op, expr.args, expr.dtype) is not None:
            return combined(expr.op, *vectors)
        if expr.dtype is not INT32:
            raise _ScalarOnlyError
        a, b = (make(Op.BITCAST, (vector,), vector_of(UINT32, self._lanes)) for vector in vectors)
        return make(Op.BITCAST, (combined(expr.op, a, b),), self._ints)
