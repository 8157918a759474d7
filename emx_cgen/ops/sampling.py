"""Operators that read an image at positions which come from data."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import (
    FLOAT32,
    FLOAT64,
    INT32,
    Expr,
    Extent,
    Index,
    Status,
    Tensor,
    all_of,
    as_expr,
    call,
    cast,
    clamp,
    compute,
    equal,
    guard,
    maximum,
    minimum,
    product,
    reduce_over,
    require,
    require_equal,
    select,
    sum_over,
    to_index,
    unravel,
    within,
)
from emx_cgen.limits import MAX_EXTENT
from emx_cgen.ops.common import converted, fixed, indices, require_choice, require_each, require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.convolution import convolve, with_channel_bias
from emx_cgen.ops.registry import op
from emx_cgen.ops.reshaping import reshaped
from emx_cgen.ops.resizing import RADIUS, filter_weight
from emx_cgen.ops.slicing import sliced, zero_of
from emx_cgen.ops.windows import sliding_window

_MOST_TAPS = 256
_MOST_SAMPLES = 4096  # along one side of a bin, beyond the image's own extent; it bounds the time that a wild box takes


def _pixel(x: Tensor, plane: Index, place: Sequence[Expr], padding: str, align_corners: bool = False) -> Expr:
    def inside(position: Expr, extent: Extent) -> Expr:
        if padding == "border":
            return clamp(position, 0, extent - 1)
        period = maximum(2 * extent - 2 * align_corners, 1)
        return minimum(position % period, period - (not align_corners) - position % period)

    if padding == "zeros":
        return guard(all_of(map(within, place, x.shape[2:])), x[(*plane, *place)], zero_of(x))
    return x[(*plane, *map(inside, place, x.shape[2:]))]


def _weighted_pixels(
    x: Tensor, plane: Index, point: Sequence[Expr], mode: str, padding: str, align_corners: bool = False
) -> list[Expr]:
    """The terms whose sum interpolates a plane of `x` at a point."""
    offsets = range(1 - RADIUS[mode], 1 + RADIUS[mode])
    if len(offsets) ** len(point) > _MOST_TAPS:
        raise UnsupportedError(f"{mode} interpolation along {len(point)} axes reads more than {_MOST_TAPS} elements")
    floors = [call("floor", position) for position in point]
    terms = []
    for corner in itertools.product(offsets, repeat=len(point)):
        weights = [filter_weight(mode, p - floor - step) for p, floor, step in zip(point, floors, corner)]
        value = _pixel(
            x, plane, [to_index(floor) + step for floor, step in zip(floors, corner)], padding, align_corners
        )
        terms.append(reduce(Expr.__mul__, weights) * cast(value, point[0].dtype))
    return terms


def _total(terms: Sequence[Expr]) -> Expr:
    return reduce(Expr.__add__, terms)


def _require_pixels(x: Tensor) -> None:
    require(all_of(as_expr(extent) > 0 for extent in x.shape[2:]), "the image is empty")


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
    _require_pixels(x)
    dtype = FLOAT64 if x.dtype.bits == 64 or (x.dtype.is_integer and x.dtype.bits > 16) else grid.dtype.wide
    snaps = (mode, padding_mode) == ("cubic", "border") and not node.follows_onnxruntime(
        "cubic samples past the border"
    )

    def element(n: Expr, c: Expr, *place: Expr) -> Expr:
        point = []
        for axis, extent in enumerate(x.shape[2:]):
            shifted = cast(grid[(n, *place, x.rank - 3 - axis)], grid.dtype.wide if mode == "nearest" else dtype) + 1
            position = shifted / 2 * (extent - 1) if align_corners else (shifted * extent - 1) / 2
            point.append(select(((shifted < 0) | (shifted > 2)) & snaps, clamp(position, 0, extent - 1), position))
        if mode == "nearest":
            return _pixel(x, (n, c), [to_index(call("rint", p)) for p in point], padding_mode, bool(align_corners))
        return _total(_weighted_pixels(x, (n, c), point, mode, padding_mode, bool(align_corners)))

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
        return _total([theta[i[0], i[-1], column] * p for column, p in enumerate(point)]) + theta[i[0], i[-1], rank]

    return compute(shape, element, theta.dtype)


def _require_images(numbers: Tensor, x: Tensor) -> None:
    reason = "a region names an image that is not in the batch"
    require_each(numbers, lambda number: within(to_index(number), x.shape[0]), reason, Status.INDEX_OUT_OF_RANGE)


@op("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    require_choice(mode, "mode", ("avg", "max"))
    require_choice(
        coordinate_transformation_mode, "coordinate_transformation_mode", ("half_pixel", "output_half_pixel")
    )
    require_rank(x, "X", 4)
    require_rank(images, "batch_indices", 1)
    require_shape(rois, "rois", (*images.shape, 4))
    require(min(output_height, output_width) > 0, "output_height and output_width must be positive")
    require(0 <= sampling_ratio <= _MOST_SAMPLES, f"sampling_ratio must be from 0 to {_MOST_SAMPLES}")
    _require_pixels(x)
    _require_images(images, x)
    centred, bins = coordinate_transformation_mode == "half_pixel", (output_height, output_width)

    def edge(roi: Expr, column: int) -> Expr:
        return rois[roi, column] * spatial_scale - (0.5 if centred else 0)

    def bin_size(roi: Expr, axis: int) -> Expr:
        size = edge(roi, 3 - axis) - edge(roi, 1 - axis)
        return (size if centred else maximum(size, 1)) / bins[axis]

    def samples_along(axis: int) -> Tensor:
        counts = compute(images.shape, lambda roi: maximum(call("ceil", bin_size(roi, axis)), 0), INT32)
        most = x.shape[2 + axis] + _MOST_SAMPLES
        require_each(
            counts, lambda n: to_index(n) <= most, "a region is far larger than the image", Status.INVALID_VALUE
        )
        return counts

    adaptive = [] if sampling_ratio else [samples_along(0), samples_along(1)]

    def element(roi: Expr, c: Expr, *place: Expr) -> Expr:
        counts: list[Extent] = [to_index(along[roi]) for along in adaptive] or [sampling_ratio] * 2

        def sample(*k: Expr) -> Expr:
            point, near = [], []
            for axis, extent in enumerate(x.shape[2:]):
                size = bin_size(roi, axis)
                position = (
                    edge(roi, 1 - axis) + place[axis] * size + (cast(k[axis], size.dtype) + 0.5) * size / counts[axis]
                )
                near.append((position >= -1) & (position <= extent))
                point.append(clamp(position, 0, extent - 1))
            terms = _weighted_pixels(x, (to_index(images[roi]), c), point, "linear", "border")
            # In the mode max, the official cases take the greatest term, not the greatest interpolated value.
            return select(all_of(near), _total(terms) if mode == "avg" else reduce(maximum, terms), 0)

        if mode == "max":
            return select(as_expr(product(counts)) > 0, reduce_over("max", counts, sample), 0)
        return sum_over(counts, sample, x.dtype) / maximum(product(counts), 1)

    return compute((images.shape[0], x.shape[1], *bins), element, x.dtype)


@op("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: list[int], spatial_scale: float) -> Tensor:
    require_rank(x, "X", 4)
    require_rank(rois, "rois", 2)
    require_equal(rois.shape[1], 5, "the length of a region and 5")
    require(len(pooled_shape) == 2 and min(pooled_shape) > 0, "pooled_shape must be two positive numbers")
    _require_images(sliced(rois, 1, 0, 1), x)

    def element(roi: Expr, c: Expr, *place: Expr) -> Expr:
        firsts, counts = [], []
        for axis, (p, extent) in enumerate(zip(place, x.shape[2:])):
            start, end = (call("round", rois[roi, column - axis] * spatial_scale) for column in (2, 4))
            size = cast(maximum(end - start + 1, 1), FLOAT32) / pooled_shape[axis]
            firsts.append(clamp(to_index(call("floor", p * size) + start), 0, extent))
            counts.append(maximum(minimum(to_index(call("ceil", (p + 1) * size) + start), extent) - firsts[-1], 0))
        image = to_index(rois[roi, 0])
        greatest = reduce_over("max", counts, lambda row, column: x[image, c, firsts[0] + row, firsts[1] + column])
        return select(equal(minimum(*counts), 0), 0, greatest)

    return compute((rois.shape[0], x.shape[1], *pooled_shape), element, x.dtype)


@op("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: list[int] | None = None,
    **geometry: Any,
) -> Tensor:
    """Each tap's samples become channels, for a pointwise convolution."""
    require_rank(x, "X", 3, -1)
    require_rank(w, "W", x.rank)
    features, members, *kernel = (fixed(extent, "an extent of the weights") for extent in w.shape)
    require(0 < group <= MAX_EXTENT, f"the channels do not form {group} groups")
    channels, taps, rank = members * group, product(kernel), x.rank - 2
    require_equal(x.shape[1], channels, "the channels of the input and of the weights")
    require(offset_group > 0 and channels % offset_group == 0, f"the channels do not form {offset_group} offset groups")
    require(kernel_shape in (None, kernel), f"kernel_shape {kernel_shape} is not that of {w}")
    window = sliding_window(x.shape[2:], kernel, **geometry)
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
        value = _total(_weighted_pixels(x, (n, c), point, "linear", "zeros"))
        return value * mask[(n, slot, *place)] if mask else value

    samples = compute((x.shape[0], channels, taps, *window.output), sample)
    columns = reshaped(samples, (x.shape[0], channels * taps, *window.output))
    weights = converted(reshaped(w, (features, members * taps, *(1,) * rank)), columns.dtype)
    return with_channel_bias(convolve(columns, weights, group=group), bias, x.dtype)
