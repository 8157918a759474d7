"""Small codes packed into words, least significant bit first."""

from __future__ import annotations

from collections.abc import Callable

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import (
    UINT8,
    UINT32,
    UINT64,
    Expr,
    Extent,
    Op,
    Tensor,
    call,
    cast,
    ceil_div,
    compute,
    constant,
    dtype_from_onnx,
    guard,
    reduce_over,
    require,
    require_equal,
)
from emx_cgen.ops.common import axis_of, index_of, replaced
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.registry import op


def regrouped(read: Callable[[Expr], Expr], count: Extent, width: int, position: Expr, new_width: int) -> Expr:
    """Field `position` of `new_width` bits in a stream of `count` fields of `width` bits. Zeros follow the stream."""
    start, mask = position * new_width, (1 << new_width) - 1
    if width % new_width == 0:
        word, per_word = read(position // (width // new_width)), width // new_width
        return cast((word >> cast(position % per_word * new_width, word.dtype)) & mask, UINT64)

    def part(k: Expr) -> Expr:
        source = start // width + k
        field, shift = guard(source < count, cast(read(source), UINT64), 0), source * width - start
        return (field << cast(shift, UINT64)) | (field >> cast(-shift, UINT64))  # a negative shift gives 0

    return reduce_over(Op.ADD, [(new_width + width - 2) // width + 1], part) & mask


def _code_layout(bits: int | None, radix: int | None, group_size: int | None) -> tuple[Tensor, int, int, int]:
    """The value of each digit of a group, the radix, the digits in a group, and its bits."""
    if bits is not None and radix is None and group_size is None:
        require(1 <= bits <= 8, f"bits is {bits}, but must be 1 to 8")
        radix, group_size = 2**bits, 1
    elif bits is not None or radix is None or group_size is None:
        raise InvalidModelError("it needs either bits, or radix and group_size")
    fits = 2 <= radix <= 256 and 0 < group_size < 63 and radix**group_size < 2**63
    require(fits, f"radix {radix} must be 2 to 256, and its power {group_size} above 1 and below 2^63")
    powers = constant([radix**digit for digit in range(group_size)], UINT64, "powers")
    return powers, radix, group_size, (radix**group_size - 1).bit_length()


@op("Pack")
def pack(
    x: Tensor,
    *,
    axis: int,
    output_type: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    word, axis = dtype_from_onnx(output_type), axis_of(axis, x.rank)
    require(word in (UINT8, UINT32), f"output_type is {word}, but must be uint8 or uint32")
    powers, _, digits, width = _code_layout(bits, radix, group_size)
    count = ceil_div(x.shape[axis], digits)

    def group(*i: Expr) -> Expr:
        def term(digit: Expr) -> Expr:
            source = i[axis] * digits + digit
            return guard(source < x.shape[axis], cast(x[replaced(i, axis, source)], UINT64), 0) * powers[digit]

        return reduce_over(Op.ADD, [digits], term)

    groups = compute(replaced(x.shape, axis, count), group)
    shape = replaced(x.shape, axis, ceil_div(count * width, word.bits))
    return compute(
        shape, lambda *i: regrouped(lambda k: groups[replaced(i, axis, k)], count, width, i[axis], word.bits), word
    )


@op("Unpack")
def unpack(
    x: Tensor,
    count: Tensor,
    *,
    node: NodeContext,
    axis: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    require(x.dtype in (UINT8, UINT32), f"the words are {x.dtype}, but must be uint8 or uint32")
    axis, (powers, radix, digits, width) = axis_of(axis, x.rank), _code_layout(bits, radix, group_size)
    words, length = x.shape[axis], index_of(count)
    most = words * x.dtype.bits // width * digits
    require(length <= most, f"{x} holds fewer codes than count")
    shape = node.shape(replaced(x.shape, axis, call(Op.MIN, length, most)))
    require_equal(words, ceil_div(ceil_div(shape[axis], digits) * width, x.dtype.bits), "the words given and needed")

    def element(*i: Expr) -> Expr:
        group = regrouped(lambda k: x[replaced(i, axis, k)], words, x.dtype.bits, i[axis] // digits, width)
        return call(Op.REM, group / powers[i[axis] % digits], radix)

    return compute(shape, element, UINT8)
