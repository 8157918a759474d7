"""Kernels of int8 weights for microcontrollers, where RAM and flash are as scarce as time.

Activations are channels-last. A layer's own function holds only its geometry and its epilogue: the inner loops are
the helpers of codegen/c/mcu*.c, which all layers share. Nothing larger than a few windows of the input is copied.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from emx_cgen.ir.build import add_node, compute, copied, laid_out
from emx_cgen.ir.contraction import Contraction, Convolution, MatMul
from emx_cgen.ir.dtypes import INT8, INT16, INT32, INT64, UINT8
from emx_cgen.ir.expr import Expr, Extent, Helper, Index, Scalar, Shape, as_expr, const, loop_index
from emx_cgen.ir.index import ceil_div, product, ravel, round_up, unravel
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.operations import Op
from emx_cgen.ir.plans import Region
from emx_cgen.ir.rewrite import rewrite
from emx_cgen.ir.scalar import all_of, cast, clamp, guard, minimum, select, within
from emx_cgen.ir.tensor import Load, Tensor
from emx_cgen.kernels.integer_sums import has_safe_sums, in_parts, summed_parts
from emx_cgen.kernels.operands import footprint_in, window_position
from emx_cgen.kernels.products import without_zero_point
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.tiles import Tile, Tiling
from emx_cgen.kernels.tiling import Grid, Rows, TiledPlan
from emx_cgen.targets import Target
from emx_cgen.targets.presets import Feature

_MOST_SUMS = 64  # held at once, between the inner loops and the epilogue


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


class _Windows:
    """A contraction as windows over a channels-last input. A matrix product has one tap, and a pixel for each row."""

    def __init__(self, node: Contraction) -> None:
        self.node, self.is_convolution = node, isinstance(node, Convolution)
        if isinstance(node, Convolution):
            self.kernel: Shape = node.w.shape[2:]
            self.order = node.channels_last
            self.grid = Grid(node.out.shape, joined=self.order[1:-1], leading=(0,), groups=node.groups)
        else:
            self.kernel, self.order = (), tuple(range(node.x.rank))
            self.grid = Grid(node.out.shape, joined=self.order[:-1])
        self.features = int(as_expr(self.grid.columns).hi)
        self.channels = int(as_expr(node.depth[-1]).hi)  # both this and `features` count one group
        self.taps = int(as_expr(product(self.kernel)).hi)
        self.is_wide = node.x.dtype is INT16  # less the zero point it may not fit a window, so it is taken as it is

    def input(self) -> Tensor:
        x, out = self.node.x, self.node.out
        out.order = out.order or self.order
        return laid_out(copied(x), self.order)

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

    def footprint(self, x: Tensor) -> Load | None:
        """Returns the input that each row reads, or None if a window lies wholly in the padding and so does not hold
        the first pixel.
        """
        node = self.node
        if not isinstance(node, Convolution):
            return footprint_in(x, node)
        pixel = window_position(node, node.axes[2:], [loop_index("tap", taps) for taps in self.kernel])
        for taps, stride, dilation, pad, count, extent in zip(
            self.kernel, node.strides, node.dilations, node.pads, node.out.shape[2:], node.x.shape[2:]
        ):
            if as_expr((taps - 1) * dilation - pad).lo < 0 or as_expr((count - 1) * stride - pad - extent).hi >= 0:
                return None
        return x.element((node.axes[0], loop_index("c", x.shape[1]), *(p - pad for p, pad in zip(pixel, node.pads))))

    def centring(self) -> dict[str, Scalar]:
        """The helpers read bytes as unsigned: x - x_zero is (byte ^ flip) - zero."""
        if self.is_wide:
            return {"padding": cast(self.node.x_zero, INT16)}
        flip = 128 if self.node.x.dtype is INT8 else 0
        return {"flip": const(flip, INT32), "zero": self.node.x_zero + flip}

    def weight(self, feature: Expr, tap: Expr, channel: Extent) -> Expr:
        w = self.node.w
        return w[(feature, channel, *unravel(tap, self.kernel))] if self.is_convolution else w[channel, feature]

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


def _finish(n: NestBuilder, node: Contraction, total: Expr, index: Index) -> None:
    n.store(node.out, index, rewrite(node.finish(total, index), _saturation))


def _saturation(expr: Expr) -> Expr | None:
    """Turns a clamp to a narrow type into a helper that is one instruction, which C compilers rarely find."""
    if expr.op is Op.MIN and expr.dtype is INT32 and expr.args[0].op is Op.MAX:
        (value, lo), hi = expr.args[0].args, expr.args[1]
        for dtype in (INT8, UINT8, INT16):
            if lo == dtype.limits[0] and hi == dtype.limits[1]:
                return Helper.of(f"emx_saturate_{dtype}", (value,), INT32, dtype.limits)
    return None


def _accepts(node: Contraction) -> bool:
    shared_weights = isinstance(node, Convolution) or (isinstance(node, MatMul) and node.w.rank == 2)
    return shared_weights and node.x.dtype.holds(node.x_zero.lo, node.x_zero.hi) and has_safe_sums(node)


def _gatherer(multiplier: _Multiplier, windows: _Windows) -> str:
    if windows.is_wide:
        return "emx_gather_wide"
    if multiplier.run > 1 and windows.channels % multiplier.depth_step == 0:
        return "emx_gather_dsp" if multiplier.run == 2 else "emx_gather_helium"
    return "emx_gather" if multiplier.run == 1 else "emx_gather_runs"


def _packed(windows: _Windows, multiplier: _Multiplier) -> Tensor:
    depth, features, channels = windows.taps * windows.channels, windows.features, windows.channels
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
    width = min(_MOST_SUMS // multiplier.rows, int(as_expr(round_up(windows.features, multiplier.columns)).hi))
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
        (x, weights), windows, multiplier, (group,) = self.operands, self.windows, self.multiplier, rows.outer
        real_depth = windows.taps * windows.channels
        parts, length = in_parts(self.product, real_depth, multiplier.depth_step)
        depth = parts * length
        taps, patches = n.tensor(INT32, (windows.taps,), "taps"), n.tensor(INT16, (multiplier.rows * depth,), "windows")
        sums = n.tensor(INT32, (self.width, multiplier.rows), "sums")
        if depth > real_depth:
            whole = real_depth - real_depth % multiplier.depth_step
            with n.loop(multiplier.rows * depth, "tail", start=multiplier.rows * whole) as tail:
                n.store(patches, tail, 0)
        gather = _gatherer(multiplier, windows)
        shape = {"tap_count": windows.taps, "channels": windows.channels, **windows.centring(), "rows": multiplier.rows}
        shape |= {"run": multiplier.run} if gather in ("emx_gather_runs", "emx_gather_wide") else {}
        with n.loop(multiplier.rows, "r") as r:
            windows.find_taps(n, taps, self.grid.place(rows.outer, rows[r], 0), rows.region)
            addresses = patches.address(r * multiplier.run), windows.start_of(x, rows, group * windows.channels)
            n.call(gather, *addresses, taps.address(), labelled=shape, writes=[patches])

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
                _finish(n, self.product, totals[channel, r], index)

        return compute_panel


def _plan_depthwise(node: Contraction, helper: str, lanes: int) -> None:
    windows = _Windows(node)
    x, channels = windows.input(), windows.grid.groups
    helper, lanes = ("emx_depthwise_wide", 4) if windows.is_wide else (helper, lanes)
    shape = (channels // lanes, windows.taps, lanes)
    weights = laid_out(compute(shape, lambda part, tap, lane: windows.weight(part * lanes + lane, tap, 0)))
    weights.name = node.w.name or "weights"
    grid = Grid(node.out.shape, joined=windows.order[-2:-1], leading=windows.order[:-2])
    tiling = Tiling(Tile(1, min(_MOST_SUMS, channels) // lanes, lanes))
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
                _finish(n, self.product, sums[channel], self.grid.place(rows.outer, rows[0], first + channel))

        return compute_panel


def _declare(
    feature: Feature, boost: int, multipliers: tuple[_Multiplier, ...], depthwise: str = "", lanes: int = 1
) -> None:
    def declare(suffix: str, rank: int, multiplier: _Multiplier | None) -> None:
        def accepts(node: Contraction, _: Target) -> bool:
            if not _accepts(node):
                return False
            windows = _Windows(node)
            if multiplier is None:
                is_depthwise = windows.is_convolution and windows.features == windows.channels == 1
                return is_depthwise and windows.grid.groups % lanes == 0
            return multiplier.rows == 1 or as_expr(windows.grid.rows[-1]).lo >= multiplier.rows

        def build(node: Contraction, _: Target) -> None:
            _plan_product(node, multiplier) if multiplier else _plan_depthwise(node, depthwise, lanes)

        features = frozenset({Feature.MCU, feature})
        name = f"{feature}_int8_{suffix}"
        sums = (INT32, INT64) if multiplier else (INT32,)
        register(Kernel(name, sums, accepts, build, features, Tier.TUNED, 10 * rank + boost, is_reproducible=True))

    for multiplier in multipliers:
        declare(f"{multiplier.rows}x{multiplier.columns}", int(multiplier.rows > 1), multiplier)
    if depthwise:
        declare("depthwise", 2, None)


_declare(
    Feature.MCU, 0, (_Multiplier("emx_multiply_4x2", 4, 2), _Multiplier("emx_multiply_1x4", 1, 4)), "emx_depthwise", 4
)
_declare(Feature.RISCV, 1, (_Multiplier("emx_multiply_4x4", 4, 4),))
_declare(Feature.THUMB1, 1, (_Multiplier("emx_multiply_2x2", 2, 2),))
_DSP_MULTIPLIERS = _Multiplier("emx_multiply_dsp_4x2", 4, 2, run=2), _Multiplier("emx_multiply_dsp_1x8", 1, 8, run=2)
_declare(Feature.DSP, 1, _DSP_MULTIPLIERS, "emx_depthwise_dsp", 4)
_HELIUM_MULTIPLIERS = (
    _Multiplier("emx_multiply_helium_4x1", 4, 1, run=8),
    _Multiplier("emx_multiply_helium_1x4", 1, 4, run=8),
)
_declare(Feature.HELIUM, 2, _HELIUM_MULTIPLIERS, "emx_depthwise_helium", 8)
