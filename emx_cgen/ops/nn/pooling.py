"""Pooling. A window is clipped to the input before it is read, so its loops test nothing and serve every channel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from emx_cgen.ir import (
    INT64,
    DType,
    Expr,
    Extent,
    Index,
    Op,
    Shape,
    Tensor,
    accumulator_for,
    all_of,
    as_expr,
    as_extent,
    cast,
    ceil_div,
    clamp,
    compute,
    const,
    equal,
    guard,
    is_nan,
    maximum,
    minimum,
    product,
    ravel,
    reduce_over,
    require,
    select,
    sum_over,
    to_index,
    unravel,
    within,
)
from emx_cgen.ir.extents import typical
from emx_cgen.ir.scalar import identity_of
from emx_cgen.ops.common import replaced, require_choice, require_rank
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.nn.windows import SlidingWindow, sliding_window
from emx_cgen.ops.registry import op
from emx_cgen.ops.tensor.reductions import Read, lp_norm, reduced

_MOST_UNROLLED = 8  # taps


def pooling_window(x: Tensor, kernel_shape: Sequence[int] = (), **geometry: Any) -> SlidingWindow:
    require_rank(x, "X", 3, -1)
    require(len(kernel_shape) > 0, "kernel_shape is missing")
    return sliding_window(x.shape[2:], kernel_shape, is_pool=True, **geometry)


def clipped(window: SlidingWindow, spatial: Shape, place: Index) -> tuple[Shape, Callable[..., list[Expr]]]:
    """How many taps of the window at `place` lie inside the input along each axis, and where each of them is."""
    firsts, counts = [], []
    for axis, (p, extent, gap) in enumerate(zip(place, spatial, window.dilations)):
        start, taps = p * window.strides[axis] - window.before[axis], window.kernel[axis]
        skipped = maximum(ceil_div(-start, gap), 0)
        overhangs = window.after[axis] != 0 or window.ceil_mode
        end = minimum(ceil_div(extent - start, gap), taps) if overhangs else taps
        if window.may_be_cut[axis] and not overhangs:  # the count is then the same at every place
            end = minimum(ceil_div(extent + window.before[axis], gap), taps)
        firsts.append(maximum(start, 0) if gap == 1 else start + skipped * gap)
        counts.append(as_extent(maximum(end - skipped, 0)))
    return tuple(counts), lambda *k: [first + tap * gap for first, tap, gap in zip(firsts, k, window.dilations)]


def pooled(
    x: Tensor, window: SlidingWindow, reducer: Callable[[Shape, Read, Index], Expr], blank: float | None
) -> Tensor:
    """`reducer` gets the extents of the clipped window, a way to read it, and the window's place.

    Where only a short input cuts the window, its loop keeps the kernel's length, so that it can be unrolled. The taps
    past the input then give `blank`, or if that is None, the last element again.
    """
    axes = zip(window.may_be_cut, window.kernel, window.before, window.after)
    keeps_length = [cut and taps <= _MOST_UNROLLED and before == after == 0 for cut, taps, before, after in axes]

    def element(n: Expr, c: Expr, *place: Expr) -> Expr:
        counts, source = clipped(window, x.shape[2:], place)
        kept = [keeps and not isinstance(count, int) for keeps, count in zip(keeps_length, counts)]

        def read(*k: Expr) -> Expr:
            taps = [minimum(tap, maximum(count - 1, 0)) if keeps else tap for tap, count, keeps in zip(k, counts, kept)]
            value = x[(n, c, *source(*taps))]
            is_inside = all_of(tap < count for tap, count, keeps in zip(k, counts, kept) if keeps)
            return value if blank is None else select(is_inside, value, blank)

        lengths = tuple(taps if keeps else count for taps, count, keeps in zip(window.kernel, counts, kept))
        return reducer(lengths, read, place)

    return compute((*x.shape[:2], *window.output), element, x.dtype)


def _separates(x: Tensor, window: SlidingWindow, node: NodeContext) -> bool:
    """Whether a pass for each axis takes half the work. That needs RAM, so only targets with vectors do it."""
    if not (node.numerics.allows_noise and node.target.lanes) or 0 in (*x.shape, *window.output):
        return False
    inputs, outputs = ([typical(extent) for extent in shape] for shape in (x.shape[2:], window.output))
    if window.kernel[-1] > 2 * inputs[-1] + 1 or set(window.dilations) != {1}:  # the last pass reads the padding too
        return False
    passes = sum(taps * math.prod(outputs[: n + 1] + inputs[n + 1 :]) for n, taps in enumerate(window.kernel))
    return math.prod([*window.kernel, *outputs]) >= 2 * passes


def _separated(x: Tensor, window: SlidingWindow, function: Op, dtype: DType) -> Read:
    """Reduces each window an axis at a time. The last pass reads padded rows, so it is the same for all its lanes."""
    spatial, nothing = x.shape[2:], identity_of(function, dtype)

    def along(source: Tensor, axis: int, i: Index) -> Expr:
        counts, places = clipped(window, spatial, replaced([const(0)] * len(spatial), axis, i[axis + 2]))

        def read(k: Expr) -> Expr:
            return source[replaced(i, axis + 2, places(*[k] * len(spatial))[axis])]

        return reduce_over(function, [counts[axis]], read, dtype)

    def one_pass(source: Tensor, axis: int) -> Tensor:
        return compute(replaced(source.shape, axis + 2, window.output[axis]), lambda *i: along(source, axis, i))

    for axis in range(len(spatial) - 1):
        x = one_pass(x, axis)
    before, taps, step = window.before[-1], window.kernel[-1], window.strides[-1]
    padded = compute(
        (*x.shape[:-1], (maximum(window.output[-1], 1) - 1) * step + taps),
        lambda *i: guard(within(i[-1] - before, spatial[-1]), x[(*i[:-1], i[-1] - before)], nothing),
    )
    return lambda *i: reduce_over(function, [taps], lambda k: padded[(*i[:-1], i[-1] * step + k)], dtype)


def _padded_taps(window: SlidingWindow, spatial: Shape, place: Index) -> list[Extent]:
    """How many taps lie inside the input and its padding."""
    return [
        minimum(ceil_div(before + extent + after - p * step, gap), taps)
        for p, extent, before, after, step, gap, taps in zip(
            place, spatial, window.before, window.after, window.strides, window.dilations, window.kernel
        )
    ]


def averaged(
    x: Tensor, window: SlidingWindow, counts_padding: bool, counts_overhang: bool = True, separate: bool = False
) -> Tensor:
    def divisor(place: Index) -> Expr:
        counts = clipped(window, x.shape[2:], place)[0]
        with_padding = window.kernel if counts_overhang else _padded_taps(window, x.shape[2:], place)
        return cast(maximum(product(with_padding if counts_padding else counts), 1), x.dtype.wide)

    if not separate:
        return pooled(x, window, lambda counts, read, place: sum_over(counts, read, x.dtype) / divisor(place), 0)
    sums = _separated(x, window, Op.ADD, accumulator_for(x.dtype))
    # The divisors are a plane of their own, as working one out would keep the last pass scalar.
    sizes = compute(window.output, lambda *place: divisor(place))
    return compute((*x.shape[:2], *window.output), lambda *i: cast(sums(*i), x.dtype.wide) / sizes[i[2:]], x.dtype)


@op("AveragePool")
def average_pool(x: Tensor, *, node: NodeContext, count_include_pad: int = 0, **geometry: Any) -> Tensor:
    window = pooling_window(x, node=node, **geometry)
    stops_at_padding = False
    # Without ceil_mode only a window larger than its axis overhangs, and onnxruntime counts all of it before opset 19.
    may_overhang = window.ceil_mode or (any(window.may_be_cut) and node.opset >= 19)
    if count_include_pad and may_overhang and node.follows_practice:
        last = tuple(as_expr(count - 1) for count in window.output)
        stops_at_padding = all_of(map(equal, _padded_taps(window, x.shape[2:], last), window.kernel)).lo == 0
    # Averages of dequantised values often tie exactly, and another order of the sum would tip them differently.
    separate = _separates(x, window, node) and not (x.definition and x.definition.decoding)
    return averaged(x, window, bool(count_include_pad), not stops_at_padding, separate)


@op("MaxPool")
def max_pool(x: Tensor, *, node: NodeContext, storage_order: int = 0, **geometry: Any) -> list[Tensor]:
    require_choice(storage_order, "storage_order", (0, 1))
    window = pooling_window(x, node=node, **geometry)
    if _separates(x, window, node):
        greatest = compute((*x.shape[:2], *window.output), _separated(x, window, Op.MAX, x.dtype.wide), x.dtype)
    else:
        greatest = pooled(x, window, lambda counts, read, _: reduce_over(Op.MAX, counts, read), None)
    return [greatest, _positions_of(greatest, x, window, bool(storage_order))] if node.wants(1) else [greatest]


def _positions_of(greatest: Tensor, x: Tensor, window: SlidingWindow, column_major: bool) -> Tensor:
    """Returns where in all of `x` each maximum first occurs."""
    spatial = x.shape[2:]

    def first(n: Expr, c: Expr, *place: Expr) -> Expr:
        counts, source = clipped(window, spatial, place)

        def candidate(*k: Expr) -> Expr:
            value = x[(n, c, *source(*k))]
            matches = equal(value, greatest[(n, c, *place)]) | is_nan(value)
            return select(matches, ravel(source(*k), spatial), product(spatial))

        return clamp(reduce_over(Op.MIN, counts, candidate), 0, maximum(product(spatial) - 1, 0))

    within_plane = compute(greatest.shape, first, INT64)

    def position(*i: Expr) -> Expr:
        found = to_index(within_plane[i])
        found = ravel(unravel(found, spatial)[::-1], spatial[::-1]) if column_major else found
        return ravel(i[:2], x.shape[:2]) * product(spatial) + found

    return compute(greatest.shape, position, INT64)


@op("LpPool")
def lp_pool(x: Tensor, *, node: NodeContext, p: float, **geometry: Any) -> Tensor:
    return pooled(x, pooling_window(x, node=node, **geometry), lambda counts, read, _: lp_norm(counts, read, x, p), 0)


@op("GlobalAveragePool", "GlobalMaxPool")
def global_pool(x: Tensor, *, node: NodeContext) -> Tensor:
    require_rank(x, "X", 2, -1)
    if node.follows_practice:  # as after a window that fitted nowhere; the mean of nothing would be NaN
        for extent in x.shape[2:]:
            require(as_expr(extent) > 0, "there is nothing to pool; the input is too small for the layers before")
    return reduced(x, range(2, x.rank), "ReduceMax" if node.op_type == "GlobalMaxPool" else "ReduceMean")


@op("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float) -> Tensor:
    require_rank(x, "X", 2, -1)
    shape = (*x.shape[:2], *(1,) * (x.rank - 2))
    return compute(shape, lambda *i: lp_norm(x.shape[2:], lambda *k: x[i[:2] + k], x, p), x.dtype)
