"""The official cases of the installed onnx, which takes seconds to generate them, behind a cache.

The cache is one zip archive. It is replaced whole and every member has a checksum, so concurrent writers
and kills are harmless, and whatever is corrupt is generated again.
"""

import functools
import hashlib
import io
import json
import os
import platform
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
import onnx

from emx_cgen.files import cache_folder, write_files
from emx_cgen.harness.cases import SUITE_TOLERANCE, Case, DataSet, case_files, load_case_folder, read_data_set
from emx_cgen.harness.describe import qualified_name
from emx_cgen.harness.entries import OFFICIAL_SUITES, suite_group
from emx_cgen.protos import fed_inputs

_LAYOUT = 1  # raise it when the archive's content changes
_ARCHIVES_KEPT = 4
_T = TypeVar("_T")
LoadedCase = tuple[onnx.ModelProto, list[DataSet]]
Generated = tuple[Case, onnx.ModelProto, list[DataSet]]


class CaseArchive:
    """The cases that `generate` yields, kept at `path`."""

    def __init__(self, path: Path, generate: Callable[[], Iterator[Generated]]) -> None:
        self._path = path
        self._generate = generate
        self._archive: zipfile.ZipFile | None = None

    def cases(self) -> list[Case]:
        rows = self._read(lambda archive: json.loads(archive.read("index.json")))
        return [Case(name, group, replace(SUITE_TOLERANCE, rtol=rtol, atol=atol)) for name, group, rtol, atol in rows]

    def load(self, name: str) -> LoadedCase:
        return self._read(lambda archive: _unpack(zipfile.ZipFile(io.BytesIO(archive.read(name))), name))

    def _read(self, extract: Callable[[zipfile.ZipFile], _T]) -> _T:
        with suppress(Exception):  # a missing file, or any of the many faces of a damaged one
            self._archive = self._archive or zipfile.ZipFile(io.BytesIO(self._path.read_bytes()))
            return extract(self._archive)
        data = _pack(self._generate())
        with suppress(OSError):  # a cache that cannot be written only costs time
            write_files({self._path: data})
            _prune(self._path.parent)
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        return extract(self._archive)


def official_cases() -> list[Case]:
    """Every node, simple and real case, sorted by suite and name."""
    return _official_archive().cases()


def load_case(case: Case) -> LoadedCase:
    """The model and the data sets of any case, official or not."""
    return _official_archive().load(case.name) if case.folder is None else load_case_folder(case.folder)


@functools.cache
def _official_archive() -> CaseArchive:
    # numpy computes the expected values, so all that steers its arithmetic belongs in the key.
    recipe = (
        _LAYOUT,
        np.__version__,
        ml_dtypes.__version__,
        platform.machine(),
        np.show_config(mode="dicts").get("SIMD Extensions"),
        [os.environ.get(name) for name in ("NPY_DISABLE_CPU_FEATURES", "NPY_ENABLE_CPU_FEATURES", "OPENBLAS_CORETYPE")],
    )
    key = hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
    return CaseArchive(cache_folder() / "cases" / f"onnx-{onnx.__version__}-{key}.zip", _generate_official)


def _zip(members: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def _pack(generated: Iterator[Generated]) -> bytes:
    # An archive for each case keeps the outer directory short, and so quick to open.
    members, index = {}, []
    for case, model, data_sets in generated:
        members[case.name] = _zip(case_files(model, data_sets))
        index.append((case.name, case.group, case.tolerance.rtol, case.tolerance.atol))
    return _zip({**members, "index.json": json.dumps(index).encode()})


def _unpack(archive: zipfile.ZipFile, name: str) -> LoadedCase:
    model = onnx.load_model_from_string(archive.read("model.onnx"))

    def read_folder(folder: zipfile.Path) -> DataSet:
        names = [file.name for file in folder.iterdir()]
        return read_data_set(model, names, lambda file: (folder / file).read_bytes(), name)

    return model, [read_folder(folder) for folder in zipfile.Path(archive).iterdir() if folder.is_dir()]


def _prune(folder: Path) -> None:
    archives = sorted(folder.glob("onnx-*.zip"), key=lambda path: path.stat().st_mtime)
    abandoned = [path for path in folder.glob(".*.tmp") if path.stat().st_mtime < time.time() - 3600]
    for path in archives[:-_ARCHIVES_KEPT] + abandoned:
        path.unlink(missing_ok=True)


def _generate_official() -> Iterator[Generated]:
    from onnx.backend.test.loader import load_model_tests  # slow to import, and needed on a miss only

    for suite in OFFICIAL_SUITES:
        with warnings.catch_warnings(action="ignore"):  # the generators overflow and divide by zero on purpose
            tests = sorted(load_model_tests(kind=suite), key=lambda test: test.name)
        operators: dict[str, str] = {}
        for test in tests:
            model, data_sets = _materialise(test)
            # A function's expansion is filed with the operator it came from, whose case sorts before it.
            origin = operators.setdefault(test.name.partition("_expanded")[0], qualified_name(model.graph.node[0]))
            tolerance = replace(SUITE_TOLERANCE, rtol=test.rtol, atol=test.atol)
            yield Case(test.name, origin if suite == "node" else suite_group(suite), tolerance), model, data_sets


def _materialise(test: Any) -> LoadedCase:
    if test.model is not None:
        return test.model, [DataSet(list(inputs), list(outputs)) for inputs, outputs in test.data_sets]
    if test.model_dir is not None:
        return load_case_folder(Path(test.model_dir))
    # A real model ships with its outputs only; they belong to an input that ramps from 0 to 1.
    path = Path(onnx.__file__).parent.parent / test.url
    model = onnx.load(path)
    shapes = [[dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim] for value in fed_inputs(model)]
    inputs = [(np.arange(np.prod(shape)).reshape(shape) / np.prod(shape)).astype(np.float32) for shape in shapes]
    outputs = [onnx.load_tensor(path.with_name(f"{path.stem}_output_{i}.pb")) for i in range(len(model.graph.output))]
    return model, [DataSet(inputs, outputs)]
