"""Depthwise convolution: a tile of neighbouring pixels, across a block of channels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from emx_cgen.ir import Expr, NestBuilder, ceil_div, compute, ravel
from emx_cgen.ir.build import add_node
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.extents import typical
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.tensor import Load
from emx_cgen.kernels.operands import footprint_in, padded_source, pixel_axes, set_channels_last, window_position
from emx_cgen.kernels.products import Arithmetic, packed_weights, without_zero_point, zeroed_tile
from emx_cgen.kernels.tiles import Tile, even_rows, store_tile
from emx_cgen.kernels.tiling import Grid, PanelLoop, Rows, TiledPlan

LEAST_CHANNELS = 4
_MOST_UNROLLED_TAPS = 7


def is_depthwise(node: Contraction) -> bool:
    return isinstance(node, Convolution) and node.w.shape[:2] == (node.groups, 1) and node.groups >= LEAST_CHANNELS


def plan_depthwise(node: Contraction, arithmetic: Arithmetic, largest: Tile) -> None:
    """`arithmetic.left` reads a block of channels here, as `right` does."""
    assert isinstance(node, Convolution)
    w, channels, width = node.w, node.groups, node.out.shape[-1]
    lanes = largest.lanes
    while lanes > channels:
        lanes //= 2
    tile = Tile(even_rows(width, largest.rows), 1, lanes, largest.lane_loops)
    source = padded_source(node, arithmetic.source_type)
    set_channels_last(node)
    kernel, blocks = w.shape[2:], ceil_div(channels, lanes)

    def weight(block: Expr, *rest: Expr) -> Expr:
        return w[(tile.column(block, channels) + rest[-1], 0, *rest[:-1])]

    weights = packed_weights(compute((blocks, *kernel, lanes), weight, arithmetic.weight_type), w)
    *leading, last = pixel_axes(node)
    grid = Grid(node.out.shape, joined=(last,), leading=tuple(leading))
    finished, operands = without_zero_point(node, arithmetic.bias), (source, weights)
    add_node(_Depthwise(node.out, operands, finished, grid, tile.rows, lanes, PanelLoop.AROUND_RUN, arithmetic, tile))


@dataclass(eq=False)
class _Depthwise(TiledPlan):
    arithmetic: Arithmetic
    tile: Tile

    def footprint(self) -> Load:
        return footprint_in(self.operands[0], self.product)

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        return lambda block: self._tile(n, rows, block)

    def _tile(self, n: NestBuilder, rows: Rows, block: Expr) -> None:
        (source, weights), node, arithmetic, tile = self.operands, self.product, self.arithmetic, self.tile
        assert isinstance(node, Convolution)
        kernel = node.w.shape[2:]
        sums = zeroed_tile(n, tile, node.accumulator, arithmetic.is_vector)
        unroll = Unroll.FULLY if typical(kernel[-1]) <= _MOST_UNROLLED_TAPS else Unroll.NEVER
        with (
            n.loops(kernel[:-1], "tap", unroll=Unroll.NEVER) as taps,
            n.loop(kernel[-1], "k", unroll=unroll) as k,
            n.loops(sums.shape[2:], "lane", unroll=tile.lane_loops) as lane,
            n.loop(tile.rows, "r", unroll=Unroll.FULLY) as r,
        ):
            batch, *pixel = rows[r]
            channel = tile.column(block, node.groups) + sum(lane)
            start = ravel((batch, *window_position(node, pixel, (*taps, k)), channel), source.shape)
            left = arithmetic.left(source.flat(start), tile.lanes)
            right = arithmetic.right(weights.element((block, *taps, k, sum(lane))), tile.lanes)
            n.store(sums, (r, 0, *lane), arithmetic.step(sums[(r, 0, *lane)], left, right))
        store_tile(n, self, tile, sums, rows, block)
