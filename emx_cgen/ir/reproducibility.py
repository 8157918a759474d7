"""Whether the compilation at hand is under `--reproducible`.

That changes what a scalar operation means, down to the constructors of expressions, which fold constants and are
handed no options. So the folder and the printer of C ask here; passes and kernels ask their `Numerics`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.dtypes import BFLOAT16, FLOAT8E4M3FN, FLOAT8E5M2, FLOAT16, FLOAT32, FLOAT64, Array, DType

TYPES_WITH_MANY_NANS = (FLOAT64, FLOAT32, FLOAT16, BFLOAT16, FLOAT8E4M3FN, FLOAT8E5M2)

_is_reproducible = ContextVar("is_reproducible", default=False)


def is_reproducible() -> bool:
    return _is_reproducible.get()


@contextmanager
def reproducibly(wanted: bool) -> Iterator[None]:
    if wanted and not _has_default_arithmetic():
        raise UnsupportedError(
            "--reproducible cannot fold constants in this process, which flushes subnormal numbers or does not round "
            "to nearest",
            "a library that was linked with -ffast-math does the first",
        )
    token = _is_reproducible.set(wanted)
    try:
        yield
    finally:
        _is_reproducible.reset(token)


@np.errstate(all="ignore")
def _has_default_arithmetic() -> bool:
    halves = np.array([3, 5], np.uint32).view(np.float32) * np.float32(0.5)  # two ties between subnormal numbers
    return bool((halves.view(np.uint32) == 2).all())


def shows_sign_of_nan(target: DType) -> bool:
    """Whether a cast to it turns a NaN into a number that depends on the NaN's sign."""
    return target.is_float and target.bits < 8


@np.errstate(invalid="ignore")
def with_one_nan(values: Array) -> Array:
    """Under `--reproducible`, each NaN becomes the positive quiet one with no payload."""
    if is_reproducible() and any(values.dtype == dtype.numpy for dtype in TYPES_WITH_MANY_NANS):
        return np.where(values != values, np.array(np.nan, values.dtype), values)
    return values
