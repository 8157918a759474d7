"""`conformance reduce` on a backend with seeded faults."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness_support import cli, snapshot
from support import floats, parse_model, run_onnxruntime

from emx_cgen.cli import main
from emx_cgen.comparing.case_folders import DataSet, case_files, load_case_folder, load_tolerance
from emx_cgen.comparing.compare import compare
from emx_cgen.files import write_folder
from emx_cgen.harness.findings.reducing import Reduction

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[3]
PAIR = "c = Conv<pads = [1, 1, 1, 1]>({}, w, b)  {} = Relu(c)"
WEIGHTS = {"w": floats(16, 16, 3, 3) / 12, "b": floats(16)}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def network(blocks):
    """Three nodes to a block, and one Relu straight after a Conv."""
    lines = []
    for n in range(blocks):
        lines.append(f"a{n} = Conv<pads = [1, 1, 1, 1]>(t{n}, w)  h{n} = Tanh(a{n})  t{n + 1} = Sub(h{n}, t{n})")
        if n == blocks * 2 // 3:
            lines[-1] = PAIR.format(f"t{n}", "r") + f"  t{n + 1} = Sub(r, t{n})"
    onnx.save(parse_model(f"g (float[N, 16, 20, 20] t0) => (t{blocks}) {{ {' '.join(lines)} }}", 21, WEIGHTS), "m.onnx")
    return "m.onnx"


def reduce(what, fault, *flags):
    return cli("reduce", what, "--out=small", "--backend=seeded_backend", f"--backend-option=fault={fault}", *flags)


def operators():
    return [node.op_type for node in onnx.load("small/model.onnx").graph.node]


def script():
    paths = {"PYTHONPATH": str(ROOT / "tests/harness")}
    return subprocess.run(
        [sys.executable, "small/reproduce.py"], env=os.environ | paths, capture_output=True, text=True
    )


def test_one_fault_in_300_nodes_comes_down_to_two(capsys):
    assert reduce(network(100), "values") == 0
    assert operators() == ["Conv", "Relu"] and "down to" in capsys.readouterr().err
    assert sum(map(len, snapshot(Path("small")).values())) < 10_000
    model, (data,) = load_case_folder(Path("small"))
    assert data.inputs[0].size <= 2 and not model.graph.node[0].attribute and len(model.graph.node[0].input) == 2
    right = run_onnxruntime(model, {model.graph.input[0].name: data.inputs[0]})
    assert compare(right, data.outputs, load_tolerance(Path("small"))).passed
    report = Path("small/report.md").read_text()
    assert all(part in report for part in ("= Relu (c)", "got: float32", "expected: float32", "and of onnx.reference"))
    assert "emx_cgen" not in Path("small/reproduce.py").read_text() and "is wrong" in script().stdout
    Path("small/reproduce.py").write_text(Path("small/reproduce.py").read_text().replace("'values'", "''"))
    assert script().returncode == 0


@pytest.mark.parametrize("fault", ["error", "crash", "hang", "refusal"])
def test_any_kind_of_failure_stays_the_same(fault, capsys):
    onnx.save(parse_model("g (float[1] x) => (y) { a = Abs(x)  b = Neg(a)  c = Relu(b)  y = Exp(c) }"), "m.onnx")
    limit = ["--case-timeout=2"] * (fault == "hang")
    assert reduce("m.onnx", fault, "--backend-option=first=Neg", "--json", *limit) == 0
    assert (json.loads(capsys.readouterr().out)["kind"], operators()) == (fault, ["Neg", "Relu"])
    assert script().returncode != 0


def test_a_fault_that_needs_an_earlier_call_keeps_two_data_sets():
    model = parse_model(f"g (float[N, 16, 2, 2] x) => (y) {{ e = Exp(x)  {PAIR.format('e', 'y')} }}", 21, WEIGHTS)
    write_folder(Path("case"), case_files(model, [DataSet([floats(n, 16, 2, 2)], None) for n in (1, 2, 3)]))
    assert reduce("case", "second call") == 0
    assert operators() == ["Conv", "Relu"] and len(load_case_folder(Path("small"))[1]) == 2
    assert "no kernel" in script().stderr


def test_a_derived_case_goes_by_its_name_and_keeps_its_own_tolerance(capsys):
    Path("nearly.py").write_text(
        "import seeded_backend\n"
        "class prepare(seeded_backend.Seeded):\n"
        "    def run(self, inputs): return [value * value.dtype.type(1.0002) for value in super().run(inputs)]\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path.cwd())
        assert cli("reduce", "Mul-14-float32-edges", "--out=small", "--backend=nearly") == 0
    assert len(operators()) == 1 and load_tolerance(Path("small")).rtol < 1e-4


def test_an_interrupt_keeps_the_best_so_far(monkeypatch, capsys):
    def interrupted(self, candidate, attempt=Reduction._try):
        if attempt(self, candidate):
            raise KeyboardInterrupt
        return False

    monkeypatch.setattr(Reduction, "_try", interrupted)
    assert reduce(network(8), "values") == 130
    assert 2 < len(operators()) < 24 and "best so far" in capsys.readouterr().err and "is wrong" in script().stdout


def test_nothing_is_written_without_a_failure_or_over_other_files(capsys):
    assert reduce(network(2), "none") == 1 and "nothing to reduce" in capsys.readouterr().err
    assert reduce("no-such-case", "values") == 1 and "neither a case's name" in capsys.readouterr().err
    Path("bad.onnx").write_text("no model")
    assert reduce("bad.onnx", "values") == 1 and "cannot load" in capsys.readouterr().err
    assert cli("reduce", "m.onnx", "--out=small") == 2 and "--backend" in capsys.readouterr().err
    assert not Path("small").exists()
    write_folder(Path("small"), {"model.onnx": "mine"})
    assert reduce("m.onnx", "values") == 1 and snapshot(Path("small")) == {"model.onnx": b"mine"}


def test_the_conftest_names_the_backend_and_a_server_gets_a_script(capsys):
    server = (ROOT / "examples/backend_server.py").read_text().replace("from_array(result)", "from_array(result + 1)")
    conftest = "from emx_cgen.harness.plugin import conformance_suite\npytest_addoption = conformance_suite(__file__, "
    command = f"{sys.executable} server.py"
    write_folder(Path(), {"server.py": server, "conformance/conftest.py": f"{conftest}backend_server={command!r})"})
    assert cli("reduce", "Abs-13-float32", "--out=small") == 0
    assert load_case_folder(Path("small"))[1][0].inputs[0].size == 1 and "is wrong" in script().stdout


def test_verify_offers_it_after_a_fail(capsys):
    model = parse_model("g (float[4] x) => (float[4] y) { a = Exp(x)  y = Neg(a) }")
    write_folder(Path("my case"), case_files(model, [DataSet([floats(4)], [np.zeros(4, np.float32)])]))
    flags = ["--test-data-dir", "my case/test_data_set_0", "--no-optimize"]
    assert main(["verify", "my case/model.onnx", *flags]) == 1
    offer = next(line for line in capsys.readouterr().err.splitlines() if "conformance reduce" in line)
    words = shlex.split(offer.partition("emx-cgen ")[2])
    assert "--backend-option=optimize=false" in words and main(words) == 0
    assert "no witness gives the expected result" in capsys.readouterr().err
