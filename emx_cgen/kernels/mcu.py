"""8-bit kernels for microcontrollers, where RAM and flash are as scarce as time.

Activations are channels-last. A layer's own function holds only its geometry and its epilogue: the inner loops are
the helpers of codegen/c/mcu*.c, which all layers share. Nothing larger than a few windows of the input is copied.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from emx_cgen.ir.build import compute, copied, laid_out
from emx_cgen.ir.contraction import Contraction, Convolution, MatMul
from emx_cgen.ir.dtypes import INT8, INT16, INT32, UINT8
from emx_cgen.ir.expr import Expr, Extent, Index, Shape, as_expr, const, make
from emx_cgen.ir.index import ceil_div, product, ravel, round_up, unravel
from emx_cgen.ir.nest import NestBuilder, nest
from emx_cgen.ir.rewrite import rewrite
from emx_cgen.ir.scalar import all_of, guard, minimum, select, within
from emx_cgen.ir.tensor import Tensor
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.targets import Target

_MOST_SUMS = 64  # held at once, between the inner loops and the epilogue
_MOST_DEPTH = 2**16  # past it a sum could overflow


@dataclass(frozen=True)
class _Tile:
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


class _Windows:
    """A contraction as windows over a channels-last input. A matrix product has one tap, and a pixel for each row."""

    def __init__(self, node: Contraction) -> None:
        self.node = node
        if isinstance(node, Convolution):
            self.groups, self.batch, self.place = node.groups, node.out.shape[:1], node.out.shape[2:]
            self.kernel: Shape = node.w.shape[2:]
            self.order = node.channels_last
        else:
            self.groups, self.batch, self.place, self.kernel = 1, (), node.out.shape[:-1], ()
            self.order = tuple(range(node.x.rank))
        self.features = int(as_expr(node.out.shape[node.channel_axis]).hi) // self.groups
        self.channels = int(as_expr(node.depth[-1]).hi)  # of one group, as `features` is
        self.taps = int(as_expr(product(self.kernel)).hi)
        self.pixels = product(self.place)

    def input(self) -> Tensor:
        x, out = self.node.x, self.node.out
        out.order = out.order or self.order
        return laid_out(copied(x), self.order)

    def start_of(self, x: Tensor, batch: Index, channel: Extent) -> Expr:
        return x.address((*batch, channel, *[0] * len(self.kernel)) if batch else None)

    def centring(self) -> tuple[Expr, Expr]:
        """The helpers read bytes as unsigned: x - x_zero is (byte ^ flip) - zero."""
        flip = 128 if self.node.x.dtype is INT8 else 0
        return const(flip, INT32), self.node.x_zero + flip

    def weight(self, feature: Expr, tap: Expr, channel: Extent) -> Expr:
        w = self.node.w
        return w[(feature, channel, *unravel(tap, self.kernel))] if self.batch else w[channel, feature]

    def find_taps(self, n: NestBuilder, taps: Tensor, place: Index) -> None:
        """Stores where each tap of a window starts in the input, or -1 for padding."""
        node = self.node
        if not isinstance(node, Convolution):
            n.store(taps, 0, ravel(place, self.place) * self.channels)
            return
        corner = [n.let(p * stride - pad, "corner") for p, stride, pad in zip(place, node.strides, node.pads)]
        with n.loops(self.kernel, "tap") as tap:
            source = [first + t * dilation for first, t, dilation in zip(corner, tap, node.dilations)]
            offset = ravel(source, node.x.shape[2:]) * node.x.shape[1]
            n.store(taps, ravel(tap, self.kernel), select(all_of(map(within, source, node.x.shape[2:])), offset, -1))

    def finish(self, n: NestBuilder, total: Expr, batch: Index, feature: Expr, place: Index) -> None:
        index = (*batch, feature, *place) if self.batch else (*place, feature)
        n.store(self.node.out, index, rewrite(self.node.finish(total, index), _saturation))


def _saturation(expr: Expr) -> Expr | None:
    """Compilers rarely find the one instruction that clamps to a byte."""
    if expr.op == "min" and expr.dtype is INT32 and expr.args[0].op == "max":
        (value, lo), hi = expr.args[0].args, expr.args[1]
        for dtype in (INT8, UINT8):
            if lo == dtype.limits[0] and hi == dtype.limits[1]:
                return make("helper", (value,), INT32, f"emx_saturate_{dtype}", dtype.limits)
    return None


def _accepts(node: Contraction) -> bool:
    shared_weights = isinstance(node, Convolution) or (isinstance(node, MatMul) and node.w.rank == 2)
    types = node.x.dtype in (INT8, UINT8) and node.w.dtype is INT8
    centred = node.x.dtype.holds(node.x_zero.lo, node.x_zero.hi)
    return shared_weights and types and centred and node.w.is_static and as_expr(product(node.depth)).hi < _MOST_DEPTH


def _gatherer(tile: _Tile, channels: int) -> str:
    if tile.run > 1 and channels % tile.depth_step == 0:
        return "emx_gather_dsp" if tile.run == 2 else "emx_gather_helium"
    return "emx_gather" if tile.run == 1 else "emx_gather_runs"


def _packed(windows: _Windows, tile: _Tile) -> Tensor:
    depth, features, channels = windows.taps * windows.channels, windows.features, windows.channels
    by_words = _gatherer(tile, channels) == "emx_gather_dsp"
    panels, quads = ceil_div(features, tile.columns), ceil_div(depth, tile.depth_step)

    def weight(group: Expr, column: Expr, k: Expr) -> Expr:
        value = windows.weight(group * features + column, k // channels, k % channels)
        return guard((column < features) & (k < depth), value, 0)

    def in_runs(group: Expr, panel: Expr, step: Expr, column: Expr, k: Expr) -> Expr:
        return weight(group, panel * tile.columns + column, step * tile.run + k)

    def in_words(group: Expr, panel: Expr, quad: Expr, pair: Expr, word: Expr, half: Expr, byte: Expr) -> Expr:
        k = half * 2 + pair if by_words else pair * 2 + half  # widening a word gives bytes 0 and 2, then 1 and 3
        return weight(group, panel * tile.columns + word * 2 + byte, quad * 4 + k)

    if tile.run == 2:
        packed = compute((windows.groups, panels, quads, 2, tile.columns // 2, 2, 2), in_words)
    else:
        packed = compute((windows.groups, panels, quads * tile.depth_step // tile.run, tile.columns, tile.run), in_runs)
    packed.name = windows.node.w.name or "weights"
    return laid_out(packed)


def _build_product(node: Contraction, tile: _Tile) -> None:
    windows = _Windows(node)
    x, weights, rows, pixels = windows.input(), _packed(windows, tile), tile.rows, windows.pixels
    depth = round_up(windows.taps * windows.channels, tile.depth_step)
    block = min(_MOST_SUMS // rows, int(as_expr(round_up(windows.features, tile.columns)).hi))
    gather = _gatherer(tile, windows.channels)
    layout: tuple[int, ...] = (rows, tile.run) if gather == "emx_gather_runs" else (rows,)
    with nest() as n, n.loops(windows.batch, "image") as batch, n.loop(pixels, "next", step=rows) as following:
        taps, patches = n.tensor(INT32, (windows.taps,), "taps"), n.tensor(INT16, (rows * depth,), "windows")
        sums = n.tensor(INT32, (block, rows), "sums")
        if depth > windows.taps * windows.channels:
            with n.loop(rows * depth, "tail", start=rows * (depth - tile.depth_step)) as tail:
                n.store(patches, tail, 0)
        # The last tile moves back to be a whole one.
        first = following if rows == 1 else n.let(minimum(following, pixels - rows), "first")
        with n.loop(windows.groups, "group") as group:
            with n.loop(rows, "row") as row:
                windows.find_taps(n, taps, unravel(first + row, windows.place))
                source = windows.start_of(x, batch, group * windows.channels)
                arguments = source, taps.address(), windows.taps, windows.channels, *windows.centring()
                n.call(gather, patches.address(row * tile.run), *arguments, *layout, writes=[patches])
            with n.loop(ceil_div(windows.features, block), "block") as b:
                count = minimum(windows.features - b * block, block)
                panel = weights.address((group, b * (block // tile.columns), *[0] * (weights.rank - 2)))
                n.call(tile.helper, sums.address(), patches.address(), panel, depth, count, writes=[sums])
                with n.loop(count, "channel") as channel, n.loop(rows, "row") as row:
                    feature = group * windows.features + b * block + channel
                    windows.finish(n, sums[channel, row], batch, feature, unravel(first + row, windows.place))


def _build_depthwise(node: Contraction, helper: str, lanes: int) -> None:
    windows = _Windows(node)
    x, channels = windows.input(), windows.groups
    shape = (channels // lanes, windows.taps, lanes)
    weights = laid_out(compute(shape, lambda part, tap, lane: windows.weight(part * lanes + lane, tap, 0)))
    weights.name = node.w.name or "weights"
    block = min(_MOST_SUMS, channels)
    with nest() as n, n.loops(windows.batch, "image") as batch, n.loops(windows.place, "place") as place:
        taps, sums = n.tensor(INT32, (windows.taps,), "taps"), n.tensor(INT32, (block,), "sums")
        windows.find_taps(n, taps, place)
        with n.loop(math.ceil(channels / block), "block") as b:
            count = minimum(channels - b * block, block)
            source, panel = windows.start_of(x, batch, b * block), weights.address((b * (block // lanes), 0, 0))
            arguments = source, taps.address(), windows.taps, count, *windows.centring(), panel
            n.call(helper, sums.address(), *arguments, writes=[sums])
            with n.loop(count, "channel") as channel:
                windows.finish(n, sums[channel], batch, b * block + channel, place)


def _declare(feature: str, boost: int, tiles: tuple[_Tile, ...], depthwise: str = "", lanes: int = 1) -> None:
    def declare(suffix: str, rank: int, tile: _Tile | None) -> None:
        def accepts(node: Contraction, _: Target) -> bool:
            if not _accepts(node):
                return False
            windows = _Windows(node)
            if tile is None:
                return windows.features == windows.channels == 1 and windows.groups % lanes == 0
            return tile.rows == 1 or as_expr(windows.pixels).lo >= tile.rows

        def build(node: Contraction, _: Target) -> None:
            _build_product(node, tile) if tile else _build_depthwise(node, depthwise, lanes)

        features = frozenset({"mcu", feature})
        register(Kernel(f"{feature}_int8_{suffix}", (INT32,), accepts, build, features, Tier.TUNED, 10 * rank + boost))

    for tile in tiles:
        declare(f"{tile.rows}x{tile.columns}", int(tile.rows > 1), tile)
    if depthwise:
        declare("depthwise", 2, None)


_declare("mcu", 0, (_Tile("emx_multiply_4x2", 4, 2), _Tile("emx_multiply_1x4", 1, 4)), "emx_depthwise", 4)
_declare("riscv", 1, (_Tile("emx_multiply_4x4", 4, 4),))
_declare("thumb1", 1, (_Tile("emx_multiply_2x2", 2, 2),))
_DSP_TILES = _Tile("emx_multiply_dsp_4x2", 4, 2, run=2), _Tile("emx_multiply_dsp_1x8", 1, 8, run=2)
_declare("dsp", 1, _DSP_TILES, "emx_depthwise_dsp", 4)
_HELIUM_TILES = _Tile("emx_multiply_helium_4x1", 4, 1, run=8), _Tile("emx_multiply_helium_1x4", 1, 4, run=8)
_declare("helium", 2, _HELIUM_TILES, "emx_depthwise_helium", 8)
