"""Operators that cut tensors, join them, or add a border."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from emx_cgen.ir import (
    INT64,
    Expr,
    Extent,
    Op,
    Status,
    Tensor,
    as_expr,
    as_extent,
    blank,
    cast,
    ceil_div,
    clamp,
    compute,
    const,
    equal,
    guard,
    held,
    maximum,
    minimum,
    not_equal,
    require,
    require_equal,
    select,
    to_index,
    within,
)
from emx_cgen.ir.build import state_measure
from emx_cgen.ir.expr import named
from emx_cgen.ir.extents import is_run_time
from emx_cgen.ir.graph import Measure
from emx_cgen.ir.lifting import simplified_clamp
from emx_cgen.limits import INDEX_LIMIT, MAX_EXTENT
from emx_cgen.ops.common import (
    axes_of,
    axis_of,
    elements,
    for_axis,
    indices,
    operand_or_attribute,
    replaced,
    require_choice,
    require_rank,
    run_time_axes,
    scalar_of,
)
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.movement import concatenated, padded, sliced
from emx_cgen.ops.registry import op

_MOST_LISTED = 16


@op("Concat")
def concat(*parts: Tensor, axis: int = 1) -> Tensor:
    state_measure(Measure.TENSORS, len(parts))
    return concatenated(parts, axis_of(axis, parts[0].rank))


@op("Split")
def split(
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    node: NodeContext,
    axis: int = 0,
    split: list[int] | None = None,
    num_outputs: int | None = None,
) -> list[Tensor]:
    axis, count = axis_of(axis, x.rank), node.output_count
    total = x.shape[axis]
    require(num_outputs in (None, count), f"num_outputs is {num_outputs}, but it has {count} outputs")
    lengths = operand_or_attribute(sizes, split)
    if not lengths:
        each = ceil_div(total, count) if num_outputs else total // count
        lengths = [clamp(total - part * each, 0, each) if num_outputs else each for part in range(count)]
    require(len(lengths) == count, f"it has {len(lengths)} lengths for {count} outputs")
    listed = f" {lengths}" if count <= _MOST_LISTED else ""
    problem = f"the lengths{listed} do not add up to {total}"
    parts = []
    start: Extent = 0
    for output, length in enumerate(lengths):
        require(within(length, total - start + 1), problem)
        shape = node.shape(replaced(x.shape, axis, minimum(length, total) if as_expr(length).reads else length), output)
        parts.append(sliced(x, axis, start, shape[axis]))
        start = start + shape[axis]
        # As an expression, each offset would repeat all those before it.
        if count > _MOST_LISTED and len(as_expr(start).args) > 2:
            start = named(as_expr(start))
    require(equal(start, total), problem)
    return parts


def _from_front(bound: Expr, extent: Extent) -> Expr:
    """Exporters write "to the end" as a huge number, which must not linger in a dynamic shape."""
    if bound in (INDEX_LIMIT, -INDEX_LIMIT):
        return as_expr(extent if bound.value > 0 else -1)
    return select(bound < 0, bound + extent, bound)


def _slice(
    x: Tensor,
    starts: list[Extent],
    ends: list[Extent],
    axes: list[Extent] | None,
    steps: list[Extent] | None,
    node: NodeContext,
    widths: Sequence[int | None] = (),
) -> Tensor:
    """`widths` says by how much each end lies past its start, where only that is known of them."""
    chosen = run_time_axes(range(len(starts)) if axes is None else axes, x.rank)
    steps = [1] * len(starts) if steps is None else steps
    require(len(starts) == len(ends) == len(chosen) == len(steps), "starts, ends, axes and steps differ in length")
    firsts, strides, shape = [], [], []
    for axis, extent in enumerate(x.shape):
        step = as_expr(for_axis(axis, chosen, steps, 1))
        require(not_equal(step, 0), "a step is 0", Status.INVALID_VALUE)
        start, end = as_expr(for_axis(axis, chosen, starts, 0)), as_expr(for_axis(axis, chosen, ends, extent))
        if end == INDEX_LIMIT and step.hi < 0 and node.follows_onnxruntime("the greatest end with a negative step"):
            end = -end
        most = -start.value if start.is_const and start.value < 0 < step.lo else None  # as of x[-3:]
        for named_axis, width in zip(chosen, widths):
            most = width if named_axis == axis and width is not None and step.lo > 0 else most
        start, end = _from_front(start, extent), _from_front(end, extent)
        first = held(select(step > 0, clamp(start, 0, extent), clamp(start, 0, extent - 1)), "first")
        span = select(step > 0, clamp(end, 0, extent) - first, first - clamp(end, -1, extent - 1))
        count = as_expr(ceil_div(maximum(span, 0), maximum(select(step > 0, step, -step), 1)))
        count = minimum(count, most) if most is not None and count.hi > most and most < MAX_EXTENT else count
        if min(start.lo, end.lo, (end - start).lo, step.lo) >= 0 and (end - start).hi < count.hi and not count.reads:
            count = minimum(count, end - start)  # the same number, with the bound of x[past : past + n]
        firsts.append(first)
        strides.append(step)
        shape.append(minimum(count, extent) if count.reads else count)
    return compute(node.shape(shape), lambda *i: x[[first + k * step for first, k, step in zip(firsts, i, strides)]])


@op("Slice")
def slice_by_attributes(
    x: Tensor, *, node: NodeContext, starts: list[int], ends: list[int], axes: list[int] | None = None
) -> Tensor:
    first, last = ([as_extent(to_index(bound)) for bound in bounds] for bounds in (starts, ends))
    return _slice(x, first, last, operand_or_attribute(None, axes), None, node)


@op("Slice", since=10)
def slice_by_operands(
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
    *,
    node: NodeContext,
) -> Tensor:
    operands = [starts, ends, axes, steps]
    if any(operand and is_run_time(operand.size) for operand in operands):
        starts, ends, axes, steps = _of_fixed_length(x, starts, ends, axes, steps)
    first, last = indices(starts, to_index), indices(ends, to_index)
    strides = indices(steps, simplified_clamp) if steps else None
    widths = list(map(_width, elements(starts), elements(ends)))
    return _slice(x, first, last, operand_or_attribute(axes), strides, node, widths)


def _width(start: Expr, end: Expr) -> int | None:
    """Returns the length of x[i : i + 1], where `i` comes from data."""
    (base, before), (other, after) = _with_offset(start), _with_offset(end)
    return after - before if base.reads and base is other and after >= before else None


def _with_offset(value: Expr) -> tuple[Expr, int]:
    """An int64 as another one plus a small number."""
    if value.op is Op.ADD and value.dtype is INT64:
        for base, number in (value.args, value.args[::-1]):
            if number.is_const and 0 <= number.value < MAX_EXTENT:
                base, offset = _with_offset(base)
                return base, offset + int(number.value)
    return value, 0


def _of_fixed_length(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Slice's operands, where data decides the length of some. An axis that they do not reach stays whole."""
    length = starts.size
    for operand in filter(None, (starts, ends, axes, steps)):
        require_rank(operand, f"the operand {operand.name!r}", 1)
        length = require_equal(length, operand.size, "the lengths of starts, ends, axes and steps")
    if axes and not isinstance(length, int):
        return starts, ends, axes, steps
    require(as_expr(length) <= x.rank, f"it has more starts than {x} has axes")
    count = int(min(as_expr(length).hi, x.rank))

    def filled_up(operand: Tensor, default: int) -> Tensor:
        fill = const(min(default, int(operand.dtype.limits[1])), operand.dtype)
        return compute([count], lambda i: guard(i < length, operand[i], fill), operand.dtype)

    return filled_up(starts, 0), filled_up(ends, 2**63 - 1), axes and filled_up(axes, 0), steps and filled_up(steps, 1)


