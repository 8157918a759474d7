"""What other processes print, and text that is safe to print in a CI log."""

import re
import sys
from pathlib import Path

_MOST_BYTES = 2**20


def inert(text: str) -> str:
    """Text in which GitHub finds no workflow command: a line that starts with `::`, or `##[` anywhere."""
    return re.sub(r"(?m)(^|\r)([^\S\r\n]*):(?=:)", r"\1\2\\:", text).replace("##[", "##\\[")


def one_line(name: str) -> str:
    """A name with its line breaks and other control characters spelt out."""
    return inert("".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name))


def drain(log: Path, is_quiet: bool = False) -> str:
    """Empty a file that another process appends to. Its text is passed on to stderr, and returned."""
    if not (size := log.stat().st_size):
        return ""
    with log.open("r+b") as file:
        file.seek(max(size - _MOST_BYTES, 0))
        text = file.read().decode(errors="replace")
        file.truncate(0)
    if not is_quiet:
        sys.stderr.write(inert(text).encode("ascii", "backslashreplace").decode())
    return text
