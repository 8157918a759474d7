"""Element types, and values that fit them."""

import functools
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

from emx_cgen.comparing.ulp import is_float
from emx_cgen.harness.suites.cells import type_name

Array = NDArray[Any]
CODES = {type_name(code): code for code in sorted(onnx.helper.get_all_tensor_dtypes())}
TYPES = tuple(name for name in CODES if not name.startswith("complex"))
FLOATS = ("float32", "float64", "float16", "bfloat16")
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
NOT_WHOLE = "the result is no whole number, and the specification states no rounding"
_WORDS = ("a", "two words", "Zürich", "日本語", "", 'q"\\', "%s", "A", "a ", "0", "line\nbreak")

float_info: Any = ml_dtypes.finfo  # these have no annotations
integer_info: Any = ml_dtypes.iinfo


class OpenValueError(Exception):
    """The specification does not say what the result is."""


def dtype_of(name: str) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(CODES[name])


def name_of(array: Array) -> str:
    return "string" if array.dtype.kind in "OU" else array.dtype.name


def is_real(name: str) -> bool:
    return is_float(dtype_of(name))


def is_integer(name: str) -> bool:
    return "int" in name


def limits(name: str) -> tuple[int, int]:
    info = integer_info(dtype_of(name))
    return int(info.min), int(info.max)


def array_of(name: str, values: Any) -> Array:
    if name in (*INTEGERS, "string"):
        return np.array(values, dtype_of(name))
    with np.errstate(all="ignore"):
        return np.array(values, np.float64).astype(dtype_of(name))


def random_state(*key: object) -> np.random.RandomState:
    """numpy promises never to change this generator's stream."""
    return np.random.RandomState(list(repr(key).encode()))


def exactly(values: Array, name: str) -> Array:
    """The true result `values` as integers or booleans, where that takes neither rounding nor wrapping."""
    low, high = (0, 1) if name == "bool" else limits(name)
    items = (values if values.dtype.kind in "Oiub" else values.astype(np.float64)).ravel().tolist()
    if any(not low <= item <= high for item in items):
        raise OpenValueError("the result does not fit the type, and the specification states no wrapping")
    if any(item != int(item) for item in items):
        raise OpenValueError(NOT_WHOLE)
    return array_of(name, [int(item) for item in items]).reshape(values.shape)


def rounded(values: Array, name: str) -> Array:
    """Converts the values as floats of another width, none of which may overflow."""
    wide = values.astype(np.float64)
    narrow = array_of(name, wide)
    if np.any(np.isfinite(wide) != np.isfinite(narrow.astype(np.float64))):
        raise OpenValueError("a value does not fit the type")
    return narrow


def resembling(values: Array, name: str) -> Array:
    """Data of another type that exercises an operator as `values` does."""
    if name_of(values) == name:
        return values
    if "string" in (name, name_of(values)):
        raise OpenValueError("the specification does not say what it makes of this type")
    if is_real(name):
        return rounded(values, name)
    wide = values.astype(np.float64)
    if name == "bool":
        return np.asarray(wide > 0)
    if not np.isfinite(wide).all():
        raise OpenValueError("a value does not fit the type")
    if np.any(wide != np.rint(wide)):
        wide = np.rint(wide * 6 / np.abs(wide).max())
    return exactly(np.asarray(np.abs(wide) if name.startswith("u") else wide), name)


@functools.cache
def palette(name: str) -> Array:
    """Values for operators that only move data: all finite, with the type's extremes early among them."""
    random = random_state(name)
    if name == "string":
        return array_of(name, [*_WORDS, *(f"w{index}" for index in range(50))])
    if name == "bool":
        return np.array([True, False, True, True, False, False, *(random.randint(0, 2, 55) == 1)])
    if is_integer(name):
        low, high = limits(name)
        ordinary = random.randint(max(low, -100), min(high, 100) + 1, 58).tolist()
        return array_of(name, [high, ordinary[0], low, high - 1, *ordinary[1:]])
    info = float_info(dtype_of(name))
    ordinary = random.uniform(0.5, 6, 58) * (random.choice([-1, 1], 58) if float(info.min) < 0 else 1)
    return array_of(name, [ordinary[0], float(info.max), float(info.min), float(info.smallest_normal), *ordinary[1:]])


def painted(codes: Array, name: str) -> Array:
    """Returns each code as a value of the palette.

    Code 0 is what an operator fills in itself: zero, or an empty string.
    """
    indices = codes.astype(np.int64).ravel()
    values = palette(name)[(indices - 1) % len(palette(name))]
    if name == "float8_e8m0fnu" and not indices.all():
        raise OpenValueError("the type has no zero to fill in")
    values[indices == 0] = "" if name == "string" else 0
    return values.reshape(codes.shape)
