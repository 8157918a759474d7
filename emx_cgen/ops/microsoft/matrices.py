"""Distances between rows, inverses, and the product of int16 matrices."""

from __future__ import annotations

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import (
    INT16,
    INT32,
    Expr,
    Extent,
    Op,
    Tensor,
    call,
    cast,
    compute,
    equal,
    guard,
    nest,
    not_equal,
    require_equal,
    sum_over,
)
from emx_cgen.ops.broadcasting import converted
from emx_cgen.ops.common import require_one_type, require_rank
from emx_cgen.ops.linalg.matrices import matrix_product
from emx_cgen.ops.linalg.pivoting import pivot_row, swap_rows
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Floats, Integers


@op("CDist", domain=MICROSOFT)
def distances(a: Floats, b: Floats, *, metric: str = "sqeuclidean") -> Tensor:
    """It sums squared differences. Expanding the square into a product would cancel for rows that are close."""
    if metric not in ("euclidean", "sqeuclidean"):
        raise UnsupportedError(f"the metric {metric!r} is not supported", "export without the option optim='cdist'")
    require_one_type(a, b)
    require_rank(a, "A", 2)
    require_rank(b, "B", 2)
    width = require_equal(a.shape[1], b.shape[1], "the widths of A and B")

    def element(row: Expr, other: Expr) -> Expr:
        squares = sum_over([width], lambda k: call(Op.POW, a[row, k] - b[other, k], 2), a.dtype)
        return call(Op.SQRT, squares) if metric == "euclidean" else squares

    return compute((a.shape[0], b.shape[0]), element, a.dtype)


@op("Inverse", domain=MICROSOFT)
def inverse(x: Floats) -> Tensor:
    """Elimination with partial pivoting on [X | I], then back substitution. A pivot of 0 gives infinities and NaN."""
    require_rank(x, "X", 2, -1)
    size, work = require_equal(x.shape[-2], x.shape[-1], "the extents of a matrix"), x.dtype.wide
    with nest() as n:
        out, both = n.tensor(x.dtype, (*x.shape[:-2], size, size)), n.tensor(work, (size, 2 * size), "augmented")

        def subtract(row: Expr, factor: Expr, source: Expr, start: Extent) -> None:
            factor = n.let(factor, "factor")
            with n.loop(2 * size, "column", start=start) as column:
                n.store(both, (row, column), both[row, column] - factor * both[source, column])

        with n.loops(x.shape[:-2]) as batch:
            n.fill(both, lambda r, c: guard(c < size, cast(x[(*batch, r, c)], work), cast(equal(c, size + r), work)))
            with n.loop(size, "step") as step:
                best = pivot_row(n, both, step)
                with n.when(not_equal(best, step)):
                    swap_rows(n, both, step, best)
                with n.loop(size, "row", start=step + 1) as row:
                    subtract(row, both[row, step] / both[step, step], step, step + 1)
            with n.loop(size, "solved") as solved:
                last = size - 1 - solved
                with n.loop(size, "column") as column:
                    n.store(both, (last, size + column), both[last, size + column] / both[last, last])
                    n.store(out, (*batch, last, column), both[last, size + column])
                with n.loop(last, "row") as row:
                    subtract(row, both[row, last], last, size)
    return out


@op("MatMulInteger16", domain=MICROSOFT)
def matmul_int16(a: Integers, b: Integers) -> Tensor:
    if not a.dtype is b.dtype is INT16:
        raise UnsupportedError("only int16 operands are supported", "cast them to int32, and use MatMul")
    return matrix_product(converted(a, INT32), converted(b, INT32))