def _pad(
    x: Tensor, pads: list[Extent], axes: Sequence[Extent], mode: str, fill: Expr | None, node: NodeContext
) -> Tensor:
    require_choice(mode, "mode", ("constant", "reflect", "edge", "wrap"))
    require(len(pads) == 2 * len(axes), f"it has {len(pads)} pads for {len(axes)} axes")
    chosen = run_time_axes(axes, x.rank)
    before = [for_axis(axis, chosen, pads[: len(axes)], 0) for axis in range(x.rank)]
    after = [for_axis(axis, chosen, pads[len(axes) :], 0) for axis in range(x.rank)]
    grown = [extent + a + b for extent, a, b in zip(x.shape, before, after)]
    if node.declared_shape() is None:  # pads from data get their room on top of the input's
        grown = [
            minimum(new, old + node.extent(maximum(new - old, 0))) if as_expr(new).reads else new
            for old, new in zip(x.shape, grown)
        ]
    shape = node.shape(grown)
    if mode == "constant":
        return padded(x, before, shape, fill)
    # Negative pads crop first, and the border is made of what is left.
    cropped = [maximum(-a, 0) for a in before]
    kept = [extent - crop + minimum(b, 0) for extent, crop, b in zip(x.shape, cropped, after)]
    for length, extent in zip(kept, shape):
        require((length > 0) | equal(extent, 0), f"an empty axis cannot be padded in mode {mode}")

    def source(axis: int, i: Expr) -> Expr:
        position, length = i - maximum(before[axis], 0), kept[axis]
        if before[axis] == after[axis] == 0:
            return i
        if mode == "reflect":
            period = maximum(2 * length - 2, 1)
            return cropped[axis] + minimum(position % period, period - position % period)
        return cropped[axis] + (clamp(position, 0, length - 1) if mode == "edge" else position % maximum(length, 1))

    return compute(shape, lambda *i: x[list(itertools.starmap(source, enumerate(i)))])


@op("Pad")
def pad_by_attributes(
    x: Tensor,
    *,
    node: NodeContext,
    mode: str,
    value: float,
    pads: list[int] | None = None,
    paddings: list[int] | None = None,
) -> Tensor:
    fill = cast(const(value), x.dtype)
    return _pad(x, operand_or_attribute(None, pads or paddings) or [], range(x.rank), mode, fill, node)


@op("Pad", since=11)
def pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, node: NodeContext, mode: str
) -> Tensor:
    fill = scalar_of(value) if value and value.size != 0 else None
    return _pad(x, indices(pads), indices(axes) if axes else range(x.rank), mode, fill, node)


@op("CenterCropPad")
def center_crop_pad(x: Tensor, target: Tensor, *, node: NodeContext, axes: list[int] | None = None) -> Tensor:
    chosen = range(x.rank) if axes is None else axes_of(axes, x.rank)
    require_equal(target.size, len(chosen), "the lengths of the shape and of the axes")
    wanted = dict(zip(chosen, indices(target)))
    shape = node.shape([wanted.get(axis, extent) for axis, extent in enumerate(x.shape)])
    before = [maximum(new - old, 0) // 2 - maximum(old - new, 0) // 2 for old, new in zip(x.shape, shape)]
    return padded(x, before, shape)


@op("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    require_rank(x, "the input", 2, -1)
    shift = simplified_clamp(scalar_of(k)) if k else 0

    def element(*i: Expr) -> Expr:
        return select(i[-1] >= i[-2] + shift if upper else i[-1] <= i[-2] + shift, x[i], blank(x.dtype))

    return compute(x.shape, element)
