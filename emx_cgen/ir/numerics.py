"""The numerical policy of a compilation, which docs/numerics.md states.

Operators take their precisions from it, and so write them into the IR, where the folder and the C both find them.
Passes and kernels ask it before they change how a result is rounded.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from emx_cgen.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType
from emx_cgen.options import Options
from emx_cgen.targets import GENERIC, Target

LEAST_NORMAL, LARGEST_FLOAT = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


class Sensitivity(IntEnum):
    """What rounding noise in a value can do to the results that depend on it."""

    SMOOTH = 0  # it stays noise
    QUANTIZED = 1  # at a tie, it moves a quantised result by one step
    STEP = 2  # it can change the outcome of a Floor, a cast to an integer or a comparison


@dataclass(frozen=True)
class Numerics:
    float32_sums: DType
    float16_sums: DType
    has_doubles: bool  # whether float64 is affordable where the model does not ask for it
    allows_rewrites: bool  # whether a result may round otherwise than as written, if it does so on every target
    reproducible: bool
    is_relaxed: bool  # whether a kernel may trade accuracy for speed
    may_use_values: bool  # whether the C's form may depend on the values of weights, scales and zero points

    @classmethod
    def of(cls, options: Options, target: Target) -> Numerics:
        wants_doubles = options.fp32_accumulation_strategy == "fp64"
        return cls(
            float32_sums=FLOAT64 if wants_doubles else FLOAT32,
            float16_sums=FLOAT16 if options.fp16_accumulation_strategy == "simple" else FLOAT32,
            has_doubles=wants_doubles or options.reproducible or target.has_doubles,
            allows_rewrites=options.optimize,
            reproducible=options.reproducible,
            is_relaxed=options.relaxed_numerics,
            may_use_values=not options.updatable,
        )

    @property
    def allows_noise(self) -> bool:
        """Whether a rewrite may round otherwise on one target than on another."""
        return self.allows_rewrites and not self.reproducible

    def visible(self, target: Target) -> Target:
        """The target as operators and rewrites may know it. Under --reproducible, all look alike to them."""
        return replace(GENERIC, profile=target.profile) if self.reproducible else target

    def accumulator(self, dtype: DType) -> DType:
        """The type in which sums of `dtype` are kept."""
        return {FLOAT32: self.float32_sums, FLOAT16: self.float16_sums}.get(dtype, dtype.wide)

    def transform_type(self, dtype: DType, inverse: bool) -> DType:
        """The type in which a Fourier transform of `dtype` is computed."""
        return FLOAT64 if self.has_doubles and not inverse else dtype.wide

    def may_regroup(self, sensitivity: Sensitivity) -> bool:
        """Whether a formula may become one that equals it only in real numbers, and so may lose an exact result."""
        return self.allows_noise and sensitivity < Sensitivity.STEP


def is_normal(values: Array, headroom: float = 1) -> bool:
    """Whether each is 0 or a normal float32, and would stay one if multiplied or divided by `headroom`."""
    sizes = np.abs(values[values != 0].astype(np.float64))
    return bool(((sizes >= LEAST_NORMAL * headroom) & (sizes <= LARGEST_FLOAT / headroom)).all())
