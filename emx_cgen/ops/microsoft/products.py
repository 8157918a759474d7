"""Matrix products and convolutions with quantised operands or a fused activation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Unpack

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import (
    FLOAT32,
    UINT8,
    Expr,
    Index,
    Tensor,
    cast,
    clamp,
    const,
    filled,
    require,
    require_equal,
    to_index,
)
from emx_cgen.ir.build import dequantized, state_scales
from emx_cgen.ir.tensor import Decoding
from emx_cgen.ops.broadcasting import converted, elementwise, with_bias
from emx_cgen.ops.common import require_below, require_choice, require_rank
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.elementwise.activations import ACTIVATIONS
from emx_cgen.ops.linalg.matrices import gemm, matrix_product
from emx_cgen.ops.movement import moved_axis, reshaped, unsqueezed
from emx_cgen.ops.nn.convolution import convolve, with_channel_bias
from emx_cgen.ops.nn.windows import ConvolutionAttributes
from emx_cgen.ops.quantized.linear import dynamic_quantize_linear
from emx_cgen.ops.quantized.packing import regrouped
from emx_cgen.ops.quantized.products import matmul_integer, requantized, rescaled, state_operands
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Codes, Floats, Integers, Numbers

_FUSABLE: dict[str, Callable[..., Expr]] = {
    "": lambda x: x,
    "Clip": clamp,
    **{name: function for name, function in ACTIVATIONS.items() if name not in ("Affine", "Gelu", "Shrink")},
}


def _activated(x: Tensor, name: str, parameters: Sequence[float]) -> Tensor:
    require_choice(name, "activation", list(_FUSABLE))
    count = len(inspect.signature(_FUSABLE[name]).parameters) - 1
    require(len(parameters) >= count, f"the activation {name} needs {count} parameters")
    return elementwise(lambda value: _FUSABLE[name](cast(value, x.dtype.wide), *parameters[:count]), x)


def _matrices(x: Tensor, transpose: int, batch_inside: int = 0) -> Tensor:
    """`batch_inside` says that the batch axes lie between the rows and the columns."""
    if x.rank < 2:
        return x
    x = moved_axis(x, 0, x.rank - 2) if batch_inside else x
    return moved_axis(x, x.rank - 1, x.rank - 2) if transpose else x


@op("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Floats,
    w: Floats,
    bias: Floats | None = None,
    residual: Floats | None = None,
    *,
    activation: str = "",
    activation_params: list[float] | None = None,
    node: NodeContext,
    **window: Unpack[ConvolutionAttributes],
) -> Tensor:
    result = with_bias(with_channel_bias(convolve(x, w, node=node, **window), bias, x.dtype.wide), residual)
    return converted(_activated(result, activation, activation_params or []), x.dtype)


@op("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    a: Floats,
    b: Floats,
    c: Floats | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    parameters = [value for value in (activation_alpha, activation_beta, activation_gamma) if value is not None]
    return _activated(gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB), activation, parameters)


@op("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Floats,
    b: Floats,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    result = matrix_product(_matrices(a, transA, transBatchA), _matrices(b, transB, transBatchB))
    return elementwise(lambda value: value * alpha, result, dtype=a.dtype)


@op("QGemm", domain=MICROSOFT)
def qgemm(
    a: Codes,
    a_scale: Floats,
    a_zero: Codes,
    b: Codes,
    b_scale: Floats,
    b_zero: Codes,
    c: Integers | None = None,
    y_scale: Floats | None = None,
    y_zero: Codes | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require_rank(a, "A", 2)
    require_rank(b, "B", 2)
    require((y_scale is None) == (y_zero is None), "it needs both y_scale and y_zero_point, or neither")
    state_operands((a, a_scale, a_zero), (b, b_scale, b_zero))
    total = matmul_integer(_matrices(a, transA), _matrices(b, transB), a_zero, b_zero)
    result = rescaled(total, elementwise(lambda scale: scale * alpha, a_scale), b_scale, c)
    return requantized(result, y_scale, y_zero) if y_scale and y_zero else result


@op("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Codes,
    b: Codes,
    a_scale: Floats,
    b_scale: Floats,
    a_zero: Codes | None = None,
    b_zero: Codes | None = None,
    bias: Floats | None = None,
) -> Tensor:
    state_operands((a, a_scale, a_zero), (b, b_scale, b_zero))
    if a_scale.size != 1 and a_scale.rank == 1:  # a vector runs along the columns here, not along the rows
        a_scale = unsqueezed(a_scale, 0)
    return converted(with_bias(rescaled(matmul_integer(a, b, a_zero, b_zero), a_scale, b_scale), bias), a_scale.dtype)


@op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Floats, b: Codes, b_scale: Floats, b_zero: Codes | None = None, bias: Floats | None = None
) -> Tensor:
    codes, scale, zero = dynamic_quantize_linear(converted(a, FLOAT32))
    return converted(matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias), a.dtype)


def _rows(x: Tensor, what: str, rows: int, length: int) -> Tensor:
    """The operand as a matrix. Exporters write it flat or shaped."""
    require_equal(x.size, rows * length, f"the size of {what}, {x}, and the expected one")
    return reshaped(x, (rows, length))


@op("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    a: Floats,
    b: Codes,
    scales: Floats,
    zeros: Numbers | None = None,
    groups: Integers | None = None,
    bias: Floats | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # the least precision allowed for A: float32 meets every level, and 4 allows int8
    weight_prepacked: int = 0,
) -> Tensor:
    if weight_prepacked:
        raise UnsupportedError("its weights are packed for one kind of hardware", "export them with weight_prepacked=0")
    require(
        2 <= bits <= 8 and block_size > 0 and block_size % 8 == 0, f"blocks of {block_size} x {bits} bits are invalid"
    )
    require(K >= 0 and N >= 0 and b.dtype is UINT8, f"{b} is no packed matrix of {K} x {N}")
    if 0 in b.shape:  # an omitted projection
        return converted(with_bias(filled((*a.shape[:-1], N), 0.0, a.dtype), bias), a.dtype)
    blocks = -(-K // block_size)
    b, scales = _rows(b, "B", N, blocks * block_size * bits // 8), _rows(scales, "the scales", N, blocks)
    if zeros:
        require(zeros.dtype.is_float or zeros.dtype is UINT8, f"the zero points cannot be of type {zeros.dtype}")
        zeros = _rows(zeros, "the zero points", N, blocks if zeros.dtype.is_float else -(-blocks * bits // 8))
    if groups:
        require_rank(groups, "g_idx", 1)
        require(groups.shape[0] >= K, f"g_idx is {groups}, but needs {K} entries")
        require_below(groups, blocks, "g_idx names no block")

    def code(packed: Tensor, row: Expr, position: Expr) -> Expr:
        return cast(regrouped(lambda k: packed[row, k], packed.shape[1], 8, position, bits), UINT8)

    def weight(index: Index) -> Decoding:
        k, n = index
        block = to_index(groups[k]) if groups else k // block_size
        middle = const(2 ** (bits - 1))
        zero = middle if not zeros else zeros[n, block] if zeros.dtype.is_float else code(zeros, n, block)
        return Decoding(code(b, n, k), zero, scales[n, block], allows_int8_input=accuracy_level == 4)

    state_scales(f"weights: {bits} bits, with a scale and a zero point for each block of {block_size}")
    return converted(with_bias(matrix_product(a, dequantized((K, N), weight, a.dtype)), bias), a.dtype)
