"""A seed in another element type."""

import itertools
from typing import Any

import numpy as np
import onnx

from emx_cgen.harness.derived import elements
from emx_cgen.harness.derived.elements import CODES, Array, is_real, name_of
from emx_cgen.harness.derived.seeds import Seed, map_tensors, parameter_at, tensors_in
from emx_cgen.harness.suites.cells import allowed_codes, data_parameter, data_port

# Each element of their results is an element of their data, or zero, whatever its type.
_MOVERS = {
    *("CenterCropPad", "Compress", "Concat", "ConcatFromSequence", "DepthToSpace", "Expand", "Flatten", "Gather"),
    *("GatherElements", "GatherND", "Identity", "If", "Loop", "OneHot", "Optional", "OptionalGetElement"),
    *("OptionalHasElement", "Pad", "Reshape", "ReverseSequence", "Scan", "Scatter", "SequenceAt", "SequenceConstruct"),
    *("SequenceErase", "SequenceInsert", "SequenceLength", "SequenceMap", "Shape", "Size", "Slice", "SpaceToDepth"),
    *("Split", "SplitToSequence", "Squeeze", "TensorScatter", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where"),
    *("ArrayFeatureExtractor", "MaxUnpool", "Dropout"),
}
# Their attributes or their other inputs are bound up with the type, so each seed of theirs has only its own.
_BOUND_TO_TYPE = {
    *("Cast", "CastLike", "BitCast", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv"),
    *("QLinearMatMul", "ConvInteger", "MatMulInteger", "Constant", "ConstantOfShape", "SequenceEmpty", "EyeLike"),
    *("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix", "Bernoulli", "Multinomial", "RandomNormal"),
    *("RandomNormalLike", "RandomUniform", "RandomUniformLike", "Pack", "Unpack", "DequantizePacked", "ImageDecoder"),
    *("CastMap", "CategoryMapper", "DictVectorizer", "LabelEncoder", "ZipMap", "Imputer", "OneHotEncoder"),
    *("TreeEnsemble", "TfIdfVectorizer", "NonMaxSuppression", "Gradient"),
}
# Floats of another type parameter that go with the data, as they do in real models.
_FOLLOWERS = {"BatchNormalization", "Attention", "RMSNormalization", "Pow", "LinearAttention"}


def only_moves(seed: Seed) -> bool:
    attributes = seed.attributes
    match seed.name:
        case "ScatterElements" | "ScatterND":
            return bool(attributes.get("reduction", "none") == "none")
        case "Resize" | "Upsample":
            return attributes.get("mode", "nearest") == "nearest" and "extrapolation_value" not in attributes
        case "GridSample":
            return bool(attributes.get("mode") == "nearest")
        case "Col2Im":  # blocks that do not overlap
            return bool(attributes.get("strides") == seed.inputs[2].tolist() and "dilations" not in attributes)
        case "Tile" if seed.schema.since_version == 1:  # its counts have the data's type
            return False
    return seed.name in _MOVERS and not seed.signed_zeros


def is_bound_to_type(seed: Seed) -> bool:
    has_graph = any(isinstance(value, onnx.GraphProto) for value in seed.attributes.values())
    return seed.name in _BOUND_TO_TYPE or (has_graph and not only_moves(seed))


def own_type(seed: Seed) -> str:
    """The type of its data as it is written."""
    is_output, position = data_port(seed.schema)
    if seed.official and is_output:
        return name_of(tensors_in(seed.official.outputs)[0])
    if is_output or not (tensors := tensors_in(seed.input(position))):
        return next(iter(seed.types), "float64")
    return name_of(tensors[0])


def holds_for(seed: Seed, name: str) -> bool:
    if seed.types:
        return name in seed.types
    if is_bound_to_type(seed) or not (seed.official or own_type(seed) == "float64"):
        return name == own_type(seed)
    if only_moves(seed) or is_real(name):
        return True
    # The specification does not say where an operator with a fractional attribute rounds integers.
    return all(value == int(value) for value in seed.attributes.values() if isinstance(value, float))


def data_positions(seed: Seed) -> list[int]:
    schema, wanted = seed.schema, data_parameter(seed.schema).type_str
    kinds = {wanted, *(("S", "T", "V") if "Sequence" in seed.name else ())}
    if seed.name == "If":
        return list(range(1, len(seed.inputs)))
    own = own_type(seed)
    positions = []
    for position, value in enumerate(seed.inputs):
        parameter, tensors = parameter_at(schema.inputs, position), tensors_in(value)
        follows = seed.name in _FOLLOWERS and is_real(own) and tensors and name_of(tensors[0]) == own
        if tensors and (parameter.type_str in kinds or follows):
            positions.append(position)
    return positions


def retyped(seed: Seed, name: str) -> Seed:
    """Returns the seed with data of this type that is as close to the seed's as the type allows."""
    inputs = list(seed.inputs)
    wanted = data_parameter(seed.schema).type_str
    for position in data_positions(seed):
        parameter = parameter_at(seed.schema.inputs, position)
        target = name if parameter.type_str == wanted or CODES[name] in allowed_codes(parameter) else "float32"
        inputs[position] = elements.resembling(inputs[position], target)
    return seed.but(inputs=tuple(inputs))


def coded(seed: Seed) -> Seed:
    """A seed that only moves data, with each element numbered from 1, in float32."""
    numbers, inputs = itertools.count(1), list(seed.inputs)

    def number(tensor: Array) -> Array:
        return np.fromiter(numbers, np.float32, tensor.size).reshape(tensor.shape)

    for position in data_positions(seed):
        inputs[position] = map_tensors(number, inputs[position])
    return seed.but(inputs=tuple(inputs))


def painted(seed: Seed, name: str) -> Seed:
    """A coded seed in this type."""
    inputs = list(seed.inputs)
    for position in data_positions(seed):
        inputs[position] = map_tensors(lambda codes: elements.painted(codes, name), inputs[position])
    return seed.but(inputs=tuple(inputs), attributes={key: _declared(v, name) for key, v in seed.attributes.items()})


def _declared(attribute: Any, name: str) -> Any:
    """A subgraph or a type, with `name` wherever it declares float32."""
    if not isinstance(attribute, onnx.GraphProto | onnx.TypeProto):
        return attribute
    copy = type(attribute).FromString(attribute.SerializeToString())
    for declared in [copy] if isinstance(copy, onnx.TypeProto) else [v.type for v in [*copy.input, *copy.output]]:
        while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
            declared = getattr(declared, kind).elem_type
        if declared.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            declared.tensor_type.elem_type = CODES[name]
    return copy


def output_types(seed: Seed) -> list[str | None]:
    """Returns the type of each wanted output, where the schema and the inputs decide it."""
    schema = seed.schema
    bound = {
        parameter_at(schema.inputs, position).type_str: name_of(tensors[0])
        for position, value in enumerate(seed.inputs)
        if (tensors := tensors_in(value))
    }
    names = {code: name for name, code in CODES.items()}
    types = []
    for position in (index for index, letter in enumerate(seed.outputs) if letter != "-"):
        parameter = parameter_at(schema.outputs, position)
        codes = allowed_codes(parameter)
        statistic = "float32" if seed.name == "LayerNormalization" else None  # stash_type's default
        types.append(bound.get(parameter.type_str) or (names[codes[0]] if len(codes) == 1 else statistic))
    return types
