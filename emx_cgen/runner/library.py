"""Building a compiled model into a shared library."""

from __future__ import annotations

import dataclasses
import itertools
import subprocess
from functools import cache

from emx_cgen.codegen.program import Program
from emx_cgen.files import write_folder
from emx_cgen.runner.cache import BuildCache, cache_key
from emx_cgen.runner.linking import linked_arguments
from emx_cgen.runner.shim import Shim
from emx_cgen.runner.toolchain import BuildOptions, find_toolchain
from emx_cgen.targets import Target
from emx_cgen.temporary import TemporaryFolder

_LIBRARY = "model.so"
# MinGW keeps the DLLs of its runtime where ctypes does not look. Given last, these link in what the compiler adds.
_STATIC_RUNTIME = ("-static-libgcc", "-Wl,-Bstatic")


def build_library(
    program: Program, shim: Shim, target: Target, options: BuildOptions, flags: tuple[str, ...] = ("-fPIC", "-shared")
) -> bytes:
    toolchain = find_toolchain(target, dataclasses.replace(options.for_measuring(), cflags=(*flags, *options.cflags)))
    sources = shim.sources
    files = {**shim.included, **sources}
    with TemporaryFolder() as folder:
        own = linked_arguments(program, options.link, folder)
        libraries = [*own, *program.link_flags, "-lm", *(_STATIC_RUNTIME if _is_mingw(toolchain.command) else ())]
        texts = (program.without_banner(text) for text in files.values() if isinstance(text, str))
        key = cache_key(itertools.chain(toolchain.command, [toolchain.identity], libraries, texts))

        def build() -> None:
            write_folder(folder, files)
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
