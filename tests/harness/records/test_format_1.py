"""Files as the two releases of format 1 wrote them. Never regenerate them.

format_1/ is of the first release, with a reason and a retirement added. format_1_derived/ is of the second, which added
derived cases, marks and digests; `as_read.json` is what that release made of the files.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from harness_support import Project, cli, snapshot

from emx_cgen.errors import HarnessError
from emx_cgen.files import write_folder
from emx_cgen.harness.records import store
from emx_cgen.harness.records.entries import STATUSES
from emx_cgen.harness.records.runs import load_run

FROZEN = Path(__file__).with_name("format_1")
SECOND = Path(__file__).with_name("format_1_derived")
RESULTS = sorted((FROZEN / "results").iterdir())


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, ["exact", "blurred", "refused", "wrong", "broken", "library"])
    project.script(blurred="inexact", refused="refuse", wrong="wrong", broken="no_build", library="no_library")
    shutil.copytree(FROZEN / "expectations", project.expectations)
    return project


def test_expectations_open_whole():
    files = {name: json.loads(text) for name, text in store.render(store.load(FROZEN / "expectations")).items()}
    frozen = {name: json.loads(data) for name, data in snapshot(FROZEN / "expectations").items()}
    added = {name: {"format": 2} | ({"options": {}} if "backend" in frozen[name] else {}) for name in frozen}
    assert files == {name: frozen[name] | added[name] for name in frozen}


def test_derived_cases_marks_and_digests_open_whole(tmp_path):
    expectations = store.load(SECOND / "expectations")
    as_read = json.loads((SECOND / "as_read.json").read_text())
    for subject in expectations.subjects():
        entries = {name: entry.to_json() for name, entry in expectations.recorded(subject).items()}
        for members in entries.values():
            assert members.pop("allows", None) == (list(STATUSES) if members["status"] == "flaky" else None)
        assert [entries, expectations.column(subject).skipped] == as_read.pop(str(subject))
    digests = {
        target: {name: bits.to_json() for name, bits in own.items()} for target, own in expectations.digests.items()
    }
    assert as_read == {"digests": digests, "unrecorded": expectations.unrecorded, "unjudged": expectations.unjudged}
    write_folder(tmp_path, store.render(expectations))
    assert store.load(tmp_path) == expectations
    assert cli("diff", SECOND / "expectations", tmp_path, "--results", SECOND / "results.json") == 0


@pytest.mark.parametrize("path", [*RESULTS, SECOND / "results.json"], ids=lambda path: path.name)
def test_results_open_whole(path):
    assert (json.loads(path.read_text()) | {"format": 2}).items() <= json.loads(load_run(path).render()).items()


def test_a_later_format_is_refused():
    with pytest.raises(HarnessError, match=r'Abs.json, line 1: expected "format": 2, found 3'):
        store.parse({"Abs.json": b'{"format": 3, "cases": {}}'})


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


@pytest.mark.slow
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
    fingerprints["wrong"] = replace(fingerprints["wrong"], reason="output 'y': wrong values")
    assert project.entries() == fingerprints  # results that say less erase no facts
