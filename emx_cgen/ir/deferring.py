"""Large constants that are computed straight from the model's own, and only when asked for.

A chain of reshapes and decodings of a weight would otherwise be held in memory step by step, each step wider than the
weight itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from emx_cgen.ir.dtypes import Array, DType
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.expr import Expr, Shape, as_expr, const, loop_index, walk
from emx_cgen.ir.rewrite import is_costly, loads_in, replace, rewrite, tensors_in, written_out
from emx_cgen.ir.scalar import cast
from emx_cgen.ir.tensor import FoldingCost, Formula, Load, Storage, Tensor, dense_tensor

_LARGEST_TREE = 400  # a larger expression is not written out
_SLICE_ELEMENTS = 2**20


def fixed_shape(shape: Shape) -> tuple[int, ...]:
    return tuple(int(as_expr(extent).value) for extent in shape)


def from_sources(expr: Expr) -> Expr:
    """Returns the expression with each cheap formula of constants written out, as far as the stored constants that it
    starts from.
    """
    while True:
        cheap = (load for load in loads_in(expr) if _is_cheap_step(load.tensor))
        steps = {load: body for load in cheap if (body := written_out(load)) is not None}
        if not steps or (longer := replace(expr, steps)).tree_size > _LARGEST_TREE:
            return expr
        expr = longer


def _is_cheap_step(tensor: Tensor) -> bool:
    formula = tensor.definition if tensor.data is None and tensor.is_constant else None
    return formula is not None and not any(map(is_costly, walk(formula.body)))


def deferred(shape: Sequence[int], element: Callable[..., Expr], dtype: DType | None = None, name: str = "") -> Tensor:
    """A constant with a formula but no node. `element` reads only constants. Folding stores it if a node reads it."""
    axes = tuple(const(0) if extent == 1 else loop_index("i", extent) for extent in shape)
    body = element(*axes)
    is_learned = any(source.is_learned for source in tensors_in(body))
    body = from_sources(body)
    # What could not be written out is computed now, and so only once.
    stored = {source: _evaluated(source) for source in tensors_in(body) if source.data is None}
    body = rewrite(body, lambda e: stored[e.tensor][e.args] if isinstance(e, Load) and e.tensor in stored else None)
    out = dense_tensor(dtype or body.dtype, shape, name)
    out.definition = Formula(axes, cast(body, out.dtype), FoldingCost(0, math.prod(shape)))
    out.is_learned = is_learned
    return out


def stored_now(shape: Sequence[int], element: Callable[..., Expr], dtype: DType | None, name: str) -> Tensor:
    """A weight that holds its values, and nothing of what they came from."""
    return _evaluated(deferred(shape, element, dtype, name))


def _evaluated(tensor: Tensor) -> Tensor:
    out = dense_tensor(tensor.dtype, tensor.shape, tensor.name, Storage.WEIGHT)
    out.data, out.is_learned = values_of(tensor), tensor.is_learned
    return out


def values_of(tensor: Tensor) -> Array:
    values = constant_value(tensor)
    assert values is not None, f"{tensor.name!r} is no constant"
    return values


def in_slices(shape: Sequence[int], axis: int, element: Callable[..., Expr]) -> Iterator[Array]:
    """The values of a formula of constants, in order along one axis. The first slice is thin, for early exits."""
    start, length = 0, 1
    while start < shape[axis]:
        length = min(length, shape[axis] - start)

        def shifted(*i: Expr, by: int = start) -> Expr:
            return element(*i[:axis], i[axis] + by, *i[axis + 1 :])

        yield values_of(deferred((*shape[:axis], length, *shape[axis + 1 :]), shifted))
        start, length = start + length, max(_SLICE_ELEMENTS * shape[axis] // math.prod(shape), 1)
