"""Weights with a scale for each block, in a lookup (GatherBlockQuantized) and as codes of a table (MatMulBnb4)."""

from __future__ import annotations

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import (
    FLOAT32,
    UINT8,
    Expr,
    Index,
    Tensor,
    as_extent,
    blank,
    cast,
    ceil_div,
    compute,
    const,
    constant,
    equal,
    guard,
    maximum,
    require,
    require_equal,
    to_index,
    within,
)
from emx_cgen.ir.build import decoded_value, dequantized, state_scales
from emx_cgen.ir.tensor import Decoding
from emx_cgen.ops.broadcasting import broadcast_at, converted, require_broadcasts_to
from emx_cgen.ops.common import axis_of, replaced, require_choice, require_rank, require_shape, wrapped
from emx_cgen.ops.linalg.matrices import matrix_product
from emx_cgen.ops.movement import raveled
from emx_cgen.ops.quantized.packing import regrouped
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Codes, Floats, Integers, Numbers

_FP4_MAGNITUDES = (0.0, 1 / 192, 2 / 3, 1.0, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_FP4 = (*_FP4_MAGNITUDES, *(-magnitude for magnitude in _FP4_MAGNITUDES))
_NF4 = (  # quantiles of the normal distribution
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)


def _require_block_size(size: int) -> None:
    require(size >= 16 and size.bit_count() == 1, f"block_size is {size}, but must be a power of 2 from 16 up")


@op("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Numbers,
    positions: Integers,
    scales: Floats,
    zeros: Integers | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Tensor:
    """Only what is picked is decoded. An index out of range gives zeros."""
    axis, blocked = axis_of(gather_axis, data.rank), axis_of(quantize_axis, data.rank)
    is_bytes = data.dtype is UINT8
    fits = is_bytes or data.dtype.bits == 4 or (data.dtype.is_float and data.dtype.bits == 8)
    require(fits, f"data of type {data.dtype} holds no codes")
    if not data.dtype.is_float:
        require_choice(bits, "bits", (2, 4, 8) if is_bytes else (4,))
    per_element = 8 // bits if is_bytes else 1
    require(per_element == 1 or blocked == data.rank - 1, "packed codes must be quantised along their last axis")
    shape = (*data.shape[:-1], as_extent(data.shape[-1] * per_element))
    if block_size or not data.dtype.is_float:
        _require_block_size(block_size)
    block = block_size or maximum(shape[blocked], 1)
    blocks = replaced(shape, blocked, ceil_div(shape[blocked], block))
    if data.dtype.is_float:
        require(zeros is None, f"data of type {data.dtype} has no zero points")
        require_rank(scales, "scales", data.rank)
        require_equal(scales.shape[blocked], blocks[blocked], "the numbers of scales and of blocks")
        require_broadcasts_to(scales, blocks)
    else:
        require_shape(scales, "scales", blocks)
    if zeros:
        require(zeros.dtype is data.dtype, "zero_points and data must be of one type")
        require_shape(zeros, "zero_points", (*blocks[:-1], ceil_div(blocks[-1], per_element)))

    def code(packed: Tensor, i: Index) -> Expr:
        if per_element == 1:
            return packed[i]
        return cast(regrouped(lambda k: packed[(*i[:-1], k)], packed.shape[-1], 8, i[-1], bits), UINT8)

    def element(*i: Expr) -> Expr:
        end, extent = axis + positions.rank, shape[axis]
        position = positions[i[axis:end]]
        source = (*i[:axis], wrapped(position, extent), *i[end:])
        own_block = replaced(source, blocked, source[blocked] // block)
        zero = code(zeros, own_block) if zeros else const(2 ** (bits - 1) if is_bytes else 0)
        value = decoded_value(Decoding(code(data, source), zero, broadcast_at(scales, own_block, blocks)))
        return guard(within(to_index(position) + extent, 2 * extent), cast(value, scales.dtype), blank(scales.dtype))

    return compute(replaced(shape, axis, *positions.shape), element)


@op("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    a: Floats,
    b: Codes,
    absmax: Floats,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,  # it changes no result
) -> Tensor:
    """The weights are [N, K] as one run, two to a byte with the first in the upper half. Blocks cross its rows."""
    if not transB:
        raise UnsupportedError("transB=0, which serves training, is not supported", "export the model for inference")
    require_choice(quant_type, "quant_type", (0, 1))
    _require_block_size(block_size)
    require(K >= 0 and N >= 0 and b.dtype is UINT8, f"{b} is no packed matrix of {K} x {N}")
    require(equal(b.size, ceil_div(N * K, 2)), f"B is {b}, but must hold {N} x {K} codes")
    require(equal(absmax.size, ceil_div(N * K, block_size)), f"absmax is {absmax}, but must have one entry per block")
    codes, scales = raveled(b), raveled(absmax)
    table = constant(_NF4 if quant_type else _FP4, FLOAT32, "nf4_values" if quant_type else "fp4_values")

    def weight(index: Index) -> Decoding:
        k, n = index
        at = n * K + k
        code = (codes[at // 2] >> cast(4 - at % 2 * 4, UINT8)) & 15
        return Decoding(table[to_index(code)], const(0), scales[at // block_size])

    state_scales(f"weights: {'NF4' if quant_type else 'FP4'}, with a scale for each block of {block_size}")
    return converted(matrix_product(a, dequantized((K, N), weight, a.dtype)), a.dtype)
