"""Partial pivoting, for the operators that eliminate."""

from __future__ import annotations

from emx_cgen.ir import Expr, NestBuilder, Tensor, absolute, is_nan


def pivot_row(n: NestBuilder, matrix: Tensor, step: Expr) -> Expr:
    """The row from `step` on that is largest in column `step`. A NaN wins, so that it reaches the result."""
    best = n.variable(step, "best")
    with n.loop(matrix.shape[0], "row", start=step + 1) as row:
        candidate = matrix[row, step]
        with n.when((absolute(candidate) > absolute(matrix[best, step])) | is_nan(candidate)):
            n.assign(best, row)
    return best


def swap_rows(n: NestBuilder, matrix: Tensor, step: Expr, other: Expr) -> None:
    """The columns before `step` stay, since elimination does not read them again."""
    with n.loop(matrix.shape[1], "column", start=step) as column:
        swapped = n.let(matrix[step, column], "swapped")
        n.store(matrix, (step, column), matrix[other, column])
        n.store(matrix, (other, column), swapped)
