"""A mixture of experts: each token passes through the k feed-forward networks that its router ranks highest."""

from __future__ import annotations

from collections.abc import Callable

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import Expr, Tensor, clamp, compute, minimum, product, require, sum_over, to_index
from emx_cgen.ops.broadcasting import converted
from emx_cgen.ops.common import fixed, require_choice, require_one_type, require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.elementwise.activations import gelu, relu, swish
from emx_cgen.ops.movement import reshaped, taken, with_shape
from emx_cgen.ops.nn.softmax import softmax
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Floats
from emx_cgen.ops.tensor.sorting import top_k

_ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "relu": relu,
    "gelu": lambda x: gelu(x, "tanh"),
    "silu": lambda x: swish(x, 1.0),
    "identity": lambda x: x,
}


def _routes(logits: Tensor, k: int, normalizes: bool, node: NodeContext) -> tuple[Tensor, Tensor]:
    """Returns each token's k experts, and their shares. Of equal experts the later wins, as in onnxruntime."""
    count = fixed(logits.shape[1], "the number of experts")
    require(0 < k <= count, f"k is {k}, but must be from 1 to the {count} experts")
    backwards = taken(softmax(converted(logits, logits.dtype.wide), 1), 1, count, lambda expert: count - 1 - expert)
    shares, places = top_k(backwards, node=node, axis=1, k=k)
    experts = compute(places.shape, lambda token, slot: count - 1 - places[token, slot])
    if not normalizes:
        return experts, shares

    def share(token: Expr, slot: Expr) -> Expr:
        return shares[token, slot] / sum_over([k], lambda other: shares[token, other], shares.dtype)

    return experts, compute(shares.shape, share)


def _layer(read: Callable[[Expr, Expr, Expr], Expr], experts: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    """[tokens, k, features]. Only the chosen experts' weights are read."""
    if bias:
        require_shape(bias, "a bias", w.shape[:2])

    def element(token: Expr, slot: Expr, feature: Expr) -> Expr:
        expert = to_index(experts[token, slot])
        total = sum_over(w.shape[2:], lambda k: read(token, slot, k) * w[expert, feature, k], w.dtype)
        return total + bias[expert, feature] if bias else total

    return compute((*experts.shape, w.shape[1]), element)


def _relabelled(w: Tensor) -> Tensor:
    """Older exporters state a matrix's extents the other way round, but store the same bytes."""
    require_rank(w, "the experts' weights", 3)
    return reshaped(w, (w.shape[0], w.shape[2], w.shape[1]))


@op("MoE", domain=MICROSOFT)
def mixture_of_experts(
    x: Floats,
    logits: Floats,
    w1: Floats,
    b1: Floats | None,
    w2: Floats,
    b2: Floats | None = None,
    w3: Floats | None = None,
    b3: Floats | None = None,
    *,
    node: NodeContext,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
) -> Tensor:
    is_gated = activation_type == "swiglu"
    for name, is_used in {
        "use_sparse_mixer": use_sparse_mixer,
        "swiglu_limit_after_activation": swiglu_limit_after_activation,
        f"the activation {activation_type!r}": not is_gated and activation_type not in _ACTIVATIONS,
        "fc3 without an unfused swiglu": (w3 or b3) and (swiglu_fusion or not is_gated),
    }.items():
        if is_used:
            raise UnsupportedError(f"{name} is not supported", "export the model for a CPU")
    require_choice(swiglu_fusion, "swiglu_fusion", (0, 1, 2))
    require(not is_gated or swiglu_fusion > 0 or w3 is not None, "an unfused swiglu needs fc3_experts_weights")
    require_one_type(x, logits, w1, b1, w2, b2, w3, b3)
    require_rank(x, "the input", 2, 3)
    require_rank(w2, "fc2_experts_weights", 3)
    hidden, tokens = x.shape[-1], product(x.shape[:-1])
    if w2.shape[2] == hidden and w2.shape[1] != hidden:
        w1, w2, w3 = _relabelled(w1), _relabelled(w2), w3 and _relabelled(w3)
    count, _, inner = w2.shape
    require_shape(logits, "router_probs", (tokens, count))
    require_shape(w1, "fc1_experts_weights", (count, 2 * inner if is_gated and swiglu_fusion else inner, hidden))
    require_shape(w2, "fc2_experts_weights", (count, hidden, inner))
    if w3:
        require_shape(w3, "fc3_experts_weights", w1.shape)
    rows = reshaped(x, (tokens, hidden))
    experts, shares = _routes(with_shape(logits, (tokens, count)), k, bool(normalize_routing_weights), node)
    first = _layer(lambda token, _, i: rows[token, i], experts, w1, b1)
    third = w3 and _layer(lambda token, _, i: rows[token, i], experts, w3, b3)

    def activated(token: Expr, slot: Expr, i: Expr) -> Expr:
        if not is_gated:
            return _ACTIVATIONS[activation_type](first[token, slot, i])
        at_gate, at_linear = ((i, i), (2 * i, 2 * i + 1), (i, inner + i))[swiglu_fusion]
        gate, linear = first[token, slot, at_gate], (third or first)[token, slot, at_linear]
        if swiglu_limit is not None:
            gate, linear = minimum(gate, swiglu_limit), clamp(linear, -swiglu_limit, swiglu_limit)
        return swish(gate, activation_alpha) * (linear + activation_beta)

    middle = compute((tokens, k, inner), activated)
    second = _layer(lambda token, slot, i: middle[token, slot, i], experts, w2, b2)

    def mixed(token: Expr, feature: Expr) -> Expr:
        return sum_over([k], lambda slot: shares[token, slot] * second[token, slot, feature], x.dtype)

    return reshaped(compute((tokens, hidden), mixed, x.dtype), x.shape)
