"""Finding the C compiler for a target, and building with it."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from emx_cgen.errors import BuildError
from emx_cgen.options import Options
from emx_cgen.runner.cache import BuildCache, cache_key
from emx_cgen.runner.machines import CrossCompiler, Machine, find_tool, machine_for, missing_tool
from emx_cgen.targets import Target
from emx_cgen.targets.host import USUAL_COMPILERS, compiler_command, host_cpu_flags, split_command
from emx_cgen.targets.presets import Feature

_INSTALL = "install one (Debian: apt-get install gcc; macOS: xcode-select --install), or name it with $CC or --cc"
_SANITIZERS = ("-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
_TRAPS = ("-g", "-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error")  # needs no library
_PROBE = "#include <math.h>\n#include <string.h>\nint main(void) { return 0; }\n"
_LIBRARY_PACKAGES = {"openjp2": "libopenjp2-7-dev", "z": "zlib1g-dev"}
_CLANGS = (*(f"clang-{version}" for version in range(30, 14, -1)), "clang")
_STRICT = ("-pedantic", "-Wall", "-Wextra", "-Werror")
# Under QEMU 7.2, the gathers that Clang makes of plain loops for Helium, `vldrw q0, [q1, #n]!`, give wrong values.
_NO_GATHERS = ("-mllvm", "-enable-arm-maskedgatscat=false")
_ABI_FLAGS = ("-mcpu=", "-march=", "-mfpu=", "-mfloat-abi=", "-mabi=")
_SETTINGS = ("-O", "-std=", "-ffp-contract=", *_ABI_FLAGS)


@dataclass(frozen=True)
class BuildOptions:
    cc: str | None = None
    sanitize: bool = False
    strict_warnings: bool = False
    cflags: tuple[str, ...] = ()
    timeout: float = 300.0  # seconds for one run of the model
    link: tuple[str, ...] = ()  # the user's own files
    level: str = "-O2"  # unless `cc` or `cflags` has another

    def for_measuring(self) -> BuildOptions:
        return replace(self, level="-O3")


def split_keywords(keywords: Mapping[str, Any]) -> tuple[Options, BuildOptions]:
    """The compiler's options and the build's, for a model that is run from Python."""
    rest = {"target": "native", **keywords}
    for_build = {field.name: rest.pop(field.name) for field in fields(BuildOptions) if field.name in rest}
    if isinstance(flags := for_build.get("cflags", ()), str):
        for_build["cflags"] = tuple(split_command(flags))
    link = for_build.get("link") or ()
    for_build["link"] = tuple(map(os.path.abspath, [link] if isinstance(link, str | os.PathLike) else link))
    return Options.from_keywords(**rest, cc=for_build.get("cc")), BuildOptions(**for_build)


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]  # the compiler and its flags
    identity: str  # changes whenever the same command might build something else
    machine: Machine
    linker: tuple[str, ...] = ()  # another compiler's command, where this one cannot link for the machine

    @property
    def version(self) -> str:
        """The first line of what the compiler says of itself."""
        return self.identity.partition("\n")[0]

    def build(self, folder: Path, sources: Sequence[str], libraries: Sequence[str], output: str) -> None:
        inputs = [*(f"./{source}" for source in sources), *self._board_files(folder)]
        self.invoke(folder, [*self.machine.link_flags, *inputs, *libraries], output)

    def invoke(self, folder: Path, arguments: Sequence[str], output: str) -> None:
        if not self.linker or "-c" in arguments:
            self._run(self.command, folder, arguments, output)
            return
        objects = {source: f"{source}.o" for source in arguments if source.endswith(".c")}
        for source, built in objects.items():
            flags = [flag for flag in arguments if flag.startswith(("-D", "-I", "-f"))]
            self._run(self.command, folder, [*flags, "-c", source], built)
        self._run(self.linker, folder, [objects.get(argument, argument) for argument in arguments], output)

    def _run(self, program: Sequence[str], folder: Path, arguments: Sequence[str], output: str) -> None:
        command = [*program, *arguments, "-o", output]
        environment = {**os.environ, "LC_ALL": "C", "TMPDIR": str(folder.absolute())}  # its messages are read below
        result = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace", check=False
        )
        if result.returncode != 0 or not (folder / output).exists():
            if "probe.c" not in arguments:
                self._raise_known_cause(folder, result.stderr, arguments)
            details = "\n".join(result.stderr.splitlines()[:40])
            raise BuildError(f"the C compiler failed (exit {result.returncode}): {shlex.join(command)}\n{details}")

    def _raise_known_cause(self, folder: Path, messages: str, arguments: Sequence[str]) -> None:
        """A library counts as missing only if an empty program cannot be built with it. All else is a failure."""
        if self.machine.board and re.search(r"region .* overflowed|will not fit in region", messages):
            raise self.machine.too_large("its code and weights")
        if self.machine.cross and not self.linker and not self._finds_headers():
            raise missing_tool(f"the C library for {self.machine.name}", self.machine.cross.library_package)
        wanted = [flag for flag in arguments if flag.startswith("-l") and flag != "-lm"]
        absent = [flag[2:] for flag in wanted if not self._builds_probe(folder, [flag])]
        if absent and self._builds_probe(folder, []):
            packages = " ".join(_LIBRARY_PACKAGES.get(name, f"lib{name}-dev") for name in absent)
            raise missing_tool(f"a library that the model needs ({', '.join(absent)})", packages)

    def _finds_headers(self) -> bool:
        """The user's flags are left out, since one of them may be what is wrong."""
        triple = [flag for flag in self.command if flag.startswith("--target=")]
        command = [
            self.command[0],
            *triple,
            *(self.machine.cross.flags if self.machine.cross else ()),
            "-E",
            "-xc",
            "-",
        ]
        return subprocess.run(command, input=_PROBE.encode(), capture_output=True, check=False).returncode == 0

    def _builds_probe(self, folder: Path, flags: Sequence[str]) -> bool:
        (folder / "probe.c").write_text(_PROBE)
        try:
            self._run(self.command, folder, ["probe.c", *flags], "probe")
        except BuildError:
            return False
        return True

    def _board_files(self, folder: Path) -> list[str]:
        """The machine's linker script and start-up code, which is compiled once for each command."""
        if not self.machine.startup:
            return []
        (folder / "startup.c").write_text(board_file(self.machine.startup))
        key = cache_key(["startup", *self.command, self.identity])
        BuildCache().provide(folder / "startup.o", key, lambda: self.invoke(folder, ["-c", "startup.c"], "startup.o"))
        if not self.machine.linker_script:
            return ["startup.o"]
        (folder / "board.ld").write_text(board_file(self.machine.linker_script))
        return ["-T", "board.ld", "startup.o"]


