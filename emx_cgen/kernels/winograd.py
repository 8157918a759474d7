"""Winograd's F(2×2, 3×3): a patch of four results from 16 multiplications a channel, instead of 36.

The input and the weights are transformed, multiplied as 16 independent matrices, and transformed back. The larger
F(4×4, 3×3) would save more, but loses about a digit of accuracy.

The transforms add neighbouring inputs, so a result's error is relative to the largest of its patch's 4 × 4 inputs, also
one that lies outside its own window.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from emx_cgen.ir import (
    FLOAT32,
    FLOAT64,
    Expr,
    Index,
    NestBuilder,
    Op,
    Tensor,
    cast,
    ceil_div,
    compute,
    constant,
    constant_value,
    minimum,
    reduce_over,
)
from emx_cgen.ir.build import add_node
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.dtypes import vector_of
from emx_cgen.ir.extents import typical
from emx_cgen.ir.numerics import LARGEST_FLOAT
from emx_cgen.ir.plans import Region
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.tensor import Load
from emx_cgen.ir.vectors import combined, lane_of, widened_load
from emx_cgen.kernels.operands import footprint_in, padded_source, pixel_axes, set_channels_last
from emx_cgen.kernels.products import CACHED_WEIGHTS, multiply_tile, packed_weights, zeroed_tile
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.tiles import Tile, choose_vector_tile
from emx_cgen.kernels.tiling import Grid, PanelLoop, Rows, TiledPlan
from emx_cgen.kernels.vector import FLOATS
from emx_cgen.targets import Target
from emx_cgen.targets.presets import Feature

_POINTS = 16
_LEAST_PATCHES = 16  # with fewer, fetching the larger weights takes longer than the multiplications saved
_LEAST_CHANNELS = 16
_WEIGHT_GROWTH = 2.25  # a transformed weight is at most a quarter of the sum of nine
_WEIGHT_TRANSFORM = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))


def _forward(d: Sequence[Expr]) -> list[Expr]:
    pairs = ((Op.SUB, 0, 2), (Op.ADD, 1, 2), (Op.SUB, 2, 1), (Op.SUB, 1, 3))
    return [combined(function, d[a], d[b]) for function, a, b in pairs]


def _backward(m: Sequence[Expr]) -> list[Expr]:
    return [combined(Op.ADD, combined(Op.ADD, m[0], m[1]), m[2]), combined(Op.SUB, combined(Op.SUB, m[1], m[2]), m[3])]


def _along_both_axes(
    n: NestBuilder, transform: Callable[[Sequence[Expr]], list[Expr]], cells: list[Expr]
) -> list[Expr]:
    """Takes 4 × 4 cells. Both they and the result are in row-major order."""
    columns = [[n.let(value, "t") for value in transform(cells[column::4])] for column in range(4)]
    return [value for row in zip(*columns) for value in transform(row)]


def _transformed_weights(w: Tensor, tile: Tile) -> Tensor:
    features, channels = w.shape[:2]
    matrix = constant(_WEIGHT_TRANSFORM, FLOAT64)
    half = compute(
        (4, 3, features, channels),
        lambda p, x, o, c: reduce_over(Op.ADD, [3], lambda y: matrix[p, y] * cast(w[o, c, y, x], FLOAT64)),
    )

    def element(panel: Expr, p: Expr, q: Expr, c: Expr, block: Expr, lane: Expr) -> Expr:
        feature = tile.column(panel * tile.blocks + block, features) + lane
        return reduce_over(Op.ADD, [3], lambda x: matrix[q, x] * half[p, x, feature, c])

    panels = ceil_div(features, tile.columns)
    return packed_weights(compute((panels, 4, 4, channels, tile.blocks, tile.lanes), element, FLOAT32), w)


def _plan(node: Contraction, target: Target) -> None:
    assert isinstance(node, Convolution)
    batch, features, height, width = node.out.shape
    grid = Grid((batch, features, ceil_div(height, 2), ceil_div(width, 2)), joined=pixel_axes(node))
    (patches,) = grid.rows
    tile = choose_vector_tile(patches, features, typical(node.w.shape[1]), target.lanes, target.registers)
    source, weights = padded_source(node, FLOAT32), _transformed_weights(node.w, tile)
    set_channels_last(node)
    # Weights that do not stay in the cache are fetched once, for many patches.
    tiles = 1 if typical(weights.size) * 4 <= 2 * CACHED_WEIGHTS else min(8, -(-typical(patches) // tile.rows))
    size = tiles * tile.rows, tile.columns
    add_node(_Winograd(node.out, (source, weights), node, grid, *size, PanelLoop.INNERMOST, tile, target.lanes))


@dataclass(eq=False)
class _Winograd(TiledPlan):
    """Its rows are patches. Along an odd extent, the last patch moves back by one result."""

    tile: Tile
    lanes: int

    def footprint(self) -> Load:
        return footprint_in(self.operands[0], self.product)

    @property
    def moves_last_tile(self) -> bool:
        return False  # it would repeat up to eight register tiles

    @property
    def cuts(self) -> dict[int, int]:
        return {**super().cuts, 2: 2, 3: 2}

    def emit(self, n: NestBuilder, region: Region | None = None) -> None:
        if region and region.axis >= 2:
            region = Region(region.axis, region.start // 2, ceil_div(region.length, 2))
        super().emit(n, region)

    def _corner(self, n: NestBuilder, rows: Rows, offset: Expr) -> Index:
        """The image, and the position of a patch's first result."""
        image, _, row, column = self.grid.place(rows.outer, (n.let(rows[offset][0], "patch"),), 0)
        height, width = self.out.shape[2:]
        return n.let(image, "n"), n.let(minimum(2 * row, height - 2), "y"), n.let(minimum(2 * column, width - 2), "x")

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        source, channels = self.operands[0], self.product.w.shape[1]
        inputs = n.tensor(FLOAT32, (_POINTS, self.height, channels), "transformed")
        with n.loop(self.height, "r") as r:
            image, y, x = self._corner(n, rows, r)
            with n.loop(ceil_div(channels, self.lanes), "block") as block:
                c = n.let(self.tile.column(block, channels), "c")
                cells = [source[image, y + dy, x + dx, c] for dy, dx in itertools.product(range(4), repeat=2)]
                loaded = [n.let(widened_load(cell, self.lanes), "d") for cell in cells]
                for point, value in enumerate(_along_both_axes(n, _forward, loaded)):
                    n.store_vector(inputs, (point, r, c), value)
        return lambda panel: self._panel(n, rows, inputs, panel)

    def _panel(self, n: NestBuilder, rows: Rows, inputs: Tensor, panel: Expr) -> None:
        weights, tile, tiles = self.operands[1], self.tile, self.height // self.tile.rows
        sums = n.tensor(FLOAT32, (tile.rows, tile.blocks, _POINTS, self.lanes), "products")
        with n.loop(tiles, "tile") as part, n.when((rows.first + part * tile.rows < rows.stop) | (tiles == 1)):
            with n.loops((4, 4), "p", unroll=Unroll.NEVER) as (p, q):
                totals = zeroed_tile(n, tile, FLOAT32, True)
                with n.loop(inputs.shape[2], "k", unroll=Unroll.NEVER) as k:
                    multiply_tile(
                        n,
                        FLOATS,
                        tile,
                        totals,
                        lambda r: inputs[p * 4 + q, part * tile.rows + r, k],
                        lambda b, lane: weights.element((panel, p, q, k, b, lane)),
                    )
                with n.loops(totals.shape, "cell", unroll=Unroll.FULLY) as cell:
                    n.store_vector(sums, (*cell, p * 4 + q, 0), totals[cell])
            with n.loop(tile.rows, "r", unroll=Unroll.NEVER) as r:
                image, y, x = self._corner(n, rows, part * tile.rows + r)
                with n.loop(tile.blocks, "b", unroll=Unroll.NEVER) as b:
                    feature = n.let(tile.column(panel * tile.blocks + b, self.grid.columns), "column")
                    cells = [widened_load(sums[r, b, point, 0], self.lanes) for point in range(_POINTS)]
                    _store_patch(n, self.product, _along_both_axes(n, _backward, cells), (image, feature, y, x))


