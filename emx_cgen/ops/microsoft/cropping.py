"""Cutting windows out of a tensor: at even steps, or in boxes that are then resized."""

from __future__ import annotations

from emx_cgen.ir import (
    Expr,
    Extent,
    Op,
    Status,
    Tensor,
    as_expr,
    call,
    cast,
    clamp,
    compute,
    equal,
    maximum,
    require,
    select,
    to_index,
)
from emx_cgen.limits import MAX_EXTENT
from emx_cgen.ops.common import (
    axis_of,
    indices,
    replaced,
    require_below,
    require_choice,
    require_one_type,
    require_rank,
    require_shape,
)
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Floats, Integers
from emx_cgen.ops.vision.sampling import require_pixels


@op("UnfoldTensor", domain=MICROSOFT)
def unfold(x: Tensor, *, size: int, dim: int = -1, step: int = 1) -> Tensor:
    axis = axis_of(dim, x.rank)
    require(0 < size <= MAX_EXTENT and step > 0, "size and step must be positive")
    require(as_expr(x.shape[axis]) >= size, f"size is {size}, which is more than the axis holds")
    step = min(step, MAX_EXTENT)
    shape = (*replaced(x.shape, axis, maximum(x.shape[axis] - size, 0) // step + 1), size)
    return compute(shape, lambda *i: x[replaced(i[:-1], axis, i[axis] * step + i[-1])])


def _positions(boxes: Tensor, axis: int, count: Extent, extent: Extent) -> Tensor:
    """Returns where each box is sampled along an axis, in pixels. The outer samples lie exactly on its edges."""
    work = boxes.dtype.wide

    def position(box: Expr, k: Expr) -> Expr:
        first, last, span = boxes[box, axis], boxes[box, axis + 2], cast(extent - 1, work)
        stride = (last - first) * span / cast(maximum(count - 1, 1), work)
        inner = select(equal(k, 0), first * span, first * span + cast(k, work) * stride)
        return select(equal(count, 1), 0.5 * (first + last) * span, select(equal(k, count - 1), last * span, inner))

    return compute((boxes.shape[0], count), position)


@op("CropAndResize", domain=MICROSOFT)
def crop_and_resize(
    x: Floats,
    boxes: Floats,
    images: Integers,
    size: Integers,
    *,
    node: NodeContext,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    require_choice(mode.lower(), "mode", ("bilinear", "nearest"))
    require_one_type(x, boxes)
    require_rank(x, "X", 4)
    require_rank(images, "batch_indices", 1)
    require_shape(boxes, "rois", (images.shape[0], 4))
    require_shape(size, "crop_size", (2,))
    require_pixels(x)
    require_below(images, x.shape[0], "a batch index is out of range")
    wanted = indices(size)
    for extent in wanted:
        require(as_expr(extent) > 0, "crop_size must be positive", Status.INVALID_VALUE)
    shape = node.shape([boxes.shape[0], x.shape[1], *wanted])
    rows, columns = (_positions(boxes, axis, shape[2 + axis], x.shape[2 + axis]) for axis in range(2))
    height, width = x.shape[2:]

    def element(box: Expr, c: Expr, h: Expr, w: Expr) -> Expr:
        row, column = rows[box, h], columns[box, w]

        def pixel(row_rounding: Op, column_rounding: Op) -> Expr:
            down = clamp(to_index(call(row_rounding, row)), 0, height - 1)
            across = clamp(to_index(call(column_rounding, column)), 0, width - 1)
            return cast(x[to_index(images[box]), c, down, across], row.dtype)

        def between(low: Expr, high: Expr, position: Expr) -> Expr:
            return low + (high - low) * (position - call(Op.FLOOR, position))

        if mode.lower() == "nearest":
            value = pixel(Op.ROUND, Op.ROUND)
        else:
            top, bottom = (between(pixel(y, Op.FLOOR), pixel(y, Op.CEIL), column) for y in (Op.FLOOR, Op.CEIL))
            value = between(top, bottom, row)
        inside = (row >= 0) & (row <= height - 1) & (column >= 0) & (column <= width - 1)
        return select(inside, value, extrapolation_value)

    return compute(shape, element, x.dtype)
