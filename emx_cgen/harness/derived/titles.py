"""A name for a node that says what it tests, such as `mode=wrap+pads=2_1_0_3+3x4`."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import GraphProto
from onnx.defs import OpSchema

from emx_cgen.harness.derived.elements import is_real, name_of
from emx_cgen.harness.derived.operands import is_shape_like
from emx_cgen.harness.derived.seeds import Maybe, Seed, parameter_at, tensors_in
from emx_cgen.harness.suites.cells import type_name

_MOST_ITEMS = 8
_MOST_ATTRIBUTES = 7  # an operator with more holds a whole model in them, of which only the words are named
_SHAPES_NAMED = 2
_NAMING_A_TYPE = ("to", "dtype", "output_dtype", "output_datatype")


def title(seed: Seed, data_type: str) -> str:
    """It comes from this node alone, so it stays the same when its neighbours change."""
    if seed.official and seed.attributes.get("format") is None:
        words = [seed.official.name.removeprefix("test_"), seed.label]
    else:
        words = [seed.label, *_special_values(seed), *_attributes(seed), *_operands(seed, data_type)]
        words += [f"outputs={seed.outputs.replace('?', 'y')}"] if len(seed.outputs) > 1 else []
    return re.sub(r"[^A-Za-z0-9_.=+-]+", "_", "+".join(filter(None, words))) or "defaults"


def _special_values(seed: Seed) -> list[str]:
    floats = [tensor.astype(np.float64) for tensor in tensors_in(seed.inputs) if is_real(name_of(tensor))]
    found = {
        "nan": any(np.isnan(tensor).any() for tensor in floats),
        "inf": any(np.isinf(tensor).any() for tensor in floats),
        "signed_zeros": seed.signed_zeros,
    }
    return [word for word, is_there in found.items() if is_there]


def _attributes(seed: Seed) -> Iterator[str]:
    for name, value in sorted(seed.attributes.items()):
        if name in _NAMING_A_TYPE and isinstance(value, int):
            yield f"{name}={type_name(value)}"
        elif isinstance(value, str | int | float):
            yield f"{name}={_listed(value)}"
        elif (
            name != "consumed_inputs" and not isinstance(value, GraphProto) and len(seed.attributes) <= _MOST_ATTRIBUTES
        ):
            is_short = isinstance(value, list) and len(value) <= (2 if float in map(type, value) else _MOST_ITEMS)
            yield f"{name}={_listed(value)}" if is_short else name


def _operands(seed: Seed, data_type: str) -> Iterator[str]:
    for position, value in enumerate(seed.inputs):
        if value is None:
            continue
        parameter = parameter_at(seed.schema.inputs, position)
        types = {name_of(tensor) for tensor in tensors_in(value)} - {data_type, "int64"}
        other_type = f".{min(types)}" if types and len(parameter.types) > 1 else ""
        if is_shape_like(seed.schema, position) and parameter.name != "constant_value":
            yield f"{parameter.name}={_listed(value)}{other_type}"
        elif parameter.option == OpSchema.FormalParameterOption.Optional and position:
            yield parameter.name + other_type
        elif position < _SHAPES_NAMED or parameter.option == OpSchema.FormalParameterOption.Variadic:
            yield _shape(value) + other_type


def _listed(value: Any) -> str:
    def item(one: Any) -> str:
        if isinstance(one, float):
            return f"{one:g}".replace("e+", "e")
        return {2**63 - 1: "max", -(2**63): "min"}.get(one, str(one).replace("->", "-to-"))

    return "_".join(map(item, np.ravel(value).tolist())) or "none"


def _shape(value: Any) -> str:
    if isinstance(value, Maybe):
        return "optional_" + ("none" if value.value is None else _shape(value.value))
    if isinstance(value, list | dict):
        return f"{'map' if isinstance(value, dict) else 'sequence'}_of_{len(value)}"
    return "x".join(map(str, value.shape)) or "scalar"
