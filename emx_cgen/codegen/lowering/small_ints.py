"""Whether code is also right where int and ptrdiff_t have 16 bits, as on AVR and MSP430. If in doubt, it is not."""

from __future__ import annotations

import math
from collections.abc import Sequence

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import INDEX, Kind
from emx_cgen.ir.expr import Expr, Var, derived_in, walk
from emx_cgen.ir.index import magnitude
from emx_cgen.ir.operations import Op
from emx_cgen.limits import SMALL_INT_LIMIT

_CHOICES = (Op.SELECT, Op.GUARD, Op.MAX, Op.MIN)  # each gives one of its last two operands
_BITWISE = (Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR)


def fits_small_ints(body: Sequence[st.Statement]) -> bool:
    loops = (loop for loop in st.walk_statements(body) if isinstance(loop, st.For))
    if any(loop.stop.hi + loop.step - 1 > SMALL_INT_LIMIT for loop in loops):
        return False
    exprs = st.expressions_in(body)
    literals: set[Expr] = set()  # C types these by their digits, so that a small int32 is an int
    for step in walk(*exprs, *(derived.definition for derived in derived_in(exprs))):
        if step.is_const or (step.op in _CHOICES and literals.issuperset(step.args[-2:])):
            literals.add(step)
        if not (_index_fits(step) if step.dtype is INDEX else _arithmetic_fits(step, literals)):
            return False
    return True


def _index_fits(index: Expr) -> bool:
    only_passes_on = index.op in _CHOICES or (isinstance(index, Var) and index.is_local)
    return only_passes_on or magnitude(index) <= SMALL_INT_LIMIT


def _arithmetic_fits(step: Expr, literals: set[Expr]) -> bool:
    """C computes in int whatever has no wider operand."""
    if not step.dtype.is_integer or not step.args or step.op in (*_CHOICES, Op.CAST, Op.BITCAST, Op.LOAD, Op.HELPER):
        return True
    sizes = [max(-arg.lo, arg.hi) for arg in step.args]
    if step.dtype.bits > 16:
        typing = step.args[:1] if step.op in (Op.SHIFT_LEFT, Op.SHIFT_RIGHT) else step.args
        if step.dtype.bits > 32 or not literals.issuperset(typing):
            return True
        literals.add(step)
        if step.dtype.kind is Kind.UINT or step.op not in (Op.ADD, Op.SUB, Op.MUL, Op.NEG, *_BITWISE):
            return False
    if step.op is Op.MUL:
        return math.prod(sizes) <= SMALL_INT_LIMIT
    if step.op is Op.SHIFT_LEFT:
        return math.ldexp(sizes[0], int(min(sizes[1], 16))) <= SMALL_INT_LIMIT
    return step.op not in (Op.ADD, Op.SUB, Op.NEG) or sum(sizes) <= SMALL_INT_LIMIT