def _store_patch(n: NestBuilder, node: Contraction, values: list[Expr], corner: Index) -> None:
    lanes = values[0].dtype.lanes
    results = n.array(vector_of(FLOAT32, lanes), (2, 2), "results")
    for position, value in enumerate(values):
        n.store(results, divmod(position, 2), value)
    image, feature, y, x = corner
    with n.loops((2, 2), "d", unroll=Unroll.FULLY) as (dy, dx), n.loop(lanes, "lane", independent=True) as lane:
        index = (image, feature + lane, y + dy, x + dx)
        n.store(node.out, index, node.finish(lane_of(results[dy, dx], lane), index))


def _accepts(node: Contraction, target: Target) -> bool:
    if not isinstance(node, Convolution) or node.w.shape[2:] != (3, 3) or not node.w.is_constant:
        return False
    plain = node.groups == 1 and node.strides == node.dilations == (1, 1) and node.x.dtype is FLOAT32
    height, width = node.out.shape[2:]
    if not (plain and isinstance(height, int) and isinstance(width, int) and min(height, width) >= 2):
        return False
    narrowest = min(map(typical, node.w.shape[:2]))
    if narrowest < max(_LEAST_CHANNELS, target.lanes) or height * width < 4 * _LEAST_PATCHES:
        return False
    weights = constant_value(node.w)
    return weights is not None and bool(float(max(weights.max(), -weights.min())) * _WEIGHT_GROWTH <= LARGEST_FLOAT)


register(
    Kernel(
        "vector Winograd",
        (FLOAT32,),
        _accepts,
        _plan,
        frozenset({Feature.VECTOR}),
        Tier.VECTOR,
        boost=1,
        regroups=True,
    )
)
