"""Convolutions whose groups are so small that they would leave most lanes of a tile idle."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from emx_cgen.ir import FLOAT32, as_expr, compute
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.deferring import fixed_shape
from emx_cgen.ir.sums import is_long
from emx_cgen.kernels.depthwise import LEAST_CHANNELS
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.vector import plan_vector_depthwise
from emx_cgen.targets import Target
from emx_cgen.targets.presets import Feature


def _has_multiplier(node: Contraction, target: Target) -> bool:
    if not isinstance(node, Convolution) or node.w.shape[1] != 1 or node.groups < LEAST_CHANNELS:
        return False
    return node.groups < as_expr(node.w.shape[0]).hi <= node.groups * target.lanes // 2


def _plan_multiplier(node: Contraction, target: Target) -> None:
    """Repeats each channel of the input once for each of its results."""
    assert isinstance(node, Convolution)
    x, features = node.x, int(as_expr(node.w.shape[0]).value)
    repeats = features // node.groups
    repeated = compute((x.shape[0], features, *x.shape[2:]), lambda *i: x[(i[0], i[1] // repeats, *i[2:])])
    plan_vector_depthwise(replace(node, x=repeated, groups=features), target)


def _has_small_groups(node: Contraction, target: Target) -> bool:
    """Whether several whole groups fill a vector, of inputs as of results."""
    if not isinstance(node, Convolution) or not node.w.is_static:
        return False
    features, members = fixed_shape(node.w.shape[:2])
    share_a_vector = 1 < members < target.lanes and target.lanes % members == 0
    return share_a_vector and features == node.groups * members >= target.lanes


def _has_short_sums(node: Contraction) -> bool:
    """A long sum's blocks would count taps here, each of which has several terms, and so differ from the plain ones."""
    return not is_long(FLOAT32, node.depth)


_declare = partial(Kernel, features=frozenset({Feature.VECTOR}), tier=Tier.VECTOR, boost=2)
register(_declare("vector multiplier", (FLOAT32,), _has_multiplier, _plan_multiplier))
register(
    _declare("vector groups", (FLOAT32,), _has_small_groups, plan_vector_depthwise, is_reproducible=_has_short_sums)
)
