"""A seed at another version of its operator, where that version can say the same."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from emx_cgen.harness.derived.seeds import Seed, parameter_at

_AS_ATTRIBUTE = {"K": "k", "constant_value": "value"}
_ENUMERATED = ("mode", "reduction", "coordinate_transformation_mode")
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less")
# From these versions on, the same node means something else.
_NEW_MEANINGS = {
    **dict.fromkeys(_SOFTMAXES, 13),
    "Resize": 11,
    "RoiAlign": 16,
    "HammingWindow": 29,
    "DFT": 20,
    "GridSample": 20,
    "Scan": 9,
    "Tile": 6,
}


def _broadcasts(seed: Seed) -> bool:
    return len({value.shape for value in seed.inputs}) > 1


def _has_negative_index(seed: Seed) -> bool:
    return bool(np.any(seed.inputs[0 if seed.name == "OneHot" else 1] < 0))


def _pads_itself(seed: Seed) -> bool:
    return str(seed.attributes.get("auto_pad")).startswith("SAME") or "output_shape" in seed.attributes


def _order_matters(pads: Any) -> bool:
    """Pad-1's text has all the beginnings first, but its example has each axis's two ends together."""
    return not np.array_equal(pads.reshape(2, -1).T, pads.reshape(-1, 2))


# What an operator learnt at a version without its signature showing it.
_FEATURES: list[tuple[tuple[str, ...], int, Callable[[Seed], Any]]] = [
    (_BINARY, 7, _broadcasts),
    (("Max", "Min", "Sum", "Mean"), 8, _broadcasts),
    (("PRelu",), 7, lambda seed: _broadcasts(seed) and seed.inputs[1].size != 1),
    (("Gather", "OneHot", "Scatter"), 11, _has_negative_index),
    (("GatherND", "ScatterND"), 29, lambda seed: seed.inputs[1].shape[-1] == 0),
    (("Gemm",), 29, lambda seed: seed.inputs[0].ndim != 2 or seed.attributes.get("beta") == 0),
    (("Mod",), 28, lambda seed: (seed.inputs[0].dtype.kind in "iu") == bool(seed.attributes.get("fmod"))),
    (("BitShift",), 28, lambda seed: np.any(seed.inputs[1] >= 8 * seed.inputs[1].itemsize)),
    (("QuantizeLinear", "DequantizeLinear"), 13, lambda seed: seed.inputs[1].ndim > 0),
    (("ConvTranspose",), 11, _pads_itself),
    (("Conv",), 11, lambda seed: _pads_itself(seed) and "strides" in seed.attributes),
    (("Dropout",), 12, lambda seed: seed.outputs != "y"),
    (("Pad",), 2, lambda seed: np.any(seed.inputs[1] < 0) or _order_matters(seed.inputs[1])),
    (("GridSample",), 20, lambda seed: seed.inputs[0].ndim != 4),
    (("DFT",), 20, lambda seed: seed.input(2) is None and seed.inputs[0].ndim != 3),
    (("Resize",), 11, lambda seed: True),
    (("HammingWindow",), 29, lambda seed: True),
    (("Scan",), 9, lambda seed: True),
    (("Tile",), 6, lambda seed: True),
    (("Attention",), 24, lambda seed: seed.official),  # its cases carry the first version that they hold for
    (("Attention",), 25, lambda seed: seed.official),
    (("Cast", "CastLike"), 24, lambda seed: seed.official),  # infinities saturate in the fnuz types
]


class _CannotSayError(Exception):
    pass


def restamped(seed: Seed, target: OpSchema) -> Seed | None:
    source, version = seed.schema.since_version, target.since_version
    if seed.versions and version not in seed.versions:
        return None
    if source < _NEW_MEANINGS.get(seed.name, 0) <= version:
        return None
    if any(seed.name in names and version < since <= source and uses(seed) for names, since, uses in _FEATURES):
        return None
    try:
        moved = seed if source == version or seed.name == "If" else _carried(_respelt(seed, version), target)
    except _CannotSayError:
        return None
    legacy = {"consumed_inputs": [0] * len(moved.inputs)} if "consumed_inputs" in target.attributes else {}
    return moved.but(version=version, attributes={**moved.attributes, **legacy})


def _require(holds: Any) -> None:
    if not holds:
        raise _CannotSayError


def _respelt(seed: Seed, version: int) -> Seed:
    """Returns the node with what an older version says in other words."""
    inputs, attributes = list(seed.inputs), dict(seed.attributes)

    def predates(change: int) -> bool:
        return version < change <= seed.schema.since_version

    match seed.name:
        case name if name in _SOFTMAXES and predates(13):  # they flattened from the axis on
            last = inputs[0].ndim - 1
            _require(attributes.get("axis", -1) in (-1, last))
            attributes["axis"] = last
        case "Gemm" if predates(7):
            attributes["broadcast"] = 1
        case "BatchNormalization" | "Dropout" if predates(7):
            attributes["is_test"] = 1
        case "RNN" | "GRU" | "LSTM" if predates(7):
            attributes["output_sequence"] = int(seed.outputs[0] == "y")
        case "RoiAlign" if predates(16):
            _require(attributes.pop("coordinate_transformation_mode", "") == "output_half_pixel")
        case "GridSample" if predates(20) and attributes.get("mode") != "nearest":
            attributes["mode"] = "bi" + attributes.get("mode", "linear")
        case "Resize" if predates(13):
            inputs += [None] * (3 - len(inputs))
            inputs[1:3] = [np.zeros(0, np.float32) if value is None else value for value in inputs[1:3]]
        case "Split" if predates(18):
            _require(inputs[0].shape[attributes.get("axis", 0)] % attributes.pop("num_outputs", 1) == 0)
            if version == 1:  # the second input then has the data's type, and the axis has no default
                attributes.setdefault("axis", 0)
                attributes.update({"split": inputs.pop().tolist()} if seed.input(1) is not None else {})
        case "Cast" if predates(6):
            attributes["to"] = onnx.TensorProto.DataType.Name(attributes["to"])
    return seed.but(inputs=tuple(inputs), attributes=attributes)


def _default(schema: OpSchema, name: str) -> Any:
    if name not in schema.attributes or not (default := schema.attributes[name].default_value).name:
        return None
    value = onnx.helper.get_attribute_value(default)
    return value.decode() if isinstance(value, bytes) else value


def _carried(seed: Seed, target: OpSchema) -> Seed:
    source, attributes = seed.schema, dict(seed.attributes)
    for position, value in enumerate(seed.inputs):
        name = parameter_at(source.inputs, position).name if source.inputs else ""
        if value is not None and name == "axes" and target.since_version < 11:
            _require(np.all(value >= 0))
        if value is not None and position >= target.max_input:
            name = "paddings" if (seed.name, target.since_version, name) == ("Pad", 1, "pads") else name
            name = _AS_ATTRIBUTE.get(name, name)
            _require(name in target.attributes and value.size)
            attributes[name] = _as_attribute(value, target.attributes[name].type)
    for name in source.attributes.keys() & target.attributes.keys() - attributes.keys():
        if _default(source, name) not in (None, _default(target, name)):
            attributes[name] = _default(source, name)
    for name in attributes.keys() - target.attributes.keys():
        _require(np.array_equal(attributes.pop(name), _default(source, name)))
    for name, value in attributes.items():
        words = target.attributes[name].description
        _require(name not in _ENUMERATED or value in words)
        if name in ("axis", "axes") and np.any(np.array(value) < 0) and value != _default(target, name):
            _require(target.since_version >= 11 or "egative" in words or seed.name == "LpNormalization")
    inputs = seed.inputs[: target.max_input]
    _require(len(inputs) >= target.min_input and len(seed.outputs) <= target.max_output)
    return seed.but(inputs=inputs, attributes=attributes)


def _as_attribute(value: Any, kind: OpSchema.AttrType) -> Any:
    _require(value.dtype.kind != "O")
    if kind in (OpSchema.AttrType.INTS, OpSchema.AttrType.FLOATS):
        return value.ravel().tolist()
    _require(value.size == 1)
    if kind == OpSchema.AttrType.INT:
        return int(value.item())
    _require(abs(float(value.item())) < 1e38 and float(np.float32(value.item())) == value.item())
    return float(value.item())
