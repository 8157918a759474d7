import html
import json
import re
from xml.etree import ElementTree

import pytest
from harness_support import HOSTILE, MAIN, cli, failing, passing, run_of, write_expectations
from markdown_it import MarkdownIt
from publishing_support import CHIP, as_first_released, commit, entry, full_size, git, sample, save

from emx_cgen.harness.gate.update import record
from emx_cgen.harness.publishing import matrix
from emx_cgen.harness.records import store
from emx_cgen.harness.records.expectations import Column, Expectations, Subject

ENTRIES = {
    "test_abs": passing(3, types=("float32",)),
    "test_abs_int8": failing("unsupported", "compile", reason="type 'int8' at opset 13", types=("int8",)),
    "test_add": failing("unsupported", "compile", reason="type 'int4' at opset 14", group="Add", types=("int4",)),
    HOSTILE: failing(reason=HOSTILE, group="Add", types=("float32",)),
}


@pytest.fixture
def folder(tmp_path):
    target = run_of({**ENTRIES, "test_abs": failing("error", "run")}, Subject(MAIN.backend, "powerpc"))
    peer = run_of(dict.fromkeys(ENTRIES, passing()), Subject("peer"))
    record(tmp_path / "expectations", [run_of(ENTRIES), target, peer])
    return tmp_path / "expectations"


def rendered_rows(markdown):
    page = MarkdownIt("commonmark").enable("table").render(markdown)
    assert not re.search('<(img|script|a (?!href="https://example.test/))', page)
    rows = (re.findall("<td>(.*?)</td>", row) for row in page.split("<tr>"))
    return [[html.unescape(re.sub("</?code>", "", cell)) for cell in row] for row in rows]


def test_the_matrix_has_totals_operators_causes_and_failures(folder):
    rows = rendered_rows((folder.parent / "ONNX_SUPPORT.md").read_text())
    assert ["some.backend", "native", "node", "4", "1", "1", "2", "0", "0", "0", "0", "0", "25.0%"] in rows
    assert ["some.backend", "powerpc", "node", "4", "0", "1", "2", "1", "0", "0", "0", "0", "0.0%"] in rows
    assert ["Abs", "", "not recorded", "1/2 (🚫 1)", "3", "0/2 (❌ 1, 🚫 1)", "✅ 2/2"] in rows
    assert ["type '…' at opset N", "refused", "2"] in [row[:3] for row in rows]
    assert [row for row in rows if row][:2] == [
        ["some.backend (native)", "1 (25.0%)", "1", "2", "0", "0"],
        ["peer", "4 (100.0%)", "0", "0", "0", "0"],
    ]
    assert ["test_abs", "error", "run", "it broke"] in rows
    assert [HOSTILE, "failed", "compare", HOSTILE] in rows


def test_names_and_reasons_stay_text_in_the_diff(folder, tmp_path, capsys):
    write_expectations(tmp_path / "base", {HOSTILE: passing()})
    assert cli("diff", tmp_path / "base", folder) == 1
    assert [f"❌ {HOSTILE}", "native", "pass, 0 ULP", "fail at compare", HOSTILE] in rendered_rows(
        capsys.readouterr().out
    )


def test_the_matrix_stays_small_enough_for_github_and_lists_every_case(tmp_path):
    entries = {f"test_{'long_' * 10}{number}": failing(reason=f"{number} {'why ' * 50}") for number in range(2300)}
    record(tmp_path, [run_of(entries)])
    text = (tmp_path / "ONNX_SUPPORT.md").read_text()
    assert len(text.encode()) < 500 * 1024
    assert text.count("`test_long_") == 2300


def test_check_fails_on_a_stale_matrix_and_writes_nothing(folder, capsys):
    path, report = folder.parent / "ONNX_SUPPORT.md", ("report", "--expectations", folder)
    assert cli(*report, "--check") == 0
    path.write_text("old")
    assert cli(*report, "--check") == 1
    assert "is stale; run: emx-cgen conformance report" in capsys.readouterr().err
    assert path.read_text() == "old"
    assert cli(*report, "--json") == 0
    assert json.loads(capsys.readouterr().out)["totals"][0]["pass"] == 1
    assert cli(*report, "--check") == 0


def badge(folder):
    assert cli("report", "--expectations", folder, "--html", folder / "site") == 0
    endpoint = json.loads((folder / "site/badge.json").read_text())
    label = ElementTree.parse(folder / "site/badge.svg").getroot().get("aria-label")
    assert label == f"{endpoint['label']}: {endpoint['message']}"
    return endpoint["message"], endpoint["color"]


def test_the_matrix_shows_what_was_tested_and_no_more():
    text = matrix.render(sample())
    rows = rendered_rows(text)
    assert "**5 of 11** official cases" in text and "(1 not recorded, 1 skipped, 1 marked do-not-run, 1 flaky)" in text
    assert ["some.backend", "native", "node", "11", "5", "1", "1", "0", "1", "1", "1", "1", "45.4%"] in rows
    # Abs also has a version 6, and Gather's int64 is its indices.
    assert ["Abs", "❌ 13", "✅ float32, uint8 ❌ float64 🚫 int8", "2/4 (❌ 1, 🚫 1)"] in [row[:4] for row in rows]
    assert ["Gather", "❌ 13", "✅ float32 ❌ int32 ⬜ bool"] in [row[:3] for row in rows]
    assert ["Neg", "", "", "no official case", "", "–", "–"] in rows
    assert ["test_sqrt_skipped", "skipped", "", "no libm"] in rows
    assert "`peer 1.5` ran with --max-opset 12, which stamped 1 case(s)" in text
    assert "at most one machine epsilon counts as 0" in text
    address = "https://example.test/issues/1?a=%28b%29%7Cc"
    link = f'<a href="{address}">'
    marks = [[*row[:4], row[4].startswith(link)] for row in rows if row and row[0].startswith("test_gather_")]
    assert marks == [
        ["test_gather_flaky", "native, cortex-m4", "flaky", "races with itself", True],
        ["test_gather_hangs", "native, cortex-m4", "do not run", "hangs the board", True],
    ]


