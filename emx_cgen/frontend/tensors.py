"""Initializers and tensor attributes, as constants."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import Tensor, constant, dtype_from_onnx


def read_tensor(proto: onnx.TensorProto, folder: Path | None) -> Tensor:
    dtype = dtype_from_onnx(proto.data_type)
    try:
        values = numpy_helper.to_array(proto, str(folder or ""))
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        raise InvalidModelError(f"tensor {proto.name!r} cannot be read: {error}") from error
    return constant(values, dtype, proto.name)


def read_sparse_tensor(proto: onnx.SparseTensorProto, folder: Path | None) -> Tensor:
    values, positions = read_tensor(proto.values, folder), read_tensor(proto.indices, folder).data
    declared = Tensor(values.dtype, tuple(proto.dims))  # checks the size before it is allocated
    assert positions is not None
    dense = np.full(tuple(proto.dims), "" if values.dtype.kind == "string" else 0, values.dtype.numpy)
    try:
        flat = np.ravel_multi_index(tuple(positions.T), dense.shape) if positions.ndim == 2 else positions
        dense[np.unravel_index(flat, dense.shape)] = values.data
    except (ValueError, TypeError) as error:
        raise InvalidModelError(f"the indices of sparse tensor {values.name!r} do not fit {declared}") from error
    return constant(dense, values.dtype, values.name)
