"""The geometry of a sliding window, which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import Expr, Extent, Shape, as_expr, as_extent, ceil_div, clamp, maximum, minimum, require
from emx_cgen.ir.build import state_measure
from emx_cgen.ir.graph import Measure
from emx_cgen.limits import MAX_EXTENT
from emx_cgen.ops.common import require_choice
from emx_cgen.ops.context import NodeContext

SHORT_WINDOWS = "SAME with a stride past the kernel"  # a disagreement of onnx and onnxruntime


class _WindowAttributes(TypedDict, total=False):
    auto_pad: str
    dilations: list[int]
    pads: list[int]
    strides: list[int]


class ConvolutionAttributes(_WindowAttributes, total=False):
    group: int
    kernel_shape: list[int]


class PoolingAttributes(_WindowAttributes, total=False):
    ceil_mode: int


@dataclass(frozen=True)
class SlidingWindow:
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape  # padding; negative where the first window starts inside the input
    after: Shape
    output: Shape
    ceil_mode: bool  # the last window may hang over the padding
    may_be_cut: tuple[bool, ...]  # for each axis, whether its only window may be larger than it is with its padding


def per_axis(values: Sequence[int] | None, what: str, count: int, default: int) -> tuple[int, ...]:
    """An attribute with an entry for each axis, none of them under the default."""
    if not values:
        return (default,) * count
    if len(values) != count or not all(default <= value <= MAX_EXTENT for value in values):
        raise InvalidModelError(f"{what} is {list(values)}, but must be {count} numbers of at least {default}")
    return tuple(values)


def padding_for(pads: Sequence[int] | None, rank: int, auto_pad: str = "NOTSET") -> tuple[int, ...]:
    """Returns the padding before each axis and then after each. An `auto_pad` takes the place of stated pads."""
    require_choice(auto_pad, "auto_pad", ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"))
    return per_axis(pads if auto_pad in ("NOTSET", "") else None, "pads", 2 * rank, 0)


def _same_padding(total: Expr, lower: bool, is_pool: bool, node: NodeContext) -> tuple[Extent, Extent]:
    """Where the windows do not reach the end of the axis, onnxruntime moves them towards its middle."""
    needed, shift = maximum(total, 0), maximum(-total - int(lower) - int(not is_pool), 0) // 2
    before = needed - needed // 2 if lower else needed // 2
    shifts = shift != 0 and node.follows_onnxruntime(SHORT_WINDOWS)
    return as_extent(before - shift if shifts else before), as_extent(needed - before)


def _may_overhang(room: Expr, extent: Extent, step: int) -> bool:
    """Whether `room` can lie between -`step` and 0 while the axis has elements."""
    return max(room.lo, (room - extent).lo + 1, 1 - step) <= min(room.hi, -1)


def state_geometry(kernel: Sequence[Extent], gaps: Sequence[int], steps: Sequence[int], pads: Sequence[Extent]) -> None:
    state_measure(Measure.KERNEL, *(taps * gap for taps, gap in zip(kernel, gaps)))
    state_measure(Measure.STRIDE, *steps)
    state_measure(Measure.PADDING, *pads)


def sliding_window(
    spatial: Shape,
    kernel_shape: Sequence[int],
    *,
    node: NodeContext,
    is_pool: bool = False,
    auto_pad: str = "NOTSET",
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    ceil_mode: int = 0,
) -> SlidingWindow:
    rank = len(spatial)
    kernel, steps = per_axis(kernel_shape, "kernel_shape", rank, 1), per_axis(strides, "strides", rank, 1)
    gaps = per_axis(dilations, "dilations", rank, 1)
    padding: list[Extent] = list(padding_for(pads, rank, auto_pad))
    output, may_be_cut = [], [False] * rank
    for axis, (extent, taps, step) in enumerate(zip(spatial, kernel, steps)):
        reach = (taps - 1) * gaps[axis] + 1
        require(reach <= MAX_EXTENT, f"a window of {reach} is too large")
        if auto_pad.startswith("SAME"):
            undilated = is_pool and reach > taps and node.follows_onnxruntime("SAME with dilations")
            total = as_expr((taps if undilated else reach) - 1 - (extent + step - 1) % step)
            padding[axis], padding[rank + axis] = _same_padding(total, auto_pad == "SAME_LOWER", is_pool, node)
            if not undilated:
                output.append(ceil_div(extent, step))
                continue
        room = as_expr(extent + padding[axis] + padding[rank + axis] - reach) + (step - 1 if ceil_mode else 0)
        require(room + step >= 0, f"the window of {reach} is larger than the padded extent of axis {axis + 2}")
        count = maximum(room + step, 0) // step
        if ceil_mode:  # a window never starts in the trailing padding
            count = minimum(count, ceil_div(extent + padding[axis], step))
        elif is_pool and node.follows_practice and _may_overhang(room, extent, step):
            # onnxruntime divides towards zero, so a window that is too large by less than a stride still counts.
            may_be_cut[axis], count = True, maximum(count, clamp(minimum(room + step, extent), 0, 1))
        output.append(as_extent(count))
    state_geometry(kernel, gaps, steps, padding)
    before, after = tuple(padding[:rank]), tuple(padding[rank:])
    return SlidingWindow(kernel, steps, gaps, before, after, tuple(output), bool(ceil_mode), tuple(may_be_cut))
