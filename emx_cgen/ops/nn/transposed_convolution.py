"""ConvTranspose and Col2Im, which spread each input element over a window of the output."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from emx_cgen.ir import (
    BOOL,
    FLOAT32,
    Expr,
    Extent,
    Index,
    Op,
    Status,
    Tensor,
    all_of,
    as_expr,
    as_extent,
    ceil_div,
    compute,
    const,
    equal,
    guard,
    maximum,
    minimum,
    product,
    ravel,
    reduce_over,
    require,
    require_equal,
    sum_over,
    unravel,
    within,
)
from emx_cgen.ir.contraction import Convolution
from emx_cgen.ops.common import checked_size, indices, require_rank
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.linalg.matrices import contract
from emx_cgen.ops.nn.convolution import weight_extents, with_channel_bias
from emx_cgen.ops.nn.windows import SHORT_WINDOWS, padding_for, per_axis, state_geometry
from emx_cgen.ops.registry import op

_FEW_TAPS, _DEEP = 16, 64  # of all features together; input channels


@dataclass(frozen=True)
class _Blocks:
    """Along one axis, tap t of block b lands at `b * stride + t * dilation - offset`."""

    count: Extent
    taps: Extent
    stride: int
    dilation: int
    offset: Extent
    covers: bool = False  # exactly one tap lands on each place
    overlaps_once: bool = False  # at most two do, and the target has room for code that lists them

    def sources(self, place: Expr) -> tuple[Extent, Callable[[Expr], tuple[Expr, Expr, Expr]]]:
        """How many candidates there are for a place; and of each its block, its tap, and whether it lands there."""
        position = place + self.offset
        last, phase = position // self.stride, position % self.stride
        if self.covers:
            return 1, lambda _: (last, phase, const(True))
        if self.dilation > 1:

            def by_tap(tap: Expr) -> tuple[Expr, Expr, Expr]:
                start = position - tap * self.dilation
                lands = equal(start % self.stride, 0) & within(start, self.count * self.stride)
                return start // self.stride, tap, lands

            return self.taps, by_tap
        if self.overlaps_once:

            def by_block(k: Expr) -> tuple[Expr, Expr, Expr]:
                tap = phase + k * self.stride
                return last - k, tap, (tap < self.taps) & within(last - k, self.count)

            return 2, by_block
        first = maximum(last - self.count + 1, 0)
        count = maximum(minimum(last + 1, ceil_div(self.taps - phase, self.stride)) - first, 0)
        return as_extent(count), lambda k: (last - first - k, phase + (first + k) * self.stride, const(True))


def _overlapped(axes: Sequence[_Blocks], place: Index, read: Callable[[Index, Expr], Expr], x: Tensor) -> Expr:
    """The sum of what lands on a place. `read` takes a block's coordinates and the number of a tap."""
    counts, sources = zip(*(axis.sources(p) for axis, p in zip(axes, place)))

    def term(*k: Expr) -> Expr:
        block, tap, lands = zip(*(source(own) for source, own in zip(sources, k)))
        return guard(all_of(lands), read(block, ravel(tap, [axis.taps for axis in axes])), 0)

    if x.dtype is FLOAT32 and len(axes) <= 2 and all(axis.overlaps_once for axis in axes):
        # Written out, most terms vanish or lose their tests once the loop over places is split into phases.
        return sum((term(*map(const, k)) for k in itertools.product((0, 1), repeat=len(axes))), const(0.0))
    return reduce_over(Op.OR, counts, term) if x.dtype is BOOL else sum_over(counts, term, x.dtype)


def _crop(excess: Extent, auto_pad: str) -> Extent:
    """How much of the full result goes before the wanted part."""
    return as_extent(excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2)


