"""What this machine's CPU can do, as its C compiler sees it."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path

USUAL_COMPILERS = ("cc", "gcc", "clang")
_CPU_INFO = Path("/proc/cpuinfo")


def split_command(text: str) -> list[str]:
    """Splits a command as a POSIX shell does. Where paths are Windows's, a backslash escapes nothing."""
    has_windows_paths = os.name == "nt" or re.search(r"(?:^|[\s\"'])[A-Za-z]:\\", text)
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", "" if has_windows_paths else "\\"
    return list(words)


def compiler_command(text: str) -> list[str]:
    return [text] if shutil.which(text) else split_command(text)  # a path may hold blanks


def host_cpu_flags(cc: str | None = None) -> frozenset[str]:
    """Returns an x86 CPU's flags in lower case and without underscores, as "avx512vnni".

    The set is empty if nothing tells. `compile` needs no C compiler, so Linux's own list stands in where none answers.
    """
    named = cc or os.environ.get("CC")
    answers = map(_native_macros, [named, *USUAL_COMPILERS] if named else USUAL_COMPILERS)
    return next(filter(None, answers), None) or _listed_flags("flags")


def host_has_dot_products() -> bool:
    """Whether an AArch64 CPU has dot products, as far as Linux tells."""
    return "asimddp" in _listed_flags("Features")


@cache
def _native_macros(compiler: str) -> frozenset[str]:
    try:
        command = [*compiler_command(compiler), "-march=native", "-dM", "-E", "-xc", "-"]
        result = subprocess.run(command, input="", capture_output=True, text=True, errors="replace", check=True)
    except (OSError, ValueError, subprocess.CalledProcessError):
        return frozenset()
    flags = frozenset(name.lower().replace("_", "") for name in re.findall(r"#define __(\w+)__ 1\b", result.stdout))
    return flags if "sse2" in flags else frozenset()  # tcc takes the flag and knows no features


def _listed_flags(heading: str) -> frozenset[str]:
    try:
        lines = _CPU_INFO.read_text().splitlines()
    except OSError:
        return frozenset()
    return frozenset(next((line.replace("_", "").split() for line in lines if line.startswith(heading)), ()))
