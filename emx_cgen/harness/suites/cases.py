"""A case of any suite, and finding those that are folders."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from emx_cgen.comparing.case_folders import (
    load_tolerance,
)
from emx_cgen.comparing.compare import Tolerance
from emx_cgen.errors import HarnessError
from emx_cgen.harness.records.entries import DERIVED, OFFICIAL_SUITES, suite_group


@dataclass(frozen=True)
class Case:
    name: str
    group: str  # its operator or its suite: the stem of the file that holds its entry
    tolerance: Tolerance
    folder: Path | None = None  # None for an official case, which is in the cache, or a derived one
    witnesses: tuple[str, ...] = ()  # who agreed on a derived case's expected values
    fingerprint: str = ""  # a digest of a derived case's model, data and tolerance, or of all its parts
    parts: tuple["Case", ...] = ()  # each node of a derived case that has several, as a case `CASE/what-it-tests`
    outputs: tuple[int, ...] = ()  # where a part's outputs are among those of the whole case


def find_cases(root: Path, official_names: Collection[str] = ()) -> list[Case]:
    """The case folders at or under `root`, as a suite named after it."""
    root = Path(os.path.abspath(root))
    if not root.is_dir():
        raise HarnessError(f"--cases: {root} is not a folder")
    suite = re.sub(r"[^\w.-]", "_", root.name)
    if suite in (*OFFICIAL_SUITES, DERIVED):
        suite = f"extra-{suite}"
    cases = []
    for folder in _case_folders(root, set()):
        name = folder.relative_to(root).as_posix() if folder != root else root.name
        name = f"{suite}/{name}" if name in official_names else name
        cases.append(Case(name, suite_group(suite), load_tolerance(folder), folder))
    if not cases:
        raise HarnessError(f"--cases: no folder under {root} holds a model.onnx")
    return cases


def _case_folders(folder: Path, ancestors: set[Path]) -> Iterator[Path]:
    # A folder with data and no model counts too, so that its case fails instead of vanishing.
    if (folder / "model.onnx").exists() or (folder / "test_data_set_0").exists():
        yield folder
    elif folder.resolve() not in ancestors:  # a link may lead back up
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith((".", "__MACOSX")):
                yield from _case_folders(child, ancestors | {folder.resolve()})
