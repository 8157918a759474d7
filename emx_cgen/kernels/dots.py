"""Products whose vectors run along the sum: with too few columns to fill one, or too few rows to repay packing."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from emx_cgen.ir import FLOAT32, Expr, NestBuilder, as_expr, compute, helper, minimum
from emx_cgen.ir.build import add_node
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.expr import loop_index
from emx_cgen.ir.extents import likely
from emx_cgen.ir.plans import Plan
from emx_cgen.ir.rewrite import written_out
from emx_cgen.ir.tensor import Load, Storage, Tensor
from emx_cgen.ir.vectors import widened_load
from emx_cgen.kernels.accumulators import each_cell
from emx_cgen.kernels.depthwise import is_depthwise
from emx_cgen.kernels.long_sums import TileSums
from emx_cgen.kernels.operands import Product, as_product, run_of
from emx_cgen.kernels.products import packed_weights
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.tiles import Tile, Tiling
from emx_cgen.kernels.tiling import Rows, TiledPlan
from emx_cgen.kernels.vector import FLOATS
from emx_cgen.targets import Target
from emx_cgen.targets.presets import Feature

_LEAST_RUN, _LEAST_DEPTH = 16, 32  # a shorter sum does not repay adding up its lanes
_DEPTH_FOR_A_COLUMN = 24
_DEEP = 512  # a tile of one vector's width is tall, and rows this far apart crowd a few sets of the cache
_FEW_ROWS = 4
_MOST_ROWS, _MOST_COLUMNS = 6, 8  # each takes a pointer


def _lanes(node: Contraction, target: Target) -> int:
    """The widest vector that divides the run, or 0."""
    run = run_of(node)
    is_long = isinstance(run, int) and run >= _LEAST_RUN and math.prod(map(likely, node.depth)) >= _LEAST_DEPTH
    return next((lanes for lanes in (16, 8, 4) if is_long and lanes <= target.lanes and run % lanes == 0), 0)


def _origin(x: Tensor) -> tuple[Expr, list[Expr]]:
    """An element as it is read from behind all that only moves it, and its index in `x`."""
    index: list[Expr] = [loop_index("i", extent) for extent in x.shape]
    element: Expr = x.element(index)
    while isinstance(source := written_out(element), Load):
        element = source
    return element, index


def _is_transposed(w: Tensor) -> bool:
    """Whether it only moves a tensor whose last axis is the one that is summed."""
    element, index = _origin(w)
    return bool(element.args) and index[-2] in element.args[-1].variables


def _reads_a_cache(node: Contraction) -> bool:
    """Whether computed queries of any number meet keys that the caller keeps. A decoder does so with one query."""
    is_given = [isinstance(e := _origin(x)[0], Load) and e.tensor.storage is Storage.INPUT for x in (node.x, node.w)]
    return node.w.rank > 2 and as_expr(node.x.shape[-2]).lo <= 1 and is_given == [False, True]


def _accepts(node: Contraction, target: Target) -> bool:
    if node.x.dtype is not FLOAT32 or node.w.dtype is not FLOAT32 or is_depthwise(node):
        return False
    if not (lanes := _lanes(node, target)) or as_expr(node.multiplications).hi < 256:
        return False
    columns = as_expr(node.out.shape[node.channel_axis]).hi // getattr(node, "groups", 1)
    depth = math.prod(map(likely, node.depth))
    if 2 * columns <= lanes and depth >= _DEPTH_FOR_A_COLUMN * columns:
        return True
    if isinstance(node, Convolution):
        return False
    rows = math.prod(as_expr(extent).hi for extent in node.x.shape[node.w.rank - 2 : -1])
    is_thin = columns < 2 * lanes and depth >= _DEEP
    return is_thin or (
        not node.w.is_constant and _is_transposed(node.w) and (rows <= _FEW_ROWS or _reads_a_cache(node))
    )


def _choose_tile(node: Contraction, problem: Product, target: Target) -> Tile:
    """Chooses a tile whose blocks are single columns.

    Besides the sums, registers hold a vector of each row, and one of a column.
    """
    height = 1 if not isinstance(node, Convolution) and _reads_a_cache(node) else likely(problem.rows[-1])
    width, lanes, registers = likely(problem.columns), _lanes(node, target), target.registers

    def cost(tile: Tile) -> float:
        step = max(tile.rows * tile.blocks, tile.rows + tile.blocks, 8) + (tile.rows + tile.blocks) / 8
        return math.ceil(height / tile.rows) * math.ceil(width / tile.blocks) * step

    tiles = (
        Tile(rows, columns, lanes)
        for rows in range(1, min(height, _MOST_ROWS) + 1)
        for columns in range(1, min(width, _MOST_COLUMNS) + 1)
        if rows * columns + rows + 1 <= registers
    )
    return min(tiles, key=cost)


def _build(node: Contraction, target: Target) -> None:
    problem = as_product(node, FLOAT32, 1, spans_axes=True)
    outer = len(problem.outer)
    tile = _choose_tile(node, problem, target)

    def weight(*i: Expr) -> Expr:
        column, *tap, k = i[outer:]
        return problem.weight(i[:outer], tuple(tap), k, column)

    weights = packed_weights(compute((*problem.outer, problem.columns, *problem.taps, problem.run), weight), node.w)
    tiling = Tiling(tile, has_lanes_along_sum=True)
    add_node(_Dots(node.out, (problem.source, weights), node, problem.grid, tiling, problem))


@dataclass(eq=False)
class _Dots(TiledPlan):
    problem: Product

    def for_level(self, level: Target) -> Plan:
        tile = _choose_tile(self.product, self.problem, level)
        return self.with_fields(tiling=replace(self.tiling, tile=tile))

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        return lambda panel: self._tile(n, rows, panel)

    def _tile(self, n: NestBuilder, rows: Rows, panel: Expr) -> None:
        (source, weights), problem, tile, node = self.operands, self.problem, self.tile, self.product

        def column(offset: Expr) -> Expr:
            """Past the last column, that one repeats."""
            return minimum(panel * tile.blocks + offset, problem.columns - 1)

        summing = TileSums(n, tile, FLOAT32, True, (*problem.taps, problem.run // tile.lanes))
        sums = summing.sums
        with summing.steps() as (*taps, step), each_cell(n, tile, sums) as (r, b):
            tap, k = tuple(taps), step * tile.lanes
            left = widened_load(source.flat(problem.start(rows.outer, rows[r], tap) + k), tile.lanes)
            right = widened_load(weights.element((*rows.outer, column(b), *tap, k)), tile.lanes)
            n.store(sums, (r, b), FLOATS.step(sums[r, b], left, right))
        totals = n.array(FLOAT32, (tile.rows, tile.blocks), "totals")
        with each_cell(n, tile, summing.finish()) as cell:
            n.store(totals, cell, helper(f"emx_add_lanes_x{tile.lanes}", FLOAT32, sums[cell]))
        with n.loop(tile.rows, "r") as r, n.loop(tile.blocks, "b") as b:
            index = self.grid.place(rows.outer, rows[r], column(b))
            n.store(node.out, index, node.finish(totals[r, b], index))


register(Kernel("vector dots", (FLOAT32,), _accepts, _build, frozenset({Feature.VECTOR}), Tier.VECTOR, boost=1))
