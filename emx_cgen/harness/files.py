"""Reading JSON that people edit, and writing files so that a kill never leaves half of one."""

import json
import os
import re
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class HarnessError(Exception):
    """Bad input or wrong use. The message is complete, and is shown without a traceback."""


@dataclass(frozen=True)
class JsonFile:
    """A parsed JSON object that can point at the line of any of its keys."""

    name: str
    text: str
    content: dict[str, Any]

    def error(self, problem: str, key: str = "") -> HarnessError:
        return HarnessError(f"{self.name}, line {_line_of(self.text, key)}: {problem}")


def _line_of(text: str, key: str) -> int:
    spellings = "|".join(re.escape(json.dumps(key, ensure_ascii=escaped)) for escaped in (True, False))
    position = max((match.start() for match in re.finditer(rf"({spellings})\s*:", text)), default=0)
    return text.count("\n", 0, position) + 1


def parse_json(name: str, data: bytes) -> JsonFile:
    """Parse a JSON object in any Unicode encoding, with or without a byte-order mark."""
    try:
        text = data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise HarnessError(f"{name}, line {line}: not UTF-8 text; save the file as UTF-8") from None

    def refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members:
                raise JsonFile(name, text, {}).error(f"{key!r} appears twice; keep one", key)
            members[key] = value
        return members

    try:
        content = json.loads(text, object_pairs_hook=refuse_repeated_keys)
    except json.JSONDecodeError as error:
        conflict = text.startswith("<<<<<<<", error.pos)
        problem = "an unresolved merge conflict" if conflict else f"not valid JSON: {error.msg}"
        raise HarnessError(f"{name}, line {error.lineno}: {problem}") from None
    except (RecursionError, ValueError):
        raise HarnessError(f"{name}, line 1: nested too deeply, or a number is too long") from None
    if not isinstance(content, dict):
        raise HarnessError(f"{name}, line 1: expected a JSON object")
    return JsonFile(name, text, content)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise HarnessError(f"cannot read {path}: {error.strerror}") from None


def read_json(path: Path) -> JsonFile:
    return parse_json(str(path), read_bytes(path))


def encoded(content: str | bytes, step: int = 2**20) -> Iterator[bytes]:
    """In pieces, so that a large text is never in memory twice."""
    for start in range(0, len(content), step):
        piece = content[start : start + step]
        yield piece.encode("utf-8", "replace") if isinstance(piece, str) else piece


def write_files(contents: Mapping[Path, str | bytes | None]) -> None:
    """Replace the files, deleting those mapped to None. A full disk changes none: all are staged first."""
    staged: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            if content is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                staged[path] = path.with_name(f".{uuid.uuid4().hex}.tmp")
                with staged[path].open("wb") as file:
                    file.writelines(encoded(content))
        for path in contents:
            if path in staged:
                staged[path].replace(path)
            else:
                path.unlink(missing_ok=True)
    except OSError as error:
        raise HarnessError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for temporary in staged.values():
            temporary.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes' updates out of a folder. The lock leaves no file, and dies with its holder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HarnessError(f"cannot create the folder {folder}: {error.strerror}") from None
    if sys.platform == "win32":  # folders cannot be locked there; each file is still replaced whole
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
