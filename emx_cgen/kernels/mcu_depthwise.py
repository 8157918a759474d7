"""Depthwise convolution for microcontrollers that take several channels in one instruction.

A shared helper in codegen/c/ sums the taps of one pixel that lie inside the input, which form a rectangle. Nothing is
copied, and padding costs nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from emx_cgen.ir.build import add_node, compute, laid_out
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8, DType
from emx_cgen.ir.expr import Expr, Extent, as_expr, const
from emx_cgen.ir.index import ceil_div, ravel
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.scalar import all_of, minimum
from emx_cgen.ir.sums import is_long
from emx_cgen.ir.tensor import Load, Tensor
from emx_cgen.kernels.mcu_windows import (
    MOST_SUMS,
    Taps,
    Windows,
    has_integer_windows,
    has_shared_weights,
    store_saturated,
)
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.tiles import Tile, Tiling
from emx_cgen.kernels.tiling import Grid, Rows, TiledPlan
from emx_cgen.targets import Target
from emx_cgen.targets.presets import Feature

# What a panel and a block cost besides their channels, in channels.
_PANEL_COST, _BLOCK_COST = 4, 2


@dataclass(frozen=True)
class _Helpers:
    unit: Feature
    weights: DType
    lanes: tuple[int, ...]  # the channels that each helper takes at once; none if the one helper takes any number

    def accepts(self, node: Contraction, _: Target) -> bool:
        if node.w.dtype is not self.weights or not has_shared_weights(node):
            return False
        windows = Windows(node)
        if not windows.is_depthwise or windows.grid.groups < min(self.lanes, default=2):
            return False
        if self.weights is INT8:
            return node.x.dtype in (INT8, UINT8) and has_integer_windows(node)
        return node.x.dtype is self.weights and not is_long(FLOAT32, node.depth)

    def _tile(self, channels: int) -> Tile:
        widths = range(1, min(channels, MOST_SUMS) + 1)
        tiles = [Tile(1, w // lanes, lanes) for w in widths for lanes in self.lanes or [w] if w % lanes == 0]

        def cost(tile: Tile) -> int:
            panels = -(-channels // tile.columns)
            blocks = channels // tile.lanes if channels % tile.lanes == 0 else panels * tile.blocks
            return panels * _PANEL_COST + blocks * (tile.lanes + _BLOCK_COST)

        return min(tiles, key=cost)

    def build(self, node: Contraction, _: Target) -> None:
        windows = Windows(node)
        channels = windows.grid.groups
        tile = self._tile(channels)

        def weight(panel: Expr, block: Expr, tap: Expr, lane: Expr) -> Expr:
            first, _ = _channels_of(panel, tile, channels)
            return windows.weight(minimum(first + block * tile.lanes + lane, channels - 1), tap, 0)

        weights = laid_out(compute((ceil_div(channels, tile.columns), tile.blocks, windows.taps, tile.lanes), weight))
        weights.name = node.w.name or "weights"
        grid = Grid(node.out.shape, joined=windows.order[-2:-1], leading=windows.order[:-2])
        helper = f"emx_depthwise_{self.unit}_{node.x.dtype}" + (f"_{tile.lanes}" if self.lanes[1:] else "")
        add_node(_Pixels(node.out, (windows.input(), weights), node, grid, Tiling(tile), windows, helper, self.unit))


def _channels_of(panel: Expr, tile: Tile, channels: Extent) -> tuple[Expr, Extent]:
    """The first channel of a panel, and their number. The last panel moves back if its blocks would not be whole."""
    if channels % tile.lanes == 0:
        return panel * tile.columns, minimum(channels // tile.lanes - panel * tile.blocks, tile.blocks) * tile.lanes
    return minimum(panel * tile.columns, channels - tile.columns), tile.columns


@dataclass(eq=False)
class _Pixels(TiledPlan):
    windows: Windows
    helper: str
    unit: Feature

    def footprint(self) -> Load | None:
        return self.windows.footprint(self.operands[0])

    @property
    def cuts(self) -> dict[int, int]:
        """The last panel may share channels with the one before, so no region may part them."""
        return super().cuts | {self.grid.column_axis: self.windows.grid.groups}

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        node, place = self.product, self.grid.place(rows.outer, rows[0], 0)
        axes = [
            axis._replace(first=n.let(axis.first, "first"), stop=n.let(axis.stop, "stop"))
            for axis in self.windows.taps_inside(n, place)
        ]
        sums = n.tensor(node.accumulator, (self.width,), "sums")

        def compute_panel(panel: Expr) -> None:
            first, count = _channels_of(panel, self.tile, self.grid.columns)
            totals = n.fill(n.tensor(sums.dtype, sums.shape, "totals"), 0) if axes[2:] else sums
            with ExitStack() as loops:
                planes = [loops.enter_context(n.loop(axis.stop, "tap", axis.first)) for axis in axes[:-2]]
                with n.when(all_of(axis.first < axis.stop for axis in axes[-2:]) | self._is_never_empty()):
                    self._add_up(n, sums, place[0], panel, axes, planes)
                with n.otherwise():
                    n.fill(sums, 0)
                with n.loop(count * (totals is not sums), "channel", independent=True) as channel:
                    n.store(totals, channel, totals[channel] + sums[channel])
            with n.loop(count, "channel", independent=True) as channel:
                index = self.grid.place(rows.outer, rows[0], first + channel)
                if self.unit is Feature.DSP:
                    store_saturated(n, node, totals[channel], index)
                else:
                    n.store(node.out, index, node.finish(totals[channel], index))

        return compute_panel

    def _is_never_empty(self) -> bool:
        """A dilated window may step over the whole input."""
        return self.footprint() is not None and set(getattr(self.product, "dilations", ())) == {1}

    def _add_up(
        self, n: NestBuilder, sums: Tensor, image: Expr, panel: Expr, axes: list[Taps], planes: list[Expr]
    ) -> None:
        (x, weights), kernel, lanes = self.operands, self.windows.kernel, self.tile.lanes
        first, count = _channels_of(panel, self.tile, self.grid.columns)
        tap = [*planes, *(axis.first for axis in axes[-2:])]
        counts = [const(1), *(axis.stop - axis.first for axis in axes)]
        steps: list[Extent] = [0, *(axis.dilation * stride for axis, stride in zip(axes, x.strides[2:]))]
        shape: dict[str, Extent] = {"channels": count, "lines": counts[-2], "taps": counts[-1]}
        shape |= {"x_line": steps[-2], "x_tap": steps[-1], "w_line": kernel[-1] * lanes}
        shape |= {"w_block": self.windows.taps * lanes} if self.unit is not Feature.RVV else {}
        shape |= {"zero": as_expr(self.product.x_zero)} if sums.dtype is INT32 else {}
        source = x.address((image, first, *map(Taps.source, axes, tap)))
        addresses = sums.address(), source, weights.address((panel, 0, ravel(tap, kernel), 0))
        n.call(self.helper, *addresses, labelled=shape, writes=[sums])


for _boost, _helpers in (
    (21, _Helpers(Feature.DSP, INT8, (4,))),
    (22, _Helpers(Feature.HELIUM, INT8, (8, 16))),
    (22, _Helpers(Feature.HELIUM, FLOAT32, (4, 16))),
    (22, _Helpers(Feature.HELIUM, FLOAT16, (4, 16))),
    (22, _Helpers(Feature.RVV, INT8, ())),
    (22, _Helpers(Feature.RVV, FLOAT32, ())),
):
    _is_exact, _features = _helpers.weights is INT8, frozenset({Feature.MCU, _helpers.unit})
    _details = (INT32 if _is_exact else FLOAT32,), _helpers.accepts, _helpers.build, _features, Tier.TUNED, _boost
    for _decodes in {False, _helpers.weights is FLOAT16}:
        _name = f"{_helpers.unit}_{_helpers.weights}_depthwise"
        register(Kernel(_name, *_details, decodes=_decodes, is_reproducible=_is_exact))
