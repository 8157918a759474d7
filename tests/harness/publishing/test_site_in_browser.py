"""The site, as a person uses it. Every page is opened from a file, with the network off."""

import json
import re
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from harness_support import HOSTILE, cli
from publishing_support import (
    CHIP,
    LINK,
    LONG_REASON,
    NESTED,
    PEER,
    as_first_released,
    commit,
    full_size,
    git,
    outcome,
    sample,
    save,
)

from emx_cgen.files import write_folder
from emx_cgen.harness.publishing.coverage import Coverage
from emx_cgen.harness.publishing.ledger import Ledger
from emx_cgen.harness.publishing.lookup import cells_used
from emx_cgen.harness.publishing.site import write_site
from emx_cgen.harness.records import store
from emx_cgen.harness.suites.describe import standard_operators
from emx_cgen.harness.suites.official import load_official, official_cases

PHONE = {"width": 360, "height": 740}


def publish(expectations, folder):
    write_site(Coverage(Ledger(expectations)), folder, folder)
    return (folder / "index.html").as_uri()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return publish(sample(), tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def large_site(tmp_path_factory):
    return publish(full_size(), tmp_path_factory.mktemp("large"))


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def names(page):
    return texts(page, ".case th")


def search(page, words):
    page.fill("[name=q]", words)
    page.press("[name=q]", "Enter")


def back(page, selector):
    page.go_back()
    page.wait_for_selector(selector)


def heat_cell(page, name):
    return page.locator(f'#heatmap a[title^="{name}:"]')


def test_totals_are_over_the_whole_suite_with_official_ones_apart(page, site):
    page.goto(site)
    assert texts(page, "#figures dd") == [
        "5 of 11 (1 not recorded, 1 skipped, 1 marked do-not-run, 1 flaky)",
        "13.1% 10 of 76",
        "60.0% 6 of 10",
    ]
    assert texts(page, "#backends thead th") == ["Backend", "Official cases", "Derived cases"]
    assert texts(page, "#backends .score") == ["5/11", "3/3", "4/11", "1/3", "8/11", "3/3"]
    assert texts(page, ".without-cases > *") == ["Neg", "○ no case"]
    page.select_option("[name=status]", "skipped")
    assert (names(page), texts(page, ".reasons")) == (["test_sqrt_skipped"], ["native skipped: no libm"])


def test_an_operator_shows_the_versions_and_data_types_that_were_tested(page, site):
    page.goto(f"{site}#operator=Gather")
    assert texts(page, ".operator .fact .chip") == ["≈ 13", "○ 11", "✓ float32", "≈ int32", "– bool", "○ 11 types"]
    assert "ran with --max-opset 12, which stamped 1 case(s)" in page.inner_text(".pair")
    assert texts(page, ".reasons")[0] == "peer passed, stamped with opset 12"
    page.select_option("[name=type]", "int64")  # the type of test_gather's indices
    assert page.inner_text("#empty p") == "No case tests Gather in int64."


def test_reasons_are_whole_and_stay_text_and_marks_have_their_links(page, tmp_path):
    expectations = sample()
    entries = expectations.main.entries
    entries["test_gather_hangs"] = replace(entries["test_gather_hangs"], link="javascript:void(0)")
    page.goto(publish(expectations, tmp_path))
    assert HOSTILE in names(page) and {HOSTILE, LONG_REASON} <= set(texts(page, ".reasons span"))
    assert f"native, cortex-m4 flaky: races with itself {LINK}" in texts(page, ".reasons")
    assert "native, cortex-m4 do not run: hangs the board" in texts(page, ".reasons")
    assert page.eval_on_selector_all("a:not([href^='#'])", "all => all.map(a => a.getAttribute('href'))") == [LINK]
    assert page.locator("img").count() == 0


def test_the_histogram_filters_and_the_table_sorts_by_ulp(page, site):
    page.goto(site)
    assert "0 is exact, and ≤ε is off by at most one machine epsilon" in page.inner_text(".pair")
    assert page.inner_text(".case:has(th:text-is('test_abs')) .chosen") == "✓ ≤ 1 ε"
    page.click("#ulp a:has-text('≤64')")
    assert (names(page), page.input_value("[name=ulp]")) == (["test_resize_cubic"], "17-64")
    page.click("#clear")
    page.click("thead a:text('Worst ULP')")
    assert names(page)[:4] == ["test_resize", "test_resize_cubic", "test_gather", "test_abs"]
    assert texts(page, ".operator th") == []


def test_the_heat_map_tells_the_states_apart_on_each_backend(page, site):
    page.goto(f"{site}#view=heatmap")
    cells = ["Abs-13 in float32", "Abs-13 in float64", "Abs-13 in int8", "Abs-6 in float16", "Resize-19 in string"]
    assert [heat_cell(page, name).inner_text() for name in cells] == ["✓", "✗", "⊘", "✓", "○"]
    assert heat_cell(page, "Abs-6 in bfloat16").count() == 0
    page.click("#backends a:has-text('cortex-m4')")
    assert [heat_cell(page, name).inner_text() for name in cells] == ["◐", "✗", "⊘", "○", "○"]
    page.select_option("[name=cell]", "refused")
    assert texts(page, "#heatmap tbody th") == ["Abs", "13", "Resize", "19"]
    heat_cell(page, "Resize-19 in float32").click()
    assert texts(page, ".case .chosen") == ["⊘ refused", "✓ 20 ULP"]


def test_back_returns_to_the_heat_map_cell(page, large_site):
    page.goto(f"{large_site}#view=heatmap")
    cell = heat_cell(page, "Resize-13 in float16")
    cell.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    cell.click()
    assert names(page) and all(name.startswith("Resize-13-float16-") for name in names(page))
    assert 0 < page.locator(".case").first.bounding_box()["y"] < 800
    back(page, "#heatmap")
    assert page.evaluate("scrollY") == place > 5000
    assert page.evaluate("document.activeElement.title").startswith("Resize-13 in float16")


def test_one_search_is_one_step_back(page, site):
    page.goto(f"{site}#status=pass")
    for words, found in ("r", 4), ("resize", 2):
        page.fill("[name=q]", words)
        page.wait_for_url(re.compile(f"q={words}&"))
        assert len(names(page)) >= found
    back(page, ".case:has-text('test_abs')")
    assert page.url.endswith("#status=pass") and page.input_value("[name=q]") == ""


def test_open_rows_are_part_of_the_link(page, site, large_site):
    page.goto(large_site)
    page.click(".operator button:text-is('Acos')")
    opened = names(page)
    page.click("#backends a:text('openvino')")
    page.reload()
    assert names(page) == opened and {name.partition("-")[0] for name in opened} == {"Acos"}
    page.goto(site)  # few cases are open from the start
    page.click(".operator button:text-is('Abs')")
    page.reload()
    assert "test_abs" not in names(page) and "test_resize" in names(page)


def test_a_link_says_what_it_names_in_vain(page, site):
    page.goto(f"{site}#backend=gone&operator=Abs&type=float3&open=<b>Old&colour=red")
    named = [re.search("the (.*) “(.*)”", text).groups() for text in texts(page, "#notices p")]
    assert named == [("backend", "gone"), ("type", "float3"), ("operator", "<b>Old"), ("setting", "colour")]
    assert texts(page, ".operator th") == ["Abs"]


def test_a_link_survives_a_new_version_of_its_backend(page, site, tmp_path):
    page.goto(site)
    page.select_option("[name=backend]", "peer")
    page.select_option("[name=status]", "error")
    upgraded = sample()
    upgraded.others[PEER].version = "2.0"
    newer = publish(upgraded, tmp_path)
    for fragment in page.url.partition("#")[2], "backend=peer+1.5&status=not+passing&operator=Abs&view=operators":
        page.goto(f"{newer}#{fragment}")
        assert (names(page), texts(page, "#notices p")) == (["test_abs_uint8"], [])


@pytest.mark.parametrize(
    ("fragment", "why"),
    [
        ("operator=Resize&type=float16", "No case tests Resize in float16."),
        ("q=resize+float16", "No case tests Resize in float16."),
        ("q=Abs-6+int8", "No case tests Abs-6 in int8."),
        ("operator=Resize&type=string", "No case tests Resize in string. Not judged: no witness runs it"),
        ("operator=Abs&type=bool", "No case tests Abs in bool. The standard does not allow that."),
        ("q=sqrt+float32", "No recorded case tests Sqrt in float32. Some cases of Sqrt have no entry"),
        ("view=heatmap&operator=Abs&type=bool", "The standard does not allow Abs in bool."),
        ("operator=Resize&status=fail", "On some.backend (native), none of the 2 cases fits the result “failed”."),
        ("q=nonsense", "No case matches “nonsense”."),
    ],
)
def test_an_empty_result_says_why(page, site, fragment, why):
    page.goto(f"{site}#{fragment}")
    assert page.inner_text("#empty p").startswith(why)
    page.locator("#empty a").first.click()  # each offer finds something
    assert page.locator("#empty").count() == 0


def test_search_covers_types_targets_and_reasons(page, site):
    page.goto(site)
    for words, found in {
        "INT8": ["test_abs_int8"],
        "float16": ["Abs-6-float16"],
        "gather int32": ["test_gather_flaky"],
        "races": ["test_gather_flaky"],
        "peer segmentation": ["test_abs_uint8"],
        "cortex flash": ["test_resize"],
        "resize-19 float32 cortex-m4": ["test_resize", "test_resize_cubic"],
    }.items():
        search(page, words)
        assert names(page) == found, words
    assert texts(page, "#operators thead .chosen") == ["cortex-m4"]
    page.select_option("[name=backend]", "peer")
    assert page.input_value("[name=q]") == "resize-19 float32"
    search(page, "flash")
    assert "On some.backend (cortex-m4): 1 case" in texts(page, "#empty li")


def test_they_fail_we_pass(page, site):
    page.goto(site)
    page.select_option("[name=compare]", label="They fail, we pass: any other")
    assert names(page) == ["test_abs_uint8"]
    page.select_option("[name=compare]", label="They fail, we pass: cortex-m4")
    assert names(page) == ["test_resize"]  # and not those that never ran there
    page.select_option("[name=compare]", label="They pass, we fail: peer")
    assert names(page) == [HOSTILE, "test_abs_int8", "test_gather_flaky"]
    page.goto(f"{site}#view=heatmap&compare=ahead")
    assert [page.get_attribute("#heatmap td a", "title").partition(":")[0]] == ["Abs-13 in uint8"]


def test_cells_that_are_not_judged_and_disagreements_are_listed(page, site):
    page.goto(site)
    page.click("#views a:has-text('Not judged')")
    assert texts(page, "#gaps tbody tr:last-child > *") == ["no witness runs it", "1", "Resize 19 in string"]
    page.click("#views a:has-text('Disagreements')")
    assert texts(page, "#disagreements td p") == ["onnxruntime -1", f"numpy {HOSTILE}"]


@pytest.mark.parametrize("view", ["operators", "heatmap"])
def test_a_large_page_keeps_its_headings_in_view_and_has_few_tab_stops(page, large_site, view):
    page.goto(f"{large_site}#view={view}")
    assert page.evaluate("document.querySelectorAll('*').length") < 30_000
    stops = "[...document.querySelectorAll('a, button, input, select')].filter(e => e.tabIndex >= 0 && e.offsetParent)"
    assert page.evaluate(f"{stops}.length") <= 15
    page.evaluate("scrollTo(0, 3000)")
    last = page.locator(f"#{view} thead th").last.bounding_box()
    assert last["y"] == pytest.approx(0, abs=1) and last["x"] + last["width"] <= 1280
    assert page.evaluate("document.documentElement.scrollWidth") == 1280


def test_long_lists_come_in_portions(page, large_site):
    page.goto(f"{large_site}#operator=Identity")
    total = int(page.inner_text("#count").split()[0])
    assert len(names(page)) == 100 < total
    while page.locator(".more").count():
        page.click(".more button")
    assert len(set(names(page))) == total


def test_the_keyboard_reaches_every_link(page, site):
    page.goto(site)
    page.focus("[name=sort]")
    for key in "Tab", "Tab", "Tab", "ArrowDown", "ArrowDown", "Enter":  # backends, histogram, table, Abs, Gather
        page.keyboard.press(key)
    assert page.url.endswith("#closed=Gather") and page.evaluate("document.activeElement.textContent") == "Gather"
    page.goto(f"{site}#view=heatmap")
    heat_cell(page, "Abs-6 in float64").focus()
    for key in "ArrowRight", "ArrowDown", "Enter":
        page.keyboard.press(key)
    assert names(page) == ["Abs-13-float32", "test_abs"]


def test_a_phone_shows_case_and_reason_together(page, site, large_site):
    page.set_viewport_size(PHONE)
    views = [
        f"{site}#view={view}" for view in ("heatmap", "gaps", "disagreements", "causes", "lookup", "trend", "operators")
    ]
    for address in large_site, *views:
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], address
    page.click("#more-filters")
    page.select_option("[name=status]", "flaky")
    name, result, reason = (page.locator(part).bounding_box() for part in (".case th", ".case .chosen", ".reasons p"))
    assert result["y"] == name["y"] and 0 <= reason["y"] - name["y"] - name["height"] < 10
    assert max(box["x"] + box["width"] for box in (name, result, reason)) <= PHONE["width"]


