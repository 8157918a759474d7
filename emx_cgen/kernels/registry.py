"""Kernel declarations, and the deterministic choice of one for each node."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from emx_cgen.discovery import import_all
from emx_cgen.ir.attention import Attention
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.dtypes import DType
from emx_cgen.ir.numerics import Numerics, Sensitivity
from emx_cgen.targets import FP, INT, Target
from emx_cgen.targets.presets import Feature


class Tier(IntEnum):
    PORTABLE = 1  # ISO C
    VECTOR = 2  # GNU vector extensions
    TUNED = 3  # written for one instruction set


@dataclass(frozen=True)
class Kernel:
    """A kernel has two halves, and fuses any epilogue.

    `build` plans: it adds the maps that pack the operands, and a `Plan`. Once layout is settled, the plan emits loops.
    """

    name: str
    accumulators: tuple[DType, ...]
    accepts: Callable[[Any, Target], bool]
    build: Callable[[Any, Target], None]
    features: frozenset[Feature] = frozenset()  # the target must have these
    tier: Tier = Tier.PORTABLE
    boost: int = 0  # settles a tie within a tier
    profiles: tuple[str, ...] = ()  # the TOSA profiles it serves; by default the one that has its accumulator
    helpers: str = ""  # C functions that it calls, in the form of those in codegen/c/
    regroups: bool = False  # it does not add up the products as they are written, in whatever order
    is_relaxed: bool = False  # it serves only under --relaxed-numerics
    decodes: bool = False  # it takes weights that have a `Coding`, and only those
    # Under --reproducible only these serve. They give the bits of `plain_body`: integer sums are exact, and float sums
    # add one rounded product at a time, in the order of `depth` and through `TileSums`.
    # They may multiply padding by finite weights.
    is_reproducible: bool | Callable[[Contraction], bool] = False
    takes: type = Contraction  # the kind of node that `accepts` and `build` are given

    def serves(self, node: Contraction | Attention, target: Target, numerics: Numerics) -> bool:
        sums = node.accumulator if isinstance(node, Contraction) else numerics.accumulator(node.q.dtype)
        if sums not in self.accumulators or not target.admits(*(self.profiles or (FP if sums.is_float else INT,))):
            return False
        if self.decodes != (isinstance(node, Contraction) and node.coding is not None):
            return False
        if self.is_relaxed > numerics.is_relaxed or (numerics.reproducible and not self._keeps_bits_of(node)):
            return False
        return self.accepts(node, target)

    def _keeps_bits_of(self, node: Contraction | Attention) -> bool:
        if not isinstance(node, Contraction) or not self.is_reproducible:
            return False
        return (self.is_reproducible is True or self.is_reproducible(node)) and _may_multiply_padding(node)


def _may_multiply_padding(node: Contraction) -> bool:
    """The plain form leaves padding out of the sum, where 0 times an infinite weight would be NaN."""
    if not isinstance(node, Convolution) or not node.accumulator.is_float:
        return True
    is_known = node.coding is not None or node.w.is_constant
    return is_known and all(np.isfinite(part).all() for part in node.weight_values())


_kernels: list[Kernel] = []


def register(kernel: Kernel) -> None:
    _kernels.append(kernel)


@cache
def all_kernels() -> tuple[Kernel, ...]:
    """Best first. Every module of this package may declare some."""
    import_all(__package__)
    return tuple(sorted(_kernels, key=lambda kernel: (-kernel.tier, -kernel.boost, kernel.name)))


def kernels_for(kind: type, target: Target) -> list[Kernel]:
    """The kernels that the target has for one kind of node, best first."""
    return [kernel for kernel in all_kernels() if issubclass(kind, kernel.takes) and kernel.features <= target.features]


def choose_kernel(
    node: Contraction | Attention, target: Target, numerics: Numerics, sensitivity: Callable[[], Sensitivity]
) -> Kernel | None:
    """The best kernel that serves. `sensitivity` is costly to find, so it is called only for a kernel that regroups."""
    is_empty = isinstance(node, Contraction) and 0 in (*node.out.shape, *node.depth, *node.x.shape)
    if is_empty or not numerics.allows_rewrites:
        return None
    serving = (kernel for kernel in kernels_for(type(node), target) if kernel.serves(node, target, numerics))
    return next((kernel for kernel in serving if not kernel.regroups or numerics.may_regroup(sensitivity())), None)
