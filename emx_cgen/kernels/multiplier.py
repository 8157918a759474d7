"""Depthwise convolution with a few results from each channel, which would leave most lanes of a tile idle."""

from __future__ import annotations

from dataclasses import replace

from emx_cgen.ir import FLOAT32, as_expr, compute
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.kernels.depthwise import LEAST_CHANNELS
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.vector import plan_vector_depthwise
from emx_cgen.targets import Target
from emx_cgen.targets.presets import Feature


def _accepts(node: Contraction, target: Target) -> bool:
    if not isinstance(node, Convolution) or node.w.shape[1] != 1 or node.groups < LEAST_CHANNELS:
        return False
    return node.groups < as_expr(node.w.shape[0]).hi <= node.groups * target.lanes // 2


def _build(node: Contraction, target: Target) -> None:
    """Repeats each channel of the input once for each of its results."""
    assert isinstance(node, Convolution)
    x, features = node.x, int(as_expr(node.w.shape[0]).value)
    repeats = features // node.groups
    repeated = compute((x.shape[0], features, *x.shape[2:]), lambda *i: x[(i[0], i[1] // repeats, *i[2:])])
    plan_vector_depthwise(replace(node, x=repeated, groups=features), target)


register(Kernel("vector multiplier", (FLOAT32,), _accepts, _build, frozenset({Feature.VECTOR}), Tier.VECTOR, boost=2))
