"""Using generated C as a user does: as files, beside a C program of one's own."""

import shutil
import subprocess

import pytest

import emx_cgen

STRICT = ("-pedantic", "-Wall", "-Wextra", "-Werror")
SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
PACKAGES = {"avr-gcc": "gcc-avr avr-libc", "x86_64-w64-mingw32-gcc": "gcc-mingw-w64-x86-64"}
PRELUDE = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define EXPECT(holds) do { if (!(holds)) { fprintf(stderr, "failed: %s\\n", #holds); exit(1); } } while (0)
"""


def write_model(folder, model, **options):
    compilation = emx_cgen.compile(model, **options)
    for name, content in compilation.files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return compilation


def try_build(folder, *arguments, cc="gcc"):
    if not shutil.which(cc):
        pytest.skip(f"{cc} was not found; install it (Debian: apt-get install {PACKAGES.get(cc, cc)})")
    flags = {"tcc": ["-Werror"], "g++": ["-std=c++11", *STRICT]}.get(cc, ["-std=c99", *STRICT])
    return subprocess.run([cc, *flags, *arguments], cwd=folder, capture_output=True, text=True, errors="replace")


def build(folder, *arguments, cc="gcc"):
    result = try_build(folder, *arguments, cc=cc)
    assert result.returncode == 0, result.stderr[:3000]


def run_program(folder, *arguments):
    environment = {"ASAN_OPTIONS": "detect_leaks=0"}
    return subprocess.run(["./a.out", *arguments], cwd=folder, env=environment, capture_output=True, timeout=120)


def run_main(folder, source, *arguments, cc="gcc"):
    """Builds `source`, which may use EXPECT, and requires it to exit with 0."""
    main = folder / ("main.cpp" if cc == "g++" else "main.c")
    main.write_text(f"{PRELUDE}{source}\n")
    build(folder, main.name, *arguments, "-lm", cc=cc)
    result = run_program(folder)
    assert result.returncode == 0, result.stderr.decode()
