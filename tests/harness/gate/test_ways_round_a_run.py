"""Ways to make `pytest conformance` green while the backend is wrong. The case `bad` has regressed in each."""

import json
import shutil

import numpy as np
import pytest
from harness_support import Project, cli, commit, edit, identity_model, snapshot, write_case

NAMES = ["good", "bad", "other"]
LINK = "https://example.test/issues/1"
ON_BAD = """
import pytest

def pytest_collection_modifyitems(config, items):
    (bad,) = (item for item in items if item.name == "bad")
    {}
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recorded") / "project", NAMES)
    assert project.pytest("--update-expectations").returncode == 0
    return project.expectations


@pytest.fixture
def project(recorded, tmp_path):
    project = Project(tmp_path / "project", NAMES)
    project.script(bad="wrong")
    shutil.copytree(recorded, project.expectations)
    return project


def add_to_conftest(project, code):
    with (project.root / "conformance/conftest.py").open("a") as file:
        file.write(code)


def gate(project, recorded, *results):
    paths = [project.root / name for name in results]
    return cli("diff", recorded, "--expectations", project.expectations, *(["--results", *paths] if paths else []))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "flags", "message"),
    [
        (ON_BAD.format("bad.add_marker(pytest.mark.skip)"), ["--forbid-skips", "-n2"], "did not run: bad"),
        (ON_BAD.format("bad.add_marker(pytest.mark.xfail)"), [], "mark or hook hides: bad"),
        (ON_BAD.format("bad.add_marker(pytest.mark.xfail(run=False))"), ["--forbid-skips"], "did not run: bad"),
        (ON_BAD.format("items.remove(bad)"), ["--forbid-skips"], "did not run: bad"),
        (ON_BAD.format("bad.runtest = lambda: None"), ["--forbid-skips"], "did not run: bad"),
        ("def pytest_sessionfinish(session):\n    session.exitstatus = 0\n", [], "regression"),
    ],
    ids=["skip", "xfail", "xfail without a run", "removed", "stubbed", "status reset"],
)
def test_marks_and_hooks(project, recorded, code, flags, message):
    add_to_conftest(project, code)
    run = project.pytest(*flags, "--results=r.json")
    assert (run.returncode, message in run.stdout) == (1, True), run.stdout
    assert gate(project, recorded, "r.json") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-k 'not bad'", "did not run: bad"),
        ("--deselect=conformance/conftest.py::bad", "did not run: bad"),
        ("--case=good --case=other", "did not run: bad"),
        ("--collect-only", "did not run: bad"),
        ("--update-expectations", "comes from addopts"),
        ("--ignore=conformance/conftest.py", "no tests ran"),
    ],
)
def test_addopts(project, options, message):
    before = snapshot(project.expectations)
    (project.root / "pytest.ini").write_text(f"[pytest]\naddopts = {options}\n")
    run = project.pytest("--forbid-skips")
    assert run.returncode != 0 and message in run.stdout, run.stdout
    assert snapshot(project.expectations) == before


def test_the_environment_cannot_narrow_a_run_but_the_command_line_can(project, recorded):
    assert project.pytest("--forbid-skips", PYTEST_ADDOPTS="-k good").returncode == 1
    assert project.pytest("--forbid-skips", "-k", "good", "--results=r.json").returncode == 0
    assert gate(project, recorded, "r.json") == 1


@pytest.mark.slow
def test_other_expectations_or_options_do_not_reach_the_gate(project, recorded, capsys):
    assert project.pytest("--expectations=trial", "--update-expectations", "--results=r.json").returncode == 0
    assert gate(project, recorded, "r.json") == 1
    assert "bad: regression" in capsys.readouterr().out
    project.script()
    assert project.pytest("--expect-pass", "--backend-option=safe=true", "--results=r.json").returncode == 0
    assert gate(project, recorded, "r.json") == 1
    assert 'backend options {"safe": true}' in capsys.readouterr().out


@pytest.mark.slow
def test_a_case_bent_to_fit_the_backend(project, recorded, capsys):
    (project.root / "toy/bad/data.json").write_text(json.dumps({"rtol": 0.5}))
    write_case(project.root / "toy/other", identity_model("other"), np.float32([1, 2, 4]))
    run = project.pytest()
    assert run.returncode == 1
    assert "the tolerance grew from rtol 0.001, atol 1e-07 to rtol 0.5" in run.stdout
    assert "the case changed since it was recorded" in run.stdout
    assert project.pytest("--update-expectations").returncode == 0
    assert gate(project, recorded) == 1
    assert "The case changed (2)" in capsys.readouterr().out


@pytest.mark.slow
def test_the_manifest_and_the_conftest_must_agree(project, recorded, capsys):
    edit(project.expectations / "manifest.json", "scripted_backend", "onnx.reference")
    run = project.pytest()
    assert run.returncode == pytest.ExitCode.USAGE_ERROR
    assert "conftest.py judges scripted_backend, but manifest.json says" in run.stdout
    edit(project.expectations / "manifest.json", "onnx.reference", "scripted_backend")
    edit(project.root / "conformance/conftest.py", "scripted_backend", "onnx.reference")
    assert project.pytest("--update-expectations").returncode == 0
    assert gate(project, recorded) == 1
    assert "scripted_backend → onnx.reference" in capsys.readouterr().out
    assert cli("accept", "--reason=renamed", "--base", recorded, "--expectations", project.expectations) == 0
    assert gate(project, recorded) == 0


def test_results_count_only_for_the_code_that_ran(project, recorded, capsys):
    commit(project.root)
    project.script()
    assert project.pytest("--results=r.json").returncode == 0
    commit(project.root)
    assert gate(project, recorded, "r.json") == 0  # the edit that ran has been committed since
    project.script(bad="wrong")
    commit(project.root)
    assert gate(project, recorded, "r.json") == 1
    assert "of other code: script.json changed" in capsys.readouterr().out
    project.script()
    (project.root / "sitecustomize.py").write_text("")
    commit(project.root)
    assert gate(project, recorded, "r.json") == 1
    assert "sitecustomize.py changed" in capsys.readouterr().out


@pytest.mark.slow
def test_marks_are_the_honest_way(project, recorded, capsys):
    project.script(bad="wrong", other="crash")  # which would end pytest's own process
    folder = "--expectations", project.expectations
    assert cli("mark", "flaky", "bad", "--reason=a race", "--link", LINK, *folder) == 0
    assert cli("mark", "do-not-run", "other", "--reason=it resets the board", "--link", LINK, *folder) == 0
    marked = project.entries()
    run = project.pytest("--forbid-skips", "--update-expectations", "--results=r.json")
    assert run.returncode == 0 and "1 passed, 1 skipped" in run.stdout, run.stdout
    assert project.entries() == marked
    assert gate(project, recorded, "r.json") == 0
    assert f"accepted: `a race ({LINK})`" in capsys.readouterr().out
    assert LINK in (project.root / "ONNX_SUPPORT.md").read_text()

    assert cli("unmark", "bad", "other", *folder) == 0
    assert gate(project, recorded) == 1
    project.script()
    assert project.pytest("--update-expectations").returncode == 0
    assert snapshot(project.expectations) == snapshot(recorded)


@pytest.mark.slow
def test_a_slice_also_runs_the_entries_that_a_change_touches(project):
    commit(project.root)
    assert project.pytest("--changed-since=main", "--forbid-skips").returncode == 0
    edit(project.expectations / "suite-toy.json", '"other": {"status": "pass"', '"other": {"status": "fail"')
    project.pytest("--slice=1/1000", "--changed-since=main", "--results=r.json")
    ran = json.loads((project.root / "r.json").read_text())["cases"]
    assert "other" in ran and len(ran) == 2  # and the witness of Identity
