"""Numbers to text and back. The conversions are exact, and the same on every machine."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import ml_dtypes

from emx_cgen.ir import (
    BOOL,
    FLOAT64,
    INT32,
    INT64,
    STRING,
    UINT64,
    DType,
    Expr,
    Kind,
    Scalar,
    Shape,
    Status,
    Tensor,
    bitcast,
    cast,
    const,
    nest,
)
from emx_cgen.ops.broadcasting import converted, elementwise
from emx_cgen.ops.context import NodeContext

_ONNXRUNTIME_DIGITS = 8


def written_by(
    function: str,
    shape: Shape,
    operands: Callable[..., Sequence[Scalar]],
    dtype: DType = STRING,
    status: Status = Status.CAPACITY_EXCEEDED,
) -> Tensor:
    """A tensor whose elements a C helper writes, which returns false when it cannot."""
    with nest() as n:
        out = n.tensor(dtype, shape)
        if 0 not in shape:
            with n.loops(shape) as i:
                n.require(n.call(function, out.address(i), *operands(*i), writes=[out], returns=BOOL), status)
    return out


def _format_of(dtype: DType) -> list[Expr]:
    """Returns a float type's significant bits, and the exponent of its least normal value."""
    limits = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    return [const(limits.nmant + 1, INT32), const(limits.minexp, INT32)]


def to_text(x: Tensor, node: NodeContext | None = None) -> Tensor:
    if x.dtype is STRING:
        return x
    if not x.dtype.is_float:
        signed = x.dtype.kind is Kind.INT
        return written_by("emx_integer_to_text", x.shape, lambda *i: [cast(x[i], UINT64), signed and x[i] < 0])
    rounded = node is not None and node.follows_practice
    # A narrower format would give text such as "20" for 16, which reads back only into that format.
    details = [
        *_format_of(x.dtype if x.dtype.bits >= 16 else x.dtype.wide),
        const(_ONNXRUNTIME_DIGITS * rounded, INT32),
    ]
    return written_by("emx_float_to_text", x.shape, lambda *i: [cast(x[i], FLOAT64), *details])


def from_text(x: Tensor, dtype: DType) -> Tensor:
    """Text that is no number makes the C return INVALID_VALUE. An integer is truncated, and saturates."""
    if dtype is STRING:
        return x
    if dtype.is_integer:
        limits = [const(dtype.limits[1], UINT64), const(-dtype.limits[0], UINT64)]
        bits = written_by("emx_text_to_integer", x.shape, lambda *i: [x[i], *limits], UINT64, Status.INVALID_VALUE)
        return elementwise(lambda value: bitcast(value, INT64), bits, dtype=dtype)
    details = _format_of(dtype if dtype.bits >= 16 else FLOAT64)
    wide = written_by("emx_text_to_float", x.shape, lambda *i: [x[i], *details], FLOAT64, Status.INVALID_VALUE)
    return converted(wide, dtype)
