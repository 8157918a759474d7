"""What the site offers for download shows what the site says, on each engine that it names."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from emx_cgen.comparing.case_folders import load_case_folder
from emx_cgen.comparing.compare import Tolerance, compare
from emx_cgen.comparing.engines import OnnxRuntime, Reference
from emx_cgen.harness.backends.loading import WEB, load_backend, version_of
from emx_cgen.harness.derived import suite
from emx_cgen.harness.derived.trials import widened
from emx_cgen.harness.publishing.faults import published_faults
from emx_cgen.harness.records.entries import Disagreement
from emx_cgen.harness.suites.cases import find_cases

pytestmark = pytest.mark.slow
FINDINGS = Path(__file__).parents[3] / "findings"
ENGINES = {"onnx.reference": Reference, "onnxruntime": lambda model: OnnxRuntime(model, optimize=False)}
MODULES = {"opencv": "cv2"}


def plain(value):
    return (
        value if isinstance(value, list) else np.asarray(value, object if np.asarray(value).dtype.kind == "U" else None)
    )


def test_each_engine_gives_what_a_disagreement_says_that_it_gave(tmp_path):
    asked = 0
    for operator in suite.operators():
        for name, testimony in suite.open_questions(operator)["disagreements"].items():
            _, archive = suite.disputed_model(name, Disagreement(operator, testimony))
            zipfile.ZipFile(io.BytesIO(archive)).extractall(tmp_path / name)
            cases = {case.name: load_case_folder(case.folder) for case in find_cases(tmp_path / name)}
            named = [witness for line in testimony for witness in line.split(" and ") if witness in ENGINES]
            assert len(cases) > 1 and set(named) <= set(cases), name
            for folder, (model, (data,)) in cases.items():
                if (engine := ENGINES.get(folder.rpartition("_on_")[2])) and operator != "Bernoulli":
                    got = widened(list(map(plain, engine(model).run(data.inputs))))
                    assert compare(got, widened(data.outputs), Tolerance(1e-5, 1e-6)).passed, (name, folder)
                    asked += 1
    assert asked > 60


def test_only_a_confirmed_finding_is_published(tmp_path):
    for name, text in {"sure": "Relu is max(0, x).", "unread": ""}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "finding.json").write_text(json.dumps({"backend": "b", "specification": text}))
        (tmp_path / name / "report.md").write_text("a report")
    ((row, archive),) = published_faults(tmp_path)
    assert row["download"] == "faults/sure.zip" and "sure/report.md" in zipfile.ZipFile(io.BytesIO(archive)).namelist()


@pytest.mark.parametrize("backend", sorted(path.name for path in FINDINGS.iterdir() if path.is_dir()))
def test_each_published_fault_shows_in_its_download(backend, tmp_path):
    if backend != WEB:
        pytest.importorskip(MODULES.get(backend, backend))
    elif subprocess.run(f"node -e \"require('{WEB}')\"", shell=True, capture_output=True).returncode:
        pytest.skip(f"could not import '{WEB}'")
    assert load_backend(backend)
    for row, archive in published_faults(FINDINGS / backend):
        if row["version"] == version_of(backend):  # another release may have mended it
            zipfile.ZipFile(io.BytesIO(archive)).extractall(tmp_path)
            done = subprocess.run([sys.executable, tmp_path / row["name"] / "reproduce.py"], capture_output=True)
            assert done.returncode and (b"is wrong" in done.stdout) == row["kind"].startswith("wrong"), row["name"]
            assert b"ImportError" not in done.stderr and b"ModuleNotFoundError" not in done.stderr


def test_the_expected_values_of_each_published_fault_are_the_witnesses(tmp_path):
    for case in find_cases(FINDINGS):
        model, data_sets = load_case_folder(case.folder)
        for name in json.loads((case.folder / "finding.json").read_text("utf-8"))["witnesses"]:
            for data in data_sets:
                assert compare(list(ENGINES[name](model).run(data.inputs)), data.outputs, case.tolerance).passed, case
