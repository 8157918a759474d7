"""Extents that are not known at compile time, and how large they can get."""

from __future__ import annotations

from emx_cgen.ir.dtypes import INDEX
from emx_cgen.ir.expr import Expr, Extent, Variable, as_expr, as_extent, derived_in, make
from emx_cgen.ir.index import polynomial, product
from emx_cgen.ir.rewrite import replace
from emx_cgen.ir.scalar import maximum, minimum
from emx_cgen.limits import MAX_EXTENT, WIDE_INDEX_LIMIT


def input_dim(name: str, bound: int | None = None) -> Expr:
    """A dynamic dimension, which the caller passes in."""
    return make("var", (), INDEX, Variable(name, "dim", capacity=bound), (0, MAX_EXTENT if bound is None else bound))


def run_time_extent(name: str, capacity: Extent | None, counted: bool = False) -> Expr:
    """An extent that a `SetExtent` node sets. Without a capacity it may count iterations, but size no tensor."""
    if capacity is not None:
        capacity = capacity_of(capacity)
    most = MAX_EXTENT if capacity is None else min(as_expr(capacity).hi, MAX_EXTENT)
    return make("var", (), INDEX, Variable(name, "extent", capacity=capacity, counted=counted), (0, max(most, 0)))


def is_run_time(extent: Extent) -> bool:
    """Whether it takes more than the dims to know it."""
    return isinstance(extent, Expr) and (extent.reads or any(v.attr.role != "dim" for v in extent.variables))


def has_capacity(extent: Extent) -> bool:
    """Whether something in the model bounds it, and not merely the clamp on indices."""
    return typical(extent, dim=1) < MAX_EXTENT // 16


def typical(extent: Extent, dim: int = 8191) -> int:
    """A number to compare sizes by: the capacity, with `dim` for each unbounded dim.

    The default is large, so that something is left of it after a network's strides and crops.
    """
    if isinstance(extent, int):
        return extent
    capacity = as_expr(capacity_of(extent))
    for derived in derived_in([capacity], lambda known: dim in known.attr.samples):
        sample = _sample(derived.definition, dim)
        derived.attr.samples[dim] = min(max(sample, -WIDE_INDEX_LIMIT), WIDE_INDEX_LIMIT)
    return _sample(capacity, dim)


def _sample(expr: Expr, dim: int) -> int:
    sizes = {v: v.attr.samples.get(dim, dim if v.attr.capacity is None else v.attr.capacity) for v in expr.variables}
    return int(replace(expr, sizes).hi)


def capacity_of(extent: Extent) -> Extent:
    """An upper bound that depends on the dims alone."""
    if isinstance(extent, int) or not is_run_time(extent):
        return as_extent(extent)
    if extent.definition is not extent:
        for derived in derived_in([extent], lambda known: known.attr.role == "dim" or known.attr.capacity is not None):
            derived.attr.capacity = capacity_of(derived.definition)
    if extent.op == "var" and extent.attr.capacity is not None:
        return as_extent(extent.attr.capacity)
    if extent.op in ("sum", "product"):
        return as_extent(sum(_term_capacity(term, factor) for term, factor in polynomial(extent).items()))
    if extent.op in ("min", "max", "select", "guard") and extent.dtype is INDEX:
        a, b = (capacity_of(arg) for arg in extent.args[-2:])
        return as_extent(minimum(a, b) if extent.op == "min" else maximum(a, b))
    if extent.op == "floordiv":
        return as_extent(maximum(capacity_of(extent.args[0]), 0) // int(max(extent.args[1].lo, 1)))
    return int(min(extent.hi, MAX_EXTENT))


def fixed_capacity(extent: Extent) -> int | None:
    """The capacity as a number, or None if an unbounded dim decides it."""
    capacity = as_expr(capacity_of(extent))
    return int(capacity.hi) if all(dim.attr.capacity is not None for dim in capacity.variables) else None


def _term_capacity(monomial: tuple[Expr, ...], factor: int) -> Extent:
    term = as_expr(product(monomial)) * factor
    if not is_run_time(term):
        return term
    if factor < 0 or (len(monomial) > 1 and any(atom.lo < 0 for atom in monomial)):
        return int(min(term.hi, MAX_EXTENT**2))
    atoms = list(monomial)
    bounds: list[Extent] = [factor]
    while atoms:
        joint = atoms[0].attr.joint if atoms[0].op == "var" else None
        if joint and all(member in atoms for member in joint[0]):
            for member in joint[0]:
                atoms.remove(member)
            bounds.append(joint[1])
        else:
            bounds.append(capacity_of(atoms.pop(0)))
    return product(bounds)
