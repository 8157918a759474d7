"""The derived cases behind a cache, which has one archive for each operator and is filled as they are wanted."""

import atexit
import functools
import hashlib
import json
import multiprocessing
import os
import re
import shutil
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import astuple
from importlib import metadata
from pathlib import Path
from typing import Any

import onnx

from emx_cgen.files import cache_folder
from emx_cgen.harness.compare import Tolerance
from emx_cgen.harness.derived.names import PATTERNS
from emx_cgen.harness.derived.witnesses import Engines
from emx_cgen.harness.records.entries import DERIVED, Disagreement
from emx_cgen.harness.suites.archives import Archive, LoadedCase, unpack_case, zipped
from emx_cgen.harness.suites.cases import Case, DataSet, case_files
from emx_cgen.harness.suites.cells import live_schemas, type_name

_GENERATIONS_KEPT = 3
_WORTH_A_WORKER = 25  # operators
_OTHER_WORDS = "plain attributes edges sizes constant weights dynamic conformance conftest.py"  # that -k can match


def operators() -> list[str]:
    return [*live_schemas(), PATTERNS]


def operators_matching(keyword: str) -> list[str]:
    """Those that pytest's -k may select. Any may be, unless it is one word that only an operator's name can hold."""
    word = operator_of(keyword.lower())
    elsewhere = f"{_OTHER_WORDS} {' '.join(map(type_name, onnx.helper.get_all_tensor_dtypes()))}"
    if not re.fullmatch(r"[a-z][\w.-]*", keyword.lower()) or word.rstrip("0123456789") in elsewhere:
        return operators()
    return [name for name in operators() if word in name.lower() or name == PATTERNS]


def operator_of(name: str) -> str:
    """Whose case this would be."""
    return name.partition("-")[0]


def derived_cases(wanted: Collection[str]) -> list[Case]:
    """The cases of these operators."""
    _fill_cache([operator for operator in wanted if not _path(operator).exists()])
    cases = [
        Case(name, f"{DERIVED}/{operator}", Tolerance(*tolerance), witnesses=tuple(witnesses))
        for operator in wanted
        for name, tolerance, witnesses in _index(operator)["cases"]
    ]
    _engines().close()
    return cases


def open_questions(operator: str) -> dict[str, dict[str, Any]]:
    """Its `unjudged` cells with their reasons, and its `disagreements` with their testimony."""
    return {key: _index(operator)[key] for key in ("unjudged", "disagreements")}


def load_derived(name: str) -> LoadedCase:
    return _archive(operator_of(name)).read(lambda archive: unpack_case(archive.read(name), name))


def disputed_model(name: str, recorded: Disagreement) -> bytes | None:
    """A zip file of the model and its inputs. None if the installed witnesses say otherwise: it may be another."""
    if (
        recorded.operator not in operators()
        or _index(recorded.operator)["disagreements"].get(name) != recorded.testimony
    ):
        return None
    return zipped(case_files(*load_derived(name)))


def _fill_cache(missing: list[str]) -> None:
    """On several cores, where there is enough to do."""
    if (workers := min(len(missing) // _WORTH_A_WORKER, os.cpu_count() or 1)) > 1:
        from emx_cgen.harness.suites.official import official_cases  # which imports this module

        official_cases()  # or each worker would generate them
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(_generate_share, [missing[first::workers] for first in range(workers)]))


def _generate_share(share: list[str]) -> None:
    for operator in share:
        _index(operator)
    _engines().close()


def _index(operator: str) -> dict[str, Any]:
    index: dict[str, Any] = _archive(operator).read(lambda archive: json.loads(archive.read("index.json")))
    return index


@functools.cache
def _engines() -> Engines:
    engines = Engines()
    atexit.register(engines.close)
    return engines


@functools.cache
def _folder() -> Path:
    """Named after all that the cases come from. The CPU is not among that."""
    digest, package = hashlib.sha256(), Path(__file__).parent
    shared = "suites/cells.py", "compare.py"
    sources = [*package.rglob("*.py"), *package.glob("*.txt"), *(package.parent / name for name in shared)]
    for path in sorted(sources):
        digest.update(path.read_bytes())
    for library in ("onnx", "onnxruntime", "numpy", "ml_dtypes"):
        with suppress(metadata.PackageNotFoundError):
            digest.update(metadata.version(library).encode())
    return cache_folder() / DERIVED / digest.hexdigest()[:16]


def _path(operator: str) -> Path:
    return _folder() / f"{operator}.zip"


@functools.cache
def _archive(operator: str) -> Archive:
    return Archive(_path(operator), lambda: _generate(operator))


def _generate(operator: str) -> dict[str, bytes]:
    from emx_cgen.harness.derived.patterns import derive_patterns  # a warm run has no use for the generator
    from emx_cgen.harness.derived.selection import derive

    if not _folder().exists():
        _prune()
    harvest = derive_patterns(_engines()) if operator == PATTERNS else derive(operator, _engines())
    _engines().forget()
    index = {
        "cases": [(case.name, astuple(case.tolerance), case.witnesses) for case in harvest.cases],
        "unjudged": {f"{cell.operator}-{cell.version} {cell.type}": why for cell, why in harvest.unjudged.items()},
        "disagreements": {case.name: case.testimony for case in harvest.disagreements},
    }
    members = {
        case.name: zipped(case_files(case.model, [DataSet(case.feeds, case.outputs)]))
        for case in [*harvest.cases, *harvest.disagreements]
    }
    return members | {"index.json": json.dumps(index).encode()}


def _prune() -> None:
    with suppress(OSError):
        for folder in sorted(_folder().parent.iterdir(), key=lambda path: path.stat().st_mtime)[:-_GENERATIONS_KEPT]:
            shutil.rmtree(folder, ignore_errors=True)
