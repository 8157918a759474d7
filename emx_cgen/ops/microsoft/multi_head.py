"""MultiHeadAttention, and its form for one step of a beam search."""

from __future__ import annotations

import math
from dataclasses import dataclass

from emx_cgen.errors import InvalidModelError, UnsupportedError
from emx_cgen.ir import (
    Expr,
    Extent,
    Index,
    Op,
    Status,
    Tensor,
    as_expr,
    cast,
    compute,
    const,
    define_extent,
    equal,
    guard,
    maximum,
    not_equal,
    reduce_over,
    require,
    require_equal,
    select,
    to_index,
    within,
)
from emx_cgen.ir.attention import SoftmaxRule
from emx_cgen.ir.numerics import LARGEST_FLOAT
from emx_cgen.ops.broadcasting import added, broadcast_at, converted, require_broadcasts_to
from emx_cgen.ops.common import index_of, replaced, require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.microsoft.attention import attended_keys
from emx_cgen.ops.microsoft.kv_cache import warn_of_unwritten_present
from emx_cgen.ops.movement import concatenated, sliced
from emx_cgen.ops.nn.attention import attention_node, joined_heads, plain_attention, result_of, scaled, split_heads
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Floats, Integers


@dataclass(frozen=True)
class _Past:
    keys: Tensor | None
    values: Tensor | None
    filled: Tensor | None  # if the past is a buffer, how much of it is in use
    beams: Tensor | None  # [sequence, beam, position]: the beam whose buffer holds that position


