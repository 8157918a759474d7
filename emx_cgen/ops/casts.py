"""Conversions between element types."""

from __future__ import annotations

from emx_cgen.ir import Tensor, dtype_from_onnx
from emx_cgen.ops.common import converted
from emx_cgen.ops.registry import op


@op("Cast", since=6)
def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, dtype_from_onnx(to))


@op("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast_to(x, to=like.dtype.onnx, saturate=saturate, round_mode=round_mode)
