"""Expressions on GNU vectors. Every lane is 32 bits; narrower types exist only in memory."""

from __future__ import annotations

import math

from emx_cgen.ir.dtypes import FLOAT32, INT32, DType, Kind, vector_of
from emx_cgen.ir.expr import Expr, Scalar, as_expr, make
from emx_cgen.ir.operations import Op
from emx_cgen.ir.scalar import call, helper, select
from emx_cgen.ir.scalar_table import SCALAR_FUNCTIONS
from emx_cgen.ir.tensor import Address, Load, as_load

ARITHMETIC = (Op.ADD, Op.SUB, Op.MUL, Op.DIV)
_ON_MASKS = {Op.AND: Op.BIT_AND, Op.OR: Op.BIT_OR}


class Infix(Expr):
    """A C operator on vectors. It applies `function` lane by lane, and spreads a scalar operand over the lanes."""

    __slots__ = _details = ("function",)
    __match_args__ = ("function", "args")
    function: Op

    @classmethod
    def of(cls, function: Op, a: Expr, b: Expr, dtype: DType | None = None) -> Infix:
        return cls._intern(Op.INFIX, (a, b), dtype or a.dtype, None, function)

    @property
    def c_operator(self) -> str:
        return SCALAR_FUNCTIONS[_ON_MASKS.get(self.function, self.function)].c_form(FLOAT32)


def vector_call(name: str, dtype: DType, *operands: Scalar) -> Expr:
    """A vector helper of codegen/c, for the lanes of `dtype`."""
    return helper(f"emx_{name}_x{dtype.lanes}", dtype, *operands)


def splat(value: Expr, lanes: int) -> Expr:
    return vector_call("splat" if value.dtype.is_float else "splat_int", vector_of(value.dtype, lanes), value)


def combined(function: Op, a: Expr, b: Expr) -> Expr:
    """add, sub, mul, div, max or min, lane by lane."""
    if function in ARITHMETIC:
        return Infix.of(function, a, b)
    return vector_call(function if a.dtype.is_float else f"{function}_int", a.dtype, a, b)


def is_finite(x: Expr) -> Expr:
    """Tests whether a value is finite. For a vector, the result is a mask."""
    if x.dtype.lanes == 1:
        return call(Op.FABS, x) < math.inf
    return Infix.of(Op.LESS, vector_call(Op.FABS, x.dtype, x), as_expr(math.inf), vector_of(INT32, x.dtype.lanes))


def finite_or(x: Expr, other: Expr) -> Expr:
    """`x` where it is finite, and `other` elsewhere. Both are float32 scalars, or both are vectors."""
    return (
        select(is_finite(x), x, other) if x.dtype.lanes == 1 else vector_call("select", x.dtype, is_finite(x), x, other)
    )


def multiply_add(total: Expr, x: Expr, w: Expr) -> Expr:
    """`x` may be a scalar."""
    return Infix.of(Op.ADD, total, Infix.of(Op.MUL, x, w, total.dtype))


def dot_pairs(total: Expr, x: Expr, w: Expr) -> Expr:
    """Adds to each lane the products of its two int16."""
    return vector_call("dot_pairs", total.dtype, total, x, w)


def dot_quads(total: Expr, x: Expr, w: Expr) -> Expr:
    """Adds to each lane the products of its four bytes, which are unsigned in `x` and signed in `w`."""
    return vector_call("dot_quads", total.dtype, total, x, w)


def address_of(element: Expr) -> Address:
    """A pointer to what a load reads."""
    return Address.of(as_load(element).tensor, element.args)


def vector_at(element: Expr, dtype: DType) -> Load:
    """The memory that starts at a load's element, as a vector."""
    return Load.of(as_load(element).tensor, element.args, dtype)


def widened_load(element: Expr, lanes: int) -> Expr:
    """The vector that starts at `element`, which is a load of floats or of integers of at most 32 bits."""
    if element.dtype.is_float and element.dtype.bits == 16:
        return vector_call(f"load_{element.dtype}", vector_of(FLOAT32, lanes), address_of(element))
    if element.dtype.bits == 32:
        return vector_at(element, vector_of(element.dtype, lanes))
    name = "uint8" if element.dtype.kind is Kind.BOOL else element.dtype.name
    return vector_call(f"load_{name}", vector_of(INT32, lanes), address_of(element))


def lane_of(vector: Expr, lane: Scalar) -> Expr:
    return make(Op.LANE, (vector, as_expr(lane)), vector.dtype.element)
