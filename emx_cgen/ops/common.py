"""Reading and checking what operators are given: axes, ranks, choices, and operands that hold shapes or indices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from emx_cgen.errors import InvalidModelError, NeedsFixedExtentError, UnsupportedError
from emx_cgen.ir import (
    FLOAT64,
    Array,
    Expr,
    Extent,
    Op,
    Status,
    Tensor,
    as_expr,
    as_extent,
    cast,
    const,
    constant_value,
    equal,
    held,
    product,
    reduce_over,
    require,
    require_equal,
    select,
    to_index,
    unravel,
    within,
)
from emx_cgen.ir.build import shape_index
from emx_cgen.ir.extents import is_run_time
from emx_cgen.ir.tensor import format_shape

Item = TypeVar("Item")
_LONGEST_LIST = 1024  # Split's lengths may be this many; shapes, axes and pads are far shorter


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidModelError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> list[int]:
    result = [axis_of(axis, rank) for axis in axes]
    if len(set(result)) != len(result):
        raise InvalidModelError(f"axes {list(axes)} name an axis twice")
    return result


def run_time_axes(axes: Sequence[Extent], rank: int) -> list[Expr]:
    """Works like `axes_of`, for axes that may arrive at run time."""
    require(len(axes) <= rank, f"{len(axes)} axes are named, but the rank is {rank}")
    result: list[Expr] = []
    for axis in map(as_expr, axes):
        require(within(axis + rank, 2 * rank), f"axis {axis} is out of range for rank {rank}", Status.INVALID_VALUE)
        positive = as_expr(held(select(axis < 0, axis + rank, axis), "axis"))
        for earlier in result:
            require(~equal(positive, earlier), "an axis is named twice", Status.INVALID_VALUE)
        result.append(positive)
    return result


def for_axis(axis: int, axes: Sequence[Expr], values: Sequence[Extent], default: Extent) -> Extent:
    """The value that a list of possibly run-time `axes` gives to `axis`."""
    result = default
    for named, value in zip(axes, values):
        result = select(equal(named, axis), value, result)
    return held(result, f"axis{axis}_value")


def replaced(items: Sequence[Item], position: int, *new: Item) -> tuple[Item, ...]:
    """The items with the one at `position` swapped for any number of others."""
    return (*items[:position], *new, *items[position + 1 :])


def fixed(extent: Extent, what: str) -> int:
    """An extent that must be known at compile time."""
    extent = as_extent(extent)
    if isinstance(extent, int):
        return extent
    if is_run_time(extent):
        raise UnsupportedError(f"{what} depends on data", "make it a constant")
    raise NeedsFixedExtentError(f"{what} is {extent}, but must be fixed", "pin it with --input-dim")


def checked_size(shape: Sequence[Extent]) -> Expr:
    """The product of the extents, for comparisons. With extents from data it is a float64, which cannot wrap."""
    size = as_expr(product(shape))
    if max(-size.lo, size.hi) < 2**31 or not is_run_time(size):
        return size
    total = const(1, FLOAT64)
    for extent in shape:
        total = total * cast(extent, FLOAT64)
    return total


def require_rank(x: Tensor, what: str, least: int, most: int | None = None) -> None:
    """`most` is `least` by default; pass -1 for no limit."""
    most = least if most is None else most
    if x.rank < least or x.rank > most >= 0:
        wanted = str(least) if most == least else f"at least {least}" if most < 0 else f"{least} to {most}"
        raise InvalidModelError(f"{what} is {x}, but must have rank {wanted}")


def require_shape(x: Tensor, what: str, shape: Sequence[Extent]) -> None:
    require_rank(x, what, len(shape))
    for actual, wanted in zip(x.shape, shape):
        require_equal(actual, wanted, f"the extents of {what}, {x}, and of the expected {format_shape(shape)}")


def require_one_type(*operands: Tensor | None) -> None:
    """Checks that the operands have one type, for an operator that onnx has no schema of."""
    types = dict.fromkeys(str(x.dtype) for x in operands if x)
    require(len(types) <= 1, f"inputs of types {' and '.join(types)} must be of one type")


def require_choice(value: Item, what: str, choices: Sequence[Item]) -> None:
    if value not in choices:
        raise InvalidModelError(f"{what} is {value!r}", f"it must be one of {', '.join(map(repr, choices))}")


def elements(x: Tensor) -> list[Expr]:
    """Returns each element of a short tensor, in row-major order."""
    count = fixed(x.size, f"the length of the operand {x.name!r}")
    if count > _LONGEST_LIST:
        raise InvalidModelError(f"the operand {x.name!r} is {x}, where a short list is needed")
    constant_value(x)
    return [x[unravel(position, x.shape)] for position in range(count)]


def indices(x: Tensor, convert: Callable[[Expr], Expr] = shape_index) -> list[Extent]:
    """The elements of an operand that holds a shape, axes or pads: ints, extents, or reads at run time."""
    return [held(convert(element), x.name or "operand") for element in elements(x)]


def operand_or_attribute(operand: Tensor | None, attribute: Sequence[int] | None = None) -> list[Extent] | None:
    """The values of the operand if there is one, else those of the attribute that older opsets use for it."""
    return indices(operand) if operand else None if attribute is None else [as_extent(to_index(n)) for n in attribute]


def scalar_of(x: Tensor) -> Expr:
    """The one element of a tensor of any rank."""
    require_equal(x.size, 1, f"the size of {x} and that of a scalar")
    return x[(0,) * x.rank]


def known_scalar(x: Tensor) -> Expr:
    """Works as `scalar_of`, but a constant wherever folding can tell."""
    constant_value(x)
    return scalar_of(x)


def index_of(x: Tensor) -> Expr:
    return to_index(scalar_of(x))


def required_constant(x: Tensor, what: str) -> Array:
    value = constant_value(x)
    if value is None:
        raise UnsupportedError(f"{what} must be a constant", "make it an initializer")
    return value


def require_each(x: Tensor, condition: Callable[[Expr], Expr], reason: str, status: Status) -> None:
    require(reduce_over(Op.AND, x.shape, lambda *i: condition(x[i])), reason, status)


def require_below(x: Tensor, limit: Extent, reason: str, status: Status = Status.INDEX_OUT_OF_RANGE) -> None:
    """Requires each element to be from 0 up to `limit`, exclusive."""
    require_each(x, lambda value: within(to_index(value), limit), reason, status)


def require_lengths(lengths: Tensor, batch: Extent, steps: Extent) -> None:
    require_shape(lengths, "sequence_lens", (batch,))
    reason = "a sequence length is negative, or more than the number of steps"
    require_below(lengths, steps + 1, reason, Status.INVALID_VALUE)


def require_indices(positions: Tensor, extent: Extent) -> None:
    """Has the C check that every index is in range, before any is used. `wrapped` counts on this."""
    reason = f"an index is out of range for an axis of extent {extent}"
    if not isinstance(extent, int) and (values := constant_value(positions)) is not None and values.size:
        reach = max(int(values.max()) + 1, -int(values.min()))  # so that the check needs no table
        require(as_expr(extent) >= min(reach, 2**31), reason, Status.INDEX_OUT_OF_RANGE)
        return
    require_each(positions, lambda i: within(to_index(i) + extent, 2 * extent), reason, Status.INDEX_OUT_OF_RANGE)


def wrapped(position: Expr, extent: Extent) -> Expr:
    """A checked index from data, of which a negative one counts from the end."""
    i = to_index(position)
    return select(i < 0, i + extent, i)
