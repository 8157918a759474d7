"""GroupQueryAttention: causal attention that keeps a cache of keys and values."""

from __future__ import annotations

import math
from typing import TypedDict, Unpack

from emx_cgen.errors import InvalidModelError, UnsupportedError
from emx_cgen.ir import (
    INT8,
    UINT8,
    Expr,
    Extent,
    Index,
    Op,
    Tensor,
    all_of,
    call,
    cast,
    compute,
    const,
    guard,
    maximum,
    minimum,
    require,
    require_equal,
    select,
    to_index,
)
from emx_cgen.ir.attention import SoftmaxRule
from emx_cgen.ir.build import shape_index
from emx_cgen.ops.broadcasting import broadcast_at, converted, require_broadcasts_to
from emx_cgen.ops.common import known_scalar, replaced, require_choice, require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.microsoft.kv_cache import CacheCodes, Lengths, full_cache, warn_of_unwritten_present, windowed_cache
from emx_cgen.ops.microsoft.rotary import rotated_by_position
from emx_cgen.ops.movement import sliced
from emx_cgen.ops.nn.attention import attention_node, joined_heads, plain_attention, result_of, scaled, split_heads
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Floats, Integers


class _Epsilons(TypedDict, total=False):
    """Attributes that count only with the weights of a norm, which are refused."""

    q_norm_epsilon: float
    k_norm_epsilon: float
    qk_norm_epsilon: float


def _heads(
    query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, shared: int
) -> tuple[Tensor, Tensor, Tensor]:
    require(heads > 0 and shared > 0, "num_heads and kv_num_heads must be positive")
    require_rank(query, "query", 3)
    if not key and not value:
        packed = split_heads(query, heads + 2 * shared, "the packed query")
        return sliced(packed, 1, 0, heads), sliced(packed, 1, heads, shared), sliced(packed, 1, heads + shared, shared)
    if not (key and value):
        raise InvalidModelError("key and value must be given together")
    require(query.dtype is key.dtype is value.dtype, "query, key and value must be of one type")
    require_rank(key, "key", 3)
    require_shape(value, "value", key.shape)
    q, k, v = split_heads(query, heads, "query"), split_heads(key, shared, "key"), split_heads(value, shared, "value")
    require_shape(k, "key", (q.shape[0], shared, k.shape[2], q.shape[3]))
    return q, k, v


def _cache_codes(name: str, kind: str, bits: int, scales: Tensor | None, x: Tensor) -> CacheCodes | None:
    require_choice(kind, f"{name}_quant_type", ("NONE", "PER_TENSOR", "PER_CHANNEL"))
    if kind == "NONE":
        return None
    if not scales:
        raise InvalidModelError(f"{name}_quant_type needs {name}_scale")
    require_choice(bits, "kv_cache_bit_width", (4, 8))
    count = 1 if kind == "PER_TENSOR" else x.shape[1] * x.shape[3]
    require_equal(scales.size, count, f"the size of {name}_scale and that which {kind} needs")
    return CacheCodes(bits, scales)


def _checked_past(name: str, past: Tensor | None, new: Tensor, length: Extent) -> Tensor:
    """Returns the checked past. One of no length stands in for a past that is left out."""
    if not past:
        return sliced(new, 2, 0, 0)
    if past.dtype is not new.dtype and (past.dtype.bits == 8 or new.dtype in (INT8, UINT8)):
        raise UnsupportedError(f"{name} is {past.dtype}", "a quantised cache must be int8 for 8 bits, or uint8 for 4")
    require(past.dtype is new.dtype, f"{name} and the query must be of one type")
    require_shape(past, name, replaced(new.shape, 2, length))
    return past


