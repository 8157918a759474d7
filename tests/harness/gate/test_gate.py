import json
import shutil

import pytest
from harness_support import MAIN, cli, commit, failing, passing, write_expectations

from emx_cgen.harness.records.expectations import Column, Subject

REFUSED = failing("unsupported", "compile")
TARGET = Subject(MAIN.backend, "powerpc")


@pytest.fixture
def gate(tmp_path, capsys):
    def compare(base, head, base_others=(), head_others=(), retired=None):
        for name, entries, others in ("base", base, base_others), ("head", head, head_others):
            columns = {column.subject: column for column in others}
            write_expectations(tmp_path / name, entries, others=columns, retired=retired or {})
        status = cli("diff", tmp_path / "base", tmp_path / "head", "--json")
        report = json.loads(capsys.readouterr().out)
        assert report["passed"] is (status == 0)
        return status, [(change["kind"], change["target"]) for change in report["changes"]]

    return compare


@pytest.mark.parametrize(
    ("before", "after", "kind", "status"),
    [
        (passing(), failing(), "regression", 1),
        (passing(), REFUSED, "regression", 1),
        (REFUSED, failing("error", "run"), "regression", 1),
        (passing(), None, "removed", 1),
        (REFUSED, None, "removed", 1),
        (passing(10), passing(25), "ulp_grown", 1),
        (passing(10), passing(11), "ulp_grown", 1),
        (passing(10), passing(0), "ulp_changed", 0),
        (REFUSED, passing(), "fix", 0),
        (failing(), REFUSED, "changed", 0),
        (None, REFUSED, "added", 0),
        (passing(), failing(accepted="the specification changed"), "regression", 0),
        (passing(), passing(99, accepted="twice as fast"), "ulp_grown", 0),
        (passing(), failing(accepted="  "), "regression", 1),
        (passing(99, accepted="twice as fast"), failing(accepted="twice as fast"), "regression", 1),
    ],
)
def test_each_kind_of_change(gate, before, after, kind, status):
    sides = [{"case": entry} if entry else {} for entry in (before, after)]
    assert gate(*sides) == (status, [(kind, "native")])


def test_a_retired_case_may_go(gate):
    assert gate({"old": passing()}, {}, retired={"old": "onnx removed it"}) == (0, [("removed", "native")])


def test_a_regression_on_a_target_blocks_and_an_inherited_change_is_listed_once(gate):
    base, head = {"a": passing(), "b": REFUSED}, {"a": passing(), "b": passing()}
    others = [Column(TARGET)], [Column(TARGET, entries={"a": failing()})]
    assert gate(base, head, *others) == (1, [("fix", "native"), ("regression", "powerpc")])


@pytest.mark.parametrize(("retired", "status"), [({}, 1), ({"powerpc": "no users"}, 0)])
def test_dropping_a_target_needs_a_reason(gate, retired, status):
    cases = {"a": passing()}
    assert gate(cases, cases, [Column(TARGET)], retired=retired) == (status, [("removed", "powerpc")])


def test_a_comparison_backend_does_not_gate(gate):
    others = ([Column(Subject("peer"), entries={"a": entry})] for entry in (passing(), failing()))
    assert gate({}, {}, *others) == (0, [])


def test_a_huge_diff_still_fits_a_comment(tmp_path, capsys):
    names = [f"test_{number}_{'x' * 200}" for number in range(3000)]
    write_expectations(tmp_path / "base", dict.fromkeys(names, passing()))
    write_expectations(tmp_path / "head", dict.fromkeys(names[:1500], failing(reason="<" * 200)))
    assert cli("diff", tmp_path / "base", tmp_path / "head") == 1
    comment = capsys.readouterr().out
    assert len(comment) < 65536
    assert "3000 blocking" in comment
    assert "Removed cases (1500)" in comment


def test_revisions_including_one_before_any_expectations(tmp_path, monkeypatch, capsys):
    folder = tmp_path / "sub project" / "expectations"
    commit(tmp_path)
    write_expectations(folder, {"a": passing(), "é": passing(group="Add")})
    commit(tmp_path)
    monkeypatch.chdir(folder.parent)
    assert cli("diff", "HEAD~1") == cli("diff", "HEAD") == 0
    assert "Added cases (2)" in capsys.readouterr().out
    write_expectations(folder, {"a": failing(), "é": passing(group="Add")})
    assert cli("diff", "HEAD") == 1
    assert "| ❌ `a` | `native` | pass, 0 ULP | `fail at compare` | `it broke` |" in capsys.readouterr().out
    shutil.rmtree(folder)
    assert cli("diff", "HEAD", "HEAD~1") == 1
    assert "Removed cases (2)" in capsys.readouterr().out
    assert cli("diff", "no-such-branch", "HEAD") == cli("diff", tmp_path, "HEAD") == cli("diff", "HEAD") == 1
    errors = capsys.readouterr().err
    assert "neither a folder nor a git revision" in errors
    assert "holds no expectation files" in errors
    assert "no expectations in" in errors
