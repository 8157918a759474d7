"""Cache blocking of products with large weights. It leaves the order of each sum as it is."""

from __future__ import annotations

import math

from emx_cgen.ir import Shape, Tensor, as_expr, ceil_div
from emx_cgen.ir.deferring import fixed_shape
from emx_cgen.ir.extents import likely
from emx_cgen.kernels.operands import Product
from emx_cgen.kernels.tiles import Band, PanelLoop, Tile, Tiling
from emx_cgen.targets import Caches

_BAND_TILES = 32  # each band fetches the weights anew, which was measured to cost nothing from this many on


def choose_tiling(problem: Product, tile: Tile, weights: Tensor, is_vector: bool, caches: Caches) -> Tiling:
    """Places the loop over panels, and blocks the rows and the sums if the packed weights outgrow the cache."""
    shape, itemsize = weights.shape[len(problem.outer) :], weights.dtype.numpy.itemsize
    size = math.prod(map(likely, shape)) * itemsize
    if size <= caches.resident_bytes:
        return Tiling(tile)
    if not is_vector:
        return Tiling(tile, PanelLoop.OUTERMOST)
    is_streamed = size >= caches.second_level_bytes and tile.columns == shape[-3] * shape[-2]
    return Tiling(
        tile,
        PanelLoop.OUTERMOST,
        prefetch_bytes=caches.line_bytes if is_streamed else 0,
        band=choose_band(problem, tile),
        parts=choose_parts(problem, tile, shape[1:], itemsize, caches),
    )


def choose_band(problem: Product, tile: Tile) -> Band | None:
    """Chooses the rows that go through all panels together, or None if all rows make one band."""
    *leading, run = problem.rows
    wanted = _BAND_TILES
    for level, steps in reversed(list(enumerate((*leading, ceil_div(run, tile.rows))))):
        is_inner_axis = level > 0 and any(extent != 1 for extent in leading[:level])
        length = likely(steps) if level < len(leading) else math.ceil(likely(run) / tile.rows)
        if (length if is_inner_axis else as_expr(steps).hi) > wanted:
            return Band(level, wanted)
        wanted = max(wanted // length, 1)
    return None


def choose_parts(problem: Product, tile: Tile, panel: Shape, itemsize: int, caches: Caches) -> int:
    """A sum is taken in parts if one panel of weights outgrows the cache, and several tiles pass over it."""
    is_single_tile = math.prod(as_expr(extent).hi for extent in problem.rows) <= tile.rows
    if is_single_tile or not all(isinstance(extent, int) for extent in panel):
        return 1
    size = math.prod(fixed_shape(panel)) * itemsize
    if size <= caches.second_level_bytes:
        return 1
    outermost = next(extent for extent in fixed_shape(panel) if extent > 1)
    part_bytes = caches.resident_bytes // 2  # this leaves room for the rows that pass through the cache
    return math.ceil(outermost / math.ceil(outermost * part_bytes / size))
