"""NAME_load, NAME_bind and NAME_check_weights, which give a model the weights that are not in its C."""

from __future__ import annotations

from emx_cgen.codegen.interface.signature import Signature
from emx_cgen.codegen.interface.updates import BINDING, FIRST_READING
from emx_cgen.codegen.printing.statements import indented
from emx_cgen.codegen.weights import SUMS_START, Weights, checksum
from emx_cgen.targets import Target

_EMBEDDED = """\
bool {name}_load(const char *path)
{{
    (void)path; /* The weights are in the program. */
    return true;
}}

bool {name}_bind(const void *weights, size_t bytes)
{{
    (void)weights;
    (void)bytes;
    return true;
}}

bool {name}_check_weights(const void *weights, size_t bytes)
{{
    return {name}_bind(weights, bytes);
}}
"""

_BINDING = """\
bool {name}_bind(const void *weights, size_t bytes)
{{
    const bool fits = (weights != NULL) && (bytes == {prefix}_WEIGHT_FILE_BYTES) && (((uintptr_t)weights % 8u) == 0u) &&
                      (memcmp(weights, {name}_digest, sizeof {name}_digest) == 0) && !emx_is_swapped();
    if (fits) {{
        {name}_weights = weights;
    }}
    return fits;
}}

/* Fletcher's checksum of the file's little-endian words, modulo 2^64. Odd bytes join the first sum only. */
bool {name}_check_weights(const void *weights, size_t bytes)
{{
    const unsigned char *const file = weights;
    uint64_t sum = 0u;
    uint64_t sum_of_sums = 0u;
    const bool fits = (weights != NULL) && (bytes == {prefix}_WEIGHT_FILE_BYTES);
    if (fits) {{
        const size_t whole = bytes - (bytes % 4u);
        for (size_t at = 0u; at < whole; at += 4u) {{
            const unsigned char *const word = &file[at];
            sum += (uint32_t)word[0] | ((uint32_t)word[1] << 8) | ((uint32_t)word[2] << 16) | ((uint32_t)word[3] << 24);
            sum_of_sums += sum;
        }}
        for (size_t at = whole; at < bytes; ++at) {{
            sum += (uint32_t)file[at] << (8u * (at - whole));
        }}
    }}
    return fits && (sum == UINT64_C(0x{sums[0]:X})) && (sum_of_sums == UINT64_C(0x{sums[1]:X}));
}}
"""

_EXTERNAL = """\
static const unsigned char *{name}_weights = NULL;

/* The file starts with a mark and a digest of {digested}. */
static const unsigned char {name}_digest[{header_size}] = {{
{header}
}};

/* Whether the file's elements have the other byte order than this machine. */
static bool emx_is_swapped(void)
{{
{is_swapped}
}}

{binding}
#ifndef {prefix}_NO_LOAD
#include <stdio.h>

static void emx_reverse_elements(unsigned char *file)
{{
    /* Where each run of elements of one size starts, and that size. The last row is the end of the file. */
    static const size_t runs[{run_count}u + 1u][2] = {{
{runs}
    }};
    for (size_t run = 0u; run < {run_count}u; ++run) {{
        const size_t width = runs[run][1];
        for (size_t at = runs[run][0]; at < runs[run + 1u][0]; at += width) {{
            for (size_t low = 0u; low < (width / 2u); ++low) {{
                const unsigned char byte = file[at + low];
                file[at + low] = file[(at + width) - 1u - low];
                file[(at + width) - 1u - low] = byte;
            }}
        }}
    }}
}}

{first_reading}bool {name}_load(const char *path)
{{
    static union {{
{members}
    }} storage{aligned};
    bool loaded = false;
    FILE *const file = (path != NULL) ? fopen(path, "rb") : NULL;
    if (file != NULL) {{
        const size_t start = {reads_start};
        if ((start == sizeof {name}_digest) && (memcmp(storage.bytes, {name}_digest, start) == 0)) {{
            {name}_weights = NULL; /* Earlier ones are about to be overwritten. */
            const size_t rest = fread(&storage.bytes[start], 1u, sizeof storage.bytes - start, file);
            loaded = (fgetc(file) == EOF) && {name}_check_weights(storage.bytes, start + rest);
            if (loaded && emx_is_swapped()) {{
                emx_reverse_elements(storage.bytes);
            }}
            {name}_weights = loaded ? storage.bytes : NULL;
        }}
        (void)fclose(file);
    }}
    return loaded;
}}
#endif
"""


def union_members(c_types: set[str], size: str) -> list[str]:
    """Raw memory that C's aliasing rules let us use as each of the types."""
    typed = [f"{t} as_{t.removesuffix('_t')}[({size} + sizeof({t}) - 1u) / sizeof({t})];" for t in sorted(c_types)]
    return [f"unsigned char bytes[{size}];", *typed]


def _runs(signature: Signature, weights: Weights) -> list[tuple[int, int]]:
    """Returns each offset in the file at which the elements change their size, and the new size."""
    runs: list[tuple[int, int]] = []
    for weight in weights.all:
        width = signature.element_bytes(weight.tensor.dtype)
        if weight.offset is not None and (not runs or runs[-1][1] != width):
            runs.append((weight.offset, width))
    return runs


def loader_source(signature: Signature, weights: Weights, target: Target) -> str:
    if not weights.file_bytes:
        return _EMBEDDED.format(name=signature.name)
    c_types = {weight.tensor.dtype.c_type for weight in weights.all if weight.offset is not None} | {"uint64_t"}
    rows = [weights.header[start : start + 14] for start in range(0, len(weights.header), 14)]
    members = union_members(c_types, f"{signature.macro_prefix}_WEIGHT_FILE_BYTES")
    runs = _runs(signature, weights)
    is_swapped = ["const uint16_t one = 1u;", f"return *(const unsigned char *)&one == {int(target.big_endian)}u;"]
    has_order = any(width > 1 for _, width in runs)
    names = {"name": signature.name, "prefix": signature.macro_prefix}
    reads_start = f"fread(storage.bytes, 1u, sizeof {signature.name}_digest, file)"
    if signature.is_updatable:
        parts = {
            "binding": BINDING.format(sums_start=SUMS_START, **names),
            "digested": "this C",
            "first_reading": FIRST_READING.format(**names),
            "reads_start": f"emx_is_whole(file) ? {reads_start} : 0u",
        }
    else:
        binding = _BINDING.format(sums=checksum(weights.file), **names)
        parts = {
            "binding": binding,
            "digested": "this build's weights",
            "first_reading": "",
            "reads_start": reads_start,
        }
    return _EXTERNAL.format(
        **names,
        **parts,
        is_swapped="\n".join(indented(is_swapped if has_order else ["return false; /* They are single bytes. */"])),
        run_count=len(runs),
        runs="\n".join(f"        {{{start}u, {width}u}}," for start, width in [*runs, (weights.file_bytes, 0)]),
        header_size=len(weights.header),
        header="\n".join("    " + " ".join(f"0x{byte:02X}u," for byte in row) for row in rows),
        members="\n".join(f"        {member}" for member in members),
        aligned=f" __attribute__((aligned({target.alignment})))" if target.vector_bytes else "",
    )
