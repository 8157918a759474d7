"""Attention and rotary embeddings. Inside, tensors are [batch, head, position, feature]."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

from emx_cgen.errors import InvalidModelError, UnsupportedError
from emx_cgen.ir import (
    BOOL,
    Expr,
    Index,
    Status,
    Tensor,
    all_of,
    as_expr,
    call,
    cast,
    compute,
    const,
    dtype_from_onnx,
    equal,
    guard,
    not_equal,
    require,
    require_equal,
    select,
    to_index,
    within,
)
from emx_cgen.ops.common import (
    broadcast_at,
    converted,
    elementwise,
    fixed,
    replaced,
    require_broadcasts_to,
    require_choice,
    require_each,
    require_indices,
    require_rank,
    require_shape,
    wrapped,
)
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.matrices import matrix_product
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.reshaping import reshaped, transposed
from emx_cgen.ops.slicing import concatenated, sliced
from emx_cgen.ops.softmax import rounds_each_step, softmax


def _split_heads(x: Tensor, heads: int | None, what: str) -> Tensor:
    require_rank(x, what, 3, 4)
    if x.rank == 4:
        return x
    if not heads or heads < 0:
        raise InvalidModelError(f"{what} has rank 3, so the number of its heads must be stated")
    require(equal(x.shape[2] % heads, 0), f"{what} does not divide into {heads} heads")
    return transposed(reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def _joined_heads(x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return reshaped(transposed(x, (0, 2, 1, 3)), (batch, length, heads * size))


def _by_head(a: Tensor, b: Tensor) -> Tensor:
    """A product in which several heads of `a` may share one of `b`. They become rows, so `b` is never repeated."""
    batch, heads, rows, depth = a.shape
    if heads == b.shape[1]:
        return converted(matrix_product(a, b), a.dtype)
    heads, shared = fixed(heads, "the number of query heads"), fixed(b.shape[1], "the number of key heads")
    require(shared > 0 and heads % shared == 0, f"{heads} query heads do not divide among {shared} key heads")
    result = matrix_product(reshaped(a, (batch, shared, heads // shared * rows, depth)), b)
    return reshaped(converted(result, a.dtype), (batch, heads, rows, b.shape[3]))


def _scores(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    factor = 1 / call("sqrt", cast(q.shape[3], q.dtype.wide)) if scale is None else const(scale, q.dtype.wide)
    if q.dtype.wide is not q.dtype:  # each side takes a root of the scale, as the product might overflow a narrow type
        root, factor = cast(call("sqrt", factor), q.dtype), const(1.0)
        q, k = (elementwise(lambda value: value * root, side) for side in (q, k))
    return elementwise(lambda value: value * factor, _by_head(q, transposed(k, (0, 1, 3, 2))))


def _masked(scores: Tensor, mask: Tensor | None, visible: Callable[[Index], Expr]) -> Tensor:
    """A mask that is too short hides the keys past its end."""
    covered = mask.shape[-1] if mask and mask.rank else scores.shape[3]
    if mask:
        require_broadcasts_to(mask, replaced(scores.shape, 3, covered))
        require(as_expr(covered) <= scores.shape[3], "the mask is longer than the keys")

    def element(*i: Expr) -> Expr:
        value = cast(scores[i], scores.dtype.wide)
        if mask:
            entry = broadcast_at(mask, i, replaced(scores.shape, 3, covered))
            value = select(entry, value, -math.inf) if mask.dtype is BOOL else value + cast(entry, value.dtype)
        return select(visible(i), guard(i[3] < covered, value, -math.inf), -math.inf)

    return compute(scores.shape, element, scores.dtype)


@op("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    valid_keys: Tensor | None = None,
    *,
    node: NodeContext,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Tensor]:
    require_choice(qk_matmul_output_mode, "qk_matmul_output_mode", range(4))
    require(min(left_window_size, right_window_size) >= -1, "a window size is less than -1")
    require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    require(not (past_key and valid_keys), "nonpad_kv_seqlen does not go with past_key")
    precision = dtype_from_onnx(softmax_precision) if softmax_precision else q.dtype
    require(precision.is_float, "softmax_precision is not a floating-point type")
    is_joined = q.rank == 3
    q, k, v = _split_heads(q, q_num_heads, "Q"), _split_heads(k, kv_num_heads, "K"), _split_heads(v, kv_num_heads, "V")
    if past_key and past_value:
        k, v = concatenated([past_key, k], 2), concatenated([past_value, v], 2)
    require_shape(k, "K", (q.shape[0], *k.shape[1:3], q.shape[3]))
    require_shape(v, "V", (*k.shape[:3], v.shape[3]))
    if valid_keys:
        require_shape(valid_keys, "nonpad_kv_seqlen", q.shape[:1])
        reason = "nonpad_kv_seqlen is negative, or more than the number of keys"
        require_each(valid_keys, lambda count: within(to_index(count), k.shape[2] + 1), reason, Status.INVALID_VALUE)

    def visible(i: Index) -> Expr:
        end = to_index(valid_keys[i[0]]) if valid_keys else k.shape[2]
        ahead = i[3] - i[2] - (past_key.shape[2] if past_key else end - q.shape[2] if valid_keys else 0)
        right = 0 if is_causal else right_window_size
        limits = [sign * ahead <= to_index(size) for sign, size in ((-1, left_window_size), (1, right)) if size >= 0]
        return all_of([i[3] < end, *limits])

    def rounded(value: Expr) -> Expr:
        return cast(value, q.dtype)

    raw = capped = _scores(q, k, scale)
    if softcap:
        capped = elementwise(lambda value: rounded(call("tanh", rounded(value / softcap))) * softcap, raw)
    masked = _masked(capped, mask, visible)
    stepwise = rounds_each_step(precision, node)
    weights = converted(softmax(converted(masked, precision), 3, may_be_masked=True, stepwise=stepwise), q.dtype)
    y = converted(_by_head(converted(weights, v.dtype), v), q.dtype)
    return [_joined_heads(y) if is_joined else y, k, v, (raw, capped, masked, weights)[qk_matmul_output_mode]]


def _attended_keys(mask: Tensor, scores: Tensor) -> Callable[[Index], Expr]:
    """Reads any of the forms that com.microsoft's mask_index takes."""
    batch, _, queries, keys = scores.shape
    if mask.rank == 4:
        raise UnsupportedError("a mask_index of rank 4 is not supported; give it the shape [batch, queries, keys]")
    if mask.rank == 3:
        require_shape(mask, "mask_index", (batch, queries, keys))
        return lambda i: mask[i[0], i[2], i[3]] > 0
    if mask.rank == 2:
        require_broadcasts_to(mask, (batch, keys))
        return lambda i: broadcast_at(mask, (i[0], i[3]), (batch, keys)) > 0
    require_rank(mask, "mask_index", 1)
    has_starts = not_equal(mask.size, batch)
    require(
        ~has_starts | equal(mask.size, 2 * batch), "mask_index must hold an end, or an end and a start, per sequence"
    )
    return lambda i: (i[3] < to_index(mask[i[0]])) & (i[3] >= guard(has_starts, to_index(mask[batch + i[0]]), 0))


