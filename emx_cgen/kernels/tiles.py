"""The register tile: the shape of the block of results that a kernel keeps in registers, and how it stores them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from emx_cgen.ir import INDEX, Expr, Extent, Index, NestBuilder, Tensor, as_expr, current_options, maximum, minimum
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.expr import walk
from emx_cgen.ir.extents import typical
from emx_cgen.ir.rewrite import is_costly
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.vectors import lane_of

_LIGHT_EPILOGUE = 24  # operations; a heavier one is written once, in a loop


@dataclass(frozen=True)
class Tile:
    """`rows` × `blocks` accumulators of `lanes` columns each.

    No tile hangs over an edge: the last one starts early enough to fit, and stores a few results a second time.
    """

    rows: int
    blocks: int
    lanes: int
    lane_loops: Unroll = True  # where the lanes are scalars

    def row(self, first: Expr, offset: Expr, count: Extent) -> Expr:
        if as_expr(count).lo >= self.rows:
            return minimum(first, count - self.rows) + offset
        return minimum(first + offset, count - 1)

    def column(self, block: Expr, count: Extent) -> Expr:
        """The first column of a block."""
        return minimum(block * self.lanes, maximum(count - self.lanes, 0))


def likely(extent: Extent) -> int:
    """What a tile is tuned for. An extent that is not fixed is taken to be moderate."""
    return extent if isinstance(extent, int) else max(min(typical(extent), 96), 1)


def even_rows(rows: Extent, most: int) -> int:
    """The height of tile that covers the rows with the least work."""
    height = likely(rows)
    return min(range(1, min(height, most) + 1), key=lambda count: math.ceil(height / count) * (count + 2))


def choose_vector_tile(rows: Extent, columns: Extent, depth: int, lanes: int, registers: int) -> Tile:
    """The tile that a simple model of the machine finds fastest: two multiply-adds and two loads a cycle."""
    height, width = likely(rows), likely(columns)
    while lanes > 4 and lanes > width:
        lanes //= 2
    needed = math.ceil(width / lanes)
    tallest = min(height, 16 if isinstance(rows, int) else 8)

    def cycles(tile: Tile) -> float:
        cells = tile.rows * tile.blocks
        loads = tile.rows + tile.blocks
        from_l2 = tile.blocks * lanes / 32 if depth * tile.blocks * lanes * 4 > 2**15 else 0
        step = max(cells / 2, loads / 2, 4) + from_l2 + loads / 16 + 0.25
        spills_l2 = 1.25 if depth * tile.blocks * lanes * 4 > 2**19 and height > tile.rows else 1
        count = math.ceil(height / tile.rows) * math.ceil(needed / tile.blocks)
        return count * (depth * step * spills_l2 + 2 * cells + 12)

    tiles = [
        Tile(count, blocks, lanes)
        for count in range(1, tallest + 1)
        for blocks in range(1, min(needed, 8) + 1)
        if count * blocks + (blocks if count > 1 else 1) + 1 <= registers
    ]
    return min(tiles, key=cycles)


@contextmanager
def each_cell(n: NestBuilder, tile: Tile, sums: Tensor) -> Iterator[Index]:
    with (
        n.loop(tile.rows, "r", unroll=True) as r,
        n.loop(tile.blocks, "b", unroll=True) as b,
        n.loops(sums.shape[2:], "lane", unroll=tile.lane_loops) as lane,
    ):
        yield (r, b, *lane)


def store_tile(
    n: NestBuilder,
    node: Contraction,
    tile: Tile,
    sums: Tensor,
    columns: Extent,
    first_block: Expr,
    place: Callable[[Expr], Callable[[Expr], Index]],
) -> None:
    """Applies the epilogue and stores. `place(row)(column)` is an index of the result, for a row of the tile."""
    operations = [expr for expr in walk(node.epilogue) if expr.dtype is not INDEX and expr.args]
    is_light = len(operations) <= _LIGHT_EPILOGUE and not any(map(is_costly, operations))
    unroll = is_light and as_expr(columns).lo >= tile.lanes
    if not unroll:
        sums = _spilled(n, tile, sums)
    is_vector = sums.dtype.lanes > 1
    with n.loop(tile.rows, "r", unroll=unroll) as r:
        in_row = place(r)
        with n.loop(tile.blocks, "b", unroll=unroll) as b:
            first = n.let(tile.column(first_block + b, columns), "column")

            def store_lanes(count: Extent, independent: bool) -> None:
                hint = tile.lane_loops if unroll and not is_vector else None
                with n.loop(count, "lane", independent=independent, unroll=hint) as lane:
                    total = lane_of(sums[r, b], lane) if is_vector else sums[r, b, lane]
                    n.store(node.out, in_row(first + lane), node.finish(total, in_row(first + lane)))

            with n.when(as_expr(columns) >= tile.lanes):
                store_lanes(tile.lanes, True)
            with n.otherwise():
                store_lanes(columns, False)


def _spilled(n: NestBuilder, tile: Tile, sums: Tensor) -> Tensor:
    """A copy for loops that stay rolled. If they read the accumulators, those would have to live in memory."""
    dtype, shape = sums.dtype.element, (tile.rows, tile.blocks, tile.lanes)
    on_stack = math.prod(shape) * dtype.numpy.itemsize <= current_options().large_temp_threshold
    copy = (n.array if on_stack else n.tensor)(dtype, shape, "sums")
    with each_cell(n, tile, sums) as cell:
        if sums.dtype.lanes > 1:
            n.store_vector(copy, (*cell, 0), sums[cell])
        else:
            n.store(copy, cell, sums[cell])
    return copy
