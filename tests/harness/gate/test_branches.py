"""The gate in daily use of git: merges, shallow clones, and names that are also folders."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from harness_support import MAIN, cli, commit, failing, git, passing, run_of, snapshot, write_expectations

from emx_cgen.harness.gate.update import record
from emx_cgen.harness.records import store
from emx_cgen.harness.records.entries import Entry
from emx_cgen.harness.records.expectations import Subject

FOLDER = Path("expectations")
BOARD = Subject(MAIN.backend, "board")
DERIVED = [f"Abs-13-int{bits}" for bits in (16, 32, 64)]
BROKEN = {name: failing(fingerprint="abc") for name in ("a", "b", "c")}
BROKEN |= {name: failing(group="derived/Abs", fingerprint="abc") for name in DERIVED}


def fixed(*names):
    return BROKEN | {name: passing(group=BROKEN[name].group, fingerprint="abc") for name in names}


def on_branch(name, entries, subjects=(MAIN,)):
    git(".", "switch", "-c", name, "main")
    record(FOLDER, [run_of(entries, subject) for subject in subjects])
    commit(".")


def conflicts_with(branch):
    with pytest.raises(subprocess.CalledProcessError):
        git(".", "merge", branch)
    return git(".", "diff", "--name-only", "--diff-filter=U").split()


def statuses(subject=MAIN):
    return {name: entry.status for name, entry in store.load(FOLDER).recorded(subject).items()}


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (tmp_path / "origin").mkdir()
    monkeypatch.chdir(tmp_path / "origin")
    record(FOLDER, [run_of(BROKEN), run_of(BROKEN, BOARD)])
    commit(".")


@pytest.mark.parametrize("subjects", [[MAIN, BOARD], [MAIN]], ids=["both targets", "the main target"])
def test_fixes_of_neighbouring_cases_merge(subjects):
    Path(".gitattributes").write_bytes(b"*.bin binary")
    assert cli("init", "--backend=mine") == cli("init", "--backend=mine") == 0
    assert Path(".gitattributes").read_text().splitlines()[::2] == ["*.bin binary", "/ONNX_SUPPORT.md merge=union"]
    commit(".")
    official = ["a", "b"] if len(subjects) == 2 else []  # each would join the board's one list of unrecorded cases
    on_branch("one", fixed(*official[:1], DERIVED[0]), subjects)
    on_branch("two", fixed(*official[1:], DERIVED[1]), subjects)
    git(".", "merge", "one")
    assert cli("resolve") == cli("report", "--check") == 0
    assert [name for name, status in statuses().items() if status == "pass"] == [*official, *DERIVED[:2]]


def test_one_command_resolves_what_git_cannot(capsys):
    def with_nodes(*passes):
        nodes = {name: Entry("pass") if name in passes else BROKEN["a"] for name in "xyz"}
        return {DERIVED[0]: BROKEN[DERIVED[0]].with_nodes(nodes)}

    refused = {"c": replace(BROKEN["c"], status="unsupported")}
    on_branch("one", fixed("a", "c") | with_nodes("x"))
    on_branch("two", fixed("b") | refused | with_nodes("y"))
    assert {"expectations/derived/Abs.json", "expectations/targets/board.json"} <= set(conflicts_with("one"))
    assert cli("diff", "main") == 1
    assert "run: emx-cgen conformance resolve" in capsys.readouterr().err
    assert cli("resolve") == cli("report", "--check") == cli("diff", "main") == 0
    assert "both sides changed 'c'," in capsys.readouterr().err
    git(".", "commit", "--no-edit")
    assert git(".", "status", "--short") == ""
    assert [statuses()[name] for name in "abc"] == ["pass"] * 3 and not statuses(BOARD).keys() & set("abc")
    nodes = store.load(FOLDER).main.entries[DERIVED[0]].nodes
    assert {name: node.status for name, node in nodes.items()} == {"x": "pass", "y": "pass", "z": "fail"}


def test_a_shallow_clone_invents_no_regression(tmp_path, monkeypatch, capsys):
    git(".", "switch", "-c", "change")
    commit(".")
    git(".", "switch", "main")
    record(FOLDER, [run_of(fixed("a"))])
    commit(".")
    git(tmp_path, "clone", "--depth=1", "--no-single-branch", "--branch=change", Path.cwd().as_uri(), "clone")
    monkeypatch.chdir(tmp_path / "clone")
    before = snapshot(FOLDER)
    assert (
        cli("diff", "origin/main")
        == cli("accept", "--reason=x")
        == cli("accept", "--reason=x", "--base=origin/main")
        == 1
    )
    output = capsys.readouterr()
    assert (output.out, output.err.count("git fetch --unshallow"), snapshot(FOLDER)) == ("", 3, before)
    assert cli("diff", "HEAD") == 0
    git(".", "fetch", "--unshallow")
    assert cli("diff", "origin/main") == 0


def test_a_folder_does_not_stand_in_for_the_branch_of_its_name():
    worse = BROKEN | {"a": replace(BROKEN["a"], status="error")}
    Path("main").mkdir()
    Path("main/main.c").write_text("")
    assert cli("diff", "main") == 0
    write_expectations(Path("main"), worse)
    record(FOLDER, [run_of(worse)])
    assert (cli("diff", "main"), cli("diff", "./main")) == (1, 0)


def test_passes_lost_to_a_new_onnx_are_in_the_headline(capsys):
    on_branch("one", fixed("a", "b"))
    moved = fixed("b") | {"a": failing(fingerprint="def")}
    record(FOLDER, [run_of(moved, subject, size=3, onnx="1.25.0") for subject in (MAIN, BOARD)])
    assert cli("diff", "HEAD") == 0
    headline = capsys.readouterr().out.splitlines()[0]
    assert headline == "## ONNX conformance: ⚠️ 1 pass(es) lost in the move to onnx `1.25.0`; nothing blocks"


def test_0_ulp_is_not_exact_where_only_the_epsilon_gives_it():
    exact = passing(max_abs_error=0.0, types=("float16",), fingerprint="abc")
    for entry in exact, replace(exact, max_abs_error=0.0005):
        record(FOLDER, [run_of(BROKEN | {"a": entry})])
        assert store.load(FOLDER).main.entries["a"].is_exact == (entry is exact)
