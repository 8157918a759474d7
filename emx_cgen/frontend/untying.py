"""Axes that share a name are one dimension. Some exporters give one name, such as "None", to every open axis."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from emx_cgen.errors import OptionError
from emx_cgen.frontend.dims import resolve_settings
from emx_cgen.frontend.loading import Model
from emx_cgen.options import Options
from emx_cgen.protos import dim_name, fed_inputs

_PLACEHOLDER = re.compile(
    r"none|null|nil|dyn|dynamic(_(dim|axis|axes|size))?|unk|unknown|undefined|any|var|variable|-1|[?*_ -]+"
)


def _named_axes(info: onnx.ValueInfoProto) -> Iterator[tuple[int, onnx.TensorShapeProto.Dimension]]:
    declared = info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type
    return ((axis, dim) for axis, dim in enumerate(declared.tensor_type.shape.dim) if dim_name(dim))


def _axes_by_name(proto: onnx.ModelProto) -> dict[str, list[str]]:
    axes: defaultdict[str, list[str]] = defaultdict(list)
    for info in fed_inputs(proto):
        for axis, dim in _named_axes(info):
            axes[dim_name(dim)].append(f"{info.name}:{axis}")
    return dict(axes)


def _is_placeholder(name: str) -> bool:
    return _PLACEHOLDER.fullmatch(name.lower()) is not None


def untied(model: Model, options: Options) -> Model:
    """The model without the names that --untie-dim gives, so that each of those axes is known as INPUT:AXIS."""
    if not options.untie_dims:
        return model
    names = _axes_by_name(model.proto)
    if unknown := [name for name in options.untie_dims if name not in names]:
        known = ", ".join(map(repr, names)) or "none"
        raise OptionError(f"--untie-dim names {unknown[0]!r}, but the model's named dimensions are: {known}")
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    for info in fed_inputs(proto):
        for _, dim in _named_axes(info):
            if dim.dim_param in options.untie_dims:
                dim.ClearField("dim_param")
    return replace(model, proto=proto)


def tie_warnings(proto: onnx.ModelProto) -> list[str]:
    return [
        f"the axes {', '.join(axes)} are all named {name!r}, so the C takes them as one dimension; "
        f"if they are unrelated, add --untie-dim {shlex.quote(name)}"
        for name, axes in _axes_by_name(proto).items()
        if axes[1:] and _is_placeholder(name)
    ]


def fitted_to_inputs(options: Options, proto: onnx.ModelProto, values: Sequence[Any]) -> Options:
    """Unties each placeholder whose axes differ in these inputs, unless --input-dim speaks of it."""
    sizes: defaultdict[str, set[int]] = defaultdict(set)
    for info, value in zip(fed_inputs(proto), values):
        for axis, dim in _named_axes(info):
            if _is_placeholder(dim.dim_param):
                sizes[dim.dim_param].update(np.shape(value)[axis : axis + 1])
    names = [name for name, found in sizes.items() if len(found) > 1 and name not in options.untie_dims]
    stated = resolve_settings(options.input_dims, fed_inputs(untied(Model(proto), options).proto)) if names else {}
    return replace(options, untie_dims=(*options.untie_dims, *(name for name in names if name not in stated)))
