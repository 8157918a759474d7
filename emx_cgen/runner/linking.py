"""The user's own files, which define what --extern leaves to them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from emx_cgen.codegen.printing.names import string_literal
from emx_cgen.codegen.program import Program
from emx_cgen.errors import OptionError
from emx_cgen.files import write_folder


def linked_arguments(program: Program, paths: Sequence[str | os.PathLike[str]], folder: Path) -> list[str]:
    """What a compiler that runs in `folder` needs in order to link the files.

    A C file is built from a copy beside this build's header, so a stale header beside the original is not used.
    """
    if program.signature.externs and not paths:
        raise OptionError(
            f"nothing defines {', '.join(program.signature.externs)}",
            "name your C file with --link, and see the header from `emx-cgen compile` for what it must define",
        )
    files = {name: text for name, text in program.files.items() if name.endswith(".h") and paths}
    arguments = ["-I."] if paths else []
    for position, path in enumerate(Path(path).absolute() for path in paths):
        if not path.is_file():
            raise OptionError(f"there is no file {path} to link", "correct --link")
        if path.suffix == ".c":
            origin = f"#line 1 {_one_literal(str(path))}\n".encode()
            files[f"linked{position}.c"] = origin + path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        arguments += [f"-I{path.parent}", f"linked{position}.c"] if path.suffix == ".c" else [str(path)]
    write_folder(folder, files)
    return arguments


def _one_literal(text: str) -> str:
    """#line does not join adjacent pieces."""
    return string_literal(text).replace('" "', "")
