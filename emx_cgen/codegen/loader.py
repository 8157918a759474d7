"""NAME_load and NAME_bind, which give a model the weights that are not in its C."""

from __future__ import annotations

from emx_cgen.codegen.signature import Signature
from emx_cgen.codegen.weights import Weights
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
"""

_EXTERNAL = """\
static const unsigned char *{name}_weights = NULL;

/* The file starts with a mark and a digest of this build's weights. */
static const unsigned char {name}_digest[{header_size}] = {{
{header}
}};

bool {name}_bind(const void *weights, size_t bytes)
{{
    const bool fits = (weights != NULL) && (bytes == {prefix}_WEIGHT_FILE_BYTES) && (((uintptr_t)weights % 8u) == 0u) &&
                      (memcmp(weights, {name}_digest, sizeof {name}_digest) == 0);
    if (fits) {{
        {name}_weights = weights;
    }}
    return fits;
}}

#ifndef {prefix}_NO_LOAD
#include <stdio.h>

bool {name}_load(const char *path)
{{
    static union {{
{members}
    }} storage{aligned};
    bool loaded = false;
    FILE *const file = (path != NULL) ? fopen(path, "rb") : NULL;
    if (file != NULL) {{
        const size_t start = fread(storage.bytes, 1u, sizeof {name}_digest, file);
        if ((start == sizeof {name}_digest) && (memcmp(storage.bytes, {name}_digest, start) == 0)) {{
            {name}_weights = NULL; /* Earlier ones are about to be overwritten. */
            const size_t rest = fread(&storage.bytes[start], 1u, sizeof storage.bytes - start, file);
            loaded = (fgetc(file) == EOF) && {name}_bind(storage.bytes, start + rest);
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


def loader_source(signature: Signature, weights: Weights, target: Target) -> str:
    if not weights.file_bytes:
        return _EMBEDDED.format(name=signature.name)
    c_types = {weight.tensor.dtype.c_type for weight in weights.all if weight.offset is not None} | {"uint64_t"}
    rows = [weights.header[start : start + 14] for start in range(0, len(weights.header), 14)]
    members = union_members(c_types, f"{signature.macro_prefix}_WEIGHT_FILE_BYTES")
    return _EXTERNAL.format(
        name=signature.name,
        prefix=signature.macro_prefix,
        header_size=len(weights.header),
        header="\n".join("    " + " ".join(f"0x{byte:02X}u," for byte in row) for row in rows),
        members="\n".join(f"        {member}" for member in members),
        aligned=f" __attribute__((aligned({target.alignment})))" if target.vector_bytes else "",
    )
