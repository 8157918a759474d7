"""A model's constants: arrays in the C, or a file that NAME_load reads."""

from __future__ import annotations

import hashlib
import io
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from emx_cgen.codegen.interface.signature import Signature
from emx_cgen.codegen.printing.literals import initializer_lines
from emx_cgen.codegen.printing.names import Namer, comment_text, short_name
from emx_cgen.codegen.printing.wrapping import wrapped
from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.dtypes import STRING, Array
from emx_cgen.ir.tensor import Tensor
from emx_cgen.limits import MAX_STATIC_BYTES
from emx_cgen.options import Options
from emx_cgen.targets import Target

DEFAULT_THRESHOLD = 102400
HEADER_BYTES = 64
MAGIC = b"EMXW\x01\0\0\0"  # the last four bytes are the format's version
SUMS_START = 40  # where an updatable file states its checksum, after the mark and the digest
_UPDATABLE_MAGIC = b"EMXW\x02\0\0\0"
_WORDS_AT_ONCE = 2**18


@dataclass
class Weight:
    name: str
    tensor: Tensor
    values: Array
    size: int  # in bytes
    offset: int | None = None  # in the file, if it is there


class Weights:
    """Owns the values of the constants. Those in `file` are held only there: their tensors become views of it."""

    def __init__(self, tensors: Sequence[Tensor], namer: Namer, signature: Signature, target: Target, options: Options):
        self._signature, self._target, self._options = signature, target, options
        self.stale_test = ""  # C that tells whether the embedded weights are another build's, where they can be
        self.of: dict[Tensor, Weight] = {}
        distinct: dict[bytes, Weight] = {}
        for tensor in tensors:
            assert tensor.data is not None
            values = np.ascontiguousarray(tensor.data).ravel()
            content = repr(values.tolist()).encode() if tensor.dtype is STRING else values.view(np.uint8).data
            digest = hashlib.sha256(content).digest() + tensor.dtype.name.encode()
            if options.updatable:  # weights that are equal now may differ in the next file
                digest += str(len(distinct)).encode()
            if digest not in distinct:
                label = "" if options.updatable else short_name(tensor.name)
                name = f"{signature.name}_w{len(distinct) + 1}_{label}".rstrip("_")
                while name in namer.taken:
                    name += "_w"
                namer.taken.add(name)
                distinct[digest] = Weight(name, tensor, values, values.size * signature.element_bytes(tensor.dtype))
            self.of[tensor] = distinct[digest]
        self.all = list(distinct.values())
        self.file_bytes = self._move_to_file()
        if max(self.file_bytes, self.embedded_bytes) > MAX_STATIC_BYTES:
            raise UnsupportedError(
                f"the weights are past the limit of {MAX_STATIC_BYTES:,} bytes", "quantise the model"
            )
        layout = b"".join(digest for digest, weight in distinct.items() if weight.offset is not None)
        self.header = MAGIC + hashlib.sha256(layout + bytes([target.big_endian, target.alignment])).digest()
        self.file = self._written_file() if self.file_bytes else b""

    def _move_to_file(self) -> int:
        threshold = self._options.large_weight_threshold
        if threshold is None:
            threshold = 0 if self._target.bare_metal else DEFAULT_THRESHOLD
        total, end = 0, HEADER_BYTES
        for weight in self.all:
            total += weight.size
            if (self._options.updatable or total > threshold > 0) and weight.tensor.dtype is not STRING:
                weight.offset = end + -end % self._target.alignment
                end = weight.offset + weight.size
        if self._options.updatable:
            return end + -end % 4
        return end if end > HEADER_BYTES else 0

    def seal(self, code_digest: bytes) -> None:
        """Marks an updatable file as being for the C with that digest, and has it state its own checksum."""
        places = [(w.offset, w.size, w.tensor.dtype.name, w.offset or w.values.tolist()) for w in self.all]
        self.header = (
            _UPDATABLE_MAGIC + hashlib.sha256(code_digest + repr((places, self._target.big_endian)).encode()).digest()
        )
        file = bytearray(self.file.ljust(self.file_bytes, b"\0"))
        file[:SUMS_START] = self.header
        file[SUMS_START : SUMS_START + 16] = np.array(checksum(file), "<u8").tobytes()
        self.file = bytes(file)

    def pointer(self, tensor: Tensor) -> str:
        """A C expression for the address of its first element."""
        weight, name = self.of[tensor], self._signature.name
        return (
            weight.name
            if weight.offset is None
            else f"((const {tensor.dtype.c_type} *)&{name}_weights[{weight.offset}])"
        )

    @property
    def embedded(self) -> list[Weight]:
        return [weight for weight in self.all if weight.offset is None]

    @property
    def embedded_bytes(self) -> int:
        return sum(weight.size for weight in self.embedded)

    def _written_file(self) -> bytes:
        """Writes the file, and lets each array go once it is written, so that no large model is in memory twice."""
        stream, tensors, moved = io.BytesIO(), defaultdict(list), []
        for tensor, weight in self.of.items():
            assert tensor.data is not None
            tensors[weight.name].append((tensor, tensor.data.shape))
        stream.write(self.header)
        for weight in self.all:
            if weight.offset is not None:
                stream.write(bytes(weight.offset - stream.tell()))
                stream.write(self.as_stored(weight))
                if self._target.big_endian == (sys.byteorder == "big") and weight.tensor.dtype.bits >= 8:
                    moved.append((weight, weight.values.size, weight.offset))
                    weight.values = weight.values[:0].copy()
                    for tensor, _ in tensors[weight.name]:
                        tensor.data = None
        file = stream.getvalue()
        for weight, count, offset in moved:
            weight.values = np.frombuffer(file, weight.values.dtype, count, offset)
            for tensor, shape in tensors[weight.name]:
                tensor.data = weight.values.reshape(shape)
        return file

    def as_stored(self, weight: Weight) -> memoryview:
        raw = weight.values.view(f"u{weight.values.itemsize}")
        if weight.tensor.dtype.is_integer:
            raw = weight.values.astype(weight.tensor.dtype.wide.numpy, copy=False)
        return (
            raw.astype(raw.dtype.newbyteorder(">" if self._target.big_endian else "<"), copy=False).view(np.uint8).data
        )

    def _declarator(self, weight: Weight) -> str:
        return f"const {weight.tensor.dtype.c_type} {weight.name}[{max(weight.values.size, 1)}]"

    def refusal(self) -> str:
        most = self._options.truncate_weights_after
        if most is None or all(weight.values.size <= most for weight in self.embedded):
            return ""
        return '#error "The weights were cut short for reading. Compile without --truncate-weights-after."\n\n'

    def declarations(self) -> str:
        return "".join(wrapped(f"extern {self._declarator(weight)};\n") for weight in self.embedded)

    def definitions(self, linkage: str) -> Iterator[str]:
        most = self._options.truncate_weights_after
        yield self.refusal()
        aligned = f" __attribute__((aligned({self._target.alignment})))" if self._target.vector_bytes else ""
        for weight in self.embedded:
            about = comment_text(
                f"{'' if self._options.updatable else weight.tensor.name[:80]} {weight.tensor}".strip()
            )
            section = f"{self._signature.macro_prefix}_WEIGHTS_SECTION"
            yield wrapped(f"/* {about} */\n{linkage}{self._declarator(weight)}{aligned} {section} = {{\n")
            lines = initializer_lines(weight.values[:most], weight.tensor.dtype)
            yield from map(wrapped, lines) if weight.tensor.dtype is STRING else lines
            if most is not None and weight.values.size > most:
                yield f"    /* ... and {weight.values.size - most} more */\n"
            yield "};\n\n"


def checksum(file: bytes | bytearray) -> tuple[int, int]:
    """The two sums of NAME_check_weights. Unlike a CRC they need no table, and run at the speed of memory."""
    words = np.frombuffer(file, "<u4", len(file) // 4)
    total = sum_of_sums = 0
    for start in range(0, words.size, _WORDS_AT_ONCE):
        sums = words[start : start + _WORDS_AT_ONCE].cumsum(dtype=np.uint64) + np.uint64(total)
        total, sum_of_sums = int(sums[-1]), sum_of_sums + int(sums.sum())
    return total + int.from_bytes(file[words.nbytes :], "little"), sum_of_sums % 2**64
