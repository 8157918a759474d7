"""Normalisation. The variance is always taken around the mean, which costs a second pass and cancels nothing."""

from __future__ import annotations

from collections.abc import Sequence

from emx_cgen.ir import (
    FLOAT64,
    DType,
    Expr,
    Index,
    Op,
    Shape,
    Tensor,
    as_extent,
    call,
    cast,
    compute,
    dtype_from_onnx,
    equal,
    maximum,
    minimum,
    product,
    require,
    select,
    sum_over,
)
from emx_cgen.ops.broadcasting import broadcast_at, converted, require_broadcasts_to
from emx_cgen.ops.common import axes_of, axis_of, replaced, require_choice, require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.movement import reshaped, unsqueezed
from emx_cgen.ops.registry import op
from emx_cgen.ops.tensor.reductions import lp_norm


def _kept(x: Tensor, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))


def _moments(x: Tensor, axes: Sequence[int], index: Index, dtype: DType, centred: bool = True) -> tuple[Expr, Expr]:
    """The mean and the variance of the elements that differ from `index` only along `axes`."""
    extents = [x.shape[axis] for axis in axes]
    count = cast(product(extents), dtype)

    def read(*k: Expr) -> Expr:
        moved = dict(zip(axes, k))
        return cast(x[[moved.get(axis, i) for axis, i in enumerate(index)]], dtype)

    mean = sum_over(extents, read, dtype) / count if centred else cast(0, dtype)
    squares = sum_over(extents, lambda *k: call(Op.POW, read(*k) - mean if centred else read(*k), 2), dtype)
    return mean, squares / count


def mean_and_variance(x: Tensor, axes: Sequence[int], dtype: DType) -> tuple[Tensor, Tensor]:
    """`_moments` as tensors, for axes that are not the innermost ones in memory. The axes stay, with extent 1."""
    mean = compute(_kept(x, axes), lambda *i: _moments(x, axes, i, dtype)[0])
    deviation = compute(x.shape, lambda *i: cast(x[i], dtype) - mean[i])
    return mean, compute(mean.shape, lambda *i: _moments(deviation, axes, i, dtype, centred=False)[1])


def _working_type(x: Tensor, stash_type: int) -> DType:
    """The type in which statistics are computed: never less precise than the input, whatever stash_type allows."""
    require(dtype_from_onnx(stash_type).is_float, "stash_type is not a floating-point type")
    return FLOAT64 if dtype_from_onnx(stash_type) is FLOAT64 else x.dtype.wide


@op("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    node: NodeContext,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    is_test: int = 0,
    training_mode: int = 0,
) -> list[Tensor]:
    require_rank(x, "X", 1, -1)
    shape, x = x.shape, unsqueezed(x, x.rank) if x.rank == 1 else x
    end = 2 if spatial or scale.rank == 1 else x.rank
    for name, operand in {"scale": scale, "B": bias, "the mean": mean, "the variance": variance}.items():
        require_shape(operand, name, x.shape[1:end])
    dtype = x.dtype.wide

    def running(old: Tensor, new: Tensor) -> Tensor:
        return compute(old.shape, lambda *c: old[c] * momentum + new[c] * (1 - momentum), old.dtype)

    extras = []
    if training_mode or (node.opset < 14 and not is_test and any(map(node.wants, range(1, 5)))):
        current = [reshaped(found, mean.shape) for found in mean_and_variance(x, [0, *range(end, x.rank)], dtype)]
        extras = [*map(running, (mean, variance), current), *(converted(found, x.dtype) for found in current)]
        mean, variance = current
    factor = compute(scale.shape, lambda *c: cast(scale[c], dtype) / call(Op.SQRT, cast(variance[c], dtype) + epsilon))

    def element(*i: Expr) -> Expr:
        return (x[i] - cast(mean[i[1:end]], dtype)) * factor[i[1:end]] + cast(bias[i[1:end]], dtype)

    return [reshaped(compute(x.shape, element, x.dtype), shape), *extras]


