"""Matrix products of constants that are too large for the evaluator of maps."""

from __future__ import annotations

import numpy as np

from emx_cgen.ir.contraction import MatMul
from emx_cgen.ir.dtypes import FLOAT32, Array
from emx_cgen.ir.evaluate import constant_value, stored_elements
from emx_cgen.ir.expr import as_expr
from emx_cgen.ir.sums import BLOCK, end_block_in_numpy

_FREE_STEPS, _PASSES, _MOST_STEPS = 2**25, 256, 2**32  # multiplications: always, for each stored element, and at most
_CACHED = 2**15  # sums that stay in the cache


def constant_product(node: MatMul) -> Array | None:
    """The sums, with the bits of the plain C. None if they would take long, or more than twice the operands' room."""
    x, w, wide = node.x, node.w, node.accumulator
    if not (x.is_constant and w.is_constant and node.x_zero.is_const and wide.wide is wide):
        return None
    steps, stored = as_expr(node.multiplications).hi, stored_elements(x) + stored_elements(w)
    stored_bits = stored_elements(x) * x.dtype.bits + stored_elements(w) * w.dtype.bits
    if steps > min(_FREE_STEPS + _PASSES * stored, _MOST_STEPS):
        return None
    if as_expr(node.out.size).hi * node.out.dtype.bits > 2 * stored_bits:
        return None
    left, right = (np.asarray(constant_value(tensor)).astype(wide.numpy, order="C") for tensor in (x, w))
    left -= wide.numpy.type(node.x_zero.value)
    shape = (*left.shape[:-1], right.shape[-1])
    right = right.reshape(-1, *right.shape[-2:])
    left = left.reshape(len(right), -1, left.shape[-1])
    sums = np.zeros((*left.shape[:-1], shape[-1]), wide.numpy)
    height = max(_CACHED // shape[-1], 1)
    with np.errstate(all="ignore"):
        for rows, weights, totals in zip(left, right, sums):
            for top in range(0, len(rows), height):
                total = partial = totals[top : top + height]
                for count, (column, row) in enumerate(zip(rows[top : top + height].T, weights), 1):
                    partial = partial + column[:, None] * row
                    if wide is FLOAT32 and count % BLOCK == 0:
                        total, partial = end_block_in_numpy(total, partial)
                totals[top : top + height] = total + partial
        return sums.reshape(shape).astype(node.out.dtype.numpy, copy=False)
