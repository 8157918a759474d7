"""Winograd convolution: a patch of 2 × 2 or 4 × 4 results from 16 or 36 multiplications a channel.

The input and the weights are transformed, multiplied as so many independent matrices, and transformed back.

The transforms add neighbouring inputs, so a result's error is relative to the largest of its patch's inputs, also one
that lies outside its own window.
"""

from __future__ import annotations

import itertools
import math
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
from emx_cgen.ir.vectors import lane_of, widened_load
from emx_cgen.kernels.operands import footprint_in, padded_source, pixel_axes, set_channels_last
from emx_cgen.kernels.products import CACHED_WEIGHTS, multiply_tile, packed_weights, zeroed_tile
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.tiles import Tile, choose_vector_tile
from emx_cgen.kernels.tiling import Grid, PanelLoop, Rows, TiledPlan
from emx_cgen.kernels.toom_cook import Transform
from emx_cgen.kernels.vector import FLOATS
from emx_cgen.targets import Target
from emx_cgen.targets.presets import Feature

_LEAST_PATCHES = 16  # with fewer, fetching the larger weights takes longer than the multiplications saved
_LEAST_CHANNELS = 16
# Both are short in binary, so the transforms' factors are exact. They lose a quarter of what 1 and 2 would.
_SIX_POINTS = (0.625, 1.5)
# Best first, each with the fewest patches at which it pays.
_TRANSFORMS = (
    (Transform(3, _SIX_POINTS), 24),
    (Transform(3, (1.0,)), _LEAST_PATCHES),
    (Transform(5, _SIX_POINTS), _LEAST_PATCHES),
)


def _along_both_axes(
    n: NestBuilder, transform: Callable[[Sequence[Expr]], list[Expr]], cells: list[Expr]
) -> list[Expr]:
    """Takes a square of cells. Both they and the result are in row-major order."""
    side = math.isqrt(len(cells))
    columns = [[n.let(value, "t") for value in transform(cells[column::side])] for column in range(side)]
    return [value for row in zip(*columns) for value in transform(row)]


def _transformed_weights(w: Tensor, tile: Tile, transform: Transform) -> Tensor:
    features, channels = w.shape[:2]
    matrix, side, taps = constant(transform.of_weights(), FLOAT64), transform.inputs, transform.taps
    half = compute(
        (side, taps, features, channels),
        lambda p, x, o, c: reduce_over(Op.ADD, [taps], lambda y: matrix[p, y] * cast(w[o, c, y, x], FLOAT64)),
    )

    def element(panel: Expr, p: Expr, q: Expr, c: Expr, block: Expr, lane: Expr) -> Expr:
        feature = tile.column(panel * tile.blocks + block, features) + lane
        return reduce_over(Op.ADD, [taps], lambda x: matrix[q, x] * half[p, x, feature, c])

    panels = ceil_div(features, tile.columns)
    return packed_weights(compute((panels, side, side, channels, tile.blocks, tile.lanes), element, FLOAT32), w)


