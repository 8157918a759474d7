"""Extents as the header writes them: whole, in terms of the dims, since it has neither variables nor helpers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from emx_cgen.codegen.helpers import find_helper
from emx_cgen.codegen.lowering.widening import is_wide, widened, with_safe_divisors
from emx_cgen.codegen.printing.expressions import Code, ExpressionPrinter
from emx_cgen.ir.dtypes import INDEX, INT64
from emx_cgen.ir.expr import Expr, Helper, Sum, Var, const, make, walk, written_size
from emx_cgen.ir.index import polynomial
from emx_cgen.ir.operations import Op
from emx_cgen.limits import NARROW_INDEX_LIMIT

_LONGEST_BOUND = 40  # a weight. It decides whether a parameter is an array or a pointer, so it is part of the API.
_LONGEST_MACRO = 400
_LONGEST_EXPANSION = 50_000  # the limit for a macro, in which each maximum and minimum doubles its operands
_PLAIN = (Op.CONST, Op.VAR, Op.SUM, Op.PRODUCT, Op.FLOORDIV, Op.FLOORMOD, Op.MAX, Op.MIN, Op.SELECT, Op.EQUAL, Op.LESS)
_CHOICES = {Op.MAX: ("LARGER", ">"), Op.MIN: ("SMALLER", "<")}


def array_bound(extent: Expr, dims: Mapping[Var, str], prefix: str) -> Code | None:
    """An extent in NAME's prototype, or None if it is too involved. It must not overflow, whatever the dims are."""
    if written_size(extent) > _LONGEST_BOUND:
        return None
    whole = with_safe_divisors(_written_out(extent))
    if any(step.op not in _PLAIN for step in walk(whole)):
        return None
    reach: dict[Expr, float] = {}
    for step in walk(whole):
        if step.op in (Op.CONST, Op.SUM, Op.PRODUCT):
            terms = polynomial(step).items()
            reach[step] = sum(abs(factor) * math.prod(reach[atom] for atom in atoms) for atoms, factor in terms)
        else:
            reach[step] = max((reach[arg] for arg in step.args), default=NARROW_INDEX_LIMIT + 1)
    if whole.contains(Op.SUM, Op.PRODUCT):
        whole = widened(whole, wraps=lambda step: reach.get(step, 0) > INT64.limits[1])
    return _code(whole, dims, "{}", prefix)


def macro_body(extent: Expr, dims: Mapping[Var, str], prefix: str) -> Code | None:
    """A constant expression if its arguments are, or None if it would be too long."""
    if written_size(extent) >= _LONGEST_MACRO:
        return None
    whole = with_safe_divisors(_written_out(extent))
    expansion: dict[Expr, int] = {}
    for step in walk(whole):
        expansion[step] = 1 + sum(expansion[arg] for arg in step.args) * (2 if step.op in _CHOICES else 1)
    if expansion[whole] > _LONGEST_EXPANSION:
        return None
    if any(is_wide(atom) for atoms in polynomial(whole) for atom in atoms):
        return _code(make(Op.CAST, (widened(whole),), INDEX), dims, "({})", prefix)
    return _code(whole, dims, "(ptrdiff_t)({})", prefix)


def choice_macros(extents: Iterable[Code], prefix: str) -> list[str]:
    """The definitions of the macros for a maximum and a minimum, as far as these extents use them."""
    used = {name for extent in extents for name in extent.uses}
    macros = ((f"{prefix}_{name}", sign) for name, sign in _CHOICES.values())
    return [f"#define {macro}(a, b) (((a) {sign} (b)) ? (a) : (b))" for macro, sign in macros if macro in used]


def _written_out(expr: Expr) -> Expr:
    form = expr.definition
    args = tuple(map(_written_out, form.args))
    if form.op is Op.MAX and args[1].is_const and isinstance(args[0], Sum) and args[0].coefficients == (1,):
        (inner,), shift = args[0].args, args[0].offset
        if inner.op is Op.MAX and inner.args[1].is_const:  # a chain of unpadded windows needs just one maximum
            args = (_shifted(inner.args[0], shift), const(max(inner.args[1].value + shift, args[1].value)))
    return form.with_args(args, span=expr.span)


def _shifted(index: Expr, shift: int) -> Expr:
    span = index.lo + shift, index.hi + shift
    if isinstance(index, Sum):
        return Sum.of(index.args, index.coefficients, index.offset + shift, span)
    return Sum.of((index,), (1,), shift, span)


def _code(expr: Expr, dims: Mapping[Var, str], dim_form: str, prefix: str) -> Code | None:
    done: dict[Expr, Expr] = {}
    for step in walk(expr):
        args = tuple(done[arg] for arg in step.args)
        if step.op in _CHOICES and step.dtype.is_integer:
            done[step] = Helper.of(f"{prefix}_{_CHOICES[step.op][0]}", args, step.dtype, step.span)
        else:
            done[step] = step.with_args(args, span=step.span)
    code = ExpressionPrinter({dim: dim_form.format(dims[dim]) for dim in expr.variables}).code(done[expr])
    return None if any(map(find_helper, code.uses)) else code
