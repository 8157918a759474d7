"""RotaryEmbedding."""

from __future__ import annotations

from emx_cgen.ir import Expr, Tensor, cast, compute, equal, guard, require, to_index, within
from emx_cgen.ops.broadcasting import broadcast_at, require_broadcasts_to
from emx_cgen.ops.common import require_indices, require_rank, require_shape, wrapped
from emx_cgen.ops.nn.attention import joined_heads, split_heads
from emx_cgen.ops.registry import op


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
    return joined_heads(result) if x.rank == 3 else result
