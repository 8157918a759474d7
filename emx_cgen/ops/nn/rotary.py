"""RotaryEmbedding."""

from __future__ import annotations

from collections.abc import Callable

from emx_cgen.ir import Expr, Extent, Tensor, as_expr, cast, compute, equal, guard, require, to_index, within
from emx_cgen.ops.broadcasting import broadcast_at, require_broadcasts_to
from emx_cgen.ops.common import require_indices, require_rank, require_shape, wrapped
from emx_cgen.ops.nn.attention import joined_heads, split_heads
from emx_cgen.ops.registry import op

Angles = Callable[[Expr, Expr, Expr], tuple[Expr, Expr]]  # from a batch, a step and a pair, to the cosine and the sine


def pairs_among(features: Extent, head_size: Extent) -> Extent:
    fits = within(features, head_size + 1) & equal(features % 2, 0)
    require(fits, "the rotated part of a head is odd, or larger than the head")
    return features // 2


def rotated(heads: Tensor, pairs: Extent, angles: Angles, interleaved: int) -> Tensor:
    """Turns the first `pairs` pairs of features: neighbours if `interleaved`, and else those `pairs` apart."""

    def element(n: Expr, head: Expr, step: Expr, j: Expr) -> Expr:
        def turned(pair: Expr, partner: Expr, sign: Expr | int) -> Expr:
            cos, sin = angles(n, step, pair)
            return cast(cos * heads[n, head, step, j] + sign * sin * heads[n, head, step, partner], heads.dtype)

        if interleaved:
            value = turned(j // 2, j + 1 - j % 2 * 2, j % 2 * 2 - 1)
        else:
            value = guard(j < pairs, turned(j, j + pairs, -1), turned(j - pairs, j - pairs, 1))
        return guard(j < as_expr(pairs) * 2, value, heads[n, head, step, j])

    return compute(heads.shape, element)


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
    heads = split_heads(x, num_heads, "X")
    batch, _, length, size = heads.shape
    pairs, steps = pairs_among(to_index(rotary_embedding_dim) if rotary_embedding_dim else size, size), (batch, length)
    require_rank(cosines, "cos_cache", 2 if positions else 3)
    require_shape(cosines, "cos_cache", (*cosines.shape[:-1], pairs))
    require_shape(sines, "sin_cache", cosines.shape)
    if positions:
        require_broadcasts_to(positions, steps)
        require_indices(positions, cosines.shape[0])
    else:
        require_broadcasts_to(cosines, (*steps, pairs))

    def angles(n: Expr, step: Expr, pair: Expr) -> tuple[Expr, Expr]:
        if positions:
            row = wrapped(broadcast_at(positions, (n, step), steps), cosines.shape[0])
            return cosines[row, pair], sines[row, pair]
        cos, sin = (broadcast_at(table, (n, step, pair), (*steps, pairs)) for table in (cosines, sines))
        return cos, sin

    result = rotated(heads, pairs, angles, interleaved)
    return joined_heads(result) if x.rank == 3 else result
