"""Element types: how each is stored in C, held in numpy, and computed with."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cache, cached_property
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from emx_cgen.errors import UnsupportedError

Array = NDArray[Any]


class Kind(StrEnum):
    FLOAT = auto()
    INT = auto()
    UINT = auto()
    BOOL = auto()
    STRING = auto()
    INDEX = auto()
    POINTER = auto()


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: str
    onnx: int
    kind: Kind
    bits: int
    numpy: np.dtype[Any]
    c_type: str
    lanes: int = 1

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def is_float(self) -> bool:
        return self.kind is Kind.FLOAT

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in (Kind.INT, Kind.UINT, Kind.INDEX)

    @property
    def blank(self) -> int | str:
        """What fills an element that has no value."""
        return "" if self.kind is Kind.STRING else 0

    @cached_property
    def wide(self) -> DType:
        """The type that arithmetic happens in. Types that C lacks are for storage only, one element a byte or more."""
        if self.is_float and self.bits < 32:
            return FLOAT32
        if self.is_integer and self.bits < 8:
            return INT8 if self.kind is Kind.INT else UINT8
        return self

    @property
    def element(self) -> DType:
        """The type of one lane."""
        return self if self.lanes == 1 else _BY_ONNX[self.onnx]

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value that an expression of this type can have."""
        if self.kind is Kind.INT:
            return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1
        if self.kind in (Kind.UINT, Kind.BOOL):
            return 0, 2**self.bits - 1
        return -math.inf, math.inf

    def holds(self, least: float, most: float) -> bool:
        return self.limits[0] <= least and most <= self.limits[1]


def _define(name: str, onnx: int, kind: Kind, bits: int, c_type: str = "", numpy: Any = None) -> DType:
    storage = f"{'' if kind is Kind.INT else 'u'}int{max(bits, 8)}_t"
    return DType(name, onnx, kind, bits, np.dtype(numpy or getattr(ml_dtypes, name, name)), c_type or storage)


FLOAT32 = _define("float32", 1, Kind.FLOAT, 32, "float")
FLOAT64 = _define("float64", 11, Kind.FLOAT, 64, "double")
FLOAT16 = _define("float16", 10, Kind.FLOAT, 16)
BFLOAT16 = _define("bfloat16", 16, Kind.FLOAT, 16)
FLOAT8E4M3FN = _define("float8_e4m3fn", 17, Kind.FLOAT, 8)
FLOAT8E4M3FNUZ = _define("float8_e4m3fnuz", 18, Kind.FLOAT, 8)
FLOAT8E5M2 = _define("float8_e5m2", 19, Kind.FLOAT, 8)
FLOAT8E5M2FNUZ = _define("float8_e5m2fnuz", 20, Kind.FLOAT, 8)
FLOAT8E8M0 = _define("float8_e8m0fnu", 24, Kind.FLOAT, 8)
FLOAT6E2M3 = _define("float6_e2m3fn", 27, Kind.FLOAT, 6)
FLOAT6E3M2 = _define("float6_e3m2fn", 28, Kind.FLOAT, 6)
FLOAT4E2M1 = _define("float4_e2m1fn", 23, Kind.FLOAT, 4)
INT2 = _define("int2", 26, Kind.INT, 2)
INT4 = _define("int4", 22, Kind.INT, 4)
INT8 = _define("int8", 3, Kind.INT, 8)
INT16 = _define("int16", 5, Kind.INT, 16)
INT32 = _define("int32", 6, Kind.INT, 32)
INT64 = _define("int64", 7, Kind.INT, 64)
UINT2 = _define("uint2", 25, Kind.UINT, 2)
UINT4 = _define("uint4", 21, Kind.UINT, 4)
UINT8 = _define("uint8", 2, Kind.UINT, 8)
UINT16 = _define("uint16", 4, Kind.UINT, 16)
UINT32 = _define("uint32", 12, Kind.UINT, 32)
UINT64 = _define("uint64", 13, Kind.UINT, 64)
BOOL = _define("bool", 9, Kind.BOOL, 1, "bool")
# A struct around NUL-padded UTF-8, so that moving a string is an assignment like any other.
STRING = _define("string", 8, Kind.STRING, 0, "emx_string", object)

ELEMENT_TYPES = tuple(value for value in list(globals().values()) if isinstance(value, DType))  # all of the above

# Extents and subscripts: exact integers that never wrap, and are never stored in a tensor.
INDEX = _define("index", 0, Kind.INDEX, 64, "ptrdiff_t", np.int64)
POINTER = _define("pointer", 0, Kind.POINTER, 64, "void *", np.int64)

_BY_ONNX = {dtype.onnx: dtype for dtype in ELEMENT_TYPES}
_BY_NUMPY = {dtype.numpy: dtype for dtype in ELEMENT_TYPES}


def dtype_from_onnx(code: int) -> DType:
    if code not in _BY_ONNX:
        name = {0: "undefined", 14: "complex64", 15: "complex128"}.get(code, f"number {code}")
        raise UnsupportedError(f"element type {name} is not supported")
    return _BY_ONNX[code]


def dtype_from_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype.kind in "US":
        return STRING
    if dtype not in _BY_NUMPY:
        raise UnsupportedError(f"element type {dtype} is not supported")
    return _BY_NUMPY[dtype]


@cache
def vector_of(dtype: DType, lanes: int) -> DType:
    name = f"{dtype.kind[0]}{dtype.bits}x{lanes}"
    return DType(name, dtype.onnx, dtype.kind, dtype.bits, dtype.numpy, f"emx_{name}", lanes)
