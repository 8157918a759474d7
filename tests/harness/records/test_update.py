import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from harness_support import MAIN, cli, failing, passing, run_of, snapshot

from emx_cgen import files
from emx_cgen.comparing.case_folders import SUITE_TOLERANCE
from emx_cgen.comparing.compare import compare
from emx_cgen.errors import HarnessError
from emx_cgen.harness.backends.reasons import clean_reason
from emx_cgen.harness.gate.update import record
from emx_cgen.harness.records import store
from emx_cgen.harness.records.expectations import Column, Subject
from emx_cgen.harness.records.verdicts import Result, contradiction, settle
from emx_cgen.harness.running.execute import measured

ENTRIES = {"a": passing(), "b": passing(10, sum_abs_error=1.0, max_abs_error=0.5), "c": failing(group="Add")}
TARGET = Subject(MAIN.backend, "cortex-m4")


@pytest.fixture
def folder(tmp_path):
    record(tmp_path / "expectations", [run_of(ENTRIES)])
    return tmp_path / "expectations"


def result_of(errors):
    want = np.float32([1, 1, 0.001])
    return measured(passing(), compare(want + np.float32(errors), want, SUITE_TOLERANCE))


def test_rounding_noise_on_a_small_element_neither_fails_nor_rewrites():
    exact, noisy = result_of([0, 0, 0]), result_of([0, 0, 3e-7])
    assert noisy.entry.max_ulp > 2000
    for recorded, now in (exact, noisy), (noisy, exact):
        assert contradiction(recorded.entry, now) == ""
        assert settle(recorded.entry, now) == recorded.entry


def test_a_real_loss_of_accuracy_fails_and_its_repair_is_recorded():
    exact, worse = result_of([0, 0, 0]), result_of([1e-6, 0, 0])
    assert contradiction(exact.entry, worse) == "ULP grew from 0 to 8, past the limit of 4"
    assert settle(worse.entry, exact) == exact.entry


def test_noise_excuses_nothing_when_the_errors_are_the_recorded_ones():
    noisy = result_of([0, 0, 3e-7])
    assert "ULP grew from 5 to" in contradiction(replace(noisy.entry, max_ulp=5), noisy)
    assert settle(replace(noisy.entry, max_ulp=10**6), noisy) == noisy.entry


def test_files_are_sorted_with_one_line_for_each_case(folder):
    assert (folder / "Abs.json").read_text().splitlines() == [
        '{"format": 2, "cases": {',
        '  "a": {"status": "pass", "max_ulp": 0},',
        "",
        '  "b": {"status": "pass", "max_ulp": 10, "max_abs_error": 0.5, "sum_abs_error": 1.0}',
        "}}",
    ]


def test_no_real_change_rewrites_no_byte_even_of_windows_files(folder):
    for path in folder / "Abs.json", folder.parent / "ONNX_SUPPORT.md":
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    before = snapshot(folder.parent)
    assert record(folder, [run_of({**ENTRIES, "a": passing(4), "b": passing(24)})]) == []
    assert snapshot(folder.parent) == before


def test_a_partial_run_changes_one_file_and_loses_no_entry(folder):
    changed = record(folder, [run_of({"c": passing(group="Add")}, size=3)])
    assert [path.name for path in changed] == ["Add.json", "ONNX_SUPPORT.md"]
    assert store.load(folder).main.entries == {**ENTRIES, "c": passing(group="Add")}


def test_only_a_whole_run_drops_entries_and_never_a_skipped_one(folder):
    record(folder, [replace(run_of({"a": passing()}, size=2), skipped={"b": "node"})])
    assert set(store.load(folder).main.entries) == {"a", "b"}
    assert not (folder / "Add.json").exists()


def test_concurrent_updates_lose_nothing(folder):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: record(folder, [run_of({f"new{n}": passing()}, size=99)]), range(16)))
    assert len(store.load(folder).main.entries) == len(ENTRIES) + 16


def test_a_full_disk_changes_no_file(folder, monkeypatch):
    before, encoded = snapshot(folder.parent), files.encoded

    def fail_on_the_matrix(content):
        if content.startswith("# ONNX"):
            raise OSError(28, "No space left on device")
        return encoded(content)

    monkeypatch.setattr(files, "encoded", fail_on_the_matrix)
    with pytest.raises(OSError, match="No space left"):
        record(folder, [run_of({"a": failing()}, size=3)])
    assert snapshot(folder.parent) == before


def test_a_written_reason_lasts_until_the_case_improves(tmp_path):
    record(tmp_path, [run_of({"a": failing(accepted="on purpose")})])
    record(tmp_path, [run_of({"a": failing("error", "run")})])
    assert store.load(tmp_path).main.entries["a"].accepted == "on purpose"
    record(tmp_path, [run_of({"a": passing()})])
    assert store.load(tmp_path).main.entries["a"].accepted == ""


def test_another_onnx_release_takes_a_whole_run(folder):
    with pytest.raises(HarnessError, match="every official case"):
        record(folder, [run_of({"a": passing()}, size=3, onnx="1.25.0")])
    record(folder, [run_of(ENTRIES, onnx="1.25.0")])
    assert store.load(folder).main.onnx == "1.25.0"


