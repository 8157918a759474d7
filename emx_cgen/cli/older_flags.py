"""The flags of emx-onnx-cgen 1.4 that are other spellings of ours."""

from __future__ import annotations

import argparse
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import onnx

from emx_cgen.errors import OptionError
from emx_cgen.frontend.loading import Model
from emx_cgen.protos import is_dynamic

_IMAGE_LIBRARIES = ("stb", "libjpeg-turbo", "libwebp", "libtiff", "openjpeg")
_AXIS = re.compile(r"\s*(<=)?\s*([0-9]{1,9})\s*")

ItemShape = list[tuple[bool, int]]  # for each axis, whether its size is only a bound, and that size


def translated(args: argparse.Namespace) -> dict[str, Any]:
    """The options that these flags change."""
    changes: dict[str, Any] = {}
    if args.replicate_ort_bugs:
        if args.semantics not in (None, "onnxruntime"):
            raise OptionError("--replicate-ort-bugs means --semantics onnxruntime", "drop one of the two")
        changes["semantics"] = "onnxruntime"
    for name in args.image_decoder_libs.split(",") if args.image_decoder_libs else ():
        if name.strip() not in _IMAGE_LIBRARIES:
            raise OptionError(f"--image-decoder-libs names {name!r}", f"choose from {', '.join(_IMAGE_LIBRARIES)}")
    shapes = _item_shapes(args.sequence_element_shape or ())
    bounds = [
        f"{name}:{axis}<={size}"
        for name, shape in shapes.items()
        for axis, (is_bound, size) in enumerate(shape, 1)
        if is_bound
    ]
    return changes | ({"input_dims": [*(args.input_dims or ()), *bounds]} if bounds else {})


def _item_shapes(settings: Sequence[str]) -> dict[str, ItemShape]:
    shapes = {}
    for setting in settings:
        whole = re.fullmatch(r"(.+)=\s*\[(.*)\]\s*", setting)
        axes = [_AXIS.fullmatch(text) for text in whole[2].split(",")] if whole and whole[2].strip() else []
        if not whole or not all(axes):
            raise OptionError(f"--sequence-element-shape {setting!r} is no shape", "write it as 'boxes=[<=100,4]'")
        shapes[whole[1].strip()] = [(bool(axis[1]), int(axis[2])) for axis in axes if axis]
    return shapes


def with_item_shapes(model: Model, settings: Sequence[str]) -> Model:
    """Declares the rank and the fixed extents. The bounds are among the `translated` options."""
    if not settings:
        return model
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    types = {info.name: info.type for info in proto.graph.input}
    for name, shape in _item_shapes(settings).items():
        declared = types.get(name, onnx.TypeProto())
        declared = declared.optional_type.elem_type if declared.HasField("optional_type") else declared
        if not declared.HasField("sequence_type"):
            raise OptionError(f"--sequence-element-shape names {name!r}, which is no sequence among the inputs")
        item = declared.sequence_type.elem_type.tensor_type
        fits = len(item.shape.dim) == len(shape) and all(
            is_dynamic(dim) or (dim.dim_value <= size if is_bound else dim.dim_value == size)
            for dim, (is_bound, size) in zip(item.shape.dim, shape)
        )
        if item.HasField("shape") and not fits:
            raise OptionError(f"--sequence-element-shape contradicts the shape that the model gives {name!r}")
        item.CopyFrom(
            onnx.helper.make_tensor_type_proto(item.elem_type, [None if b else size for b, size in shape]).tensor_type
        )
    return dataclasses.replace(model, proto=proto)
