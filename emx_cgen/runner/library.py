"""A compiled model, built into a shared library that runs in this process."""

from __future__ import annotations

import copy
import ctypes
import dataclasses
import itertools
import struct
import subprocess
from collections.abc import Sequence
from functools import cache

import numpy as np

from emx_cgen.codegen.program import Program
from emx_cgen.errors import BuildError, StatusError
from emx_cgen.files import write_folder
from emx_cgen.ir.dtypes import Array
from emx_cgen.runner.cache import BuildCache, cache_key
from emx_cgen.runner.linking import linked_arguments
from emx_cgen.runner.loading import LoadedLibrary
from emx_cgen.runner.statuses import HEADER, LINE, line_tracking, status_error
from emx_cgen.runner.toolchain import BuildOptions, find_toolchain
from emx_cgen.targets import Target
from emx_cgen.temporary import TemporaryFolder

_LIBRARY = "model.so"
_CACHE_LINE = 64
# MinGW keeps the DLLs of its runtime where ctypes does not look. Given last, these link in what the compiler adds.
_STATIC_RUNTIME = ("-static-libgcc", "-Wl,-Bstatic")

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

uint64_t *emx_seed(void)
{{
#ifdef EMX_SEED
    return &EMX_SEED;
#else
    return NULL;
#endif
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
    """A loaded model. Each comes from a file of its own, so that no two share their weights' address or their seed."""

    def __init__(self, program: Program, target: Target, options: BuildOptions) -> None:
        signature = program.signature
        self._program, self._image = program, _build(program, target, options)
        self._addresses = struct.Struct(f"{len(signature.memories) + len(signature.parameters)}P")
        content = next((file for file in program.files.values() if isinstance(file, bytes)), b"")
        self._weights = aligned_zeros(len(content))
        self._weights[:] = np.frombuffer(content, np.uint8)
        self._load()

    def _load(self) -> None:
        name = self._program.signature.name
        self._loaded = LoadedLibrary(self._image, "-fopenmp" in self._program.link_flags)
        library = self._library = self._loaded.functions
        self._call = library.emx_call
        self._workspace_bytes = library[f"{name}_workspace_bytes"]
        self._workspace_bytes.restype = ctypes.c_size_t
        library.emx_seed.restype = ctypes.c_void_p
        self._seed_address = library.emx_seed()
        self.seed = ctypes.c_uint64.from_address(self._seed_address) if self._seed_address else ctypes.c_uint64()
        bind = library[f"{name}_bind"]
        bind.restype, bind.argtypes = ctypes.c_bool, [ctypes.c_void_p, ctypes.c_size_t]
        if not bind(self._weights.ctypes.data, self._weights.size):
            raise BuildError("the library refused its own weights")

    def fork(self) -> Library:
        """Returns a library with the same weights and a seed of its own.

        Code that draws random numbers is loaded anew for that.
        """
        other = copy.copy(self)
        other.seed = ctypes.c_uint64()
        if self._seed_address:
            other._load()
        other.seed.value = self.seed.value
        return other

    def new_state(self) -> Array | None:
        """The state of a new stream. Where that is all zeros, no page is touched before a call needs it."""
        signature = self._program.signature
        if not signature.state:
            return None
        state = aligned_zeros(signature.state.size)
        if signature.state.initial:
            self._library[f"{signature.name}_reset"](ctypes.c_void_p(state.ctypes.data))
        return state

    def workspace_bytes(self, dims: Sequence[int]) -> int:
        return int(self._workspace_bytes(*dims))

    def call(self, addresses: Sequence[int], dims: bytes, extents: ctypes.Array[ctypes.c_int] | None) -> int:
        """The status. `addresses` are those of any state, the workspace and the tensors. It releases the GIL."""
        status: int = self._call(self._addresses.pack(*addresses), dims, extents)
        return status

    def error(self, status: int) -> StatusError:
        """Returns the error for the status of this thread's last call."""
        return status_error(self._program, status, self._library.emx_failed_line())


def _build(program: Program, target: Target, options: BuildOptions) -> bytes:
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
        target, dataclasses.replace(options.for_measuring(), cflags=("-fPIC", "-shared", *options.cflags))
    )
    with TemporaryFolder() as folder:
        own = linked_arguments(program, options.link, folder)
        libraries = [*own, *program.link_flags, "-lm", *(_STATIC_RUNTIME if _is_mingw(toolchain.command) else ())]
        texts = (program.without_banner(str(text)) for text in (main, *sources.values()))
        key = cache_key(itertools.chain(toolchain.command, [toolchain.identity], libraries, texts))

        def build() -> None:
            write_folder(folder, {"model.c": main, HEADER: program.header, **sources})
            toolchain.build(folder, list(sources), libraries, _LIBRARY)

        if own:
            build()
        else:
            BuildCache().provide(folder / _LIBRARY, key, build)
        return (folder / _LIBRARY).read_bytes()


@cache
def _is_mingw(command: tuple[str, ...]) -> bool:
    machine = subprocess.run([*command, "-dumpmachine"], capture_output=True, text=True, errors="replace").stdout
    return machine.strip().endswith(("-mingw32", "-windows-gnu"))
