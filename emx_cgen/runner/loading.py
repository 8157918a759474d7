"""Loading a shared library into this process and out again, and keeping its OpenMP runtime usable after a fork."""

from __future__ import annotations

import _ctypes
import ctypes
import os
import sys
import weakref

from emx_cgen.errors import BuildError
from emx_cgen.temporary import TemporaryFolder

_OMP_PAUSE_SOFT = 1
_openmp_runtimes: dict[bytes, ctypes.CDLL] = {}  # by path


class LoadedLibrary:
    """The code is unloaded with this object, so whoever calls `functions` must hold on to it."""

    def __init__(self, image: bytes, is_parallel: bool) -> None:
        folder = TemporaryFolder()
        path = folder.path / "model.so"
        path.write_bytes(image)
        try:
            self.functions = ctypes.CDLL(str(path))
        except OSError as error:
            raise BuildError(f"the compiled model cannot be loaded ({error})", "is $TMPDIR executable?") from error
        handle = self.functions._handle
        if sys.platform == "win32":
            if is_parallel:  # it holds its own OpenMP runtime, whose idle threads are still in that code
                return
            unloading = weakref.finalize(self, _free_library, handle, folder)
        else:
            if is_parallel:
                _keep_openmp_runtime(self.functions)
            unloading = weakref.finalize(self, _ctypes.dlclose, handle)
        unloading.atexit = False  # a daemon thread may still be in a call


class _SymbolInfo(ctypes.Structure):
    """The Dl_info that dladdr fills."""

    _fields_ = (("path", ctypes.c_char_p), ("others", ctypes.c_void_p * 3))


def _keep_openmp_runtime(library: ctypes.CDLL) -> None:
    """Keeps the OpenMP runtime loaded. Its idle threads would crash if it went with the last model that uses it."""
    info, function = _SymbolInfo(), getattr(library, "omp_get_max_threads", None)
    if function is not None and ctypes.CDLL(None).dladdr(function, ctypes.byref(info)):
        _openmp_runtimes[info.path] = ctypes.CDLL(os.fsdecode(info.path))


def _end_thread_pools() -> None:
    """A child would wait for ever for the pool of the thread that forked it. The next parallel loop starts another."""
    for runtime in list(_openmp_runtimes.values()):
        if hasattr(runtime, "omp_pause_resource_all"):
            runtime.omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _avoid_thread_pools() -> None:
    """Before OpenMP 5 nothing ends a pool, so the child computes on one thread."""
    for runtime in _openmp_runtimes.values():
        if not hasattr(runtime, "omp_pause_resource_all"):
            runtime.omp_set_num_threads(1)


if sys.platform == "win32":

    def _free_library(handle: int, folder: TemporaryFolder) -> None:
        """Windows cannot remove a library's file while it is loaded, so the folder lasts until now."""
        _ctypes.FreeLibrary(handle)

else:
    os.register_at_fork(before=_end_thread_pools, after_in_child=_avoid_thread_pools)
