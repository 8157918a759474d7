"""Products on the vectors of microcontrollers: Arm's Helium, and RISC-V's vector extension.

A shared helper in codegen/c/ multiplies a few windows by a panel of channels, and leaves the sums in memory. A window
is copied only where it is not one run of the input. `loops/strips.py` puts the epilogue into vectors.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from emx_cgen.ir.build import add_node, compute, laid_out
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8, DType
from emx_cgen.ir.expr import Expr, Extent, Index, as_expr
from emx_cgen.ir.index import ceil_div
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.operations import Op
from emx_cgen.ir.scalar import cast, guard, minimum, reduce_over, select
from emx_cgen.ir.sums import BLOCK, end_block, is_long
from emx_cgen.ir.tensor import Load, Tensor
from emx_cgen.kernels.mcu_windows import MOST_SUMS, Windows, has_integer_windows, has_shared_weights, pads_little
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.tiles import Tile, Tiling
from emx_cgen.kernels.tiling import Rows, TiledPlan
from emx_cgen.targets import Target
from emx_cgen.targets.presets import Feature

_PITCH = 32  # sums from one row of a tile to the next, as the helpers have it
_VECTOR_BYTES = 16
_LEAST_FLOAT_WORK = 256  # multiplications; fewer take less code as plain loops


class _Layout(Enum):
    """How the weights of one group lie in memory. None pads the depth."""

    DOTS = auto()  # for each block of columns, [depth / 16][columns][16], and then [columns][depth % 16]
    BLOCKS = auto()  # [blocks][depth][columns]
    ROWS = auto()  # [depth][all columns]


@dataclass(frozen=True)
class _Multiplier:
    """A helper that multiplies `rows` windows by a panel of channels, whose number is padded to whole `columns`."""

    unit: Feature
    weights: DType
    rows: int
    columns: int
    layout: _Layout

    @property
    def name(self) -> str:
        return f"{self.unit}_{self.weights}_{self.rows}x{'n' if self.unit is Feature.RVV else self.columns}"

    def accepts(self, node: Contraction, _: Target) -> bool:
        if node.w.dtype is not self.weights or not has_shared_weights(node):
            return False
        windows = Windows(node)
        if self.rows > 1 and as_expr(windows.grid.rows[-1]).hi < self.rows:
            return False
        if self.weights is INT8:
            return node.x.dtype.bits == 8 and has_integer_windows(node) and pads_little(windows.features, self.columns)
        is_readable = node.x.dtype is FLOAT32 or (node.x.dtype is FLOAT16 and self.unit is Feature.HELIUM)
        is_wide_enough = 4 * windows.features >= 3 * max(self.columns, 4)
        return is_readable and is_wide_enough and as_expr(node.multiplications).hi >= _LEAST_FLOAT_WORK

    def build(self, node: Contraction, _: Target) -> None:
        windows = Windows(node)
        padded = -(-windows.features // self.columns) * self.columns
        operands = [windows.input(), self._packed(windows, padded)]
        operands += [_starts(windows, padded)] if self.weights is INT8 else []
        width = min(MOST_SUMS if self.rows == 1 else _PITCH, padded)
        tiling = Tiling(Tile(self.rows, width // self.columns, self.columns))
        add_node(_Product(node.out, tuple(operands), node, windows.grid, tiling, windows, self))

    def _packed(self, windows: Windows, padded: int) -> Tensor:
        """Returns the weights as [group][block][position in the block]."""
        depth, columns = windows.depth, padded if self.layout is _Layout.ROWS else self.columns
        rest = depth % _VECTOR_BYTES

        def element(group: Expr, block: Expr, at: Expr) -> Expr:
            column, k = at % columns, at // columns
            if self.layout is _Layout.DOTS:
                run, late = at // _VECTOR_BYTES, at - (depth - rest) * columns
                column = select(late < 0, run % columns, late // max(rest, 1))
                k = select(late < 0, run // columns * _VECTOR_BYTES + at % _VECTOR_BYTES, late % max(rest, 1))
                k += select(late < 0, 0, depth - rest)
            return _weight(windows, group, block * columns + column, k)

        packed = compute((windows.grid.groups, padded // columns, depth * columns), element, self.weights)
        packed.name = windows.node.w.name or "weights"
        return laid_out(packed)


def _weight(windows: Windows, group: Expr, column: Expr, k: Expr) -> Expr:
    value = windows.weight(group * windows.features + column, k // windows.channels, k % windows.channels)
    return guard(column < windows.features, value, 0)


def _signed_zero(node: Contraction) -> Expr:
    """Unsigned codes are moved down by half their range as they are copied."""
    return node.x_zero - 128 if node.x.dtype is UINT8 else node.x_zero


def _starts(windows: Windows, padded: int) -> Tensor:
    """Each sum starts from what the zero point takes off it."""

    def total(group: Expr, column: Expr) -> Expr:
        return reduce_over(Op.ADD, [windows.depth], partial(_weight, windows, group, column), INT32)

    totals = compute((windows.grid.groups, padded), total)
    starts = compute(totals.shape, lambda *i: -totals[i] * _signed_zero(windows.node))
    starts.role, starts.name = "starts", f"{windows.node.w.name or 'weights'}_starts"
    return laid_out(starts)


@dataclass(eq=False)
class _Product(TiledPlan):
    windows: Windows
    multiplier: _Multiplier

    def footprint(self) -> Load | None:
        return self.windows.footprint(self.operands[0])

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        node, features, (group,) = self.product, self.windows.features, rows.outer
        sources = self._windows_of(n, rows)
        sums = n.tensor(node.accumulator, ((self.height - 1) * _PITCH + self.width,), "sums")

        def compute_panel(panel: Expr) -> None:
            # A count in fours shows that the epilogue leaves no channel over.
            unit, first = 4 if features % 4 == 0 else 1, panel * self.width
            count = minimum((features - first) // unit, self.width // unit) * unit
            totals = self._multiply(n, sums, sources, group, first, count)
            with n.loop(count, "channel", independent=True) as channel:
                for r in range(self.height):
                    index = self.grid.place(rows.outer, rows[r], first + channel)
                    n.store(node.out, index, node.finish(totals(r * _PITCH + channel), index))

        return compute_panel

    def _windows_of(self, n: NestBuilder, rows: Rows) -> list[tuple[Tensor, Index]]:
        """Returns the first element of each row's window."""
        x, windows, unit, (group,) = self.operands[0], self.windows, self.multiplier.unit, rows.outer
        dtype = INT8 if self.multiplier.weights is INT8 else FLOAT32
        if windows.is_one_run and x.dtype is dtype:
            places = (self.grid.place(rows.outer, rows[r], 0) for r in range(self.height))
            return [(x, windows.start(x, place, group).args) for place in places]
        copies, size = n.tensor(dtype, (self.height, windows.depth), "windows"), dtype.numpy.itemsize
        with n.loop(self.height, "r") as r:

            def copy_run(at: Expr, source: Expr, length: Extent) -> None:
                name, count = ("copy", length * size) if x.dtype is dtype else (f"copy_{x.dtype}", length)
                n.call(f"emx_{unit}_{name}", copies.address((r, at)), source, count, writes=[copies])

            def pad() -> None:
                byte = cast(_signed_zero(self.product), INT32)
                n.call(f"emx_{unit}_fill", copies.address((r, 0)), byte, windows.depth * size, writes=[copies])

            windows.copy(n, x, self.grid.place(rows.outer, rows[r], 0), group, copy_run, pad)
        return [(copies, (as_expr(r), as_expr(0))) for r in range(self.height)]

    def _multiply(
        self, n: NestBuilder, sums: Tensor, sources: list[tuple[Tensor, Index]], group: Expr, first: Expr, count: Expr
    ) -> Callable[[Expr], Expr]:
        """Returns the total at each position of `sums`."""
        (_, weights, *starts), multiplier, depth = self.operands, self.multiplier, self.windows.depth
        columns = int(as_expr(weights.shape[-1]).value) // depth

        def add_up(k: Extent, length: Extent) -> None:
            # The channels are innermost, so a step along their axis is a step along the window.
            axis = self.product.channel_axis if sources[0][0] is self.operands[0] else 1
            inputs = [x.address((*at[:axis], at[axis] + k, *at[axis + 1 :])) for x, at in sources]
            block, column = (0, first) if multiplier.layout is _Layout.ROWS else (first // columns, 0)
            inputs += [weights.address((group, block, k * columns + column))]
            inputs += [start.address((group, first)) for start in starts]
            shape = {"depth": length, "channels": count}
            if multiplier.layout is not _Layout.DOTS:
                shape["stride"] = columns if multiplier.layout is _Layout.ROWS else depth * columns
            n.call(f"emx_multiply_{multiplier.name}", sums.address(), *inputs, labelled=shape, writes=[sums])

        if not is_long(sums.dtype, [depth]):
            add_up(0, depth)
            return lambda at: sums[at]
        totals, lost = (n.fill(n.tensor(FLOAT32, sums.shape, name), 0.0) for name in ("totals", "lost"))
        with n.loop(ceil_div(depth, BLOCK), "part") as part:
            add_up(part * BLOCK, minimum(depth - part * BLOCK, BLOCK))
            with n.loop(self.height, "r") as r, n.loop(count, "channel") as channel:
                at = r * _PITCH + channel
                n.store(lost, at, lost[at] + sums[at])
                n.body += end_block(totals[at], lost[at])
        return lambda at: totals[at] + lost[at]


def _declare(*multipliers: _Multiplier) -> None:
    """The first that accepts a node serves it."""
    for rank, multiplier in enumerate(reversed(multipliers)):
        is_exact, features = multiplier.weights is INT8, frozenset({Feature.MCU, multiplier.unit})
        details = (INT32 if is_exact else FLOAT32,), multiplier.accepts, multiplier.build, features, Tier.TUNED
        # Float16 weights are codes unless they are few.
        for decodes in {False, multiplier.weights is FLOAT16}:
            register(Kernel(multiplier.name, *details, 14 + rank, decodes=decodes, is_reproducible=is_exact))


_declare(*(_Multiplier(Feature.HELIUM, INT8, *tile, _Layout.DOTS) for tile in ((2, 2), (1, 4), (1, 1))))
for _dtype in (FLOAT32, FLOAT16):
    _declare(
        _Multiplier(Feature.HELIUM, _dtype, 3, 8, _Layout.BLOCKS),
        _Multiplier(Feature.HELIUM, _dtype, 1, 4, _Layout.ROWS),
    )
for _dtype in (INT8, FLOAT32):
    _declare(*(_Multiplier(Feature.RVV, _dtype, rows, 1, _Layout.ROWS) for rows in (4, 1)))
