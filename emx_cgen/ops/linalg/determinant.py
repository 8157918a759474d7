"""Det, by elimination with partial pivoting."""

from __future__ import annotations

import math

import numpy as np

from emx_cgen.ir import Expr, NestBuilder, Tensor, absolute, nest, not_equal, require_equal
from emx_cgen.ir.expr import Var
from emx_cgen.ops.common import require_rank
from emx_cgen.ops.linalg.pivoting import pivot_row, swap_rows
from emx_cgen.ops.registry import op

# The product of the pivots is kept as a float times a power of this, so that only the result can overflow or vanish.
# Scaling by it is exact, and the product of two floats between its reciprocal and itself is a normal float32.
_RADIX = 2.0**48


@op("Det")
def det(x: Tensor) -> Tensor:
    require_rank(x, "X", 2, -1)
    size = require_equal(x.shape[-2], x.shape[-1], "the extents of a matrix")
    with nest() as n:
        out, matrix = n.tensor(x.dtype, x.shape[:-2]), n.tensor(x.dtype.wide, (size, size), "matrix")
        with n.loops(out.shape) as batch:
            n.fill(matrix, lambda *i: x[batch + i])
            result, power = n.variable(1, "determinant", matrix.dtype), n.variable(0, "power")
            with n.loop(size, "step") as step:
                best = pivot_row(n, matrix, step)
                with n.when(not_equal(best, step)):
                    n.assign(result, -result)
                    swap_rows(n, matrix, step, best)
                _eliminate(n, matrix, step)
                pivot = n.variable(matrix[step, step], "scaled_pivot", matrix.dtype)
                _normalise(n, pivot, power)
                n.assign(result, result * pivot)
                _normalise(n, result, power)
            _scale_while(n, power > 0, result, power, 1)
            _scale_while(n, power < 0, result, power, -1)
            n.store(out, batch, result)
    return out


def _eliminate(n: NestBuilder, matrix: Tensor, step: Expr) -> None:
    size, pivot = matrix.shape[0], n.let(matrix[step, step], "pivot")
    with n.when(not_equal(pivot, 0)), n.loop(size, "row", start=step + 1) as row:
        first = n.let(matrix[row, step], "first")
        factor = n.let(first / pivot, "factor")
        # Where rows differ in size by more than the type's range, the pivot's row is divided instead.
        vanishes = (absolute(factor) < float(np.finfo(matrix.dtype.numpy).tiny)) & (absolute(pivot) > 1)
        with n.when(vanishes), n.loop(size, "column", start=step + 1) as column:
            n.store(matrix, (row, column), matrix[row, column] - first * (matrix[step, column] / pivot))
        with n.when(~vanishes), n.loop(size, "column", start=step + 1) as column:
            n.store(matrix, (row, column), matrix[row, column] - factor * matrix[step, column])


def _normalise(n: NestBuilder, value: Var, power: Var) -> None:
    """Brings a finite `value` other than 0 near 1, and counts the steps in `power`."""
    _scale_while(n, (absolute(value) > _RADIX) & (absolute(value) < math.inf), value, power, -1)
    _scale_while(n, (absolute(value) < 1 / _RADIX) & not_equal(value, 0), value, power, 1)


def _scale_while(n: NestBuilder, condition: Expr, value: Var, power: Var, direction: int) -> None:
    with n.repeat_while(condition):
        n.assign(value, value * _RADIX**direction)
        n.assign(power, power - direction)
