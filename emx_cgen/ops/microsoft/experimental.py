"""The experimental operators that ONNX dropped with opset 10. Old exporters wrote them, and onnxruntime runs them."""

from __future__ import annotations

from emx_cgen.ir import Op, Tensor, as_expr, call, cast, compute, constant, maximum, require, require_equal
from emx_cgen.ops.broadcasting import elementwise
from emx_cgen.ops.common import require_rank
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.elementwise.activations import ACTIVATIONS
from emx_cgen.ops.nn.normalisation import mean_and_variance, mean_variance_normalization
from emx_cgen.ops.nn.windows import per_axis
from emx_cgen.ops.registry import op
from emx_cgen.ops.signatures import Floats, Integers
from emx_cgen.ops.tensor.slicing import slice_by_operands


@op("ParametricSoftplus", "ScaledTanh")
def activation(x: Floats, *, node: NodeContext, alpha: float, beta: float) -> Tensor:
    return elementwise(lambda value: ACTIVATIONS[node.op_type](cast(value, x.dtype.wide), alpha, beta), x)


@op("Affine")
def affine(x: Floats, *, node: NodeContext, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return activation(x, node=node, alpha=alpha, beta=beta)


@op("Scale")
def scaled(x: Floats, *, scale: float = 1.0) -> Tensor:
    return elementwise(lambda value: value * scale, x)


@op("ImageScaler")
def image_scaler(x: Floats, *, bias: list[float], scale: float = 1.0) -> Tensor:
    require_rank(x, "the input", 4)
    require_equal(x.shape[1], len(bias), "the numbers of channels and of biases")
    biases = constant(bias, x.dtype.wide, "bias")
    shape = (x.shape[0], len(bias), *x.shape[2:])
    return compute(shape, lambda n, c, h, w: x[n, c, h, w] * scale + biases[c], x.dtype)


@op("Crop")
def crop(x: Tensor, *, border: list[int], scale: list[int] | None = None) -> Tensor:
    """`scale` is a height and a width, which take the place of the bottom and the right border."""
    require_rank(x, "the input", 4)
    require(len(border) == 4, "border must have 4 elements")
    left, top, right, bottom = per_axis(border, "border", 4, 0)
    if scale:
        kept = [as_expr(extent) for extent in per_axis(scale, "scale", 2, 0)]
    else:
        kept = [as_expr(x.shape[2] - top - bottom), as_expr(x.shape[3] - left - right)]
    for start, length, extent in zip((top, left), kept, x.shape[2:]):
        require((length >= 0) & (start + length <= extent), "the crop does not lie inside the image")
    shape = (*x.shape[:2], *(maximum(length, 0) for length in kept))
    return compute(shape, lambda n, c, h, w: x[n, c, h + top, w + left])


@op("DynamicSlice")
def dynamic_slice(
    x: Tensor, starts: Integers, ends: Integers, axes: Integers | None = None, *, node: NodeContext
) -> Tensor:
    return slice_by_operands(x, starts, ends, axes, node=node)


@op("MeanVarianceNormalization")
def normalized(
    x: Floats, *, across_channels: int = 0, normalize_variance: int = 1, axes: list[int] | None = None
) -> Tensor:
    """Normalises as onnxruntime does: the statistics span the batch, and nothing is added to the deviation."""
    if axes is not None:  # the standard operator, used before its first opset
        require(not across_channels and normalize_variance != 0, "axes excludes across_channels and normalize_variance")
        return mean_variance_normalization(x, axes=axes)
    require_rank(x, "the input", 1, -1)
    spanned = [axis for axis in range(min(x.rank, 4)) if across_channels or axis != 1]
    mean, variance = mean_and_variance(x, spanned, x.dtype.wide)
    if not normalize_variance:
        return compute(x.shape, lambda *i: x[i] - mean[i], x.dtype)
    spread = compute(variance.shape, lambda *i: call(Op.SQRT, variance[i]))
    return compute(x.shape, lambda *i: (x[i] - mean[i]) / spread[i], x.dtype)
