"""The stage `pin`. Under --reproducible, no bit may be left to the C compiler, its library or the processor."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from emx_cgen.codegen.helpers import find_helper
from emx_cgen.codegen.module import Module
from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import FLOAT32, FLOAT64, DType
from emx_cgen.ir.elementary import OWN_FUNCTIONS, formula_of
from emx_cgen.ir.elementary.terms import steps_of
from emx_cgen.ir.expr import Expr, Helper, make, walk
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.reproducibility import TYPES_WITH_MANY_NANS, shows_sign_of_nan
from emx_cgen.ir.vectors import Infix


def pin_operations(module: Module, numerics: Numerics) -> None:
    if not numerics.reproducible:
        return

    @cache
    def pinned(expr: Expr) -> Expr:
        return _pinned(expr.with_args(list(map(pinned, expr.args)), span=expr.span), module.own_functions)

    module.entry = st.map_expressions(module.entry, pinned)
    for function in module.functions:
        function.body = st.map_expressions(function.body, pinned)
        for loop in st.walk_statements(function.body):
            if isinstance(loop, st.For) and loop.is_parallel:
                loop.body.insert(0, st.DefaultModes())  # each thread has its own


def inexact_vector_helper(body: Sequence[st.Statement]) -> str | None:
    """The name of a helper on vectors of floats, such as a sum of the lanes, that this stage could not make exact."""
    for call in walk(*st.expressions_in(body)):
        if isinstance(call, Helper) and any(x.dtype.is_float and x.dtype.lanes > 1 for x in (call, *call.args)):
            definition, op = find_helper(call.name), _operation(call)
            if not (definition and definition.is_exact) and not (op in OWN_FUNCTIONS and _has_vector_form(op)):
                return call.name
    return None


def _has_vector_form(op: Op) -> bool:
    return all(term.dtype.bits in (1, 32) for term in steps_of(formula_of(op, FLOAT32)))


def _operation(expr: Expr) -> Op:
    """What it computes in each lane."""
    if isinstance(expr, Helper):
        lanes = expr.dtype.lanes
        return next((op for op in (*OWN_FUNCTIONS, Op.COPYSIGN) if expr.name == f"emx_{op}_x{lanes}"), expr.op)
    return expr.function if isinstance(expr, Infix) else expr.op


def _suffix(dtype: DType) -> str:
    return f"x{dtype.lanes}" if dtype.lanes > 1 else dtype.name


def _pinned(expr: Expr, own_functions: dict[str, tuple[Op, DType]]) -> Expr:
    op, dtype, args = _operation(expr), expr.dtype, expr.args
    shows_nan = (op is Op.BITCAST and args[0].dtype in TYPES_WITH_MANY_NANS) or op is Op.COPYSIGN
    if shows_nan or (op is Op.CAST and shows_sign_of_nan(dtype)):
        last = args[-1]
        plain = Helper.of(f"emx_one_nan_{_suffix(last.dtype)}", (last,), last.dtype, last.span, is_cheap=True)
        return expr.with_args([*args[:-1], plain], span=expr.span)
    if not dtype.is_float:
        return expr
    if op in OWN_FUNCTIONS:
        own_functions[name := f"emx_own_{op}_{_suffix(dtype)}"] = op, dtype
        return Helper.of(name, args, dtype, expr.span)
    if op in (Op.MUL, Op.DIV):  # a division by a power of two may become a product
        name = f"emx_unfused_x{dtype.lanes}" if dtype.lanes > 1 else "emx_unfused" + "f" * (dtype is not FLOAT64)
        return Helper.of(name, (expr,), dtype, expr.span, is_cheap=True)
    if op in (Op.ADD, Op.SUB) and dtype is FLOAT64:
        addend = args[1] if op is Op.ADD else make(Op.NEG, args[1:], dtype, (-args[1].hi, -args[1].lo))
        return Helper.of("emx_double_sum", (args[0], addend), dtype, expr.span, is_cheap=True)
    return expr
