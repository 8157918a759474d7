"""Expressions on GNU vectors. Every lane is 32 bits; narrower types exist only in memory."""

from __future__ import annotations

from emx_cgen.ir.dtypes import INT32, POINTER, DType, vector_of
from emx_cgen.ir.expr import Expr, Scalar, as_expr, make
from emx_cgen.ir.scalar import helper

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def vector_call(name: str, dtype: DType, *operands: Scalar) -> Expr:
    """A helper of codegen/c/vectors.c, for the lanes of `dtype`."""
    return helper(f"emx_{name}_x{dtype.lanes}", dtype, *operands)


def splat(value: Expr, lanes: int) -> Expr:
    return vector_call("splat" if value.dtype.is_float else "splat_int", vector_of(value.dtype, lanes), value)


def infix(operator: str, a: Expr, b: Expr, dtype: DType | None = None) -> Expr:
    return make("infix", (a, b), dtype or a.dtype, operator)


def combined(function: str, a: Expr, b: Expr) -> Expr:
    """add, sub, mul, div, max or min, lane by lane."""
    if function in OPERATORS:
        return infix(OPERATORS[function], a, b)
    return vector_call(function if a.dtype.is_float else f"{function}_int", a.dtype, a, b)


def address_of(element: Expr) -> Expr:
    """A pointer to what a load reads."""
    return make("address", element.args, POINTER, element.attr)


def widened_load(element: Expr, lanes: int) -> Expr:
    """The vector that starts at `element`, which is a load of floats or of integers of at most 32 bits."""
    if element.dtype.bits == 32:
        return make("load", element.args, vector_of(element.dtype, lanes), element.attr)
    name = "uint8" if element.dtype.kind == "bool" else element.dtype.name
    return vector_call(f"load_{name}", vector_of(INT32, lanes), address_of(element))


def lane_of(vector: Expr, lane: Scalar) -> Expr:
    return make("lane", (vector, as_expr(lane)), vector.dtype.element)
