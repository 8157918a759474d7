"""Resize and Upsample, an axis at a time. Positions and weights are tables, which fold where the sizes are fixed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import Any

from emx_cgen.errors import InvalidModelError, UnsupportedError
from emx_cgen.ir import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    DType,
    Expr,
    Extent,
    Op,
    Status,
    Tensor,
    absolute,
    any_of,
    as_expr,
    call,
    cast,
    clamp,
    compute,
    const,
    constant,
    define_extent,
    equal,
    maximum,
    minimum,
    require,
    select,
    sum_over,
    to_index,
    within,
)
from emx_cgen.ir.build import state_measure
from emx_cgen.ir.graph import Measure
from emx_cgen.ops.broadcasting import converted, elementwise
from emx_cgen.ops.common import axes_of, elements, fixed, indices, replaced, require_choice
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.registry import op

RADIUS = {"linear": 1, "cubic": 2}
_MOST_UNCHECKED_RADIUS = 1024
_CROP = "tf_crop_and_resize"
_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_TRANSFORMS = (*_CENTRED, "align_corners", "asymmetric", "tf_half_pixel_for_nn", _CROP)
_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "round_prefer_floor": lambda x: call(Op.CEIL, x - 0.5),
    "round_prefer_ceil": lambda x: call(Op.FLOOR, x + 0.5),
    "floor": lambda x: call(Op.FLOOR, x),
    "ceil": lambda x: call(Op.CEIL, x),
}


def filter_weight(mode: str, offset: Expr, a: float = -0.75) -> Expr:
    """How much a sample counts at `offset` from the point that is interpolated."""
    d = absolute(offset)
    if mode == "linear":
        return maximum(1 - d, 0)
    return select(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, select(d < 2, a * (d - 1) * (d - 2) * (d - 2), 0))


@dataclass(frozen=True)
class _Axis:
    number: int
    old: Extent
    new: Extent
    scale: Expr
    transform: str
    roi: tuple[Expr, Expr]
    is_ratio: bool  # the scale is merely new / old, rounded
    dtype: DType

    def source(self, place: Expr, exactly: bool = False) -> Expr:
        """Returns where in the input a place of the output lies."""
        dtype = FLOAT64 if exactly else self.dtype
        x, old, new, start, end = (cast(value, dtype) for value in (place, self.old, self.new, *self.roi))
        scale = new / old if self.is_ratio else cast(self.scale, dtype)
        if self.transform == "align_corners":
            return x * (old - 1) / maximum(new - 1, 1)
        if self.transform == _CROP:
            spread = start * (old - 1) + x * (end - start) * (old - 1) / maximum(new - 1, 1)
            return select(as_expr(self.new) > 1, spread, 0.5 * (start + end) * (old - 1))
        x = x if self.transform == "asymmetric" else x + 0.5
        x = x * old / new if exactly and self.is_ratio else x / scale
        if self.transform == "half_pixel_symmetric" and not self.is_ratio:
            x = old / 2 * (1 - new / (scale * old)) + x
        x = x - 0.5 if self.transform in _CENTRED else x
        return select(as_expr(self.new) > 1, x, 0) if self.transform == "pytorch_half_pixel" else x

    @property
    def factor(self) -> int | None:
        """The scale, if it is known to be a whole number."""
        whole = as_expr(self.new) // maximum(self.old, 1) if isinstance(self.old, int) else self.new // self.old
        exact = whole.is_const and whole * self.old == self.new and (self.is_ratio or self.scale == whole.value)
        return int(whole.value) if exact and whole.value > 0 else None

    @property
    def is_unchanged(self) -> bool:
        return self.factor == 1 and (self.transform != _CROP or (self.roi[0] == 0 and self.roi[1] == 1))


def _nearest_places(axis: _Axis, rounding: str, node: NodeContext) -> Callable[[Expr], Expr]:
    is_centred = axis.transform in _CENTRED and "round" in rounding
    repeats = is_centred or (axis.transform, rounding) == ("asymmetric", "floor")
    if repeats and (factor := axis.factor):
        return lambda place: place // factor

    def rounded(x: Expr) -> Expr:
        if rounding == "by_direction":  # before opset 11
            return select(axis.scale < 1, call(Op.CEIL, x), call(Op.FLOOR, x))
        return _ROUNDINGS[rounding](x)

    def table(exactly: bool) -> Tensor:
        return compute([axis.new], lambda i: clamp(to_index(rounded(axis.source(i, exactly))), 0, axis.old - 1), INT32)

    divides_exactly = not axis.is_ratio and axis.scale.is_const and math.frexp(axis.scale.value)[0] == 0.5
    is_exact = divides_exactly and axis.transform in ("asymmetric", "half_pixel", "pytorch_half_pixel")
    # Sizes are exact, so the text's formula decides. A scale is rounded already, and float32 mostly undoes that.
    in_float32 = node.follows_onnxruntime() if axis.is_ratio else node.follows_practice
    places = table(exactly=not (is_exact or in_float32))
    return lambda place: to_index(places[place])


def _nearest(x: Tensor, axes: Sequence[_Axis], rounding: str, node: NodeContext) -> Tensor:
    places = {axis.number: _nearest_places(axis, rounding, node) for axis in axes}
    extents = {axis.number: axis.new for axis in axes}
    shape = [extents.get(number, extent) for number, extent in enumerate(x.shape)]
    return compute(shape, lambda *index: x[[places[a](i) if a in places else i for a, i in enumerate(index)]])


def _interpolated(x: Tensor, axis: _Axis, mode: str, a: float, antialias: bool, exclude_outside: bool) -> Tensor:
    squeeze = cast(minimum(axis.scale, 1) if antialias else 1, axis.dtype)
    radius = to_index(call(Op.CEIL, RADIUS[mode] / squeeze))
    if radius.hi > _MOST_UNCHECKED_RADIUS:  # a tiny scale makes it huge, but then the axis is empty
        radius = select(as_expr(axis.new) > 0, radius, 1)
    taps = 2 * define_extent(radius, None if radius.is_const else 2 * RADIUS[mode] * (axis.old + 1), "radius")
    centres = compute([axis.new], lambda place: axis.source(place))
    firsts = compute([axis.new], lambda i: to_index(call(Op.FLOOR, centres[i])) + 1 - taps // 2, INT32)

    def raw_weight(place: Expr, tap: Expr) -> Expr:
        position = to_index(firsts[place]) + tap
        value = filter_weight(mode, (position - centres[place]) * squeeze, a)
        return select(within(position, axis.old), value, 0) if exclude_outside else value

    totals = compute([axis.new], lambda i: sum_over([taps], lambda k: raw_weight(i, k), axis.dtype))

    def weight(place: Expr, tap: Expr) -> Expr:
        if squeeze == 1 and not exclude_outside:
            return raw_weight(place, tap)
        return raw_weight(place, tap) / select(equal(totals[place], 0), 1, totals[place])

    weights = compute([axis.new, taps], weight) if isinstance(taps, int) else None

    def element(*i: Expr) -> Expr:
        def term(tap: Expr) -> Expr:
            place = i[axis.number]
            share = weights[place, tap] if weights else weight(place, tap)
            value = share * x[replaced(i, axis.number, clamp(to_index(firsts[place]) + tap, 0, axis.old - 1))]
            # This may turn out to be the batch axis, along which a NaN must not spread.
            return select(equal(share, 0), 0, value) if axis.scale.reads else value

        if isinstance(taps, int) and taps <= 4:
            return reduce(Expr.__add__, (term(const(tap)) for tap in range(taps)))
        return sum_over([taps], term, axis.dtype)

    return compute(replaced(x.shape, axis.number, axis.new), element)


def _scaled(extent: Extent, scale: Expr, node: NodeContext) -> Extent:
    """Halves, doubles and the like stay in the index algebra."""
    if scale.is_const and (ratio := Fraction(scale.value)).denominator <= 64 and ratio < 2**16:
        return extent * ratio.numerator // ratio.denominator
    # In float32, 10 times 0.7 is 7, as it was for whoever wrote that scale.
    return to_index(cast(extent, FLOAT32 if node.follows_practice else FLOAT64) * scale)


def _moving(axes: Sequence[_Axis], antialias: bool, node: NodeContext) -> list[_Axis]:
    """The axes that need work. onnxruntime also passes over some whose extent stays while their samples move."""
    moving = [axis for axis in axes if not axis.is_unchanged]
    any_changes = any(axis.new != axis.old for axis in moving)
    fewer = [axis for axis in moving if axis.new != axis.old or (any_changes and not antialias and axis.factor != 1)]
    if len(fewer) < len(moving) and any(axis.transform == _CROP for axis in moving):
        return fewer if node.follows_onnxruntime("whether an axis that keeps its extent is cropped") else moving
    return fewer if node.follows_practice else moving


def _from_sizes(old: Sequence[Extent], sizes: Sequence[Extent], policy: str) -> tuple[Sequence[Extent], list[Expr]]:
    for size in sizes:
        require(size >= 0, "a size is negative", Status.INVALID_VALUE)
    ratios = [cast(size, FLOAT32) / cast(maximum(extent, 1), FLOAT32) for size, extent in zip(sizes, old)]
    if policy == "stretch":
        return sizes, ratios
    scale = reduce(minimum if policy == "not_larger" else maximum, ratios)
    return [to_index(call(Op.ROUND, scale * extent)) for extent in old], [scale] * len(old)


def _as_type(result: Tensor, dtype: DType, antialias: bool, node: NodeContext) -> Tensor:
    if not dtype.is_integer or (not antialias and node.follows_practice):
        return converted(result, dtype)
    return elementwise(lambda value: call(Op.RINT, value), result, dtype=dtype)


@op("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    node: NodeContext,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    transform, policy = coordinate_transformation_mode, keep_aspect_ratio_policy
    require_choice(mode, "mode", ("nearest", *RADIUS))
    require_choice(transform, "coordinate_transformation_mode", _TRANSFORMS)
    require_choice(policy, "keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"))
    if node.opset >= 11 and node.op_type == "Resize":
        require_choice(nearest_mode, "nearest_mode", list(_ROUNDINGS))
    numbers = axes_of(axes, x.rank) if axes else list(range(x.rank))
    old, count = [x.shape[number] for number in numbers], len(numbers)
    given = [operand for operand in (scales, sizes) if operand and operand.size != 0]
    if len(given) != 1 or fixed(given[0].size, "the length of the scales or the sizes") != count:
        raise InvalidModelError(f"it needs either scales or sizes, with one element for each of {count} axes")
    bounds = [const(0.0)] * count + [const(1.0)] * count
    if transform == _CROP and roi and roi.size != 0:
        bounds = elements(converted(roi, roi.dtype.wide))
        require(len(bounds) == 2 * count, f"roi must have a start and an end for each of {count} axes")
    spans = list(zip(bounds, bounds[count:]))

    if given[0] is sizes:
        new, factors = _from_sizes(old, indices(given[0]), policy)
    else:
        factors = elements(converted(given[0], FLOAT32))
        for factor in factors:
            require((factor > 0) & (factor < 2.0**31), "a scale is not a positive number", Status.INVALID_VALUE)
        new = [_scaled(extent, factor, node) for extent, factor in zip(old, factors)]
    state_measure(Measure.SCALE, *factors)
    wanted = dict(zip(numbers, new))
    shape = node.shape([wanted.get(number, extent) for number, extent in enumerate(x.shape)])

    dtype = FLOAT64 if x.dtype is FLOAT64 or (x.dtype.is_integer and x.dtype.bits > 16) else FLOAT32
    is_ratio = given[0] is sizes and policy == "stretch"
    listed = [
        _Axis(number, x.shape[number], shape[number], factor, transform, span, is_ratio, dtype)
        for number, factor, span in zip(numbers, factors, spans)
    ]
    for axis in listed:
        if not axis.factor:
            require((as_expr(axis.old) > 0) | equal(axis.new, 0), "an empty axis is given a size")
    changed = _moving(sorted(listed, key=lambda axis: -axis.number), bool(antialias), node)
    if mode == "nearest" or not changed:
        result = _nearest(x, [replace(axis, dtype=FLOAT32) for axis in changed], nearest_mode, node)
    elif x.dtype.is_float or x.dtype.is_integer:
        result = converted(x, dtype)
        for axis in sorted(changed, key=lambda axis: not (as_expr(axis.new) < axis.old).lo):  # shrink first
            result = _interpolated(result, axis, mode, cubic_coeff_a, bool(antialias), bool(exclude_outside))
        result = _as_type(result, x.dtype, bool(antialias), node)
    else:
        raise UnsupportedError(f"elements of {x.dtype} cannot be interpolated", "use the mode nearest")
    return _extrapolated(result, changed, extrapolation_value) if transform == _CROP else result


def _extrapolated(x: Tensor, axes: Sequence[_Axis], value: float) -> Tensor:
    def outside(axis: _Axis) -> Tensor:
        return compute([axis.new], lambda i: (axis.source(i) < 0) | (axis.source(i) > axis.old - 1), BOOL)

    tables = {axis.number: outside(axis) for axis in axes}
    fill = cast(const(value), x.dtype)
    return compute(x.shape, lambda *i: select(any_of(table[i[a]] for a, table in tables.items()), fill, x[i]))


@op("Resize", "Upsample")
def resize_by_scales(
    x: Tensor, factors: Tensor | None = None, *, node: NodeContext, mode: str, **stated: Any
) -> Tensor:
    """The forms before opset 11."""
    if factors is None:
        listed = stated["scales"] if "scales" in stated else [1, 1, stated["height_scale"], stated["width_scale"]]
        factors = constant(listed, FLOAT32)
    mode = "linear" if mode == "bilinear" else mode
    rounding = "floor" if all((factor >= 1).lo for factor in elements(factors)) else "by_direction"
    return resize(
        x, None, factors, node=node, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding
    )
