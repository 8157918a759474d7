"""Whom a crash is blamed on, what its reason keeps, and results that do not repeat."""

import re
import shlex
import shutil
from xml.etree import ElementTree

import pytest
from harness_support import Project, cli, snapshot

LINK = "https://example.test/1"


@pytest.mark.slow
def test_a_crash_is_its_own_case_s_and_keeps_its_cause(tmp_path):
    script = {"a": "crash_when_freed", "b": "", "c": "abort", "d": "panic", "e": "wrapped", "f": "wrong"}
    project = Project(tmp_path, script)
    project.script(**script)
    run = project.pytest("--update-expectations", "--junitxml=junit.xml", in_process=False)
    assert run.returncode == 0, run.stdout
    found = {name: entry.explanation for name, entry in project.entries().items()}
    assert re.fullmatch(r"error at run: .* SIGABRT: starting .* Assertion `rank == 4' failed\.", found.pop("c"))
    assert found == {
        "a": "error at teardown: the backend crashed with SIGABRT: free(): double free detected",
        "b": "pass: ",
        "d": "error at run: PanicError: index 3 of 2",
        "e": "error at run: RuntimeError: the run failed (from KeyError: 'no kernel')",
        "f": "fail at compare: wrong values from Identity: output 'y' at index [2]: got 4, want 3 "
        "(1 of 3 elements are wrong); off by up to 1",
    }
    cases = {case.get("name"): case for case in ElementTree.parse(tmp_path / "junit.xml").iter("testcase")}
    assert cases["f"].find("properties/property").attrib == {"name": "verdict", "value": "fail at compare"}
    assert (cases["f"].find("skipped").get("type"), cases["b"].find("skipped")) == ("pytest.xfail", None)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recorded"), ["a", "b_1", "b_2"])
    assert project.pytest("--update-expectations").returncode == 0
    return project.expectations


@pytest.fixture
def project(recorded, tmp_path, monkeypatch):
    project = Project(tmp_path, ["a", "b_1", "b_2"])
    shutil.copytree(recorded, project.expectations)
    monkeypatch.chdir(tmp_path)
    return project


@pytest.mark.slow
@pytest.mark.parametrize("in_process", [True, False])
def test_a_flake_is_reported_as_one_and_is_not_recorded(project, recorded, capsys, in_process):
    project.script(a="spoil", b_1="wrong_if_spoiled")
    run = project.pytest("--update-expectations", "--results=r.json", in_process=in_process)
    assert run.returncode == 1
    assert "flaky: fail at compare, then pass in a fresh process" in run.stdout and "regression" not in run.stdout
    assert snapshot(project.expectations) == snapshot(recorded)
    assert cli("diff", recorded, "--results=r.json") == 1
    assert "b_1: flaky" in capsys.readouterr().out
    advice = re.search(r"emx-cgen conformance (mark .*) --reason", run.stdout)[1]
    assert cli(*shlex.split(advice), "--reason=a race", "--link", LINK) == 0
    assert project.entries()["b_1"].allows == ("pass", "fail")


@pytest.mark.slow
def test_a_flaky_mark_takes_a_pattern_and_allows_only_what_it_lists(project, tmp_path, capsys):
    assert cli("mark", "flaky", "c*", "--reason=a race", "--link", LINK) == 1
    assert cli("mark", "flaky", "b_*", "--reason=a race", "--link", LINK) == 0
    assert [entry.status for entry in project.entries().values()] == ["pass", "flaky", "flaky"]
    project.script(b_1="wrong", b_2="raise")
    run = project.pytest()
    assert "1 failed, 1 passed" in run.stdout and "allows pass or fail, but not error at run" in run.stdout
    before = shutil.copytree(project.expectations, tmp_path / "before")
    for reason, status in ("a race", 1), ("it crashes", 0):  # allowing more takes a new reason
        assert cli("mark", "flaky", "b_2", "--allow=pass", "--allow=error", "--reason", reason, "--link", LINK) == 0
        assert cli("diff", before) == status
    assert project.pytest().returncode == 0
    assert "`allows pass, error;` accepted: `it crashes" in capsys.readouterr().out
    assert cli("unmark", "b_?") == 0
    assert list(project.entries()) == ["a"]


@pytest.mark.slow
def test_names_and_errors_start_no_workflow_command(tmp_path, monkeypatch, capsys):
    name = "x\n::error::name ##[error]name"
    project = Project(tmp_path, ["a", name])
    project.script(**dict.fromkeys(["a", name], "commands"))
    monkeypatch.chdir(tmp_path)
    log = project.pytest("--expect-pass", "-v", "-rA").stdout
    log += project.pytest("--update-expectations", "-v", "-rA").stdout
    (tmp_path / "empty").mkdir()
    for flags in [], ["--json"]:
        assert cli("diff", "expectations", "empty", *flags) == 1
        assert cli("mark", "flaky", name, "--reason", name, "--link", LINK, *flags) == 0
        assert cli("diff", name, *flags) == 1
    log += "".join(capsys.readouterr())
    assert "forged" in log and "add-mask" in log
    assert [line for line in re.split("[\r\n]", log) if line.lstrip().startswith("::") or "##[" in line] == []
