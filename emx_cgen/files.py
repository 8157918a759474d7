"""Writing files so that a kill, a full disk or another process never leaves half of one."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import platformdirs

from emx_cgen.temporary import TemporaryFolder


def cache_folder() -> Path:
    return Path(os.environ.get("EMX_CGEN_CACHE") or platformdirs.user_cache_dir("emx-cgen"))


def encoded(content: str | bytes, step: int = 2**20) -> Iterator[bytes]:
    """Encodes the content in pieces, so that a large text is never in memory twice."""
    for start in range(0, len(content), step):
        piece = content[start : start + step]
        yield piece.encode("utf-8", "replace") if isinstance(piece, str) else piece


def write_files(contents: Mapping[Path, str | bytes | None]) -> None:
    """Replace the files, deleting those mapped to None. A full disk changes none: all are staged first."""
    staging: dict[Path, Path] = {}  # one in each folder, since a file cannot be renamed to another disk
    staged: dict[Path, Path] = {}
    try:
        with ExitStack() as folders:
            for path, content in contents.items():
                if content is None:
                    continue
                if path.parent not in staging:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    staging[path.parent] = folders.enter_context(TemporaryFolder(path.parent, mode=0o777))
                staged[path] = staging[path.parent] / str(len(staged))
                with staged[path].open("wb") as file:
                    file.writelines(encoded(content))
            for path in contents:
                if path in staged:
                    staged[path].replace(path)
                else:
                    path.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None


def write_folder(folder: Path, files: Mapping[str, str | bytes]) -> None:
    write_files({folder / name: content for name, content in files.items()})


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other processes' updates out of a folder. The lock is in the cache, and dies with its holder."""
    import filelock  # it installs hooks for forks, which a process that only compiles is spared

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"cannot create the folder {folder}: {error.strerror}") from None
    with filelock.FileLock(cache_folder() / "locks" / hashlib.sha256(bytes(folder.resolve())).hexdigest()):
        yield