def _plan(node: Contraction, target: Target) -> None:
    transform = _choose_transform(node, target)
    assert isinstance(node, Convolution) and transform
    batch, features, height, width = node.out.shape
    step = transform.results
    grid = Grid((batch, features, ceil_div(height, step), ceil_div(width, step)), joined=pixel_axes(node))
    (patches,) = grid.rows
    tile = choose_vector_tile(patches, features, typical(node.w.shape[1]), target.lanes, target.registers)
    source, weights = padded_source(node, FLOAT32), _transformed_weights(node.w, tile, transform)
    set_channels_last(node)
    # Weights that do not stay in the cache are fetched once, for many patches.
    tiles = 1 if typical(weights.size) * 4 <= 2 * CACHED_WEIGHTS else min(8, -(-typical(patches) // tile.rows))
    layout = grid, tiles * tile.rows, tile.columns, PanelLoop.INNERMOST
    add_node(_Winograd(node.out, (source, weights), node, *layout, tile, target.lanes, transform))


@dataclass(eq=False)
class _Winograd(TiledPlan):
    """Its rows are patches. Along each axis, the last patch moves back to be a whole one."""

    tile: Tile
    lanes: int
    transform: Transform

    def footprint(self) -> Load:
        return footprint_in(self.operands[0], self.product)

    @property
    def moves_last_tile(self) -> bool:
        return False  # it would repeat up to eight register tiles

    @property
    def cuts(self) -> dict[int, int]:
        return {**super().cuts, 2: self.transform.results, 3: self.transform.results}

    def describe(self) -> str:
        return f"{super().describe()}, patches of {self.transform.results} x {self.transform.results}"

    def emit(self, n: NestBuilder, region: Region | None = None) -> None:
        if region and region.axis >= 2:
            step = self.transform.results
            region = Region(region.axis, region.start // step, ceil_div(region.length, step))
        super().emit(n, region)

    def _corner(self, n: NestBuilder, rows: Rows, offset: Expr) -> Index:
        """The image, and the position of a patch's first result."""
        image, _, row, column = self.grid.place(rows.outer, (n.let(rows[offset][0], "patch"),), 0)
        step = self.transform.results
        y, x = (minimum(step * patch, extent - step) for patch, extent in zip((row, column), self.out.shape[2:]))
        return n.let(image, "n"), n.let(y, "y"), n.let(x, "x")

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        source, channels, side = self.operands[0], self.product.w.shape[1], self.transform.inputs
        inputs = n.tensor(FLOAT32, (side * side, self.height, channels), "transformed")
        with n.loop(self.height, "r") as r:
            image, y, x = self._corner(n, rows, r)
            with n.loop(ceil_div(channels, self.lanes), "block") as block:
                c = n.let(self.tile.column(block, channels), "c")
                cells = [source[image, y + dy, x + dx, c] for dy, dx in itertools.product(range(side), repeat=2)]
                loaded = [n.let(widened_load(cell, self.lanes), "d") for cell in cells]
                for point, value in enumerate(_along_both_axes(n, self.transform.forward, loaded)):
                    n.store_vector(inputs, (point, r, c), value)
        return lambda panel: self._panel(n, rows, inputs, panel)

    def _panel(self, n: NestBuilder, rows: Rows, inputs: Tensor, panel: Expr) -> None:
        weights, tile, tiles = self.operands[1], self.tile, self.height // self.tile.rows
        side = self.transform.inputs
        sums = n.tensor(FLOAT32, (tile.rows, tile.blocks, side * side, self.lanes), "products")
        with n.loop(tiles, "tile") as part, n.when((rows.first + part * tile.rows < rows.stop) | (tiles == 1)):
            with n.loops((side, side), "p", unroll=Unroll.NEVER) as (p, q):
                totals = zeroed_tile(n, tile, FLOAT32, True)
                with n.loop(inputs.shape[2], "k", unroll=Unroll.NEVER) as k:
                    multiply_tile(
                        n,
                        FLOATS,
                        tile,
                        totals,
                        lambda r: inputs[p * side + q, part * tile.rows + r, k],
                        lambda b, lane: weights.element((panel, p, q, k, b, lane)),
                    )
                with n.loops(totals.shape, "cell", unroll=Unroll.FULLY) as cell:
                    n.store_vector(sums, (*cell, p * side + q, 0), totals[cell])
            with n.loop(tile.rows, "r", unroll=Unroll.NEVER) as r:
                image, y, x = self._corner(n, rows, part * tile.rows + r)
                with n.loop(tile.blocks, "b", unroll=Unroll.NEVER) as b:
                    feature = n.let(tile.column(panel * tile.blocks + b, self.grid.columns), "column")
                    cells = [widened_load(sums[r, b, point, 0], self.lanes) for point in range(side * side)]
                    results = _along_both_axes(n, self.transform.backward, cells)
                    _store_patch(n, self.product, results, (image, feature, y, x))


def _store_patch(n: NestBuilder, node: Contraction, values: list[Expr], corner: Index) -> None:
    lanes, side = values[0].dtype.lanes, math.isqrt(len(values))
    results = n.array(vector_of(FLOAT32, lanes), (side, side), "results")
    for position, value in enumerate(values):
        n.store(results, divmod(position, side), value)
    image, feature, y, x = corner
    with (
        n.loop(side, "dy", unroll=Unroll.FULLY if side == 2 else Unroll.NEVER) as dy,
        n.loop(side, "dx", unroll=Unroll.FULLY) as dx,
        n.loop(lanes, "lane", independent=True) as lane,
    ):
        index = (image, feature + lane, y + dy, x + dx)
        n.store(node.out, index, node.finish(lane_of(results[dy, dx], lane), index))


def _choose_transform(node: Contraction, target: Target) -> Transform | None:
    if not isinstance(node, Convolution) or node.w.rank != 4 or not node.w.is_constant:
        return None
    plain = node.groups == 1 and node.strides == node.dilations == (1, 1) and node.x.dtype is FLOAT32
    height, width = node.out.shape[2:]
    if not (plain and isinstance(height, int) and isinstance(width, int)):
        return None
    if min(map(typical, node.w.shape[:2])) < max(_LEAST_CHANNELS, target.lanes):
        return None
    for transform, patches in _TRANSFORMS:
        step = transform.results
        is_large = min(height, width) >= step and height * width >= step * step * patches
        if is_large and node.w.shape[2:] == (transform.taps,) * 2 and _stay_finite(node.w, transform):
            return transform
    return None


def _stay_finite(w: Tensor, transform: Transform) -> bool:
    weights, growth = constant_value(w), float(abs(transform.of_weights()).sum(1).max()) ** 2
    return weights is not None and bool(float(max(weights.max(), -weights.min())) * growth <= LARGEST_FLOAT)


register(
    Kernel(
        "vector Winograd",
        (FLOAT32,),
        lambda node, target: _choose_transform(node, target) is not None,
        _plan,
        frozenset({Feature.VECTOR}),
        Tier.VECTOR,
        boost=1,
        regroups=True,
    )
)
