"""Cache blocking of products with large weights. It leaves the order of each sum as it is."""

from __future__ import annotations

import math

from emx_cgen.ir import Tensor, as_expr, ceil_div
from emx_cgen.ir.deferring import fixed_shape
from emx_cgen.kernels.operands import Product
from emx_cgen.kernels.tiles import Tile, likely
from emx_cgen.kernels.tiling import Band

_BAND_TILES = 32  # each band fetches the weights anew, which was measured to cost nothing from this many on
_LARGEST_PANEL = 2**19  # bytes: the least second-level cache of recent cores
_PART_BYTES = 2**17  # of weights; they leave room in the second-level cache for the rows that go by


def choose_band(problem: Product, tile: Tile) -> Band | None:
    """None if all rows make one band."""
    *leading, run = problem.rows
    wanted = _BAND_TILES
    for level, steps in reversed(list(enumerate((*leading, ceil_div(run, tile.rows))))):
        is_inner_axis = level > 0 and any(extent != 1 for extent in leading[:level])
        length = likely(steps) if level < len(leading) else math.ceil(likely(run) / tile.rows)
        if (length if is_inner_axis else as_expr(steps).hi) > wanted:
            return Band(level, wanted)
        wanted = max(wanted // length, 1)
    return None


def choose_parts(problem: Product, tile: Tile, weights: Tensor) -> int:
    """A sum is taken in parts if one panel of weights outgrows the cache, and several tiles pass over it."""
    panel = weights.shape[len(problem.outer) + 1 :]
    is_single_tile = math.prod(as_expr(extent).hi for extent in problem.rows) <= tile.rows
    if is_single_tile or not all(isinstance(extent, int) for extent in panel):
        return 1
    size = math.prod(fixed_shape(panel)) * weights.dtype.numpy.itemsize
    if size <= _LARGEST_PANEL:
        return 1
    outermost = next(extent for extent in fixed_shape(panel) if extent > 1)
    return math.ceil(outermost / math.ceil(outermost * _PART_BYTES / size))
