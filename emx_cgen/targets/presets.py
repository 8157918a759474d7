"""The `--target` presets."""

from __future__ import annotations

import platform
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

from emx_cgen.errors import OptionError
from emx_cgen.targets.cores import Caches, Core
from emx_cgen.targets.host import host_cpu_flags, host_has_dot_products
from emx_cgen.targets.profiles import Profile, parse_profile


class Feature(StrEnum):
    """What a kernel may ask of a target. A member equals its name in lower case."""

    VECTOR = auto()  # GNU vector extensions
    AVX2 = auto()
    AVX512 = auto()
    VNNI = auto()
    NEON = auto()
    DOTPROD = auto()  # Armv8.2's dot products of bytes
    SIMD128 = auto()  # WebAssembly's vectors
    MCU = auto()  # selects the kernels that spare RAM and flash
    FPU = auto()
    THUMB1 = auto()
    DSP = auto()
    HELIUM = auto()
    RISCV = auto()
    RVV = auto()  # RISC-V's vectors of any length, with elements of up to 32 bits


@dataclass(frozen=True)
class Target:
    name: str
    features: frozenset[Feature] = frozenset()  # kernels name the ones they need
    vector_bytes: int = 0  # width of GNU vectors; 0 keeps the code ISO C99
    registers: int = 16  # vector registers, or float registers where there are no vectors
    alignment: int = 16  # every buffer and weight starts at a multiple of this
    bare_metal: bool = False
    big_endian: bool = False
    has_doubles: bool = True  # float64 in hardware
    flags: tuple[str, ...] = ()  # what the C compiler needs to build for it
    is_guessed: bool = False  # it is `native`, but no C compiler tells what the CPU has
    profile: Profile | None = None
    caches: Caches = field(default_factory=Caches)
    core: Core = field(default_factory=Core)
    # The instruction sets among which the C chooses as it runs, least first. Weights are packed for the target itself.
    levels: tuple[Target, ...] = ()

    @property
    def lanes(self) -> int:
        """The number of 32-bit lanes in one vector."""
        return self.vector_bytes // 4

    def admits(self, *profiles: str) -> bool:
        """Whether code that serves any of these TOSA profiles may be used."""
        return self.profile is None or any(map(self.profile.has, profiles))


GENERIC = Target("generic")
X86_64_V3 = Target("x86-64-v3", frozenset({Feature.VECTOR, Feature.AVX2}), 32, 16, 64, flags=("-march=x86-64-v3",))
X86_64_V4 = Target("x86-64-v4", X86_64_V3.features | {Feature.AVX512}, 64, 32, 64, flags=("-march=x86-64-v4",))
_X86_LEVELS = (
    Target("sse2", frozenset({Feature.VECTOR}), 16, 15, 64),  # without FMA, one register holds each product
    replace(X86_64_V3, name="avx2"),
    replace(X86_64_V4, name="avx512", features=X86_64_V4.features | {Feature.VNNI}),
)
X86_64 = replace(X86_64_V3, name="x86-64", features=X86_64_V3.features | {Feature.VNNI}, flags=(), levels=_X86_LEVELS)
# An engine on x86-64 has 15 registers. It loads all operands of a step before it uses any, and has no FMA.
_WASM_FLAGS = ("-msimd128", "-mbulk-memory", "-mnontrapping-fptoint")
WASM32 = Target("wasm32", frozenset({Feature.VECTOR, Feature.SIMD128}), 16, 12, 16, flags=_WASM_FLAGS)
AARCH64 = Target("aarch64", frozenset({Feature.VECTOR, Feature.NEON}), 16, 32, 64)
AARCH64_DOTPROD = replace(
    AARCH64, name="aarch64-dotprod", features=AARCH64.features | {Feature.DOTPROD}, flags=("-march=armv8.2-a+dotprod",)
)


