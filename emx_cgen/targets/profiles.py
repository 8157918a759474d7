"""TOSA profiles: which element types and features the generated code may use."""

from __future__ import annotations

import re
from dataclasses import dataclass

from emx_cgen.errors import OptionError

INT, FP = "INT", "FP"
LEVEL_8K = "8k"
_SHARED, _SHARED_SINCE_1_1 = ("var", "cf", "dynamic"), ("shape", "int64")
_FIRST = {
    INT: ("int16", "int4", "doubleround", "inexactround", *_SHARED, "u55"),
    FP: ("bf16", "fp8e4m3", "fp8e5m2", "fft", *_SHARED),
}
_SHORT_NAMES = {"variable": "var", "controlflow": "cf"}  # the specification's names, and ExecuTorch's
EXTENSIONS = {
    (1, 0): _FIRST,
    (1, 1): {
        INT: (*_FIRST[INT], *_SHARED_SINCE_1_1),
        FP: (*_FIRST[FP], *_SHARED_SINCE_1_1, "random", "mxfp", "mxfp-conv", "blockscale_ue5m3"),
    },
}
_FORM = "TOSA-<major>.<minor>[.<patch>]+<PROFILE>[+<PROFILE>][+8k][+<extension>...], such as TOSA-1.0+INT"
_VERSION = re.compile(r"TOSA-(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Profile:
    """Two are equal if they mean the same, however they were spelt. `str` gives the canonical spelling."""

    version: tuple[int, int]
    profiles: frozenset[str]
    extensions: frozenset[str] = frozenset()
    is_8k: bool = False
    patch: int = 0

    def __str__(self) -> str:
        version = ".".join(map(str, (*self.version, self.patch) if self.patch else self.version))
        profiles = [name for name in (INT, FP) if name in self.profiles]
        return "+".join([f"TOSA-{version}", *profiles, *[LEVEL_8K] * self.is_8k, *sorted(self.extensions)])

    def has(self, name: str) -> bool:
        """Whether a profile or an extension is part of it."""
        return name in self.profiles or name in self.extensions

    def way_to(self, name: str) -> str:
        """What must be added to this for it to have a profile or an extension."""
        if name in (INT, FP):
            return f"+{name}"
        version = next(version for version in sorted(EXTENSIONS) if version >= self.version and _owners(version, name))
        owners = _owners(version, name)
        addition = f"+{name}" if self.profiles.intersection(owners) else f"+{owners[0]}+{name}"
        return addition if version == self.version else "TOSA-{}.{} with {}".format(*version, addition)


def _owners(version: tuple[int, int], extension: str) -> list[str]:
    return [profile for profile, extensions in EXTENSIONS[version].items() if extension in extensions]


def parse_profile(text: str) -> Profile:
    def refusal(cause: str) -> OptionError:
        return OptionError(f"the profile {text!r} {cause}")

    head, *parts = str(text).strip().split("+")
    if not (match := _VERSION.fullmatch(head)) or "" in parts:
        raise refusal(f"is not of the form {_FORM}")
    version = int(match[1]), int(match[2])
    if version not in EXTENSIONS:
        raise refusal(f"has the unknown version {version[0]}.{version[1]}; choose 1.0 or 1.1")
    names = {part.upper() if part.upper() in (INT, FP) else part.lower() for part in parts}
    names = {_SHORT_NAMES.get(name, name) for name in names}
    profiles, extensions = frozenset(names & {INT, FP}), frozenset(names - {INT, FP, LEVEL_8K})
    bare = Profile(version, profiles)
    for name in sorted(extensions):
        if not _owners(max(EXTENSIONS), name):
            known = sorted({*EXTENSIONS[version][INT], *EXTENSIONS[version][FP]})
            raise refusal(f"has the unknown part {name!r}; choose from INT, FP, 8k, {', '.join(known)}")
        if profiles and not profiles.intersection(_owners(version, name)):
            raise refusal(f"cannot have the extension {name}, which takes {bare.way_to(name)}")
    if not profiles:
        raise refusal("names no profile; add +INT, +FP or both")
    return Profile(version, profiles, extensions, LEVEL_8K in names, int(match[3] or 0))
