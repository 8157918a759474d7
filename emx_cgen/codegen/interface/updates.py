"""The loader of --updatable, which takes any undamaged file that was compiled to the same C."""

from __future__ import annotations

from emx_cgen.codegen.interface.signature import Signature
from emx_cgen.codegen.printing.statements import comment_lines, function_text, indented
from emx_cgen.codegen.weights import Weights
from emx_cgen.ir.build import constant
from emx_cgen.ir.dtypes import FLOAT32, INT32
from emx_cgen.ir.tensor import Tensor

BINDING = """\
/* Fletcher's sums of a file's little-endian words, modulo 2^64. The 16 bytes that state them count as 0. */
static void emx_add_words(uint64_t sums[2], const unsigned char *part, size_t bytes, size_t start)
{{
    for (size_t at = 0u; at < bytes; at += 4u) {{
        if (((start + at) < {sums_start}u) || ((start + at) >= ({sums_start}u + 16u))) {{
            const unsigned char *const word = &part[at];
            sums[0] += (uint32_t)word[0] | ((uint32_t)word[1] << 8) | ((uint32_t)word[2] << 16) |
                       ((uint32_t)word[3] << 24);
        }}
        sums[1] += sums[0];
    }}
}}

/* Whether a file that starts like this, and has these sums, is undamaged and is for this C. */
static bool emx_is_ours(const unsigned char *start, const uint64_t sums[2])
{{
    bool same = memcmp(start, {name}_digest, sizeof {name}_digest) == 0;
    for (size_t at = 0u; at < 16u; ++at) {{
        same = same && (start[{sums_start}u + at] == (unsigned char)(sums[at / 8u] >> (8u * (at % 8u))));
    }}
    return same;
}}

bool {name}_check_weights(const void *weights, size_t bytes)
{{
    uint64_t sums[2] = {{0u, 0u}};
    const bool fits = (weights != NULL) && (bytes == {prefix}_WEIGHT_FILE_BYTES);
    if (fits) {{
        emx_add_words(sums, weights, bytes, 0u);
    }}
    return fits && emx_is_ours(weights, sums);
}}

bool {name}_bind(const void *weights, size_t bytes)
{{
    const bool fits = (((uintptr_t)weights % 8u) == 0u) && {name}_check_weights(weights, bytes) && !emx_is_swapped();
    if (fits) {{
        {name}_weights = weights;
    }}
    return fits;
}}
"""

FIRST_READING = """\
/* Reads the file once without keeping it, so that a bad one does not overwrite the weights in use. */
static bool emx_is_whole(FILE *file)
{{
    unsigned char start[64];
    unsigned char part[256];
    uint64_t sums[2] = {{0u, 0u}};
    size_t total = 0u;
    unsigned char *to = start;
    size_t count = fread(start, 1u, sizeof start, file);
    while ((count > 0u) && ((count % 4u) == 0u) && (total < {prefix}_WEIGHT_FILE_BYTES)) {{
        emx_add_words(sums, to, count, total);
        total += count;
        to = part;
        count = fread(part, 1u, sizeof part, file);
    }}
    return (count == 0u) && (total == {prefix}_WEIGHT_FILE_BYTES) && emx_is_ours(start, sums) &&
           (fseek(file, 0L, SEEK_SET) == 0);
}}

"""


def port_tables(signature: Signature) -> list[Tensor]:
    """The scales of the quantised inputs and outputs, and their zero points. There are none without such ports."""
    pairs = [port.quantization for port in signature.quantized_ports if port.quantization]
    return [constant(values, dtype) for values, dtype in zip(zip(*pairs), (FLOAT32, INT32))]


def port_declarations(signature: Signature) -> list[str]:
    name = signature.name
    about = "These serve the _SCALE and _ZERO_POINT macros. They read the weights in use, and give 0 without any."
    lines = [*comment_lines(about), f"float {name}_scale(int port);", f"int32_t {name}_zero_point(int port);"]
    return lines if signature.is_updatable and signature.quantized_ports else []


def port_functions(signature: Signature, weights: Weights, tables: list[Tensor]) -> str:
    name, functions = signature.name, []
    for table, suffix, nothing in zip(tables, ("scale", "zero_point"), ("0.0f", "0")):
        is_known = f"const bool is_known = ({name}_weights != NULL) && (port >= 0) && (port < {table.size});"
        body = [is_known, f"return is_known ? {weights.pointer(table)}[port] : {nothing};"]
        functions.append(function_text([f"{table.dtype.c_type} {name}_{suffix}(int port)"], indented(body)))
    return "\n".join(functions)
