"""The matrix and the site on verdicts of nodes, run-time operands, widened tolerances and what counts as exact."""

from dataclasses import replace

import onnx
import pytest
from harness_support import HOSTILE, MAIN
from publishing_support import LINK, PEER, entry, outcome
from test_publish import rendered_rows
from test_site_in_browser import names, publish, search, texts

from emx_cgen.harness.derived import suite
from emx_cgen.harness.publishing import matrix
from emx_cgen.harness.publishing.coverage import Coverage
from emx_cgen.harness.publishing.ledger import Ledger
from emx_cgen.harness.records.entries import Entry
from emx_cgen.harness.records.expectations import Column, Expectations, Subject
from emx_cgen.harness.suites.cells import Cell

EDGES = "Reshape-25-float32-edges"
NODES = suite.nodes_of(EDGES)


def derived(name):
    return entry("Reshape-25 float32", ulp=None, derived=True, fingerprint=suite.case_named(name).fingerprint)


def static_compiler():
    """The main backend refuses run-time shapes. The peer takes them, but has a wrong node and a flaky one."""
    main = {name: derived(name) for name in ("Reshape-25-float32", EDGES, "Reshape-25-float32-runtime")}
    main["test_reshape_one_dim"] = entry("Reshape-25 float32")
    main["test_abs"] = entry("Abs-13 bfloat16", max_abs_error=0.004)
    main["test_neg"] = entry("Neg-13 float32", max_abs_error=0.0)
    main["test_exp"] = entry("Exp-13 float32", ulp=9, widened=(0.01, 1e-5), widened_reason=HOSTILE)
    peer = {name: outcome(own) for name, own in main.items()}
    for name in ("Reshape-25-float32-runtime", "test_reshape_one_dim"):
        main[name] = replace(main[name], status="unsupported", stage="compile", reason="the shape is no constant")
    nodes = dict.fromkeys(NODES, Entry("pass"))
    nodes[NODES[1]] = Entry("fail", "compare", "a scalar is lost")
    nodes[NODES[2]] = Entry("flaky", reason="races", link=LINK, allows=("pass", "error"))
    peer[EDGES] = peer[EDGES].with_nodes(nodes)
    columns = Column(MAIN, onnx.__version__, main), {PEER: Column(PEER, onnx.__version__, peer)}
    return Expectations(*columns, operators={"Abs": [13], "Exp": [13], "Neg": [13], "Reshape": [25]})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return publish(static_compiler(), tmp_path_factory.mktemp("site"))


def test_a_static_compiler_passes_the_cell_and_lacks_the_capability():
    expectations, cell = static_compiler(), Cell("Reshape", 25, "float32")
    assert [states[cell] for states in Coverage(Ledger(expectations)).states] == ["passed", "failed"]
    assert ["Reshape", "shape", "🚫 0/2", "✅ 2/2"] in rendered_rows(matrix.render(expectations))
    del expectations.main.entries["Reshape-25-float32"], expectations.main.entries[EDGES]
    expectations.others = {}
    assert "run-time operands" in Coverage(Ledger(expectations)).not_judged[cell]


def test_the_matrix_has_the_verdict_of_each_node():
    expectations = static_compiler()
    rows = rendered_rows(matrix.render(expectations))
    total = sum(len(suite.nodes_of(name)) for name in expectations.main.entries)
    assert ["peer", str(total), str(total - 2), "1", "0", "0", "1", "0"] in [row[:8] for row in rows]
    assert [f"{EDGES}/{NODES[2]}", "peer", "flaky (pass, error)", "races"] in [row[:4] for row in rows]
    main = expectations.main.entries
    main[EDGES] = main[EDGES].with_nodes(expectations.others[PEER].entries[EDGES].nodes)
    failures = [row for row in rendered_rows(matrix.render(expectations)) if row[1:2] == ["failed"] and EDGES in row[0]]
    assert failures == [[f"{EDGES}/{NODES[1]}", "failed", "compare", "a scalar is lost"]]


def test_the_matrix_shows_a_widened_tolerance_and_calls_only_exact_results_0():
    text = matrix.render(static_compiler())
    rows = rendered_rows(text)
    assert ["test_exp", "native", "pass", "rtol 0.01, atol 1e-05", HOSTILE] in rows
    assert "(1 passing with a widened tolerance)" in text
    assert {row[0]: row[4] for row in rows if row[3:4] == ["✅ 1/1"]} == {"Abs": "≤ 1 ε", "Exp": "9", "Neg": "0"}


def test_only_our_own_backend_is_said_to_follow_onnx_semantics():
    expectations = static_compiler()
    assert "--semantics" not in matrix.render(expectations)
    expectations.main.subject = Subject("emx_cgen.backend", "native")
    assert "`emx_cgen.backend (native)` is judged under --semantics onnx" in matrix.render(expectations)


def test_the_site_has_the_verdict_of_each_node(page, site):
    page.goto(f"{site}#backend=peer")
    search(page, "scalar is lost")
    assert (names(page), texts(page, ".node th")) == ([EDGES], NODES)
    assert texts(page, ".node .chosen")[:3] == ["✓ passed", "✗ failed", "≈ flaky"]
    assert texts(page, ".reasons")[0] == "peer failed at compare: a scalar is lost"
    page.goto(f"{site}#q=Reshape-25-float32/2x3x3")
    assert texts(page, ".node") == ["Tests 2x3x3+shape=3_-1"]


def test_the_site_shows_run_time_operands_apart(page, site):
    page.goto(f"{site}#view=heatmap&operator=Reshape&type=float32")
    assert page.inner_text('#heatmap a[title^="Reshape-25 in float32:"]') == "✓"
    page.click("#views a:has-text('Run-time operands')")
    assert texts(page, "#operators tbody tr > *") == ["Reshape", "shape", "⊘ 0/2", "✓ 2/2"]
    page.click("#operators tbody a")
    assert names(page) == ["Reshape-25-float32-runtime", "test_reshape_one_dim"]


def test_the_site_shows_a_widened_tolerance_and_calls_only_exact_results_0(page, site):
    page.goto(f"{site}#q=widened")
    assert texts(page, ".reasons") == [f"native passed. Its tolerance is widened to rtol 0.01, atol 1e-05: {HOSTILE}"]
    page.goto(f"{site}#ulp=0")
    assert names(page) == ["test_neg"]
    page.click("#ulp a:has-text('≤ε')")
    assert (names(page), texts(page, ".case .chosen")) == (["test_abs"], ["✓ ≤ 1 ε"])
