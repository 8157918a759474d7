"""Large embedded weights, which the assembler takes from a binary file.

A C compiler needs two seconds and 80 MB for each megabyte of arrays. Those remain, in a file of their own, for the
compilers that cannot do without.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from emx_cgen.codegen.printing.names import Namer
from emx_cgen.codegen.weights import MAGIC, Weights
from emx_cgen.ir.dtypes import STRING
from emx_cgen.options import Options
from emx_cgen.targets import Target

LEAST_BYTES = 2**21
BINARY_SUFFIX, ARRAYS_SUFFIX = ".bin", "_weights.inc"  # after the C file's whole name, and after its stem

_SECTION = "#ifdef {prefix}_WEIGHTS_SECTION\n#define {prefix}_PLAIN_WEIGHTS\n#endif\n"
_OPENING = """\
/*
 * The assembler reads the weights from the file that has this one's name and then "{binary}". Define
 * {prefix}_WEIGHTS_PATH if it lies elsewhere, or {prefix}_PLAIN_WEIGHTS for arrays in ISO C, which build slowly.
 */
#if !defined({prefix}_PLAIN_WEIGHTS) && defined(__GNUC__) && !defined(__TINYC__) && \\
    (defined(__ELF__) || defined(__APPLE__)) && defined(__BYTE_ORDER__) && (__BYTE_ORDER__ == __ORDER_{order}_ENDIAN__)
#ifndef {prefix}_WEIGHTS_PATH
#define {prefix}_WEIGHTS_PATH __FILE__ "{binary}"
#endif
#ifdef __APPLE__
#define EMX_SYMBOL(name) ".pushsection __TEXT,__const\\n.globl _" name "\\n.balign 64\\n_" name ":\\n"
#else
#define EMX_SYMBOL(name) ".pushsection .rodata\\n.globl " name "\\n.hidden " name "\\n.balign 64\\n" name ":\\n"
#endif
#define EMX_LINK(name, start, bytes) \\
    __asm__(EMX_SYMBOL(#name) ".incbin \\"" {prefix}_WEIGHTS_PATH "\\", " #start ", " #bytes "\\n.popsection")
"""


def are_linked(weights: Weights, target: Target, options: Options) -> bool:
    """Firmware places its weights with a section, and is too small for the time to matter."""
    is_plain = options.truncate_weights_after is None and all(w.tensor.dtype is not STRING for w in weights.embedded)
    return is_plain and not target.bare_metal and weights.embedded_bytes >= LEAST_BYTES


class LinkedWeights:
    """A stamp goes with the weights in both forms, so that NAME_run can refuse those of another build."""

    def __init__(self, weights: Weights, namer: Namer, name: str, stem: str, target: Target) -> None:
        self._weights, self._prefix, self._target = weights, name.upper(), target
        self.arrays_name, self._stamp_name = f"{stem}{ARRAYS_SUFFIX}", namer.fresh(f"{name}_stamp")
        parts = [weights.as_stored(weight) or bytes(8) for weight in weights.embedded]
        digest = hashlib.sha256(repr(list(map(len, parts))).encode())
        for part in parts:
            digest.update(part)
        self._stamp = int.from_bytes(digest.digest()[:8])
        stamp = self._stamp.to_bytes(8, "big" if target.big_endian else "little")
        self.binary = b"".join([MAGIC, stamp, *parts])
        self._sizes = dict(
            zip([self._stamp_name, *(weight.name for weight in weights.embedded)], [8, *map(len, parts)])
        )
        weights.stale_test = f"{self._stamp_name}[0] != UINT64_C(0x{self._stamp:X})"

    @property
    def section_test(self) -> str:
        """Goes before the section macro gets its default. Only arrays can be placed in a section."""
        return _SECTION.format(prefix=self._prefix)

    def declarations(self) -> str:
        return f"extern const uint64_t {self._stamp_name}[1];\n{self._weights.declarations()}"

    def definitions(self) -> Iterator[str]:
        order = "BIG" if self._target.big_endian else "LITTLE"
        yield _OPENING.format(prefix=self._prefix, binary=BINARY_SUFFIX, order=order)
        start = len(MAGIC)
        for name, size in self._sizes.items():
            yield f"EMX_LINK({name}, {start}, {size});\n"
            start += size
        yield f'{self.declarations()}#else\n#include "{self.arrays_name}"\n#endif\n\n'

    def arrays(self, linkage: str) -> Iterator[str]:
        yield f"{linkage}const uint64_t {self._stamp_name}[1] = {{UINT64_C(0x{self._stamp:X})}};\n\n"
        yield from self._weights.definitions(linkage)
