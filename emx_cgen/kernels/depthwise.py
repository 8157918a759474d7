"""Depthwise convolution: a tile of neighbouring pixels, across a block of channels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from emx_cgen.ir import Expr, NestBuilder, ceil_div, compute, ravel
from emx_cgen.ir.build import add_node
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.deferring import fixed_shape
from emx_cgen.ir.extents import typical
from emx_cgen.ir.plans import Plan
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.tensor import Load
from emx_cgen.ir.vectors import vector_call
from emx_cgen.kernels.accumulators import store_tile
from emx_cgen.kernels.long_sums import TileSums
from emx_cgen.kernels.operands import footprint_in, padded_source, pixel_axes, set_channels_last, window_position
from emx_cgen.kernels.products import Arithmetic, packed_weights, without_zero_point
from emx_cgen.kernels.tiles import PanelLoop, Tile, Tiling, even_rows
from emx_cgen.kernels.tiling import Grid, Rows, TiledPlan
from emx_cgen.targets import Target

LEAST_CHANNELS = 4
_MOST_UNROLLED_TAPS = 7
_CROWDED_ROWS, _CROWDED_BLOCKS = 2, 4


def is_depthwise(node: Contraction) -> bool:
    return isinstance(node, Convolution) and node.w.shape[:2] == (node.groups, 1) and node.groups >= LEAST_CHANNELS


def _choose_tile(node: Convolution, arithmetic: Arithmetic, largest: Tile, target: Target) -> Tile:
    channels, width, lanes = typical(node.w.shape[0]), node.out.shape[-1], largest.lanes
    while lanes > channels:
        lanes //= 2
    crowding = target.caches.way_bytes // 2  # pixels a multiple of this apart share two sets of the first-level cache
    if arithmetic.is_vector and channels * arithmetic.source_type.numpy.itemsize % crowding == 0:
        return Tile(even_rows(width, _CROWDED_ROWS), _CROWDED_BLOCKS, lanes)
    return Tile(even_rows(width, largest.rows), 1, lanes, largest.lane_loops)


def plan_depthwise(node: Contraction, arithmetic: Arithmetic, largest: Tile, target: Target) -> None:
    """`arithmetic.left` reads a block of channels here, as `right` does.

    Vectors of floats may also hold several whole groups, each with as many results as inputs.
    """
    assert isinstance(node, Convolution)
    w, tile = node.w, _choose_tile(node, arithmetic, largest, target)
    source = padded_source(node, arithmetic.source_type)
    set_channels_last(node)
    channels, members, *kernel = w.shape
    packing = replace(tile, blocks=1).for_all_levels(channels, target) if arithmetic.is_vector else tile

    def weight(block: Expr, *rest: Expr) -> Expr:
        *tap, member, lane = rest
        return w[(packing.column(block, channels) + lane, member, *tap)]

    shape = (ceil_div(channels, packing.lanes), *kernel, members, packing.lanes)
    operands = source, packed_weights(compute(shape, weight, arithmetic.weight_type), w)
    *leading, last = pixel_axes(node)
    grid = Grid(node.out.shape, joined=(last,), leading=tuple(leading))
    # Vectors take only a part of a cache line, so the next panel must follow soon.
    tiling = Tiling(tile, PanelLoop.INNERMOST if arithmetic.is_vector else PanelLoop.AROUND_RUN)
    add_node(_Depthwise(node.out, operands, without_zero_point(node, arithmetic.bias), grid, tiling, arithmetic))


@dataclass(eq=False)
class _Depthwise(TiledPlan):
    arithmetic: Arithmetic

    def for_level(self, level: Target) -> Plan:
        lanes = min(level.lanes, typical(self.operands[1].shape[-1]))
        return self.with_fields(tiling=replace(self.tiling, tile=replace(self.tile, lanes=lanes)))

    def footprint(self) -> Load:
        return footprint_in(self.operands[0], self.product)

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        return lambda panel: self._tile(n, rows, panel)

    def _tile(self, n: NestBuilder, rows: Rows, panel: Expr) -> None:
        (source, weights), node, arithmetic, tile = self.operands, self.product, self.arithmetic, self.tile
        assert isinstance(node, Convolution)
        channels, members, *kernel = fixed_shape(node.w.shape)
        summing = TileSums(n, tile, node.accumulator, arithmetic.is_vector, tuple(kernel))
        sums = summing.sums
        unroll = Unroll.FULLY if kernel[-1] <= _MOST_UNROLLED_TAPS and members == 1 else Unroll.NEVER
        with (
            summing.steps(unroll, Unroll.NEVER) as (*taps, k),
            n.loops(sums.shape[2:], "lane", unroll=tile.lane_loops) as lane,
            n.loop(tile.rows, "r", unroll=Unroll.FULLY) as r,
            n.loop(tile.blocks, "b", unroll=Unroll.FULLY) as b,
        ):
            (batch, *pixel), block, cell = rows[r], panel * tile.blocks + b, (r, b, *lane)
            channel = tile.column(block, channels) + sum(lane)
            start = ravel((batch, *window_position(node, pixel, (*taps, k)), channel), source.shape)
            left = arithmetic.left(source.flat(start), tile.lanes)
            left = n.let(left, "x") if members > 1 else left
            packed, _, first = Tile(1, 1, typical(weights.shape[-1])).find(tile, panel, b, channels)
            for member in range(members):
                own = vector_call("spread", left.dtype, left, members, member) if members > 1 else left
                right = arithmetic.right(weights.element((packed, *taps, k, member, first + sum(lane))), tile.lanes)
                n.store(sums, cell, arithmetic.step(sums[cell], own, right))
        store_tile(n, self, tile, summing.finish(), rows, panel)