def _microcontroller(name: str, features: str, flags: str, has_doubles: bool = False) -> Target:
    """Every FPU here has 32 single-precision registers."""
    has = frozenset({Feature.MCU, *map(Feature, features.split())})
    target = Target(name, has, registers=32 if Feature.FPU in has else 8, alignment=8, bare_metal=True)
    return replace(target, has_doubles=has_doubles, flags=(*flags.split(),))


_HARD_FLOAT = "-mthumb -mfloat-abi=hard"
_ARMV8_1_M = "armv8.1-m.main+mve.fp+fp.dp"
_PRESETS = {
    target.name: target
    for target in (
        GENERIC,
        X86_64,
        X86_64_V3,
        X86_64_V4,
        AARCH64,
        AARCH64_DOTPROD,
        WASM32,
        _microcontroller("cortex-m0", "thumb1", "-mcpu=cortex-m0 -mthumb -mfloat-abi=soft"),
        _microcontroller("cortex-m3", "", "-mcpu=cortex-m3 -mthumb -mfloat-abi=soft"),
        _microcontroller("cortex-m4", "dsp fpu", f"-mcpu=cortex-m4 -mfpu=fpv4-sp-d16 {_HARD_FLOAT}"),
        _microcontroller("cortex-m7", "dsp fpu", f"-mcpu=cortex-m7 -mfpu=fpv5-sp-d16 {_HARD_FLOAT}"),
        _microcontroller("cortex-m7-dp", "dsp fpu", f"-mcpu=cortex-m7 -mfpu=fpv5-d16 {_HARD_FLOAT}", has_doubles=True),
        _microcontroller("cortex-m33", "dsp fpu", f"-mcpu=cortex-m33 -mfpu=fpv5-sp-d16 {_HARD_FLOAT}"),
        _microcontroller("cortex-m55", "dsp fpu helium", f"-mcpu=cortex-m55 {_HARD_FLOAT}", has_doubles=True),
        # GCC 12 does not know the Cortex-M85 by name.
        _microcontroller("cortex-m85", "dsp fpu helium", f"-march={_ARMV8_1_M} {_HARD_FLOAT}", has_doubles=True),
        _microcontroller("rv32imac", "riscv", "-march=rv32imac -mabi=ilp32"),
        _microcontroller("rv32imafc", "riscv fpu", "-march=rv32imafc -mabi=ilp32f"),
        # It promises no length of vectors. Given one, Clang 19 vectorises plain loops, and crashes on some.
        _microcontroller("rv32-zve32f", "riscv fpu rvv", "-march=rv32imafc_zve32f -mabi=ilp32f"),
        Target("powerpc", registers=32, big_endian=True),
    )
}
TARGET_NAMES = ("native", *_PRESETS)


def find_target(name: str, profile: str | None = None, cc: str | None = None) -> Target:
    """`cc` is the C compiler that is asked what `native` is."""
    if name not in TARGET_NAMES:
        raise OptionError(f"unknown target {name!r}", f"choose from {', '.join(TARGET_NAMES)}")
    target = _native(cc) if name == "native" else _PRESETS[name]
    return target if profile is None else replace(target, profile=parse_profile(profile))


def _native(cc: str | None) -> Target:
    machine = platform.machine().lower()
    if machine in ("aarch64", "arm64"):
        return replace(AARCH64_DOTPROD if host_has_dot_products() else AARCH64, name="native")
    if machine not in ("x86_64", "amd64"):
        return replace(GENERIC, name="native")
    cpu = host_cpu_flags(cc)
    target = replace(X86_64_V3, name="native", flags=("-march=native",))
    if {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= cpu:
        features = target.features | {Feature.AVX512} | ({Feature.VNNI} if "avx512vnni" in cpu else set())
        return replace(target, features=features, vector_bytes=64, registers=32)
    if {"avx2", "fma"} <= cpu:
        return target
    return replace(target, features=frozenset({Feature.VECTOR}), vector_bytes=16, is_guessed=not cpu)
