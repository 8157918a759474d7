"""Rebuilding expressions with parts replaced. The result is simplified anew."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from emx_cgen.ir import index, scalar
from emx_cgen.ir.expr import Expr, Extent, Helper, Reduce, Sum, Var, as_expr, derived_in, named, walk
from emx_cgen.ir.lifting import simplified_clamp
from emx_cgen.ir.operations import Op
from emx_cgen.ir.scalar_table import SCALAR_FUNCTIONS
from emx_cgen.ir.tensor import Access, Load, Tensor

Replaced = TypeVar("Replaced", bound=Expr)
_WORTH_REMEMBERING = 4


def rebuild(expr: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other operands, simplified."""
    if all(map(operator.is_, args, expr.args)):
        return expr
    if expr.dtype.lanes > 1:
        return expr.with_args(args)
    match expr:
        case Sum(_, coefficients, offset):
            return index.linear(zip(args, coefficients), offset)
        case Load(tensor):
            return tensor[args]
        case Reduce(combiner):
            return scalar.reduction(combiner, dict(zip(expr.axes, args[1:])), args[0])
        case Helper():
            return expr.with_args(args, span=expr.span)
    match expr.op:
        case Op.PRODUCT:
            return as_expr(index.product(args))
        case Op.INDEX:
            return simplified_clamp(args[0])
        case Op.CAST:
            return scalar.cast(args[0], expr.dtype)
        case Op.SELECT:
            return scalar.select(*args)
        case Op.GUARD:
            return scalar.guard(*args)
    return scalar.call(expr.op, *args) if expr.op in SCALAR_FUNCTIONS else expr.with_args(args)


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


def replace(expr: Expr, replacements: Mapping[Replaced, Extent]) -> Expr:
    """Replaces variables or whole subexpressions, all at once. Derived extents follow their operands."""
    done: dict[Expr, Expr] = {old: as_expr(new) for old, new in replacements.items()}
    variables = {old for old in done if isinstance(old, Var)}
    only_variables = len(variables) == len(done)

    def visit(inner: Expr) -> Expr:
        if inner in done:
            return done[inner]
        if not inner.args or (only_variables and variables.isdisjoint(inner.free)):
            return inner
        if inner.op in (Op.SELECT, Op.GUARD) and (condition := visit(inner.args[0])).is_const:
            done[inner] = visit(inner.args[1 if condition.value else 2])
        else:
            done[inner] = rebuild(inner, [visit(arg) for arg in inner.args])
        return done[inner]

    if only_variables and any(not old.is_local for old in variables):
        for derived in derived_in([expr], done.__contains__):
            if (new := visit(derived.definition)) is not derived.definition:
                done[derived] = named(new) if new.op is derived.definition.op else new
                variables.add(derived)
    return visit(expr)


def moving(axes: Sequence[Expr], values: Sequence[Extent]) -> dict[Var, Extent]:
    """Pairs each axis with its value. Those of extent 1 are the constant 0, and are left out."""
    return {axis: value for axis, value in zip(axes, values) if isinstance(axis, Var)}


def at_index(body: Expr, axes: Sequence[Expr], index: Sequence[Extent]) -> Expr:
    """The value that an expression of `axes` has at `index`."""
    return replace(body, {axis: i for axis, i in moving(axes, index).items() if axis is not i})


def written_out(expr: Expr) -> Expr | None:
    """What a load stands for by its tensor's definition. None for any other expression."""
    if isinstance(expr, Load) and (formula := expr.tensor.definition):
        return at_index(formula.body, formula.axes, expr.args)
    return None


def loads_in(*exprs: Expr) -> list[Access]:
    """Addresses count too."""
    if len(exprs) != 1 or exprs[0].tree_size < _WORTH_REMEMBERING:
        return [inner for inner in walk(*exprs, only_reads=True) if isinstance(inner, Access)]
    (root,) = exprs
    if root.inner_loads is None:
        root.inner_loads = loads_in(*root.args, root.args[0])
    return [*root.inner_loads, root] if isinstance(root, Access) else list(root.inner_loads)


def tensors_in(*exprs: Expr) -> list[Tensor]:
    return list(dict.fromkeys(load.tensor for load in loads_in(*exprs)))


def reads_only_constants(expr: Expr) -> bool:
    return all(tensor.is_constant for tensor in tensors_in(expr))


def is_costly(expr: Expr) -> bool:
    """Whether this one operation is too costly to compute twice."""
    if isinstance(expr, Helper):
        return not expr.is_cheap
    return expr.op is Op.REDUCE or (expr.op in SCALAR_FUNCTIONS and SCALAR_FUNCTIONS[expr.op].costly)
