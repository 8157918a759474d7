"""Long float32 sums, whose error does not grow with their length.

Terms are added in order to a partial sum. After each block of them, the partial sum moves into a total, and what that
addition rounds away stays behind to start the next block. The result is the total plus the last partial sum. So a sum
of one block has the bits of a plain one, and the blocks depend on nothing but the order of the terms.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import FLOAT32, INDEX, Array, DType
from emx_cgen.ir.expr import Expr, Extent, Var, as_expr, const, variable
from emx_cgen.ir.index import ravel
from emx_cgen.ir.operations import Op
from emx_cgen.ir.scalar import call, maximum, minimum
from emx_cgen.ir.tensor import as_load
from emx_cgen.ir.vectors import combined, finite_or, splat

BLOCK = 512

# Loops that share an index also share the index of their blocks, so that they can still be merged.
_block_indices: weakref.WeakKeyDictionary[Var, dict[tuple[float, float], Var]] = weakref.WeakKeyDictionary()


def is_long(dtype: DType, extents: Sequence[Extent]) -> bool:
    return dtype.element is FLOAT32 and math.prod(as_expr(extent).hi for extent in extents) > BLOCK


def _apply(function: Op, a: Expr, b: Expr) -> Expr:
    return (call if a.dtype.lanes == 1 else combined)(function, a, b)


def added(a: Expr, b: Expr) -> Expr:
    return _apply(Op.ADD, a, b)


def end_block(total: Expr, partial: Expr) -> list[st.Statement]:
    """Moves a partial sum into its total. Both are variables, or both are elements of tensors."""
    dtype = total.dtype
    new, lost = variable("carried", dtype), variable("lost", dtype)
    difference = _apply(Op.SUB, partial, _apply(Op.SUB, new, total))
    # Once the total is infinite the difference is NaN or infinite too, and must not reach the next block.
    kept = finite_or(lost, const(0.0) if dtype.lanes == 1 else splat(const(0.0), dtype.lanes))
    declarations = [st.Declare(new, added(total, partial)), st.Declare(lost, difference)]
    return [*declarations, _written(total, new), _written(partial, kept)]


def _written(place: Expr, value: Expr) -> st.Statement:
    return st.Assign(place, value) if isinstance(place, Var) else st.Store(as_load(place), value)


def divided_axis(extents: Sequence[Extent]) -> tuple[int, int]:
    """The outermost axis whose steps never straddle two blocks, and how many of its steps make a block."""
    axis, steps = len(extents) - 1, BLOCK
    while axis and (extent := as_expr(extents[axis])).is_const and steps % extent.value == 0:
        axis, steps = axis - 1, steps // extent.value
    return axis, steps


def steps_before(outer: Sequence[Extent], extents: Sequence[Extent]) -> Expr:
    """How many steps the loop inside those at the index `outer` has taken in its earlier passes."""
    return as_expr(ravel((*outer, 0), extents[: len(outer) + 1]))


def in_blocks(loop: st.For, done: Extent, steps: int, ending: list[st.Statement]) -> st.For:
    """The same loop, which runs `ending` whenever `done` plus its own steps reach a multiple of `steps`."""
    start = loop.start - (done + loop.start) % steps
    span = start.lo, max(loop.stop.hi - 1, start.lo)
    first = _block_indices.setdefault(loop.index, {}).setdefault(span, variable("block", INDEX, span))
    stop = minimum(first + steps, loop.stop)
    end = variable("end", INDEX, stop.span)
    inner = replace(loop, start=first if start is loop.start else maximum(first, loop.start), stop=end)
    inner.unroll = st.Unroll.NEVER if loop.unroll else None
    body = [st.Declare(end, stop), inner, st.If(first + steps <= loop.stop, ending)]
    return st.For(first, start, loop.stop, steps, body, st.Unroll.NEVER)


def end_block_in_numpy(total: Array, partial: Array) -> tuple[Array, Array]:
    new = total + partial
    lost = partial - (new - total)
    return new, np.where(np.isfinite(lost), lost, np.float32(0))


def sum_in_numpy(terms: Array) -> Array:
    """The sums along the first axis, with the bits that the C gives."""
    total = partial = np.zeros(terms.shape[1:], terms.dtype)
    size = BLOCK if terms.dtype == np.float32 else len(terms) + 1
    for first in range(0, len(terms), size):
        # numpy's reduce adds in pairs, where accumulate goes in order.
        block = terms[first : first + size]
        if partial.size > len(block):
            partial = functools.reduce(np.add, block, partial)
        else:
            partial = np.add.accumulate(np.concatenate([partial[None], block]), dtype=terms.dtype)[-1]
        if first + size <= len(terms):
            total, partial = end_block_in_numpy(total, partial)
    return np.asarray(total + partial)
