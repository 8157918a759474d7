"""The `--target` presets."""

from __future__ import annotations

import platform
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from emx_cgen.errors import OptionError


@dataclass(frozen=True)
class Target:
    name: str
    features: frozenset[str] = frozenset()  # kernels name the ones they need
    vector_bytes: int = 0  # width of GNU vectors; 0 keeps the code ISO C99
    registers: int = 16  # vector registers, or float registers where there are no vectors
    alignment: int = 16  # of every buffer and weight
    bare_metal: bool = False
    big_endian: bool = False
    flags: tuple[str, ...] = ()  # what the C compiler needs to build for it


GENERIC = Target("generic")
X86_64_V3 = Target("x86-64-v3", frozenset({"vector", "avx2"}), 32, 16, 64, flags=("-march=x86-64-v3",))
AARCH64 = Target("aarch64", frozenset({"vector", "neon"}), 16, 32, 64)

_PRESETS = {target.name: target for target in (GENERIC, X86_64_V3, AARCH64)}
TARGET_NAMES = ("native", *_PRESETS)


def find_target(name: str) -> Target:
    if name == "native":
        return _native()
    if name not in _PRESETS:
        raise OptionError(f"unknown target {name!r}; choose from {', '.join(TARGET_NAMES)}")
    return _PRESETS[name]


@cache
def _native() -> Target:
    machine = platform.machine().lower()
    if machine in ("aarch64", "arm64"):
        return replace(AARCH64, name="native")
    if machine not in ("x86_64", "amd64"):
        return replace(GENERIC, name="native")
    cpu = _cpu_flags()
    target = replace(X86_64_V3, name="native", flags=("-march=native",))
    if {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= cpu:
        features = target.features | {"avx512"} | ({"vnni"} if "avx512_vnni" in cpu else set())
        return replace(target, features=features, vector_bytes=64, registers=32)
    if {"avx2", "fma"} <= cpu:
        return target
    return replace(target, features=frozenset({"vector"}), vector_bytes=16)


def _cpu_flags() -> set[str]:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return set()
    return next((set(line.split()) for line in lines if line.startswith("flags")), set())
