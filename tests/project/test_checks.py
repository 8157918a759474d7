"""The project's checks are set up in several files, which have to agree."""

import configparser
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_tox_tries_the_lowest_version_of_each_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["harness"]
    tox = configparser.ConfigParser()
    tox.read(ROOT / "tox.ini")
    lowest = {requirement.partition(",")[0].replace(">=", "==") for requirement in requirements}
    assert lowest <= set(tox["testenv:lowest"]["deps"].split())


def test_the_script_and_the_workflow_run_the_same_slices():
    script = re.findall(r"run_slice (\d\S+) (.*--target.*)", (ROOT / ".ci/run").read_text())
    workflow = (ROOT / ".github/workflows/conformance.yml").read_text()
    sliced = re.findall(r'"args": "([^"]*)", "slice": "([^"]*)"', workflow)
    assert {(part, arguments) for arguments, part in sliced} >= set(script) > set()


@pytest.mark.parametrize(("reason", "status"), [("this CPU cannot run it", 0), ("gcc was not found", 1)])
def test_ci_fails_on_a_skip_that_it_does_not_list(tmp_path, reason, status):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text(f"import pytest\ndef test_it(): pytest.skip({reason!r})")
    command = [sys.executable, "-m", "pytest", f"--allowed-skips={ROOT / '.ci/allowed_skips.txt'}"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == status


def test_each_seeded_fault_still_has_its_place_in_the_compiler():
    sources = (path for path in (ROOT / "emx_cgen").rglob("*.py") if "harness" not in path.relative_to(ROOT).parts)
    text = "".join(path.read_text(encoding="utf-8") for path in sources)
    faults = tomllib.loads((ROOT / "benchmarks/seeded_faults.toml").read_text(encoding="utf-8"))
    assert [name for name, fault in faults.items() if text.count(fault["right"]) != 1] == []
