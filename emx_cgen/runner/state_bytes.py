"""A stream's state as arrays, and as the bytes that the C keeps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emx_cgen.codegen.interface.signature import Signature
from emx_cgen.errors import RunError
from emx_cgen.ir.dtypes import STRING, Array
from emx_cgen.ir.evaluate import evaluate_extent
from emx_cgen.ir.expr import Expr
from emx_cgen.ir.tensor import Tensor
from emx_cgen.runner.marshal import Exchange


def state_bytes(signature: Signature, arrays: Mapping[str, Array], inputs: Sequence[Any], big_endian: bool) -> bytes:
    """The state that holds these arrays, by the names of their inputs, for a call with the other `inputs`."""
    layout = signature.state
    assert layout
    lengths: dict[Expr, int] = {}
    for tensor, shape in layout.shapes.items():
        lengths |= {n: size for n, size in zip(shape, arrays[tensor.name].shape) if isinstance(n, Expr)}
    head = np.array([lengths.get(extent, 0) for extent in layout.getters], ">i4" if big_endian else "<i4").tobytes()
    state = bytearray(head.ljust(layout.size, b"\0"))
    for tensor, part in _parts(signature, state, inputs, big_endian):
        array = arrays[tensor.name]
        if array.shape != part.shape or array.dtype != tensor.dtype.numpy:
            raise RunError(
                f"the stored state {tensor.name!r} is {array.dtype}{list(array.shape)}, but the C holds "
                f"{tensor.dtype}{list(part.shape)}",
                "mend the test data, or --input-dim",
            )
        part[...] = np.char.encode(array.astype(str)) if tensor.dtype is STRING else _as_stored(array, tensor)
    return bytes(state)


def state_arrays(signature: Signature, state: bytes, inputs: Sequence[Any], big_endian: bool) -> dict[str, Array]:
    """What the state holds after a call with these inputs."""
    arrays = {}
    for tensor, part in _parts(signature, bytearray(state), inputs, big_endian):
        native = np.char.decode(part) if tensor.dtype is STRING else part.astype(part.dtype.newbyteorder("="))
        arrays[tensor.name] = (
            native.view(tensor.dtype.numpy) if tensor.dtype.is_float else native.astype(tensor.dtype.numpy)
        )
    return arrays


def _as_stored(array: Array, tensor: Tensor) -> Array:
    return array.view(f"u{array.itemsize}") if tensor.dtype.is_float else array.astype(tensor.dtype.wide.numpy)


def _parts(
    signature: Signature, state: bytearray, inputs: Sequence[Any], big_endian: bool
) -> Iterator[tuple[Tensor, Array]]:
    """Yields each tensor of the state, with a view of the part of its memory that is in use."""
    layout = signature.state
    assert layout
    dims = Exchange.of(signature, inputs, big_endian, bytes(state)).dims
    for tensor, shape in layout.shapes.items():
        stored = np.dtype(f"S{signature.string_capacity}")
        if tensor.dtype is not STRING:
            stored = _as_stored(np.zeros(0, tensor.dtype.numpy), tensor).dtype.newbyteorder(">" if big_endian else "<")
        memory = np.ndarray([evaluate_extent(n, {}) for n in tensor.shape], stored, state, layout.offsets[tensor])
        in_use: list[Any] = [slice(evaluate_extent(n, dims)) for n in shape]
        yield tensor, memory[(*in_use, ...)]
