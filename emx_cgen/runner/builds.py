"""All that a session needs of a model, kept so that loading it again neither compiles nor imports the compiler."""

from __future__ import annotations

import dataclasses
import hashlib
import importlib.util
import os
import pickle
import stat
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emx_cgen.errors import grouped_warnings
from emx_cgen.options import Options
from emx_cgen.runner.binding import aligned_zeros
from emx_cgen.runner.cache import BuildCache, cache_key
from emx_cgen.runner.ports import Array
from emx_cgen.runner.toolchain import BuildOptions, find_toolchain
from emx_cgen.targets import find_target

if TYPE_CHECKING:
    from emx_cgen.frontend.loading import ModelSource


@dataclass(frozen=True)
class Build:
    image: bytes  # the shared library
    record: dict[str, Any]
    report: bytes  # pickled, since its class needs the compiler
    warnings: list[str]
    is_parallel: bool
    uses_strings: bool
    has_guesses: bool
    model_digest: str | None
    data_digests: dict[str, str | None]  # by the path of each file of external data
    weights: Array


def provide_build(source: ModelSource, options: Options, build_options: BuildOptions) -> Build:
    digest = _model_digest(source)
    key = digest and _key(source, digest, options, build_options)
    if key and (build := _stored(key)):
        return build
    build = _compiled(source, digest, options, build_options)
    # A file may have changed while it was being compiled.
    if key and is_current(build, source) and key == _key(source, str(digest), options, build_options):
        BuildCache().put(f"{key} weights", build.weights.data)
        BuildCache().put(key, pickle.dumps(dataclasses.replace(build, weights=aligned_zeros(0))))
    return build


def is_current(build: Build, source: ModelSource) -> bool:
    """Whether the model's files are still those that the build was made from."""
    return build.model_digest == _model_digest(source) and _has_current_data(build)


def _has_current_data(build: Build) -> bool:
    return all(_file_digest(path) == digest for path, digest in build.data_digests.items())


def _stored(key: str) -> Build | None:
    if not (entry := BuildCache().get(key)) or not _has_current_data(build := pickle.loads(entry)):
        return None
    weights = BuildCache().get_into(f"{key} weights", aligned_zeros)
    return None if weights is None else dataclasses.replace(build, weights=weights)


def _compiled(source: ModelSource, digest: str | None, options: Options, build_options: BuildOptions) -> Build:
    from emx_cgen.compiler import compile_model
    from emx_cgen.frontend.loading import load_model
    from emx_cgen.frontend.tensors import readable_external_files
    from emx_cgen.runner.library import build_library
    from emx_cgen.runner.shim import Shim

    model = load_model(source)
    data_digests = {str(path): _file_digest(path) for path in readable_external_files(model)}
    compilation = compile_model(model, options)
    program, report, shim = compilation.program, compilation.report, Shim(compilation.program, compilation.guesses)
    weights = aligned_zeros(len(shim.weights))
    weights.data[:] = shim.weights
    return Build(
        build_library(program, shim, compilation.target, build_options),
        shim.record,
        pickle.dumps(report),
        list(map(str, grouped_warnings(report.warnings))),
        "-fopenmp" in program.link_flags,
        program.uses_strings,
        bool(compilation.guesses),
        digest,
        data_digests,
        weights,
    )


def _key(source: ModelSource, digest: str, options: Options, build_options: BuildOptions) -> str | None:
    """Covers all that decides a build, but for external data. It is None where the compiler must run."""
    if build_options.link or options.print_ir or os.environ.get("EMX_CGEN_VERIFY_IR"):
        return None
    target = find_target(options.target, options.profile, options.cc)
    toolchain = find_toolchain(target, build_options)
    path = os.path.abspath(source) if isinstance(source, str | os.PathLike) else ""
    texts = [value for value in (*options.initial_states, *options.input_values) if isinstance(value, str)]
    files = [_file_digest(text[at + 1 :]) for text in texts for at, letter in enumerate(text) if letter == "="]
    parts = (
        digest,
        path,
        files,
        options,
        build_options,
        sorted(target.features),
        toolchain.command,
        toolchain.identity,
    )
    return cache_key(["session", _installation(), *map(repr, parts)])


@cache
def _installation() -> str:
    """Changes with each file of this package, and with each installation of a package that the compiler rests on."""
    specs = map(importlib.util.find_spec, ("onnx", "numpy", "ml_dtypes"))
    paths = [spec.origin for spec in specs if spec and spec.origin]
    for folder, folders, names in os.walk(Path(__file__).parents[1]):
        folders[:] = sorted(set(folders) - {"__pycache__", "harness"})
        paths += [os.path.join(folder, name) for name in sorted(names)]
    return repr([(path, (found := os.stat(path)).st_size, found.st_mtime_ns) for path in paths])


def _model_digest(source: ModelSource) -> str | None:
    """It is None for what cannot be read twice, or at all. The compiler says why."""
    if isinstance(source, str | os.PathLike):
        return _file_digest(source)
    try:
        return hashlib.sha256(source if isinstance(source, bytes) else source.SerializeToString()).hexdigest()
    except Exception:  # a model past 2 GiB fails in a way that depends on the build of protobuf
        return None


def _file_digest(path: str | os.PathLike[str]) -> str | None:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return None
