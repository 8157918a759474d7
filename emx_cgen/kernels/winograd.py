"""Winograd convolution: a patch of results from fewer multiplications, such as 2 × 2 from 16 in place of 36.

The input and the weights are transformed along each axis, multiplied as so many independent matrices, and transformed
back. By default each result reads only its own window. The transforms can still overflow, or subtract two infinities,
where the plain sum would not. So a result that is not finite is computed again as it is written.

Under --relaxed-numerics patches are larger, and nothing is computed again.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial, reduce

from emx_cgen.ir import (
    FLOAT32,
    FLOAT64,
    Expr,
    Extent,
    Index,
    NestBuilder,
    Op,
    Shape,
    Tensor,
    cast,
    ceil_div,
    compute,
    const,
    constant,
    helper,
    minimum,
    reduce_over,
)
from emx_cgen.ir.build import add_node, spatial_names
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.deferring import fixed_shape
from emx_cgen.ir.extents import typical
from emx_cgen.ir.index import ravel, round_up
from emx_cgen.ir.plans import Plan, Region
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.tensor import Load
from emx_cgen.ir.vectors import combined, finite_or, is_finite, lane_of, multiply_add, splat, widened_load
from emx_cgen.kernels.long_sums import TileSums
from emx_cgen.kernels.operands import footprint_in, padded_source, pixel_axes, set_channels_last, window_position
from emx_cgen.kernels.products import multiply_tile, packed_weights, packing_of, panels_to_prefetch, prefetch_next_panel
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.tiles import Tile, Tiling, choose_vector_tile, tile_for_level
from emx_cgen.kernels.tiling import Grid, Rows, TiledPlan
from emx_cgen.kernels.toom_cook import Transform
from emx_cgen.kernels.vector import FLOATS
from emx_cgen.kernels.winograd_choice import choose_transforms, has_transforms
from emx_cgen.targets import Target
from emx_cgen.targets.presets import Feature

_MOST_TILES = 8  # tiles of patches that share one fetch of weights which outgrow the cache
_MOST_UNROLLED = 5  # results

_Linear = Callable[[Sequence[Expr]], list[Expr]]  # a transform along one axis


def _positions(shape: Sequence[int]) -> list[tuple[int, ...]]:
    return list(itertools.product(*map(range, shape)))


def _along_each_axis(n: NestBuilder, steps: Sequence[_Linear], cells: list[Expr], shape: Sequence[int]) -> list[Expr]:
    """Both the cells and the result are in row-major order."""
    if len(shape) == 1:
        return steps[0](cells)
    width = math.prod(shape[1:])
    columns = [[n.let(value, "t") for value in steps[0](cells[column::width])] for column in range(width)]
    return [value for row in zip(*columns) for value in _along_each_axis(n, steps[1:], list(row), shape[1:])]


def _transformed_weights(w: Tensor, tile: Tile, transforms: Sequence[Transform]) -> Tensor:
    def along(source: Tensor, axis: int, matrix: Tensor, *index: Expr) -> Expr:
        def term(tap: Expr) -> Expr:
            return matrix[index[axis], tap] * cast(source[(*index[:axis], tap, *index[axis + 1 :])], FLOAT64)

        return reduce_over(Op.ADD, [matrix.shape[1]], term)

    *matrices, last = (constant(transform.of_weights(), FLOAT64) for transform in transforms)
    source = w
    for axis, matrix in enumerate(matrices, 2):
        shape = (*source.shape[:axis], matrix.shape[0], *source.shape[axis + 1 :])
        source = compute(shape, partial(along, source, axis, matrix))

    def element(panel: Expr, *rest: Expr) -> Expr:
        *point, channel, block, lane, _ = rest
        feature = tile.column(panel * tile.blocks + block, w.shape[0]) + lane
        return along(source, w.rank - 1, last, feature, channel, *point)

    points = (*source.shape[2:-1], last.shape[0])
    shape = (ceil_div(w.shape[0], tile.columns), *points, w.shape[1], tile.blocks, tile.lanes, 1)
    return packed_weights(compute(shape, element, FLOAT32), w)


def _patches(node: Contraction, transforms: Sequence[Transform]) -> Shape:
    return tuple(ceil_div(extent, transform.results) for extent, transform in zip(node.out.shape[2:], transforms))


def _plan(node: Contraction, target: Target, is_relaxed: bool) -> None:
    transforms = choose_transforms(node, target, is_relaxed)
    assert isinstance(node, Convolution) and transforms
    grid = Grid((*node.out.shape[:2], *_patches(node, transforms)), joined=pixel_axes(node))
    (patches,) = grid.rows
    tile = choose_vector_tile(patches, grid.columns, typical(node.w.shape[1]), target)
    source = padded_source(node, FLOAT32)
    weights = _transformed_weights(node.w, tile.for_all_levels(grid.columns, target), transforms)
    set_channels_last(node)
    tiling = _tiling(tile, patches, weights, target)
    add_node(_Winograd(node.out, (source, weights), node, grid, tiling, transforms, is_relaxed))


def _tiling(tile: Tile, patches: Extent, weights: Tensor, target: Target) -> Tiling:
    is_cached = typical(weights.size) * 4 <= target.caches.second_level_bytes
    tiles = 1 if is_cached else min(_MOST_TILES, -(-typical(patches) // tile.rows))
    return Tiling(tile, stacked=tiles, prefetch_bytes=target.caches.line_bytes if tiles > 1 else 0)


@dataclass(eq=False)
class _Winograd(TiledPlan):
    """A convolution whose rows are patches.

    Along a fixed axis the last patch moves back to be whole; along another it is cut short.
    """

    transforms: tuple[Transform, ...]
    is_relaxed: bool

    @property
    def lanes(self) -> int:
        return self.tile.lanes

    def for_level(self, level: Target) -> Plan:
        (patches,), depth = self.grid.rows, typical(self.product.w.shape[1])
        tile = tile_for_level(self.tile, packing_of(self.operands[1]), (patches, self.grid.columns), depth, level)
        return self.with_fields(tiling=_tiling(tile, patches, self.operands[1], level))

    def _weight(self, panel: Expr, step: Sequence[Extent], block: Expr) -> Expr:
        """The first of a block's weights."""
        weights = self.operands[1]
        panel, block, lane = packing_of(weights).find(self.tile, panel, block, self.grid.columns)
        return weights.element((panel, *step, block, lane, 0))

    def footprint(self) -> Load:
        return footprint_in(self.operands[0], self.product)

    @property
    def moves_last_tile(self) -> bool:
        return False  # it would repeat up to eight register tiles

    @property
    def least_rows(self) -> int:
        return self.tile.rows

    @property
    def patch(self) -> tuple[int, ...]:
        return tuple(transform.results for transform in self.transforms)

    @property
    def _products(self) -> tuple[int, ...]:
        return tuple(transform.products for transform in self.transforms)

    @property
    def cuts(self) -> dict[int, int]:
        return super().cuts | dict(enumerate(self.patch, 2))

    def describe(self) -> str:
        return f"{super().describe()}, patches of {' x '.join(map(str, self.patch))}"

    def emit(self, n: NestBuilder, region: Region | None = None) -> None:
        if region and region.axis >= 2:
            step = self.cuts[region.axis]
            region = Region(region.axis, region.start // step, ceil_div(region.length, step))
        super().emit(n, region)

    def _corner(self, n: NestBuilder, rows: Rows, offset: Expr) -> Index:
        """The image, and the position of a patch's first result."""
        image, _, *patch = self.grid.place(rows.outer, (n.let(rows[offset][0], "patch"),), 0)
        corner = [
            minimum(step * number, extent - step) if isinstance(extent, int) else step * number
            for number, step, extent in zip(patch, self.patch, self.out.shape[2:])
        ]
        return n.let(image, "n"), *map(n.let, corner, spatial_names(len(corner)))

    def _inputs_along(self, n: NestBuilder, axis: int, first: Expr) -> list[Expr]:
        """Returns the positions of a patch's inputs.

        Where the patch is cut short, the last one that a result needs repeats.
        """
        node = self.product
        assert isinstance(node, Convolution)
        stride, taps, extent = node.strides[axis], typical(node.w.shape[2 + axis]), self.out.shape[2 + axis]
        positions = [first * stride + offset for offset in range((self.patch[axis] - 1) * stride + taps)]
        if isinstance(extent, int):
            return positions
        return [n.let(minimum(position, (extent - 1) * stride + taps - 1), "at") for position in positions]

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        source, channels = self.operands[0], self.product.w.shape[1]
        inputs = n.tensor(FLOAT32, (math.prod(self._products), self.height, channels), "transformed")
        filled = minimum(round_up(rows.stop - rows.first, self.tile.rows), self.height)
        with n.loop(filled if self.height > self.tile.rows else self.height, "r") as r:
            image, *corner = self._corner(n, rows, r)
            window = [self._inputs_along(n, axis, first) for axis, first in enumerate(corner)]
            with n.loop(ceil_div(channels, self.lanes), "block") as block:
                c = n.let(self.tile.column(block, channels), "c")
                cells = [source[(image, *place, c)] for place in itertools.product(*window)]
                loaded = [n.let(widened_load(cell, self.lanes), "d") for cell in cells]
                forward = [transform.forward for transform in self.transforms]
                for point, value in enumerate(_along_each_axis(n, forward, loaded, list(map(len, window)))):
                    n.store_vector(inputs, (point, r, c), value)
        return lambda panel: self._panel(n, rows, inputs, panel)

    def _panel(self, n: NestBuilder, rows: Rows, inputs: Tensor, panel: Expr) -> None:
        weights, tile, tiles = self.operands[1], self.tile, self.tiling.stacked
        count = math.prod(self._products)
        sums = n.tensor(FLOAT32, (tile.rows, tile.blocks, count, self.lanes), "products")
        with n.loop(tiles, "tile") as part, n.when((rows.first + part * tile.rows < rows.stop) | (tiles == 1)):
            with n.loops(self._products, "p", unroll=Unroll.NEVER) as point:
                matrix = [minimum(p, stored - 1) for p, stored in zip(point, weights.shape[1:])]
                summing = TileSums(n, tile, FLOAT32, True, self.product.w.shape[1:2])
                with summing.steps() as (k,):
                    if line_bytes := self.tiling.prefetch_bytes:
                        for packed in panels_to_prefetch(weights, tile, panel):
                            prefetch_next_panel(n, weights, (packed,), (*matrix, k), part, tiles, line_bytes)
                    multiply_tile(
                        n,
                        FLOATS,
                        tile,
                        summing.sums,
                        lambda r: inputs[ravel(point, self._products), part * tile.rows + r, k],
                        lambda b, _: self._weight(panel, (*matrix, k), b),
                    )
                totals = summing.finish()
                with n.loops(totals.shape, "cell", unroll=Unroll.FULLY) as cell:
                    n.store_vector(sums, (*cell, ravel(point, self._products), 0), totals[cell])
            with n.loop(tile.rows, "r", unroll=Unroll.NEVER) as r:
                image, *corner = self._corner(n, rows, part * tile.rows + r)
                with n.loop(tile.blocks, "b", unroll=Unroll.NEVER) as b:
                    feature = n.let(tile.column(panel * tile.blocks + b, self.grid.columns), "column")
                    cells = [widened_load(sums[r, b, point, 0], self.lanes) for point in range(count)]
                    backward = [transform.backward for transform in self.transforms]
                    values = _along_each_axis(n, backward, cells, self._products)
                    results = n.array(values[0].dtype, self.patch, "results")
                    for position, value in zip(_positions(self.patch), values):
                        n.store(results, position, value)
                    if not self.is_relaxed:
                        self._mend_patch(n, results, image, corner, panel, b)
                    self._store_patch(n, results, image, feature, corner)

    def _mend_patch(
        self, n: NestBuilder, results: Tensor, image: Expr, corner: Sequence[Expr], panel: Expr, block: Expr
    ) -> None:
        """Replaces each result that is not finite by the plain sum over its window."""
        (source, weights), node, dtype = self.operands, self.product, results.dtype
        assert isinstance(node, Convolution)
        kernel, stored = fixed_shape(node.w.shape[2:]), fixed_shape(weights.shape[1:-4])
        total = reduce(partial(combined, Op.ADD), (results[position] for position in _positions(self.patch)))
        with n.when(~is_finite(helper(f"emx_add_lanes_x{self.lanes}", FLOAT32, total))):
            plain, taps = n.array(dtype, self.patch, "plain"), n.array(dtype, kernel, "taps")
            n.fill(plain, splat(const(0.0), self.lanes))
            with n.loop(node.w.shape[1], "c", unroll=Unroll.NEVER) as c:
                cells = [self._weight(panel, (*point, c), block) for point in _positions(stored)]
                steps = [transform.weights_from for transform in self.transforms]
                found = _along_each_axis(n, steps, [widened_load(cell, self.lanes) for cell in cells], stored)
                for place, weight in zip(_positions(kernel), found):
                    n.store(taps, place, weight)
                with n.loops(self.patch, "d", Unroll.NEVER) as offset, n.loops(kernel, "tap", Unroll.NEVER) as tap:
                    pixel = [minimum(a + d, end - 1) for a, d, end in zip(corner, offset, self.out.shape[2:])]
                    x = source[(image, *window_position(node, pixel, tap), c)]
                    n.store(plain, offset, multiply_add(plain[offset], x, taps[tap]))
            for position in _positions(self.patch):
                n.store(results, position, finite_or(results[position], plain[position]))

    def _store_patch(self, n: NestBuilder, results: Tensor, image: Expr, feature: Expr, corner: Sequence[Expr]) -> None:
        with ExitStack() as loops:
            offsets: list[Expr] = []
            for first, step, extent, name in zip(corner, self.patch, self.out.shape[2:], spatial_names(len(corner))):
                inner = math.prod(self.patch[len(offsets) :])
                is_short = inner <= _MOST_UNROLLED and isinstance(extent, int)
                count = step if isinstance(extent, int) else minimum(extent - first, step)
                unroll = Unroll.FULLY if is_short else Unroll.NEVER
                offsets.append(loops.enter_context(n.loop(count, f"d{name}", unroll=unroll)))
            with n.loop(self.lanes, "lane", independent=True) as lane:
                index = (image, feature + lane, *map(operator.add, corner, offsets))
                n.store(self.out, index, self.product.finish(lane_of(results[offsets], lane), index))


for _name, _relaxed, _boost in (("vector Winograd", False, 1), ("relaxed Winograd", True, 2)):
    _halves = partial(has_transforms, is_relaxed=_relaxed), partial(_plan, is_relaxed=_relaxed)
    _features = frozenset({Feature.VECTOR})
    register(Kernel(_name, (FLOAT32,), *_halves, _features, Tier.VECTOR, _boost, regroups=True, is_relaxed=_relaxed))
