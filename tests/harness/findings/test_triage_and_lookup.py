"""`conformance triage` and `lookup`, which read the expectations and run nothing."""

import functools
import http.server
import json
import threading

import onnx
import pytest
from harness_support import MAIN, cli, write_expectations
from publishing_support import NESTED, entry, sample, save

from emx_cgen.harness.derived import suite
from emx_cgen.harness.publishing.lookup import cells_used
from emx_cgen.harness.records.entries import Entry


def recorded(verdict):
    """The derived cases of three operators, with the verdicts of a backend that `verdict` describes."""
    entries = {}
    for case in suite.derived_cases(["Pad", "Abs", "Neg"]):
        operator, version, element_type = case.name.split("-")[:3]
        nodes = {name: verdict(operator, element_type, model) for name, model in suite.node_models(case.name).items()}
        entries[case.name] = entry(f"{operator}-{version} {element_type}", derived=True).with_nodes(nodes)
    return entries


def seeded(operator, element_type, model):
    if element_type in ("int8", "uint16"):
        return Entry("unsupported", "compile", f"node '{model.graph.output[0].name}': no {operator} for {element_type}")
    if element_type == "float16" or any(attribute.s == b"wrap" for attribute in model.graph.node[0].attribute):
        return Entry("fail", "compare", f"wrong values from {operator}: off by up to {len(model.graph.input)}")
    return Entry("pass")


def test_three_seeded_faults_are_three_groups_everywhere(tmp_path, capsys):
    base = write_expectations(tmp_path / "base", recorded(lambda *_: Entry("pass")))
    head = write_expectations(tmp_path / "head", recorded(seeded))
    assert cli("triage", "--expectations", head, "--json") == 0
    groups = json.loads(capsys.readouterr().out)["groups"]
    assert {group["cause"]: sorted(group["operators"]) for group in groups} == {
        "node '…': no OP for TYPE": ["Abs", "Neg", "Pad"],
        "wrong values with float16": ["Abs", "Neg", "Pad"],
        "wrong values with mode='wrap'": ["Pad"],
    }
    assert [group["count"] for group in groups] == sorted((len(group["members"]) for group in groups), reverse=True)
    assert cli("diff", base, head) == 1 and cli("report", "--expectations", head, "--html", tmp_path / "site") == 0
    for text in capsys.readouterr().out, (head / "ONNX_SUPPORT.md").read_text("utf-8"):
        assert all(group["cause"] in text for group in groups)
    assert "wrong values with float16" in (tmp_path / "site/index.html").read_text("utf-8")


def test_triage_takes_any_recorded_column(tmp_path, capsys):
    save(sample(), tmp_path)
    assert cli("triage", "--expectations", tmp_path, "--backend=peer") == 0
    assert "segmentation fault" in capsys.readouterr().out
    assert cli("triage", "--expectations", tmp_path, "--target=mars") == 1
    assert "nothing is recorded for some.backend (mars)" in capsys.readouterr().err


def verdicts(capsys, *arguments):
    assert cli("lookup", *arguments, "--json") == 0
    columns = json.loads(capsys.readouterr().out)["columns"]
    return {c["target"] or c["backend"]: (c["verdict"], [node["node"] for node in c["nodes"]]) for c in columns}


@pytest.mark.parametrize(
    ("opset", "body", "native", "peer"),
    [
        (17, "y = Abs(x)", ("passed", []), ("passed", [])),
        (12, "y = Abs(x)", ("untested", ["y"]), ("untested", ["y"])),
        (99, "y = Abs(x)", ("untested", ["y"]), ("untested", ["y"])),
        (17, "a = Abs(x)  y = vendor.Abs(a)", ("untested", ["y"]), ("untested", ["y"])),
        (17, "a = Cast<to = 3>(x)  y = Abs(a)", ("refused", ["y"]), ("untested", ["a"])),
        (17, "a = Cast<to = 2>(x)  y = Abs(a)", ("untested", ["a"]), ("failed", ["y"])),
    ],
)
def test_lookup_maps_the_opset_and_the_types(tmp_path, capsys, opset, body, native, peer):
    text = f'<ir_version: 8, opset_import: ["" : {opset}, "vendor" : 1]> g (float[2] x) => (y) {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    found = verdicts(capsys, tmp_path / "m.onnx", "--expectations", save(sample(), tmp_path / "expectations"))
    assert (found["native"], found["peer"]) == (native, peer)
    assert found["cortex-m4"][0] != "passed"  # there, Abs is only partly tested


def test_lookup_sees_into_functions_and_branches_and_asks_a_published_site(tmp_path, capsys, monkeypatch):
    assert cli("report", "--expectations", save(sample(), tmp_path / "e"), "--html", tmp_path / "site") == 0
    onnx.save(onnx.parser.parse_model(NESTED), model := tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path / "site")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert cli("lookup", model) == 1 and "--site" in capsys.readouterr().err
    assert cli("lookup", model, "--site=.") == 0
    assert "no guarantee" in capsys.readouterr().out
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            verdict, nodes = verdicts(capsys, model, f"--site={address}/site/index.html#view=lookup")[MAIN.target]
            assert cli("lookup", model, f"--site={address}/gone") == 1 and "cannot fetch" in capsys.readouterr().err
        finally:
            server.shutdown()
    assert verdict == "failed" and len(nodes) == 1 and nodes[0].startswith("deep")
    (tmp_path / "site/support.json").write_text('{"format": 1, "columns": [{}]}')
    assert cli("lookup", model, "--site=.") == 1 and "not in the format" in capsys.readouterr().err


def test_a_type_that_onnx_does_not_infer_comes_from_the_schema():
    text = """<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]> g (double[2, 2] x) => (y) {
        a = ai.onnx.ml.Normalizer(x)  b = Neg(a)  y = Abs(b) }"""
    assert [cell.type for _, cell in cells_used(onnx.parser.parse_model(text))] == ["float64", "float32", "float32"]
