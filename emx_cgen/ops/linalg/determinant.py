"""Det, by elimination with partial pivoting."""

from __future__ import annotations

from emx_cgen.ir import Tensor, nest, not_equal, require_equal
from emx_cgen.ops.common import require_rank
from emx_cgen.ops.linalg.pivoting import pivot_row, swap_rows
from emx_cgen.ops.registry import op


@op("Det")
def det(x: Tensor) -> Tensor:
    require_rank(x, "X", 2, -1)
    size = require_equal(x.shape[-2], x.shape[-1], "the extents of a matrix")
    with nest() as n:
        out, matrix = n.tensor(x.dtype, x.shape[:-2]), n.tensor(x.dtype.wide, (size, size), "matrix")
        with n.loops(out.shape) as batch:
            n.fill(matrix, lambda *i: x[batch + i])
            result = n.variable(1, "determinant", matrix.dtype)
            with n.loop(size, "step") as step:
                best = pivot_row(n, matrix, step)
                with n.when(not_equal(best, step)):
                    n.assign(result, -result)
                    swap_rows(n, matrix, step, best)
                pivot = n.let(matrix[step, step], "pivot")
                n.assign(result, result * pivot)
                with n.when(not_equal(pivot, 0)), n.loop(size, "row", start=step + 1) as row:
                    factor = n.let(matrix[row, step] / pivot, "factor")
                    with n.loop(size, "column", start=step + 1) as column:
                        n.store(matrix, (row, column), matrix[row, column] - factor * matrix[step, column])
            n.store(out, batch, result)
    return out
