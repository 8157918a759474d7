"""When a chain of constant scales and shifts may become one scale and one shift, and the scale part of the weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import Array
from emx_cgen.ir.extents import typical
from emx_cgen.ir.index import product
from emx_cgen.ir.numerics import LARGEST_FLOAT, is_normal
from emx_cgen.ir.operations import Op

Steps = Sequence[tuple[Op, Array]]  # add, sub, mul or div, with a float64 for each channel or one for all

_OPERATIONS: dict[Op, np.ufunc] = {Op.ADD: np.add, Op.SUB: np.subtract, Op.MUL: np.multiply, Op.DIV: np.divide}
_DWARFS = 2**8  # a shift this many times the rest costs a third of a float32's digits, which is more than noise
_ROOM_ON_THE_WAY = 2.0**48  # a scale closer than this to the ends of the range may make ordinary values leave it
_MOST_GAIN = 2**10  # a scale in the weights lowers the input at which partial sums overflow by this factor
_SHORT_BITS = 12
_LARGEST_CODE = 128


@dataclass(frozen=True)
class WeightSizes:
    """The sizes of each channel's weights, or a guess for all if they arrive at run time."""

    response: Array  # the most that the sum can be, for inputs up to 1 or for 8-bit codes
    least: Array  # the smallest weight that is not 0
    most: Array


def weight_sizes(node: Contraction) -> WeightSizes:
    unit = _LARGEST_CODE if node.accumulator.is_integer else 1
    if not node.w.is_constant:
        return WeightSizes(np.array([unit * float(typical(product(node.depth)))]), np.ones(1), np.ones(1))
    axes = tuple(axis for axis in range(node.w.rank) if axis != node.weight_channel_axis)
    parts = []
    for weights in node.weight_values():
        sizes = np.abs(weights.astype(np.float32, copy=False))
        least, most = sizes.min(axes, initial=np.inf, where=sizes > 0), sizes.max(axes, initial=0)
        parts.append((unit * sizes.sum(axes, np.float64), np.minimum(least, most), most))
    return WeightSizes(*map(np.concatenate, zip(*parts)))


@np.errstate(all="ignore")
def combined_scale(steps: Steps, weights: WeightSizes) -> Array | None:
    """The one scale that the steps come to, or None if taking them together does more than change the rounding."""
    scale, shift, peak = np.ones(1), np.zeros(1), np.zeros(1)  # `peak` is the largest shift so far, scaled along
    for op, operand in steps:
        response = np.abs(scale) * weights.response
        # A channel whose weights died in training is all shift, so it is measured against its layer.
        if (np.abs(shift) > _DWARFS * np.maximum(response, response.mean())).any():
            return None  # as in x + 1.5 * 2^23, which rounds x on purpose
        shift = _OPERATIONS[op](shift, operand)
        if op in (Op.MUL, Op.DIV):
            if not is_normal(scale, _ROOM_ON_THE_WAY):
                return None
            scale, peak = _OPERATIONS[op](scale, operand), np.abs(_OPERATIONS[op](peak, operand))
        peak = np.maximum(peak, np.abs(shift))
        if peak.any() and (_DWARFS * np.abs(shift) <= peak).all():
            return None  # shifts that cancel in every channel do so on purpose
        if not is_normal(scale) or not (peak <= LARGEST_FLOAT).all():
            return None
    return scale


@np.errstate(all="ignore")
def fits_into_weights(scale: Array, weights: WeightSizes) -> bool:
    """Whether no weight overflows or underflows, and partial sums keep nearly all of their range."""
    return np.abs(scale).max() <= _MOST_GAIN and is_normal(weights.least * scale) and is_normal(weights.most * scale)


def has_exact_ties(steps: Steps) -> bool:
    """Whether the factors are short numbers such as 6, with which a quantiser meets ties that a reciprocal would miss.

    Calibrated scales are not, and powers of two combine exactly.
    """
    digits = np.concatenate([np.abs(np.frexp(operand)[0]) for op, operand in steps if op in (Op.MUL, Op.DIV)])
    whole = digits * 2**_SHORT_BITS
    return np.array_equal(whole, np.rint(whole)) and bool((digits > 0.5).any())
