"""A compiled model, built into a shared library that runs in this process."""

from __future__ import annotations

import ctypes
import dataclasses
import struct
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from emx_cgen.codegen.program import Program
from emx_cgen.errors import BuildError, StatusError
from emx_cgen.files import write_folder
from emx_cgen.ir.dtypes import Array
from emx_cgen.runner.cache import BuildCache, cache_key
from emx_cgen.runner.linking import linked_arguments
from emx_cgen.runner.statuses import HEADER, LINE, line_tracking, status_error
from emx_cgen.runner.toolchain import BuildOptions, find_toolchain
from emx_cgen.targets import Target

_LIBRARY = "model.so"
_CACHE_LINE = 64

# ctypes converts each argument at a cost, and takes at most 1,024, so the addresses come in one array.
_SOURCE = """\
#define {prefix}_NO_STATIC_WORKSPACE
#define {prefix}_NO_LOAD
#ifdef __GNUC__
#define EMX_PER_THREAD __thread
#else
#define EMX_PER_THREAD
#endif
{tracking}
#include "model.c"

int emx_failed_line(void)
{{
    return {line};
}}

int emx_call(void *const *emx_data, const int *emx_dims, int *emx_extents)
{{
    (void)emx_dims;
    (void)emx_extents;
    return {function}({arguments});
}}
"""


def aligned_zeros(size: int) -> Array:
    """Bytes that start on a cache line. The system provides each page when it is first used."""
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size]


class Library:
    """Each is loaded from a file of its own, so that no two share their weights' address or their seed."""

    def __init__(self, program: Program, target: Target, options: BuildOptions) -> None:
        signature = program.signature
        self._program = program
        self._library = _build(program, target, options)
        self._addresses = struct.Struct(f"{len(signature.memories) + len(signature.parameters)}P")
        self._call = self._library.emx_call
        self._workspace_bytes = self._library[f"{signature.name}_workspace_bytes"]
        self._workspace_bytes.restype = ctypes.c_size_t
        if content := next((file for file in program.files.values() if isinstance(file, bytes)), None):
            self._weights = aligned_zeros(len(content))
            self._weights[:] = np.frombuffer(content, np.uint8)
            bind = self._library[f"{signature.name}_bind"]
            bind.restype, bind.argtypes = ctypes.c_bool, [ctypes.c_void_p, ctypes.c_size_t]
            if not bind(self._weights.ctypes.data, len(content)):
                raise BuildError("the library refused its own weights")

    def workspace_bytes(self, dims: Sequence[int]) -> int:
        return int(self._workspace_bytes(*dims))

    def call(self, addresses: Sequence[int], dims: bytes, extents: ctypes.Array[ctypes.c_int] | None) -> int:
        """The status. `addresses` are those of any state, the workspace and the tensors. It releases the GIL."""
        status: int = self._call(self._addresses.pack(*addresses), dims, extents)
        return status

    def error(self, status: int) -> StatusError:
        """For the status of this thread's last call."""
        return status_error(self._program, status, self._library.emx_failed_line())


def _build(program: Program, target: Target, options: BuildOptions) -> ctypes.CDLL:
    signature = program.signature
    data = [f"emx_data[{n}]" for n in range(len(signature.memories) + len(signature.parameters))]
    arguments = [
        *data[: len(signature.memories)],
        *(f"emx_dims[{n}]" for n in range(len(signature.dims))),
        *data[len(signature.memories) :],
        *(f"&emx_extents[{n}]" for n in range(len(signature.extent_names))),
    ]
    shim = _SOURCE.format(
        prefix=signature.macro_prefix,
        function=signature.function,
        arguments=", ".join(arguments),
        tracking=line_tracking(program, "EMX_PER_THREAD"),
        line=LINE,
    )
    main, *data_files = (text for name, text in program.files.items() if name.endswith(".c"))
    sources = {"library.c": shim, **dict(zip(["model_data.c"], data_files))}
    toolchain = find_toolchain(
        target, dataclasses.replace(options, cflags=("-O3", "-fPIC", "-shared", *options.cflags))
    )
    with tempfile.TemporaryDirectory(prefix="emx-cgen-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        own = linked_arguments(program, options.link, folder)
        libraries = [*own, *program.link_flags, "-lm"]
        key = cache_key([*toolchain.command, toolchain.identity, *libraries, *map(str, (main, *sources.values()))])

        def build() -> None:
            write_folder(folder, {"model.c": main, HEADER: program.header, **sources})
            toolchain.build(folder, list(sources), libraries, _LIBRARY)

        if own:
            build()
        else:
            BuildCache().provide(folder / _LIBRARY, key, build)
        try:
            return ctypes.CDLL(str(folder / _LIBRARY))
        except OSError as error:
            raise BuildError(f"the compiled model cannot be loaded ({error}); is $TMPDIR executable?") from error
