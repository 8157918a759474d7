"""Executables, kept by the content that they were built from."""

from __future__ import annotations

import hashlib
import io
import os
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import diskcache

from emx_cgen.files import cache_folder

Buffer = TypeVar("Buffer", bound=Any)
_DEFAULT_MEGABYTES = 1024
_DIGEST_BYTES = 32
_FAULTS = (OSError, sqlite3.Error, diskcache.Timeout)


def cache_key(parts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode(errors="replace")).digest())
    return digest.hexdigest()


class BuildCache:
    """An entry appears whole or not at all, and carries a digest of itself. A cache that fails is merely a miss."""

    def __init__(self) -> None:
        megabytes = os.environ.get("EMX_CGEN_CACHE_MB", "")
        capacity = (int(megabytes) if megabytes.isdigit() else _DEFAULT_MEGABYTES) * 2**20
        self._open, self._capacity = partial(_opened, cache_folder() / "builds", capacity), capacity

    def get(self, key: str) -> bytes | None:
        content = self.get_into(key, bytearray)
        return None if content is None else bytes(content)

    def get_into(self, key: str, allocate: Callable[[int], Buffer]) -> Buffer | None:
        """Reads an entry into memory of the caller's, so that a large one is never copied."""
        with suppress(*_FAULTS):
            entry = self._open().get(key, b"", read=True)
            with io.BytesIO(entry) if isinstance(entry, bytes) else entry as file:
                content = allocate(max(file.seek(0, os.SEEK_END) - _DIGEST_BYTES, 0))
                file.seek(0)
                digest = file.read(_DIGEST_BYTES)
                file.readinto(content)
                return content if digest == _digest(key, content) else None
        return None

    def put(self, key: str, content: bytes | memoryview) -> None:
        """An entry that would push out most others is not kept."""
        if len(content) <= self._capacity // 2:
            with suppress(*_FAULTS):
                self._open().set(key, _digest(key, content) + content)

    def provide(self, path: Path, key: str, build: Callable[[], None]) -> None:
        """Makes the file at `path`, from the cache or else with `build`."""
        if (built := self.get(key)) is None:
            build()
            self.put(key, path.read_bytes())
        else:
            path.write_bytes(built)
            path.chmod(0o755)


@cache
def _opened(folder: Path, capacity: int) -> diskcache.Cache:
    return diskcache.Cache(folder, size_limit=capacity, eviction_policy="least-recently-used", cull_limit=2)


def _digest(key: str, content: Any) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()
