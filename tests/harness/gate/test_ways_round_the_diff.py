"""Ways to get worse expectations, or untrue ones, past `conformance diff`; and the honest ways through."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from harness_support import HOSTILE, MAIN, cli, commit, edit, failing, git, passing, run_of, snapshot

from emx_cgen.harness.gate.update import editing, record
from emx_cgen.harness.records import store
from emx_cgen.harness.records.expectations import Subject
from emx_cgen.harness.records.runs import RunScope
from emx_cgen.harness.records.selection import in_shard, slice_of

BOARD = Subject(MAIN.backend, "board")
REFUSED = failing("unsupported", "compile")
LINK = "https://example.test/1"
ENTRIES = {f"case{n}": passing(group=f"Op{n % 4}", fingerprint=f"{n:08x} 0") for n in range(40)}
ENTRIES |= {"sqrt": passing(group="Sqrt", fingerprint="abc 100"), "gap": replace(REFUSED, fingerprint="def")}
ON_BOARD = ENTRIES | {"sqrt": replace(REFUSED, group="Sqrt", fingerprint="abc 100")}
FOLDER = Path("expectations")


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(FOLDER, [run_of(ENTRIES), run_of(ON_BOARD, BOARD)])
    commit(tmp_path)
    git(tmp_path, "switch", "-c", "change")


@pytest.fixture
def gate(capsys):
    """What blocks: the kinds of the changes, and the problems with the results."""

    def blockers(*runs, flags=(), base="main"):
        files = [Path(f"{number}.json") for number in range(len(runs))]
        for file, run in zip(files, runs):
            file.write_text(run.render())
        capsys.readouterr()
        status = cli("diff", base, "--json", *flags, *(["--results", *files] if runs else []))
        report = json.loads(capsys.readouterr().out)
        found = [change["kind"] for change in report["changes"] if change["blocks"]]
        found += [gap["problem"] for gap in report["gaps"] or []]
        assert status == bool(found)
        return " | ".join(found)

    return blockers


def by_hand(name, subject=MAIN, **changes):
    with editing(FOLDER, []) as expectations:
        entries = expectations.column(subject).entries
        entries[name] = replace(entries[name], **changes)


def part_of(entries, names, subject=MAIN, **scope):
    return replace(run_of({name: entries[name] for name in names}, subject, len(entries)), scope=RunScope(**scope))


def test_every_rise_of_a_figure_needs_a_reason_of_its_own(gate):
    by_hand("sqrt", max_ulp=4, max_abs_error=1e-7, sum_abs_error=1e-6)
    assert gate() == "ulp_grown"
    assert cli("accept", "--reason=faster") == 0
    assert gate() == ""
    commit(".")
    for rise in {"max_ulp": 5}, {"max_abs_error": 1e-3}, {"sum_abs_error": 1.0}, {"sum_abs_error": None}:
        git(".", "restore", ".")
        by_hand("sqrt", **rise, accepted=" faster ")
        assert gate(base="HEAD") == "ulp_grown"
    assert cli("accept", "--reason=faster", "--base=HEAD") == 1
    assert cli("accept", "--reason=faster still", "--base=HEAD", "sqrt") == 0
    assert gate(base="HEAD") == ""


def test_a_fix_cannot_bring_a_figure_that_leaves_room_for_later(gate):
    runs = run_of(ENTRIES | {"gap": passing(fingerprint="def")}), run_of(ON_BOARD | {"gap": passing()}, BOARD)
    record(FOLDER, runs)
    assert gate(*runs) == ""
    by_hand("gap", max_ulp=10**6)
    assert "allow far more ULP" in gate(*runs)


def test_a_wrong_result_may_not_turn_into_a_crash(gate):
    by_hand("gap", status="fail", stage="compare")
    commit(".")
    by_hand("gap", status="error", stage="run")
    assert gate(base="HEAD") == "regression"


def test_a_target_s_failure_cannot_be_deleted_or_hidden(gate):
    with editing(FOLDER, []) as expectations:
        del expectations.others[BOARD].entries["sqrt"]
    assert cli("accept", "--reason=trust me") == 0
    assert gate() == "unproven"
    assert "no results are for this target" in gate(run_of(ENTRIES))
    assert "disagree" in gate(run_of(ENTRIES), run_of(ON_BOARD, BOARD))
    assert gate(run_of(ENTRIES), run_of(ENTRIES, BOARD)) == ""
    with editing(FOLDER, []) as expectations:
        expectations.others[BOARD].unrecorded |= {"sqrt", "case1"}
    assert gate() == "removed | removed"


def test_a_fix_that_ran_on_the_target_passes(gate):
    for _ in range(2):
        record(FOLDER, [run_of(ENTRIES, BOARD)])
        assert gate() == ""


def test_a_fix_on_the_main_target_claims_nothing_for_the_others(gate):
    fixed = ENTRIES | {"gap": passing(fingerprint="def")}
    record(FOLDER, [run_of(fixed)])
    assert "gap" not in store.load(FOLDER).recorded(BOARD)
    assert gate(run_of(fixed)) == ""
    commit(".")
    edit(FOLDER / "targets/board.json", '"gap"', "")
    assert "no results are for this target" in gate(run_of(fixed), base="HEAD")


def test_the_main_entry_s_old_reason_does_not_cover_a_target(gate):
    record(FOLDER, [run_of(ENTRIES, BOARD)])
    by_hand("sqrt", max_ulp=500, accepted="faster")
    commit(".")
    with editing(FOLDER, []) as expectations:
        del expectations.others[BOARD].entries["sqrt"]
    assert gate(base="HEAD") == "ulp_grown"


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("manifest.json", '"native"', '"generic"'),
        ("manifest.json", '"options": {}', '"options": {"optimize": false}'),
        ("manifest.json", '"options": {}', '"options": {}, "max_opset": 13'),
        ("targets/board.json", '"options": {}', '"options": {"emulate": true}'),
    ],
)
def test_a_changed_setup_needs_a_reason(gate, file, old, new):
    edit(FOLDER / file, old, new)
    assert gate() == "setup"
    assert cli("accept", "--reason=it is what we ship") == 0
    assert gate() == ""


@pytest.mark.parametrize("target", ["NATIVE", "", " native", "Board"])
def test_merge_refuses_a_misspelt_or_missing_target(target, capsys):
    Path("r.json").write_text(run_of(ENTRIES, Subject(MAIN.backend, target)).render())
    before = snapshot(FOLDER)
    assert cli("merge", "r.json") == 1
    assert ("spell it that way" if target else "name no target") in capsys.readouterr().err
    assert snapshot(FOLDER) == before


def test_every_shard_must_be_there(gate):
    shards = [part_of(ENTRIES, [n for n in ENTRIES if in_shard(n, (k, 2))], shard=(k, 2)) for k in (1, 2)]
    assert gate(*shards) == ""
    for runs in shards[:1], [shards[0], shards[0]], [part_of(ENTRIES, ["sqrt"], slice=(1, 99))]:
        assert "have no result" in gate(*runs)
    assert "have no result" in gate(run_of(ENTRIES, Subject("onnxruntime")))
    assert "have no result" in gate(replace(part_of(ENTRIES, set(ENTRIES) - {"sqrt"}), skipped={"sqrt": "node"}))
    assert "ran with onnx 1.22.0" in gate(run_of(ENTRIES, onnx="1.22.0"))
    assert "no expectations" in gate(*shards, run_of(ENTRIES, Subject(MAIN.backend, "NATIVE")))
    assert "disagree" in gate(run_of(ENTRIES | {"new": passing()}))


@pytest.mark.parametrize("prefix", ["", "derived/"])
def test_a_slice_must_be_whole_and_hold_the_touched_entries(gate, prefix):
    entries = {f"x{n}": passing(group=f"{prefix}Op{n % 4}") for n in range(40)}
    sizes = {"derived": 40} if prefix else {"node": 99}

    def run(names, **scope):
        own = {} if prefix else {name: ON_BOARD[name] for name in members(ON_BOARD | entries) & ON_BOARD.keys()}
        return replace(part_of(own | entries, [*own, *names], BOARD, **scope), suite_sizes=sizes)

    def members(cases):
        return slice_of({name: entry.group for name, entry in cases.items()}, cases, (1, 8))

    record(FOLDER, [replace(run_of(entries, subject), suite_sizes=sizes) for subject in (MAIN, BOARD)])
    commit(".")
    main, names = run_of(ENTRIES | ({} if prefix else entries)), members(entries if prefix else ON_BOARD | entries)
    names &= entries.keys()
    assert gate(main, run(names, slice=(1, 8)), base="HEAD") == ""
    assert "have no result" in gate(main, run(sorted(names)[1:], slice=(1, 8)), base="HEAD")
    assert "have no result" in gate(main, run(names), base="HEAD")  # as when addopts holds the --slice
    by_hand(touched := min(entries.keys() - names), max_ulp=1, accepted="faster")
    assert "have no result" in gate(main, run(names, slice=(1, 8)), base="HEAD"), touched


def test_all_targets_lets_no_target_go_without_a_run(gate):
    shard = part_of(ON_BOARD, [name for name in ON_BOARD if in_shard(name, (1, 4))], BOARD, shard=(1, 4))
    for runs in [], [shard], [part_of(ON_BOARD, [], BOARD, slice=None)]:
        assert gate(run_of(ENTRIES), *runs) == ""
        assert "have no result" in gate(run_of(ENTRIES), *runs, flags=["--all-targets"])


def test_what_a_new_onnx_does_to_a_case_is_not_the_backend_s_fault(gate, capsys):
    changed = ENTRIES | {"case1": failing(group="Op1", fingerprint="00000001 70")}
    record(FOLDER, [run_of(changed, onnx="1.25.0")])
    assert gate(run_of(changed, onnx="1.25.0")) == ""
    cli("diff", "main")
    comment = capsys.readouterr().out
    assert "The case changed (1)" in comment and "Regressions" not in comment

    wobbled = changed | {"case2": failing(group="Op2", fingerprint="00000002 1")}  # as on another CPU
    record(FOLDER, [run_of(wobbled, onnx="1.25.0")])
    assert gate() == "regression"
    by_hand("case2", fingerprint="bad")
    assert "not those of the cases" in gate(run_of(wobbled, onnx="1.25.0"))


@pytest.mark.parametrize(
    "change", [{"fingerprint": "bad"}, {"fingerprint": ""}, {"tolerance": (0.5, 1e-7)}, {"group": "suite-parked"}]
)
def test_under_one_onnx_a_changed_case_needs_a_reason(gate, change):
    by_hand("case1", **change)
    assert gate() == "case_changed"


def test_the_base_is_where_the_branch_left(gate):
    git(".", "switch", "main")
    record(FOLDER, [run_of(ENTRIES | {"gap": passing()})])
    commit(".")
    git(".", "switch", "change")
    assert gate() == ""
    assert "regression" in gate(flags=["--exact"])
    commit(".")
    assert cli("diff", "main", "change") == 0


def test_two_fixes_merge_into_something_that_still_publishes(gate):
    broken = ENTRIES | {name: replace(ENTRIES[name], status="fail") for name in ("case0", "sqrt")}
    shutil.rmtree(FOLDER)
    record(FOLDER, [run_of(broken)])
    commit(".")
    for branch, name in ("one", "case0"), ("two", "sqrt"):
        git(".", "switch", "-c", branch, "change")
        record(FOLDER, [run_of(broken | {name: ENTRIES[name]})])
        commit(".")
    git(".", "merge", "-X", "ours", "one")
    assert gate(run_of(ENTRIES), base="change") == ""
    assert cli("report", "--check", "--base=HEAD", "--html=site") == 0  # the next pull request is not to blame
    assert "41/42" in Path("site/badge.json").read_text()


def test_accept_covers_only_what_is_named_and_keeps_text_as_text(gate, capsys):
    record(FOLDER, [run_of({name: failing(group="Op1") for name in ("case1", "case5")}, size=99)])
    (FOLDER / "targets/board.json").unlink()
    (FOLDER / "Sqrt.json").unlink()
    assert cli("accept", "--reason", " ") == cli("accept", "--reason=x", "case99") == 1
    assert cli("accept", "--reason", HOSTILE, "case1", "board") == 0
    assert gate() == "regression | removed"
    assert cli("accept", "--reason=the rest") == 0
    assert gate() == ""
    assert store.load(FOLDER).retired == {"board": HOSTILE, "sqrt": "the rest"}
    cli("diff", "main")
    assert "<img" not in capsys.readouterr().out


def test_a_mark_needs_a_reason_and_a_link_and_launders_nothing(gate, capsys):
    for reason, link, name in ("", LINK, "sqrt"), ("a race", "javascript:alert(1)", "sqrt"), ("a race", LINK, "sqr"):
        assert cli("mark", "flaky", name, "--reason", reason, "--link", link) == 1
    assert cli("mark", "flaky", "case1", "--reason=a race", "--link", LINK) == 0
    commit(".")
    runs = [run_of(ENTRIES | {"case1": entry}) for entry in (ENTRIES["case1"], failing(group="Op1"))]
    assert gate(*runs) == ""
    assert cli("merge", "0.json", "1.json") == 0
    by_hand("case1", status="pass", max_ulp=499)
    assert gate(base="HEAD") == "ulp_grown"
    by_hand("case1", status="fail")
    assert gate(base="HEAD") == "regression"
    edit(FOLDER / "Sqrt.json", '"pass"', '"do_not_run"')
    assert cli("diff", "main") == 1
    assert 'do_not_run needs a "reason", and a "link"' in capsys.readouterr().err
