"""Values as C literals."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from emx_cgen.codegen.printing.names import string_literal
from emx_cgen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, POINTER, STRING, Array, DType, Kind

_CHUNK_LINES = 8192


def literal(value: Any, dtype: DType) -> str:
    if dtype is STRING:
        return f"{{{string_literal(value)}}}"
    if dtype is POINTER:
        return string_literal(value) if isinstance(value, str) else "NULL"
    if dtype is BOOL:
        return "true" if value else "false"
    if dtype in (FLOAT32, FLOAT64):
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return f"{np.float32(value)!s}f" if dtype is FLOAT32 else repr(float(value))
    if dtype.is_float:
        return f"0x{int(_bits(np.array(value, dtype.numpy))):X}u"
    if dtype.bits >= 32 and value == dtype.limits[0] < 0:
        return f"INT{dtype.bits}_MIN"
    suffix = ("u" if dtype.kind is Kind.UINT and dtype.bits >= 32 else "") + ("LL" if dtype.bits == 64 else "")
    return f"{int(value)}{'' if dtype is INDEX else suffix}"


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def initializer_lines(values: Array, dtype: DType) -> Iterator[str]:
    """The inside of an array's initializer, in pieces, so that large weights are never Python objects all at once."""
    flat = values.ravel()
    per_line = 16 if dtype.bits <= 8 and dtype is not STRING else 4 if dtype.bits == 64 else 6
    for start in range(0, flat.size, per_line * _CHUNK_LINES):
        chunk = flat[start : start + per_line * _CHUNK_LINES]
        form, items = _bulk_form(chunk, dtype)
        lines, rest = divmod(len(items), per_line)
        template = f"    {' '.join([form] * per_line)}\n" * lines + (f"    {' '.join([form] * rest)}\n" if rest else "")
        yield template % tuple(items)


def _bulk_form(chunk: Array, dtype: DType) -> tuple[str, list[Any]]:
    if dtype is FLOAT32 and np.isfinite(chunk).all():
        return "%#.9gf,", chunk.tolist()  # nine digits tell any two floats apart
    if dtype.is_float and dtype.wide is not dtype:
        return "0x%Xu,", _bits(chunk).tolist()
    if dtype.is_integer and dtype.bits < 32:
        return "%d,", chunk.astype(np.int32).tolist()
    return "%s,", [literal(value, dtype) for value in chunk.tolist()]