def _heads(
    query: Tensor, key: Tensor | None, value: Tensor | None, bias: Tensor | None, heads: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Keys and values that come split into heads have their bias already."""
    if not (key and value) or 5 in (query.rank, key.rank):
        raise UnsupportedError("packed queries, keys and values are not supported", "export the model for a CPU")
    require(query.dtype is key.dtype is value.dtype, "query, key and value must be of one type")
    require_rank(query, "query", 3)
    require_rank(key, "key", 3, 4)
    require_rank(value, "value", key.rank)
    if bias:
        width = query.shape[2]
        value_width = value.shape[2] if value.rank == 3 else value.shape[1] * value.shape[3]
        require_shape(bias, "bias", (2 * width + value_width,))
        require(bias.dtype is query.dtype, "the bias and the query must be of one type")
        query = added(query, sliced(bias, 0, 0, width))
        if key.rank == 3:
            require_equal(key.shape[2], width, "the widths of key and of query")
            key, value = (
                added(key, sliced(bias, 0, width, width)),
                added(value, sliced(bias, 0, 2 * width, value_width)),
            )
    q, k, v = split_heads(query, heads, "query"), split_heads(key, heads, "key"), split_heads(value, heads, "value")
    require_shape(k, "key", replaced(q.shape, 2, k.shape[2]))
    require_shape(v, "value", replaced(k.shape, 3, v.shape[3]))
    return q, k, v


def _with_past(k: Tensor, v: Tensor, past: _Past) -> tuple[list[Tensor], list[Tensor], Extent]:
    """The present keys and values, those that are attended to, and how many of them are old."""
    if not past.keys and not past.values:
        return [k, v], [k, v], 0
    if not (past.keys and past.values):
        raise InvalidModelError("past_key and past_value must be given together")
    require_rank(past.keys, "past_key", 4)
    room, steps, pairs = past.keys.shape[2], k.shape[2], ((past.keys, k), (past.values, v))
    for old, new in pairs:
        require(old.dtype is new.dtype, "the past and the query must be of one type")
        require_shape(old, "the past", replaced(new.shape, 2, room))
    if not past.filled:
        require(past.beams is None, "cache_indirection needs past_sequence_length")
        present = [concatenated(pair, 2) for pair in pairs]
        return present, present, room
    start = index_of(past.filled)
    require(within(start, room - steps + 1), "past_sequence_length leaves no room in the past", Status.INVALID_VALUE)
    used = define_extent(start + steps, room, "keys")
    first = used - steps

    def assigned(old: Tensor, new: Tensor) -> Tensor:
        return compute(
            old.shape, lambda *i: guard(within(i[2] - first, steps), new[replaced(i, 2, i[2] - first)], old[i])
        )

    present = [assigned(*pair) for pair in pairs]
    if not past.beams:
        return present, [sliced(x, 2, 0, used) for x in present], first
    return present, _along_beams(present, past.beams, first, used), first


def _along_beams(present: list[Tensor], beams: Tensor, old: Extent, used: Extent) -> list[Tensor]:
    require_rank(beams, "cache_indirection", 3)
    sequences, width, length = beams.shape
    require_equal(sequences * width, present[0].shape[0], "the beams of cache_indirection and the batch")
    require(as_expr(length) >= old, "cache_indirection is shorter than the past")
    known = reduce_over(Op.AND, (sequences, width, old), lambda *i: within(to_index(beams[i]), width))
    require(known, "cache_indirection names no beam", Status.INDEX_OUT_OF_RANGE)

    def source(n: Expr, key: Expr) -> Expr:
        sequence, beam = n // maximum(width, 1), n % maximum(width, 1)
        return guard(key < old, sequence * width + to_index(beams[sequence, beam, key]), n)

    def gathered(x: Tensor) -> Tensor:
        return compute(replaced(x.shape, 2, used), lambda n, head, key, j: x[source(n, key), head, key, j])

    return [gathered(x) for x in present]


def _attention(
    heads: tuple[Tensor, Tensor, Tensor],
    mask: Tensor | None,
    extra: Tensor | None,
    past: _Past,
    node: NodeContext,
    scale: float,
    mask_filter_value: float,
    is_causal: bool,
) -> list[Tensor | None]:
    dtype = heads[0].dtype
    present, attended, old = _with_past(*heads[1:], past)
    q, k, v = (converted(x, dtype.wide) for x in (heads[0], *attended))
    q, k, factor = scaled(q, k, scale or None)
    batch, _, steps, keys = shape = (*q.shape[:3], k.shape[2])
    if mask and mask.rank == 1:  # the lengths, perhaps followed by offsets that only a GPU reads
        require(equal(mask.size, batch) | equal(mask.size, 3 * batch + 2), "the mask must hold a length per sequence")
        mask = sliced(mask, 0, 0, batch)
    is_attended = attended_keys(mask, shape) if mask else lambda _: const(True)
    if extra:
        require_rank(extra, "attention_bias", 4)
        require_broadcasts_to(extra, shape)
    if past.beams and past.keys:
        # onnxruntime departs from its own description in both cases, so neither has one right result.
        is_alone = equal(past.beams.shape[1], 1)
        require(is_alone | equal(steps, 1), "several beams take one query at a time")
        if extra:
            require(is_alone | equal(extra.shape[0], 1), "several beams need an attention_bias with a batch of 1")
    warn_of_unwritten_present(past.keys, node)

    def visible(i: Index) -> Expr:
        """The last query sees every key, even where more keys than queries are new."""
        if not is_causal:
            return const(True)
        return (i[3] <= i[2] + old) | (not_equal(old + steps, keys) & equal(i[2], steps - 1))

    def score(dot: Expr, i: Index) -> Expr:
        value = dot * factor + cast(broadcast_at(extra, i, shape), dot.dtype) if extra else dot * factor
        return select(visible(i), select(is_attended(i), value, value + mask_filter_value), -math.inf)

    attention = attention_node(q, k, v, score, SoftmaxRule(q.dtype))
    if not node.wants(3):
        return [converted(joined_heads(result_of(attention)), dtype), *present, None]
    plain, lowest = plain_attention(attention), -LARGEST_FLOAT
    shown = compute(shape, lambda *i: select(visible(i), plain.scores[i], lowest), dtype)
    return [converted(joined_heads(plain.result), dtype), *present, shown]


@op("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Floats,
    key: Floats | None = None,
    value: Floats | None = None,
    bias: Floats | None = None,
    mask: Integers | None = None,
    attention_bias: Floats | None = None,
    past_key: Floats | None = None,
    past_value: Floats | None = None,
    past_sequence_length: Integers | None = None,
    cache_indirection: Integers | None = None,
    *,
    node: NodeContext,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> list[Tensor | None]:
    heads = _heads(query, key, value, bias, num_heads)
    past = _Past(past_key, past_value, past_sequence_length, cache_indirection)
    return _attention(heads, mask, attention_bias, past, node, scale, mask_filter_value, unidirectional == 1)


@op("DecoderMaskedMultiHeadAttention", domain=MICROSOFT)
def decoder_masked_multi_head_attention(
    query: Floats,
    key: Floats | None = None,
    value: Floats | None = None,
    mask: Integers | None = None,
    attention_bias: Floats | None = None,
    past_key: Floats | None = None,
    past_value: Floats | None = None,
    past_sequence_length: Integers | None = None,
    beam_width: Integers | None = None,
    cache_indirection: Integers | None = None,
    bias: Floats | None = None,
    *,
    node: NodeContext,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    output_qk: int = 0,  # the output's presence says the same
) -> list[Tensor | None]:
    heads = _heads(query, key, value, bias, num_heads)
    require_equal(query.shape[1], 1, "the length of the query and 1")
    if past_key:
        require(past_present_share_buffer == 1, "past_key needs past_present_share_buffer=1")
        require(past_sequence_length is not None, "past_key needs past_sequence_length")
        width = index_of(beam_width) if beam_width else const(1)
        if cache_indirection:
            require_rank(cache_indirection, "cache_indirection", 3)
        beams = cache_indirection.shape[1] if cache_indirection else 1
        require(equal(width, beams), "beam_width does not go with cache_indirection", Status.INVALID_VALUE)
    past = _Past(past_key, past_value, past_sequence_length, cache_indirection)
    return _attention(heads, mask, attention_bias, past, node, scale, mask_filter_value, is_causal=False)
