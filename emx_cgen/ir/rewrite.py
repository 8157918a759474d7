"""Rebuilding expressions with parts replaced. The result is simplified anew."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import cast as assume

from emx_cgen.ir import index, scalar
from emx_cgen.ir.expr import Expr, Extent, as_expr, derived_in, make, named, walk
from emx_cgen.ir.lifting import simplified_clamp
from emx_cgen.ir.scalar_table import SCALAR_FUNCTIONS
from emx_cgen.ir.tensor import Tensor


def rebuild(expr: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other operands."""
    op = expr.op
    if all(new is old for new, old in zip(args, expr.args)):
        return expr
    if op == "sum":
        return index.linear(zip(args, expr.attr[1]), expr.attr[0])
    if op == "product":
        return as_expr(index.product(args))
    if expr.dtype.lanes > 1 or op == "lane":
        return make(op, tuple(args), expr.dtype, expr.attr)
    if op == "load":
        return assume(Tensor, expr.attr)[args]
    if op == "index":
        return simplified_clamp(args[0])
    if op == "cast":
        return scalar.cast(args[0], expr.dtype)
    if op in ("select", "guard"):
        return (scalar.select if op == "select" else scalar.guard)(*args)
    if op == "reduce":
        return scalar.reduction(expr.combiner, dict(zip(expr.loops, args[1:])), args[0])
    if op in SCALAR_FUNCTIONS:
        return scalar.call(op, *args)
    return make(op, tuple(args), expr.dtype, expr.attr)


def rewrite(expr: Expr, rule: Callable[[Expr], Expr | None], only: Callable[[Expr], bool] | None = None) -> Expr:
    """Applies `rule` once to each subexpression, operands first. Those that `only` rejects are left whole."""
    done: dict[Expr, Expr] = {}

    def visit(inner: Expr) -> Expr:
        if only is not None and not only(inner):
            return inner
        if inner not in done:
            rebuilt = rebuild(inner, [visit(arg) for arg in inner.args])
            replaced = rule(rebuilt)
            done[inner] = rebuilt if replaced is None else replaced
        return done[inner]

    return visit(expr)


def replace(expr: Expr, replacements: Mapping[Expr, Extent]) -> Expr:
    """Replaces variables or whole subexpressions, all at once. Derived extents follow their operands."""
    done = {old: as_expr(new) for old, new in replacements.items()}
    variables = set(done) if all(old.op == "var" for old in done) else None

    def visit(inner: Expr) -> Expr:
        if inner in done:
            return done[inner]
        if not inner.args or (variables is not None and variables.isdisjoint(inner.free)):
            return inner
        if inner.op in ("select", "guard") and (condition := visit(inner.args[0])).is_const:
            done[inner] = visit(inner.args[1 if condition.value else 2])
        else:
            done[inner] = rebuild(inner, [visit(arg) for arg in inner.args])
        return done[inner]

    if variables is not None and any(old.attr.role != "local" for old in variables):
        for derived in derived_in([expr], done.__contains__):
            if (new := visit(derived.definition)) is not derived.definition:
                done[derived] = named(new) if new.op == derived.definition.op else new
                variables.add(derived)
    return visit(expr)


def moving(axes: Sequence[Expr], values: Sequence[Extent]) -> dict[Expr, Extent]:
    """Pairs each axis with its value, but for those of extent 1, which are the constant 0."""
    return {axis: value for axis, value in zip(axes, values) if not axis.is_const}


def loads_in(*exprs: Expr) -> list[Expr]:
    reading = walk(*exprs, only_reads=True)
    return [inner for inner in reading if inner.op in ("load", "address")]


def tensors_in(*exprs: Expr) -> list[Tensor]:
    return list(dict.fromkeys(load.attr for load in loads_in(*exprs)))


def reads_only_constants(expr: Expr) -> bool:
    return all(tensor.is_constant for tensor in tensors_in(expr))


def is_costly(expr: Expr) -> bool:
    """Whether this one operation is too dear to repeat."""
    return expr.op in ("reduce", "helper") or (expr.op in SCALAR_FUNCTIONS and SCALAR_FUNCTIONS[expr.op].costly)