@op("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Floats,
    key: Floats | None,
    value: Floats | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Integers,
    total_sequence_length: Integers,
    cosines: Floats | None = None,
    sines: Floats | None = None,
    positions: Integers | None = None,
    bias: Floats | None = None,
    head_sink: Floats | None = None,
    k_scale: Floats | None = None,
    v_scale: Floats | None = None,
    q_norm_weight: Floats | None = None,
    k_norm_weight: Floats | None = None,
    query_seqlens: Integers | None = None,
    *,
    node: NodeContext,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    **_: Unpack[_Epsilons],
) -> list[Tensor | None]:
    if q_norm_weight or k_norm_weight:
        raise UnsupportedError("q_norm_weight and k_norm_weight are not supported", "export the model for a CPU")
    if sliding_window_cache and node.wants(3):
        raise UnsupportedError("output_qk is not supported with sliding_window_cache")
    require_choice(causal, "causal", (0, 1))
    require_choice(sliding_window_cache, "sliding_window_cache", (0, 1))
    require_choice(qk_output, "qk_output", (1, 2) if node.wants(3) else (0, 1, 2))
    require(causal == 1 or (local_window_size == -1 and not query_seqlens), "a window or query_seqlens needs causal=1")
    require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    q, k, v = _heads(query, key, value, num_heads, kv_num_heads)
    batch, steps = q.shape[0], q.shape[2]
    if past_key:
        require_rank(past_key, "past_key", 4)
    if k.shape[2] != 0:
        warn_of_unwritten_present(past_key, node)
    require_equal(seqlens_k.size, batch, "the size of seqlens_k and the batch")
    if query_seqlens:
        require(past_key is not None, "query_seqlens needs past_key")
        require_shape(query_seqlens, "query_seqlens", (batch,))
    total, past = shape_index(known_scalar(total_sequence_length)), past_key.shape[2] if past_key else 0
    lengths = Lengths(batch, steps, k.shape[2], past, total, seqlens_k, query_seqlens)
    if sliding_window_cache:
        cache = windowed_cache(lengths, local_window_size)
    else:
        declared = node.declared_shape(1)
        cache = full_cache(lengths, declared.shape[2] if declared and len(declared.shape) == 4 else None)

    def position(n: Expr, step: Expr) -> Expr:
        if query_seqlens:  # the padding may lie past the tables
            step = minimum(step, maximum(lengths.count(n) - 1, 0))
        if not positions:
            return cache.start(n) + step
        return select(lengths.is_first_prompt, to_index(positions[0, 0]) + step, to_index(positions[n, step]))

    if do_rotary:
        if not (cosines and sines):
            raise InvalidModelError("do_rotary needs cos_cache and sin_cache")
        if positions:
            require_shape(positions, "position_ids", (batch, steps))
        q, k = rotated_by_position([q, k], cosines, sines, position, rotary_interleaved)

    def cached(name: str, old: Tensor | None, new: Tensor, codes: CacheCodes | None) -> tuple[Tensor, Tensor]:
        stored = codes.encoded(new) if codes else new
        present, attended = cache.update(_checked_past(name, old, stored, past), stored)
        return present, converted(codes.decoded(attended) if codes else attended, query.dtype.wide)

    present_key, k = cached("past_key", past_key, k, _cache_codes("k", k_quant_type, kv_cache_bit_width, k_scale, k))
    value_codes = _cache_codes("v", v_quant_type, kv_cache_bit_width, v_scale, v)
    present_value, v = cached("past_value", past_value, v, value_codes)
    q, k, factor = scaled(converted(q, query.dtype.wide), k, scale or None)
    shape = (*q.shape[:3], k.shape[2])
    if bias:
        require_rank(bias, "attention_bias", 4)
        require_broadcasts_to(bias, bias_shape := replaced(shape, 3, bias.shape[3]))
        require(bias.shape[3] >= total, "attention_bias is shorter than total_sequence_length")
    if head_sink:
        require_shape(head_sink, "head_sink", (num_heads,))

    def key_position(i: Index) -> Expr:
        return cache.evicted(i[0]) + i[3]

    def visible(i: Index) -> Expr:
        behind = cache.start(i[0]) + i[2] - key_position(i)
        in_window = [behind < to_index(local_window_size)] if local_window_size >= 0 else []
        return all_of([key_position(i) < lengths.end(i[0]), *([behind >= 0] if causal else []), *in_window])

    def score(dot: Expr, i: Index) -> Expr:
        value = call(Op.TANH, dot * factor / softcap) * softcap if softcap > 0 else dot * factor
        if bias:
            value += cast(broadcast_at(bias, (*i[:3], key_position(i)), bias_shape), dot.dtype)
        return (guard if bias and sliding_window_cache else select)(visible(i), value, -math.inf)

    def sink(head: Expr) -> Expr:
        return head_sink[head] if head_sink else const(0.0)

    rule = SoftmaxRule(q.dtype, may_be_masked=True)
    attention = attention_node(q, k, v, score, rule, sink if head_sink or smooth_softmax == 1 else None)
    if not node.wants(3):
        return [converted(joined_heads(result_of(attention)), query.dtype), present_key, present_value, None]
    plain = plain_attention(attention)
    shown = plain.scores if qk_output == 1 else plain.probabilities
    shown_where_visible = compute(shape, lambda *i: select(visible(i), shown[i], 0), query.dtype)
    return [converted(joined_heads(plain.result), query.dtype), present_key, present_value, shown_where_visible]
