"""Operators that give the same elements another shape or order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from emx_cgen.ir import (
    Expr,
    Extent,
    Shape,
    Status,
    Tensor,
    any_of,
    as_expr,
    compute,
    const,
    equal,
    maximum,
    pick,
    product,
    require,
    require_equal,
    select,
    to_index,
)
from emx_cgen.ir.expr import Sum, Var
from emx_cgen.ir.rewrite import replace
from emx_cgen.ir.tensor import format_shape
from emx_cgen.limits import INDEX_LIMIT
from emx_cgen.ops.common import (
    axes_of,
    axis_of,
    checked_size,
    index_of,
    indices,
    operand_or_attribute,
    require_choice,
    require_rank,
    run_time_axes,
)
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.movement import expanded, reshaped, transposed
from emx_cgen.ops.registry import op


@op("Identity")
def identity(x: Any) -> list[Any]:
    return [x]


@op("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    perm = list(reversed(range(x.rank))) if perm is None else axes_of(perm, x.rank)
    require(len(perm) == x.rank, f"perm {perm} does not name each of {x.rank} axes")
    return transposed(x, perm)


@op("Reshape")
def reshape(
    x: Tensor, target: Tensor | None = None, *, node: NodeContext, shape: list[int] | None = None, allowzero: int = 0
) -> Tensor:
    wanted = [as_expr(extent) for extent in operand_or_attribute(target, shape) or ()]
    problem = f"it cannot take the shape {format_shape(wanted)}"
    if not allowzero:
        wanted = [_with_zero_copied(extent, x.shape[axis : axis + 1], problem) for axis, extent in enumerate(wanted)]
    inferred = [equal(extent, -1) for extent in wanted]
    require(sum((select(test, 1, 0) for test in inferred), const(0)) <= 1, problem)
    stated = [select(test, 1, extent) for test, extent in zip(inferred, wanted)]
    require(math.prod(abs(extent.value) for extent in stated if extent.is_const) < 2**62, problem)
    if any(extent.reads for extent in stated):
        rest = x.size // maximum(to_index(checked_size(stated)), 1)
    else:
        rest = _remaining_extent(x.shape, stated)
    result = node.shape(
        [select(test, _where_minus_one(extent, rest), extent) for test, extent in zip(inferred, wanted)], size=x.size
    )
    if product(result) != x.size:
        require(equal(checked_size(result), x.size), problem)
    return reshaped(x, result)


def _where_minus_one(extent: Expr, value: Expr) -> Expr:
    """The value, given that `extent` is -1. A `2 * n - 1` is so only for n = 0, and must not get the bound of any n."""
    if isinstance(extent, Sum) and len(extent.args) == 1 and isinstance(dim := extent.args[0], Var):
        size, remainder = divmod(-1 - extent.offset, extent.coefficients[0])
        if not remainder and dim.lo <= size <= dim.hi:
            return replace(value, {dim: size})
    return value


def _remaining_extent(shape: Shape, stated: Sequence[Expr]) -> Expr:
    """What -1 stands for. Extents that divide the size exactly cancel first, which keeps a dynamic result simple."""
    size, divisor = as_expr(product(shape)), const(1)
    for extent in sorted(stated, key=lambda extent: extent.is_const):
        if extent != 0 and size // extent * extent == size:
            size = size // extent
        else:
            divisor = divisor * extent
    return size // maximum(divisor, 1)


def _with_zero_copied(extent: Expr, own: Shape, problem: str) -> Expr:
    if extent.is_const or extent.reads:
        return select(equal(extent, 0), own[0], extent) if own else extent
    # A dynamic extent is taken as it is, and not as "copy" when 0. A check makes sure that the two agree.
    if own and extent != own[0]:
        require(~equal(extent, 0) | equal(own[0], 0), problem)
    return extent


@op("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    split = x.rank if axis == x.rank else axis_of(axis, x.rank)
    return reshaped(x, (product(x.shape[:split]), product(x.shape[split:])))


def without_axes(shape: Shape, dropped: Sequence[Expr]) -> list[Expr]:
    """The extents that remain, where the axes to drop may be known only at run time."""
    result = []
    for position in range(len(shape) - len(dropped)):
        extent, kept = const(0), const(0)
        for axis, own in enumerate(shape):
            stays = ~any_of(equal(named, axis) for named in dropped)
            extent = select(stays & equal(kept, position), own, extent)
            kept = kept + select(stays, 1, 0)
        result.append(extent)
    return result


@op("Squeeze")
def squeeze(x: Tensor, named: Tensor | None = None, *, node: NodeContext, axes: list[int] | None = None) -> Tensor:
    given = operand_or_attribute(named, axes)
    if not given:
        return reshaped(x, [extent for extent in x.shape if not node.cases.decide(equal(extent, 1))])
    require(len(given) <= x.rank, f"it names {len(given)} axes of {x}")
    dropped = run_time_axes(given, x.rank)
    for axis in dropped:
        require_equal(pick(axis, x.shape), 1, "the extent of a squeezed axis and 1")
    return reshaped(x, node.shape(without_axes(x.shape, dropped), size=x.size))


@op("Unsqueeze")
def unsqueeze(x: Tensor, named: Tensor | None = None, *, node: NodeContext, axes: list[int] | None = None) -> Tensor:
    given = operand_or_attribute(named, axes) or []
    rank = x.rank + len(given)
    new = run_time_axes(given, rank)
    shape = []
    for axis in range(rank):
        source = axis - sum((select(other < axis, 1, 0) for other in new), const(0))
        shape.append(select(any_of(equal(other, axis) for other in new), 1, pick(source, x.shape or (1,))))
    return reshaped(x, node.shape(shape, size=x.size))


@op("Expand")
def expand(x: Tensor, target: Tensor, *, node: NodeContext) -> Tensor:
    wanted = indices(target)
    rank = max(x.rank, len(wanted))
    shape = []
    for own, extent in zip((1,) * (rank - x.rank) + x.shape, [1] * (rank - len(wanted)) + wanted):
        fits = equal(own, extent) | equal(own, 1) | equal(extent, 1)
        require(fits, f"it does not broadcast with {format_shape(wanted)}")
        keeps = own == extent or as_expr(own).lo > 1
        shape.append(own if keeps else extent if as_expr(extent).lo > 1 else select(equal(own, 1), extent, own))
    return expanded(x, node.shape(shape))


def _tiled(x: Tensor, repeats: Sequence[Extent], node: NodeContext) -> Tensor:
    require(len(repeats) == x.rank, f"it has {len(repeats)} repeats for rank {x.rank}")
    shape = []
    for extent, count in zip(x.shape, map(as_expr, repeats)):
        require(count >= 0, "a repeat count is negative", Status.INVALID_VALUE)
        if count.reads:
            require(count <= INDEX_LIMIT // maximum(extent, 1), "the result is too large", Status.CAPACITY_EXCEEDED)
        shape.append(extent * count)
    return compute(node.shape(shape), lambda *i: x[[position % extent for position, extent in zip(i, x.shape)]])


@op("Tile")
def tile_one_axis(x: Tensor, tiles: Tensor, axis: Tensor, *, node: NodeContext) -> Tensor:
    (along,) = run_time_axes([index_of(axis)], x.rank)
    return _tiled(x, [select(equal(along, own), index_of(tiles), 1) for own in range(x.rank)], node)


@op("Tile", since=6)
def tile(x: Tensor, repeats: Tensor, *, node: NodeContext) -> Tensor:
    return _tiled(x, indices(repeats), node)


def _whole_blocks(extent: Extent, size: int) -> Extent:
    require(size > 0, "blocksize must be positive")
    require(equal(extent % size, 0), f"an extent of {extent} is not a multiple of {size}")
    return extent // size


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require_rank(x, "the input", 4)
    require_choice(mode, "mode", ("DCR", "CRD"))
    batch, depth, height, width = x.shape
    channels = _whole_blocks(depth, blocksize * abs(blocksize))

    def element(n: Expr, c: Expr, y: Expr, z: Expr) -> Expr:
        cell = y % blocksize * blocksize + z % blocksize
        return x[n, cell * channels + c if mode == "DCR" else c * blocksize**2 + cell, y // blocksize, z // blocksize]

    return compute((batch, channels, height * blocksize, width * blocksize), element)


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require_rank(x, "the input", 4)
    require_choice(mode, "mode", ("DCR", "CRD"))
    batch, channels, height, width = x.shape

    def element(n: Expr, d: Expr, y: Expr, z: Expr) -> Expr:
        cell, c = (d // channels, d % channels) if mode == "DCR" else (d % blocksize**2, d // blocksize**2)
        return x[n, c, y * blocksize + cell // blocksize, z * blocksize + cell % blocksize]

    shape = (batch, channels * blocksize**2, _whole_blocks(height, blocksize), _whole_blocks(width, blocksize))
    return compute(shape, element)
