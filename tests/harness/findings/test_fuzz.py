"""`conformance fuzz`, and the generator behind it."""

import json
from random import Random

import onnx
import pytest
from harness_support import cli, snapshot
from publishing_support import entry

from emx_cgen.cli.conformance_arguments import FAMILY_NAMES
from emx_cgen.harness.findings.drawing.families import FAMILIES
from emx_cgen.harness.findings.drawing.growing import Guide, pairs_in
from emx_cgen.harness.findings.support import guide_for
from emx_cgen.harness.records.expectations import Column, Expectations, Subject
from emx_cgen.harness.suites.cases import find_cases
from emx_cgen.harness.suites.cells import Cell
from emx_cgen.harness.suites.describe import operators_of

pytestmark = pytest.mark.slow


@pytest.fixture
def fuzz(tmp_path, monkeypatch, capsys):
    def run(out, *flags, backend="seeded_backend"):
        status = cli("fuzz", f"--out={out}", f"--backend={backend}", "--seconds=600", "--json", *flags)
        return status, json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    return run


def test_a_fault_between_two_operators_is_found_and_reduced_once(fuzz, tmp_path):
    status, result = fuzz("found", "--seed=1", "--graphs=120", "--backend-option=fault=values")
    (case,) = find_cases(tmp_path / "found")
    assert status == 1 and result["outcomes"]["new"] == 1 and result["outcomes"]["known"] >= 1
    assert [node.op_type for node in onnx.load(case.folder / "model.onnx").graph.node] == ["Conv", "Relu"]
    assert result["findings"][0]["witnesses"] == ["onnxruntime", "onnx.reference"]


def test_a_seed_repeats_a_run(fuzz, tmp_path):
    flags = ["--seed=7", "--graphs=4", "--family=quantized", "--backend-option=fault=error"]
    flags += ["--backend-option=first=QuantizeLinear", "--backend-option=second=DequantizeLinear"]
    assert [fuzz(out, *flags)[0] for out in "ab"] == [1, 1]
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b") != {}


def test_right_code_passes_and_a_backend_that_refuses_everything_does_not(fuzz, tmp_path, monkeypatch):
    status, result = fuzz("none", "--seed=2", "--graphs=20")
    assert (status, result["findings"]) == (0, []) and result["outcomes"]["passed"] >= 18
    (tmp_path / "unwilling.py").write_text("def prepare(model): raise NotImplementedError")
    monkeypatch.syspath_prepend(tmp_path)
    assert fuzz("none", "--graphs=2", "--family=floats", backend="unwilling")[0] == 1


def test_it_steers_towards_new_pairs():
    def pairs(steers):
        joined = set()
        for seed in range(60):
            joined |= pairs_in(
                FAMILIES["floats"](Random(seed), Guide(joined=joined if steers else set())).example.model.graph.node
            )
        return len(joined)

    assert pairs(steers=True) > pairs(steers=False)


def test_it_keeps_to_what_is_recorded_to_be_supported():
    entries = {f"Conv-{v}-float32": entry(f"Conv-{v} float32", "unsupported", derived=True) for v in (11, 22)}
    entries |= {
        f"Relu-14-float32-{status}": entry("Relu-14 float32", status, derived=True) for status in ("pass", "fail")
    }
    guide = guide_for(Expectations(Column(Subject("b", "one"), entries=entries)), Subject("b", "new"), "onnxruntime")
    assert guide.lacking == {Cell("Conv", 11, "float32"), Cell("Conv", 22, "float32")}
    drawn = {name for seed in range(30) for name in operators_of(FAMILIES["floats"](Random(seed), guide).example.model)}
    assert "Conv" not in drawn and "MatMul" in drawn and set(FAMILY_NAMES) == set(FAMILIES)