def test_the_page_uses_nothing_that_browsers_of_2022_lack(tmp_path):
    publish(sample(), tmp_path)
    source = (tmp_path / "index.html").read_text(encoding="utf-8")
    script = (
        r"(Map|Object)\.groupBy|\.(toSorted|toReversed|findLast|with|union|intersection|at)\(|\.aria[A-Z]|\(\?<[=!]"
    )
    style = r"light-dark\(|color-mix\(|oklch\(|:has\(|@container|@layer|subgrid|\d[dsl]vh|text-wrap|[;{] *rotate:"
    assert re.search(f"{script}|{style}", source) is None


def test_files_of_the_first_release_claim_only_what_they_hold(page, tmp_path):
    site = publish(as_first_released(sample()), tmp_path)
    page.goto(f"{site}#operator=Gather&version=13")
    assert texts(page, "#figures dd") == ["5 of 7 (recorded cases only)"]
    assert texts(page, ".fact:is(td)") == ["✓ 13", "not recorded", "13", "in and out: float32, int64"]
    page.click("#views a:has-text('version')")
    assert "pytest conformance --update-expectations" in page.inner_text("#empty")


def test_the_trend_follows_the_git_history(page, tmp_path):
    folder, expectations = tmp_path / "clone/expectations", as_first_released(sample())
    entries = expectations.main.entries

    def visit(folder):
        assert cli("report", "--expectations", folder, "--html", tmp_path / "site") == 0
        page.goto("about:blank")
        page.goto(f"{(tmp_path / 'site/index.html').as_uri()}#view=trend")

    visit(save(expectations, folder))
    assert "no git history" in page.inner_text("#empty")
    git(folder.parent, "init", "--quiet")
    commit(folder, "Record")
    (folder / "Abs.json").write_text("<<<<<<< a conflict")
    commit(folder, "Break a file")
    entries["test_abs_int8"] = entries["test_abs_uint8"]
    commit(save(expectations, folder), HOSTILE)
    (folder.parent / "other.txt").write_text("no change of the expectations")
    commit(folder, "Write something else")
    entries["test_resize"] = replace(entries["test_resize"], max_ulp=2)
    visit(save(expectations, folder))
    assert texts(page, "#trend td") == ["6", "20 −880", "6 +1", "900", "5", "900"]
    subjects = page.eval_on_selector_all("#trend tbody th", "all => all.map(th => th.firstChild.textContent)")
    assert subjects == ["Not committed", HOSTILE, "Record"]
    assert "1 could not be read" in page.inner_text("#count")
    assert texts(page, "#trend li") == [
        "test_resize: passed with 900 ULP → passed with 2 ULP",
        "test_abs_int8: refused → passed",
    ]
    heights = page.eval_on_selector_all("g.passes circle", "all => all.map(dot => dot.cy.baseVal.value)")
    assert heights[0] > heights[1] == heights[2]

    git(tmp_path, "clone", "--quiet", "--depth=1", folder.parent.as_uri(), "shallow")
    visit(tmp_path / "shallow/expectations")
    assert "The clone is shallow" in page.inner_text("#count")


