"""ONNX values as backends take them (array, list, dict, None), to and from the protobuf files of a case."""

from typing import Any

import numpy as np
import onnx
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, TypeProto, numpy_helper

_CONTAINERS: dict[str, Any] = {"sequence_type": SequenceProto, "optional_type": OptionalProto, "map_type": MapProto}
_KINDS = ("tensor", "sequence", "map", "optional")


def decode(data: bytes, declared: TypeProto, base_dir: str = "") -> Any:
    """The value in a .pb file. The bytes do not say which message they are, so the declared type decides."""
    message = _CONTAINERS.get(declared.WhichOneof("value") or "", TensorProto)()
    message.ParseFromString(data)
    return _from_message(message, declared, base_dir)


def encode(value: Any, declared: TypeProto) -> bytes:
    data: bytes = _to_message(value, declared).SerializeToString()
    return data


def _from_message(message: Any, declared: TypeProto, base_dir: str) -> Any:
    if isinstance(message, TensorProto):
        return _from_tensor(message, declared.tensor_type.elem_type, base_dir)
    if isinstance(message, SequenceProto):
        items = [item for kind in _KINDS for item in getattr(message, f"{kind}_values")]
        return [_from_message(item, declared.sequence_type.elem_type, base_dir) for item in items]
    if isinstance(message, MapProto):
        keys: list[Any] = [key.decode() for key in message.string_keys]
        keys += message.keys
        values = _from_message(message.values, onnx.helper.make_sequence_type_proto(TypeProto()), base_dir)
        return dict(zip(keys, values, strict=True))
    for kind in _KINDS:
        if message.HasField(f"{kind}_value"):
            return _from_message(getattr(message, f"{kind}_value"), declared.optional_type.elem_type, base_dir)
    return None


def _from_tensor(tensor: TensorProto, declared_type: int, base_dir: str) -> Any:
    if tensor.data_type == TensorProto.UNDEFINED:
        raise ValueError("it holds no tensor")
    array = np.array(numpy_helper.to_array(tensor, base_dir))  # a copy, since views of bytes are read-only
    if declared_type == TensorProto.BFLOAT16 and array.dtype == np.uint16:  # how onnx once stored the type
        return array.view(onnx.helper.tensor_dtype_to_np_dtype(declared_type))
    return array


def _to_message(value: Any, declared: TypeProto) -> Any:
    if declared.HasField("optional_type"):
        optional = OptionalProto()
        if value is not None:
            kind = _kind_of(declared.optional_type.elem_type)
            optional.elem_type = getattr(OptionalProto, kind.upper())
            getattr(optional, f"{kind}_value").CopyFrom(_to_message(value, declared.optional_type.elem_type))
        return optional
    if declared.HasField("sequence_type"):
        kind = _kind_of(declared.sequence_type.elem_type)
        sequence = SequenceProto(elem_type=getattr(SequenceProto, kind.upper()))
        getattr(sequence, f"{kind}_values").extend(_to_message(v, declared.sequence_type.elem_type) for v in value)
        return sequence
    if declared.HasField("map_type"):
        values = _to_message(value.values(), onnx.helper.make_sequence_type_proto(declared.map_type.value_type))
        if declared.map_type.key_type == TensorProto.STRING:
            return MapProto(key_type=TensorProto.STRING, string_keys=[key.encode() for key in value], values=values)
        return MapProto(key_type=declared.map_type.key_type, keys=list(value), values=values)
    return value if isinstance(value, TensorProto) else numpy_helper.from_array(np.asarray(value))


def _kind_of(declared: TypeProto) -> str:
    return (declared.WhichOneof("value") or "tensor").removesuffix("_type")