@op("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    node: NodeContext,
    auto_pad: str,
    group: int,
    kernel_shape: list[int] | None = None,
    output_shape: list[int] | None = None,
    **geometry: list[int],
) -> Tensor:
    """Builds one convolution, whose channels then move to their places in the output; no zero is ever inserted.

    Along an axis whose stride divides the kernel, the convolution sums the taps and has a channel for each phase of the
    output. Along any other it has a channel for each tap, and the sum is taken afterwards.
    """
    rank = x.rank - 2
    channels, features, *kernel = weight_extents(x, w, kernel_shape)
    require(group > 0 and channels % group == 0, f"{channels} input channels do not divide into {group} groups")
    require_equal(x.shape[1], channels, "the channels of the input and of the weights")
    strides, dilations = (per_axis(geometry.get(name), name, rank, 1) for name in ("strides", "dilations"))
    extra = per_axis(geometry.get("output_padding"), "output_padding", rank, 0)
    pads = padding_for(geometry.get("pads"), rank, auto_pad)
    if output_shape and len(output_shape) == x.rank:  # some exporters include the batch and the channels
        output_shape = output_shape[2:]
    stated = per_axis(output_shape, "output_shape", rank, 0)
    state_geometry(kernel, dilations, strides, (*pads, *extra))

    # With a channel for each tap, so few still fill only one tile, and the input needs no padded copy.
    is_narrow = bool(as_expr(features * product(kernel)).hi <= _FEW_TAPS and as_expr(channels // group).lo >= _DEEP)
    is_roomy = bool(node.target.lanes) and not node.target.bare_metal
    axes, output, summed, padding = [], [], [], []
    for axis, (extent, taps, stride, dilation) in enumerate(zip(x.shape[2:], kernel, strides, dilations)):
        wanted: Extent
        full = stride * (extent - 1) + extra[axis] + (taps - 1) * dilation + 1
        if output_shape:
            wanted, before = stated[axis], _crop(maximum(full - stated[axis], 0), auto_pad)
        elif auto_pad.startswith("SAME"):
            is_short = bool(as_expr(full) < extent * stride)
            wanted = full if is_short and node.follows_onnxruntime(SHORT_WINDOWS) else extent * stride
            before = _crop(full - wanted, auto_pad)
        else:
            wanted, before = full - pads[axis] - pads[rank + axis], pads[axis]
        require(wanted >= 0, f"the pads of axis {axis + 2} are larger than the output")
        output.append(as_extent(maximum(wanted, 0)))
        by_phase = (
            taps % stride == 0 and 1 in (stride, dilation) and not (is_roomy and is_narrow and taps == 2 * stride > 2)
        )
        summed.append(taps // stride if by_phase else 1)
        reach = (summed[-1] - 1) * dilation
        skipped = min(max(before, 0) // stride, reach) if isinstance(before, int) else 0
        padding.append(reach - skipped)
        phased = maximum(maximum(ceil_div(wanted + before, stride), extent) - skipped, 0)
        count = as_extent(phased if by_phase else extent)
        once = is_roomy and not by_phase and dilation == 1 and isinstance(taps, int) and 1 < stride < taps <= 2 * stride
        axes.append(_Blocks(count, taps // summed[-1], stride, dilation, before - skipped * stride, by_phase, once))

    slots, members = [axis.taps for axis in axes], channels // group
    widened = (group, product(slots), features)

    def weight(channel: Expr, member: Expr, *tap: Expr) -> Expr:
        own_group, slot, feature = unravel(channel, widened)
        flipped = [s + (n - 1 - t) * stride for s, n, t, stride in zip(unravel(slot, slots), summed, tap, strides)]
        return w[(own_group * members + member, feature, *flipped)]

    weights = compute((product(widened), members, *summed), weight)
    shape = (x.shape[0], weights.shape[0], *(axis.count for axis in axes))
    details = {"strides": (1,) * rank, "dilations": dilations, "pads": tuple(padding), "groups": group}
    parts = contract(Convolution, shape, x, weights, None, 0, **details)

    def element(n: Expr, c: Expr, *place: Expr) -> Expr:
        def read(block: Index, slot: Expr) -> Expr:
            return parts[(n, ravel((c // features, slot, c % features), widened), *block)]

        return _overlapped(axes, place, read, parts)

    return with_channel_bias(compute((x.shape[0], group * features, *output), element), bias, x.dtype)


@op("Col2Im")
def col2im(x: Tensor, image_shape: Tensor, block_shape: Tensor, *, node: NodeContext, **geometry: list[int]) -> Tensor:
    require_rank(x, "the input", 3)
    image, block = indices(image_shape), indices(block_shape)
    rank = len(image)
    require(len(block) == rank > 0, "image_shape and block_shape must have one length, of at least 1")
    strides, dilations = (per_axis(geometry.get(name), name, rank, 1) for name in ("strides", "dilations"))
    pads = padding_for(geometry.get("pads"), rank)
    for taps in block:
        require(within(taps - 1, x.shape[1]), "block_shape does not fit the input", Status.INVALID_VALUE)
    require(checked_size(block) <= x.shape[1], "block_shape does not fit the input")
    size = maximum(product(block), 1)
    require(equal(x.shape[1] % size, 0), "the input's second extent is not a multiple of the block's size")
    shape = node.shape([x.shape[0], x.shape[1] // size, *image])
    axes = []
    for axis, (extent, taps, stride, dilation) in enumerate(zip(shape[2:], block, strides, dilations)):
        room = as_expr(extent + pads[axis] + pads[rank + axis] - (taps - 1) * dilation - 1)
        require(room >= 0, "a block is larger than the padded image")
        axes.append(_Blocks(as_extent(room // stride + 1), taps, stride, dilation, pads[axis]))
    counts = [axis.count for axis in axes]
    require(equal(checked_size(counts), x.shape[2]), "the input's last extent is not the number of blocks")

    def element(n: Expr, c: Expr, *place: Expr) -> Expr:
        return _overlapped(axes, place, lambda at, tap: x[n, c * size + tap, ravel(at, counts)], x)

    return compute(shape, element, x.dtype)
