"""Winograd's F(2×2, 3×3): a patch of four results from 16 multiplications a channel, instead of 36.

The input and the weights are transformed, multiplied as 16 independent matrices, and transformed back. The larger
F(4×4, 3×3) would save more, but loses about a digit of accuracy.

The transforms add neighbouring inputs, so a result's error is relative to the largest of its patch's 4 × 4 inputs, also
one that lies outside its own window.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from emx_cgen.ir import (
    FLOAT32,
    FLOAT64,
    Expr,
    Index,
    NestBuilder,
    Tensor,
    cast,
    ceil_div,
    compute,
    constant,
    constant_value,
    minimum,
    nest,
    product,
    reduce_over,
    unravel,
)
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.dtypes import vector_of
from emx_cgen.ir.extents import typical
from emx_cgen.ir.numerics import LARGEST_FLOAT
from emx_cgen.ir.vectors import combined, lane_of, widened_load
from emx_cgen.kernels.operands import padded_source, set_channels_last
from emx_cgen.kernels.products import CACHED_WEIGHTS, multiply_tile, packed_weights, zeroed_tile
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.tiles import Tile, choose_vector_tile
from emx_cgen.kernels.vector import FLOATS
from emx_cgen.targets import Target

_POINTS = 16
_LEAST_PATCHES = 16  # with fewer, fetching the larger weights takes longer than the multiplications saved
_LEAST_CHANNELS = 16
_WEIGHT_GROWTH = 2.25  # a transformed weight is at most a quarter of the sum of nine
_WEIGHT_TRANSFORM = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))


def _forward(d: Sequence[Expr]) -> list[Expr]:
    pairs = (("sub", 0, 2), ("add", 1, 2), ("sub", 2, 1), ("sub", 1, 3))
    return [combined(function, d[a], d[b]) for function, a, b in pairs]


def _backward(m: Sequence[Expr]) -> list[Expr]:
    return [combined("add", combined("add", m[0], m[1]), m[2]), combined("sub", combined("sub", m[1], m[2]), m[3])]


def _along_both_axes(
    n: NestBuilder, transform: Callable[[Sequence[Expr]], list[Expr]], cells: list[Expr]
) -> list[Expr]:
    """Takes 4 × 4 cells. Both they and the result are in row-major order."""
    columns = [[n.let(value, "t") for value in transform(cells[column::4])] for column in range(4)]
    return [value for row in zip(*columns) for value in transform(row)]


def _transformed_weights(w: Tensor, tile: Tile) -> Tensor:
    features, channels = w.shape[:2]
    matrix = constant(_WEIGHT_TRANSFORM, FLOAT64)
    half = compute(
        (4, 3, features, channels),
        lambda p, x, o, c: reduce_over("add", [3], lambda y: matrix[p, y] * cast(w[o, c, y, x], FLOAT64)),
    )

    def element(panel: Expr, p: Expr, q: Expr, c: Expr, block: Expr, lane: Expr) -> Expr:
        feature = tile.column(panel * tile.blocks + block, features) + lane
        return reduce_over("add", [3], lambda x: matrix[q, x] * half[p, x, feature, c])

    panels = ceil_div(features, tile.blocks * tile.lanes)
    return packed_weights(compute((panels, 4, 4, channels, tile.blocks, tile.lanes), element, FLOAT32), w)


def _build(node: Contraction, target: Target) -> None:
    assert isinstance(node, Convolution)
    batch, features, height, width = node.out.shape
    channels, lanes = node.w.shape[1], target.lanes
    grid = (batch, ceil_div(height, 2), ceil_div(width, 2))
    patches = product(grid)
    tile = choose_vector_tile(patches, features, typical(channels), lanes, target.registers)
    source, weights = padded_source(node, FLOAT32), _transformed_weights(node.w, tile)
    set_channels_last(node)
    # Weights that do not stay in the cache are fetched once, for many patches.
    tiles = 1 if typical(weights.size) * 4 <= 2 * CACHED_WEIGHTS else min(8, -(-typical(patches) // tile.rows))
    chunk = tiles * tile.rows

    def corner(n: NestBuilder, patch: Expr) -> Index:
        image, row, column = unravel(n.let(minimum(patch, patches - 1), "patch"), grid)
        return n.let(image, "n"), n.let(minimum(2 * row, height - 2), "y"), n.let(minimum(2 * column, width - 2), "x")

    with nest() as n, n.loop(patches, "first", step=chunk) as first:
        inputs = n.tensor(FLOAT32, (_POINTS, chunk, channels), "transformed")
        sums = n.tensor(FLOAT32, (tile.rows, tile.blocks, _POINTS, lanes), "products")
        with n.loop(chunk, "r") as r:
            image, y, x = corner(n, first + r)
            with n.loop(ceil_div(channels, lanes), "block") as block:
                c = n.let(tile.column(block, channels), "c")
                cells = [source[image, y + dy, x + dx, c] for dy, dx in itertools.product(range(4), repeat=2)]
                loaded = [n.let(widened_load(cell, lanes), "d") for cell in cells]
                for point, value in enumerate(_along_both_axes(n, _forward, loaded)):
                    n.store_vector(inputs, (point, r, c), value)
        with (
            n.loop(weights.shape[0], "panel") as panel,
            n.loop(tiles, "tile") as part,
            n.when((first + part * tile.rows < patches) | (tiles == 1)),
        ):
            with n.loops((4, 4), "p", unroll=False) as (p, q):
                totals = zeroed_tile(n, tile, FLOAT32, True)
                with n.loop(channels, "k", unroll=False) as k:
                    multiply_tile(
                        n,
                        FLOATS,
                        tile,
                        totals,
                        lambda r: inputs[p * 4 + q, part * tile.rows + r, k],
                        lambda b, lane: weights[panel, p, q, k, b, lane],
                    )
                with n.loops(totals.shape, "cell", unroll=True) as cell:
                    n.store_vector(sums, (*cell, p * 4 + q, 0), totals[cell])
            with n.loop(tile.rows, "r", unroll=False) as r:
                image, y, x = corner(n, first + part * tile.rows + r)
                with n.loop(tile.blocks, "b", unroll=False) as b:
                    feature = n.let(tile.column(panel * tile.blocks + b, features), "column")
                    cells = [widened_load(sums[r, b, point, 0], lanes) for point in range(_POINTS)]
                    _store_patch(n, node, _along_both_axes(n, _backward, cells), (image, feature, y, x))


def _store_patch(n: NestBuilder, node: Contraction, values: list[Expr], corner: Index) -> None:
    lanes = values[0].dtype.lanes
    results = n.array(vector_of(FLOAT32, lanes), (2, 2), "results")
    for position, value in enumerate(values):
        n.store(results, divmod(position, 2), value)
    image, feature, y, x = corner
    with n.loops((2, 2), "d", unroll=True) as (dy, dx), n.loop(lanes, "lane", independent=True) as lane:
        index = (image, feature + lane, y + dy, x + dx)
        n.store(node.out, index, node.finish(lane_of(results[dy, dx], lane), index))


def _accepts(node: Contraction, target: Target) -> bool:
    if not isinstance(node, Convolution) or node.w.shape[2:] != (3, 3) or not node.w.is_constant:
        return False
    plain = node.groups == 1 and node.strides == node.dilations == (1, 1) and node.x.dtype is FLOAT32
    height, width = node.out.shape[2:]
    if not (plain and isinstance(height, int) and isinstance(width, int) and min(height, width) >= 2):
        return False
    narrowest = min(map(typical, node.w.shape[:2]))
    if narrowest < max(_LEAST_CHANNELS, target.lanes) or height * width < 4 * _LEAST_PATCHES:
        return False
    weights = constant_value(node.w)
    return weights is not None and bool(float(max(weights.max(), -weights.min())) * _WEIGHT_GROWTH <= LARGEST_FLOAT)


register(
    Kernel("vector Winograd", (FLOAT32,), _accepts, _build, frozenset({"vector"}), Tier.VECTOR, boost=1, regroups=True)
)
