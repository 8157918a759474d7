"""Depthwise convolution: a tile of neighbouring pixels, across a block of channels."""

from __future__ import annotations

from collections.abc import Callable

from emx_cgen.ir import Expr, Index, ceil_div, compute, nest, ravel
from emx_cgen.ir.build import spatial_names
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.extents import typical
from emx_cgen.kernels.operands import padded_source, set_channels_last, window_position
from emx_cgen.kernels.products import Arithmetic, packed_weights, without_zero_point, zeroed_tile
from emx_cgen.kernels.tiles import Tile, even_rows, store_tile

LEAST_CHANNELS = 4
_MOST_UNROLLED_TAPS = 7


def is_depthwise(node: Contraction) -> bool:
    return isinstance(node, Convolution) and node.w.shape[:2] == (node.groups, 1) and node.groups >= LEAST_CHANNELS


def depthwise(node: Contraction, arithmetic: Arithmetic, largest: Tile) -> None:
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
    finished = without_zero_point(node, arithmetic.bias)
    unroll = typical(kernel[-1]) <= _MOST_UNROLLED_TAPS
    with (
        nest() as n,
        n.loops((node.out.shape[0], *node.out.shape[2:-1]), ("n", *spatial_names(len(kernel)))) as (batch, *leading),
        n.loop(blocks, "block") as block,
        n.loop(width, "row", step=tile.rows) as first_row,
    ):

        def place(r: Expr) -> Callable[[Expr], Index]:
            return lambda channel: (batch, channel, *leading, tile.row(first_row, r, width))

        sums = zeroed_tile(n, tile, node.accumulator, arithmetic.is_vector)
        with (
            n.loops(kernel[:-1], "tap", unroll=False) as taps,
            n.loop(kernel[-1], "k", unroll=unroll) as k,
            n.loops(sums.shape[2:], "lane", unroll=tile.lane_loops) as lane,
            n.loop(tile.rows, "r", unroll=True) as r,
        ):
            pixel = window_position(node, (*leading, tile.row(first_row, r, width)), (*taps, k))
            start = ravel((batch, *pixel, tile.column(block, channels) + sum(lane)), source.shape)
            left = arithmetic.left(source.flat(start), lanes)
            right = arithmetic.right(weights.element((block, *taps, k, sum(lane))), lanes)
            n.store(sums, (r, 0, *lane), arithmetic.step(sums[(r, 0, *lane)], left, right))
        store_tile(n, finished, tile, sums, channels, block, place)
