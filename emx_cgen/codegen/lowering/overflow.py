"""The tests that keep large extents from overflowing a size, an offset or another extent.

Each test adds up the magnitudes of a polynomial's terms, in arithmetic that saturates. That bounds its value and every
partial result. A test is written only where the ranges do not prove as much.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from emx_cgen.codegen.lowering.widening import steps_of
from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.dtypes import BOOL, INDEX, UINT64
from emx_cgen.ir.expr import Expr, Role, Sum, Var, as_expr, const, make, walk
from emx_cgen.ir.index import Monomial, from_polynomial, magnitude, polynomial
from emx_cgen.ir.operations import Op
from emx_cgen.ir.scalar import helper
from emx_cgen.ir.tensor import Access, Load
from emx_cgen.limits import NARROW_INDEX_LIMIT, WIDE_INDEX_LIMIT

# An upper bound: a polynomial with no negative coefficient, whose factors count as at least 1. `|` bounds both sides.
Bound = Counter[Monomial]

# What the tests of these names in c/sizes.c let through.
ADDRESSABLE = ("emx_addressable", 2**34)
COMPUTABLE = ("emx_computable", 2**56)
_MOST_TERMS = 128  # so many saturated terms add up within 64 bits


def _by_age(variable: Expr) -> tuple[object, ...]:
    return variable.key


def _is_extent(atom: Expr) -> bool:
    return isinstance(atom, Var) and not atom.is_local and not atom.reads


def _times(a: Bound, b: Bound) -> Bound:
    product = Bound()
    for left, x in a.items():
        for right, y in b.items():
            product[tuple(sorted(left + right, key=_by_age))] += x * y
    return product


def bound_of(index: Expr) -> Bound:
    """Bounds an index in terms of the extents, taking each loop index at the end of its loop.

    Any other factor counts as 1. It is a subscript, which the model has checked or a guard holds in range, so its
    product with a stride lies within a buffer, whose size has a test of its own.
    """
    total = Bound()
    for monomial, factor in polynomial(index).items():
        term = Bound({tuple(sorted(filter(_is_extent, monomial), key=_by_age)): abs(factor)})
        for atom in monomial:
            if isinstance(atom, Var) and atom.below is not None:
                term = _times(term, bound_of(as_expr(atom.below)))
        total += term
    return total


def may_overflow(bound: Bound) -> bool:
    """Whether the extents, within their ranges, can take it past a 32-bit ptrdiff_t."""
    terms = (factor * math.prod(max(-v.lo, v.hi, 1) for v in monomial) for monomial, factor in bound.items())
    return any(bound) and sum(terms) > NARROW_INDEX_LIMIT


def _covers(larger: Bound, smaller: Bound) -> bool:
    """Whether each term of `smaller` finds a share of its own in a term of `larger` that has all its factors."""
    spare = larger.copy()
    for monomial in sorted(smaller, key=len, reverse=True):
        needed = smaller[monomial]
        for other in sorted(spare, key=len):
            if needed and not Counter(monomial) - Counter(other):
                share = min(needed, spare[other])
                needed, spare[other] = needed - share, spare[other] - share
        if needed:
            return False
    return True


def narrow_bounds(exprs: Sequence[Expr]) -> list[Bound]:
    """Bounds the index arithmetic in the expressions that might not fit a 32-bit ptrdiff_t.

    A subscript lies within its buffer, so of that only the negative terms need a bound: the others exceed it by those.
    """
    indices = dict.fromkeys(exprs)
    for step in walk(*exprs):
        if isinstance(step, Access):
            terms = polynomial(step.args[0]).items()
            indices[from_polynomial({monomial: factor for monomial, factor in terms if factor < 0})] = None
        elif step.op not in (Op.SUM, Op.PRODUCT):
            indices.update(dict.fromkeys(step.args))
    large = (index for index in indices if index.dtype is INDEX and magnitude(index) > NARROW_INDEX_LIMIT)
    return list(filter(may_overflow, map(bound_of, large)))


def variables_of(bound: Bound) -> frozenset[Expr]:
    return frozenset(variable for monomial in bound for variable in monomial)


def fewest(bounds: Iterable[Bound]) -> dict[Expr, list[Bound]]:
    """Bounds that imply all the given ones, each under the newest extent that it names."""
    merged: defaultdict[frozenset[Expr], Bound] = defaultdict(Bound)
    for bound in bounds:
        merged[variables_of(bound)] |= bound
    naming: defaultdict[Expr, list[frozenset[Expr]]] = defaultdict(list)
    for variables in merged:
        for variable in variables:
            naming[variable].append(variables)
    kept: dict[Expr, list[Bound]] = {}
    for variables, bound in merged.items():
        newest = max(variables, key=_by_age)
        if not any(variables < others and _covers(merged[others], bound) for others in naming[newest]):
            kept.setdefault(newest, []).append(bound)
    return kept


class OverflowTests:
    """Writes tests, and remembers what those that have passed prove. `wide` gives an index as an int64."""

    def __init__(self, wide: Callable[[Expr], Expr]) -> None:
        self._wide = wide
        self._proved: dict[Monomial, float] = {}

    def addressable(self, bound: Bound) -> Expr:
        return self._test(bound, *ADDRESSABLE)

    def computable(self, value: Expr) -> list[Expr]:
        """What must hold for each step of `value` to be exact in 64 bits, the innermost first."""
        steps = [step for step in steps_of(value) if step.op in (Op.SUM, Op.PRODUCT)]
        terms = {factor for step in steps if isinstance(step, Sum) for factor in step.args}
        tests = []
        for step in steps:
            if step not in terms and self.reach(step) > WIDE_INDEX_LIMIT:
                bound = Bound({monomial: abs(factor) for monomial, factor in polynomial(step).items()})
                if value.contains(Op.GUARD) and any(isinstance(load, Load) for load in walk(step)):
                    raise UnsupportedError("arithmetic on indices from data may overflow 64 bits")
                tests.append(self._test(bound, *COMPUTABLE))
        return tests

    def reach(self, index: Expr) -> float:
        """The most that its magnitude can be, after the tests so far."""
        if index.op in (Op.MAX, Op.MIN, Op.SELECT, Op.FLOORDIV):
            return min(magnitude(index), max(self.reach(arg) for arg in index.args[-2:]))
        return sum(abs(factor) * self._reach_of(monomial) for monomial, factor in polynomial(index).items())

    def learn(self, derived: Expr) -> None:
        self._proved[derived,] = self.reach(derived.definition)

    def _reach_of(self, monomial: Monomial) -> float:
        each = (min(max(-atom.lo, atom.hi, 1), max(self._proved.get((atom,), math.inf), 1)) for atom in monomial)
        return min(math.prod(each), self._proved.get(monomial, math.inf))

    def _test(self, bound: Bound, name: str, limit: int) -> Expr:
        if bound.total() >= limit:
            raise UnsupportedError("an extent or a size is past every limit, whatever the dimensions are")
        terms = []
        for monomial, factor in sorted(bound.items(), key=lambda term: [atom.key for atom in term[0]]):
            if all(isinstance(atom, Var) and atom.role is Role.DIM for atom in monomial):  # the others change
                self._proved[monomial] = min(limit // factor, self._proved.get(monomial, math.inf))
            terms.append(reduce(self._scaled, monomial, const(factor, UINT64)))
        while len(terms) > _MOST_TERMS:
            terms[:_MOST_TERMS] = [self._scaled(_total(terms[:_MOST_TERMS]), const(1))]
        return helper(name, BOOL, _total(terms))

    def _scaled(self, size: Expr, factor: Expr) -> Expr:
        wide = self._wide(factor)
        return helper("emx_times", UINT64, size, wide.args[0] if isinstance(factor, Var) and wide.args else wide)


def _total(terms: list[Expr]) -> Expr:
    return reduce(lambda a, b: make(Op.ADD, (a, b), UINT64), terms)
