"""What runs a target's code here: the host itself, qemu-user, or an emulated board."""

from __future__ import annotations

import math
import os
import platform
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from emx_cgen.errors import MissingDependencyError, UnsupportedError
from emx_cgen.targets import Feature, Target
from emx_cgen.targets.host import host_cpu_flags, host_has_dot_products

if TYPE_CHECKING:  # a cached `load` does without the compiler
    from emx_cgen.codegen.program import Program

_EMULATED_MACS_PER_SECOND = 20_000_000  # about what QEMU manages where it computes floats in software
_MIB = 2**20
_HEADLESS = ("-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none")
_SEMIHOSTING = ("-semihosting-config", "enable=on,target=native")
_X86_64_V3_FLAGS = {"avx2", "fma", "bmi2", "f16c"}
_X86_FLAGS = {  # what a CPU needs in order to run each target's code
    "x86-64": set(),
    "x86-64-v3": _X86_64_V3_FLAGS,
    "x86-64-v4": _X86_64_V3_FLAGS | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
}
# The optimising compiler serves from the first call on. Node 20 can crash in fast calls of WASI once memory has grown.
_NODE = ("node", "--no-warnings", "--no-liftoff", "--no-turbo-fast-api-calls")
_WASM_STACK = "-Wl,--stack-first,-z,stack-size=1048576"  # an overflow then traps


def missing_tool(what: str, packages: str) -> MissingDependencyError:
    return MissingDependencyError(f"{what} was not found", f"install it (Debian: apt-get install {packages})")


def find_tool(name: str, packages: str) -> str:
    if not (path := shutil.which(name)):
        raise missing_tool(name, packages)
    return os.path.abspath(path)


@dataclass(frozen=True)
class CrossCompiler:
    prefix: str
    package: str  # Debian's, as is the next
    library_package: str
    flags: tuple[str, ...] = ()
    clang: str = ""  # a compiler and its package, where this GCC can only link
    linked_as: str = ""  # then the -march of the libraries that it links
    has_gcc: bool = True  # otherwise Clang alone builds and links for it


@dataclass(frozen=True)
class Emulator:
    command: tuple[str, ...]
    package: str
    is_full_speed: bool = False  # it compiles the code for the host, so that its time means something
    lacks: str = ""  # what it cannot run of the target's instructions


@dataclass(frozen=True)
class Board:
    name: str
    memory_bytes: int  # for code, weights and data together
    counters: int = 0  # the address of an MPS board's FPGA registers
    clock_hertz: int = 0


@dataclass(frozen=True)
class Machine:
    name: str
    cross: CrossCompiler | None = None
    emulator: Emulator | None = None
    board: Board | None = None
    link_flags: tuple[str, ...] = ()
    startup: str = ""  # a file in boards/, as is the next
    linker_script: str = ""

    def run_command(self, executable: Path, emulator_flags: Sequence[str] = ()) -> list[str]:
        if not self.emulator:
            return [str(executable)]
        program, *flags = self.emulator.command
        image = [*_HEADLESS, *_SEMIHOSTING, "-kernel"] if self.board else []
        return [find_tool(program, self.emulator.package), *flags, *emulator_flags, *image, str(executable)]

    def require_room(self, program: Program, seconds: float = math.inf) -> None:
        """Refuses what is certain not to link or run, before any time goes into building it."""
        if self.emulator and (libraries := " ".join(flag for flag in program.link_flags if flag.startswith("-l"))):
            raise UnsupportedError(
                f"the model needs host libraries ({libraries}), which {self.name} lacks", "run it on the host"
            )
        weights = program.weights.embedded_bytes + program.weights.file_bytes
        if self.board and weights + (program.workspace_bytes or 0) > self.board.memory_bytes:
            raise self.too_large("its weights and workspace")
        macs = sum(step.macs for step in program.plan.steps if isinstance(step.macs, int))
        if self.emulator and not self.emulator.is_full_speed and macs > seconds * _EMULATED_MACS_PER_SECOND:
            raise UnsupportedError(
                f"the model does not fit the time limit on the emulated {self.name}: it has {macs:,} "
                "multiply-accumulates",
                "give the backend a longer timeout",
            )
        self.require_emulator()

    def require_emulator(self) -> None:
        if self.emulator and (lacking := self.emulator.lacks):
            cause = f"this CPU cannot run it, and {self.emulator.command[0]} has no {lacking}"
            raise MissingDependencyError(f"the code is for {self.name}, but {cause}", "use a machine that has")
        if self.emulator:
            find_tool(self.emulator.command[0], self.emulator.package)

    def too_large(self, what: str) -> UnsupportedError:
        assert self.board
        room = f"the {self.board.memory_bytes // _MIB} MiB of {self.board.name}"
        cause = f"the model does not fit the emulated {self.name} board: {what} exceed {room}"
        return UnsupportedError(cause, "run it on the host")


