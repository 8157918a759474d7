"""Finding the C compiler for a target, and how to run what it builds."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from emx_cgen.errors import BuildError
from emx_cgen.targets import Target

_INSTALL = "install one (Debian: apt-get install gcc; macOS: xcode-select --install), or name it with $CC or --cc"
_SANITIZERS = ("-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
_STRICT = ("-pedantic", "-Wall", "-Wextra", "-Werror")


@dataclass(frozen=True)
class BuildOptions:
    cc: str | None = None
    sanitize: bool = False
    strict_warnings: bool = False
    cflags: tuple[str, ...] = ()
    timeout: float = 300.0  # seconds for one run of the model


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]  # the compiler and its flags
    identity: str  # changes whenever the same command might build something else

    def build(self, folder: Path, sources: Sequence[str], libraries: Sequence[str], output: str) -> None:
        command = [*self.command, *(f"./{source}" for source in sources), "-o", output, *libraries]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode != 0 or not (folder / output).exists():
            details = "\n".join(result.stderr.splitlines()[:40])
            raise BuildError(f"the C compiler failed (exit {result.returncode}): {shlex.join(command)}\n{details}")

    def run_command(self, executable: Path) -> list[str]:
        return [str(executable)]


def find_toolchain(target: Target, options: BuildOptions) -> Toolchain:
    compiler = _host_compiler(options.cc)
    flags = ["-std=c99", "-O1" if options.sanitize else "-O2", *target.flags]
    flags += ["-ffp-contract=fast"] if target.vector_bytes else []
    flags += [*(_SANITIZERS if options.sanitize else ()), *(_STRICT if options.strict_warnings else ())]
    return Toolchain((*compiler, *flags, *options.cflags), f"{_version(compiler)} {sorted(target.features)}")


def _host_compiler(named: str | None) -> tuple[str, ...]:
    try:
        command = shlex.split(named or os.environ.get("CC", ""))
    except ValueError as error:
        raise BuildError(f"the C compiler command cannot be parsed: {error}") from error
    for candidate in [command] if command else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(candidate[0]):
            return (os.path.abspath(path), *candidate[1:])
    raise BuildError(
        f"the C compiler {command[0]!r} was not found; {_INSTALL}"
        if command
        else f"no C compiler was found; {_INSTALL}"
    )


@cache
def _version(compiler: tuple[str, ...]) -> str:
    return subprocess.run(
        [*compiler, "--version"], capture_output=True, text=True, errors="replace", check=False
    ).stdout