def test_the_trend_names_the_changed_cases_of_any_target_and_leaves_out_other_commits(page, tmp_path):
    folder, expectations = tmp_path / "expectations", sample()
    entries = expectations.main.entries
    git(save(expectations, folder).parent, "init", "--quiet")
    commit(folder, "Record")
    expectations.others[PEER].entries["test_abs"] = outcome(entries["test_abs"], "fail", "compare")
    commit(save(expectations, folder), "Record a peer")
    entries["test_abs_uint8"] = replace(entries["test_abs_uint8"], max_ulp=900)
    commit(save(expectations, folder), "Lose accuracy")
    for name in "test_abs", "Abs-13-bfloat16":
        expectations.others[CHIP].entries[name] = outcome(entries[name], "fail", "compare")
    commit(save(expectations, folder), "Lose two passes")
    page.goto(f"{publish(expectations, folder)}#view=trend")
    subjects = page.eval_on_selector_all("#trend tbody th", "all => all.map(th => th.firstChild.textContent)")
    assert subjects == ["Lose two passes", "Lose accuracy", "Record"]
    assert texts(page, "#trend li.worse") == [
        "Abs-13-bfloat16 on cortex-m4: passed → failed",
        "test_abs on cortex-m4: passed → failed",
        "test_abs_uint8: passed → passed with 900 ULP",
    ]


