"""The register-tiled product, which serves matrix products and convolutions alike, in any arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from emx_cgen.ir import (
    DType,
    Expr,
    Extent,
    Index,
    NestBuilder,
    Op,
    Shape,
    Tensor,
    as_expr,
    cast,
    ceil_div,
    compute,
    minimum,
    product,
    ravel,
    reduce_over,
)
from emx_cgen.ir.build import add_node, laid_out
from emx_cgen.ir.contraction import Contraction, MatMul
from emx_cgen.ir.deferring import fixed_shape
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.extents import input_dim, likely, typical
from emx_cgen.ir.plans import Plan, Region, StoredMatrix
from emx_cgen.ir.rewrite import replace as substitute
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.tensor import Load
from emx_cgen.ir.vectors import multiply_add, vector_at, vector_call
from emx_cgen.kernels.accumulators import each_cell, store_by_columns, store_tile
from emx_cgen.kernels.blocking import choose_tiling
from emx_cgen.kernels.long_sums import TileSums
from emx_cgen.kernels.operands import Product, as_product, footprint_in
from emx_cgen.kernels.tiles import PIXEL_LANES, Tile, Tiling, even_rows, tile_for_level
from emx_cgen.kernels.tiling import Grid, Rows, TiledPlan
from emx_cgen.targets import GENERIC, Target

_NARROW = 64  # columns
_STREAMS, _MOST_SUMS = 4, 12  # the panels that a single row reads at once, and the registers that it takes


@dataclass(frozen=True)
class Arithmetic:
    """One step of a tile. The callables take loads of an operand's first element, and the lanes."""

    source_type: DType
    weight_type: DType
    left: Callable[[Expr, int], Expr]  # what a row contributes
    right: Callable[[Expr, int], Expr]  # what a block of columns contributes
    step: Callable[[Expr, Expr, Expr], Expr]  # from the sum, left and right to the new sum
    group: int = 1  # how many terms of the sum a step takes
    bias: int = 0  # what `left` adds to each element
    is_vector: bool = True  # otherwise `right` and `step` take one column at a time


TileRule = Callable[[Product], Tile]
Source = Callable[[Expr, Index, Expr], Expr]  # the element that a row of a tile gives at a tap and a step


