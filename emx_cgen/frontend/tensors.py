"""Initializers and tensor attributes, as constants. Their data may lie in files beside the model."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from emx_cgen.errors import CompileError, InvalidModelError, UnsupportedError
from emx_cgen.frontend.loading import Model, walk_messages
from emx_cgen.ir import Expr, Tensor, cast, constant, dtype_from_onnx, ravel
from emx_cgen.ir.arrays import new_array
from emx_cgen.ir.deferring import deferred, values_of
from emx_cgen.ir.dtypes import BOOL, INT64, STRING, UINT8, Array, DType
from emx_cgen.limits import MAX_STATIC_BYTES

_EXTERNAL = onnx.TensorProto.EXTERNAL
_MOST_UNPACKED = 256  # elements of less than a byte


def read_tensor(proto: onnx.TensorProto, model: Model) -> Tensor:
    try:
        dtype = dtype_from_onnx(proto.data_type)
        _check_size(dtype, tuple(proto.dims))
        if dtype.is_integer and dtype.bits < 8 and math.prod(proto.dims) > _MOST_UNPACKED:
            return _packed_codes(proto, dtype, model)
        values = _values(proto, dtype, model)
    except CompileError as error:
        raise error.within(f"tensor {proto.name!r}") from error
    return constant(values, dtype, proto.name)


def read_array(proto: onnx.TensorProto, model: Model) -> Array:
    dtype = dtype_from_onnx(proto.data_type)
    _check_size(dtype, tuple(proto.dims))
    return _values(proto, dtype, model)


def _packed_codes(proto: onnx.TensorProto, dtype: DType, model: Model) -> Tensor:
    """The bytes stay as the model has them, and a formula unpacks them."""
    shape, per_byte = tuple(proto.dims), 8 // dtype.bits
    if _is_raw(proto):
        raw = _raw_bytes(proto, dtype, model)
    else:
        _require_length(proto, dtype, len(proto.int32_data), _packed_bytes(proto, dtype), "values")
        raw = np.array(proto.int32_data, np.int32).astype(np.uint8)
    packed = constant(raw, UINT8, proto.name)

    def code(*i: Expr) -> Expr:
        position = ravel(i, shape)
        return (packed[position // per_byte] >> cast(position % per_byte * dtype.bits, UINT8)) & ((1 << dtype.bits) - 1)

    return deferred(shape, code, dtype, proto.name)


def _check_size(dtype: DType, shape: tuple[int, ...]) -> None:
    declared = Tensor(dtype, shape)
    if math.prod(shape) * dtype.numpy.itemsize > MAX_STATIC_BYTES:
        raise UnsupportedError(f"a constant of {declared} is past the limit of {MAX_STATIC_BYTES:,} bytes")


def _packed_bytes(proto: onnx.TensorProto, dtype: DType) -> int:
    return -(-math.prod(proto.dims) * (8 if dtype is BOOL else dtype.bits) // 8)


def _require_length(proto: onnx.TensorProto, dtype: DType, length: int, wanted: int, unit: str) -> None:
    if length != wanted:
        raise InvalidModelError(f"it holds {length:,} {unit}, but {Tensor(dtype, tuple(proto.dims))} takes {wanted:,}")


def _is_raw(proto: onnx.TensorProto) -> bool:
    return proto.data_location == _EXTERNAL or proto.HasField("raw_data")


def _raw_bytes(proto: onnx.TensorProto, dtype: DType, model: Model) -> Array:
    needed = _packed_bytes(proto, dtype)
    raw = _external_bytes(proto, needed, model) if proto.data_location == _EXTERNAL else proto.raw_data
    _require_length(proto, dtype, len(raw), needed, "bytes")
    values = new_array([needed], UINT8.numpy)
    values[:] = np.frombuffer(raw, np.uint8)
    return values


def _values(proto: onnx.TensorProto, dtype: DType, model: Model) -> Array:
    shape = tuple(proto.dims)
    if dtype is not STRING and _is_raw(proto):
        raw = _raw_bytes(proto, dtype, model)
        if dtype is BOOL:
            return raw.reshape(shape).astype(bool)
        if dtype.bits >= 8:
            words = raw.view(f"<u{dtype.bits // 8}")
            return words.astype(words.dtype.newbyteorder("="), copy=False).view(dtype.numpy).reshape(shape)
        proto = onnx.TensorProto(dims=shape, data_type=proto.data_type, raw_data=raw.tobytes())
    else:
        count = len(getattr(proto, onnx.helper.tensor_dtype_to_field(proto.data_type)))
        wanted = _packed_bytes(proto, dtype) if dtype.bits in (2, 4) else math.prod(shape)
        _require_length(proto, dtype, count, wanted, "values")
    try:
        if dtype is STRING:
            return np.array([text.decode() for text in proto.string_data], object).reshape(shape)
        return np.array(proto.int32_data, bool).reshape(shape) if dtype is BOOL else numpy_helper.to_array(proto)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidModelError(f"its data cannot be read: {error}") from error


def _external_path(proto: onnx.TensorProto, model: Model) -> Path:
    location = next((entry.value for entry in proto.external_data if entry.key == "location"), "")
    if model.folder is None:
        raise InvalidModelError(f"its data is in the file {location!r}", "pass the model by its path")
    if not location or "\0" in location:
        raise InvalidModelError("its data is external, but it names no file")
    path = model.folder / location
    homes = [os.path.realpath(folder) for folder in (model.folder, model.store) if folder]
    if Path(location).is_absolute() or not any(map(Path(os.path.realpath(path)).is_relative_to, homes)):
        raise InvalidModelError(f"its data file {location!r} lies outside the model's folder", "save the two together")
    return path


def _external_bytes(proto: onnx.TensorProto, needed: int, model: Model) -> bytes:
    path = _external_path(proto, model)
    stated = {"offset": "0", "length": str(needed)} | {entry.key: entry.value for entry in proto.external_data}
    try:
        offset, length = int(stated["offset"]), int(stated["length"])
    except ValueError:
        offset = length = -1
    if offset < 0 or length != needed:
        span = f"offset {stated['offset']!r} and length {stated['length']!r}"
        raise InvalidModelError(f"its external data has the {span}, but its shape takes {needed:,} bytes")
    try:
        if not path.is_file():
            raise InvalidModelError(f"its data file {path} is missing", "copy it beside the model")
        if (size := path.stat().st_size) < offset + length:
            raise InvalidModelError(
                f"its data file {path} is too short: {size:,} bytes of {offset + length:,}", "copy or fetch it again"
            )
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise InvalidModelError(
            f"cannot read its data file {path}: {error.strerror}", "check its permissions"
        ) from error


def _external_tensors(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [m for m in walk_messages(proto) if isinstance(m, onnx.TensorProto) and m.data_location == _EXTERNAL]


def external_files(model: Model) -> set[Path]:
    return {_external_path(tensor, model) for tensor in _external_tensors(model.proto)}


def readable_external_files(model: Model) -> set[Path]:
    """The same files, without those that the importer would refuse to read."""
    paths = set()
    for tensor in _external_tensors(model.proto):
        with contextlib.suppress(InvalidModelError):
            paths.add(_external_path(tensor, model).absolute())
    return paths


def self_contained(model: Model) -> onnx.ModelProto:
    """A copy with the external data read in."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    for tensor in _external_tensors(proto):
        tensor.raw_data = _external_bytes(tensor, _packed_bytes(tensor, dtype_from_onnx(tensor.data_type)), model)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return proto


def read_sparse_tensor(proto: onnx.SparseTensorProto, model: Model) -> Tensor:
    values, indices, shape = read_tensor(proto.values, model), read_tensor(proto.indices, model), tuple(proto.dims)
    _check_size(values.dtype, shape)
    problem = f"the values and indices of sparse tensor {values.name!r} do not fit the shape {list(shape)}"
    positions = indices.data
    if positions is None or indices.dtype is not INT64 or values.rank != 1 or indices.shape[:1] != values.shape:
        raise InvalidModelError(problem)
    dense = np.full(shape, values.dtype.blank, values.dtype.numpy)
    try:
        flat = np.ravel_multi_index(tuple(positions.T), shape) if positions.ndim == 2 else positions
        dense[np.unravel_index(flat, shape)] = values_of(values)
    except (ValueError, TypeError) as error:
        raise InvalidModelError(problem) from error
    return constant(dense, values.dtype, values.name)
