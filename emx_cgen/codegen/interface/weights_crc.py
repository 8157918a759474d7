"""NAME_weights_crc, which reads every weight where it lies. Outputs alone would miss most damage to one."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

import numpy as np

from emx_cgen.codegen.interface.signature import Signature
from emx_cgen.codegen.printing.statements import function_text, indented, return_if
from emx_cgen.codegen.weights import Weight, Weights
from emx_cgen.ir.dtypes import STRING
from emx_cgen.ir.tensor import Tensor
from emx_cgen.loops.pacing import HOOK

CRC_STEP = """\
/* Adds one byte to a CRC-32. */
static uint32_t emx_crc_step(uint32_t crc, uint8_t byte)
{
    static const uint32_t table[16] = {
        0x00000000u, 0x1DB71064u, 0x3B6E20C8u, 0x26D930ACu, 0x76DC4190u, 0x6B6B51F4u, 0x4DB26158u, 0x5005713Cu,
        0xEDB88320u, 0xF00F9344u, 0xD6D6A3E8u, 0xCB61B38Cu, 0x9B64C2B0u, 0x86D3D2D4u, 0xA00AE278u, 0xBDBDF21Cu
    };
    const uint32_t mixed = crc ^ byte;
    const uint32_t half = (mixed >> 4) ^ table[mixed & 15u];
    return (half >> 4) ^ table[half & 15u];
}
"""

_OF_ARRAY = """\
/* Takes the low byte of each element first, on any machine. Being volatile, the bytes are really read. */
static uint32_t emx_crc_of(uint32_t start, const volatile void *elements, size_t bytes, size_t width)
{{
    const uint16_t one = 1u;
    const size_t flip = (*(const unsigned char *)&one == 1u) ? 0u : (width - 1u);
    uint32_t crc = start;
    for (size_t at = 0u; at < bytes; ++at) {{
{hook}        crc = emx_crc_step(crc, ((const volatile uint8_t *)elements)[at ^ flip]);
    }}
    return crc;
}}
"""


def covered_weights(weights: Weights, tensors: Iterable[Tensor]) -> list[Weight]:
    """It leaves out strings, and an array in the C that holds a NaN, whose bits the C compiler chooses."""

    def has_fixed_bits(weight: Weight) -> bool:
        dtype = weight.tensor.dtype
        is_literal = weight.offset is None and dtype.is_float and dtype.wide is dtype
        return dtype is not STRING and not (is_literal and np.isnan(weight.values).any())

    return list(filter(has_fixed_bits, {weights.of[tensor].name: weights.of[tensor] for tensor in tensors}.values()))


def crc_of(covered: Iterable[Weight]) -> int:
    crc = 0
    for weight in covered:
        dtype = weight.tensor.dtype
        values = weight.values.astype(dtype.wide.numpy, copy=False) if dtype.is_integer else weight.values
        crc = zlib.crc32(values.view(f"u{values.itemsize}").astype(f"<u{values.itemsize}", copy=False).data, crc)
    return crc


def crc_declarations(signature: Signature) -> list[str]:
    return [
        "/* The CRC-32 of the weights in use, or 0 without any. */",
        f"uint32_t {signature.name}_weights_crc(void);",
    ]


def crc_source(signature: Signature, weights: Weights, covered: list[Weight], watchdog: int | None) -> str:
    hook = f"        if ((at % {min(watchdog or 1, 256)}u) == 0u) {{\n            {HOOK}();\n        }}\n" * bool(
        watchdog
    )
    lines = return_if(f"{signature.name}_weights == NULL", "0u") if weights.file_bytes else []
    lines.append("uint32_t crc = 0xFFFFFFFFu;")
    for weight in covered:
        width = signature.element_bytes(weight.tensor.dtype)
        lines.append(f"crc = emx_crc_of(crc, {weights.pointer(weight.tensor)}, {weight.size}u, {width}u);")
    function = function_text([f"uint32_t {signature.name}_weights_crc(void)"], indented([*lines, "return ~crc;"]))
    return "\n".join([CRC_STEP, _OF_ARRAY.format(hook=hook), function]) if covered else function
