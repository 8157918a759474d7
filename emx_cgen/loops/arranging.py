"""Ordering, joining, splitting and cutting the loops of a map."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import INDEX
from emx_cgen.ir.expr import Expr, Extent, Reduce, Var, as_expr, as_extent, const, loop_index, variable, walk
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Map
from emx_cgen.ir.index import stride_along
from emx_cgen.ir.operations import Op
from emx_cgen.ir.plans import Region
from emx_cgen.ir.rewrite import is_costly, replace, tensors_in
from emx_cgen.ir.scalar import maximum, minimum
from emx_cgen.ir.tensor import as_load
from emx_cgen.loops.flattening import invariants, name_for

_MOST_PIECES = 8


@dataclass(frozen=True)
class Loop:
    index: Var
    extent: Extent


def plain_loops(node: Map, store: st.Store, band: Region | None = None) -> list[st.Statement]:
    """Writes one loop around the store for each axis of the map. A band's loop is the outermost."""
    bounds = {index: (const(0), as_expr(extent)) for index, extent in node.loops.items()}
    if band:
        (row,) = node.axes[band.axis].variables
        del bounds[row]
        bounds = {row: (as_expr(band.start), as_expr(band.stop)), **bounds}
    body: list[st.Statement] = [store]
    for index, (start, stop) in reversed(bounds.items()):
        body = [st.For(index, start, stop, 1, body)]
    return body


def arranged(plain: list[st.Statement], band_extent: int = 0) -> list[st.Statement]:
    """Takes what `plain_loops` gave. For a band, `band_extent` is the number of rows of the whole map."""
    *nested, store = st.walk_statements(plain)
    assert isinstance(store, st.Store)
    fors = [loop for loop in nested if isinstance(loop, st.For)]
    loops = [Loop(loop.index, as_extent(loop.stop)) for loop in fors]
    return _band_loops(fors[0], band_extent, loops[1:], store) if band_extent else _loops_for(loops, store)


def _loops_for(loops: list[Loop], store: st.Store) -> list[st.Statement]:
    """Goes through the result in memory order."""
    strides = {loop.index: stride_along(store.element.args[0], loop.index) for loop in loops}
    pace = {index: 0 if stride is None else abs(typical(stride)) for index, stride in strides.items()}
    loops = sorted(loops, key=lambda loop: -pace[loop.index])
    for part in _row_reductions(store.value, loops):
        # A reduction that serves a whole row runs once, outside the loops along that row.
        loops.sort(key=lambda loop: loop.index not in part.variables)
    return _nest(loops, store)


def _band_loops(band: st.For, extent: int, others: list[Loop], store: st.Store) -> list[st.Statement]:
    """The band's loop is cut at the same guards as that of the whole map would be."""
    body: list[st.Statement] = []
    for start, stop in itertools.pairwise(map(as_expr, [0, *_cuts(Loop(band.index, extent), store.value), extent])):
        index = variable(band.index.name, INDEX, (start.lo, stop.hi - 1))
        if inside := _loops_for(others, _substituted(store, {band.index: index})):
            body.append(st.For(index, maximum(band.start, start), minimum(band.stop, stop), 1, inside))
    return body


def _row_reductions(value: Expr, loops: list[Loop]) -> list[Reduce]:
    indices = {loop.index for loop in loops}
    return [expr for expr in walk(value) if isinstance(expr, Reduce) and not indices <= expr.variables][-1:]


def _substituted(store: st.Store, replacements: dict[Var, Expr]) -> st.Store:
    return st.Store(as_load(replace(store.element, replacements)), replace(store.value, replacements))


def _collapsed(loops: list[Loop], store: st.Store) -> tuple[list[Loop], st.Store]:
    """Joins neighbouring loops that only ever appear as one running position."""
    position = len(loops) - 1
    while position > 0:
        outer, inner = loops[position - 1 : position + 1]
        extent = outer.extent * inner.extent
        joined = loop_index("i" if len(loops) == 2 else outer.index.name, extent)
        candidate = _substituted(store, {outer.index: const(0), inner.index: joined})
        if _substituted(candidate, {joined: outer.index * inner.extent + inner.index}) == store:
            loops, store = [*loops[: position - 1], Loop(joined, extent), *loops[position + 1 :]], candidate
        position -= 1
    return loops, store


def _is_multiple(extent: Extent, size: Extent) -> bool:
    count = as_expr(extent) // size
    return count * size == extent


def _is_phase(loop: Loop, size: Extent, value: Expr) -> bool:
    """Whether a guard tests the remainder of the loop's shifted index, as in an overlap-add."""
    tests = walk(*(part.args[0] for part in walk(value) if part.op is Op.GUARD))
    shifts = (test.args[0] - loop.index for test in tests if test.op is Op.FLOORMOD and test.args[1] == size)
    return any(shift.is_const and shift != 0 for shift in shifts)