def tiled_product(
    node: Contraction,
    arithmetic: Arithmetic,
    choose_tile: TileRule,
    target: Target = GENERIC,
    kind: type[RegisterTiles] | None = None,
) -> None:
    """Plans a product: pads the input, packs the weights for the tile, and moves the zero point out of the sum."""
    problem = as_product(node, arithmetic.source_type, arithmetic.group, spans_axes=arithmetic.is_vector)
    tile = packing = choose_tile(problem)
    if node.shares_weights:
        tile, packing = _tiles_for_shared_weights(problem, tile, choose_tile)
    elif arithmetic.is_vector and arithmetic.group == 1 and _is_narrow_operand(node, problem, tile):
        packing = replace(tile, blocks=typical(problem.columns) // tile.lanes)  # one panel, which is often no copy
    if arithmetic.is_vector:
        packing = packing.for_all_levels(problem.columns, target)
    weights = packed_weights(_packed(problem, packing, arithmetic), node.w)
    tiling = choose_tiling(problem, tile, weights, arithmetic.is_vector, target.caches)
    centred = without_zero_point(node, arithmetic.bias)
    operands = problem.source, weights
    add_node((kind or RegisterTiles)(node.out, operands, centred, problem.grid, tiling, problem, arithmetic))


def _is_narrow_operand(node: Contraction, problem: Product, tile: Tile) -> bool:
    """Whether a computed matrix has rows so short that panels would not read it any faster."""
    columns = problem.columns
    is_short = isinstance(columns, int) and columns <= _NARROW and columns % tile.columns == 0
    return is_short and isinstance(node, MatMul) and not node.w.is_constant


def _tiles_for_shared_weights(problem: Product, own: Tile, choose_tile: TileRule) -> tuple[Tile, Tile]:
    """The tile to compute with, and the tile to pack for, which is that for any number of rows.

    Products of the same weights then pack them alike, so they are stored once. Few rows take several panels at once.
    """
    grid = Grid((input_dim("rows"), problem.columns), joined=(0,))
    packing = choose_tile(replace(problem, grid=grid))
    rows = even_rows(problem.rows[-1], packing.rows)
    panels = max(own.blocks // packing.blocks, 1) if rows <= own.rows else 1
    return replace(packing, rows=rows, blocks=panels * packing.blocks), packing


@dataclass(eq=False)
class RegisterTiles(TiledPlan):
    problem: Product
    arithmetic: Arithmetic

    def emit(self, n: NestBuilder, region: Region | None = None) -> None:
        """A large dense layer may turn out to have one row, as in decoding. Its time is then that of reading weights.

        That row takes several panels at once, since memory serves several streams faster than one. Each sum keeps its
        order. Regions are cut for single panels, so they do without.
        """
        rows, panels = as_expr(product(self.problem.rows)), min(_STREAMS, _MOST_SUMS // self.tile.blocks)
        is_dense = self.product.w.rank == 2 and self.product.accumulator.is_float and self.operands[1].is_constant
        if region or not (self.tiling.prefetch_bytes and is_dense and panels > 1 and rows.lo <= 1 < rows.hi):
            super().emit(n, region)
            return
        tile = replace(self.tile, rows=1, blocks=self.tile.blocks * panels)
        with n.when(rows <= 1):
            replace(self, tiling=Tiling(tile, self.tiling.panel_loop)).emit(n)
        with n.otherwise():
            super().emit(n)

    def for_level(self, level: Target) -> Plan:
        if not self.arithmetic.is_vector:
            return self
        problem, packing = self.problem, packing_of(self.operands[1])
        step = PIXEL_LANES if self.product.is_channels_first and self.tile.rows % PIXEL_LANES == 0 else 1
        depth = likely(product((*problem.taps, problem.run))) // self.arithmetic.group
        tile = tile_for_level(self.tile, packing, (problem.rows[-1], problem.columns), depth, level, step)
        return self.with_fields(tiling=replace(self.tiling, tile=tile))

    def footprint(self) -> Load:
        return footprint_in(self.operands[0], self.product, self.arithmetic.group - 1)

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        def source(r: Expr, tap: Index, k: Expr) -> Expr:
            return self.operands[0].flat(self.problem.start(rows.outer, rows[r], tap) + k * self.arithmetic.group)

        return partial(self.compute_tile, n, rows, [(self.arithmetic, source)])

    def stored_matrices(self) -> list[StoredMatrix]:
        (_, weights), w, group = self.operands, self.product.w, self.arithmetic.group
        if w.rank != 2 or not weights.is_constant:
            return []
        depth, columns = fixed_shape(w.shape)

        def element(column: Expr, k: Expr) -> Expr:
            panel, block, lane = packing_of(weights).locate(column, columns)
            return weights[0, panel, k // group, block, lane, k % group]

        return [StoredMatrix(columns, depth, element)]

    def compute_tile(self, n: NestBuilder, rows: Rows, terms: Sequence[tuple[Arithmetic, Source]], panel: Expr) -> None:
        """Each step of the sum adds each of the terms."""
        (_, weights), problem, arithmetic, tile = self.operands, self.problem, self.arithmetic, self.tile
        passes = math.prod(map(likely, self.tiles_in_a_pass))
        extents = (*problem.taps, problem.run // arithmetic.group)
        if arithmetic.is_vector and terms[0][0].group == 2:
            n.call("emx_free_registers")
        summing = TileSums(n, tile, self.product.accumulator, arithmetic.is_vector, extents)
        sums, state = summing.sums, summing.state
        if self.tiling.parts > 1:
            shape = (product(self.tiles_in_a_pass), len(state), *sums.shape, tile.lanes)
            held = n.tensor(sums.dtype.element, shape, "partial")
            with n.when(rows.part > 0), each_cell(n, tile, sums) as cell:
                for which, kept in enumerate(state):
                    n.store(kept, cell, vector_at(held.element((rows.number, which, *cell, 0)), sums.dtype))
        with summing.steps(spans=self._span(extents, rows.part)) as (*tap, k):
            if self.tiling.prefetch_bytes and passes > 1:
                for packed in panels_to_prefetch(weights, tile, panel, len(rows.outer)):
                    prefetch_next_panel(
                        n, weights, (*rows.outer, packed), (*tap, k), rows.number, passes, self.tiling.prefetch_bytes
                    )
            weight = partial(self._weight, rows.outer, panel, (*tap, k))
            for own, source in terms:
                multiply_tile(n, own, tile, sums, lambda r: source(r, tuple(tap), k), weight)  # noqa: B023
        store = store_by_columns if self.product.is_channels_first else store_tile
        if self.tiling.parts == 1:
            store(n, self, tile, summing.finish(), rows, panel)
            return
        with n.when(rows.part < self.tiling.parts - 1), each_cell(n, tile, sums) as cell:
            for which, kept in enumerate(state):
                n.store_vector(held, (rows.number, which, *cell, 0), kept[cell])
        with n.otherwise():
            store(n, self, tile, summing.finish(), rows, panel)

    def _span(self, extents: Shape, part: Expr) -> dict[int, tuple[Extent, Extent]]:
        """One part of the sum is a stretch of its outermost loop."""
        if self.tiling.parts == 1:
            return {}
        axis = next(axis for axis, extent in enumerate(extents) if extent != 1)
        size = ceil_div(extents[axis], self.tiling.parts)
        return {axis: (part * size, minimum(part * size + size, extents[axis]))}

    def _weight(self, outer: Index, panel: Expr, step: Index, b: Expr, lane: Extent) -> Expr:
        weights = self.operands[1]
        panel, b, first = packing_of(weights).find(self.tile, panel, b, self.problem.columns)
        return weights.element((*outer, panel, *step, b, first + lane, 0))


def packing_of(weights: Tensor) -> Tile:
    """The blocks and the lanes that weights are packed for."""
    blocks, lanes = fixed_shape(weights.shape[-3:-1])
    return Tile(1, blocks, lanes)


def panels_to_prefetch(weights: Tensor, tile: Tile, panel: Expr, axis: int = 0) -> list[Expr]:
    """The packed panels that each lie just before one of those which the tile's next panel reads."""
    count, rest = divmod(tile.columns, packing_of(weights).columns)
    if (count, rest) == (1, 0):
        return [panel]
    return [minimum((panel + 1) * count + k - 1, weights.shape[axis] - 1) for k in range(0 if rest else count)]


def prefetch_next_panel(
    n: NestBuilder, weights: Tensor, panel: Index, step: Index, now: Expr, passes: int, line_bytes: int
) -> None:
    """Prefetches weights that outgrow the caches.

    Each of the `passes` over one panel prefetches a share of the next.
    """
    steps = weights.shape[len(panel) : -3]
    step_bytes = typical(product(weights.shape[-3:])) * weights.dtype.numpy.itemsize
    lines = math.ceil(step_bytes / line_bytes / passes)
    pace = min(lines * line_bytes, math.ceil(step_bytes / passes))
    ahead = product(steps) * step_bytes + (now * product(steps) + ravel(step, steps)) * pace
    start = weights.address((*panel, *[0] * (weights.rank - len(panel))))
    for line in range(lines):
        n.call("emx_prefetch", start, ahead + line * line_bytes)


def multiply_tile(
    n: NestBuilder,
    arithmetic: Arithmetic,
    tile: Tile,
    sums: Tensor,
    source: Callable[[Expr], Expr],
    weight: Callable[[Expr, Extent], Expr],
) -> None:
    """Emits one step of the sum, given a row's element, and a block's weight at a lane."""
    if arithmetic.is_vector and sums.dtype.is_float and tile.rows > 1:
        add_outer_product(n, sums, source, lambda b: arithmetic.right(weight(b, 0), tile.lanes))
        return
    with (
        n.loops(sums.shape[2:], "lane", unroll=tile.lane_loops) as lane,
        n.loop(tile.rows, "r", unroll=Unroll.FULLY) as r,
    ):
        left = n.let(arithmetic.left(source(r), tile.lanes), "x")
        with n.loop(tile.blocks, "b", unroll=Unroll.FULLY) as b:
            right = arithmetic.right(weight(b, sum(lane)), tile.lanes)
            n.store(sums, (r, b, *lane), arithmetic.step(sums[(r, b, *lane)], left, right))


def add_outer_product(
    n: NestBuilder, sums: Tensor, left: Callable[[Expr], Expr], right: Callable[[Expr], Expr]
) -> None:
    """Emits one step on float vectors, given a row's element and a block's vector. Each of those is loaded once."""
    rows, blocks = fixed_shape(sums.shape)
    held = n.array(sums.dtype, (blocks,), "w")
    with n.loop(blocks, "b", unroll=Unroll.FULLY) as b:
        n.store(held, b, vector_call("in_register", sums.dtype, right(b)))
    with n.loop(rows, "r", unroll=Unroll.FULLY) as r:
        x = n.let(left(r), "x")
        with n.loop(blocks, "b", unroll=Unroll.FULLY) as b:
            n.store(sums, (r, b), multiply_add(sums[r, b], x, held[b]))


def _packed(problem: Product, tile: Tile, arithmetic: Arithmetic) -> Tensor:
    """The weights in the order in which the tiles read them."""
    panels = ceil_div(problem.columns, tile.columns)
    group, outer = arithmetic.group, len(problem.outer)

    def element(*i: Expr) -> Expr:
        panel, *tap, k, block, lane, member = i[outer:]
        column = tile.column(panel * tile.blocks + block, problem.columns) + lane
        if as_expr(problem.columns).lo < tile.lanes:
            column = minimum(column, problem.columns - 1)
        return problem.weight(i[:outer], tuple(tap), k * group + member, column)

    shape = (*problem.outer, panels, *problem.taps, problem.run // group, tile.blocks, tile.lanes, group)
    return compute(shape, element, arithmetic.weight_type)


def packed_weights(packed: Tensor, original: Tensor) -> Tensor:
    packed.name = f"{original.name or 'weights'}_packed"
    if original.is_constant:
        packed.data = constant_value(packed)  # fold it, however much the packing pads the weights
    return laid_out(packed)


def without_zero_point(node: Contraction, bias: int = 0) -> Contraction:
    """Moves the zero point out of the sum: it contributes itself times each column's sum of weights."""
    zero = node.x_zero + bias
    if zero == 0:
        return node
    if zero.contains(Op.ROUND_CLAMP) and not zero.variables:  # a dynamic zero point is worked out once
        zero = laid_out(compute((), lambda: node.x_zero + bias))[()]
    w, channel = node.w, node.weight_channel_axis
    kept = [axis for axis in range(w.rank) if axis == channel or axis < channel - 1]
    summed = [axis for axis in range(w.rank) if axis not in kept]

    def column_sum(*i: Expr) -> Expr:
        def term(*k: Expr) -> Expr:
            index = dict(zip([*kept, *summed], (*i, *k)))
            return cast(w[[index[axis] for axis in range(w.rank)]], node.accumulator)

        return reduce_over(Op.ADD, [w.shape[axis] for axis in summed], term) * (zero if zero.is_const else 1)

    sums = compute([w.shape[axis] for axis in kept], column_sum)
    sums.role = "offsets"
    sums.name = f"{w.name or 'weights'}_offsets"
    offset = sums[(*node.axes[: len(kept) - 1], node.axes[node.channel_axis])] * (1 if zero.is_const else zero)
    return replace(node, epilogue=substitute(node.epilogue, {node.total: node.total - offset}))
