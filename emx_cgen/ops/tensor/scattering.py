"""Operators that write at indices which come from data."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import (
    BOOL,
    FLOAT64,
    INT32,
    INT64,
    STRING,
    UINT64,
    Expr,
    Extent,
    Index,
    Kind,
    Op,
    Tensor,
    call,
    cast,
    compute,
    equal,
    filled,
    require,
    select,
    to_index,
)
from emx_cgen.ir.build import add_node, axes_for
from emx_cgen.ir.graph import Assignment, Nest
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.rewrite import written_out
from emx_cgen.ir.tensor import Load, Storage
from emx_cgen.ops.broadcasting import converted, elementwise
from emx_cgen.ops.common import (
    axis_of,
    index_of,
    indices,
    replaced,
    require_below,
    require_choice,
    require_rank,
    require_shape,
    wrapped,
)
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.grids import positions_in
from emx_cgen.ops.movement import raveled, reshaped
from emx_cgen.ops.nn.windows import padding_for, per_axis
from emx_cgen.ops.registry import op
from emx_cgen.ops.tensor.gathering import require_element_indices, require_tuple_indices

Target = Callable[[Index], Sequence[Extent]]  # where the update at an index goes


def scattered(x: Tensor, updates: Tensor, target: Target, reduction: str = "none") -> Tensor:
    """The targets must have been checked. Updates apply in row-major order."""
    require_choice(reduction, "reduction", ("none", "add", "mul", "max", "min", "mean"))
    if (x.dtype is STRING and reduction != "none") or (x.dtype is BOOL and reduction == "mean"):
        raise InvalidModelError(f"the reduction {reduction} is not defined for {x.dtype}")
    if reduction == "mean":
        return _scattered_mean(x, updates, target)
    if found := _transposed_source(x):
        # Assigning in the source's own order lets the result take its memory, as a cache needs.
        source, axes = found
        result = scattered(source, updates, lambda i: _picked(target(i), axes), reduction)
        return compute(x.shape, lambda *i: result[_picked(i, axes)])
    function = {"add": Op.OR, "mul": Op.AND}.get(reduction, reduction) if x.dtype is BOOL else reduction
    n = NestBuilder()
    out = n.fill(n.tensor(x.dtype if reduction == "none" else x.dtype.wide, x.shape), lambda *i: x[i])
    with n.loops(updates.shape) as i:
        n.store(out, target(i), updates[i] if reduction == "none" else call(function, out[target(i)], updates[i]))
    add_node(Nest(n.body) if 0 in x.shape else Assignment(n.body, out, x))
    return converted(out, x.dtype)


def _transposed_source(x: Tensor) -> tuple[Tensor, list[int | None]] | None:
    """The state or stored result of which `x` is only a transpose, and for each of its axes that of `x`, if any."""
    index = axes_for(x.shape)
    value = x[index]
    while isinstance(value, Load) and value.tensor.definition and isinstance(inner := written_out(value), Load):
        value = inner
    if not isinstance(value, Load) or (source := value.tensor).definition or source.is_constant:
        return None
    axes = [None if n == 1 or i not in index else index.index(i) for i, n in zip(value.args, source.shape)]
    moved = [axis for axis in axes if axis is not None]
    long_axes = [axis for axis, extent in enumerate(x.shape) if extent != 1]
    is_whole = _picked(x.shape, axes, 1) == source.shape and sorted(moved) == long_axes
    may_be_overwritten = source.storage in (Storage.KEPT, Storage.SCRATCH)
    return (source, axes) if is_whole and may_be_overwritten and moved != long_axes else None


def _picked(values: Sequence[Extent], axes: Sequence[int | None], default: int = 0) -> tuple[Extent, ...]:
    return tuple(default if axis is None else values[axis] for axis in axes)


def _scattered_mean(x: Tensor, updates: Tensor, target: Target) -> Tensor:
    one_each, one_per_update = (filled(part.shape, 1, INT32) for part in (x, updates))
    counts = scattered(one_each, one_per_update, target, "add")
    if x.dtype.is_float:
        total = scattered(converted(x, FLOAT64), converted(updates, FLOAT64), target, "add")
        return elementwise(lambda value, count: value / cast(count, FLOAT64), total, counts, dtype=x.dtype)
    exact = UINT64 if x.dtype.kind is Kind.UINT else INT64

    def total_of(function: Op) -> Tensor:
        """Quotients and remainders are summed apart, so that no sum overflows."""
        own = compute(x.shape, lambda *i: call(function, cast(x[i], exact), cast(counts[i], exact)))
        new = compute(updates.shape, lambda *i: call(function, cast(updates[i], exact), cast(counts[target(i)], exact)))
        return scattered(own, new, target, "add")

    def mean(whole: Expr, rest: Expr, count: Expr) -> Expr:
        count = cast(count, exact)
        return whole + rest / count - cast(call(Op.REM, rest, count) < 0, exact)

    return elementwise(mean, total_of(Op.DIV), total_of(Op.REM), counts, dtype=x.dtype)


@op("Scatter", "ScatterElements")
def scatter_elements(x: Tensor, positions: Tensor, updates: Tensor, *, axis: int, reduction: str = "none") -> Tensor:
    axis = axis_of(axis, x.rank)
    require_element_indices(x, positions, axis)
    require_shape(updates, "the updates", positions.shape)
    position = positions_in(positions, x.shape[axis])
    return scattered(x, updates, lambda i: replaced(i, axis, position(i)), reduction)


@op("ScatterND")
def scatter_nd(x: Tensor, positions: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    length, outer = require_tuple_indices(x, positions), positions.rank - 1
    require_shape(updates, "the updates", positions.shape[:-1] + x.shape[length:])
    parts = [positions_in(positions, x.shape[part], part) for part in range(length)]
    return scattered(x, updates, lambda i: (*(part(i[:outer]) for part in parts), *i[outer:]), reduction)


@op("TensorScatter")
def tensor_scatter(cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str) -> Tensor:
    require_choice(mode, "mode", ("linear", "circular"))
    require_rank(update, "the update", cache.rank)
    axis = axis_of(axis, cache.rank)
    room, length = cache.shape[axis], update.shape[axis]
    require(axis > 0, "axis names the batch")
    require_shape(update, "the update", replaced(cache.shape, axis, length))
    require(length <= room, "the update is longer than the cache")
    if starts:
        require_shape(starts, "write_indices", cache.shape[:1])
    if starts and mode == "linear":
        reason = "the update does not fit into the cache"
        require_below(starts, room - length + 1, reason)

    def target(i: Index) -> Sequence[Extent]:
        position = i[axis]
        if starts and mode == "circular":
            position = (position + to_index(call(Op.REM, cast(starts[i[0]], INT64), room))) % room
        elif starts:
            position = position + to_index(starts[i[0]])
        return replaced(i, axis, position)

    return scattered(cache, update, target)


@op("MaxUnpool")
def max_unpool(
    x: Tensor, positions: Tensor, output_shape: Tensor | None = None, *, node: NodeContext, **geometry: list[int]
) -> Tensor:
    require_rank(x, "X", 3, -1)
    require_shape(positions, "the indices", x.shape)
    rank = x.rank - 2
    kernel, strides = (per_axis(geometry.get(name), name, rank, 1) for name in ("kernel_shape", "strides"))
    pads = padding_for(geometry.get("pads"), rank)
    spatial = [(x.shape[2 + a] - 1) * strides[a] + kernel[a] - pads[a] - pads[rank + a] for a in range(rank)]
    if output_shape:
        stated = indices(output_shape)
        require(len(stated) == x.rank, f"output_shape must have {x.rank} elements")
        require(equal(stated[0], x.shape[0]) & equal(stated[1], x.shape[1]), "output_shape changes N or C")
        spatial = stated[2:]
    zeros = filled(node.shape([*x.shape[:2], *spatial]), 0, x.dtype)
    reason = "an index is outside the output"
    require_below(positions, zeros.size, reason)
    flat = scattered(raveled(zeros), x, lambda i: [to_index(positions[i])])
    return reshaped(flat, zeros.shape)


@op("OneHot")
def one_hot(positions: Tensor, depth: Tensor, values: Tensor, *, node: NodeContext, axis: int) -> Tensor:
    require_shape(values, "values", (2,))
    axis = axis_of(axis, positions.rank + 1)
    shape = node.shape([*positions.shape[:axis], index_of(depth), *positions.shape[axis:]])
    wraps = node.opset >= 11 or node.follows_onnxruntime()

    def element(*i: Expr) -> Expr:
        position = positions[replaced(i, axis)]
        hot = wrapped(position, shape[axis]) if wraps else to_index(position)
        return select(equal(hot, i[axis]), values[1], values[0])

    return compute(shape, element)
