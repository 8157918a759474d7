"""Attention from one product that holds Q, K and V side by side."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypedDict, Unpack

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import (
    DType,
    Expr,
    Index,
    Shape,
    Tensor,
    cast,
    const,
    equal,
    guard,
    require,
    require_equal,
    select,
    to_index,
)
from emx_cgen.ir.attention import SoftmaxRule
from emx_cgen.ops.broadcasting import added, broadcast_at, converted, require_broadcasts_to
from emx_cgen.ops.common import fixed, require_rank, require_shape
from emx_cgen.ops.linalg.matrices import matrix_product
from emx_cgen.ops.microsoft.products import matmul_integer_to_float
from emx_cgen.ops.movement import concatenated, row_of, sliced, unsqueezed
from emx_cgen.ops.nn.attention import attend, joined_heads, scaled, split_heads
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Codes, Floats, Integers


class _Attributes(TypedDict, total=False):
    do_rotary: int
    mask_filter_value: float
    past_present_share_buffer: int
    qkv_hidden_sizes: list[int]
    rotary_embedding_dim: int
    scale: float
    unidirectional: int


def attended_keys(mask: Tensor, shape: Shape) -> Callable[[Index], Expr]:
    """Reads any of the forms that com.microsoft's mask_index takes."""
    batch, _, queries, keys = shape
    if mask.rank == 4:
        raise UnsupportedError("a mask_index of rank 4 is not supported", "give it the shape [batch, queries, keys]")
    if mask.rank == 3:
        require_shape(mask, "mask_index", (batch, queries, keys))
        return lambda i: mask[i[0], i[2], i[3]] > 0
    if mask.rank == 2:
        require_broadcasts_to(mask, (batch, keys))
        return lambda i: broadcast_at(mask, (i[0], i[3]), (batch, keys)) > 0
    require_rank(mask, "mask_index", 1)
    # The longest form follows the ends with two running totals of lengths, which only a GPU's kernels read.
    has_starts = equal(mask.size, 2 * batch)
    fits = has_starts | equal(mask.size, batch) | equal(mask.size, 3 * batch + 2)
    require(fits, "the length of mask_index must be batch, 2 * batch or 3 * batch + 2")
    return lambda i: (i[3] < to_index(mask[i[0]])) & (i[3] >= guard(has_starts, to_index(mask[batch + i[0]]), 0))


def _attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    extra: Tensor | None,
    num_heads: int,
    attributes: _Attributes,
    dtype: DType,
) -> list[Tensor | None]:
    """The output and the state."""
    for name in ("do_rotary", "past_present_share_buffer"):
        if attributes.get(name):
            raise UnsupportedError(f"{name} is not supported", "optimise the model for a CPU")
    width = fixed(projected.shape[2], "the width of the weights")
    sizes = attributes.get("qkv_hidden_sizes") or [width // 3] * 3
    fits = len(sizes) == 3 and sum(sizes) == width and sizes[0] == sizes[1] and min(sizes) > 0
    require(fits, f"weights of width {width} do not divide into Q, K and V of widths {sizes}")
    q, k, v = (split_heads(sliced(projected, 2, sum(sizes[:n]), sizes[n]), num_heads, "QKV"[n]) for n in range(3))
    if past:
        require_rank(past, "past", 5)
        require_equal(past.shape[0], 2, "the first extent of past and 2")
        k, v = (concatenated([row_of(past, n, q.dtype), new], 2) for n, new in enumerate((k, v)))
    queries, keys, factor = scaled(q, k, attributes.get("scale") or None)
    shape = (*q.shape[:3], k.shape[2])
    attended = attended_keys(mask, shape) if mask else lambda _: const(True)
    if extra:
        require_broadcasts_to(extra, shape)

    def score(dot: Expr, i: Index) -> Expr:
        value = dot * factor + cast(broadcast_at(extra, i, shape), dot.dtype) if extra else dot * factor
        value = select(attended(i), value, value + attributes.get("mask_filter_value", -10000.0))
        is_past = i[3] - i[2] <= k.shape[2] - q.shape[2]
        return select(is_past, value, -math.inf) if attributes.get("unidirectional") else value

    y = joined_heads(attend(queries, keys, v, score, SoftmaxRule(q.dtype)))
    state = concatenated([unsqueezed(k, 0), unsqueezed(v, 0)], 0) if k.shape == v.shape else None
    return [result and converted(result, dtype) for result in (y, state)]


@op("Attention", domain=MICROSOFT)
def attention(
    x: Floats,
    w: Floats,
    bias: Floats | None = None,
    mask: Integers | None = None,
    past: Floats | None = None,
    extra: Floats | None = None,
    *,
    num_heads: int,
    **attributes: Unpack[_Attributes],
) -> list[Tensor | None]:
    require_rank(x, "the input", 3)
    require_rank(w, "the weights", 2)
    require(w.dtype is x.dtype, "the input and the weights must be of one type")
    projected = matrix_product(x, w)
    if bias:
        require_shape(bias, "the bias", w.shape[1:])
        projected = added(projected, converted(bias, projected.dtype))
    return _attention(projected, mask, past, extra, num_heads, attributes, x.dtype)


@op("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Codes,
    w: Codes,
    bias: Floats,
    x_scale: Floats,
    w_scale: Floats,
    mask: Integers | None = None,
    x_zero: Codes | None = None,
    w_zero: Codes | None = None,
    past: Floats | None = None,
    *,
    num_heads: int,
    **attributes: Unpack[_Attributes],
) -> list[Tensor | None]:
    require_rank(x, "the input", 3)
    require_rank(w, "the weights", 2)
    projected = matmul_integer_to_float(x, w, x_scale, w_scale, x_zero, w_zero, bias)
    return _attention(projected, mask, past, None, num_heads, attributes, bias.dtype)
