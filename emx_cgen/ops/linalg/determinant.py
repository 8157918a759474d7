"""Det, by elimination with partial pivoting."""

from __future__ import annotations

from emx_cgen.ir import Tensor, absolute, is_nan, nest, not_equal, require_equal
from emx_cgen.ops.common import require_rank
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
                best = n.variable(step, "best")
                with n.loop(size, "row", start=step + 1) as row:
                    candidate = matrix[row, step]
                    with n.when((absolute(candidate) > absolute(matrix[best, step])) | is_nan(candidate)):
                        n.assign(best, row)
                with n.when(not_equal(best, step)):
                    n.assign(result, -result)
                    with n.loop(size, "column", start=step) as column:
                        swapped = n.let(matrix[step, column], "swapped")
                        n.store(matrix, (step, column), matrix[best, column])
                        n.store(matrix, (best, column), swapped)
                pivot = n.let(matrix[step, step], "pivot")
                n.assign(result, result * pivot)
                with n.when(not_equal(pivot, 0)), n.loop(size, "row", start=step + 1) as row:
                    factor = n.let(matrix[row, step] / pivot, "factor")
                    with n.loop(size, "column", start=step + 1) as column:
                        n.store(matrix, (row, column), matrix[row, column] - factor * matrix[step, column])
            n.store(out, batch, result)
    return out
