"""Arrays to the bytes that the driver reads, and back."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emx_cgen.codegen.interface.signature import Parameter, Signature
from emx_cgen.codegen.program import Program
from emx_cgen.errors import RunError, StatusError
from emx_cgen.ir.dtypes import STRING, Array, DType
from emx_cgen.ir.evaluate import evaluate_extent
from emx_cgen.ir.expr import Expr, Var, as_expr
from emx_cgen.ir.statements import Status
from emx_cgen.runner.ports import blank_array, has_type_of, port_arrays, port_value
from emx_cgen.runner.statuses import status_error


class BoundError(StatusError):
    """An input is past a bound that was stated with --input-dim."""


@dataclass(frozen=True)
class Exchange:
    """One call of a model."""

    signature: Signature
    arrays: list[Array]
    dims: dict[Expr, int]
    byte_order: str
    state: bytes = b""

    @classmethod
    def of(cls, signature: Signature, values: Sequence[Any], big_endian: bool = False, state: bytes = b"") -> Exchange:
        if len(values) != len(signature.input_ports):
            names = ", ".join(repr(port.name) for port in signature.input_ports) or "none"
            raise RunError(f"{len(values)} inputs were given, but the model's are: {names}")
        given = [array for port, value in zip(signature.input_ports, values) for array in port_arrays(port, value)]
        lengths, held = signature.state.read_head(state, big_endian) if signature.state else ({}, {})
        dims: dict[Expr, int] = dict(lengths.items())
        present = [(parameter, array) for parameter, array in zip(signature.inputs, given) if array is not None]
        for parameter, array in present:
            for extent, size in zip(parameter.tensor.shape, array.shape):
                if isinstance(extent, Var):
                    dims.setdefault(extent, size)
        for parameter, array in present:
            _check_input(parameter, array, dims)
        for dim, size in dims.items():
            if size > dim.hi:
                raise BoundError(
                    f"{dim} is {size}, past its --input-dim bound of {dim.hi}", "raise that", Status.CAPACITY_EXCEEDED
                )
        for dim, size in held.items():
            if dims.get(dim, size) != size:
                problem = f"{dim} is {dims[dim]}, but was {size} when this stream began, and its state has that shape"
                raise StatusError(problem, "reset the stream first", Status.SHAPE_MISMATCH)
        dims |= {dim: dims.get(dim, 0) for dim in signature.dims}  # the others belong to absent optionals
        arrays = [
            blank_array(p.tensor, [evaluate_extent(n, dims) for n in p.tensor.shape]) if array is None else array
            for p, array in zip(signature.inputs, given)
        ]
        return cls(signature, arrays, dims, ">" if big_endian else "<", state)

    def _bytes_of(self, parameter: Parameter) -> int:
        elements = parameter.capacity if parameter.is_output else parameter.tensor.size
        return evaluate_extent(elements, self.dims) * self.signature.element_bytes(parameter.tensor.dtype)

    def _stored_type(self, dtype: DType) -> np.dtype[Any]:
        if dtype is STRING:
            return np.dtype(f"S{self.signature.string_capacity}")
        stored = np.dtype(f"u{dtype.numpy.itemsize}") if dtype.is_float else dtype.wide.numpy
        return stored.newbyteorder(">" if self.byte_order == ">" else "<")

    def input_bytes(self) -> bytes:
        return b"".join(buffer.tobytes() for buffer in self.input_buffers())

    def input_buffers(self) -> list[Array]:
        """The inputs as the C reads them."""
        return [self._encode(array, p.tensor.dtype) for p, array in zip(self.signature.inputs, self.arrays)]

    def output_buffers(self) -> list[Array]:
        return [np.empty(self._bytes_of(parameter), np.uint8) for parameter in self.signature.outputs]

    def shape_of(self, parameter: Parameter, extents: Iterable[int] = ()) -> tuple[int, ...]:
        """`extents` are those that the C has reported for it."""
        reported = dict(zip(parameter.extent_names, extents))
        shape = enumerate(parameter.tensor.shape)
        return tuple(reported[axis] if axis in reported else evaluate_extent(n, self.dims) for axis, n in shape)

    def request(self, seed: int = 0) -> bytes:
        sizes = [*(self.dims[dim] for dim in self.signature.dims), *map(self._bytes_of, self.signature.parameters)]
        if max(sizes, default=0) >= 2**32:
            raise RunError("an input or output takes 4 GiB or more", "run it in smaller batches")
        return np.array([*sizes, seed % 2**32], f"{self.byte_order}u4").tobytes() + self.input_bytes() + self.state

    def _encode(self, array: Array, dtype: DType) -> Array:
        if dtype is STRING:
            texts = [text if isinstance(text, bytes) else str(text).encode() for text in array.flat]
            if any(b"\0" in text for text in texts):
                raise RunError("a string input holds a NUL character", "remove it")
            if (needed := max(map(len, texts), default=0) + 1) > self.signature.string_capacity:
                problem = f"a string input needs {needed} bytes, past the capacity of {self.signature.string_capacity}"
                raise StatusError(problem, "raise --string-capacity", Status.CAPACITY_EXCEEDED)
            array = np.array(texts, self._stored_type(dtype))
        elif dtype.is_float:
            array = array.view(f"u{array.itemsize}")
        return np.require(array, self._stored_type(dtype), ["C", "A"])

    def results(self, response: bytes, program: Program) -> list[Any]:
        header = np.frombuffer(response, f"{self.byte_order}i4", 1 + len(self.signature.extent_names))
        status, *extents = header.tolist()
        if status != Status.OK:
            (line,) = np.frombuffer(response, header.dtype, 1, header.nbytes).tolist()
            raise status_error(program, status, line)
        ends = itertools.accumulate(map(self._bytes_of, self.signature.outputs), initial=header.nbytes)
        content = np.frombuffer(response, np.uint8)
        return self.decoded([content[start:end].copy() for start, end in itertools.pairwise(ends)], extents)

    def decoded(self, buffers: Sequence[Array], extents: Sequence[int]) -> list[Any]:
        arrays, reported = [], iter(extents)
        for parameter, buffer in zip(self.signature.outputs, buffers):
            dtype = parameter.tensor.dtype
            shape = self._actual_shape(parameter, list(self.shape_of(parameter, reported)))
            stored = np.frombuffer(buffer, self._stored_type(dtype), math.prod(shape))
            arrays.append(_decode(stored, dtype).reshape(shape))
        return [port_value(port, [arrays.pop(0) for _ in port.tensors]) for port in self.signature.output_ports]

    def _actual_shape(self, parameter: Parameter, shape: list[int]) -> list[int]:
        """Where the rank is open, the same elements may have another shape than the parameter's."""
        sizes = self.dims | {as_expr(parameter.tensor.shape[axis]): shape[axis] for axis in parameter.extent_names}
        port = next(port for port in self.signature.output_ports if parameter.tensor in port.tensors)
        for condition, other in port.other_shapes:
            if evaluate_extent(condition, sizes):
                return [evaluate_extent(extent, sizes) for extent in other]
        return shape


def _decode(stored: Array, dtype: DType) -> Array:
    if dtype is STRING:
        return np.array([text.partition(b"\0")[0].decode(errors="replace") for text in stored.tolist()], object)
    native = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    return native.view(dtype.numpy) if dtype.is_float else native.astype(dtype.numpy, copy=False)


def _check_input(parameter: Parameter, array: Array, dims: dict[Expr, int]) -> None:
    tensor = parameter.tensor
    fits = has_type_of(array, tensor)
    fits &= array.ndim == tensor.rank and all(
        as_expr(extent).variables <= dims.keys() and size == evaluate_extent(extent, dims)
        for extent, size in zip(tensor.shape, array.shape)
    )
    if not fits:
        known = "".join(f", with {dim} = {size}" for dim, size in dims.items())
        raise RunError(
            f"input {tensor.name!r} is {array.dtype}{list(array.shape)}, but the model takes {tensor}{known}"
        )
