"""Executables, kept by the content that they were built from."""

from __future__ import annotations

import contextlib
import hashlib
import os
import random
from collections.abc import Callable, Iterable
from pathlib import Path

from emx_cgen.files import cache_folder, write_files

_DEFAULT_MEGABYTES = 1024
_DIGEST_BYTES = 32


def cache_key(parts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode(errors="replace")).digest())
    return digest.hexdigest()


class BuildCache:
    """An entry appears whole or not at all, and carries a digest of itself. A cache that fails is merely a miss."""

    def __init__(self) -> None:
        self._folder = cache_folder() / "builds"
        megabytes = os.environ.get("EMX_CGEN_CACHE_MB", "")
        self._capacity = (int(megabytes) if megabytes.isdigit() else _DEFAULT_MEGABYTES) * 2**20

    def get(self, key: str) -> bytes | None:
        try:
            entry = (self._folder / key).read_bytes()
        except OSError:
            return None
        digest, content = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
        if digest != _digest(key, content):
            return None
        with contextlib.suppress(OSError):
            os.utime(self._folder / key)
        return content

    def put(self, key: str, content: bytes) -> None:
        with contextlib.suppress(OSError):
            write_files({self._folder / key: _digest(key, content) + content})
            # Listing the folder is slow, so it happens about once for each hundredth of the capacity written.
            if random.SystemRandom().random() * self._capacity <= 100 * len(content):
                self._evict()

    def provide(self, path: Path, key: str, build: Callable[[], None]) -> None:
        """Makes the file at `path`, from the cache or else with `build`."""
        if (built := self.get(key)) is None:
            build()
            self.put(key, path.read_bytes())
        else:
            path.write_bytes(built)
            path.chmod(0o755)

    def _evict(self) -> None:
        entries = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(OSError):
                if entry.is_file():  # a folder holds what another process is writing
                    entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        excess = sum(size for _, size, _ in entries) - self._capacity * 0.9
        for _, size, path in sorted(entries):
            if excess <= 0:
                break
            Path(path).unlink(missing_ok=True)
            excess -= size


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
