"""The official cases of the installed onnx, which takes seconds to generate them, behind a cache."""

import functools
import hashlib
import json
import os
import platform
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from emx_cgen.comparing.case_folders import SUITE_TOLERANCE, DataSet, case_files, load_case_folder
from emx_cgen.files import cache_folder
from emx_cgen.harness.records.entries import OFFICIAL_SUITES, suite_group
from emx_cgen.harness.suites.archives import Archive, LoadedCase, unpack_case, zipped
from emx_cgen.harness.suites.cases import Case
from emx_cgen.harness.suites.describe import qualified_name
from emx_cgen.protos import fed_inputs

_LAYOUT = 1  # raise it when the archive's content changes
_ARCHIVES_KEPT = 4
Generated = tuple[Case, onnx.ModelProto, list[DataSet]]


class CaseArchive(Archive):
    """The cases that `generate` yields, kept at `path`."""

    def __init__(self, path: Path, generate: Callable[[], Iterator[Generated]]) -> None:
        super().__init__(path, lambda: _pack(generate()))

    def cases(self) -> list[Case]:
        rows = self.read(lambda archive: json.loads(archive.read("index.json")))
        return [Case(name, group, replace(SUITE_TOLERANCE, rtol=rtol, atol=atol)) for name, group, rtol, atol in rows]

    def load(self, name: str) -> LoadedCase:
        return self.read(lambda archive: unpack_case(archive.read(name), name))

    def tidy_up(self) -> None:
        _prune(self._path.parent)


def official_cases() -> list[Case]:
    """Every node, simple and real case, sorted by suite and name."""
    return _official_archive().cases()


def load_official(name: str) -> LoadedCase:
    return _official_archive().load(name)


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


def _pack(generated: Iterator[Generated]) -> dict[str, bytes]:
    members, index = {}, []
    for case, model, data_sets in generated:
        members[case.name] = zipped(case_files(model, data_sets))
        index.append((case.name, case.group, case.tolerance.rtol, case.tolerance.atol))
    return {**members, "index.json": json.dumps(index).encode()}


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
