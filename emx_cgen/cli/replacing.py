"""Which files on the disk `compile` may replace or remove: those that it wrote, unless another build needs them."""

import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path

from emx_cgen.codegen.linked_weights import ARRAYS_SUFFIX, BINARY_SUFFIX
from emx_cgen.codegen.program import BOARD_SUFFIX, DATA_FILE_MARK
from emx_cgen.codegen.weights import HEADER_BYTES, MAGIC
from emx_cgen.errors import OptionError

_OPENING_BYTES = 2**14
_BANNER = re.compile(rb"/\* \w+: an ONNX model\b.{0,999}? Written by emx-cgen \S+ for the target ")
_WEIGHT_MARK = MAGIC[:4]  # without the version of the format


def require_replaceable(unnamed: Mapping[Path, str | bytes], output: Path) -> None:
    """Refuses if a file that the command line does not name is somebody else's, or holds another build's weights."""
    foreign = [str(path) for path, content in unnamed.items() if not _is_free_for(path, content)]
    if foreign:
        raise OptionError(
            f"this would replace {', '.join(foreign)}, which no earlier build of {output.name} wrote",
            "write to another folder or under another name, or add --force",
        )
    for path, content in unnamed.items():
        changes_weights = isinstance(content, bytes) and _opening(path)[:HEADER_BYTES] != content[:HEADER_BYTES]
        if changes_weights and (others := _other_readers(path, output)):
            raise OptionError(
                f"this would replace {path}, which holds the weights of {others[0]}",
                "write to another folder, choose another --model-name, or add --force",
            )


def earlier_companions(output: Path, name: str) -> list[Path]:
    """The weight and data files that only the build at `output` needs."""
    weights, data = output.with_name(f"{name}.bin"), output.with_name(f"{output.stem}_data.c")
    is_own = {
        weights: _reads(output, weights) and not _other_readers(weights, output),
        data: _opening(data).startswith(DATA_FILE_MARK.strip().encode()),
        (arrays := output.with_name(output.stem + ARRAYS_SUFFIX)): _has_banner(arrays),
        (board := output.with_name(output.stem + BOARD_SUFFIX)): _has_banner(board)
        and not board.with_suffix(".h").exists(),
    }
    for linked in (source.with_name(source.name + BINARY_SUFFIX) for source in (output, data)):
        is_own[linked] = _opening(linked).startswith(_WEIGHT_MARK)
    return [path for path in is_own if is_own[path]]


def _opening(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_OPENING_BYTES)


def _has_banner(path: Path) -> bool:
    """The comment may have been wrapped anywhere, and saved with other line ends or a byte order mark."""
    words = _opening(path).removeprefix(b"\xef\xbb\xbf").split()
    return bool(_BANNER.match(b" ".join(word for word in words if word != b"*")))


def _is_free_for(path: Path, content: str | bytes) -> bool:
    """Whether the file is absent, empty, or one of ours of the same kind as `content`."""
    if not (opening := _opening(path)):
        return True
    if isinstance(content, bytes):
        return opening.startswith(_WEIGHT_MARK)
    if content.startswith(DATA_FILE_MARK):
        return DATA_FILE_MARK.strip().encode() in opening[: len(DATA_FILE_MARK) + 3]
    return _has_banner(path)


def _reads(source: Path, weights: Path) -> bool:
    """Whether that C file was built with these weights: it then lists their first bytes, to recognise them."""
    if not (weights.is_file() and _has_banner(source)):
        return False
    with source.open(errors="replace") as lines:
        if not any(f" {weights.stem}_digest[" in line for line in lines):
            return False
        listed = "".join(itertools.takewhile(lambda line: "}" not in line, lines))
    digest = bytes.fromhex("".join(re.findall(r"0x([0-9A-F]{2})u", listed)))
    return len(digest) > len(MAGIC) and _opening(weights).startswith(digest)


def _other_readers(weights: Path, output: Path) -> list[Path]:
    sources = sorted(weights.parent.glob("*.[cC]*"))
    others = [source for source in sources if source.resolve() != output.resolve() and os.access(source, os.R_OK)]
    return [source for source in others if _reads(source, weights)]