def find_toolchain(target: Target, options: BuildOptions) -> Toolchain:
    machine = machine_for(target)
    cross = machine.cross
    # $CC is the host's compiler.
    compiler = _cross_compiler(cross) if cross and not options.cc else _host_compiler(options.cc)
    theirs = [*compiler[1:], *options.cflags]
    target_flags = _not_overridden(target.flags, theirs)
    machine_flags = [*target_flags, *(cross.flags if cross else ())]
    linker: tuple[str, ...] = ()
    if cross and "clang version" in _version(compiler):
        if machine.board:  # Clang has neither a C library nor a runtime for a board, so it borrows GCC's
            if any(flag.startswith("-flto") for flag in (*compiler, *options.cflags)):
                raise BuildError("GCC links what Clang builds for a board, and cannot read its -flto", "drop that flag")
            linker = (*_cross_gcc(cross), *machine_flags, *(flag for flag in theirs if flag.startswith(_ABI_FLAGS)))
            linker += (cross.linked_as,) if cross.linked_as else ()
            machine_flags = [*target_flags, "-isystem", _library_headers(linker, cross), "-fshort-enums"]
            machine_flags += _NO_GATHERS if Feature.HELIUM in target.features else ()
        if not any(word.startswith(("-target", "--target")) for word in compiler):
            machine_flags.append(f"--target={cross.prefix.rstrip('-').replace('riscv64', 'riscv32')}")
    level = "-O1" if options.sanitize and options.level == BuildOptions.level else options.level
    flags = ["-std=c99", level, *machine_flags]
    flags += ["-ffp-contract=fast"] if target.vector_bytes or Feature.FPU in target.features else []
    flags = _not_overridden(flags, theirs)
    flags += (_TRAPS if machine.emulator else _SANITIZERS) if options.sanitize else ()
    flags += _STRICT if options.strict_warnings else ()
    startup = [board_file(name) for name in (machine.startup, machine.linker_script) if name]
    # -march=native means something else on each CPU, and machines may share a cache.
    cpu = sorted(host_cpu_flags(options.cc)) if any(flag.endswith("=native") for flag in flags + theirs) else []
    identity = f"{_version(compiler)} {cpu} {target.profile} {machine.link_flags} {startup}"
    identity += _version(linker) if linker else ""
    return Toolchain((*compiler, *flags, *options.cflags), identity, machine, linker)


