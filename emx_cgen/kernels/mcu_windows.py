"""A contraction as windows over a channels-last input, which is how the kernels for microcontrollers see it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from emx_cgen.ir.build import copied, laid_out
from emx_cgen.ir.contraction import Contraction, Convolution, MatMul
from emx_cgen.ir.dtypes import INT8, INT16, INT32, UINT8
from emx_cgen.ir.expr import Expr, Extent, Helper, Index, Shape, as_expr, const, loop_index
from emx_cgen.ir.index import product, ravel, unravel
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import rewrite
from emx_cgen.ir.scalar import all_of, maximum, minimum
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.tensor import Load, Tensor
from emx_cgen.kernels.integer_sums import has_safe_sums
from emx_cgen.kernels.operands import footprint_in, window_position
from emx_cgen.kernels.tiling import Grid

MOST_SUMS = 64  # held at once, between the inner loops and the epilogue
_MOST_UNROLLED_RUNS = 5


class Taps(NamedTuple):
    """Along one axis, the taps of a window from `first` up to `stop` lie inside the input."""

    corner: Expr  # where tap 0 is
    dilation: int
    first: Expr
    stop: Expr

    @property
    def length(self) -> Expr:
        return maximum(self.stop - self.first, 0)

    def source(self, tap: Extent) -> Expr:
        return self.corner + tap * self.dilation


class Windows:
    """A matrix product has one tap, and a pixel for each row."""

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
        self.depth = self.taps * self.channels

    @property
    def is_depthwise(self) -> bool:
        return self.is_convolution and self.features == self.channels == 1

    @property
    def joins_taps(self) -> bool:
        """Whether the taps along the last axis lie next to each other in the input."""
        return isinstance(self.node, Convolution) and self.node.groups == self.node.dilations[-1] == 1

    def _corners(self) -> list[tuple[Expr, Expr, Extent]]:
        """For each axis, the last tap of the first window, the first tap of the last window, and the extent."""
        node = self.node
        if not isinstance(node, Convolution):
            return []
        geometry = zip(self.kernel, node.strides, node.dilations, node.pads, node.out.shape[2:], node.x.shape[2:])
        return [
            (as_expr((taps - 1) * dilation - pad), as_expr((count - 1) * stride - pad), extent)
            for taps, stride, dilation, pad, count, extent in geometry
        ]

    @property
    def is_one_run(self) -> bool:
        """Whether each window is one run of the input, and so needs no copy."""
        if not isinstance(node := self.node, Convolution):
            return True
        is_inside = all((end + start - extent).hi < 0 for end, start, extent in self._corners())
        is_joined = self.taps == (self.kernel[-1] if self.joins_taps else 1)
        return is_joined and is_inside and all(pad == 0 for pad in node.pads)

    def input(self) -> Tensor:
        x, out = self.node.x, self.node.out
        out.order = out.order or self.order
        return laid_out(copied(x), self.order)

    def footprint(self, x: Tensor) -> Load | None:
        """Returns the input that each row reads, or None if a window lies wholly in the padding."""
        node = self.node
        if not isinstance(node, Convolution):
            return footprint_in(x, node)
        if any(end.lo < 0 or (start - extent).hi >= 0 for end, start, extent in self._corners()):
            return None
        pixel = window_position(node, node.axes[2:], [loop_index("tap", taps) for taps in self.kernel])
        return x.element((node.axes[0], loop_index("c", x.shape[1]), *(p - pad for p, pad in zip(pixel, node.pads))))

    def weight(self, feature: Expr, tap: Extent, channel: Extent) -> Expr:
        w = self.node.w
        return w[(feature, channel, *unravel(tap, self.kernel))] if self.is_convolution else w[channel, feature]

    def start(self, x: Tensor, place: Index, group: Expr) -> Expr:
        """The address of a window that is one run. `place` is in the result."""
        if not isinstance(node := self.node, Convolution):
            return x.address((*place[:-1], 0))
        return x.address((place[0], group * self.channels, *(p * step for p, step in zip(place[2:], node.strides))))

    def taps_inside(self, n: NestBuilder, place: Index) -> list[Taps]:
        node, found = self.node, []
        assert isinstance(node, Convolution)
        geometry = zip(place[2:], self.kernel, node.strides, node.dilations, node.pads, node.x.shape[2:])
        for position, taps, stride, dilation, pad, extent in geometry:
            corner = n.let(position * stride - pad, "corner")
            first, stop = ((maximum(room, 0) + dilation - 1) // dilation for room in (-corner, extent - corner))
            found.append(Taps(corner, dilation, first, minimum(stop, taps)))
        return found

    def copy(
        self,
        n: NestBuilder,
        x: Tensor,
        place: Index,
        group: Expr,
        copy_run: Callable[[Expr, Expr, Extent], object],
        pad: Callable[[], object],
    ) -> None:
        """Copies a window in runs, each given by its start in the window, its address and its length.

        A window that reaches past the input is filled by `pad` first.
        """
        if self.is_one_run:
            copy_run(const(0), self.start(x, place, group), self.depth)
            return

        def copy_taps(axes: Sequence[Taps], unroll: Unroll | None) -> None:
            with ExitStack() as loops:
                looped, last = axes[: len(axes) - self.joins_taps], axes[-1]
                tap = [loops.enter_context(n.loop(axis.stop, "tap", axis.first, unroll=unroll)) for axis in looped]
                length = self.channels * (last.length if self.joins_taps else 1)
                tap += [last.first] * self.joins_taps
                source = x.address((place[0], group * self.channels, *map(Taps.source, axes, tap)))
                with n.when(as_expr(length) > 0):
                    copy_run(as_expr(ravel(tap, self.kernel)) * self.channels, source, length)

        axes = self.taps_inside(n, place)
        whole = [axis._replace(first=const(0), stop=as_expr(taps)) for axis, taps in zip(axes, self.kernel)]
        inside = ((a.corner >= 0) & (a.source(a.stop - 1) < extent) for a, extent in zip(whole, x.shape[2:]))
        runs = as_expr(self.taps // (self.kernel[-1] if self.joins_taps else 1))
        with n.when(all_of(inside)):
            copy_taps(whole, Unroll.FULLY if runs.hi <= _MOST_UNROLLED_RUNS else None)
        with n.otherwise():
            pad()
            copy_taps(axes, Unroll.NEVER)


def has_shared_weights(node: Contraction) -> bool:
    return node.w.is_static and (isinstance(node, Convolution) or (isinstance(node, MatMul) and node.w.rank == 2))


def has_integer_windows(node: Contraction) -> bool:
    return has_shared_weights(node) and node.x.dtype.holds(node.x_zero.lo, node.x_zero.hi) and has_safe_sums(node)


def pads_little(features: int, columns: int) -> bool:
    """Whether whole blocks of so many columns add at most a third to the weights."""
    return 3 * (-features % columns) <= features


def store_saturated(n: NestBuilder, node: Contraction, total: Expr, index: Index) -> None:
    n.store(node.out, index, rewrite(node.finish(total, index), _saturation))


def _saturation(expr: Expr) -> Expr | None:
    """Turns a clamp to a narrow type into a helper that is one instruction, which C compilers rarely find."""
    if expr.op is Op.MIN and expr.dtype is INT32 and expr.args[0].op is Op.MAX:
        (value, lo), hi = expr.args[0].args, expr.args[1]
        for dtype in (INT8, UINT8, INT16):
            if lo == dtype.limits[0] and hi == dtype.limits[1]:
                return Helper.of(f"emx_saturate_{dtype}", (value,), INT32, dtype.limits)
    return None