def normalized_rows(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    centred: bool,
    statistics: int,
    epsilon: float,
    axis: int,
    stash_type: int,
) -> list[Tensor]:
    """The result, then so many of the mean and the inverse deviation. Unless `centred`, the mean is taken to be 0."""
    axes, dtype = range(axis_of(axis, x.rank), x.rank), _working_type(x, stash_type)
    for operand in filter(None, (scale, bias)):
        require_broadcasts_to(operand, x.shape)

    def mean_and_factor(i: Index) -> tuple[Expr, Expr]:
        mean, variance = _moments(x, axes, i, dtype, centred)
        return mean, 1 / call(Op.SQRT, variance + epsilon)

    def element(*i: Expr) -> Expr:
        mean, factor = mean_and_factor(i)
        value = cast((x[i] - mean if centred else x[i]) * factor, scale.dtype.wide) * broadcast_at(scale, i, x.shape)
        return value + broadcast_at(bias, i, x.shape) if bias else value

    def statistic(which: int) -> Tensor:
        return compute(_kept(x, axes), lambda *i: mean_and_factor(i)[which], dtype_from_onnx(stash_type))

    return [compute(x.shape, element, scale.dtype), *map(statistic, range(statistics))]


@op("LayerNormalization", "RMSNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    node: NodeContext,
    epsilon: float,
    axis: int = -1,
    stash_type: int = 1,
) -> list[Tensor]:
    centred = node.op_type == "LayerNormalization"
    return normalized_rows(x, scale, bias, centred, node.output_count - 1, epsilon, axis, stash_type)


def _by_channel(x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """The statistics are [N, C], and the scale and the bias [C]."""
    require_shape(scale, "the scale", x.shape[1:2])
    require_shape(bias, "the bias", x.shape[1:2])
    factor = compute(mean.shape, lambda n, c: scale[c] / call(Op.SQRT, variance[n, c] + epsilon))
    return compute(x.shape, lambda *i: (x[i] - mean[i[:2]]) * factor[i[:2]] + bias[i[1]], x.dtype)


@op("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    require_rank(x, "the input", 2, -1)
    mean, variance = (reshaped(found, x.shape[:2]) for found in mean_and_variance(x, range(2, x.rank), x.dtype.wide))
    return _by_channel(x, mean, variance, scale, bias, epsilon)


@op("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, node: NodeContext, num_groups: int, epsilon: float, stash_type: int = 1
) -> Tensor:
    require_rank(x, "X", 2, -1)
    require(num_groups > 0 and equal(x.shape[1] % num_groups, 0), f"the channels do not form {num_groups} groups")
    members = as_extent(x.shape[1] // num_groups)
    grouped = reshaped(x, replaced(x.shape, 1, num_groups, members))

    def for_each_channel(values: Tensor, leading: Shape) -> Tensor:
        values = reshaped(values, (*leading, num_groups))
        return compute((*leading, x.shape[1]), lambda *i: values[(*i[:-1], i[-1] // members)])

    if node.opset < 21:  # the scale and the bias were one for each group
        require_shape(scale, "the scale", (num_groups,))
        require_shape(bias, "the bias", (num_groups,))
        scale, bias = for_each_channel(scale, ()), for_each_channel(bias, ())
    found = mean_and_variance(grouped, range(2, grouped.rank), _working_type(x, stash_type))
    mean, variance = (for_each_channel(values, x.shape[:1]) for values in found)
    return _by_channel(x, mean, variance, scale, bias, epsilon)


@op("MeanVarianceNormalization", since=9)
def mean_variance_normalization(x: Tensor, *, axes: list[int], epsilon: float = 1e-9) -> Tensor:
    mean, variance = mean_and_variance(x, axes_of(axes, x.rank) or range(x.rank), x.dtype.wide)
    spread = compute(variance.shape, lambda *i: call(Op.SQRT, variance[i]) + epsilon)
    return compute(x.shape, lambda *i: (x[i] - mean[i]) / spread[i], x.dtype)


@op("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    require_choice(p, "p", (1, 2))
    axis = axis_of(axis, x.rank)

    def element(*i: Expr) -> Expr:
        norm = lp_norm((x.shape[axis],), lambda k: x[replaced(i, axis, k)], x, p)
        return select(equal(norm, 0), 0, x[i] / norm)

    return compute(x.shape, element, x.dtype)


@op("LRN")
def local_response_normalization(x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    require_rank(x, "X", 2, -1)
    require(0 < size < 2**31, f"size is {size}, but must be positive")

    def element(*i: Expr) -> Expr:
        first, end = maximum(i[1] - (size - 1) // 2, 0), minimum(i[1] + size // 2 + 1, x.shape[1])
        count = as_extent(minimum(end - first, size))
        squares = sum_over([count], lambda k: call(Op.POW, x[replaced(i, 1, first + k)], 2), x.dtype)
        base = bias + alpha / size * squares
        if beta == 0.75:  # the usual exponent; two roots are much cheaper than a power
            return x[i] / (call(Op.SQRT, base) * call(Op.SQRT, call(Op.SQRT, base)))
        return x[i] / call(Op.POW, base, beta)

    return compute(x.shape, element, x.dtype)
