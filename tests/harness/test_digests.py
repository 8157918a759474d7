"""Runs under reproducible=true: their digests, what holds them, and what the matrix says."""

from dataclasses import replace

import numpy as np
import pytest
from harness_support import MAIN, Project, cli, edit, failing, passing, run_of, snapshot, write_expectations

from emx_cgen.errors import HarnessError
from emx_cgen.harness.gate.update import record
from emx_cgen.harness.records import store
from emx_cgen.harness.records.digests import Bits, agreement, contradiction
from emx_cgen.harness.records.expectations import Subject
from emx_cgen.harness.records.verdicts import Result
from emx_cgen.harness.suites.fingerprint import digest_of

A, B, OF_OTHER_INPUTS = (f"{inputs * 8} {outputs * 16}" for inputs, outputs in ("1a", "1b", "2b"))


def reproducible_run(target, **digests):
    results = {
        name: Result(passing() if digest else failing("unsupported"), digest=digest) for name, digest in digests.items()
    }
    return replace(run_of({}, Subject(MAIN.backend, target), 9), options='{"reproducible": true}', results=results)


def test_a_digest_sees_every_bit_and_the_structure():
    nans = np.uint32([0x7FC00000, 0xFFC00000]).view("f")
    zero = np.zeros(2, "f")
    values = [[zero], [-zero], [zero.view("i")], [zero[None]], [[zero]], [nans[:1]], [nans[1:]], [None], [{1: 0.0}]]
    assert len(set(map(digest_of, values))) == len(values)
    assert digest_of([np.float32([1])]) == digest_of((np.array([1], ">f4"),))


def test_only_outputs_of_the_same_inputs_are_compared():
    first = {name: Bits("pass", A) for name in ("same", "different", "inputs", "refused", "absent")}
    second = {"same": Bits("pass", A), "different": Bits("pass", B), "inputs": Bits("pass", OF_OTHER_INPUTS)}
    found = agreement({"x": first, "y": second | {"refused": Bits("unsupported", reason="no room")}})
    assert (found.same, found.different) == (["same"], ["different"])
    assert found.not_compared == {
        "absent": "on y: not run",
        "inputs": "the runs had different inputs",
        "refused": "on y: no room",
    }
    assert agreement({"x": first}).compared == 0


def test_a_result_is_held_to_its_verdict_and_to_every_targets_digest():
    assert "recorded for y" in contradiction(passing(), Bits("pass", A), {"x": A, "y": B}, "x")
    assert "no outputs" in contradiction(passing(), Bits("unsupported"), {"x": A}, "x")
    assert "fail under" in contradiction(passing(), Bits("fail", A), {"x": A}, "x")
    assert not contradiction(failing(), Bits("fail", A), {"x": A, "y": OF_OTHER_INPUTS}, "x")
    assert not contradiction(passing(), Bits("unsupported"), {"y": A}, "x")


def test_recording_leaves_the_entries_alone_and_the_matrix_counts(tmp_path):
    folder = write_expectations(tmp_path / "expectations", {name: passing(3) for name in "abcd"})
    before = snapshot(folder)
    record(folder, [reproducible_run("native", a=A, b=A, c=A), reproducible_run("board", a=A, b=B, c="")])
    after = snapshot(folder)
    assert after.keys() - before.keys() == {"digests/native.json", "digests/board.json"}
    assert before.items() <= after.items()
    text = (tmp_path / "ONNX_SUPPORT.md").read_text()
    assert "**2** of the 4 official cases were compared across 2 target(s)" in text
    assert "**1** have the same bits on all, and 1 differ" in text and "and 1 were not run" in text
    assert cli("agree", "--expectations", folder) == 1
    record(folder, [reproducible_run("board", b=A)])
    assert cli("agree", "--expectations", folder) == 0
    edit(folder / "digests" / "board.json", A, "a")
    with pytest.raises(HarnessError, match=r"board\.json, line 2"):
        store.load(folder)


def test_results_agree_only_if_something_was_compared(tmp_path):
    runs = {"x": reproducible_run("x", a=A), "y": reproducible_run("y", a=A), "plain": run_of({"a": passing()})}
    for name, run in runs.items():
        (tmp_path / name).write_text(run.render())
    assert cli("agree", tmp_path / "x", tmp_path / "y") == 0
    assert cli("agree", tmp_path / "x") == 1
    assert cli("agree", tmp_path / "x", tmp_path / "plain") != 0


def test_a_run_fails_on_bits_that_the_tolerance_would_allow(tmp_path):
    project = Project(tmp_path, ["one", "two"])
    assert project.pytest("--reproducible", "--target=desk", "--update-expectations").returncode == 0
    project.script(two="inexact")
    result = project.pytest("--backend-option=reproducible=true", "--target=board")
    assert "1 failed, 1 passed" in result.stdout and "bits that are recorded for desk" in result.stdout
