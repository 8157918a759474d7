"""Running, recording and exporting the derived suite."""

import json
import shutil

import onnx
import pytest
from harness_support import MAIN, Project, cli, snapshot, write_expectations

from emx_cgen.comparing.case_folders import load_case_folder
from emx_cgen.errors import HarnessError
from emx_cgen.harness.derived import suite
from emx_cgen.harness.records import store
from emx_cgen.harness.records.entries import Disagreement, Entry
from emx_cgen.harness.records.expectations import Column, Expectations, Subject
from emx_cgen.harness.records.names import cells_named_by, compress, expand
from emx_cgen.harness.suites.cases import find_cases

NAMES = [f"Abs-{v}-{t}{form}" for v in (6, 13) for t in ("int8", "float32") for form in ("", "-edges")]
TINY, PEER = Subject(MAIN.backend, "tiny"), Subject("peer", "")


def test_names_are_folded_into_braces_and_back():
    assert compress(NAMES) == "Abs-{6,13}-{float32,int8}{,-edges}"
    ragged = [*NAMES[1:], "patterns-a_graph", "ai.onnx.ml.Scaler-1-int32-sizes-dynamic2"]
    assert sorted(expand(compress(ragged))) == sorted(ragged)


@pytest.mark.parametrize("text, problem", [("Abs-{6,13-int8", "no partner"), ("{0,1}" * 40, "more than 100,000")])
def test_names_that_cannot_be_unfolded_are_refused(text, problem):
    with pytest.raises(ValueError, match=problem):
        expand(text)


def expectations():
    facts = {"group": "derived/Abs", "tolerance": (0.0, 0.0), "witnesses": ("onnxruntime", "specification")}
    entries = {name: Entry("pass", cells=cells_named_by(name), **facts) for name in NAMES}
    refused = Entry("unsupported", "compile", "no int8", group="derived/Abs")
    return Expectations(
        Column(MAIN, "1.24.0", entries),
        others={
            TINY: Column(TINY, "1.24.0", {NAMES[0]: refused}, unrecorded={NAMES[1]}),
            PEER: Column(PEER, "1.24.0", {NAMES[0]: refused, NAMES[2]: Entry("pass", group="derived/Abs")}),
        },
        unjudged={"Abs-13 int4": "no seed"},
        disagreements={"Abs-13-int8-disputed1": Disagreement("Abs", {"a": "1", "b": "2"})},
    )


def test_one_file_holds_an_operator_on_every_target_and_backend():
    files = store.render(before := expectations())
    assert [path for path, text in files.items() if "Abs-" in text] == ["derived/Abs.json"]
    after = store.parse({path: text.encode() for path, text in files.items()})
    assert all(after.recorded(subject) == before.recorded(subject) for subject in (MAIN, TINY, PEER))
    assert (after.unjudged, after.disagreements) == (before.unjudged, before.disagreements)
    assert store.render(after) == files


@pytest.mark.parametrize(
    "row, problem",
    [
        ({"status": "pass", "cases": "Abs-1-int8"}, "Abs-1-int8 is not listed under cases"),
        ({"status": "fail", "backend": "peer", "cases": NAMES[0]}, "two results"),
        ({"status": "pass"}, 'needs "cases"'),
        ({"status": "pass", "cases": NAMES[0]}, 'needs a "backend"'),
        ({"status": "good", "backend": "peer", "cases": NAMES[1]}, "status must be one of"),
    ],
)
def test_a_damaged_row_names_its_file_and_its_fault(row, problem):
    files = store.render(expectations())
    content = json.loads(files["derived/Abs.json"])
    files["derived/Abs.json"] = json.dumps(content | {"results": [row, *content["results"]]})
    with pytest.raises(HarnessError, match=f"derived/Abs.json.*{problem}"):
        store.parse({path: text.encode() for path, text in files.items()})


@pytest.mark.parametrize("keyword", ["Resize", "resize-13", "Resize-13-float16"])
def test_a_keyword_that_names_an_operator_spares_generating_the_others(keyword):
    assert suite.operators_matching(keyword) == ["Resize", "patterns"]


@pytest.mark.parametrize("keyword", ["", "float16", "int", "edges", "dynamic2", "-13-", "Abs or Add", "not Abs"])
def test_any_other_keyword_may_select_every_operator(keyword):
    assert suite.operators_matching(keyword) == suite.operators()


@pytest.mark.slow
def test_one_operator_is_recorded_held_and_cleared_of_cases_that_are_gone(tmp_path):
    project = Project(tmp_path, [])
    run = ["conformance", "--suite=derived", "-k", "Erf", "--backend=onnx.reference", "--expectations=own"]
    assert project.run(*run, "--update-expectations").returncode == 0
    recorded, path = snapshot(tmp_path / "own"), tmp_path / "own/derived/Erf.json"
    loaded = store.load(tmp_path / "own")
    assert loaded.main.entries["Erf-13-float32"].status == "pass"
    assert "no whole number" in loaded.unjudged["Erf-9 int8"]
    assert project.run(*run).returncode == 0

    path.write_text(path.read_text().replace('"cases": {', '"cases": {"Erf-13-int8-gone": {"status": "pass"},', 1))
    assert "1 entry(ies) with no case: Erf-13-int8-gone" in project.run(*run).stdout
    assert project.run(*run, "--update-expectations").returncode == 0
    assert snapshot(tmp_path / "own") == recorded


def test_the_site_offers_the_model_of_each_disagreement_that_the_witnesses_repeat(tmp_path):
    (name, testimony), *_ = suite.open_questions("AveragePool")["disagreements"].items()
    stale = Disagreement("AveragePool", {"onnxruntime": "what an older release gave"})
    recorded = {name: Disagreement("AveragePool", testimony), "AveragePool-1-float32-disputed2": stale}
    folder = write_expectations(tmp_path / "expectations", {}, disagreements=recorded)
    assert cli("report", "--expectations", folder, "--html", tmp_path / "site") == 0
    (archive,) = (tmp_path / "site/models").iterdir()
    assert f'"models/{archive.name}"' in (tmp_path / "site/index.html").read_text(encoding="utf-8")
    shutil.unpack_archive(archive, tmp_path / "case")
    assert {"model.onnx", "test_data_set_0/output_0.pb"} < set(snapshot(tmp_path / "case/onnxruntime"))
    assert onnx.load(tmp_path / "case/onnxruntime/model.onnx").graph.node[0].op_type == "AveragePool"
    assert '"nodes":"AveragePool(' in (tmp_path / "site/index.html").read_text(encoding="utf-8")


def test_an_export_reads_back_as_the_same_cases(tmp_path):
    assert cli("export", tmp_path, "--suite=derived", "--suite=node", "--operator=Neg") == 0
    assert (tmp_path / "node/test_neg/test_data_set_0/output_0.pb").is_file()
    exported = {case.name: case for case in find_cases(tmp_path / "derived")}
    assert any(case.tolerance.signed_zeros for case in exported.values())
    for case in suite.derived_cases(["Neg"]):
        assert exported[case.name].tolerance == case.tolerance
        (model, (data,)), (want_model, (want,)) = (
            load_case_folder(exported[case.name].folder),
            suite.load_derived(case.name),
        )
        assert model == want_model
        assert [value.tobytes() for value in data.outputs] == [value.tobytes() for value in want.outputs]


def test_an_unknown_operator_is_not_exported(tmp_path, capsys):
    assert cli("export", tmp_path, "--operator=resize") != 0
    assert "no operator is called 'resize'" in capsys.readouterr().err
