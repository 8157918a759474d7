"""A short text that tells whether a case is still the one that was recorded.

numpy computes the floats of a generated case, and their last bits differ between CPUs. No hash survives that, since
some value always lies on a boundary of the rounding. So such a case gets `HASH SKETCH`: a hash of all that is exact,
and a projection of the floats, which moves about as far as they do. A case on disk gets a hash of everything.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from emx_cgen.comparing.case_folders import DataSet
from emx_cgen.comparing.ulp import is_float
from emx_cgen.protos import subgraphs_of

_SKETCH_UNIT = 1e-3
_DRAWS = np.random.RandomState(0).uniform(-1, 1, 4093)  # numpy promises never to change this stream
_WEIGHTS = _DRAWS + np.copysign(0.5, _DRAWS)


def fingerprint(model: onnx.ModelProto, data_sets: list[DataSet], exact: bool) -> str:
    """`exact` is for a case whose bytes are the same on every machine."""
    digest, floats = hashlib.sha256(), []
    opsets = sorted((opset.domain, opset.version) for opset in model.opset_import)
    functions = [function.SerializeToString() for function in model.functions]
    data = [[data.inputs, data.outputs] for data in data_sets]
    for part in _leaves([repr(opsets), functions, list(_graph_parts(model.graph)), data]):
        if isinstance(part, bytes):
            digest.update(part)
            continue
        digest.update(f"{part.dtype.name}{part.shape}".encode())
        if is_float(part.dtype) and not exact:
            floats.append(part)
        else:
            digest.update(part.astype(part.dtype.newbyteorder("<")).tobytes())
    sketch = sum(_project(array, position) for position, array in enumerate(floats))
    return digest.hexdigest()[:8] + (f" {round(sketch / _SKETCH_UNIT)}" if floats else "")


def digest_of(values: Any) -> str:
    """Returns a digest of every bit, type and shape, whatever the byte order."""
    digest = hashlib.sha256()
    for part in _leaves(values):
        digest.update(part if isinstance(part, bytes) else f"{part.dtype.name}{part.shape}".encode())
        digest.update(b"" if isinstance(part, bytes) else part.astype(part.dtype.newbyteorder("<")).tobytes())
    return digest.hexdigest()[:16]


def _graph_parts(graph: onnx.GraphProto) -> Iterator[Any]:
    """What a graph computes, without the names of nodes or any documentation."""
    yield [(value.name, value.type.SerializeToString()) for value in [*graph.input, *graph.output]]
    yield [(tensor.name, tensor) for tensor in graph.initializer]
    yield [sparse.SerializeToString() for sparse in graph.sparse_initializer]
    for node in graph.node:
        yield repr((node.domain, node.op_type, list(node.input), list(node.output)))
        for attribute in sorted(node.attribute, key=lambda attribute: attribute.name):
            if attribute.HasField("t"):
                yield attribute.name, attribute.t
            elif not (attribute.HasField("g") or attribute.graphs):
                yield attribute.SerializeToString()
        for subgraph in subgraphs_of(node):
            yield from _graph_parts(subgraph)


def _leaves(value: Any) -> Iterator[bytes | NDArray[Any]]:
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: item[0])
    if isinstance(value, list | tuple):
        yield f"[{len(value)}".encode()
        for item in value:
            yield from _leaves(item)
    elif value is None or isinstance(value, str | bytes):
        yield repr(value).encode()
    else:
        array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
        if array.dtype.kind in "OSUT":
            yield repr((array.shape, array.tolist())).encode()
        else:
            yield np.stack([array.real, array.imag]) if array.dtype.kind == "c" else array


def _project(array: NDArray[Any], position: int) -> float:
    """A sum with fixed weights of both signs. arcsinh makes a large value count by its relative change."""
    with np.errstate(invalid="ignore"):
        values = np.arcsinh(array.ravel().astype(np.float64))
    if not np.isfinite(values).all():
        values = np.nan_to_num(values, nan=1000, posinf=2000, neginf=-2000)
    start = position * 97
    weights = _WEIGHTS.take(np.arange(start, start + values.size) % _WEIGHTS.size)
    return float((values * weights).sum()) / math.sqrt(values.size or 1)
