"""Matrix products."""

from __future__ import annotations

from typing import Any

from emx_cgen.ir import FLOAT64, DType, Expr, Scalar, Shape, Tensor, accumulator_for, cast, compute, require_equal
from emx_cgen.ir.build import add_node, axes_for, constant
from emx_cgen.ir.constant_products import constant_product
from emx_cgen.ir.contraction import Contraction, MatMul
from emx_cgen.ir.expr import variable
from emx_cgen.ops.broadcasting import broadcast_at, broadcast_shapes, converted, require_broadcasts_to
from emx_cgen.ops.common import require_rank
from emx_cgen.ops.movement import expanded, moved_axis, reshaped, unsqueezed, with_shape
from emx_cgen.ops.registry import op

_MOST_FOLDED = 2**24  # multiplications


def contract(
    kind: type[Contraction], shape: Shape, x: Tensor, w: Tensor, dtype: DType | None, x_zero: Scalar, **details: Any
) -> Tensor:
    """Adds a contraction whose result has `dtype`: by default the wide type, for the caller to round once."""
    accumulator = dtype or accumulator_for(x.dtype)
    out, total = Tensor(accumulator.wide if dtype else x.dtype.wide, shape), variable("total", accumulator)
    node = kind(out, axes_for(shape), total, cast(total, out.dtype), x, w, cast(x_zero, accumulator.wide), **details)
    count = node.multiplications
    if x.is_constant and w.is_constant and isinstance(count, int) and count <= _MOST_FOLDED:
        return compute(shape, lambda *i: node.plain_body(i))
    if isinstance(node, MatMul) and (values := constant_product(node)) is not None:
        return constant(values, out.dtype)
    add_node(node)
    return out


def matrix_product(a: Tensor, b: Tensor, accumulator: DType | None = None, a_zero: Scalar = 0) -> Tensor:
    """numpy's matmul, unrounded: the result has the operands' wide type, or `accumulator`."""
    require_rank(a, "A", 1, -1)
    require_rank(b, "B", 1, -1)
    left = unsqueezed(a, 0) if a.rank == 1 else a
    right = unsqueezed(b, b.rank) if b.rank == 1 else b
    depth = require_equal(left.shape[-1], right.shape[-2], "the inner extents")
    rows, columns = left.shape[-2], right.shape[-1]
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left = expanded(with_shape(left, (*left.shape[:-1], depth)), (*batch, rows, depth))
    right = with_shape(right, (*right.shape[:-2], depth, columns))
    shared = all(extent == 1 for extent in right.shape[:-2])
    right = reshaped(right, (depth, columns)) if shared else expanded(right, (*batch, depth, columns))
    result = contract(MatMul, (*batch, rows, columns), left, right, accumulator, a_zero)
    return reshaped(result, (*batch, *(rows,) * (a.rank > 1), *(columns,) * (b.rank > 1)))


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return converted(matrix_product(a, b), a.dtype)


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
) -> Tensor:
    require_rank(a, "A", 1, -1)
    require_rank(b, "B", 2)
    result = matrix_product(moved_axis(a, -1, -2) if transA else a, moved_axis(b, -1, -2) if transB else b)
    if c:
        require_broadcasts_to(c, result.shape)

    def scaled(value: Expr, factor: float) -> Expr:
        if a.dtype.is_float:
            return value * factor
        whole = all(float(number).is_integer() and 0 <= number < 2**31 for number in (alpha, beta))
        return value * int(factor) if whole else cast(value, FLOAT64) * factor

    def element(*i: Expr) -> Expr:
        value = scaled(result[i], alpha)
        return value + scaled(broadcast_at(c, i, result.shape), beta) if c and beta != 0 else value

    return compute(result.shape, element, a.dtype)
