"""Operators that read an image at positions which come from data."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import (
    FLOAT64,
    Expr,
    Extent,
    Index,
    Op,
    Tensor,
    absolute,
    all_of,
    as_expr,
    blank,
    call,
    cast,
    clamp,
    compute,
    guard,
    maximum,
    minimum,
    product,
    require,
    require_equal,
    select,
    to_index,
    unravel,
    within,
)
from emx_cgen.limits import MAX_EXTENT
from emx_cgen.ops.broadcasting import converted
from emx_cgen.ops.common import indices, require_choice, require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.movement import reshaped
from emx_cgen.ops.nn.convolution import convolve, weight_extents, with_channel_bias
from emx_cgen.ops.nn.windows import sliding_window
from emx_cgen.ops.registry import op
from emx_cgen.ops.vision.resizing import RADIUS, filter_weight

_MOST_TAPS = 256
_FAR = 16  # in GridSample's coordinates: past this, no tap touches even an image of one pixel


def _pixel(x: Tensor, plane: Index, place: Sequence[Expr], padding: str, align_corners: bool = False) -> Expr:
    def inside(position: Expr, extent: Extent) -> Expr:
        if padding == "border":
            return clamp(position, 0, extent - 1)
        period = maximum(2 * extent - 2 * align_corners, 1)
        return minimum(position % period, period - (not align_corners) - position % period)

    if padding == "zeros":
        return guard(all_of(map(within, place, x.shape[2:])), x[(*plane, *place)], blank(x.dtype))
    return x[(*plane, *map(inside, place, x.shape[2:]))]


def weighted_pixels(
    x: Tensor, plane: Index, point: Sequence[Expr], mode: str, padding: str, align_corners: bool = False
) -> list[Expr]:
    """The terms whose sum interpolates a plane of `x` at a point."""
    offsets = range(1 - RADIUS[mode], 1 + RADIUS[mode])
    if len(offsets) ** len(point) > _MOST_TAPS:
        raise UnsupportedError(f"{mode} interpolation along {len(point)} axes reads more than {_MOST_TAPS} elements")
    floors = [call(Op.FLOOR, position) for position in point]
    terms = []
    for corner in itertools.product(offsets, repeat=len(point)):
        weights = [filter_weight(mode, p - floor - step) for p, floor, step in zip(point, floors, corner)]
        place = [to_index(floor) + step for floor, step in zip(floors, corner)]
        value = _pixel(x, plane, place, padding, align_corners)
        terms.append(reduce(Expr.__mul__, weights) * cast(value, point[0].dtype))
    return terms


def total_of(terms: Sequence[Expr]) -> Expr:
    return reduce(Expr.__add__, terms)


def require_pixels(x: Tensor) -> None:
    require(all_of(as_expr(extent) > 0 for extent in x.shape[2:]), "the image is empty")


def _nearby(coordinate: Expr, padding: str) -> Expr:
    """A coordinate that samples the same value, but whose position overflows neither a float nor an index."""
    if padding == "reflection":  # the mirrored image repeats every 4
        return guard(absolute(coordinate) > _FAR, call(Op.REM, coordinate, 4), coordinate)
    return clamp(coordinate, -_FAR - 1, _FAR - 1)


@op("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, node: NodeContext, mode: str, padding_mode: str, align_corners: int
) -> Tensor:
    mode = mode.removeprefix("bi")
    require_choice(mode, "mode", ("nearest", *RADIUS))
    require_choice(padding_mode, "padding_mode", ("zeros", "border", "reflection"))
    require_rank(x, "X", 3, -1)
    require_rank(grid, "the grid", x.rank)
    require_shape(grid, "the grid", (x.shape[0], *grid.shape[1:-1], x.rank - 2))
    require_pixels(x)
    dtype = FLOAT64 if x.dtype.bits == 64 or (x.dtype.is_integer and x.dtype.bits > 16) else grid.dtype.wide
    overshoots = (mode, padding_mode) == ("cubic", "border")
    snaps = overshoots and not node.follows_practice

    def element(n: Expr, c: Expr, *place: Expr) -> Expr:
        point = []
        for axis, extent in enumerate(x.shape[2:]):
            given = cast(grid[(n, *place, x.rank - 3 - axis)], grid.dtype.wide if mode == "nearest" else dtype)
            shifted = _nearby(given, padding_mode) + 1
            position = shifted / 2 * (extent - 1) if align_corners else (shifted * extent - 1) / 2
            point.append(select(((shifted < 0) | (shifted > 2)) & snaps, clamp(position, 0, extent - 1), position))
        if mode == "nearest":
            return _pixel(x, (n, c), [to_index(call(Op.RINT, p)) for p in point], padding_mode, bool(align_corners))
        return total_of(weighted_pixels(x, (n, c), point, mode, padding_mode, bool(align_corners)))

    return compute((*x.shape[:2], *grid.shape[1:-1]), element, x.dtype)


@op("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, node: NodeContext, align_corners: int) -> Tensor:
    extents = indices(size)
    rank = len(extents) - 2
    require(rank in (2, 3), "size must have 4 or 5 elements")
    require_shape(theta, "theta", (extents[0], rank, rank + 1))
    shape = node.shape([theta.shape[0], *extents[2:], rank])

    def normalised(place: Expr, extent: Extent) -> Expr:
        doubled = cast(2 * place, theta.dtype.wide)
        return doubled / maximum(extent - 1, 1) - 1 if align_corners else (doubled + 1) / extent - 1

    def element(*i: Expr) -> Expr:
        point = [normalised(i[axis], shape[axis]) for axis in range(rank, 0, -1)]
        return total_of([theta[i[0], i[-1], column] * p for column, p in enumerate(point)]) + theta[i[0], i[-1], rank]

    return compute(shape, element, theta.dtype)


@op("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    node: NodeContext,
    group: int,
    offset_group: int,
    kernel_shape: list[int] | None = None,
    **geometry: Any,
) -> Tensor:
    """Each tap's samples become channels, for a pointwise convolution."""
    features, members, *kernel = weight_extents(x, w, kernel_shape)
    require(0 < group <= MAX_EXTENT, f"the channels do not form {group} groups")
    channels, taps, rank = members * group, product(kernel), x.rank - 2
    require_equal(x.shape[1], channels, "the channels of the input and of the weights")
    require(offset_group > 0 and channels % offset_group == 0, f"the channels do not form {offset_group} offset groups")
    window = sliding_window(x.shape[2:], kernel, node=node, **geometry)
    require_shape(offset, "the offset", (x.shape[0], offset_group * taps * rank, *window.output))
    if mask:
        require_shape(mask, "the mask", (x.shape[0], offset_group * taps, *window.output))

    def sample(n: Expr, c: Expr, tap: Expr, *place: Expr) -> Expr:
        slot = c // (channels // offset_group) * taps + tap
        point = [
            offset[(n, slot * rank + axis, *place)] + (p * stride + t * gap - before)
            for axis, (p, t, stride, gap, before) in enumerate(
                zip(place, unravel(tap, kernel), window.strides, window.dilations, window.before)
            )
        ]
        point = [clamp(position, -2, extent + 1) for position, extent in zip(point, x.shape[2:])]  # it may be infinite
        value = total_of(weighted_pixels(x, (n, c), point, "linear", "zeros"))
        return value * mask[(n, slot, *place)] if mask else value

    samples = compute((x.shape[0], channels, taps, *window.output), sample)
    columns = reshaped(samples, (x.shape[0], channels * taps, *window.output))
    weights = converted(reshaped(w, (features, members * taps, *(1,) * rank)), columns.dtype)
    return with_channel_bias(convolve(columns, weights, node=node, group=group), bias, x.dtype)
