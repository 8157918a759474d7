"""Operators that a standard one has since replaced. Each is that one, with defaults and inputs of its own."""

from __future__ import annotations

from emx_cgen.ir import Tensor, as_expr, compute, constant, maximum, minimum, require, require_equal
from emx_cgen.ops.common import indices, require_choice, require_one_type, require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.nn.transposed_convolution import conv_transpose
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Floats, Integers, Numbers
from emx_cgen.ops.tensor import gathering, generators, reshaping, slicing, sorting
from emx_cgen.ops.vision import sampling


@op("ExpandDims", domain=MICROSOFT)
def expand_dims(x: Tensor, axis: Integers, *, node: NodeContext) -> Tensor:
    require_equal(axis.size, 1, "the number of axes and 1")
    return reshaping.unsqueeze(x, axis, node=node)


@op("GatherND", domain=MICROSOFT)
def gather_nd(x: Tensor, positions: Integers) -> Tensor:
    return gathering.gather_nd(x, positions)


@op("GridSample", domain=MICROSOFT)
def grid_sample(
    x: Floats,
    grid: Floats,
    *,
    node: NodeContext,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    require_rank(x, "X", 4)
    require_choice(mode, "mode", ("bilinear", "nearest", "bicubic"))
    return sampling.grid_sample(x, grid, node=node, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


@op("Pad", domain=MICROSOFT)
def pad(x: Tensor, pads: Integers, value: Tensor | None = None, *, node: NodeContext, mode: str = "constant") -> Tensor:
    require_one_type(x, value)
    return slicing.pad(x, pads, value, node=node, mode=mode)


@op("Range", domain=MICROSOFT)
def range_of(start: Numbers, limit: Numbers, delta: Numbers | None = None, *, node: NodeContext) -> Tensor:
    require_one_type(start, limit, delta)
    return generators.range_of(start, limit, delta or constant(1, start.dtype), node=node)


@op("Trilu", domain=MICROSOFT)
def trilu(x: Tensor, k: Integers | None = None, *, upper: int = 1) -> Tensor:
    return slicing.trilu(x, k, upper=upper)


@op("Unique", domain=MICROSOFT)
def unique(x: Tensor) -> list[Tensor]:
    require_rank(x, "the input", 1)
    values, _, inverse, counts = sorting.distinct_slices(x, 0, sorted=False, merges_nans=False)
    return [values, inverse, counts]


@op("ConvTransposeWithDynamicPads", domain=MICROSOFT)
def conv_transpose_with_pads(
    x: Floats,
    w: Floats,
    pads: Integers,
    bias: Floats | None = None,
    *,
    node: NodeContext,
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    output_padding: list[int] | None = None,
) -> Tensor:
    """Pads crop the result, so those that arrive at run time cut it from the whole one."""
    require_one_type(x, w, bias)
    require_rank(x, "X", 3, -1)
    rank = x.rank - 2
    require_shape(pads, "Pads", (2 * rank,))
    crops = indices(pads)
    known = [crop for crop in crops if isinstance(crop, int)]
    is_known = len(known) == len(crops)
    auto_pad = "NOTSET" if auto_pad in ("VALID", "") else auto_pad  # onnxruntime applies the pads under VALID too
    whole = conv_transpose(
        x,
        w,
        bias,
        node=node,
        auto_pad=auto_pad,
        group=group,
        kernel_shape=kernel_shape,
        strides=strides or [],
        dilations=dilations or [],
        output_padding=output_padding or [],
        pads=known if is_known and auto_pad == "NOTSET" else [],
    )
    if is_known or auto_pad != "NOTSET":
        return whole
    shape = list(whole.shape[:2])
    for extent, before, after in zip(whole.shape[2:], map(as_expr, crops), map(as_expr, crops[rank:])):
        fits = (before >= 0) & (after >= 0) & (after <= extent - before)
        require(fits, "a pad is negative, or the pads are larger than the output")
        shape.append(minimum(maximum(extent - before - after, 0), extent))
    return compute(node.shape(shape), lambda *i: whole[(*i[:2], *(k + crop for k, crop in zip(i[2:], crops)))])
