"""Attention. Inside, tensors are [batch, head, position, feature]."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import (
    BOOL,
    Expr,
    Index,
    Op,
    Shape,
    Status,
    Tensor,
    all_of,
    as_extent,
    call,
    cast,
    compute,
    const,
    dtype_from_onnx,
    equal,
    guard,
    require,
    select,
    to_index,
)
from emx_cgen.ir.attention import Attention, SoftmaxRule
from emx_cgen.ir.build import add_node, axes_for
from emx_cgen.ir.expr import variable
from emx_cgen.ir.rewrite import at_index
from emx_cgen.ops.broadcasting import broadcast_at, converted, elementwise, require_broadcasts_to
from emx_cgen.ops.common import fixed, replaced, require_below, require_choice, require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.linalg.matrices import matrix_product
from emx_cgen.ops.movement import concatenated, reshaped, sliced, transposed
from emx_cgen.ops.nn.softmax import rounds_each_step, softmax
from emx_cgen.ops.registry import op

Scoring = Callable[[Expr, Index], Expr]  # from a query's product with a key, and the index of the two, to their score


def split_heads(x: Tensor, heads: int | None, what: str) -> Tensor:
    require_rank(x, what, 3, 4)
    if x.rank == 4:
        return x
    if not heads or heads < 0:
        raise InvalidModelError(f"{what} has rank 3, so the number of its heads must be stated")
    require(equal(x.shape[2] % heads, 0), f"{what} does not divide into {heads} heads")
    return transposed(reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def joined_heads(x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return reshaped(transposed(x, (0, 2, 1, 3)), (batch, length, heads * size))


def _shared_heads(a: Tensor, b: Tensor) -> int | None:
    """The heads of `b`, if several of `a` share each."""
    if a.shape[1] == b.shape[1]:
        return None
    heads, shared = fixed(a.shape[1], "the number of query heads"), fixed(b.shape[1], "the number of key heads")
    require(shared > 0 and heads % shared == 0, f"{heads} query heads do not divide among {shared} key heads")
    return shared


def _by_head(a: Tensor, b: Tensor) -> Tensor:
    """A product in which several heads of `a` may share one of `b`. They become rows, so `b` is never repeated."""
    batch, heads, rows, depth = a.shape
    if (shared := _shared_heads(a, b)) is None:
        return converted(matrix_product(a, b), a.dtype)
    result = matrix_product(reshaped(a, (batch, shared, heads // shared * rows, depth)), b)
    return reshaped(converted(result, a.dtype), (batch, heads, rows, b.shape[3]))


def _dots(q: Tensor, k: Tensor) -> Tensor:
    return _by_head(q, transposed(k, (0, 1, 3, 2)))


def _probabilities(scores: Tensor, rule: SoftmaxRule) -> Tensor:
    result = softmax(converted(scores, rule.dtype), 3, rule.may_be_masked, rule.rounds_each_step)
    return converted(result, scores.dtype)


def _weighted(probabilities: Tensor, v: Tensor) -> Tensor:
    return converted(_by_head(converted(probabilities, v.dtype), v), probabilities.dtype)


class Steps(NamedTuple):
    scores: Tensor
    probabilities: Tensor
    result: Tensor


def plain_attention(node: Attention) -> Steps:
    """What the node means: two products around a softmax."""
    dots = _dots(node.q, node.k)
    scores = compute(node.score_shape, lambda *i: node.score_at(dots[i], i))
    if (sink := node.sink) is None:
        probabilities = _probabilities(scores, node.softmax)
    else:
        sinks = compute((*scores.shape[:3], 1), lambda *i: at_index(sink, node.axes, i), scores.dtype)
        probabilities = sliced(_probabilities(concatenated([scores, sinks], 3), node.softmax), 3, 0, scores.shape[3])
    return Steps(scores, probabilities, _weighted(probabilities, node.v))


def attention_node(
    q: Tensor, k: Tensor, v: Tensor, score: Scoring, rule: SoftmaxRule, sink: Callable[[Expr], Expr] | None = None
) -> Attention:
    """Makes the node without adding it to the graph. The caller has checked that the shapes go together."""
    _shared_heads(q, k)
    axes, dot = axes_for((*q.shape[:3], k.shape[2])), variable("dot", q.dtype)
    out = Tensor(q.dtype, (*q.shape[:3], v.shape[3]))
    sink_score = cast(sink(axes[1]), q.dtype) if sink else None
    return Attention(out, q, k, v, axes, dot, cast(score(dot, axes), q.dtype), rule, sink_score)


def result_of(node: Attention) -> Tensor:
    """Adds the node to the graph, unless it folds."""
    if all(operand.is_constant for operand in node.reads()):
        return plain_attention(node).result  # the plain form folds
    add_node(node)
    return node.out


def attend(q: Tensor, k: Tensor, v: Tensor, score: Scoring, rule: SoftmaxRule) -> Tensor:
    return result_of(attention_node(q, k, v, score, rule))


def scaled(q: Tensor, k: Tensor, scale: float | None) -> tuple[Tensor, Tensor, Expr]:
    """Queries, keys, and the factor that is left for their products."""
    factor = 1 / call(Op.SQRT, cast(q.shape[3], q.dtype.wide)) if scale is None else const(scale, q.dtype.wide)
    if q.dtype.wide is not q.dtype:  # each side takes a root of the scale, as the product might overflow a narrow type
        root, factor = cast(call(Op.SQRT, factor), q.dtype), const(1.0)
        q, k = (elementwise(lambda value: value * root, side) for side in (q, k))
    return q, k, factor


def _masking(shape: Shape, mask: Tensor | None, visible: Callable[[Index], Expr], opset: int) -> Scoring:
    """A mask that is too short hides the keys past its end. Before opset 24, one of length 1 serves all keys."""
    covered = mask.shape[-1] if mask and mask.rank else shape[3]
    if opset < 24:
        covered = as_extent(select(equal(covered, 1), shape[3], covered))
    if mask:
        require_broadcasts_to(mask, replaced(shape, 3, covered))
        require(covered <= shape[3], "the mask is longer than the keys")

    def masked(score: Expr, i: Index) -> Expr:
        value = cast(score, score.dtype.wide)
        if mask:
            entry = broadcast_at(mask, i, replaced(shape, 3, covered))
            value = select(entry, value, -math.inf) if mask.dtype is BOOL else value + cast(entry, value.dtype)
        return select(visible(i), guard(i[3] < covered, value, -math.inf), -math.inf)

    return masked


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
) -> list[Tensor | None]:
    require_choice(qk_matmul_output_mode, "qk_matmul_output_mode", range(4))
    require(min(left_window_size, right_window_size) >= -1, "a window size is less than -1")
    require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    require(not (past_key and valid_keys), "nonpad_kv_seqlen does not go with past_key")
    precision = dtype_from_onnx(softmax_precision) if softmax_precision else q.dtype
    require(precision.is_float, "softmax_precision is not a floating-point type")
    is_joined = q.rank == 3
    q, k, v = split_heads(q, q_num_heads, "Q"), split_heads(k, kv_num_heads, "K"), split_heads(v, kv_num_heads, "V")
    if past_key and past_value:
        k, v = concatenated([past_key, k], 2), concatenated([past_value, v], 2)
    require_shape(k, "K", (q.shape[0], *k.shape[1:3], q.shape[3]))
    require_shape(v, "V", (*k.shape[:3], v.shape[3]))
    if valid_keys:
        require_shape(valid_keys, "nonpad_kv_seqlen", q.shape[:1])
        reason = "nonpad_kv_seqlen is negative, or more than the number of keys"
        require_below(valid_keys, k.shape[2] + 1, reason, Status.INVALID_VALUE)

    def visible(i: Index) -> Expr:
        end = to_index(valid_keys[i[0]]) if valid_keys else k.shape[2]
        ahead = i[3] - i[2] - (past_key.shape[2] if past_key else end - q.shape[2] if valid_keys else 0)
        right = 0 if is_causal else right_window_size
        limits = [sign * ahead <= to_index(size) for sign, size in ((-1, left_window_size), (1, right)) if size >= 0]
        return all_of([i[3] < end, *limits])

    def rounded(value: Expr) -> Expr:
        return cast(value, q.dtype)

    queries, keys, factor = scaled(q, k, scale)
    shape = (*q.shape[:3], k.shape[2])
    masking = _masking(shape, mask, visible, node.opset)

    def stages(dot: Expr, i: Index) -> list[Expr]:
        """The score as it is scaled, capped and masked."""
        raw = rounded(dot * factor)
        capped = rounded(rounded(call(Op.TANH, rounded(raw / softcap))) * softcap) if softcap else raw
        return [raw, capped, rounded(masking(capped, i))]

    rule = SoftmaxRule(precision, may_be_masked=True, rounds_each_step=rounds_each_step(precision, node))
    if not node.wants(3):
        y = attend(queries, keys, v, lambda dot, i: stages(dot, i)[-1], rule)
        return [joined_heads(y) if is_joined else y, k, v, None]
    dots = _dots(queries, keys)
    shown = [compute(shape, lambda *i, stage=stage: stages(dots[i], i)[stage]) for stage in range(3)]
    shown.append(_probabilities(shown[-1], rule))
    y = _weighted(shown[-1], v)
    return [joined_heads(y) if is_joined else y, k, v, shown[qk_matmul_output_mode]]