def test_search_takes_an_opset_several_operators_and_short_types(page, site):
    page.goto(site)
    for words, found in {
        "Abs 12 fp16": ["Abs-6-float16"],
        "abs-11 half": ["Abs-6-float16"],
        "Gather, Resize opset 21 fp32": ["test_gather", "test_resize", "test_resize_cubic"],
        "Gather Abs 17 i32": ["test_gather_flaky"],
    }.items():
        search(page, words)
        assert names(page) == found, words
    search(page, "Abs 17 fp16")
    assert page.inner_text("#empty p") == "No case tests Abs-13 in float16."
    page.goto(f"{site}#view=heatmap&q=Abs+Gather+12+float32")
    assert texts(page, "#heatmap tbody th") == ["Abs", "6", "Gather", "11"]


def test_each_recorded_cell_agrees_with_the_cases_that_it_leads_to(page, tmp_path):
    expectations = store.load(Path(__file__).parents[3] / "expectations")
    write_site(Coverage(Ledger(expectations)), tmp_path, tmp_path, with_trend=False)
    page.goto((tmp_path / "index.html").as_uri())
    checked, differing = page.evaluate("""() => {
      const stamped = (column) => cells.filter((cell) => !cell.notJudged &&
        (borrowed[column].has(cell.index) || cell.cases.some((item) => item.results[column].ranAs)));
      const pairs = columns.flatMap((_, column) => stamped(column).map((cell) => [cell, column]));
      return [pairs.length, pairs.filter(([{ operator, version, type, states }, column]) => {
        const found = selectCases({ ...state, column, operator, version: String(version), type });
        const has = (...wanted) => found.some((item) => wanted.includes(item.results[column].status));
        const passed = has("unrecorded", "skipped", "do_not_run") ? "partial" : "passed";
        const rest = has("unsupported") ? "refused" : has("pass") ? passed : "untested";
        return states[column] !== (has("fail", "error", "flaky") ? "failed" : rest);
      }).map(([cell, column]) => `${cellText(cell)} on ${columns[column].key}`)];
    }""")
    assert checked > 91 and differing == []
    assert page.evaluate("document.documentElement.scrollWidth") == 1280
    assert page.locator("#operators thead th").first.bounding_box()["width"] > 150


