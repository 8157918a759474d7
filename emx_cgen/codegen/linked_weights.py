"""Large embedded weights, which the assembler takes from a binary file.

A C compiler needs two seconds and 80 MB for each megabyte of arrays. Those remain, in a file of their own, for the
compilers that cannot do without.
"""

from __future__ import annotations

import hashlib
import io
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
#define EMX_CONSTANTS ".pushsection __TEXT,__const\\n"
#define EMX_AT(name, start) ".globl _" #name "\\n.set _" #name ", {label} + " #start "\\n"
#else
#define EMX_CONSTANTS ".pushsection .rodata\\n"
#define EMX_AT(name, start) ".globl " #name "\\n.hidden " #name "\\n.set " #name ", {label} + " #start "\\n"
#endif
__asm__(EMX_CONSTANTS ".balign 64\\n{label}:\\n.incbin \\"" {prefix}_WEIGHTS_PATH "\\"\\n.popsection");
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
        stream, self._starts = io.BytesIO(), {self._stamp_name: len(MAGIC)}
        stream.write(MAGIC + stamp)
        for weight, part in zip(weights.embedded, parts):
            stream.write(bytes(-stream.tell() % target.alignment))
            self._starts[weight.name] = stream.tell()
            stream.write(part)
        self.binary = stream.getvalue()
        weights.stale_test = f"{self._stamp_name}[0] != UINT64_C(0x{self._stamp:X})"

    @property
    def section_test(self) -> str:
        """Goes before the section macro gets its default. Only arrays can be placed in a section."""
        return _SECTION.format(prefix=self._prefix)

    def declarations(self) -> str:
        return f"extern const uint64_t {self._stamp_name}[1];\n{self._weights.declarations()}"

    def definitions(self) -> Iterator[str]:
        order = "BIG" if self._target.big_endian else "LITTLE"
        yield _OPENING.format(prefix=self._prefix, binary=BINARY_SUFFIX, order=order, label=f"{self._stamp_name}_file")
        yield from (f"__asm__(EMX_AT({name}, {start}));\n" for name, start in self._starts.items())
        yield f'{self.declarations()}#else\n#include "{self.arrays_name}"\n#endif\n\n'

    def arrays(self, linkage: str) -> Iterator[str]:
        yield f"{linkage}const uint64_t {self._stamp_name}[1] = {{UINT64_C(0x{self._stamp:X})}};\n\n"
        yield from self._weights.definitions(linkage)
