"""Temporary folders that do not outlast a killed process for long: the next one made beside them removes them.

A folder is locked while it is in use, and the system drops the lock when its holder dies. The lock is `flock` itself,
because filelock installs fork and audit hooks in the process of whoever imports us.
"""

import os
import re
import shutil
import socket
import sys
import tempfile
import time
import uuid
import weakref
import zlib
from contextlib import suppress
from pathlib import Path

_HOST = f"{zlib.crc32(socket.gethostname().encode(errors='replace')):08x}"
_NAME = re.compile(r"\.emx-cgen-(?P<host>[0-9a-f]{8})-[0-9a-f]{12}\.tmp")
# No lock tells whether a folder is in use on Windows, or by another host that shares the disk. Its age does.
_ABANDONED_AFTER_SECONDS = 7 * 24 * 3600


class TemporaryFolder:
    """A new folder in `root`, or in the system's. It is removed after a `with` block, or else with this object."""

    def __init__(self, root: Path | None = None, mode: int = 0o700) -> None:
        root = Path(root or tempfile.gettempdir()).absolute()
        _remove_abandoned(root)
        while True:
            self.path = root / f".emx-cgen-{_HOST}-{uuid.uuid4().hex[:12]}.tmp"
            self.path.mkdir(mode)
            lock = _lock(self.path, wait=True)
            self._remove = weakref.finalize(self, _remove, self.path, lock, os.getpid())
            if self.path.exists():  # until it was locked, another process could take it for abandoned
                break
            self._remove()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self._remove()


def _lock(folder: Path, wait: bool) -> int | None:
    """The descriptor that holds the lock, or None if another holds it or the folder cannot be locked."""
    if sys.platform == "win32":
        return None
    import fcntl

    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        os.close(descriptor)
    return None


def _remove(folder: Path, lock: int | None, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's files alone
        shutil.rmtree(folder, ignore_errors=True)
    if lock is not None:
        os.close(lock)


def _remove_abandoned(root: Path) -> None:
    names = []
    with suppress(OSError):
        names = os.listdir(root)
    for match in filter(None, map(_NAME.fullmatch, names)):
        folder = root / match.string
        with suppress(OSError):
            is_old = time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_SECONDS
            lock = _lock(folder, wait=False) if is_old or match["host"] == _HOST else None
            if lock is not None or (is_old and sys.platform == "win32"):
                _remove(folder, lock, os.getpid())
