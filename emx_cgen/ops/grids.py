"""Constant indices that form a regular grid need no table: the position is arithmetic on the loop indices."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from emx_cgen.ir import Expr, Extent, Tensor, as_expr
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ops.common import wrapped

Positions = Callable[[Sequence[Expr]], Expr]


def positions_in(indices: Tensor, extent: Extent, part: int | None = None) -> Positions:
    """Reads checked indices into an axis of that extent. With `part`, it reads that member of each tuple."""
    last = () if part is None else (part,)
    values = constant_value(indices) if indices.size != 0 else None
    if values is not None:
        values = np.asarray(values[(..., *last)], np.int64)
        values = np.where(values < 0, values + extent, values) if isinstance(extent, int) else values
        start = int(values.flat[0])
        steps = [int(values.take(1, axis).flat[0]) - start if n > 1 else 0 for axis, n in enumerate(values.shape)]
        grid = sum(np.ix_(*(np.arange(n) * step for n, step in zip(values.shape, steps))), np.int64(start))
        if values.min() >= 0 and np.array_equal(values, grid):
            return lambda index: as_expr(start + sum(i * step for i, step in zip(index, steps)))
    return lambda index: wrapped(indices[(*index, *last)], extent)