def packed_attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    extra: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Tensor | None]:
    """com.microsoft's attention, from Q, K and V side by side in `projected`. Gives the output and the state."""
    if do_rotary or past_present_share_buffer:
        raise UnsupportedError(
            "do_rotary and past_present_share_buffer are not supported; optimise the model for a CPU"
        )
    width = fixed(projected.shape[2], "the width of the weights")
    sizes = qkv_hidden_sizes or [width // 3] * 3
    fits = len(sizes) == 3 and sum(sizes) == width and sizes[0] == sizes[1] and min(sizes) > 0
    require(fits, f"weights of width {width} do not divide into Q, K and V of widths {sizes}")
    q, k, v = (_split_heads(sliced(projected, 2, sum(sizes[:n]), sizes[n]), num_heads, "QKV"[n]) for n in range(3))
    if past:
        require_rank(past, "past", 5)
        require_equal(past.shape[0], 2, "the first extent of past and 2")
        earlier = [converted(reshaped(sliced(past, 0, n, 1), past.shape[1:]), q.dtype) for n in range(2)]
        k, v = concatenated([earlier[0], k], 2), concatenated([earlier[1], v], 2)
    scores = _scores(q, k, scale or None)
    attended = _attended_keys(mask, scores) if mask else lambda _: const(True)
    if extra:
        require_broadcasts_to(extra, scores.shape)

    def element(*i: Expr) -> Expr:
        value = scores[i] + cast(broadcast_at(extra, i, scores.shape), scores.dtype) if extra else scores[i]
        value = select(attended(i), value, value + mask_filter_value)
        return select(i[3] - i[2] <= k.shape[2] - q.shape[2], value, -math.inf) if unidirectional else value

    y = _joined_heads(_by_head(softmax(compute(scores.shape, element, scores.dtype), 3), v))
    return [y, concatenated([reshaped(x, (1, *x.shape)) for x in (k, v)], 0) if k.shape == v.shape else None]


@op("Attention", domain=MICROSOFT)
def fused_attention(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    extra: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor | None]:
    try:
        inspect.signature(packed_attention).bind(x, mask, past, **attributes)
    except TypeError as error:
        raise InvalidModelError(f"its attributes do not fit: {error}") from error
    require(x is not None and w is not None, "the input or the weights are missing")
    require_rank(x, "the input", 3)
    require_rank(w, "the weights", 2)
    require(x.dtype.is_float and w.dtype is x.dtype, "the input and the weights must have one floating-point type")
    require(mask is None or mask.dtype.is_integer, "mask_index must hold integers")
    projected = matrix_product(x, w)
    if bias:
        require_shape(bias, "the bias", w.shape[1:])
        projected = elementwise(Expr.__add__, projected, converted(bias, projected.dtype))
    return [
        result and converted(result, x.dtype) for result in packed_attention(projected, mask, past, extra, **attributes)
    ]


@op("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Tensor:
    heads = _split_heads(x, num_heads, "X")
    batch, _, length, size = heads.shape
    rotated = to_index(rotary_embedding_dim) if rotary_embedding_dim else size
    require(
        within(rotated, size + 1) & equal(rotated % 2, 0), "the rotated part of a head is odd, or larger than the head"
    )
    half, steps = rotated // 2, (batch, length)
    require_rank(cosines, "cos_cache", 2 if positions else 3)
    require_shape(cosines, "cos_cache", (*cosines.shape[:-1], half))
    require_shape(sines, "sin_cache", cosines.shape)
    if positions:
        require_broadcasts_to(positions, steps)
        require_indices(positions, cosines.shape[0])
    else:
        require_broadcasts_to(cosines, (*steps, half))

    def element(n: Expr, head: Expr, step: Expr, j: Expr) -> Expr:
        def turned(pair: Expr, partner: Expr, sign: Expr | int) -> Expr:
            if positions:
                row = wrapped(broadcast_at(positions, (n, step), steps), cosines.shape[0])
                cos, sin = cosines[row, pair], sines[row, pair]
            else:
                cos, sin = (broadcast_at(table, (n, step, pair), (*steps, half)) for table in (cosines, sines))
            return cast(cos * heads[n, head, step, j] + sign * sin * heads[n, head, step, partner], x.dtype)

        if interleaved:
            value = turned(j // 2, j + 1 - j % 2 * 2, j % 2 * 2 - 1)
        else:
            value = guard(j < half, turned(j, j + half, -1), turned(j - half, j - half, 1))
        return guard(j < rotated, value, heads[n, head, step, j])

    result = compute(heads.shape, element)
    return _joined_heads(result) if x.rank == 3 else result
