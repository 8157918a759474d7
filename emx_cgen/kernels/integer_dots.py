"""Integer products in ISO C, as dot products along the sum.

That is the one form in which C compilers find a vector unit's widening multiply-add. A tile's windows are first copied
side by side as int16, so that each result takes one long loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from emx_cgen.ir import INT16, INT32, INT64, Expr, NestBuilder, as_expr, compute, guard, minimum, product
from emx_cgen.ir.build import add_node
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.deferring import fixed_shape
from emx_cgen.ir.extents import likely
from emx_cgen.ir.index import ravel, unravel
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.tensor import Load
from emx_cgen.kernels.accumulators import store_tile
from emx_cgen.kernels.integer_sums import has_safe_sums, in_parts, summed_parts
from emx_cgen.kernels.operands import Product, as_product, footprint_in
from emx_cgen.kernels.portable import has_columns
from emx_cgen.kernels.products import packed_weights, without_zero_point
from emx_cgen.kernels.registry import Kernel, register
from emx_cgen.kernels.tiles import Tile, Tiling
from emx_cgen.kernels.tiling import Rows, TiledPlan
from emx_cgen.targets import Target

_STEP = 16  # the depth is padded to a multiple of it, so that vectors leave no remainder
_LEAST_DEPTH = 16  # a shorter sum does not repay adding up a vector's lanes
_ROWS, _PANEL = 4, 16
_AT_ONCE = {1: 4, _ROWS: 2}  # columns in one loop, by the rows


def _accepts(node: Contraction, target: Target) -> bool:
    if not has_safe_sums(node):
        return False
    pays = not target.bare_metal and has_columns(node, target) and as_expr(product(node.depth)).lo >= _LEAST_DEPTH
    return pays or node.accumulator is INT64


def _plan(node: Contraction, _: Target) -> None:
    problem = as_product(node, node.x.dtype, 1, spans_axes=True)
    columns, run, *taps = fixed_shape((problem.columns, problem.run, *problem.taps))
    rows, depth = _ROWS if likely(problem.rows[-1]) > 2 else 1, math.prod(taps) * run
    tile = Tile(rows, 1, max(min(_PANEL, 1 << (columns.bit_length() - 1)), _AT_ONCE[rows]), Unroll.AS_VECTOR)
    parts, length = in_parts(node, depth, _STEP)

    def weight(*i: Expr) -> Expr:
        *outer, part, column, k = i
        column, term = minimum(column, columns - 1), part * length + k
        *tap, k = unravel(minimum(term, depth - 1), (*taps, run))
        return guard(term < depth, problem.weight(tuple(outer), tuple(tap), k, column), 0)

    shape = (*problem.outer, parts, max(columns, tile.lanes), length)
    operands = problem.source, packed_weights(compute(shape, weight), node.w)
    add_node(_IntegerDots(node.out, operands, without_zero_point(node), problem.grid, Tiling(tile), problem))


@dataclass(eq=False)
class _IntegerDots(TiledPlan):
    problem: Product

    def footprint(self) -> Load:
        return footprint_in(self.operands[0], self.product)

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        (source, weights), problem, tile = self.operands, self.problem, self.tile
        parts, _, length = fixed_shape(weights.shape[-3:])
        windows = n.tensor(INT16, (tile.rows, parts * length), "windows")
        with n.loop(tile.rows, "r") as r:
            row = (*rows.leading, n.let(rows[r][-1], "m"))
            with n.loops(problem.taps, "tap") as tap, n.loop(problem.run, "k", unroll=Unroll.AS_VECTOR) as k:
                element = source.flat(problem.start(rows.outer, row, tap) + k)
                n.store(windows, (r, ravel((*tap, k), (*problem.taps, problem.run))), element)
            if (depth := product((*problem.taps, problem.run))) != parts * length:
                with n.loop(parts * length, "k", start=depth) as k:
                    n.store(windows, (r, k), 0)

        def compute_panel(panel: Expr) -> None:
            sums = n.scratch(INT32, (tile.rows, 1, tile.lanes), "sums")

            def add_up(part: Expr) -> None:
                start = weights.address((*rows.outer, part, tile.column(panel, problem.columns), 0))
                operands = windows.address((0, part * length)), start
                sizes = {"row_length": parts * length} if tile.rows > 1 else {}
                sizes |= {"depth": length, "columns": tile.lanes}
                name = f"emx_dots_{tile.rows}x{_AT_ONCE[tile.rows]}"
                n.call(name, sums.address(), *operands, labelled=sizes, writes=[sums])

            store_tile(n, self, tile, summed_parts(n, self.product, sums, parts, add_up, tile.rows), rows, panel)

        return compute_panel


register(Kernel("portable integer dots", (INT32, INT64), _accepts, _plan, boost=1, is_reproducible=True))
