"""Transpositions in blocks, so that both sides use a cache line while they have it."""

from __future__ import annotations

from dataclasses import replace as with_fields

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import FLOAT32, INDEX
from emx_cgen.ir.expr import Extent, variable
from emx_cgen.ir.extents import typical
from emx_cgen.ir.index import stride_along
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import loads_in
from emx_cgen.ir.scalar import minimum

_HEIGHT, _WIDTH = 64, 32  # the size of a block in the result
_CROWDING, _CROWDED_WIDTH = 256, 8  # rows a multiple of that apart share a few sets of the cache, of 8 lines each
_SQUARE_WIDTH = 16
_CACHED = 4096  # elements; a source that spans no more stays in the cache anyway


def _is_crowded(stride: Extent | None) -> bool:
    return isinstance(stride, int) and stride % _CROWDING == 0


def in_blocks(outer: st.For) -> list[st.Statement] | None:
    """Rewrites two independent loops if the result runs along the inner one, and an operand along the outer one."""
    match outer.body:
        case [st.For(independent=True, body=[st.Store(element, value)]) as inner] if not value.contains(Op.REDUCE):
            pass
        case _:
            return None
    if stride_along(element.args[0], inner.index) != 1 or any(v.is_local for v in inner.stop.variables):
        return None
    crossing = (load.args[0] for load in loads_in(value) if stride_along(load.args[0], outer.index) == 1)
    strides = [stride for position in crossing if (stride := stride_along(position, inner.index)) not in (None, 0, 1)]
    if not strides or inner.start != 0 or (stride := strides[0]) is None:
        return None
    width = _CROWDED_WIDTH if _is_crowded(stride) else _WIDTH
    if all(load.dtype is FLOAT32 for load in (element, *loads_in(value))) and not value.contains(Op.GUARD):
        # These go by squares, which use what they read at once. Crowded rows of the result are best finished soon.
        width = _HEIGHT if _is_crowded(stride_along(element.args[0], outer.index)) else min(width, _SQUARE_WIDTH)
    if inner.stop.hi <= width or typical(stride) * typical(inner.stop) <= _CACHED:
        return None
    top = variable("top", INDEX, outer.index.span)
    left = variable("left", INDEX, (0, inner.stop.hi - width))
    whole = inner.stop // width * width
    bottom = top + _HEIGHT if (outer.stop - outer.start) % _HEIGHT == 0 else minimum(top + _HEIGHT, outer.stop)
    is_low = (outer.stop - outer.start).hi <= _HEIGHT
    rows = outer if is_low else with_fields(outer, start=top, stop=bottom)
    block = with_fields(rows, body=[with_fields(inner, start=left, stop=left + width)])
    body: list[st.Statement] = [st.For(left, inner.start, whole, width, [block], independent=True)]
    if whole is not inner.stop:
        body.append(with_fields(rows, body=[with_fields(inner, start=whole)]))
    return body if is_low else [st.For(top, outer.start, outer.stop, _HEIGHT, body, independent=True)]
