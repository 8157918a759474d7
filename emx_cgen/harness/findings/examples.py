"""A model with inputs, and how far a backend may be from its true results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from emx_cgen.comparing.compare import Tolerance
from emx_cgen.comparing.ulp import epsilon, is_float
from emx_cgen.harness.suites.describe import type_of
from emx_cgen.protos import fed_inputs, is_dynamic

Feed = Mapping[str, Any]
Results = list[list[Any]]  # the outputs for each feed
_NARROW_STEPS = 8


@dataclass(frozen=True)
class Example:
    """The feeds run in turn on one prepared model, since some faults need an earlier call."""

    model: onnx.ModelProto
    feeds: Sequence[Feed]

    @property
    def inputs(self) -> list[list[Any]]:
        names = [info.name for info in fed_inputs(self.model)]
        return [[feed[name] for name in names] for feed in self.feeds]

    @property
    def elements(self) -> int:
        """The size of its inputs and weights."""
        weights = sum(int(np.prod(tensor.dims)) for tensor in self.model.graph.initializer)
        return weights + sum(tensor.size for tensor in tensors_in(self.inputs))

    @property
    def dynamic_axes(self) -> int:
        return sum(is_dynamic(dim) for info in fed_inputs(self.model) for dim in info.type.tensor_type.shape.dim)

    def copy(self) -> "Example":
        return Example(onnx.ModelProto.FromString(self.model.SerializeToString()), [dict(feed) for feed in self.feeds])

    def declared(self, results: Results) -> "Example":
        """A copy whose outputs are declared as these results are, unless they have a type already."""
        copy = self.copy()
        fed = [feed[name] for feed in self.feeds for name in feed]
        # An integer input may decide an extent, which is then no more fixed than a dynamic axis is.
        is_fixed = not self.dynamic_axes and not any(t.dtype == np.int64 and t.ndim < 2 for t in tensors_in(fed))
        for info, *values in zip(copy.model.graph.output, *results):
            if not info.HasField("type"):
                info.type.CopyFrom(type_of(values[0], is_fixed and len(values) == 1))
        return copy


def tensors_in(values: Iterable[Any]) -> list[Any]:
    nested = (tensors_in(v) if isinstance(v, list | tuple) else [v] * isinstance(v, np.ndarray) for v in values)
    return [tensor for tensors in nested for tensor in tensors]


@dataclass(frozen=True)
class Margin:
    """A float may be off by the tolerance, plus `noise` times the largest value of its output."""

    tolerance: Tolerance
    noise: float = 0.0
    steps: int = 0  # by which an 8-bit integer may be off

    def tolerance_for(self, want: Any) -> Tolerance:
        floats = [tensor for tensor in tensors_in([want]) if is_float(tensor.dtype)]
        if not floats and not isinstance(want, list | dict):
            return replace(self.tolerance, atol=self.steps)
        if not (self.noise and floats):
            return self.tolerance
        noise = max(self.noise, _NARROW_STEPS * epsilon(floats[0].dtype))
        sizes = [np.abs(tensor.astype(np.float64)) for tensor in floats]
        peak = max(float(size[np.isfinite(size)].max(initial=0)) for size in sizes)
        return replace(self.tolerance, atol=self.tolerance.atol + noise * peak)


# Wide enough for another order of summation, and for a quantiser whose rounding went the other way.
USUAL_MARGIN = Margin(Tolerance(1e-3, 1e-6), noise=1e-4, steps=1)
