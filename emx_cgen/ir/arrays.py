"""Memory for the values of constants."""

from __future__ import annotations

import math
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np

from emx_cgen.ir.dtypes import Array

_MAPPED_BYTES = 2**18


def new_array(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """A large one returns its pages to the system when it goes. malloc would keep them, for each form of a weight."""
    size = math.prod(shape) * dtype.itemsize
    if size < _MAPPED_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    try:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError from error
    return np.frombuffer(pages, np.uint8).view(dtype).reshape(shape)
