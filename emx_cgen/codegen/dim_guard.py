"""The test that keeps huge dimensions from overflowing a size or an offset."""

from __future__ import annotations

import math
from collections import Counter
from functools import reduce

from emx_cgen.codegen.memory import Buffer, MemoryPlan
from emx_cgen.codegen.signature import Signature
from emx_cgen.ir.expr import Extent, as_expr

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
    """Of the magnitude of an extent, or of any number on the way to one: exporters compute some through floats."""
    expr = as_expr(extent)
    if expr in signature.dims:
        return Bound({(signature.dims[expr],): 1})
    most = max(expr.hi, -expr.lo)
    if expr.is_const:
        return _constant(abs(float(expr.value)))
    if most <= 2**16:
        return _constant(most)
    parts = [_bound(arg, signature) for arg in expr.args]
    if expr.op == "sum":
        offset, factors = expr.attr
        return sum((_times(part, _constant(abs(n))) for part, n in zip(parts, factors)), _constant(abs(offset)))
    if expr.op in ("product", "mul"):
        return reduce(_times, parts)
    if expr.op in ("floordiv", "div"):
        return _times(parts[0], _constant(1 / expr.args[1].lo if expr.args[1].lo > 0 else 1)) + _constant(1)
    if expr.op in ("min", "floormod"):
        return min(parts[-1:] if expr.op == "floormod" else parts, key=lambda part: part.total())
    if expr.op in ("max", "select", "guard"):
        return parts[-2] | parts[-1]
    return sum(parts, _constant(1))  # sums, casts and roundings


def _constant(value: float) -> Bound:
    return Bound({(): min(value, 2**35)})  # a Counter holds floats just as well


def _times(a: Bound, b: Bound) -> Bound:
    product = Bound()
    for left, x in a.items():
        for right, y in b.items():
            product[tuple(sorted(left + right))] += x * y
    return product