def _cortex_m(name: str, board: Board, origin: int, boot: int = 0) -> Machine:
    layout = {"boot": boot, "origin": origin, "length": board.memory_bytes}
    symbols = "-Wl" + "".join(f",--defsym=board_{name}={value:#x}" for name, value in layout.items())
    return Machine(
        name,
        CrossCompiler("arm-none-eabi-", "gcc-arm-none-eabi", "libnewlib-arm-none-eabi"),
        Emulator(("qemu-system-arm", "-M", board.name), "qemu-system-arm"),
        board,
        ("--specs=rdimon.specs", "-nostartfiles", symbols),
        "cortex_m.c",
        "cortex_m.ld",
    )


def _mps2(name: str, image: str, origin: int = 0x21000000) -> Machine:
    return _cortex_m(name, Board(f"mps2-{image}", 16 * _MIB, 0x40028000, 25_000_000), origin)


def _mps3(name: str) -> Machine:
    return _cortex_m(name, Board("mps3-an547", 256 * _MIB, 0x49302000, 32_000_000), 0x60000000)


def _riscv(name: str) -> Machine:
    symbols = "__flash=0x80000000 __flash_size=32M __ram=0x82000000 __ram_size=96M __stack_size=1M"
    layout = "-Wl" + "".join(f",--defsym={symbol}" for symbol in symbols.split())
    packages = "gcc-riscv64-unknown-elf", "picolibc-riscv64-unknown-elf"
    return Machine(
        name,
        CrossCompiler("riscv64-unknown-elf-", *packages, ("--specs=picolibc.specs",)),
        Emulator(("qemu-system-riscv32", "-M", "virt", "-m", "128M", "-bios", "none"), "qemu-system-misc"),
        Board("virt", 128 * _MIB),
        ("--oslib=semihost", "--crt0=semihost", layout),
    )


def _riscv_vectors(name: str) -> Machine:
    plain = _riscv(name)
    assert plain.cross and plain.emulator
    cross = replace(plain.cross, clang="clang-19", linked_as="-march=rv32imafc")
    emulator = replace(plain.emulator, command=(*plain.emulator.command, "-cpu", "rv32,Zve32f=true,vlen=128,elen=32"))
    return replace(plain, cross=cross, emulator=emulator, startup="riscv_vectors.c")


def _linux(name: str, cpu: str, debian_name: str, *emulator: str) -> Machine:
    packages = f"gcc-{cpu.replace('_', '-')}-linux-gnu", f"libc6-dev-{debian_name}-cross"
    return Machine(
        name, CrossCompiler(f"{cpu}-linux-gnu-", *packages), Emulator(emulator, "qemu-user"), link_flags=("-static",)
    )


_X86 = _linux("x86-64", "x86_64", "amd64", "qemu-x86_64", "-cpu", "max")
_WASM = Machine(
    "wasm32",
    CrossCompiler("wasm32-wasi-", "clang-19 lld-19", "wasi-libc libclang-rt-19-dev-wasm32", has_gcc=False),
    Emulator((*_NODE, str(Path(__file__).parent / "boards" / "wasi.js")), "nodejs", is_full_speed=True),
    link_flags=(_WASM_STACK,),
)
_FOREIGN = {
    machine.name: machine
    for machine in (
        _X86,
        replace(_X86, name="x86-64-v3"),
        replace(_X86, name="x86-64-v4", emulator=Emulator(("qemu-x86_64",), "qemu-user", lacks="AVX-512")),
        _WASM,
        _linux("aarch64", "aarch64", "arm64", "qemu-aarch64"),
        _linux("aarch64-dotprod", "aarch64", "arm64", "qemu-aarch64", "-cpu", "cortex-a76"),
        replace(_linux("powerpc", "powerpc", "powerpc", "qemu-ppc"), startup="powerpc.c"),
        _mps2("cortex-m0", "an385"),  # QEMU's one Cortex-M0 board has 16 KiB, so a Cortex-M3 runs its code
        _mps2("cortex-m3", "an385"),
        _mps2("cortex-m4", "an386"),
        _mps2("cortex-m7", "an500", 0x60000000),
        _mps2("cortex-m7-dp", "an500", 0x60000000),
        _cortex_m("cortex-m33", Board("mps2-an505", 16 * _MIB, 0x50302000, 20_000_000), 0x80000000, 0x10000000),
        _mps3("cortex-m55"),
        _mps3("cortex-m85"),  # QEMU 7.2 has no Cortex-M85, so a Cortex-M55 runs its code
        _riscv("rv32imac"),
        _riscv("rv32imafc"),
        _riscv_vectors("rv32-zve32f"),
    )
}


def machine_for(target: Target) -> Machine:
    host, foreign = platform.machine().lower(), _FOREIGN.get(target.name)
    if foreign is None:
        return Machine(target.name)
    if Feature.NEON in target.features and host in ("aarch64", "arm64"):
        is_able = Feature.DOTPROD not in target.features or host_has_dot_products()
        return Machine(target.name) if is_able else replace(foreign, cross=None)
    if target.name in _X86_FLAGS and host in ("x86_64", "amd64"):
        flags = host_cpu_flags()  # empty where the system does not tell
        return Machine(target.name) if not flags or flags >= _X86_FLAGS[target.name] else replace(foreign, cross=None)
    return foreign
