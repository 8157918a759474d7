"""The register tile: the shape of the block of results that a kernel keeps in registers, and how it stores them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from emx_cgen.ir import INDEX, DType, Expr, Extent, Index, NestBuilder, Tensor, as_expr, const, maximum, minimum
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import vector_of
from emx_cgen.ir.expr import walk
from emx_cgen.ir.extents import typical
from emx_cgen.ir.rewrite import is_costly
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.vectors import lane_of, splat
from emx_cgen.kernels.tiling import Rows, TiledPlan

_LEAST_LANES = 4
_LIGHT_EPILOGUE = 24  # operations; a heavier one is written once, in a loop
_LIKELY_EXTENT = 96  # a guess: long enough that the edge of a run does not decide the tile

# The model of a core that tiles are chosen by. These follow from the x86-64 and Arm server cores of recent years.
_MULTIPLY_ADDS, _LOADS = 2, 1.7  # started in each cycle; two loads are possible, but no loop was seen to sustain them
_MULTIPLY_ADD_LATENCY = 4  # cycles; each sum waits for its last step, so no step is shorter
_FIRST_LEVEL_BYTES = 2**15  # a larger panel of weights comes from the second-level cache on every pass
_CACHE_WAYS, _PAGE_FLOATS = 8, 1024  # of the first-level cache: the lines in a set, and the floats until sets repeat
# These are estimates. They only rank tiles that the figures above leave level; benchmarks/latency.py judges a change.
_SECOND_LEVEL_LANES = 32  # that arrive for each cycle which a step loses
_LOAD_CYCLES = 1 / 16  # of tiles with equal arithmetic, the one with fewer loads wins
_LOOP_CYCLES = 0.25  # counting and branching, for each step
_STORE_CYCLES, _TILE_CYCLES = 2, 12  # to finish one accumulator, and to start and leave a tile
_MANY_ROWS = 64  # from here on, the passes over the weights no longer decide
_DEEP = 64  # steps of a sum that pay for storing a partly empty vector by way of the stack


@dataclass(frozen=True)
class Tile:
    """`rows` × `blocks` accumulators of `lanes` columns each.

    The last block of columns starts early enough to fit, and so shares columns with the block before it.
    """

    rows: int
    blocks: int
    lanes: int
    lane_loops: Unroll = Unroll.FULLY  # where the lanes are scalars

    @property
    def columns(self) -> int:
        return self.blocks * self.lanes

    def column(self, block: Expr, count: Extent) -> Expr:
        """The first column of a block."""
        return minimum(block * self.lanes, maximum(count - self.lanes, 0))

    def locate(self, column: Expr, count: Extent) -> Index:
        """The panel, the block and the lane that hold a column."""
        block = column // self.lanes
        lane = column % self.lanes if count % self.lanes == 0 else column - self.column(block, count)
        return block // self.blocks, block % self.blocks, lane


def likely(extent: Extent) -> int:
    """What a tile is tuned for. An extent that is not fixed is taken to be moderate."""
    return extent if isinstance(extent, int) else max(min(typical(extent), _LIKELY_EXTENT), 1)


def even_rows(rows: Extent, most: int) -> int:
    """The height of tile that covers the rows with the least work. A tile costs about two rows more than it has."""
    height = likely(rows)
    return min(range(1, min(height, most) + 1), key=lambda count: math.ceil(height / count) * (count + 2))


def choose_vector_tile(
    rows: Extent, columns: Extent, depth: int, lanes: int, registers: int, step: int = 1, may_overhang: bool = False
) -> Tile:
    """The tile that fits the registers and takes the fewest cycles in the model above. `step` divides its rows.

    With `may_overhang`, one vector that is partly empty may stand for two of half the width.
    """
    height, width = likely(rows), likely(columns)
    while lanes > _LEAST_LANES and lanes > width and not (may_overhang and 2 * width > lanes and depth >= _DEEP):
        lanes //= 2
    needed = math.ceil(width / lanes)
    # Rows that lie a multiple of a page apart meet in one set of the cache. Many rows and columns need no tall tile.
    is_low = not isinstance(rows, int) or depth % _PAGE_FLOATS == 0 or (height >= _MANY_ROWS and needed >= 3)
    tallest = min(height, _CACHE_WAYS if is_low else 16)

    def cycles(tile: Tile) -> float:
        cells = tile.rows * tile.blocks
        loads = tile.rows + tile.blocks
        panel_bytes = depth * tile.columns * 4
        step = max(cells / _MULTIPLY_ADDS, loads / _LOADS, _MULTIPLY_ADD_LATENCY)
        step += tile.columns / _SECOND_LEVEL_LANES if panel_bytes > _FIRST_LEVEL_BYTES else 0
        step += loads * _LOAD_CYCLES + _LOOP_CYCLES
        count = math.ceil(height / tile.rows) * math.ceil(needed / tile.blocks)
        return count * (depth * step + _STORE_CYCLES * cells + _TILE_CYCLES)

    # Besides the sums, registers hold one input and the weights: all blocks of them, if several rows use them.
    tiles = [
        Tile(count, blocks, lanes)
        for count in range(step, tallest + 1, step)
        for blocks in range(1, min(needed, 8) + 1)
        if count * blocks + (blocks if count > 1 else 1) + 1 <= registers
    ]
    return min(tiles, key=cycles)


def zeroed_tile(n: NestBuilder, tile: Tile, dtype: DType, is_vector: bool, name: str = "acc") -> Tensor:
    shape = (tile.rows, tile.blocks) if is_vector else (tile.rows, tile.blocks, tile.lanes)
    sums = n.array(vector_of(dtype, tile.lanes) if is_vector else dtype, shape, name)
    with each_cell(n, tile, sums) as cell:
        n.store(sums, cell, splat(const(0, dtype), tile.lanes) if is_vector else 0)
    return sums


@contextmanager
def each_cell(n: NestBuilder, tile: Tile, sums: Tensor) -> Iterator[Index]:
    with (
        n.loop(tile.rows, "r", unroll=Unroll.FULLY) as r,
        n.loop(tile.blocks, "b", unroll=Unroll.FULLY) as b,
        n.loops(sums.shape[2:], "lane", unroll=tile.lane_loops) as lane,
    ):
        yield (r, b, *lane)


def store_tile(n: NestBuilder, plan: TiledPlan, tile: Tile, sums: Tensor, rows: Rows, panel: Expr) -> None:
    """Applies the epilogue and stores."""
    node, columns = plan.product, plan.grid.columns
    unroll = _is_light(node) and as_expr(columns).lo >= tile.lanes
    if not unroll:
        sums = _spilled(n, tile, sums)
    is_vector = sums.dtype.lanes > 1
    rolling = Unroll.FULLY if unroll else Unroll.NEVER
    with n.loop(tile.rows, "r", unroll=rolling) as r:
        row = (*rows.leading, n.let(rows[r][-1], "m"))
        with n.loop(tile.blocks, "b", unroll=rolling) as b:
            first = n.let(tile.column(panel * tile.blocks + b, columns), "column")

            def store_lanes(count: Extent, independent: bool) -> None:
                hint = tile.lane_loops if unroll and not is_vector else None
                with n.loop(count, "lane", independent=independent, unroll=hint) as lane:
                    total = lane_of(sums[r, b], lane) if is_vector else sums[r, b, lane]
                    index = plan.grid.place(rows.outer, row, first + lane)
                    n.store(node.out, index, node.finish(total, index))

            with n.when(as_expr(columns) >= tile.lanes):
                store_lanes(tile.lanes, True)
            with n.otherwise():
                store_lanes(columns, isinstance(columns, int) and columns > _LEAST_LANES)


def store_by_columns(n: NestBuilder, plan: TiledPlan, tile: Tile, sums: Tensor, rows: Rows, panel: Expr) -> None:
    """As `store_tile`, for a result in which rows are neighbours. The epilogue's vectors then run along those."""
    node, columns, sums = plan.product, plan.grid.columns, _spilled(n, tile, sums)
    unroll = Unroll.FULLY if _is_light(node) else None
    with n.loop(tile.blocks, "b", unroll=Unroll.NEVER) as b:
        first = n.let(tile.column(panel * tile.blocks + b, columns), "column")
        with (
            n.loop(minimum(columns, tile.lanes), "lane", independent=True, unroll=unroll) as lane,
            n.loop(tile.rows, "r", independent=True) as r,
        ):
            index = plan.grid.place(rows.outer, rows[r], first + lane)
            n.store(node.out, index, node.finish(sums[r, b, lane], index))


def _is_light(node: Contraction) -> bool:
    operations = [expr for expr in walk(node.epilogue) if expr.dtype is not INDEX and expr.args]
    return len(operations) <= _LIGHT_EPILOGUE and not any(map(is_costly, operations))


def _spilled(n: NestBuilder, tile: Tile, sums: Tensor) -> Tensor:
    """A copy for loops that stay rolled. If they read the accumulators, those would have to live in memory."""
    copy = n.scratch(sums.dtype.element, (tile.rows, tile.blocks, tile.lanes), "sums")
    with each_cell(n, tile, sums) as cell:
        if sums.dtype.lanes > 1:
            n.store_vector(copy, (*cell, 0), sums[cell])
        else:
            n.store(copy, cell, sums[cell])
    return copy
