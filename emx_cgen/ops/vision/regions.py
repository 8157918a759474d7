"""Pooling over regions of interest."""

from __future__ import annotations

from functools import reduce

from emx_cgen.ir import (
    FLOAT32,
    INT32,
    Expr,
    Extent,
    Op,
    Status,
    Tensor,
    all_of,
    as_expr,
    call,
    cast,
    clamp,
    compute,
    equal,
    maximum,
    minimum,
    product,
    reduce_over,
    require,
    require_equal,
    select,
    sum_over,
    to_index,
)
from emx_cgen.ops.common import require_below, require_choice, require_each, require_rank, require_shape
from emx_cgen.ops.movement import sliced
from emx_cgen.ops.registry import op
from emx_cgen.ops.vision.sampling import require_pixels, total_of, weighted_pixels

_MOST_SAMPLES = 4096  # along one side of a bin, beyond the image's own extent; it bounds the time that a wild box takes


def _require_images(numbers: Tensor, x: Tensor) -> None:
    reason = "a region names an image that is not in the batch"
    require_below(numbers, x.shape[0], reason)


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
    require_pixels(x)
    _require_images(images, x)
    centred, bins = coordinate_transformation_mode == "half_pixel", (output_height, output_width)

    def edge(roi: Expr, column: int) -> Expr:
        return rois[roi, column] * spatial_scale - (0.5 if centred else 0)

    def bin_size(roi: Expr, axis: int) -> Expr:
        size = edge(roi, 3 - axis) - edge(roi, 1 - axis)
        return (size if centred else maximum(size, 1)) / bins[axis]

    def samples_along(axis: int) -> Tensor:
        counts = compute(images.shape, lambda roi: maximum(call(Op.CEIL, bin_size(roi, axis)), 0), INT32)
        most = x.shape[2 + axis] + _MOST_SAMPLES
        reason = "a region is far larger than the image"
        require_each(counts, lambda n: to_index(n) <= most, reason, Status.INVALID_VALUE)
        return counts

    adaptive = [] if sampling_ratio else [samples_along(0), samples_along(1)]

    def element(roi: Expr, c: Expr, *place: Expr) -> Expr:
        counts: list[Extent] = [to_index(along[roi]) for along in adaptive] or [sampling_ratio] * 2

        def sample(*k: Expr) -> Expr:
            point, near = [], []
            for axis, extent in enumerate(x.shape[2:]):
                size = bin_size(roi, axis)
                start = edge(roi, 1 - axis) + place[axis] * size
                position = start + (cast(k[axis], size.dtype) + 0.5) * size / counts[axis]
                near.append((position >= -1) & (position <= extent))
                point.append(clamp(position, 0, extent - 1))
            terms = weighted_pixels(x, (to_index(images[roi]), c), point, "linear", "border")
            # In the mode max, the official cases take the greatest term, not the greatest interpolated value.
            return select(all_of(near), total_of(terms) if mode == "avg" else reduce(maximum, terms), 0)

        if mode == "max":
            return select(as_expr(product(counts)) > 0, reduce_over(Op.MAX, counts, sample), 0)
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
            start, end = (call(Op.ROUND, rois[roi, column - axis] * spatial_scale) for column in (2, 4))
            size = cast(maximum(end - start + 1, 1), FLOAT32) / pooled_shape[axis]
            firsts.append(clamp(to_index(call(Op.FLOOR, p * size) + start), 0, extent))
            counts.append(maximum(minimum(to_index(call(Op.CEIL, (p + 1) * size) + start), extent) - firsts[-1], 0))
        image = to_index(rois[roi, 0])
        greatest = reduce_over(Op.MAX, counts, lambda row, column: x[image, c, firsts[0] + row, firsts[1] + column])
        return select(equal(minimum(*counts), 0), 0, greatest)

    return compute((rois.shape[0], x.shape[1], *pooled_shape), element, x.dtype)