def _not_overridden(ours: Sequence[str], theirs: Sequence[str]) -> list[str]:
    """Our flags, without those that set what the user's set too. The build that is checked must be theirs."""

    def setting(flag: str) -> str:
        return "-O" if flag.startswith("-O") else flag.partition("=")[0].replace("-mcpu", "-march")

    taken = set(map(setting, theirs))
    return [flag for flag in ours if not (flag.startswith(_SETTINGS) and setting(flag) in taken)]


def _cross_compiler(cross: CrossCompiler) -> tuple[str, ...]:
    """Where there is no GCC, it is the newest Clang that has a linker and a runtime library for the machine."""
    if cross.has_gcc:
        return (find_tool(cross.clang, cross.clang),) if cross.clang else _cross_gcc(cross)
    for clang in filter(None, map(shutil.which, _CLANGS)):
        if _links_for(clang, cross.prefix.rstrip("-")):
            return (os.path.abspath(clang),)
    raise missing_tool(f"a Clang for {cross.prefix.rstrip('-')}", f"{cross.package} {cross.library_package}")


@cache
def _links_for(clang: str, triple: str) -> bool:
    commands = ([clang, f"--target={triple}", flag] for flag in ("-print-libgcc-file-name", "-print-prog-name=wasm-ld"))
    paths = (subprocess.run(command, capture_output=True, text=True).stdout.strip() for command in commands)
    return all(os.path.isfile(path) or shutil.which(path) for path in paths)


def _cross_gcc(cross: CrossCompiler) -> tuple[str, ...]:
    return (find_tool(f"{cross.prefix}gcc", f"{cross.package} {cross.library_package}"),)


@cache
def _library_headers(gcc: tuple[str, ...], cross: CrossCompiler) -> str:
    """The folder in which that GCC finds the C library's headers."""
    command = [*gcc, "-E", "-xc", "-"]
    text = subprocess.run(command, input="#include <math.h>\n", capture_output=True, text=True, errors="replace").stdout
    if not (found := re.search(r'^# 1 "(.*)/math\.h"', text, re.MULTILINE)):
        raise missing_tool(f"the C library of {cross.prefix}gcc", cross.library_package)
    return found[1]


@cache
def board_file(name: str) -> str:
    return (files(__package__) / "boards" / name).read_text(encoding="utf-8")


def _host_compiler(named: str | None) -> tuple[str, ...]:
    text = named or os.environ.get("CC", "")
    try:
        command = compiler_command(text)
    except ValueError as error:
        raise BuildError(f"the C compiler command cannot be parsed: {error}") from error
    for candidate in [command] if command else [[name] for name in USUAL_COMPILERS]:
        if path := shutil.which(candidate[0]):
            return (os.path.abspath(path), *candidate[1:])
    problem = f"the C compiler {command[0]!r} was not found" if command else "no C compiler was found"
    raise BuildError(problem, f"{_INSTALL}")


@cache
def _version(compiler: tuple[str, ...]) -> str:
    return subprocess.run([*compiler, "--version"], capture_output=True, text=True, errors="replace").stdout
