"""format_1/ holds files as the first release wrote them, with a reason and a retirement added. Never regenerate it."""

import json
import shutil
from pathlib import Path

import onnx
import pytest
from harness_support import Project, cli, snapshot

from emx_cgen.harness.records import store
from emx_cgen.harness.records.runs import load_run

FROZEN = Path(__file__).with_name("format_1")
RESULTS = sorted((FROZEN / "results").iterdir())


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, ["exact", "blurred", "refused", "wrong", "broken", "library"])
    project.script(blurred="inexact", refused="refuse", wrong="wrong", broken="no_build", library="no_library")
    shutil.copytree(FROZEN / "expectations", project.expectations)
    return project


def test_expectations_open_whole():
    files = store.render(store.load(FROZEN / "expectations"))
    assert {name: text.encode() for name, text in files.items()} == snapshot(FROZEN / "expectations")


@pytest.mark.parametrize("path", RESULTS, ids=lambda path: path.name)
def test_results_open_whole(path):
    assert json.loads(path.read_text()).items() <= json.loads(load_run(path).render()).items()


def test_they_are_published_gated_and_merged(project, capsys):
    folder = "--expectations", project.expectations
    assert cli("report", "--json", "--html", project.root / "site", *folder) == 0
    rows = json.loads(capsys.readouterr().out)["totals"]
    totals = next(
        row for row in rows if (row["backend"], row["target"], row["suite"]) == ("scripted_backend", "", "toy")
    )
    assert [totals[status] for status in ("pass", "fail", "unsupported", "error")] == [2, 1, 1, 1]
    assert cli("diff", FROZEN / "expectations", "--results", *RESULTS, *folder) == 0
    assert cli("merge", *RESULTS, *folder) == 0
    before, after = store.load(FROZEN / "expectations"), store.load(project.expectations)
    assert [before.recorded(s) for s in before.subjects()] == [after.recorded(s) for s in after.subjects()]


def test_a_run_agrees_with_them_and_an_update_only_adds_facts(project, capsys):
    frozen = shutil.copytree(FROZEN, project.root / "frozen")
    for path in [*frozen.rglob("*.json"), *project.expectations.rglob("*.json")]:  # as if of the installed onnx
        text = path.read_text().replace('"onnx": "1.24.0"', f'"onnx": "{onnx.__version__}"')
        path.write_text(text.replace('"opset": 29', f'"opset": {onnx.defs.onnx_opset_version()}'))
    assert project.pytest().returncode == project.pytest("--update-expectations").returncode == 0
    assert all(entry.fingerprint for entry in project.entries().values())
    assert project.entries()["blurred"].accepted == "twice as fast"
    assert cli("diff", frozen / "expectations", project.expectations) == 0
    assert "no changes" in capsys.readouterr().out
    fingerprints = project.entries()
    assert cli("merge", *frozen.glob("results/*"), "--expectations", project.expectations) == 0
    assert project.entries() == fingerprints  # results that say less erase nothing
