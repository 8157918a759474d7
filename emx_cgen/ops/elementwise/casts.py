"""Conversions between element types."""

from __future__ import annotations

from functools import partial

import ml_dtypes
import onnx

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import (
    FLOAT32,
    FLOAT64,
    INT32,
    STRING,
    UINT8,
    UINT32,
    DType,
    Expr,
    Kind,
    Op,
    Tensor,
    bitcast,
    call,
    cast,
    clamp,
    dtype_from_onnx,
    equal,
    is_nan,
    minimum,
    not_equal,
    require,
    select,
)
from emx_cgen.ir.dtypes import FLOAT8E8M0
from emx_cgen.ops.broadcasting import converted, elementwise
from emx_cgen.ops.common import require_choice
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.registry import op
from emx_cgen.ops.text.numbers import from_text, to_text

_FRACTION_BITS = 23
_ROUNDING_INCREMENTS = {"up": 2**_FRACTION_BITS - 1, "nearest": 2 ** (_FRACTION_BITS - 1), "down": 0}


def narrowed(value: Expr, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Expr:
    """A number as a float of fewer than 32 bits, rounded once. Only the 8-bit types heed `saturate`."""
    value = _float32_for_rounding(value)
    if dtype is FLOAT8E8M0:
        return _power_of_two(value, saturate, round_mode)
    if saturate and dtype.bits == 8:
        largest = float(ml_dtypes.finfo(dtype.numpy).max)  # type: ignore[no-untyped-call]
        value = clamp(value, -largest, largest)
    return cast(value, dtype)


def _float32_for_rounding(value: Expr) -> Expr:
    """The value as a float32. It is rounded to odd, so that rounding it again is as good as rounding once."""
    if value.dtype.wide is FLOAT32 or value.dtype.bits < 32:
        return cast(value, FLOAT32)
    if value.dtype.is_integer and max(-value.lo, value.hi) > 2**53:
        low = value & 0x7FF
        odd = (value - low) | (cast(not_equal(low, 0), value.dtype) << 11)
        value = select(call(Op.FABS, cast(value, FLOAT64)) < 2.0**53, value, odd)
    return call(Op.ROUND_TO_ODD, cast(value, FLOAT64))


def _power_of_two(value: Expr, saturate: bool, round_mode: str) -> Expr:
    require_choice(round_mode, "round_mode", tuple(_ROUNDING_INCREMENTS))
    size, least, most = call(Op.FABS, value), 2.0**-127, 2.0**127
    code = (bitcast(size, UINT32) + _ROUNDING_INCREMENTS[round_mode]) >> _FRACTION_BITS
    # The two least powers are a subnormal and the least normal float32, whose bits are not evenly spaced.
    stays_least = {"up": size <= least, "nearest": size < 1.5 * least, "down": size < 2 * least}[round_mode]
    code = select(stays_least, 0, minimum(code, 254))
    is_invalid = is_nan(size) if saturate else ~((size >= least) & (size <= most))
    return bitcast(cast(select(is_invalid, 255, code), UINT8), FLOAT8E8M0)


def _truncated(dtype: DType, value: Expr) -> Expr:
    """The specification leaves a value out of range open. It becomes 0, as in ml_dtypes."""
    whole = cast(value, INT32)
    return select((whole >= dtype.limits[0]) & (whole <= dtype.limits[1]), whole, 0)


@op("Cast", since=6)
def cast_to(x: Tensor, *, node: NodeContext, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    dtype = dtype_from_onnx(to)
    if x.dtype is dtype:
        return x
    if dtype is STRING:
        return to_text(x, node)
    if x.dtype is STRING:
        x = from_text(x, FLOAT64 if dtype.is_float and dtype.bits <= 8 else dtype)
    if dtype.is_float and dtype.bits < 32 and x.dtype is not dtype:
        return elementwise(lambda value: narrowed(value, dtype, bool(saturate), round_mode), x, dtype=dtype)
    if x.dtype.is_float and dtype.is_integer and dtype.bits < 8:
        whole = partial(call, "round") if node.follows_practice else partial(_truncated, dtype)
        return elementwise(whole, x, dtype=dtype)
    return converted(x, dtype)


@op("Cast")
def cast_to_named_type(x: Tensor, *, node: NodeContext, to: str) -> Tensor:
    if to.upper() not in onnx.TensorProto.DataType.keys():  # noqa: SIM118  (an enum wrapper, not a dict)
        raise InvalidModelError(f"to is {to!r}, which names no element type")
    return cast_to(x, node=node, to=onnx.TensorProto.DataType.Value(to.upper()))


@op("CastLike")
def cast_like(x: Tensor, like: Tensor, *, node: NodeContext, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast_to(x, node=node, to=like.dtype.onnx, saturate=saturate, round_mode=round_mode)


@op("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_from_onnx(to)
    source_bits, bits = (8 if side.kind is Kind.BOOL else side.bits for side in (x.dtype, dtype))
    require(source_bits == bits > 0, f"{x.dtype} and {dtype} are not of one width")

    def reinterpret(value: Expr) -> Expr:
        if bits > 8:
            return bitcast(value, dtype)
        # A C bool holds only 0 or 1, and a signed sub-byte integer is kept sign-extended.
        code = bitcast(value, UINT8) if x.dtype.is_float else cast(value, UINT8)
        code = code if bits == 8 else code & (2**bits - 1)
        return bitcast(code, dtype) if dtype.is_float else ~equal(code, 0) if dtype.kind is Kind.BOOL else code

    return elementwise(reinterpret, x, dtype=dtype)
