"""Choosing the loops and reductions that work on GNU vectors.

C compilers leave most of these loops scalar: they call libm, branch on floats, or add floats in a fixed order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace as with_fields
from enum import IntEnum, auto
from functools import partial, reduce

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import FLOAT32, INDEX, INT32
from emx_cgen.ir.expr import Expr, Helper, Reduce, Var, const, is_reduction, loop_index, variable, walk
from emx_cgen.ir.index import stride_along
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import is_costly, loads_in, replace, rewrite, tensors_in
from emx_cgen.ir.scalar import call, cast, helper, identity_of, minimum, reduction
from emx_cgen.ir.vectors import combined
from emx_cgen.loops.blocking import in_blocks
from emx_cgen.loops.interiors import interior_of
from emx_cgen.loops.interleaving import interleaved, walks_far
from emx_cgen.loops.lanes import Lanes, ScalarOnlyError
from emx_cgen.loops.row_groups import in_row_groups
from emx_cgen.loops.transposing import in_squares

_LEAST_LANES = 4
_STRIP, _WIDE_STRIP = 32, 64  # elements that go down a column together: two cache lines, or four in wide vectors
_CHAINED_VECTORS = 4  # a light term takes this many in each step, as a step must wait for the one before
_LIGHT_TERM = 8  # operations


class _Effort(IntEnum):
    """How far the elements of a vector may lie apart. Each is tried on a layer only if those before found nothing."""

    NEIGHBOURS = auto()  # elements may lie apart only where nothing is reduced
    SCATTER = auto()  # the results of reductions may lie apart
    GATHER = auto()  # their terms may too


def vectorize(body: Sequence[st.Statement], lanes: int, numerics: Numerics) -> tuple[list[st.Statement], str]:
    """The new body, and the reason if nothing at all has become a vector."""
    reasons: list[str] = []
    for effort in _Effort:
        vectorizer = _Vectorizer(effort, numerics, reasons)
        result = vectorizer.block(body, lanes)
        if vectorizer.has_succeeded or not vectorizer.has_loops:
            break
    if vectorizer.has_succeeded or any(expr.dtype.lanes > 1 for expr in walk(*st.expressions_in(result))):
        return result, ""
    usual = "its rows are shorter than a vector" if vectorizer.has_loops else "its steps depend on each other"
    return result, reasons[0] if reasons else usual


def _lanes_for(count: Expr, lanes: int) -> int:
    while lanes > count.hi:
        lanes //= 2
    return lanes


class _Vectorizer:
    def __init__(self, effort: _Effort, numerics: Numerics, reasons: list[str]) -> None:
        self.has_succeeded = self.has_loops = False
        self._effort, self._numerics, self._reasons = effort, numerics, reasons

    def block(self, body: Sequence[st.Statement], lanes: int) -> list[st.Statement]:
        return [new for statement in body for new in self._statement(statement, lanes)]

    def _statement(self, statement: st.Statement, lanes: int) -> list[st.Statement]:
        """The loop along which results are neighbours comes first. Failing that, the innermost that serves."""
        loop = statement if isinstance(statement, st.For) and statement.independent and statement.step == 1 else None
        self.has_loops |= loop is not None
        if loop and (blocks := in_blocks(loop)):
            return self.block(blocks, lanes)
        is_dense = loop is not None and _stores_neighbours(loop)
        if loop and is_dense and (loops := self._loop(loop, lanes, scatters=False)):
            return loops
        before, self.has_succeeded = self.has_succeeded, False
        changes = {
            name: self.block(value, lanes) if isinstance(value, list) else self._with_vector_reductions(value, lanes)
            for name, value in vars(statement).items()
            if isinstance(value, list | Expr)
        }
        may_scatter = loop and not is_dense and not self.has_succeeded and self._may_scatter(loop)
        self.has_succeeded |= before
        loops = self._loop(loop, lanes, scatters=True) if loop and may_scatter else None
        changed = with_fields(statement, **changes)
        return loops or (isinstance(changed, st.For) and (in_row_groups(changed) or in_squares(changed))) or [changed]

    def _may_scatter(self, loop: st.For) -> bool:
        """Whether the results are costly enough to be worth storing lane by lane."""
        costly = [expr for expr in walk(*st.expressions_in(loop.body)) if is_costly(expr)]
        is_plain = len(loop.body) == 1 and not loop.body[0].blocks() and not any(e.op is Op.REDUCE for e in costly)
        return bool(costly) and (is_plain or self._effort >= _Effort.SCATTER)

    def _loop(self, loop: st.For, widest: int, scatters: bool) -> list[st.Statement] | None:
        if _lanes_for(loop.stop - loop.start, widest) < _LEAST_LANES:
            return None
        loops = self._vector_loops(loop, widest, scatters)
        if loops and not scatters and walks_far(loop):
            loops = self._interleaved_loops(loop, widest) or loops
        if not loops and (interior := interior_of(loop)) and (loops := self._vector_loops(interior, widest, scatters)):
            before, after = with_fields(loop, stop=interior.start), with_fields(loop, start=interior.stop)
            loops = [part for part in (before, *loops, after) if not _is_empty(part)]
        self.has_succeeded |= bool(loops)
        return loops

    def _interleaved_loops(self, loop: st.For, lanes: int) -> list[st.Statement] | None:
        count = loop.stop - loop.start
        if count.hi < _STRIP or self._effort is _Effort.GATHER:
            return None
        width = _WIDE_STRIP if lanes > _LEAST_LANES and count.lo >= 2 * _WIDE_STRIP else _STRIP
        strip = variable("strip", INDEX, (loop.start.lo, loop.stop.hi - width))
        offsets = range(0, width, lanes)
        firsts = [variable(loop.index.name, INDEX, (strip.lo + offset, strip.hi + offset)) for offset in offsets]
        bodies = [Lanes(loop.index, first, lanes, self._numerics).block(loop.body) for first in firsts]
        if (body := interleaved(bodies)) is None:
            return None
        starts = [st.Declare(first, strip + offset) for first, offset in zip(firsts, offsets)]
        rest = with_fields(loop, start=loop.start + count // width * width)
        after = [] if _is_empty(rest) else self._vector_loops(rest, lanes, scatters=False) or [rest]
        return [st.For(strip, loop.start, rest.start, width, [*starts, *body], independent=True), *after]

    def _vector_loops(self, loop: st.For, widest: int, scatters: bool) -> list[st.Statement] | None:
        """A loop over whole vectors, then one over what is left."""
        count = loop.stop - loop.start
        lanes = _lanes_for(count, widest)
        if lanes < _LEAST_LANES:
            return None
        reduces = any(expr.contains(Op.REDUCE) for expr in st.expressions_in(loop.body))
        is_single = len(loop.body) == 1 and isinstance(loop.body[0], st.Store)

        def body_at(first: Expr) -> list[st.Statement]:
            gathers = not reduces or self._effort is _Effort.GATHER
            return Lanes(loop.index, first, lanes, self._numerics, gathers, scatters).block(loop.body)

        end = loop.start + count // lanes * lanes
        first = variable(loop.index.name, INDEX, (loop.start.lo, max(loop.stop.hi - lanes, loop.start.lo)))
        # Unless the loop works in place, a last vector that overlaps the one before does what is left.
        overlaps = count.lo >= lanes and end is not loop.stop and _may_repeat(loop)
        try:
            if count == lanes:
                return body_at(loop.start)
            if overlaps and not is_single:
                step = variable("step", INDEX, (loop.start.lo, loop.stop.hi - 1))
                moved = st.Declare(first, minimum(step, loop.stop - lanes))
                return [st.For(step, loop.start, loop.stop, lanes, [moved, *body_at(first)])]
            loops: list[st.Statement] = [st.For(first, loop.start, end, lanes, body_at(first), independent=True)]
            if overlaps:
                return [*loops, *body_at(loop.stop - lanes)]
        except ScalarOnlyError as error:
            self._reasons.append(str(error))
            return None
        if end is not loop.stop:
            rest = with_fields(loop, start=end)
            loops += (count.is_const and self._vector_loops(rest, lanes // 2, scatters)) or [rest]
        return loops

    def _with_vector_reductions(self, expr: Expr, widest: int) -> Expr:
        def split(inner: Expr) -> Expr | None:
            is_sum = inner.dtype is FLOAT32 and is_reduction(inner, Op.ADD)
            is_extreme = inner.dtype in (FLOAT32, INDEX) and is_reduction(inner, Op.MAX, Op.MIN)
            if not isinstance(inner, Reduce) or not (is_sum or is_extreme):
                return None
            if inner.dtype.is_float and self._numerics.reproducible:
                return None  # even a maximum depends on the order, where it meets 0 and -0
            try:
                vectors = _vector_reduction(inner, widest, self._numerics)
            except ScalarOnlyError as error:
                self._reasons.append(str(error))
                return None
            self.has_succeeded |= vectors is not None
            return vectors

        return rewrite(expr, split, only=lambda inner: inner.contains(Op.REDUCE))


def _is_empty(statement: st.Statement) -> bool:
    return isinstance(statement, st.For) and statement.start is statement.stop


def _stores_neighbours(loop: st.For) -> bool:
    stores = (statement for statement in st.walk_statements(loop.body) if isinstance(statement, st.Store))
    return all(stride_along(store.element.args[0], loop.index) == 1 for store in stores)


def _may_repeat(loop: st.For) -> bool:
    """Whether an iteration that runs twice stores the same again."""
    store = loop.body[0]
    if len(loop.body) == 1 and isinstance(store, st.Store):
        return store.element.tensor not in tensors_in(store.value)
    return loop.repeatable


def _vector_reduction(expr: Reduce, widest: int, numerics: Numerics) -> Expr | None:
    """Reduces the innermost axis in vectors, and what is left of it in scalars."""
    function, (term, outer) = expr.combiner, _joined(*_undivided(expr))
    axis, extent = outer.popitem()
    lanes = _lanes_for(extent, widest)
    if lanes < _LEAST_LANES or not extent.variables.isdisjoint(outer):
        return None
    chained = _chained_vectors(term, extent, lanes)
    whole, rest = extent // (lanes * chained), extent % lanes
    block, tail = const(0) if whole == 1 else loop_index("k", whole), loop_index("k", rest)
    vectors = [Lanes(axis, (block * chained + part) * lanes, lanes, numerics).of(term) for part in range(chained)]
    loops = {**outer, block: whole} if isinstance(block, Var) else outer
    vector = reduction(function, loops, reduce(partial(combined, function), vectors))
    total: Expr
    if expr.dtype is INDEX:  # over nothing, it gives the limit of an index
        found = Helper.of(f"emx_{function}_int_lanes_x{lanes}", (vector,), INT32)
        total = call(function, cast(found, INDEX), int(identity_of(function, INDEX)))
    else:
        total = helper(f"emx_{function}_lanes_x{lanes}", FLOAT32, vector)
    if rest == 0:
        return total
    left = replace(term, {axis: whole * (lanes * chained) + tail})
    return call(function, total, reduction(function, {**outer, tail: rest}, left))


def _undivided(expr: Reduce) -> tuple[Expr, dict[Var, Expr]]:
    """The term and the loops. If a flattened tensor has its channels last, as in GroupNorm, they go innermost."""
    loops, axis, extent = expr.loops, expr.axes[-1], expr.extents[-1]
    for part in walk(expr.term):
        if part.op is Op.FLOORDIV and part.args[0] is axis and extent // (size := part.args[1]) * size is extent:
            channel, pixel = loop_index("k", extent // size), loop_index("k", size)
            term = replace(expr.term, {axis: channel * size + pixel})
            if any(stride_along(load.args[0], channel) == 1 for load in loads_in(term)):
                loops.popitem()
                return term, {**loops, pixel: size, channel: extent // size}
            if size.lo >= 2 * _LEAST_LANES and any(stride_along(load.args[0], pixel) == 1 for load in loads_in(term)):
                loops.popitem()  # the runs of a transposed tensor, such as the heads of attention
                return term, {**loops, channel: extent // size, pixel: size}
    return expr.term, loops


def _joined(term: Expr, loops: dict[Var, Expr]) -> tuple[Expr, dict[Var, Expr]]:
    """Joins the innermost loops while they run through memory as one, so that only one rest is left to scalars."""
    while len(loops) > 1:
        *others, (outer, count), (inner, size) = loops.items()
        joined = loop_index("k", count * size)
        candidate = replace(term, {outer: const(0), inner: joined})
        if outer in size.variables or replace(candidate, {joined: outer * size + inner}) is not term:
            break
        term, loops = candidate, {**dict(others), joined: count * size}
    return term, loops


def _chained_vectors(term: Expr, extent: Expr, lanes: int) -> int:
    operations = [expr for expr in walk(term) if expr.args and expr.dtype is not INDEX]
    if not extent.is_const or len(operations) > _LIGHT_TERM or any(map(is_costly, operations)):
        return 1
    vectors = extent.value // lanes
    fitting = (count for count in range(2, _CHAINED_VECTORS + 1) if vectors % count == 0 and vectors >= 4 * count)
    return max(fitting, default=1)
