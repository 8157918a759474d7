"""numpy's broadcasting, and the elementwise work that rests on it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from emx_cgen.ir import (
    DType,
    Expr,
    Extent,
    Scalar,
    Shape,
    Tensor,
    as_expr,
    as_extent,
    compute,
    copied,
    equal,
    require,
    select,
)
from emx_cgen.ir.tensor import format_shape


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[Extent] = [1] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, rank - len(shape)):
            known = result[axis]
            if known == 1 or known == extent:
                result[axis] = extent
            elif extent != 1:
                fits = equal(known, extent) | equal(known, 1) | equal(extent, 1)
                require(fits, f"shapes {' and '.join(map(format_shape, shapes))} do not broadcast")
                fixed = [side for side in (known, extent) if as_expr(side).lo > 1 or side == 0]
                result[axis] = fixed[0] if fixed else as_extent(select(equal(known, 1), extent, known))
    return tuple(result)


def broadcast_at(x: Tensor, index: Sequence[Expr], shape: Shape) -> Expr:
    """Reads `x` as if it had `shape`, which it must be known to broadcast to."""
    skip = len(shape) - x.rank
    axes = zip(x.shape, shape[skip:], index[skip:])
    return x[[i if extent == whole else i * select(equal(extent, 1), 0, 1) for extent, whole, i in axes]]


def require_broadcasts_to(x: Tensor, shape: Shape) -> None:
    reason = f"{x} does not broadcast to {format_shape(shape)}"
    require(x.rank <= len(shape), reason)
    for extent, whole in zip(reversed(x.shape), reversed(shape)):
        require(equal(extent, whole) | equal(extent, 1), reason)


def elementwise(function: Callable[..., Scalar], *operands: Tensor, dtype: DType | None = None) -> Tensor:
    """Applies a function of scalars with numpy's broadcasting. The result has the first operand's type by default."""
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    return compute(
        shape,
        lambda *i: function(*(broadcast_at(operand, i, shape) for operand in operands)),
        dtype or operands[0].dtype,
    )


def converted(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else copied(x, dtype=dtype)


def added(a: Tensor, b: Tensor) -> Tensor:
    return elementwise(operator.add, a, b)


def with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    """Adds the bias, if there is one. The sum keeps the wide type."""
    if bias is None:
        return converted(x, x.dtype.wide)
    require_broadcasts_to(bias, x.shape)
    return compute(x.shape, lambda *i: x[i] + broadcast_at(bias, i, x.shape), x.dtype.wide)
