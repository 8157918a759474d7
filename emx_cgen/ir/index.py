"""Index arithmetic in a canonical form: polynomials over variables and opaque terms.

The canonical form is what lets `batch * seq * 64 / (batch * 16)` become `4 * seq`, and a reshape of a reshape
become the index it started as. Among extents, each opaque term is a derived extent (`named`), and so is a polynomial
that outgrows the sizes below. That keeps every expression small, however deep the model.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.dtypes import INDEX
from emx_cgen.ir.expr import (
    Const,
    Expr,
    Extent,
    Index,
    Sum,
    Var,
    as_expr,
    as_extent,
    const,
    is_of_extents,
    make,
    named,
    walk,
)
from emx_cgen.ir.operations import Op
from emx_cgen.ir.ranges import product_span
from emx_cgen.limits import INDEX_LIMIT, MAX_RANK, WIDE_INDEX_LIMIT

Monomial = tuple[Expr, ...]
Polynomial = dict[Monomial, int]

_MOST_TERMS = 24  # the size of a tensor with four padded axes has 16
_MOST_FACTORS = 2 * MAX_RANK
LARGEST_COEFFICIENT = WIDE_INDEX_LIMIT**4  # bounds on sizes are loose, and may pass what the C could hold


class ExtentOverflowError(UnsupportedError):
    """A polynomial has a coefficient past LARGEST_COEFFICIENT."""


def polynomial(expr: Expr) -> Polynomial:
    if expr.is_const:
        return {(): expr.value} if expr.value else {}
    if not isinstance(expr, Sum):
        return {_factors(expr): 1}
    terms = dict(zip(map(_factors, expr.args), expr.coefficients))
    return {**terms, (): expr.offset} if expr.offset else terms


def from_polynomial(terms: Polynomial) -> Expr:
    offset = terms.get((), 0)
    if len(terms) == 1 and () in terms and abs(offset) <= LARGEST_COEFFICIENT:
        return const(offset, INDEX)
    parts = [(_product(monomial), factor) for monomial, factor in terms.items() if monomial and factor]
    if max(map(abs, terms.values()), default=0) > LARGEST_COEFFICIENT:
        raise ExtentOverflowError("an extent grows past the limit of 64 bits")
    if len(parts) > _MOST_TERMS:
        of_extents = [part for part in parts if is_of_extents(part[0])]
        if len(of_extents) > _MOST_TERMS:
            parts = [(named(_sum(of_extents, 0)), 1), *(part for part in parts if not is_of_extents(part[0]))]
    return _sum(parts, offset)


def _sum(parts: list[tuple[Expr, int]], offset: int) -> Expr:
    if not parts:
        return const(offset, INDEX)
    if len(parts) == 1 and parts[0][1] == 1 and not offset:
        return parts[0][0]
    parts.sort(key=lambda part: (-part[1], part[0].key))
    lo: float = offset
    hi: float = offset
    for term, factor in parts:
        lo += factor * (term.lo if factor > 0 else term.hi)
        hi += factor * (term.hi if factor > 0 else term.lo)
    args, coefficients = zip(*parts)
    return Sum.of(args, coefficients, offset, (lo, hi))


def _factors(expr: Expr) -> Monomial:
    return expr.args if expr.op is Op.PRODUCT else (expr,)


def _product(monomial: Monomial) -> Expr:
    if len(monomial) == 1:
        return monomial[0]
    span: tuple[float, float] = (1, 1)
    for factor in monomial:
        span = product_span(span, factor.span)
    whole = make(Op.PRODUCT, monomial, INDEX, span=span)
    return named(whole) if len(monomial) > _MOST_FACTORS else whole


def magnitude(expr: Expr) -> float:
    """The most that a polynomial reaches, with any sign and on the way to its value too."""
    return sum(
        abs(factor) * math.prod(max(-atom.lo, atom.hi, 1) for atom in monomial)
        for monomial, factor in polynomial(expr).items()
    )


def linear(terms: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    total: Polynomial = {(): offset}
    for expr, scale in terms:
        if type(expr) is Const:
            total[()] += scale * expr.value
        elif type(expr) is Var:
            total[(expr,)] = total.get((expr,), 0) + scale
        else:
            for monomial, factor in polynomial(expr).items():
                total[monomial] = total.get(monomial, 0) + scale * factor
    return from_polynomial(total)


def multiply(a: Expr, b: Expr) -> Expr:
    if type(b) is Const or type(a) is Const:
        factor, other = (b.value, a) if type(b) is Const else (a.value, b)
        return other if factor == 1 else linear(((other, factor),))
    if len(a.args) * len(b.args) > 2 * _MOST_TERMS and isinstance(a, Sum) and isinstance(b, Sum):
        a, b = named(a), named(b)
    total: Polynomial = {}
    for left, x in polynomial(a).items():
        for right, y in polynomial(b).items():
            monomial = tuple(sorted(left + right, key=lambda factor: factor.key)) if left and right else left + right
            total[monomial] = total.get(monomial, 0) + x * y
    return from_polynomial(total)


def product(extents: Iterable[Extent]) -> Extent:
    return as_extent(math.prod(extents))


def _divide(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """A quotient q and a remainder r with a = q * b + r. The terms that b divides go into q."""
    divisor = polynomial(b)
    if not divisor:
        return const(0), a
    lead = max(divisor, key=len)
    quotient: Polynomial = {}
    for monomial, factor in polynomial(a).items():
        rest = list(monomial)
        for atom in lead:
            if atom in rest:
                rest.remove(atom)
        if len(rest) == len(monomial) - len(lead) and (factor % divisor[lead] == 0 or not monomial):
            quotient[tuple(rest)] = factor // divisor[lead]
    q = from_polynomial(quotient)
    remainder = a - q * b
    # Dividing by the leading term alone helps only if the other terms cancel too.
    return (q, remainder) if len(divisor) == 1 or remainder.tree_size < a.tree_size else (const(0), a)


def is_below(a: Expr, b: Expr) -> bool:
    """Whether a < b is certain, also where a holds loop indices whose extents are symbolic."""
    if a.hi < b.lo or (b - a).lo > 0:
        return True
    if b.is_const:
        return False
    greatest = const(0)
    for monomial, factor in polynomial(a).items():
        term = const(factor)
        for atom in monomial:
            if atom.lo < 0:
                return False
            form = atom.definition
            below = form.below if isinstance(form, Var) else form.args[1] if form.op is Op.FLOORMOD else None
            term = term * (atom if below is None or factor < 0 else below - 1)
        greatest = greatest + term
    return (b - greatest).lo > 0


def _common_step(a: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """A factor `step` > 1 of the divisor, with a = step * coarse + fine and 0 <= fine < step."""
    for step in sorted({math.gcd(factor, divisor) for factor in polynomial(a).values()} - {1, divisor}, reverse=True):
        coarse, fine = _divide(a, const(step))
        if fine.lo >= 0 and fine.hi < step:
            return step, coarse, fine
    return None


def floordiv(a: Expr, b: Expr) -> Expr:
    """Rounds down. `b` must be positive wherever the result is used."""
    if b == 0:
        return const(0)
    quotient, rest = _divide(a, b)
    if rest == 0 or (rest.lo >= 0 and is_below(rest, b)):
        return quotient
    if rest.lo < 0 <= a.lo:  # keep the dividend non-negative, so that C's division serves
        quotient, rest = const(0), a
    if b.is_const and (split := _common_step(rest, b.value)):
        return quotient + split[1] // int(b.value // split[0])
    inner, shift = (rest.args[0], rest.offset) if isinstance(rest, Sum) and rest.coefficients == (1,) else (rest, 0)
    if inner.definition.op is Op.FLOORDIV:  # (x / c + shift) / b
        x, c = inner.definition.args
        if all(abs(factor) < INDEX_LIMIT for term in (c * shift, c * b) for factor in polynomial(term).values()):
            return quotient + (x + c * shift) // (c * b)
    corners = [_floor_ratio(x, y) for x in rest.span for y in (max(b.lo, 1), max(b.hi, 1))]
    if min(corners) == max(corners):
        return quotient + int(corners[0])
    return quotient + named(make(Op.FLOORDIV, (rest, b), INDEX, span=(min(corners), max(corners))))


def _floor_ratio(x: float, y: float) -> float:
    return x if math.isinf(x) else -(x < 0) if math.isinf(y) else x // y


def floormod(a: Expr, b: Expr) -> Expr:
    """Returns the remainder, from 0 up to b. `b` must be positive wherever the result is used."""
    if b == 0:
        return const(0)
    _, rest = _divide(a, b)
    if rest == 0 or (rest.lo >= 0 and is_below(rest, b)):
        return rest
    if rest.lo < 0 <= a.lo:
        rest = a
    if b.is_const and (split := _common_step(rest, b.value)):
        return split[1] % int(b.value // split[0]) * split[0] + split[2]
    return named(make(Op.FLOORMOD, (rest, b), INDEX, span=(0, max(b.hi - 1, 0))))


def ceil_div(a: Extent, b: Extent) -> Extent:
    return as_extent((a + b - 1) // b)


def round_up(a: Extent, step: int) -> Extent:
    return as_extent(ceil_div(a, step) * step)


def row_major_strides(shape: Sequence[Extent]) -> tuple[Extent, ...]:
    return strides_in_order(tuple(shape), None)


@lru_cache(maxsize=1024)
def strides_in_order(shape: tuple[Extent, ...], order: tuple[int, ...] | None) -> tuple[Extent, ...]:
    """`order` lists the axes from the outermost in memory; None is row-major."""
    order = order or tuple(range(len(shape)))
    return tuple(product(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape)))


def offset_of(index: Sequence[Extent], strides: Sequence[Extent]) -> Expr:
    """The dot product, with each `x / d * d + x % d` that a reshape left in it put back together."""
    offset = linear(
        (as_expr(i), stride) if isinstance(stride, int) else (multiply(as_expr(i), stride), 1)
        for i, stride in zip(index, strides)
    )
    if not offset.contains(Op.FLOORMOD):
        return offset
    remainders = [atom for monomial in polynomial(offset) for atom in monomial if atom.op is Op.FLOORMOD]
    for group in (remainders, *([one] for one in remainders)):
        expanded = _expand_remainders(offset, group.__contains__)
        if _divisions(expanded) < _divisions(offset):
            offset = expanded
    return offset


def _expand_remainders(expr: Expr, chosen: Callable[[Expr], bool]) -> Expr:
    def expand(atom: Expr) -> Expr:
        return atom.args[0] - atom.args[0] // atom.args[1] * atom.args[1] if chosen(atom) else atom

    return linear((as_expr(product(map(expand, monomial))), factor) for monomial, factor in polynomial(expr).items())


def _divisions(expr: Expr) -> int:
    return sum(inner.op in (Op.FLOORDIV, Op.FLOORMOD) for inner in walk(expr))


def ravel(index: Sequence[Extent], shape: Sequence[Extent]) -> Expr:
    """The position of an element in row-major order."""
    return offset_of(index, row_major_strides(shape))


def unravel(position: Extent, shape: Sequence[Extent]) -> Index:
    """The inverse of `ravel`."""
    index: list[Expr] = []
    for axis, (extent, stride) in enumerate(zip(shape, row_major_strides(shape))):
        quotient = as_expr(position) // stride
        outermost = all(outer == 1 for outer in shape[:axis])
        index.append(const(0) if extent == 1 else quotient if outermost else quotient % extent)
    return tuple(index)


def stride_along(offset: Expr, variable: Expr) -> Extent | None:
    """How far `offset` moves for each step of `variable`, or None if not evenly."""
    stride: Polynomial = {}
    for monomial, factor in polynomial(offset).items():
        others = tuple(atom for atom in monomial if atom is not variable)
        if len(monomial) - len(others) > 1 or any(variable in atom.variables for atom in others):
            return None
        if len(others) < len(monomial):
            stride[others] = factor
    return as_extent(from_polynomial(stride))
