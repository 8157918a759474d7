"""An adopter gates on the derived cases of one operator, with a backend whose faults are seeded node by node."""

import json
import shutil
from pathlib import Path

import pytest
from harness_support import Project, cli, commit, edit, git
from workflow_support import Repository

from emx_cgen.harness.records import store

CASE = "LeakyRelu-16-float32-attributes"
STEEP, NEGATIVE, DEFAULT, EXAMPLE = "alpha=1.5+3x5", "alpha=-0.5+3x5", "leakyrelu_default", "leakyrelu_example"
LINK = "https://example.test/1"
BACKEND = """
import json
from pathlib import Path

import numpy as np

ISOLATED = True

def alpha_of(node):
    return next((attribute.f for attribute in node.attribute if attribute.name == "alpha"), 0.01)

def prepare(model):
    faults = json.loads(Path("script.json").read_text())
    with open("prepared.log", "a") as log:
        print(len(model.graph.node), file=log)
    alphas = [alpha_of(node) for node in model.graph.node]
    if model.graph.initializer or model.graph.input[0].type.tensor_type.elem_type != 1:
        raise NotImplementedError("only inputs of float32")
    if faults.get("refuses") in alphas:
        raise NotImplementedError("no such alpha")
    if faults.get("shares_alpha") and len(alphas) > 1:
        alphas[-1] = alphas[0]
    gains = dict.fromkeys(faults.get("wrong", []), faults.get("gain", 1.25))
    return Prepared([alpha * gains.get(alpha, 1) for alpha in alphas])

class Prepared:
    def __init__(self, alphas):
        self.alphas = alphas

    def run(self, inputs):
        return [np.where(x < 0, x * np.float32(alpha), x) for x, alpha in zip(inputs, self.alphas)]
"""
SHRINK = """
from emx_cgen.harness.derived import suite

suite._decided("LeakyRelu").index["cases"]["LeakyRelu-16-float32-attributes"].pop()
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """From an empty repository: LeakyRelu alone is recorded, and the backend refuses one node of CASE."""
    repository = Repository(root := tmp_path_factory.mktemp("adopter"))
    commit(root)
    (root / "my_backend.py").write_text(BACKEND)
    (root / "script.json").write_text(json.dumps({"refuses": 1.5}))
    (root / ".gitignore").write_text("build\n*.log\n__pycache__\n")
    assert repository.shell("emx-cgen conformance init --backend my_backend") == 0
    assert (
        repository.shell("pytest conformance --update-expectations --suite derived -k 'LeakyRelu or NoSuchOperator'")
        == 0
    )
    assert [path.name for path in (root / "expectations/derived").iterdir()] == ["LeakyRelu.json"]
    commit(root)
    return root


@pytest.fixture
def project(recorded, tmp_path, monkeypatch):
    project = Project(tmp_path, [])
    shutil.copytree(recorded, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return project


def run_case(project, *flags):
    Path("prepared.log").write_text("")
    return project.run("conformance", f"--case={CASE}", *flags)


def verdicts(project):
    return {name: node.status for name, node in project.entries()[CASE].nodes.items()}


def blockers(capsys):
    capsys.readouterr()
    cli("diff", "HEAD", "--json")
    return [(c["kind"], c["node"]) for c in json.loads(capsys.readouterr().out)["changes"] if c["blocks"]]


@pytest.mark.slow
def test_a_few_operators_give_a_green_workflow_that_still_catches_a_fault(project):
    passed, comment = Repository(project.root).check()
    assert passed, comment
    assert json.loads(Path("build/results-0.json").read_text())["cases"] == {}
    project.script(refuses=1.5, wrong=[-0.5])
    commit(".")
    shutil.rmtree("build")
    passed, comment = Repository(project.root).check(jobs=slice(2, 3))
    assert not passed and f"{CASE}: node {NEGATIVE}: regression" in comment
    assert git(".", "diff", "--cached", "--name-only").split() == [
        "ONNX_SUPPORT.md",
        "expectations/derived/LeakyRelu.json",
    ]


@pytest.mark.slow
def test_a_refused_node_hides_no_neighbour(project, capsys):
    assert verdicts(project) == {STEEP: "unsupported", NEGATIVE: "pass", DEFAULT: "pass", EXAMPLE: "pass"}
    assert all(node.witnesses for node in project.entries()[CASE].nodes.values())
    project.script(refuses=1.5, wrong=[-0.5])
    run = project.run("conformance", f"--case={CASE}/{NEGATIVE}")
    assert run.returncode == 1 and f"node {NEGATIVE}: regression: recorded as pass, now fail" in run.stdout
    assert Path(f"build/conformance/my_backend/{CASE}_alpha_-0.5+3x5/model.onnx").is_file()
    assert run_case(project, "--update-expectations").returncode == 0
    reason = project.entries()[CASE].nodes[NEGATIVE].reason
    assert reason.startswith("wrong values from LeakyRelu(alpha=-0.5): output 'y0_0' at index") and "off by" in reason
    assert blockers(capsys) == [("regression", NEGATIVE)]
    assert cli("accept", "--reason=a table", f"{CASE}/{NEGATIVE}") == 0
    assert blockers(capsys) == []

    project.script(wrong=[-0.5, 1.5])  # the case was a failure already, and its reason is for another node
    assert run_case(project, "--update-expectations").returncode == 0
    assert blockers(capsys) == [("regression", STEEP)]


@pytest.mark.slow
def test_a_fault_that_needs_two_nodes_is_not_lost(project, capsys):
    for faults in {"refuses": 1.5}, {}:
        project.script(**faults, shares_alpha=True)
        assert run_case(project, "--update-expectations").returncode == 0
        assert [name for name, status in verdicts(project).items() if status == "fail"] == ["together"]
        assert blockers(capsys) == [("regression", "together")]


@pytest.mark.slow
def test_a_case_that_passes_is_not_split(project, capsys):
    project.script()
    assert run_case(project, "--expect-pass").returncode == 0
    assert Path("prepared.log").read_text() == "4\n"
    assert run_case(project, "--update-expectations").returncode == 0
    assert (project.entries()[CASE].status, verdicts(project), blockers(capsys)) == ("pass", {}, [])


@pytest.mark.slow
def test_a_mark_on_one_node_leaves_the_others_held(project):
    assert cli("mark", "flaky", f"{CASE}/alpha=-*", "--reason=a race", "--link", LINK) == 0
    project.script(refuses=1.5, wrong=[-0.5])
    assert run_case(project, "--update-expectations").returncode == 0
    assert verdicts(project)[NEGATIVE] == "flaky"
    project.script(wrong=[-0.5, 1.5])
    run = run_case(project)
    assert f"\nnode {STEEP}: regression: recorded as unsupported at compile, now fail at compare\n" in run.stdout


@pytest.mark.slow
@pytest.mark.parametrize("onnx_moves", [False, True])
def test_a_case_that_loses_a_node_blocks(project, capsys, onnx_moves):
    project.script(refuses=1.5)
    edit(Path("conformance/conftest.py"), "pytest_addoption =", f"{SHRINK}\npytest_addoption =")
    if not onnx_moves:
        assert "the case changed since it was recorded" in run_case(project).stdout
    assert run_case(project, "--update-expectations").returncode == 0
    if onnx_moves:
        edit(Path("expectations/manifest.json"), '"onnx": "', '"onnx": "9')
    assert blockers(capsys) == [("case_changed", "")]


@pytest.mark.slow
def test_a_widened_tolerance_is_shown_and_holds_for_its_case_alone(project, capsys):
    project.script(refuses=1.5, wrong=[-0.5], gain=1.001)
    assert cli("widen", CASE, "--rtol=1e-9", "--reason=x") == cli("widen", CASE, "--rtol=0.01", "--reason= ") == 1
    assert cli("widen", CASE, "--rtol=0.01", "--reason=alpha has 8 bits") == 0
    run = project.run("conformance", f"--case={CASE}", "--case=LeakyRelu-6-float32-attributes", "--results=r.json")
    assert "1 failed" in run.stdout and "FAILED conformance/conftest.py::LeakyRelu-6-" in run.stdout
    assert run_case(project, "--update-expectations").returncode == 0
    assert cli("diff", "HEAD") == 0
    assert "`rtol 0.01, atol 0` accepted: `alpha has 8 bits`" in capsys.readouterr().out
    assert "alpha has 8 bits" in Path("ONNX_SUPPORT.md").read_text()
    commit(".")
    assert cli("widen", CASE, "--rtol=0.5", "--reason=alpha has 8 bits") == 0
    assert blockers(capsys) == [("widened", "")]
    assert cli("unmark", CASE) == 0
    assert store.load(project.expectations).main.entries[CASE].widened == ()
    assert run_case(project).returncode == 1