def test_accepted_reasons_causes_witnesses_and_faults_are_shown(page, tmp_path):
    expectations = sample()
    entries = expectations.main.entries
    entries["test_resize"] = replace(entries["test_resize"], accepted="a faster cubic")
    facts = {"backend": "peer", "kind": "crash", "operators": ["Abs"], "specification": HOSTILE}
    write_folder(tmp_path / "findings/peer/abs", {"finding.json": json.dumps(facts), "report.md": HOSTILE})
    site = publish(expectations, tmp_path)
    page.goto(f"{site}#q=accepted")
    assert names(page) == ["test_resize"] and "native passed. Accepted: a faster cubic" in texts(page, ".reasons p")
    page.goto(f"{site}#view=causes&backend=peer")
    assert texts(page, "#causes tbody th") == ["! error segmentation fault"]
    page.click("#causes a")
    assert names(page) == ["test_abs_uint8"]
    page.click("#views a:has-text('Faults')")
    page.click("#clear")
    assert texts(page, "#faults td p, #faults pre") == [HOSTILE, HOSTILE]
    assert (tmp_path / page.get_attribute("#faults a", "href")).is_file()
    expectations.disagreements["other"] = replace(
        expectations.disagreements["Abs-13-int64-least"], testimony={"a and b": ""}
    )
    page.goto("about:blank")
    page.goto(f"{publish(expectations, tmp_path)}#view=disagreements")
    page.select_option("[name=witness]", "b")
    assert texts(page, "#disagreements code")[0::2] == ["other"]


