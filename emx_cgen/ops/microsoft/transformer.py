"""The fused activations, normalisations and embeddings of transformer models."""

from __future__ import annotations

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import FLOAT32, INT32, Expr, Op, Tensor, cast, compute, equal, reduce_over, require, to_index
from emx_cgen.ops.broadcasting import broadcast_at, converted, elementwise, require_broadcasts_to, with_bias
from emx_cgen.ops.common import require_below, require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.elementwise.activations import gelu, swish
from emx_cgen.ops.microsoft.qlinear import real
from emx_cgen.ops.nn.normalisation import normalized_rows
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Codes, Floats, Integers, Numbers, check


@op("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def bias_gelu(x: Floats, bias: Floats | None = None, *, node: NodeContext) -> Tensor:
    approximate = "tanh" if node.op_type == "FastGelu" else "none"
    return elementwise(lambda value: gelu(value, approximate), with_bias(x, bias), dtype=x.dtype)


@op("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Floats, *, alpha: float = 1.702) -> Tensor:
    return elementwise(lambda value: swish(value, alpha), x)


@op("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(x: Floats, bias: Floats) -> Tensor:
    require_rank(x, "X", 3)
    require(equal(x.shape[2] % 2, 0), f"the last axis of {x} does not split in two")
    biased, half = with_bias(x, bias), x.shape[2] // 2
    return compute((*x.shape[:2], half), lambda n, s, d: biased[n, s, d] * gelu(biased[n, s, d + half]), x.dtype)


def _normalized(
    x: Tensor, gamma: Tensor, beta: Tensor | None, node: NodeContext, epsilon: float, axis: int = -1
) -> list[Tensor]:
    return normalized_rows(x, gamma, beta, "Simplified" not in node.op_type, 2, epsilon, axis, FLOAT32.onnx)


@op("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Floats, scale: Floats, *, node: NodeContext, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    return _normalized(x, scale, None, node, epsilon, axis)[::2]


@op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Floats,
    skip: Floats,
    gamma: Floats,
    beta: Floats | None = None,
    bias: Floats | None = None,
    *,
    node: NodeContext,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = with_bias(with_bias(x, skip), bias)
    return [*_normalized(total, gamma, beta, node, epsilon), converted(total, x.dtype)]


@op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    x: Floats, skip: Floats, gamma: Floats, bias: Floats | None = None, *, node: NodeContext, epsilon: float = 1e-12
) -> list[Tensor]:
    return skip_layer_normalization(x, skip, gamma, None, bias, node=node, epsilon=epsilon)


def _embedded(table: Tensor, ids: Tensor, like: Tensor) -> Tensor:
    require_rank(table, "an embedding table", 2)
    require_broadcasts_to(ids, like.shape)
    reason = f"an id is out of range for the table {table}"
    require_below(ids, table.shape[0], reason)

    def element(n: Expr, s: Expr, d: Expr) -> Expr:
        return table[to_index(broadcast_at(ids, (n, s), like.shape)), d]

    return compute((*like.shape, table.shape[1]), element)


@op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    ids: Integers,
    segment_ids: Integers | None,
    words: Floats,
    positions: Floats,
    segments: Floats | None,
    gamma: Floats,
    beta: Floats,
    mask: Integers | None = None,
    position_ids: Integers | None = None,
    *,
    node: NodeContext,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    require_rank(ids, "input_ids", 2)
    require((segment_ids is None) == (segments is None), "it needs both segment_ids and their table, or neither")
    position_ids = position_ids or compute(ids.shape[1:], lambda s: s, INT32)
    total = with_bias(_embedded(words, ids, ids), _embedded(positions, position_ids, ids))
    if segments and segment_ids:
        total = with_bias(total, _embedded(segments, segment_ids, ids))
    if mask:
        require_shape(mask, "the mask", ids.shape)

    def length(n: Expr) -> Expr | int:
        return reduce_over(Op.ADD, ids.shape[1:], lambda s: cast(equal(mask[n, s], 1), INT32)) if mask else 0

    result = _normalized(total, gamma, beta, node, epsilon)[0]
    return [result, compute(ids.shape[:1], length, INT32), converted(total, words.dtype)]


@op("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    ids: Integers,
    segment_ids: Integers | None,
    words: Codes,
    positions: Codes,
    segments: Codes | None,
    gamma: Codes,
    beta: Codes,
    mask: Integers | None,
    *parameters: Numbers | None,
    node: NodeContext,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    require(len(parameters) == 10, "it needs five scales and five zero points")

    def table(codes: Tensor, position: int) -> Tensor:
        if (scale := parameters[position]) is None:
            raise InvalidModelError(f"the scale of {codes} is missing")
        check("each scale", scale, Floats)
        return real(codes, scale, parameters[5 + position])

    tables = (table(words, 0), table(positions, 1), segments and table(segments, 2), table(gamma, 3), table(beta, 4))
    return embed_layer_normalization(ids, segment_ids, *tables, mask, node=node, epsilon=epsilon)[:2]