def test_the_matrix_has_each_cell_on_each_backend():
    rows = rendered_rows(matrix.render(sample()))
    cells = {tuple(row[:2]): row[2:] for row in rows if len(row) == 6}
    assert cells["Abs", "6"] == ["f16 ⬜ f64 f32 i64 i32 i16 i8 u64 u32 u16 u8", "✅", "⬜", "✅"]
    # On the chip, one of the two cases of float32 never ran.
    assert cells["Abs", "13"][1:3] == ["❌ f64, 🚫 i8, ✅ the rest", "❌ f64, 🚫 i8, 🟡 f32, ✅ the rest"]
    # The peer ran the case of float32 as Gather-11.
    assert cells["Gather", "13"][3] == "⬜ f32, ✅ the rest"
    assert ["some.backend (cortex-m4)", "3", "2", "2", "1", "2", "30.0%"] in rows
    assert ["no witness runs it", "1", "Resize"] in rows


def test_json_has_the_coverage(tmp_path, capsys):
    expectations = sample()
    expectations.operators = {"Abs": [13]}  # which allows 12 types
    expectations.main.entries = {name: e for name, e in expectations.main.entries.items() if e.group == "Abs"}
    expectations.others, expectations.unjudged = {}, {}
    assert cli("report", "--expectations", save(expectations, tmp_path), "--json") == 0
    assert json.loads(capsys.readouterr().out)["coverage"] == {"cells": 12, "judged": 4, "passed": 2}


def test_a_run_of_one_case_is_not_published_as_the_whole_suite(tmp_path, capsys):
    main = Column(MAIN, "1.24.0", {"test_abs": entry("Abs-13 float32")})
    unrecorded = {"test_abs_more": "Abs", "test_conv": "Conv"}
    save(Expectations(main, operators={"Abs": [13], "Conv": [22]}, unrecorded=unrecorded), tmp_path)
    assert badge(tmp_path) == ("1/3", "#c62828")
    assert ["Conv", "", "not recorded", "⬜ 0/1", ""] in rendered_rows((tmp_path / "ONNX_SUPPORT.md").read_text())
    capsys.readouterr()
    cli("report", "--expectations", tmp_path, "--json")
    assert json.loads(capsys.readouterr().out)["coverage"]["passed"] == 0  # test_abs_more may fail in float32


def test_files_of_the_first_release_claim_only_what_they_hold(tmp_path):
    assert badge(save(as_first_released(sample()), tmp_path)) == ("5/7 recorded", "#55657a")
    text = (tmp_path / "ONNX_SUPPORT.md").read_text()
    assert "(recorded cases only)" in text
    assert ["Gather", "✅ 13", "not recorded", "✅ 1/1", "3"] in rendered_rows(text)
    assert ["Neg", "", "", "no recorded case", ""] in rendered_rows(text)


def test_the_matrix_of_every_cell_on_eight_backends_can_be_rendered():
    expectations = full_size()
    expectations.others[CHIP].entries = {
        name: failing(reason="why " * 50, group=own.group)
        for name, own in expectations.main.entries.items()
        if own.suite == "derived"
    }
    text = matrix.render(expectations)
    assert len(text.encode()) < 500 * 1024
    assert "do not fit this page" not in text and "more derived cases, listed on the site" in text


def test_two_merged_fixes_do_not_stop_the_site_or_later_changes(tmp_path, capsys):
    folder, report = tmp_path / "expectations", ("report", "--expectations", tmp_path / "expectations")
    operators = [f"Op{number:02}" for number in range(12)]
    failures = {f"test_{name}": failing(group=name, reason=f"{name} broke") for name in operators}

    def fix(branch, operator):
        git(tmp_path, "checkout", "--quiet", "-b", branch, "start")
        record(folder, [run_of({f"test_{operator}": passing(group=operator)}, size=12)])
        commit(tmp_path, branch)

    git(tmp_path, "init", "--quiet", "--initial-branch=start")
    record(folder, [run_of(failures)])
    commit(tmp_path, "start")
    fix("one", "Op01")
    fix("two", "Op09")
    git(tmp_path, "merge", "--quiet", "--no-edit", "one")
    assert store.load(folder).main.entries["test_Op01"].status == "pass"
    assert cli(*report, "--check") == 1
    assert cli(*report, "--check", "--base", "one") == 1

    capsys.readouterr()
    assert cli(*report, "--check", "--base", "HEAD", "--html", tmp_path / "site") == 0
    assert "is stale, though neither it nor the expectations changed since HEAD" in capsys.readouterr().err
    assert json.loads((tmp_path / "site/badge.json").read_text())["message"].startswith("2/12")
    (tmp_path / "ONNX_SUPPORT.md").write_text("everything passes")
    assert cli(*report, "--check", "--base", "HEAD") == 1
    assert cli(*report, "--check", "--base", "nowhere") != 0
    assert "nowhere" in capsys.readouterr().err
