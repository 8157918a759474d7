"""The cases of all suites: choosing them, loading them, and writing them as folders for any other test runner."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from emx_cgen.comparing.case_folders import case_files, load_case_folder, tolerance_members
from emx_cgen.errors import HarnessError
from emx_cgen.files import write_folder
from emx_cgen.harness.derived import suite as derived
from emx_cgen.harness.derived.suite import load_derived
from emx_cgen.harness.records.entries import DERIVED, OFFICIAL_SUITES, suite_of
from emx_cgen.harness.suites.archives import LoadedCase
from emx_cgen.harness.suites.cases import Case
from emx_cgen.harness.suites.official import load_official, official_cases


def chosen_cases(suites: Collection[str], operators: Collection[str]) -> list[Case]:
    """The official suites unless `suites` names others; with `operators`, only the cases filed under those."""
    if unknown := [name for name in operators if name not in derived.operators()]:
        raise HarnessError(
            f"--operator: no operator is called {unknown[0]!r}", "write it as in Resize or ai.onnx.ml.Scaler"
        )
    cases = [case for case in official_cases() if suite_of(case.group) in (suites or OFFICIAL_SUITES)]
    cases = [case for case in cases if not operators or case.group in operators]
    return cases + derived.derived_cases(dict.fromkeys(operators or derived.operators()) if DERIVED in suites else ())


def _facts(case: Case) -> dict[str, Any]:
    return tolerance_members(case.tolerance) | ({"witnesses": case.witnesses} if case.witnesses else {})


def export(cases: Sequence[Case], folder: Path) -> None:
    """Each case goes to `folder/SUITE/NAME`. Other files stay."""
    for case in cases:
        model, data_sets = load_case(case)
        nodes = [{"name": part.name, "outputs": part.outputs, **_facts(part)} for part in case.parts]
        facts = _facts(case) | ({"nodes": nodes} if nodes else {})
        files = case_files(model, data_sets) | {"data.json": json.dumps(facts).encode() + b"\n"}
        write_folder(folder / suite_of(case.group) / case.name, files)


def load_case(case: Case) -> LoadedCase:
    """The model and the data sets of any case, official or not."""
    if case.folder is None and suite_of(case.group) == DERIVED:
        return load_derived(case.name)
    return load_official(case.name) if case.folder is None else load_case_folder(case.folder)
