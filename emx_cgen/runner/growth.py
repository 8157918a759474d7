"""How the capacities that the compiler chose itself grow, when the data proves larger."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from emx_cgen.limits import MAX_EXTENT

MOST_GROWTHS = 10
_GROWTH = 4
_MOST_TEXT = 2**16  # bytes; only a longer input raises the string capacity past it


def larger_extent(known: int) -> int:
    return min(_GROWTH * known, MAX_EXTENT)


def larger_strings(known: int, values: Any) -> int:
    needed = _longest_text(values) + 1
    return 1 << needed.bit_length() if needed > known else max(known, min(known * _GROWTH, _MOST_TEXT))


def _longest_text(value: Any) -> int:
    if isinstance(value, str | bytes):
        return len(value.encode() if isinstance(value, str) else value)
    if isinstance(value, np.ndarray):
        value = list(value.flat) if value.dtype.kind in "OUS" else []
    parts = value.items() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return max(map(_longest_text, parts), default=0)
