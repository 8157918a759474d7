"""Writing files so that a kill, a full disk or another process never leaves half of one."""

import os
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("EMX_CGEN_CACHE") or platformdirs.user_cache_dir("emx-cgen"))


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
        raise OSError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for temporary in staged.values():
            temporary.unlink(missing_ok=True)


def write_folder(folder: Path, files: Mapping[str, str | bytes]) -> None:
    write_files({folder / name: content for name, content in files.items()})


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes' updates out of a folder. The lock leaves no file, and dies with its holder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"cannot create the folder {folder}: {error.strerror}") from None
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
