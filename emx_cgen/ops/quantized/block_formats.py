"""DequantizePacked: the GGUF block formats. Each is a function from a block and a position in it to a float."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import (
    FLOAT16,
    FLOAT32,
    INT8,
    INT32,
    UINT8,
    UINT16,
    UINT32,
    Expr,
    Extent,
    Scalar,
    Tensor,
    as_expr,
    bitcast,
    cast,
    compute,
    constant,
    dtype_from_onnx,
    equal,
    guard,
    pick,
    product,
    require,
    select,
    to_index,
)
from emx_cgen.ops.common import require_choice, require_shape
from emx_cgen.ops.movement import reshaped
from emx_cgen.ops.registry import op

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_GRID_FORMATS = ("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s")


@dataclass(frozen=True)
class _Block:
    """The little-endian fields of one block. Offsets count bytes."""

    payload: Tensor
    start: Expr

    def byte(self, offset: Extent) -> Expr:
        return cast(self.payload[self.start + offset], INT32)

    def signed(self, offset: Extent) -> Expr:
        return (self.byte(offset) ^ 128) - 128

    def word(self, offset: int) -> Expr:
        return self.byte(offset) | (self.byte(offset + 1) << 8)

    def half(self, offset: int) -> Expr:
        return cast(bitcast(cast(self.word(offset), UINT16), FLOAT16), FLOAT32)

    def single(self, offset: int) -> Expr:
        return bitcast(cast(self.word(offset), UINT32) | (cast(self.word(offset + 2), UINT32) << 16), FLOAT32)

    def field(self, offset: int, bits: int, run: int, j: Expr) -> Expr:
        """Field j of bit planes: the lowest fields of `run` bytes come first, then the next lowest, and so on."""
        planes = 8 // bits
        byte = self.byte(offset + j // (run * planes) * run + j % run)
        return (byte >> cast(j // run % planes * bits, INT32)) & ((1 << bits) - 1)


def _real(code: Scalar) -> Expr:
    return cast(code, FLOAT32)


def _level(levels: tuple[int, ...], code: Expr) -> Expr:
    return _real(constant(levels, INT8, "levels")[to_index(code)])


def _five_bits(b: _Block, offset: int, j: Expr) -> Expr:
    return b.field(offset + 4, 4, 16, j) + 16 * b.field(offset, 1, 1, j)


def _q2_k(b: _Block, j: Expr) -> Expr:
    group = b.byte(j // 16)
    return b.half(80) * _real(group & 15) * _real(b.field(16, 2, 32, j)) - b.half(82) * _real(group >> 4)


def _q3_k(b: _Block, j: Expr) -> Expr:
    scale = b.field(96, 4, 8, j // 16) + 16 * b.field(104, 2, 4, j // 16) - 32
    return b.half(108) * _real(scale) * _real(b.field(32, 2, 32, j) + 4 * b.field(0, 1, 32, j) - 4)


def _with_six_bit_groups(b: _Block, code: Expr, j: Expr) -> Expr:
    def parameter(which: int) -> Expr:
        own, shared = b.byte(4 + 4 * which + j // 32 % 4), b.byte(12 + j // 32 % 4)
        return _real(select(j < 128, own & 63, ((shared >> 4 * which) & 15) + 16 * (own >> 6)))

    return b.half(0) * parameter(0) * _real(code) - b.half(2) * parameter(1)


def _q6_k(b: _Block, j: Expr) -> Expr:
    code = b.field(0, 4, 64, j) + 16 * b.field(128, 2, 32, j) - 32
    return b.half(208) * _real(b.signed(192 + j // 16)) * _real(code)


def _iq4_xs(b: _Block, j: Expr) -> Expr:
    scale = b.field(4, 4, 1, j // 32) + 16 * b.field(2, 2, 1, j // 32) - 32
    return b.half(0) * _real(scale) * _level(_NONLINEAR_LEVELS, b.field(8, 4, 16, j))


def _tq1_0(b: _Block, j: Expr) -> Expr:
    def digit(offset: int, run: int, k: Expr) -> Expr:
        fraction = (b.byte(offset + k % run) * cast(pick(k // run, [3**n for n in range(5)]), INT32)) & 255
        return (fraction * 3) >> 8

    code = guard(j < 160, digit(0, 32, j), guard(j < 240, digit(32, 16, j - 160), digit(48, 4, j - 240)))
    return b.half(52) * _real(code - 1)


def _mxfp4(b: _Block, j: Expr) -> Expr:
    exponent = cast(b.byte(0), UINT32)
    half_scale = bitcast(select(exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23), FLOAT32)
    return half_scale * _level(_DOUBLED_E2M1, b.field(1, 4, 16, j))


def _nvfp4(b: _Block, j: Expr) -> Expr:
    code = b.byte(j // 16)
    exponent, fraction = (code >> 3) & 15, code & 7
    steps = select(equal(exponent, 0), 2 * fraction, (8 + fraction) << exponent)
    return _real(select(equal(code, 127), 0, steps)) * 2.0**-11 * _level(_DOUBLED_E2M1, b.field(4, 4, 8, j))


# The elements and the bytes of a block, and how to decode it.
_FORMATS: dict[str, tuple[int, int, Callable[[_Block, Expr], Expr]]] = {
    "q1_0": (128, 18, lambda b, j: select(equal(b.field(2, 1, 1, j), 0), -b.half(0), b.half(0))),
    "q2_0": (64, 18, lambda b, j: b.half(0) * _real(b.field(2, 2, 1, j) - 1)),
    "q4_0": (32, 18, lambda b, j: b.half(0) * _real(b.field(2, 4, 16, j) - 8)),
    "q4_1": (32, 20, lambda b, j: b.half(0) * _real(b.field(4, 4, 16, j)) + b.half(2)),
    "q5_0": (32, 22, lambda b, j: b.half(0) * _real(_five_bits(b, 2, j) - 16)),
    "q5_1": (32, 24, lambda b, j: b.half(0) * _real(_five_bits(b, 4, j)) + b.half(2)),
    "q8_0": (32, 34, lambda b, j: b.half(0) * _real(b.signed(2 + j))),
    "q8_1": (32, 36, lambda b, j: b.half(0) * _real(b.signed(4 + j))),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda b, j: _with_six_bit_groups(b, b.field(16, 4, 32, j), j)),
    "q5_k": (256, 176, lambda b, j: _with_six_bit_groups(b, b.field(48, 4, 32, j) + 16 * b.field(16, 1, 32, j), j)),
    "q6_k": (256, 210, _q6_k),
    "q8_k": (256, 292, lambda b, j: b.single(0) * _real(b.signed(4 + j))),
    "iq4_nl": (32, 18, lambda b, j: b.half(0) * _level(_NONLINEAR_LEVELS, b.field(2, 4, 16, j))),
    "iq4_xs": (256, 136, _iq4_xs),
    "tq1_0": (256, 54, _tq1_0),
    "tq2_0": (256, 66, lambda b, j: b.half(64) * _real(b.field(0, 2, 32, j) - 1)),
    "mxfp4": (32, 17, _mxfp4),
    "nvfp4": (64, 36, _nvfp4),
}


@op("DequantizePacked")
def dequantize_packed(x: Tensor, *, format: str, shape: list[int], output_dtype: int) -> Tensor:
    name, dtype = format.removeprefix("gguf:"), dtype_from_onnx(output_dtype)
    if name in _GRID_FORMATS:
        raise UnsupportedError(f"the codebook of {format} is not built in", "requantise to a format such as gguf:q2_k")
    require_choice(format, "format", [f"gguf:{known}" for known in _FORMATS])
    require(x.dtype is UINT8 and dtype.is_float and dtype.bits >= 16, f"it cannot decode {x.dtype} to {dtype}")
    elements, size, decode = _FORMATS[name]
    require(bool(shape) and shape[-1] % elements == 0, f"shape {shape} must end in a multiple of {elements}")
    blocks = product(Tensor(dtype, tuple(shape)).shape) // elements
    require_shape(x, "the payload", [blocks * size])
    decoded = compute((blocks, elements), lambda block, j: decode(_Block(x, as_expr(block * size)), j), dtype)
    return reshaped(decoded, shape)
