"""Extents that are not known at compile time, and how large they can get."""

from __future__ import annotations

from emx_cgen.ir.dtypes import INDEX
from emx_cgen.ir.expr import Derived, Expr, Extent, Role, Var, as_expr, as_extent, derived_in
from emx_cgen.ir.index import LARGEST_COEFFICIENT, ExtentOverflowError, polynomial, product
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import replace
from emx_cgen.ir.scalar import maximum, minimum
from emx_cgen.limits import MAX_EXTENT, WIDE_INDEX_LIMIT


class Guess:
    """What an unbounded dimension is taken to be, where a choice needs a number."""

    BATCH = 1
    RUN = 96  # long enough that the edge of a run of rows does not decide the tile
    SIDE = 200  # the side of an image
    LARGE = 8191  # something is left of it after a network's strides and crops


def input_dim(name: str, bound: int | None = None) -> Var:
    """A dynamic dimension, which the caller passes in."""
    return Var(name, Role.DIM, INDEX, (0, MAX_EXTENT if bound is None else bound), capacity=bound)


def run_time_extent(name: str, capacity: Extent | None, counted: bool = False) -> Var:
    """An extent that a `SetExtent` node sets. Without a capacity it may count iterations, but size no tensor."""
    if capacity is not None:
        capacity = capacity_of(capacity)
    most = MAX_EXTENT if capacity is None else min(as_expr(capacity).hi, MAX_EXTENT)
    return Var(name, Role.EXTENT, INDEX, (0, max(most, 0)), capacity=capacity, counted=counted)


def is_run_time(extent: Extent) -> bool:
    """Whether it depends on data, a loop index or a run-time extent, and not on the dims alone."""
    return isinstance(extent, Expr) and (extent.reads or any(v.role is not Role.DIM for v in extent.variables))


def has_capacity(extent: Extent) -> bool:
    """Whether the model gives it a bound that is well under the limit of all indices."""
    return typical(extent, dim=1) < MAX_EXTENT // 16


def likely(extent: Extent) -> int:
    """The size that a tile is tuned for. An extent that is not fixed is taken to be moderate."""
    return extent if isinstance(extent, int) else max(min(typical(extent), Guess.RUN), 1)


def typical(extent: Extent, dim: int = Guess.LARGE) -> int:
    """A number to compare sizes by: the capacity, with `dim` for each unbounded dim."""
    if isinstance(extent, int):
        return extent
    capacity = as_expr(capacity_of(extent))
    for derived in derived_in([capacity], lambda known: dim in known.samples):
        sample = _sample(derived.definition, dim)
        derived.samples[dim] = min(max(sample, -WIDE_INDEX_LIMIT), WIDE_INDEX_LIMIT)
    return _sample(capacity, dim)


def _sample(expr: Expr, dim: int) -> int:
    def size_of(variable: Var) -> Extent:
        if isinstance(variable, Derived) and dim in variable.samples:
            return variable.samples[dim]
        return dim if variable.capacity is None else variable.capacity

    try:
        return int(replace(expr, {variable: size_of(variable) for variable in expr.variables}).hi)
    except ExtentOverflowError:  # the product of some twenty dims, whose real values are far smaller
        return LARGEST_COEFFICIENT


def capacity_of(extent: Extent) -> Extent:
    """An upper bound that depends on the dims alone."""
    if isinstance(extent, int) or not is_run_time(extent):
        return as_extent(extent)
    if isinstance(extent, Derived):
        for derived in derived_in([extent], lambda known: known.role is Role.DIM or known.known_capacity is not None):
            derived.known_capacity = capacity_of(derived.definition)
        assert extent.known_capacity is not None
        return extent.known_capacity
    if isinstance(extent, Var) and extent.capacity is not None:
        return as_extent(extent.capacity)
    if extent.op in (Op.SUM, Op.PRODUCT):
        return as_extent(sum(_term_capacity(term, factor) for term, factor in polynomial(extent).items()))
    if extent.op in (Op.MIN, Op.MAX, Op.SELECT, Op.GUARD) and extent.dtype is INDEX:
        a, b = (capacity_of(arg) for arg in extent.args[-2:])
        return as_extent(minimum(a, b) if extent.op is Op.MIN else maximum(a, b))
    if extent.op is Op.FLOORDIV:
        return as_extent(maximum(capacity_of(extent.args[0]), 0) // int(max(extent.args[1].lo, 1)))
    return int(min(extent.hi, MAX_EXTENT))


def fixed_capacity(extent: Extent) -> int | None:
    """The capacity as a number, or None if an unbounded dim decides it."""
    capacity = as_expr(capacity_of(extent))
    return int(capacity.hi) if all(dim.capacity is not None for dim in capacity.variables) else None


def _term_capacity(monomial: tuple[Expr, ...], factor: int) -> Extent:
    term = as_expr(product(monomial)) * factor
    if not is_run_time(term):
        return term
    if factor < 0 or (len(monomial) > 1 and any(atom.lo < 0 for atom in monomial)):
        return int(min(term.hi, MAX_EXTENT**2))
    atoms = list(monomial)
    bounds: list[Extent] = [factor]
    while atoms:
        joint = atoms[0].joint if isinstance(atoms[0], Var) else None
        if joint and all(member in atoms for member in joint[0]):
            for member in joint[0]:
                atoms.remove(member)
            bounds.append(joint[1])
        else:
            bounds.append(capacity_of(atoms.pop(0)))
    return product(bounds)
