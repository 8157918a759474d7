import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from harness_support import HOSTILE, MAIN, cli, failing, passing, run_of, write_expectations
from markdown_it import MarkdownIt

from emx_cgen.harness.store import Subject
from emx_cgen.harness.update import record

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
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
    assert not re.search("<(img|a|script)", page)
    rows = (re.findall("<td>(.*?)</td>", row) for row in page.split("<tr>"))
    return [[html.unescape(re.sub("</?code>", "", cell)) for cell in row] for row in rows]


def test_the_matrix_has_totals_operators_causes_and_failures(folder):
    rows = rendered_rows((folder.parent / "ONNX_SUPPORT.md").read_text())
    assert ["some.backend", "native", "node", "4", "1", "1", "2", "0", "25.0%"] in rows
    assert ["some.backend", "powerpc", "node", "4", "0", "1", "2", "1", "0.0%"] in rows
    assert ["Abs", "1, 6, 13", "float32", "🟡 1/2", "3", "❌ 0/2", "✅ 4/4"] in rows
    assert ["Untested", "5", "", "no official case", "", "–", "–"] in rows
    assert ["type '…' at opset N", "unsupported", "2", "█" * 20] in rows
    assert ["test_abs", "error", "run", "it broke"] in rows
    assert [HOSTILE, "fail", "compare", HOSTILE] in rows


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
    matrix, report = folder.parent / "ONNX_SUPPORT.md", ("report", "--expectations", folder)
    assert cli(*report, "--check") == 0
    matrix.write_text("old")
    assert cli(*report, "--check") == 1
    assert "is stale; run: emx-cgen conformance report" in capsys.readouterr().err
    assert matrix.read_text() == "old"
    assert cli(*report, "--json") == 0
    assert json.loads(capsys.readouterr().out)["totals"][0]["pass"] == 1
    assert cli(*report, "--check") == 0


def test_the_site_has_a_badge_and_refers_to_nothing_else(folder, tmp_path):
    assert cli("report", "--expectations", folder, "--html", tmp_path / "site") == 0
    assert ElementTree.parse(tmp_path / "site/badge.svg").getroot().get("aria-label") == "ONNX 1.24.0: 1/4"
    assert re.findall(r'(?:src|href)="(.*?)"', (tmp_path / "site/index.html").read_text()) == ["data:,", "badge.svg"]


VISIT = """<script>
const texts = (selector) => [...document.querySelectorAll(selector)].map((node) => node.textContent);
const set = (name, value) => {
  form.elements[name].value = value;
  form.elements[name].dispatchEvent(new Event("input", { bubbles: true }));
};
const names = () => texts(".case td:first-child");
const seen = { linked: names() };
set("q", "");
seen.all = names();
seen.images = document.images.length;
seen.untested = texts(".untested td");
seen.backends = texts("#backends > :not(.stack)");
seen.ulp = texts("#ulp > div").slice(0, 3);
document.querySelector(".operator button").click();
seen.folded = names();
set("status", "unsupported");
seen.unsupported = names();
set("backend", "peer");
seen.peer = texts("#count");
set("status", "");
set("backend", data.columns[0]);
document.querySelector("#views [value=heatmap]").click();
seen.heat = texts("#heatmap tbody tr:first-child > *");
document.querySelector(".heat.pass button").click();
seen.drilled = [names(), location.hash.includes("operator=Abs")];
document.body.replaceChildren(element("pre", {}, JSON.stringify(seen)));
</script>"""


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")
def test_the_site_in_a_browser(folder, tmp_path):
    cli("report", "--expectations", folder, "--html", tmp_path / "site")
    page = tmp_path / "site/index.html"
    page.write_text(page.read_text().replace("</body>", VISIT + "</body>"))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    dom = subprocess.run([CHROMIUM, *flags, f"{page.as_uri()}#q=INT4"], capture_output=True, text=True, timeout=120)
    assert json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom.stdout)[1])) == {
        "linked": ["test_add"],
        "all": ["test_abs", "test_abs_int8", HOSTILE, "test_add"],
        "images": 1,
        "untested": ["Untested", "5", "no official case"],
        "backends": ["some.backend (native)", "1/4", "some.backend (powerpc)", "0/4", "peer", "4/4"],
        "ulp": ["00", "01", "1≤4"],
        "folded": [HOSTILE, "test_add"],
        "unsupported": ["test_abs_int8", "test_add"],
        "peer": ["0 of 4 cases"],
        "heat": ["Abs", "1/1", "", "0/1"],
        "drilled": [["test_abs"], True],
    }
