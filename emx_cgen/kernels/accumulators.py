"""The accumulators of a register tile: clearing them, visiting them, and storing them through the epilogue."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from emx_cgen.ir import INDEX, DType, Expr, Extent, Index, NestBuilder, Tensor, as_expr, const, minimum
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import vector_of
from emx_cgen.ir.expr import walk
from emx_cgen.ir.rewrite import is_costly
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.vectors import lane_of, splat
from emx_cgen.kernels.tiles import LEAST_LANES, Tile
from emx_cgen.kernels.tiling import Rows, TiledPlan

_LIGHT_EPILOGUE = 24  # operations; a heavier epilogue is written once, in a loop


def zeroed_tile(n: NestBuilder, tile: Tile, dtype: DType, is_vector: bool, name: str = "acc") -> Tensor:
    shape = (tile.rows, tile.blocks) if is_vector else (tile.rows, tile.blocks, tile.lanes)
    sums = n.array(vector_of(dtype, tile.lanes) if is_vector else dtype, shape, name)
    with each_cell(n, tile, sums) as cell:
        n.store(sums, cell, splat(const(0, dtype), tile.lanes) if is_vector else 0)
    return sums


@contextmanager
def each_cell(n: NestBuilder, tile: Tile, sums: Tensor) -> Iterator[Index]:
    with (
        n.loop(tile.rows, "r", unroll=Unroll.FULLY) as r,
        n.loop(tile.blocks, "b", unroll=Unroll.FULLY) as b,
        n.loops(sums.shape[2:], "lane", unroll=tile.lane_loops) as lane,
    ):
        yield (r, b, *lane)


def store_tile(n: NestBuilder, plan: TiledPlan, tile: Tile, sums: Tensor, rows: Rows, panel: Expr) -> None:
    """Applies the epilogue and stores."""
    node, columns = plan.product, plan.grid.columns
    unroll = _is_light(node) and as_expr(columns).lo >= tile.lanes
    if not unroll:
        sums = _spilled(n, tile, sums)
    is_vector = sums.dtype.lanes > 1
    rolling = Unroll.FULLY if unroll else Unroll.NEVER
    with n.loop(tile.rows, "r", unroll=rolling) as r:
        row = (*rows.leading, n.let(rows[r][-1], "m"))
        with n.loop(tile.blocks, "b", unroll=rolling) as b:
            first = n.let(tile.column(panel * tile.blocks + b, columns), "column")

            def store_lanes(count: Extent, independent: bool) -> None:
                hint = tile.lane_loops if unroll and not is_vector else None
                with n.loop(count, "lane", independent=independent, unroll=hint) as lane:
                    total = lane_of(sums[r, b], lane) if is_vector else sums[r, b, lane]
                    index = plan.grid.place(rows.outer, row, first + lane)
                    n.store(node.out, index, node.finish(total, index))

            with n.when(as_expr(columns) >= tile.lanes):
                store_lanes(tile.lanes, True)
            with n.otherwise():
                store_lanes(columns, isinstance(columns, int) and columns > LEAST_LANES)


def store_by_columns(n: NestBuilder, plan: TiledPlan, tile: Tile, sums: Tensor, rows: Rows, panel: Expr) -> None:
    """Stores as `store_tile`, for a result in which rows are neighbours.

    The epilogue's vectors then run along those.
    """
    node, columns, sums = plan.product, plan.grid.columns, _spilled(n, tile, sums)
    unroll = Unroll.FULLY if _is_light(node) else None
    with n.loop(tile.blocks, "b", unroll=Unroll.NEVER) as b:
        first = n.let(tile.column(panel * tile.blocks + b, columns), "column")
        with (
            n.loop(minimum(columns, tile.lanes), "lane", independent=True, unroll=unroll) as lane,
            n.loop(tile.rows, "r", independent=True) as r,
        ):
            index = plan.grid.place(rows.outer, rows[r], first + lane)
            n.store(node.out, index, node.finish(sums[r, b, lane], index))


def _is_light(node: Contraction) -> bool:
    operations = [expr for expr in walk(node.epilogue) if expr.dtype is not INDEX and expr.args]
    return len(operations) <= _LIGHT_EPILOGUE and not any(map(is_costly, operations))


def _spilled(n: NestBuilder, tile: Tile, sums: Tensor) -> Tensor:
    """A copy for loops that stay rolled. If they read the accumulators, those would have to live in memory."""
    copy = n.scratch(sums.dtype.element, (tile.rows, tile.blocks, tile.lanes), "sums")
    with each_cell(n, tile, sums) as cell:
        if sums.dtype.lanes > 1:
            n.store_vector(copy, (*cell, 0), sums[cell])
        else:
            n.store(copy, cell, sums[cell])
    return copy
