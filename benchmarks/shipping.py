"""What an application waits for, on all-MiniLM-L6-v2: python benchmarks/shipping.py [load] [calls] [link] [package]

load     a cached `emx_cgen.load` beside a new InferenceSession, each in a new process
calls    a tiny model with a writable input, a read-only one, and sizes that never repeat
link     building the int8 form with its 23 MB of weights embedded, with GCC and Clang
package  importing the Python package of the int8 form, and its first use
"""

from __future__ import annotations

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import networks
import numpy as np
import onnx
import onnxruntime

import emx_cgen
from emx_cgen.runner.timing import interleave, time_calls

COMMAND = (sys.executable, "-m", "emx_cgen")


def seconds_of(*steps: str, path: str = "") -> list[float]:
    """The time of each step in a new process, as the median of five."""
    lines = (f"start = time.perf_counter(); {step}; print(time.perf_counter() - start)" for step in steps)
    command = [sys.executable, "-c", "\n".join(["import sys, time", f"path = {path!r}", *lines])]
    runs = [map(float, subprocess.check_output(command).split()) for _ in range(5)]
    return list(map(statistics.median, zip(*runs)))


def load(_: Path) -> None:
    emx_cgen.load(path := networks.minilm_path())
    ours = seconds_of("from emx_cgen import load", "load(path)", path=path)
    theirs = seconds_of("from onnxruntime import InferenceSession", "InferenceSession(path)", path=path)
    print(f"Cached load: {ours[1]:.3f} s, onnxruntime {theirs[1]:.3f} s, ratio {ours[1] / theirs[1]:.2f}")
    print(f"With the imports: {sum(ours):.3f} s, onnxruntime {sum(theirs):.3f} s, ratio {sum(ours) / sum(theirs):.2f}")


def calls(_: Path) -> None:
    graph = "g (float[N] x) => (float[1] y) { y = ReduceMax(x) }"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {graph}')
    sessions = emx_cgen.load(model), onnxruntime.InferenceSession(model.SerializeToString())
    kinds = {
        "writable": [np.ones(300, np.float32)],
        "read-only": [np.frombuffer(bytes(1200), np.float32)],
        "changing sizes": [np.ones(size, np.float32) for size in range(1, 600)],
    }
    for kind, arrays in kinds.items():
        feeds = itertools.cycle({"x": x} for x in arrays)
        runs = [lambda session=session, feeds=feeds: session.run(None, next(feeds)) for session in sessions]
        ours, theirs = interleave({str(n): partial(time_calls, run) for n, run in enumerate(runs)}, 7).values()
        print(f"A call, {kind}: {ours * 1e6:.1f} µs, onnxruntime {theirs * 1e6:.1f} µs")


def link(folder: Path) -> None:
    flags = ["--large-weight-threshold=0", "--input-dim=batch_size=1", "--input-dim=sequence_length=128"]
    subprocess.run([*COMMAND, "compile", networks.minilm_path(True), folder / "m.c", *flags], capture_output=True)
    for cc in ("gcc", "clang"):
        # A child starts with its parent's peak of memory, so a small process starts the compiler.
        script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True)\n"
        script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        start, build = time.perf_counter(), [cc, "-O2", "-fPIC", "-shared", "m.c", "-lm"]
        kilobytes = int(subprocess.check_output([sys.executable, "-S", "-c", script, *build], cwd=folder))
        size = os.path.getsize(folder / "a.out") / 1e6
        print(f"{cc} -O2 makes {size:.0f} MB in {time.perf_counter() - start:.1f} s and {kilobytes / 1e3:.0f} MB")


def package(folder: Path) -> None:
    flags = ["--for=python", "--model-name=minilm"]
    subprocess.run([*COMMAND, "package", networks.minilm_path(True), folder / "p", *flags], capture_output=True)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", folder, folder / "p"], check=True)
    times = seconds_of("sys.path.append(path); import minilm", "import numpy", "minilm.get_inputs()", path=str(folder))
    print("Package: import {:.3f} s, numpy {:.3f} s, first use {:.3f} s".format(*times))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (load, calls, link, package)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
