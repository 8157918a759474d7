"""Kernels of int8 weights for microcontrollers, where RAM and flash are as scarce as time.

Activations are channels-last. A layer's own function holds only its geometry and its epilogue: the inner loops are
the helpers of codegen/c/mcu*.c, which all layers share. Nothing larger than a few windows of the input is copied.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from emx_cgen.ir.build import add_node, compute, laid_out
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.dtypes import INT8, INT16, INT32, INT64
from emx_cgen.ir.expr import Expr, Extent, Index, Scalar, as_expr, const
from emx_cgen.ir.index import ceil_div, ravel, round_up
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.plans import Region
from emx_cgen.ir.scalar import all_of, cast, clamp, guard, minimum, select, within
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.tensor import Load, Tensor
from emx_cgen.kernels.integer_sums import in_parts, summed_parts
from emx_cgen.kernels.mcu_windows import MOST_SUMS, Windows, has_integer_windows, pads_little, store_saturated
from emx_cgen.kernels.products import without_zero_point
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.tiles import Tile, Tiling
from emx_cgen.kernels.tiling import Grid, Rows, TiledPlan
from emx_cgen.targets import Target
from emx_cgen.targets.presets import Feature

_DEPTHWISE_LANES = 4
_MOST_STAGED_CHANNELS = 3  # the bytes of such a window take less room than the table of its taps


@dataclass(frozen=True)
class _Multiplier:
    """A helper that multiplies `rows` windows by `columns` channels at a time.

    Windows are int16, laid out as [depth / run][rows][run]. Weights are
    [channels / columns][depth / run][columns][run], but for the DSP extension, whose loads take every other byte.
    """

    helper: str
    rows: int
    columns: int
    run: int = 1

    @property
    def depth_step(self) -> int:
        """The depth is padded to a multiple of this."""
        return max(self.run, 4)


class _Windows(Windows):
    """Windows that the helpers find through a table of their taps."""

    @property
    def is_wide(self) -> bool:
        """Less the zero point, int16 input may not fit a window, so it is taken as it is."""
        return self.node.x.dtype is INT16

    @property
    def is_staged(self) -> bool:
        """Whether the bytes of a window are first put together, so that few channels can be widened in words."""
        is_thin = self.channels <= _MOST_STAGED_CHANNELS and self.joins_taps and not self.is_wide
        return is_thin and as_expr(self.kernel[-1] * self.channels).lo >= 3

    def _first_pixel(self, region: Region | None) -> list[Extent]:
        """Returns the pixel that taps are counted from.

        In a region that is its first row of the input, as earlier ones may be gone.
        """
        node = self.node
        if not isinstance(node, Convolution):
            return [region.start if region and region.axis == axis else 0 for axis in range(node.x.rank - 1)]
        return [
            clamp(region.start * stride - pad, 0, extent - 1) if region and region.axis == axis else 0
            for axis, stride, pad, extent in zip(range(2, node.x.rank), node.strides, node.pads, node.x.shape[2:])
        ]

    def start_of(self, x: Tensor, rows: Rows, channel: Extent) -> Expr:
        pixel = self._first_pixel(rows.region)
        return x.address((rows.leading[0], channel, *pixel) if self.is_convolution else (*pixel, 0))

    def centring(self) -> dict[str, Scalar]:
        """The helpers read bytes as unsigned: x - x_zero is (byte ^ flip) - zero."""
        if self.is_wide:
            return {"padding": cast(self.node.x_zero, INT16)}
        flip = 128 if self.node.x.dtype is INT8 else 0
        return {"flip": const(flip, INT32), "zero": self.node.x_zero + flip}

    def find_taps(self, n: NestBuilder, taps: Tensor, place: Index, region: Region | None) -> None:
        """Stores where each tap of the window at `place` in the result starts in the input, or -1 for padding."""
        node, first = self.node, self._first_pixel(region)
        if not isinstance(node, Convolution):
            pixels = node.out.shape[:-1]
            n.store(taps, 0, (ravel(place[:-1], pixels) - ravel(first, pixels)) * self.channels)
            return
        corner = [n.let(p * stride - pad, "corner") for p, stride, pad in zip(place[2:], node.strides, node.pads)]
        with n.loops(self.kernel, "tap") as tap:
            source = [start + t * dilation for start, t, dilation in zip(corner, tap, node.dilations)]
            offset = (ravel(source, node.x.shape[2:]) - ravel(first, node.x.shape[2:])) * node.x.shape[1]
            n.store(taps, ravel(tap, self.kernel), select(all_of(map(within, source, node.x.shape[2:])), offset, -1))

    def product(self) -> Contraction:
        """The contraction that the C helpers compute. For int16 input, the zero point moves to the epilogue."""
        return without_zero_point(self.node) if self.is_wide else self.node


def _gatherer(multiplier: _Multiplier, windows: _Windows) -> str:
    if windows.is_wide:
        return "emx_gather_wide"
    if multiplier.run == 2 and (windows.channels % multiplier.depth_step == 0 or windows.is_staged):
        return "emx_gather_dsp"
    return "emx_gather" if multiplier.run == 1 else "emx_gather_runs"


def _packed(windows: _Windows, multiplier: _Multiplier) -> Tensor:
    depth, features, channels = windows.depth, windows.features, windows.channels
    by_words = _gatherer(multiplier, windows) == "emx_gather_dsp"
    parts, length = in_parts(windows.node, depth, multiplier.depth_step)
    outer = windows.grid.groups, parts, ceil_div(features, multiplier.columns)

    def weight(group: Expr, column: Expr, k: Expr) -> Expr:
        value = windows.weight(group * features + column, k // channels, k % channels)
        return guard((column < features) & (k < depth), value, 0)

    def in_runs(group: Expr, part: Expr, panel: Expr, step: Expr, column: Expr, k: Expr) -> Expr:
        return weight(group, panel * multiplier.columns + column, part * length + step * multiplier.run + k)

    def in_words(
        group: Expr, part: Expr, panel: Expr, quad: Expr, pair: Expr, word: Expr, half: Expr, byte: Expr
    ) -> Expr:
        k = half * 2 + pair if by_words else pair * 2 + half  # widening a word gives bytes 0 and 2, then 1 and 3
        return weight(group, panel * multiplier.columns + word * 2 + byte, part * length + quad * 4 + k)

    if multiplier.run == 2:
        packed = compute((*outer, length // 4, 2, multiplier.columns // 2, 2, 2), in_words)
    else:
        packed = compute((*outer, length // multiplier.run, multiplier.columns, multiplier.run), in_runs)
    packed.name = windows.node.w.name or "weights"
    return laid_out(packed)


def _plan_product(node: Contraction, multiplier: _Multiplier) -> None:
    windows = _Windows(node)
    operands = windows.input(), _packed(windows, multiplier)
    width = min(MOST_SUMS // multiplier.rows, int(as_expr(round_up(windows.features, multiplier.columns)).hi))
    tiling = Tiling(Tile(multiplier.rows, width // multiplier.columns, multiplier.columns))
    add_node(_Gathered(node.out, operands, windows.product(), windows.grid, tiling, windows, multiplier))


@dataclass(eq=False)
class _Gathered(TiledPlan):
    """Copies the windows of a tile's rows as int16, and multiplies them by each panel."""

    windows: _Windows
    multiplier: _Multiplier

    def footprint(self) -> Load | None:
        return self.windows.footprint(self.operands[0])

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        (_, weights), windows, multiplier, (group,) = self.operands, self.windows, self.multiplier, rows.outer
        parts, length = in_parts(self.product, windows.depth, multiplier.depth_step)
        depth = parts * length
        patches = n.tensor(INT16, (multiplier.rows * depth,), "windows")
        sums = n.tensor(INT32, (self.width, multiplier.rows), "sums")
        gather = _gatherer(multiplier, windows)
        if gather == "emx_gather_dsp" and windows.is_staged:
            self._gather_staged(n, rows, patches, depth)
        else:
            self._gather(n, rows, patches, depth, gather)

        def compute_panel(panel: Expr) -> None:
            count = minimum(windows.features - panel * self.width, self.width)

            def add_up(part: Expr) -> None:
                start = weights.address(
                    (group, part, panel * (self.width // multiplier.columns), *[0] * (weights.rank - 3))
                )
                addresses = sums.address(), patches.address(part * length * multiplier.rows), start
                n.call(multiplier.helper, *addresses, labelled={"depth": length, "channels": count}, writes=[sums])

            totals = summed_parts(n, self.product, sums, parts, add_up, count)
            with n.loop(count, "channel") as channel, n.loop(multiplier.rows, "r") as r:
                index = self.grid.place(rows.outer, rows[r], panel * self.width + channel)
                store_saturated(n, self.product, totals[channel, r], index)

        return compute_panel

    def _gather(self, n: NestBuilder, rows: Rows, patches: Tensor, depth: int, gather: str) -> None:
        x, windows, multiplier, (group,) = self.operands[0], self.windows, self.multiplier, rows.outer
        taps = n.tensor(INT32, (windows.taps,), "taps")
        if depth > windows.depth:
            whole = windows.depth - windows.depth % multiplier.depth_step
            with n.loop(multiplier.rows * depth, "tail", start=multiplier.rows * whole) as tail:
                n.store(patches, tail, 0)
        shape = {"tap_count": windows.taps, "channels": windows.channels, **windows.centring(), "rows": multiplier.rows}
        shape |= {"run": multiplier.run} if gather in ("emx_gather_runs", "emx_gather_wide") else {}
        with n.loop(multiplier.rows, "r") as r:
            windows.find_taps(n, taps, self.grid.place(rows.outer, rows[r], 0), rows.region)
            addresses = patches.address(r * multiplier.run), windows.start_of(x, rows, group * windows.channels)
            n.call(gather, *addresses, taps.address(), labelled=shape, writes=[patches])

    def _gather_staged(self, n: NestBuilder, rows: Rows, patches: Tensor, depth: int) -> None:
        x, windows, multiplier, (group,) = self.operands[0], self.windows, self.multiplier, rows.outer
        staged, zero = n.tensor(x.dtype, (depth,), "bytes"), self.product.x_zero
        with n.loop(depth, "tail", start=windows.depth) as tail:
            n.store(staged, tail, zero)

        def copy_run(at: Expr, source: Expr, length: Extent) -> None:
            n.call("emx_copy_bytes", staged.address(at), source, length, writes=[staged])

        with n.loop(multiplier.rows, "r", unroll=Unroll.NEVER) as r:
            windows.copy(n, x, self.grid.place(rows.outer, rows[r], 0), group, copy_run, lambda: n.fill(staged, zero))
            shape = {"count": depth, **windows.centring(), "rows": multiplier.rows}
            n.call("emx_widen_dsp", patches.address(r * 2), staged.address(), labelled=shape, writes=[patches])


def _plan_depthwise(node: Contraction) -> None:
    windows, lanes = _Windows(node), _DEPTHWISE_LANES
    x, channels = windows.input(), windows.grid.groups
    helper = "emx_depthwise_wide" if windows.is_wide else "emx_depthwise"
    shape = (channels // lanes, windows.taps, lanes)
    weights = laid_out(compute(shape, lambda part, tap, lane: windows.weight(part * lanes + lane, tap, 0)))
    weights.name = node.w.name or "weights"
    grid = Grid(node.out.shape, joined=windows.order[-2:-1], leading=windows.order[:-2])
    tiling = Tiling(Tile(1, min(MOST_SUMS, channels) // lanes, lanes))
    add_node(_Depthwise(node.out, (x, weights), windows.product(), grid, tiling, windows, helper))


@dataclass(eq=False)
class _Depthwise(TiledPlan):
    """A depthwise convolution that computes one pixel at a time, straight from the input."""

    windows: _Windows
    helper: str

    def footprint(self) -> Load | None:
        return self.windows.footprint(self.operands[0])

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        (x, weights), windows = self.operands, self.windows
        taps, sums = n.tensor(INT32, (windows.taps,), "taps"), n.tensor(INT32, (self.width,), "sums")
        windows.find_taps(n, taps, self.grid.place(rows.outer, rows[0], 0), rows.region)

        def compute_panel(panel: Expr) -> None:
            first = panel * self.width
            count = minimum(self.grid.columns - first, self.width)
            start = weights.address((first // self.tile.lanes, 0, 0))
            rest = {"tap_count": windows.taps, "channels": count, **windows.centring(), "weights": start}
            source = windows.start_of(x, rows, first)
            n.call(self.helper, sums.address(), source, taps.address(), labelled=rest, writes=[sums])
            with n.loop(count, "channel") as channel:
                store_saturated(n, self.product, sums[channel], self.grid.place(rows.outer, rows[0], first + channel))

        return compute_panel


def _declare(feature: Feature, boost: int, *multipliers: _Multiplier, only_wide: bool = False) -> None:
    """Several rows come before one, and then the first that pads the weights little."""

    def accepts(multiplier: _Multiplier, node: Contraction, _: Target) -> bool:
        if not has_integer_windows(node) or (only_wide and node.x.dtype is not INT16):
            return False
        if multiplier.rows == 1:
            return pads_little(Windows(node).features, multiplier.columns)
        return as_expr(Windows(node).grid.rows[-1]).lo >= multiplier.rows

    def build(multiplier: _Multiplier, node: Contraction, _: Target) -> None:
        _plan_product(node, multiplier)

    for position, multiplier in enumerate(multipliers):
        name = f"{feature}_{'int16' if only_wide else 'int8'}_{multiplier.rows}x{multiplier.columns}"
        rank, features = 10 + boost if multiplier.rows > 1 else 3 * boost - position, frozenset({Feature.MCU, feature})
        rules = partial(accepts, multiplier), partial(build, multiplier)
        register(Kernel(name, (INT32, INT64), *rules, features, Tier.TUNED, rank, is_reproducible=True))


def _is_depthwise(node: Contraction, _: Target) -> bool:
    return (
        has_integer_windows(node) and Windows(node).is_depthwise and Windows(node).grid.groups % _DEPTHWISE_LANES == 0
    )


def _multiplier(name: str, rows: int, columns: int, run: int = 1) -> _Multiplier:
    return _Multiplier(f"emx_multiply_{name}{rows}x{columns}", rows, columns, run)


_declare(Feature.MCU, 0, *(_multiplier("", *tile) for tile in ((4, 2), (1, 4), (1, 1))))
_declare(Feature.RISCV, 1, _multiplier("", 4, 4))
_declare(Feature.THUMB1, 1, _multiplier("", 2, 2))
_declare(Feature.DSP, 1, *(_multiplier("dsp_", *tile, run=2) for tile in ((4, 2), (1, 8), (1, 2))))
_declare(Feature.HELIUM, 2, *(_multiplier("helium_", *tile, run=8) for tile in ((4, 1), (1, 4))), only_wide=True)
_DEPTHWISE = _is_depthwise, lambda node, _: _plan_depthwise(node), frozenset({Feature.MCU})
register(Kernel("mcu_int8_depthwise", (INT32,), *_DEPTHWISE, Tier.TUNED, 20, is_reproducible=True))
