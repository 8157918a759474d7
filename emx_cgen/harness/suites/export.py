"""Any suite as folders in the standard layout, for a test runner in any language."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from emx_cgen.errors import HarnessError
from emx_cgen.files import write_folder
from emx_cgen.harness.derived import suite as derived
from emx_cgen.harness.records.entries import DERIVED, OFFICIAL_SUITES, suite_of
from emx_cgen.harness.suites.cases import Case, case_files, tolerance_members
from emx_cgen.harness.suites.official import load_case, official_cases


def chosen_cases(suites: Collection[str], operators: Collection[str]) -> list[Case]:
    """The official suites unless `suites` names others; with `operators`, only the cases filed under those."""
    if unknown := [name for name in operators if name not in derived.operators()]:
        raise HarnessError(
            f"--operator: no operator is called {unknown[0]!r}; write it as in Resize or ai.onnx.ml.Scaler"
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
