"""Distances between floats, counted in steps of their own type (units in the last place)."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

_float_info: Any = ml_dtypes.finfo  # it has no annotations


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether this is a real floating-point type. numpy files most narrow ones under the kind 'void'."""
    return dtype.name.startswith(("float", "bfloat"))


def epsilon(dtype: np.dtype[Any]) -> float:
    return float(_float_info(dtype).eps)


def largest_distance(dtype: np.dtype[Any]) -> int:
    """The distance between a NaN and a number: more than any two numbers are apart."""
    return (1 << int(_float_info(dtype).bits)) - 1


def absolute_error(got: NDArray[Any], want: NDArray[Any]) -> NDArray[np.float64]:
    """|got - want|, where equal infinities and two NaNs give 0, and one NaN gives infinity."""
    with np.errstate(invalid="ignore", over="ignore"):
        wide_got, wide_want = got.astype(np.float64), want.astype(np.float64)
        error = np.abs(wide_got - wide_want)
    same = (wide_got == wide_want) | (np.isnan(wide_got) & np.isnan(wide_want))
    return np.where(same, 0.0, np.where(np.isnan(error), np.inf, error))


def ulp_distance(got: NDArray[Any], want: NDArray[Any], atol_eps: float = 1.0) -> NDArray[np.uint64]:
    """The distance of each pair of elements. A difference of at most `atol_eps` epsilons counts as 0."""
    if got.dtype != want.dtype or not is_float(want.dtype):
        raise TypeError(f"ULP needs two arrays of one float type, not {got.dtype} and {want.dtype}")
    got_negative, got_steps = _sign_and_steps_from_zero(got)
    want_negative, want_steps = _sign_and_steps_from_zero(want)
    same_side = np.maximum(got_steps, want_steps) - np.minimum(got_steps, want_steps)
    distance = np.where(got_negative == want_negative, same_side, got_steps + want_steps + np.uint64(1))
    with np.errstate(invalid="ignore"):
        one_nan = np.isnan(got) != np.isnan(want)
    distance = np.where(absolute_error(got, want) <= atol_eps * epsilon(want.dtype), np.uint64(0), distance)
    return np.where(one_nan, np.uint64(largest_distance(want.dtype)), distance)


def _sign_and_steps_from_zero(values: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[np.uint64]]:
    # Every format is sign and magnitude, and consecutive magnitudes are neighbouring floats.
    bits = values.view(f"u{values.dtype.itemsize}").astype(np.uint64)
    info = _float_info(values.dtype)
    if float(info.min) > 0:  # float8_e8m0 is all exponent
        return np.zeros(bits.shape, np.bool_), bits
    sign_bit = 1 << (int(info.bits) - 1)
    return bits >= np.uint64(sign_bit), bits & np.uint64(sign_bit - 1)
