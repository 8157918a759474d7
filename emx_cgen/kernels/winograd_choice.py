"""Which of Winograd's transforms a convolution takes along each axis, if any."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from emx_cgen.ir import FLOAT32, Tensor, constant_value
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.deferring import fixed_shape
from emx_cgen.ir.extents import Guess, typical
from emx_cgen.ir.numerics import LARGEST_FLOAT
from emx_cgen.kernels.toom_cook import FiveTaps, Halving, Karatsuba, Plain, ToomCook, Transform
from emx_cgen.targets import Target

# Both are short in binary, so the transforms' factors are exact. They lose a quarter of what 1 and 2 would.
_SIX_POINTS, _FOUR_POINTS = (0.625, 1.5), (1.0,)
# By taps and stride. Each gives two results, which read only their own windows and are about as exact as plain sums.
GENTLE: dict[tuple[int, int], tuple[Transform, ...]] = {
    (3, 1): (ToomCook(3, _FOUR_POINTS),),
    (5, 1): (FiveTaps(ToomCook(3, _FOUR_POINTS)),),
    (3, 2): (Halving(Karatsuba()),),
}
RELAXED: dict[tuple[int, int], tuple[Transform, ...]] = {
    (3, 1): (ToomCook(3, _SIX_POINTS), ToomCook(3, _FOUR_POINTS)),
    (5, 1): (ToomCook(5, _SIX_POINTS),),
    (3, 2): (Halving(ToomCook(2, _SIX_POINTS)), Halving(ToomCook(2, _FOUR_POINTS))),
}
_LEAST_CHANNELS = 16
_MOST_PRODUCTS = 49  # a patch may have so many, since the transforms are written out
_MOST_AXES = 3
# In multiply-adds, as measured with AVX2: transforming one factor or one product, and fetching one weight.
_TRANSFORM_COST, _FETCH_COST, _FAR_FETCH_COST = 6, 20, 45


def has_transforms(node: Contraction, target: Target, is_relaxed: bool) -> bool:
    return choose_transforms(node, target, is_relaxed) is not None


def choose_transforms(node: Contraction, target: Target, is_relaxed: bool) -> tuple[Transform, ...] | None:
    """Chooses a transform for each spatial axis. An axis that is not fixed is taken to be long."""
    if not isinstance(node, Convolution) or not node.w.is_constant or node.x.dtype is not FLOAT32:
        return None
    if node.w.is_learned and not is_relaxed:
        return None  # whether it is accurate depends on the weights
    features, channels, *kernel = fixed_shape(node.w.shape)
    is_plain = node.groups == 1 and set(node.dilations) == {1} and len(kernel) <= _MOST_AXES
    if not is_plain or min(features, channels) < max(_LEAST_CHANNELS, target.lanes):
        return None
    shape = node.out.shape[2:]
    is_image = sum(not isinstance(extent, int) for extent in shape) > 1
    extents = [max(typical(extent, Guess.SIDE if is_image else Guess.LARGE), 1) for extent in shape]

    def cost(transforms: Sequence[Transform]) -> float:
        patches = math.prod(math.ceil(extent / t.results) for extent, t in zip(extents, transforms))
        products = patches * math.prod(t.products for t in transforms)
        matrices = math.prod(len(t.of_weights()) for t in transforms)
        return _work(products, matrices, features * channels, target) + _TRANSFORM_COST * products * (
            features + channels
        )

    options = [
        [
            Plain(taps),
            *(t for t in (RELAXED if is_relaxed else GENTLE).get((taps, stride), ()) if t.results <= extent),
        ]
        for taps, stride, extent in zip(kernel, node.strides, extents)
    ]
    short = (found for found in itertools.product(*options) if math.prod(t.products for t in found) <= _MOST_PRODUCTS)
    best = min(short, key=cost, default=None)
    as_written = _work(math.prod((*extents, *kernel)), math.prod(kernel), features * channels, target)
    if not best or cost(best) >= as_written or not _stay_finite(node.w, best):
        return None
    return best if is_relaxed or not _is_masked(node.w) else None


def _work(products: int, matrices: int, size: int, target: Target) -> int:
    """Returns the cost of so many products of a row with one of the matrices of weights."""
    is_near = matrices * size * 4 <= target.caches.last_level_bytes
    return (products + matrices * (_FETCH_COST if is_near else _FAR_FETCH_COST)) * size


def _is_masked(w: Tensor) -> bool:
    """Whether a filter leaves out some of its taps. The transforms would let the inputs there in, as noise."""
    used = np.asarray(constant_value(w)).any(1).reshape(typical(w.shape[0]), -1)
    return bool((used.any(1) & ~used.all(1)).any())


def _stay_finite(w: Tensor, transforms: Sequence[Transform]) -> bool:
    growth = math.prod(float(abs(transform.of_weights()).sum(1).max()) for transform in transforms)
    weights = constant_value(w)
    return weights is not None and bool(float(max(weights.max(), -weights.min())) * growth <= LARGEST_FLOAT)
