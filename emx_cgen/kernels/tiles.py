"""What a kernel chooses for a contraction, as plain values, and the rules that choose a register tile."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum, auto

from emx_cgen.ir import Expr, Extent, Index, Shape, as_expr, ceil_div, maximum, minimum
from emx_cgen.ir.extents import likely
from emx_cgen.ir.statements import Unroll
from emx_cgen.targets import Target

LEAST_LANES = 4
PIXEL_LANES = 4  # the pixels that a channels-first store writes at once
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

    def find(self, tile: Tile, panel: Expr, b: Expr, count: Extent) -> Index:
        """Returns the panel, the block and the lane at which a block of `tile` starts, in weights packed for this one.

        Its vectors are no wider than these. Past the end, the last block repeats, as its columns do.
        """
        if (tile.blocks, tile.lanes) == (self.blocks, self.lanes):
            return panel, b, as_expr(0)
        block = panel * tile.blocks + b
        if tile.lanes == self.lanes:
            own = minimum(block, ceil_div(count, self.columns) * self.blocks - 1)
            return own // self.blocks, own % self.blocks, as_expr(0)
        column = tile.column(block, count)
        if count % self.lanes == 0:
            return self.locate(column, count)
        own = (column + tile.lanes - 1) // self.lanes
        return own // self.blocks, own % self.blocks, column - self.column(own, count)

    def for_all_levels(self, count: Extent, target: Target) -> Tile:
        """Returns the tile to pack weights for, so that each of the target's levels reads whole vectors of them."""
        widest = max((level.lanes for level in target.levels), default=0)
        if not (widest and isinstance(count, int) and count >= widest):
            return self
        return replace(self, blocks=1 if self.columns % widest else self.columns // widest, lanes=widest)

    def locate(self, column: Expr, count: Extent) -> Index:
        """The panel, the block and the lane that hold a column."""
        block = column // self.lanes
        lane = column % self.lanes if count % self.lanes == 0 else column - self.column(block, count)
        return block // self.blocks, block % self.blocks, lane


class PanelLoop(Enum):
    """Where the loop over panels of columns goes."""

    OUTERMOST = auto()  # a panel's weights stay in the cache while all rows go by, or those of a `Band`
    AROUND_RUN = auto()
    INNERMOST = auto()  # what is prepared for a tile's rows serves all panels


@dataclass(frozen=True)
class Band:
    """The rows that go through all panels together, and so stay in the cache."""

    level: int  # in `Grid.rows`, of the axis that is divided. Those before it have their loops outside.
    most: int  # steps along that axis; along the run, a step is a tile


@dataclass(frozen=True)
class Tiling:
    """How a result is walked: `height` rows by a panel of `width` columns at a time."""

    tile: Tile
    panel_loop: PanelLoop = PanelLoop.INNERMOST
    stacked: int = 1  # register tiles, one under another, that share one pass over a panel
    has_lanes_along_sum: bool = False  # each block is then a single column
    prefetch_bytes: int = 0  # the cache line in which weights are prefetched, or 0 if they are not
    # The next two need the panel loop outermost.
    band: Band | None = None
    parts: int = 1  # into which each sum is cut; each is a pass of its own over the rows

    @property
    def height(self) -> int:
        return self.stacked * self.tile.rows

    @property
    def width(self) -> int:
        return self.tile.blocks if self.has_lanes_along_sum else self.tile.columns

    def with_rows(self, rows: int) -> Tiling:
        return replace(self, tile=replace(self.tile, rows=rows))

    def __str__(self) -> str:
        notes = {
            f"tiles of {self.height} x {self.width}": True,
            f"{self.tile.blocks} blocks of {self.tile.lanes} lanes": self.tile.blocks > 1,
            f"{self.stacked} stacked": self.stacked > 1,
            "lanes along the sum": self.has_lanes_along_sum,
            f"panels {self.panel_loop.name.lower().replace('_', ' ')}": self.panel_loop is not PanelLoop.INNERMOST,
            f"in bands of {self.band and self.band.most}": self.band is not None,
            f"sums in {self.parts} parts": self.parts > 1,
            "prefetching": self.prefetch_bytes > 0,
        }
        return ", ".join(note for note, applies in notes.items() if applies)


def even_rows(rows: Extent, most: int) -> int:
    """The height of tile that covers the rows with the least work. A tile costs about two rows more than it has."""
    height = likely(rows)
    return min(range(1, min(height, most) + 1), key=lambda count: math.ceil(height / count) * (count + 2))


def largest_scalar_tile(target: Target) -> Tile:
    """A microcontroller has only scalar registers, which must hold the tile, an input for each row, and a weight."""
    if not target.bare_metal:
        return Tile(6, 1, 16, Unroll.AS_VECTOR)
    return Tile(4, 1, 4) if target.registers >= 32 else Tile(2, 1, 2)


def choose_vector_tile(
    rows: Extent,
    columns: Extent,
    depth: int,
    target: Target,
    spare: int = 0,
    step: int = 1,
    may_overhang: bool = False,
    widens: bool = False,
) -> Tile:
    """The tile that takes the fewest cycles on the target's core, and leaves `spare` registers free.

    `step` divides its rows. With `may_overhang`, one vector that is partly empty may stand for two of half the width.
    `widens` says that each block of weights takes an instruction besides its load.
    """
    height, width, lanes, caches = likely(rows), likely(columns), target.lanes, target.caches
    while lanes > LEAST_LANES and lanes > width and not (may_overhang and 2 * width > lanes and depth >= _DEEP):
        lanes //= 2
    needed = math.ceil(width / lanes)
    # Rows may compete for one set of the cache, and many rows and columns need no tall tile.
    is_low = not isinstance(rows, int) or depth * 4 % caches.way_bytes == 0 or (height >= _MANY_ROWS and needed >= 3)
    tallest = min(height, caches.ways if is_low else 16)
    # Besides the sums, registers hold one input and the weights: all blocks of them, if several rows use them.
    tiles = [
        Tile(count, blocks, lanes)
        for count in range(step, tallest + 1, step)
        for blocks in range(1, min(needed, 8) + 1)
        if count * blocks + (blocks if count > 1 else 1) + 1 <= target.registers - spare
    ]
    if target.levels and lanes == target.lanes and width % (widest := target.levels[-1].lanes) == 0:
        tiles = [tile for tile in tiles if tile.columns % widest == 0] or tiles  # these read whole packed panels
    return min(
        tiles,
        key=lambda t: math.ceil(height / t.rows) * math.ceil(needed / t.blocks) * _cycles(t, depth, target, widens),
    )


def tile_for_level(tile: Tile, packing: Tile, shape: Shape, depth: int, level: Target, step: int = 1) -> Tile:
    """Returns the tile that takes the place of `tile` on one of a target's levels. `shape` is the rows and columns."""
    if tile.lanes == level.lanes or packing.lanes < level.lanes:
        return tile
    own = choose_vector_tile(shape[0], shape[1], depth, level, step=step)
    return own if own.lanes == level.lanes else tile


def _cycles(tile: Tile, depth: int, target: Target, widens: bool) -> float:
    core, cells, loads = target.core, tile.rows * tile.blocks, tile.rows + tile.blocks
    step = max((cells + tile.blocks * widens / 2) / core.multiply_adds, loads / core.loads, core.multiply_add_latency)
    if depth * (size := tile.columns * (2 if widens else 4)) > target.caches.first_level_bytes:
        step += size / core.second_level_bytes
    step += loads * core.load_cycles + core.loop_cycles
    return depth * step + core.store_cycles * cells + core.tile_cycles
