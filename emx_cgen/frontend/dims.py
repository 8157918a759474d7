"""The dimensions of a model's inputs, pinned or bounded by `--input-dim`."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Sequence

import onnx

from emx_cgen.errors import OptionError
from emx_cgen.ir import Extent, Shape, as_extent
from emx_cgen.ir.expr import Var
from emx_cgen.ir.extents import input_dim
from emx_cgen.limits import MAX_EXTENT
from emx_cgen.protos import dim_key, dim_name, is_dynamic

_SETTING = re.compile(r"(?P<name>.+?)\s*(?P<relation><=|=)\s*(?P<size>[0-9]{1,30})\s*", re.DOTALL)


def resolve_settings(settings: Sequence[str], inputs: Sequence[onnx.ValueInfoProto]) -> dict[str, tuple[str, int]]:
    """The relation ("=" or "<=") and the size for each dimension, by its name or else as INPUT:AXIS."""
    resolved: dict[str, tuple[str, int]] = {}
    axes = {
        f"{value.name}:{axis}": dim for value in inputs for axis, dim in enumerate(value.type.tensor_type.shape.dim)
    }
    names = {dim_name(dim) for dim in axes.values()}
    for setting in settings:
        key, relation, size = parse_setting(setting)
        if key in axes and key not in names:
            dim = axes[key]
            if not is_dynamic(dim):
                if dim.dim_value > size or (relation == "=" and dim.dim_value != size):
                    raise OptionError(f"--input-dim {setting}: the model fixes that axis at {dim.dim_value}")
                continue
            key = dim_name(dim) or key
        if resolved.setdefault(key, (relation, size)) != (relation, size):
            raise OptionError(
                f"--input-dim {setting} contradicts an earlier setting of {key!r}",
                f"drop one of them, or if the axes of that name are unrelated, add --untie-dim {shlex.quote(key)}",
            )
    return resolved


def terms_of_sum(key: str, names: Collection[str]) -> list[str | int]:
    """Returns the terms of a name that adds up the dimensions `names` and whole numbers, or else none."""
    terms = [int(term) if re.fullmatch(r"[0-9]{1,9}", term) else term for term in map(str.strip, key.split("+"))]
    named = [term for term in terms if isinstance(term, str)]
    return terms if len(terms) > 1 and named and all(term in names for term in named) else []


class InputDims:
    """The dynamic dimensions of the inputs.

    With `adds_up`, a name such as "past + length" is the sum of those dimensions, and no parameter of its own. That
    does not hold for the `false_sums`.
    """

    def __init__(
        self,
        settings: Sequence[str],
        inputs: Sequence[onnx.ValueInfoProto],
        adds_up: bool = False,
        false_sums: Collection[str] = (),
    ) -> None:
        self._terms = {dim_name(dim) for info in inputs for dim in info.type.tensor_type.shape.dim if adds_up} - {""}
        self._false_sums = false_sums
        self.sums: dict[str, Extent] = {}
        self.dims: list[Var] = []
        self._extents: dict[str, Extent] = {}
        self._settings = resolve_settings(settings, inputs)

    def knows(self, key: str) -> bool:
        return key in self._extents

    def is_pinned(self, key: str) -> bool:
        return key in self._settings and self._settings[key][0] == "="

    def bound(self, key: str) -> int | None:
        return self._settings[key][1] if key in self._settings else None

    def define(self, key: str, extent: Extent) -> None:
        self._extents[key] = extent

    def shape(self, input_name: str, shape: onnx.TensorShapeProto) -> Shape:
        return tuple(
            self.extent(dim_key(input_name, axis, dim)) if is_dynamic(dim) else dim.dim_value
            for axis, dim in enumerate(shape.dim)
        )

    def declared_shape(self, declared: onnx.TypeProto) -> tuple[Extent | str | None, ...] | None:
        """Returns the declared shape of an output. A name that no input has stays a name."""
        tensor = (declared.optional_type.elem_type if declared.HasField("optional_type") else declared).tensor_type
        if not tensor.HasField("shape"):
            return None
        return tuple(
            self._extents.get(dim_name(dim), dim_name(dim) or None) if is_dynamic(dim) else dim.dim_value
            for dim in tensor.shape.dim
        )

    def extent(self, key: str) -> Extent:
        """The dimension that `--input-dim` knows as `key`."""
        if key not in self._extents:
            relation, size = self._settings.get(key, ("<=", None))
            if relation == "=" and size is not None:
                self._extents[key] = size
            elif key not in self._false_sums and (terms := terms_of_sum(key, self._terms)):
                self._extents[key] = as_extent(sum(t if isinstance(t, int) else self.extent(t) for t in terms))
                self.sums[key] = self._extents[key]
            else:
                self.dims.append(input_dim(key, size))
                self._extents[key] = self.dims[-1]
        return self._extents[key]

    def require_all_used(self, inputs: Sequence[onnx.ValueInfoProto]) -> None:
        """A setting may also give a size to one of the `inputs` that has become a constant."""
        dims = [(info.name, *axis) for info in inputs for axis in enumerate(info.type.tensor_type.shape.dim)]
        constant = {key for name, axis, dim in dims for key in (f"{name}:{axis}", dim_name(dim))}
        for key in self._settings:
            if key not in self._extents and key not in constant:
                known = ", ".join(map(repr, self._extents)) or "none"
                raise OptionError(f"--input-dim names {key!r}, but the model's dynamic dimensions are: {known}")


def parse_setting(setting: str) -> tuple[str, str, int]:
    match = _SETTING.fullmatch(setting)
    if not match:
        raise OptionError(f"--input-dim {setting!r} is not of the form NAME=N, INPUT:AXIS=N or NAME<=N")
    if int(match["size"]) > MAX_EXTENT:
        raise OptionError(f"--input-dim {setting} is past the limit of {MAX_EXTENT:,}")
    return match["name"], match["relation"], int(match["size"])
