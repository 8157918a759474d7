"""The test that keeps huge dimensions from overflowing a size or an offset."""

from __future__ import annotations

import math
from collections import Counter
from fractions import Fraction
from functools import reduce

from emx_cgen.codegen.memory import Buffer, MemoryPlan
from emx_cgen.codegen.signature import Signature
from emx_cgen.ir.expr import Expr, Extent, as_expr
from emx_cgen.ir.index import polynomial

# An upper bound, as a polynomial in the dims' C names with no negative coefficient. `|` takes the larger of each.
Bound = Counter[tuple[str, ...]]


def addressable_test(signature: Signature, plan: MemoryPlan) -> str:
    """C that is true if the workspace and each parameter are sure to be smaller than the address space."""
    tops: dict[Buffer, Bound] = {}
    most = Bound()
    for buffer in plan.buffers:
        tops[buffer] = reduce(Bound.__or__, (tops[lower] for lower in buffer.rests_on), Bound())
        tops[buffer] += _bound(buffer.size, signature)
        most |= tops[buffer]
    for parameter in signature.parameters:
        most |= _bound(parameter.capacity * signature.element_bytes(parameter.tensor.dtype), signature)
    terms = [
        reduce(lambda size, dim: f"emx_times({size}, {dim})", dims, f"{min(math.ceil(factor), 2**35)}u")
        for dims, factor in sorted(most.items())
    ]
    return f"emx_addressable({' + '.join(terms) or '0u'})"


def _bound(extent: Extent, signature: Signature) -> Bound:
    total = Bound()
    for atoms, factor in polynomial(as_expr(extent)).items():
        total += reduce(_times, (_atom_bound(atom, signature) for atom in atoms), Bound({(): abs(factor)}))
    return total


def _atom_bound(atom: Expr, signature: Signature) -> Bound:
    if atom in signature.dims:
        return Bound({(signature.dims[atom],): 1})
    if atom.op == "floordiv":
        divisor = Fraction(1, int(max(atom.args[1].lo, 1)))
        return _times(_bound(atom.args[0], signature), Bound({(): divisor})) + Bound({(): 1})  # type: ignore[dict-item]
    if max(atom.hi, -atom.lo) > 2**16:
        if atom.op in ("min", "max", "select", "guard"):
            return _bound(atom.args[-2], signature) | _bound(atom.args[-1], signature)
        if atom.op == "floormod":
            return _bound(atom.args[1], signature)
    return Bound({(): int(min(max(atom.hi, -atom.lo), 2**29))})


def _times(a: Bound, b: Bound) -> Bound:
    product = Bound()
    for left, x in a.items():
        for right, y in b.items():
            product[tuple(sorted(left + right))] += x * y
    return product