def test_a_phone_keeps_the_version_in_view(page, large_site):
    page.set_viewport_size(PHONE)
    page.goto(f"{large_site}#view=heatmap&operator=Cast")
    version = page.locator("#heatmap tbody .version").first
    before = version.bounding_box()["x"]
    page.evaluate("document.querySelector('.scrolls').scrollLeft = 300")
    assert page.evaluate("document.querySelector('.scrolls').scrollLeft") == 300
    assert version.bounding_box()["x"] == pytest.approx(before, abs=1)


def test_a_dropped_model_is_looked_up_in_the_page(page, tmp_path):
    site = publish(replace(sample(), operators=standard_operators()), tmp_path)
    data = list(onnx.parser.parse_model(NESTED).SerializeToString())
    page.goto(site)
    page.evaluate(
        """(data) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([new Uint8Array(data)], "m.onnx"));
      document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }""",
        data,
    )
    page.wait_for_selector("#lookup")
    assert texts(page, "#lookup .chip") == ["✗ failed", "✗ failed", "○ untested"]
    assert texts(page, "#lookup p")[0] == "Abs-13 float64: 1 node, such as “deep”"
    assert "no guarantee" in page.inner_text("main")
    (tmp_path / "cut.onnx").write_bytes(bytes(data[:-9]))
    page.set_input_files("#drop input", tmp_path / "cut.onnx")
    page.wait_for_selector("#count:has-text('cut.onnx is not an ONNX model')")


def test_the_page_finds_the_same_cells_in_a_model_as_the_command(page, tmp_path):
    page.goto(publish(full_size(10), tmp_path))
    models = [load_official(case.name)[0] for case in official_cases()[::5] if not case.group.endswith("real")]
    reading = (
        "all => all.map(hex => nodesOfModel(Uint8Array.from(hex.match(/../g), b => parseInt(b, 16))).map(cellText))"
    )
    for model, found in zip(models, page.evaluate(reading, [model.SerializeToString().hex() for model in models])):
        wanted = [f"{cell.operator}-{cell.version} {cell.type}".lower() for _, cell in cells_used(model)]
        assert len(found) == len(wanted), model.graph.name
        assert all(got == want or want.endswith(" ") for got, want in zip(found, wanted)), model.graph.name
