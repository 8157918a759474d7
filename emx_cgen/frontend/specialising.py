"""Taking the sizes that a model leaves open from the inputs that it is run with. Their values play no part."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.ports import OPEN_RANK
from emx_cgen.limits import LEAST_CAPACITY
from emx_cgen.protos import fed_inputs, subgraphs_of


def largest_declared_extent(graph: onnx.GraphProto) -> int:
    """The largest extent that the model declares. The compiler never assumes a larger bound."""
    infos = [*graph.input, *graph.output, *graph.value_info]
    inner = [subgraph for node in graph.node for subgraph in subgraphs_of(node)]
    extents = [dim.dim_value for info in infos for dim in info.type.tensor_type.shape.dim]
    return max([LEAST_CAPACITY, *extents, *map(largest_declared_extent, inner)])


def _payload_type(info: onnx.ValueInfoProto) -> onnx.TypeProto:
    return info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type


def exceeds_open_rank(model: Model, values: Sequence[Any]) -> bool:
    """Whether a sequence of undeclared rank holds an item that the general code has no room for."""
    return any(
        not _payload_type(info).sequence_type.elem_type.tensor_type.HasField("shape")
        and _payload_type(info).HasField("sequence_type")
        and any(np.ndim(item) > OPEN_RANK for item in value)
        for info, value in zip(fed_inputs(model.proto), values)
        if isinstance(value, list | tuple)
    )


def with_input_sizes(model: Model, values: Sequence[Any]) -> tuple[Model, tuple[str, ...]]:
    """The model with its inputs' shapes filled in, and the settings that pin the lengths of sequences and maps."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    lengths = []
    for info, value in zip(fed_inputs(proto), values):
        declared = _payload_type(info)
        if declared.HasField("tensor_type"):
            _fill_in(declared.tensor_type, [] if value is None else [np.shape(value)])
        elif isinstance(value, list | tuple | Mapping):
            lengths.append(f"{info.name}:0={len(value)}")
            if declared.sequence_type.elem_type.HasField("tensor_type"):
                _fill_in(declared.sequence_type.elem_type.tensor_type, [np.shape(item) for item in value])
    return replace(model, proto=proto), tuple(lengths)


def _fill_in(declared: onnx.TypeProto.Tensor, shapes: list[tuple[int, ...]]) -> None:
    if len(set(map(len, shapes))) == 1:
        shape = [extents[0] if len(set(extents)) == 1 else None for extents in zip(*shapes)]
        declared.CopyFrom(helper.make_tensor_type_proto(declared.elem_type, shape).tensor_type)
    elif not shapes:
        declared.shape.SetInParent()  # nothing is given, so any rank serves
