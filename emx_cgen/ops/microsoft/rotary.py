"""com.microsoft's RotaryEmbedding, whose tables have a row for each position."""

from __future__ import annotations

from collections.abc import Callable

from emx_cgen.ir import Expr, Extent, Op, Status, Tensor, equal, reduce_over, require, to_index, within
from emx_cgen.ops.common import fixed, require_rank, require_shape, scalar_of
from emx_cgen.ops.nn.attention import joined_heads, split_heads
from emx_cgen.ops.nn.rotary import pairs_among, rotated
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Floats, Integers

Positions = Callable[[Expr, Expr], Expr]  # from a batch and a step, to a row of the tables


def rotated_by_position(
    parts: list[Tensor], cosines: Tensor, sines: Tensor, position: Positions, interleaved: int, features: Extent = 0
) -> list[Tensor]:
    """The parts differ only in their heads. Without `features`, the tables' width says how many are turned."""
    batch, _, steps, size = parts[0].shape
    require_rank(cosines, "cos_cache", 2)
    require_shape(sines, "sin_cache", cosines.shape)
    pairs = pairs_among(2 * cosines.shape[1] if features == 0 else features, size)
    # Of tables as wide as half a head, onnxruntime reads the start as if it were a narrower table.
    require(equal(cosines.shape[1], pairs), f"cos_cache is {cosines}, but {pairs} pairs of features are rotated")
    known = reduce_over(Op.AND, (batch, steps), lambda n, step: within(position(n, step), cosines.shape[0]))
    require(known, "a position has no row in cos_cache", Status.INDEX_OUT_OF_RANGE)

    def angles(n: Expr, step: Expr, pair: Expr) -> tuple[Expr, Expr]:
        return cosines[position(n, step), pair], sines[position(n, step), pair]

    return [rotated(part, pairs, angles, interleaved) for part in parts]


@op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Floats,
    positions: Integers,
    cosines: Floats,
    sines: Floats,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,  # onnxruntime's results depend on neither this nor `scale`
    scale: float = 1.0,
) -> Tensor:
    require_rank(x, "the input", 3, 4)
    require_rank(cosines, "cos_cache", 2)
    require_rank(positions, "position_ids", 0, 2)
    if x.rank == 3 and not num_heads:
        require(rotary_embedding_dim == 0, "rotary_embedding_dim needs num_heads")
        size = 2 * fixed(cosines.shape[1], "the width of cos_cache")
        width = fixed(x.shape[2], "the width of the input")
        require(size > 0 and width % size == 0, f"{x} does not divide into heads of {size}")
        num_heads = width // size
    heads = split_heads(x, num_heads, "the input")
    if positions.rank == 2:
        require_shape(positions, "position_ids", (heads.shape[0], heads.shape[2]))

    def position(n: Expr, step: Expr) -> Expr:
        return to_index(positions[n, step]) if positions.rank == 2 else to_index(scalar_of(positions)) + step

    features = to_index(rotary_embedding_dim) if rotary_embedding_dim else heads.shape[3]
    (result,) = rotated_by_position([heads], cosines, sines, position, interleaved, features)
    return joined_heads(result) if x.rank == 3 else result