def test_a_target_stores_only_what_differs_and_claims_only_what_ran(folder):
    record(folder, [run_of({"a": failing(), "b": passing(12)}, TARGET, size=3)])
    expectations = store.load(folder)
    assert set(json.loads((folder / "targets/cortex-m4.json").read_text())["cases"]) == {"a"}
    assert expectations.expected(TARGET) == {**ENTRIES, "a": failing()}
    assert set(expectations.recorded(TARGET)) == {"a", "b"}
    record(folder, [run_of(ENTRIES, TARGET)])
    assert store.load(folder).others[TARGET] == Column(TARGET, "1.24.0", {"a": passing()}, options="{}")
    record(folder, [run_of({"new": passing()}, size=4)])
    assert "new" not in store.load(folder).recorded(TARGET)


def test_a_target_s_own_failure_does_not_inherit_the_main_entry_s_written_reason(tmp_path):
    record(tmp_path, [run_of({"a": passing(50, accepted="twice as fast")})])
    record(tmp_path, [run_of({"a": failing()}, TARGET)])
    assert store.load(tmp_path).others[TARGET].entries["a"].accepted == ""


def test_the_main_column_alone_sets_the_list_of_operators(folder):
    record(folder, [replace(run_of(ENTRIES, Subject("peer")), operators={"Abs": [1]})])
    assert store.load(folder).operators == run_of(ENTRIES).operators
    record(folder, [replace(run_of(ENTRIES), operators={"Abs": [1, 99]})])
    assert store.load(folder).operators == {"Abs": [1, 99]}


def test_a_written_reason_outlasts_a_pass_that_turns_into_a_failure():
    recorded = passing(100, accepted="known")
    assert settle(recorded, Result(failing(), 0.0, 0)).accepted == "known"


def test_another_backend_inherits_nothing(folder):
    record(folder, [run_of({"a": passing(ops=("Abs",))}, Subject("peer"), size=3)])
    assert store.load(folder).expected(Subject("peer")) == {"a": passing()}
    assert store.load(folder).main.entries == ENTRIES


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('"x": {"status": "pass"} oops', "not valid JSON"),
        ("<<<<<<< HEAD", "merge conflict"),
        ('"x": {"status": "passed"}', "status must be one of"),
        ('"x": {"status": "pass", "max_ulp": "3"}', "max_ulp must be a whole number"),
        ('"x": {"status": "pass", "acepted": "typo"}', "unknown key 'acepted'"),
        ('"x": "pass"', "expected an object"),
        ('"ok": {"status": "fail"}', "appears twice"),
        ('"a": {"status": "pass"}', "also in Abs.json"),
        ('"\udce9": {"status": "pass"}', "not UTF-8"),
    ],
)
def test_a_malformed_file_is_named_with_its_line_and_left_alone(folder, line, problem):
    text = f'{{"format": 1, "cases": {{\n"ok": {{"status": "pass"}},\n{line}\n}}}}'
    (folder / "Bad.json").write_bytes(text.encode(errors="surrogateescape"))
    before = snapshot(folder)
    with pytest.raises(HarnessError, match=rf"Bad\.json, line 3: .*{problem}"):
        record(folder, [run_of(ENTRIES)])
    assert snapshot(folder) == before


def merge(tmp_path, *runs):
    files = [tmp_path / f"{number}.json" for number in range(len(runs))]
    for file, run in zip(files, runs):
        file.write_text(run.render())
    return cli("merge", *files, "--expectations", tmp_path / "merged")


def test_merging_machines_keeps_the_worse_ulp_and_warns_of_gaps(tmp_path, capsys):
    assert merge(tmp_path, *(run_of({"a": passing(ulp)}, size=2) for ulp in (3, 90, 7))) == 0
    assert store.load(tmp_path / "merged").main.entries == {"a": passing(90)}
    assert "1 case(s) have no result" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("other", "problem"),
    [
        (run_of({"a": failing()}), "a is pass in one file and fail at compare in another"),
        (run_of({"a": passing()}, onnx="1.22.0"), "differ in onnx"),
        (replace(run_of({"a": passing()}), options='{"fast": true}'), "differ in backend options"),
        (run_of({"a": passing(group="../outside")}), "group must be"),
        (replace(run_of({}), suite_sizes={}), "not a results file"),
    ],
)
def test_results_that_do_not_fit_together_are_refused(tmp_path, capsys, other, problem):
    assert merge(tmp_path, run_of({"a": passing()}), other) == 1
    assert problem in capsys.readouterr().err
    assert not (tmp_path / "merged").exists()


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("cc: /tmp/x1/m.c:3:1: error\nmore", "cc: PATH error more"),
        ("cannot open 'C:\\Users\\me\\m.c'", "cannot open 'PATH'"),
        ("<Node at 0x7f12ab34cd50> of int8/uint8", "<Node at ADDRESS> of int8/uint8"),
        ("the compiler said:\n  no", "the compiler said: no"),
    ],
)
def test_reasons_are_one_line_free_of_paths_and_addresses(message, reason):
    assert clean_reason(message) == reason
