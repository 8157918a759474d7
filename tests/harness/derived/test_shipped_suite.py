"""The release fixes the derived suite: what is installed changes no case, and any change shows in a fingerprint."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

from emx_cgen.errors import HarnessError
from emx_cgen.harness.catalogue import export
from emx_cgen.harness.derived import decide, store, suite
from emx_cgen.harness.derived.witnesses import RUNTIME, Engines
from emx_cgen.harness.records.names import cells_named_by, compress, expand
from emx_cgen.harness.suites.fingerprint import digest_of

OPERATORS = ["LeakyRelu", "MatMul", "If", "patterns"]
DESCRIBE = f"""
from emx_cgen.harness.derived import suite
from emx_cgen.harness.suites.fingerprint import digest_of
for case in suite.derived_cases({OPERATORS}):
    model, (data,) = suite.load_derived(case.name)
    print(case, digest_of([model.SerializeToString(), data.inputs, data.outputs]))
"""
BROKEN_RUNTIMES = {
    "none": "raise ImportError('onnxruntime is not installed')",
    "faulty": """
class InferenceSession:
    def __init__(self, *arguments): pass
    def run(self, names, feeds): return [0 * value for value in feeds.values()]
""",
}
pinned = pytest.mark.skipif(onnx.__version__ != "1.24.0", reason="the suite was decided with another onnx")


def described(**environment):
    command = [sys.executable, "-c", DESCRIBE]
    return subprocess.run(command, env={**os.environ, **environment}, capture_output=True, check=True).stdout


@pytest.mark.slow
def test_no_onnxruntime_and_no_cpu_changes_a_case(tmp_path):
    usual = described()
    assert b"LeakyRelu-16-float32" in usual
    extensions = " ".join(np.show_config(mode="dicts")["SIMD Extensions"].get("found", ()))
    for name, source in BROKEN_RUNTIMES.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "onnxruntime.py").write_text(source)
        path = os.pathsep.join([str(tmp_path / name), *sys.path])
        cache = str(tmp_path / "cache")
        assert described(PYTHONPATH=path, EMX_CGEN_CACHE=cache, NPY_DISABLE_CPU_FEATURES=extensions) == usual


@pytest.mark.slow
@pinned
def test_every_part_is_its_node_of_the_whole_under_a_name_of_its_own():
    for case in suite.derived_cases(suite.operators()):
        whole, (data,) = suite.load_derived(case.name)
        assert [at for part in case.parts for at in part.outputs] in ([], list(range(len(data.outputs))))
        assert len({part.name for part in case.parts}) == len(case.parts) != 1
        for part, node in zip(case.parts, whole.graph.node):
            assert re.fullmatch(rf"{re.escape(case.name)}/[A-Za-z0-9_.=+-]{{1,220}}", part.name)
            model, (own,) = suite.load_derived(part.name)
            assert [alone.op_type for alone in model.graph.node] == [node.op_type]
            assert [whole.graph.output[at].name for at in part.outputs] == list(filter(None, node.output))
            assert digest_of(own.outputs) == digest_of([data.outputs[at] for at in part.outputs])
        if case.parts:
            onnx.checker.check_model(whole)


def test_a_part_is_found_by_a_name_that_says_what_it_tests():
    name = "Pad-25-float32-attributes/mode=wrap+3x4+pads=2_1_0_3"
    assert suite.case_named(name) in suite.case_named("Pad-25-float32-attributes").parts
    assert cells_named_by(name) == ("Pad-25 float32",)
    assert set(expand(compress([name, name.replace("25", "24")]))) == {name, name.replace("25", "24")}
    assert [suite.case_named(other) for other in (name + "x", "Pad-99-float32", "../x-1-y", "")] == [None] * 4
    with pytest.raises(HarnessError, match="no derived case is called"):
        suite.load_derived(name + "x")


def test_the_export_gives_each_node_its_tolerance(tmp_path):
    case = suite.case_named("Conv-22-float32-attributes")
    export([case], tmp_path)
    nodes = json.loads((tmp_path / "derived" / case.name / "data.json").read_text())["nodes"]
    assert [(n["name"], n["outputs"], n["atol"]) for n in nodes] == [
        (part.name, list(part.outputs), part.tolerance.atol) for part in case.parts
    ]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A store of its own."""
    for operator in OPERATORS:
        shutil.copy(store.FOLDER / f"{operator}.xz", tmp_path)
    monkeypatch.setattr(store, "FOLDER", tmp_path)
    forget()
    yield tmp_path
    forget()


def forget():
    for cached in (suite.operators, suite._decided, suite._case):
        cached.cache_clear()


def other_model(node):
    node.model.graph.node[0].attribute[0].f += 1
    return [node]


@pytest.mark.parametrize(
    "change",
    [
        lambda node: [],
        lambda node: [replace(node, outputs=[np.nextafter(node.outputs[0], 9)])],
        lambda node: [replace(node, feeds=[-node.feeds[0]])],
        lambda node: [replace(node, tolerance=replace(node.tolerance, atol=1.0))],
        other_model,
    ],
)
def test_a_changed_or_shrunken_case_has_another_fingerprint(folder, change):
    name, decided = "LeakyRelu-16-float32-attributes", store.Decided.read(folder / "LeakyRelu.xz")
    before = suite.case_named(name)

    def shipped(nodes):
        (folder / "LeakyRelu.xz").write_bytes(store.lzma.compress(store.packed(store.Harvest({name: nodes}))))
        forget()
        return suite.case_named(name)

    first, *others = map(decided.node, decided.index["cases"][name])
    assert shipped([first, *others]) == before
    after = shipped([*change(first), *others])
    assert after.fingerprint != before.fingerprint
    assert (after.parts or [after])[-1].fingerprint == before.parts[-1].fingerprint


def test_a_damaged_store_or_another_random_stream_is_refused(folder, monkeypatch):
    (folder / "If.xz").write_bytes((folder / "If.xz").read_bytes()[:-99])
    with pytest.raises(HarnessError, match=r"If\.xz.*install emx-cgen again"):
        suite.derived_cases(["If"])
    monkeypatch.setattr(store, "reals", lambda shape, key: np.ones(shape))
    with pytest.raises(HarnessError, match="draws other inputs"):
        suite.load_derived("MatMul-13-float32-sizes")


class FaultyEngines(Engines):
    def ask(self, engine, model, feeds):
        outputs = super().ask(engine, model, feeds)
        return [1.01 * value for value in outputs] if outputs and engine == RUNTIME else outputs


@pytest.mark.slow
@pinned
def test_the_check_passes_as_shipped_and_fails_once_a_witness_dissents(folder, monkeypatch, capsys):
    path = folder / "LeakyRelu.xz"
    shipped = path.read_bytes()
    assert decide.main(["--check", "LeakyRelu"]) == 0
    assert decide.main(["LeakyRelu"]) == 0
    assert path.read_bytes() == shipped
    monkeypatch.setattr(decide, "Engines", FaultyEngines)
    assert decide.main(["--check", "LeakyRelu"]) == 1
    assert "LeakyRelu-16-float32/3x7 is no longer agreed on" in capsys.readouterr().out
    assert path.read_bytes() == shipped


def test_the_store_stays_small():
    assert sum(path.stat().st_size for path in store.FOLDER.iterdir()) < 1_500_000