def _undivided(loops: list[Loop], store: st.Store) -> tuple[list[Loop], st.Store]:
    """Splits a loop whose index is divided, as a reshape's is, into one over the quotient and one over the rest."""
    for expr in walk(store.value):
        if expr.op in (Op.FLOORDIV, Op.FLOORMOD) and all(not v.is_local for v in expr.args[1].variables):
            for position, loop in enumerate(loops):
                size = as_extent(expr.args[1])
                is_shifted = size != 1 and loop.extent != size and _is_phase(loop, size, store.value)
                if (loop.index is expr.args[0] or is_shifted) and _is_multiple(loop.extent, size):
                    name, count = loop.index.name, as_extent(loop.extent // size)
                    parts = [Loop(loop_index(name, count), count), Loop(loop_index(f"{name}_part", size), size)]
                    store = _substituted(store, {loop.index: parts[0].index * size + parts[1].index})
                    return _undivided([*loops[:position], *parts, *loops[position + 1 :]], store)
    return loops, store


def _nest(loops: list[Loop], store: st.Store) -> list[st.Statement]:
    if store.value is store.element:
        return []  # an operand that already lies in its place
    loops, store = _undivided(loops, store)
    if not any(_is_phase(loop, loop.extent, store.value) for loop in loops):  # joining would undo their split
        loops, store = _collapsed(loops, store)
    if not loops:
        return [store]
    body: list[st.Statement] = []
    while parts := invariants(store.value, [loop.index for loop in loops]):
        part = min(parts, key=lambda part: part.tree_size)  # a larger one may hold it
        held = variable(name_for(part), part.dtype, part.span)
        if len(loops) == 1 and (kept := _shared_term(part, loops[0], store)):
            # The result's own memory keeps the terms, as it does Softmax's exponentials.
            term, place = kept
            own = replace(term, {place: loops[0].index})
            body += _nest(loops, st.Store(store.element, own))
            stored = replace(part, {term: replace(store.element, {loops[0].index: place})})
            body.append(st.Declare(held, stored))
            store = st.Store(store.element, replace(store.value, {part: held, own: store.element}))
            continue
        body.append(st.Declare(held, part))
        store = st.Store(store.element, replace(store.value, {part: held}))
    loop, *inner = loops
    if not (cuts := _cuts(loop, store.value)):
        inside = _nest(inner, store)
        whole = st.For(loop.index, const(0), as_expr(loop.extent), 1, inside, independent=True)
        whole.repeatable = store.element.tensor not in tensors_in(store.value)
        return [*body, whole] if inside else []
    for start, stop in itertools.pairwise([0, *cuts, loop.extent]):
        index = const(0) if stop - start == 1 else loop_index(loop.index.name, stop - start)
        piece = [Loop(index, stop - start)] if isinstance(index, Var) else []
        body += _nest([*piece, *inner], _substituted(store, {loop.index: index + start}))
    return body


def _shared_term(part: Expr, loop: Loop, store: st.Store) -> tuple[Expr, Var] | None:
    """A costly term of a reduction along the loop which the loop would compute again, and the reduction's axis."""
    if store.element.tensor in tensors_in(store.value):
        return None
    computed = set(walk(store.value))
    for total in _certain_parts(part):
        if isinstance(total, Reduce) and total.extents == (as_expr(loop.extent),):
            (axis,) = total.axes
            for term in _certain_parts(total.term):
                is_shared = term.dtype is store.element.dtype and replace(term, {axis: loop.index}) in computed
                if is_shared and axis in term.variables and is_costly(term) and term.op is not Op.DIV:
                    return term, axis
    return None


def _certain_parts(expr: Expr) -> list[Expr]:
    """The parts that are computed once whenever the whole is: none under a guard or inside a reduction."""
    found, pending = {expr: None}, [expr]
    while pending:
        inner = pending.pop()
        new = [] if inner.op in (Op.GUARD, Op.REDUCE) else [arg for arg in inner.args if arg not in found]
        found.update(dict.fromkeys(new))
        pending += new
    return list(found)


def _cuts(loop: Loop, value: Expr) -> list[Extent]:
    """The loop indices at which a guard's value changes, as in Pad and Concat. The loop is split there."""
    if not isinstance(loop.extent, int):
        return []
    cuts: set[int] = set()
    for test in walk(*(expr.args[0] for expr in walk(value) if expr.op is Op.GUARD)):
        if test.op in (Op.LESS, Op.LESS_EQUAL) and test.args[0].dtype is INDEX and test.variables == {loop.index}:
            difference = test.args[0] - test.args[1] - int(test.op is Op.LESS_EQUAL)  # negative while it holds
            slope, offset = stride_along(difference, loop.index), replace(difference, {loop.index: 0})
            if isinstance(slope, int) and slope and offset.is_const:
                cuts.add(-(offset.value // slope) if slope > 0 else offset.value // -slope + 1)
    inside = sorted(cut for cut in cuts if 0 < cut < loop.extent)
    return list(inside) if len(inside) < _MOST_PIECES else []
