"""Another project takes up the harness: `conformance init`, the workflow's own scripts, and a program as backend."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import yaml
from harness_support import Project, cli, commit, edit, git, snapshot
from workflow_support import Repository

from emx_cgen.harness.records import store

ROOT = Path(__file__).parents[3]
URL = "git+https://example.test/emx-cgen.git"
BACKEND = """
import numpy as np

ISOLATED = True

class Sqrt:
    def run(self, inputs):
        return [np.sqrt(inputs[0])]

def prepare(model):
    if [node.op_type for node in model.graph.node] != ["Sqrt"]:
        raise RuntimeError("no rule for this model")
    return Sqrt()
"""
# As a program in any language would be: it shares nothing with the harness but the files.
PROGRAM = r"""#!/bin/sh
case $(grep -a -o -E 'copies|refuses|silent|complains|crashes|forgets|overdoes|garbles|states|hangs' "$1") in
    copies) [ "$CONFORMANCE_TARGET $CONFORMANCE_OPTIONS" = 'dsp {"fast": true}' ] &&
        cp "$2/input_0.pb" "$3/output_0.pb" ;;
    refuses) echo "[$$] $(date +%T) starting"; echo "no Identity in $1" >&2; exit 77 ;;
    silent) exit 77 ;;
    complains) echo "out of memory (pid $$)" >&2; exit 3 ;;
    crashes) echo "not implemented" >&2; kill -SEGV $$ ;;
    overdoes) cp "$2/input_0.pb" "$3/output_0.pb"; cp "$2/input_0.pb" "$3/output_1.pb" ;;
    garbles) echo nonsense > "$3/output_0.pb" ;;
    states) echo "Identity: not implemented"; exit 1 ;;
    hangs) sleep 1000 ;;
esac
"""


@pytest.mark.slow
def test_from_an_empty_repository_to_a_refused_and_then_accepted_change(tmp_path):
    repository = Repository(tmp_path)
    commit(tmp_path)
    (tmp_path / "my_backend.py").write_text(BACKEND)
    (tmp_path / ".gitignore").write_text("build\n")
    assert repository.shell("emx-cgen conformance init --backend my_backend --refusal 'no rule for'") == 0
    assert repository.shell("pytest conformance --update-expectations") == 0
    entries = store.load(tmp_path / "expectations").main.entries
    assert (entries["test_sqrt"].status, entries["test_abs"].status) == ("pass", "unsupported")
    commit(tmp_path)

    edit(tmp_path / "my_backend.py", "[np.sqrt(inputs[0])]", "[np.sqrt(inputs[0]) * np.float32(1.5)]")
    commit(tmp_path)
    passed, comment = repository.check()
    assert not passed and "test_sqrt: regression" in comment and "git apply" in comment

    git(tmp_path, "reset", "--hard")  # the gate job's checkout is thrown away
    git(tmp_path, "apply", "build/expectations.patch")
    git(tmp_path, "commit", "--all", "--amend", "--no-edit")
    assert repository.shell("emx-cgen conformance diff HEAD^1") == 1
    assert repository.shell("emx-cgen conformance accept --base HEAD^1 --reason 'three halves are enough'") == 0
    git(tmp_path, "commit", "--all", "--amend", "--no-edit")
    assert repository.shell("pytest conformance --changed-since=HEAD^1") == 0
    passed, comment = repository.check(jobs=slice(0))  # the code is the same, so the results still count
    assert passed and "three halves are enough" in comment, comment

    (tmp_path / "build/results-1.json").unlink()
    passed, comment = repository.check(jobs=slice(0))
    assert not passed and "a shard is missing" in comment


def test_init_replaces_nothing_unasked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = "init", "--backend-command", 'run "it\'s" \\', "--harness", URL
    assert cli(*arguments) == cli(*arguments) == 0
    assert Path("conformance/requirements.txt").read_text() == f"emx-cgen-harness @ {URL}#subdirectory=harness\n"
    compile(Path("conformance/conftest.py").read_text(), "conftest.py", "exec")
    Path(".github/workflows/pages.yml").write_text("mine")
    before = snapshot(tmp_path)
    assert cli("init", "--backend=other") == cli("init", "--backend=a b", "--force") == 1
    assert cli("init", "--backend=other", "--refusal=(", "--force") == 1
    assert snapshot(tmp_path) == before
    assert "pages.yml: already there" in capsys.readouterr().err
    assert cli("init", "--backend=other", "--force") == 0


def test_our_own_gate_is_the_one_that_adopters_get_and_runs_every_target():
    workflows = ROOT / ".github/workflows"
    template = ROOT / "emx_cgen/harness/adoption/templates/conformance-gate.yml"
    assert (workflows / template.name).read_text() == template.read_text()
    expectations = store.load(ROOT / "expectations")
    targets = {subject.target for subject in expectations.others if expectations.is_target(subject)}
    assert set(re.findall(r"--target=([\w-]+)", (workflows / "conformance.yml").read_text())) == targets


@pytest.mark.slow
def test_a_program_as_the_backend(tmp_path):
    expected = {
        "copies": ("pass", ""),
        "refuses": ("unsupported", "TIME starting no Identity in PATH"),
        "silent": ("unsupported", "the backend ended its process with status 77"),
        "complains": ("error", "the backend ended its process with status 3: out of memory (pid N)"),
        "crashes": ("error", "the backend crashed with SIGSEGV: not implemented"),
        "forgets": ("fail", "outputs: got 0, want 1"),
        "overdoes": ("fail", "outputs: got 2, want 1"),
        "garbles": ("error", "ValueError: output_0.pb is not a valid value"),
        "states": ("unsupported", "the backend ended its process with status 1: Identity: not implemented"),
        "hangs": ("error", "no result within the time limit"),
    }
    project = Project(tmp_path, expected)
    (tmp_path / "my program").write_text(PROGRAM)
    (tmp_path / "my program").chmod(0o755)
    flags = "--target=dsp", "--backend-option=fast=true", "--refusal=not impl", "--case-timeout=5", "--expectations=own"
    run = project.pytest(f"--backend-command={shlex.quote('./my program')}", *flags, "--update-expectations")
    assert run.returncode == 0, run.stdout
    entries = store.load(tmp_path / "own").main.entries
    assert {name: (entry.status, entry.reason) for name, entry in entries.items()} == expected
    for arguments, problem in (["--backend-command=./absent"], "cannot run"), (flags, "never runs because a file"):
        run = project.pytest(*arguments)
        assert (run.returncode, problem in run.stdout) == (pytest.ExitCode.USAGE_ERROR, True), run.stdout


def test_the_harness_s_distribution_lacks_only_onnxruntime():
    whole, harness = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"] for folder in (".", "harness")
    )
    (runtime,) = (name for name in whole["dependencies"] if name.startswith("onnxruntime"))
    assert {*harness["dependencies"], runtime} == {*whole["dependencies"], *whole["optional-dependencies"]["harness"]}
    assert runtime not in harness["dependencies"] and harness["scripts"] == whole["scripts"]


@pytest.mark.parametrize(
    ("given", "written"),
    [
        (f"{URL}#subdirectory=harness", f"{URL}#subdirectory=harness"),
        (f"{URL}#subdirectory=vendor/emx&egg=x", f"{URL}#subdirectory=vendor/emx/harness&egg=x"),
        ("https://example.test/e.tar.gz#sha256=1", "https://example.test/e.tar.gz#sha256=1&subdirectory=harness"),
        (
            "https://example.test/emx_cgen-2-py3-none-any.whl",
            "https://example.test/emx_cgen_harness-2-py3-none-any.whl",
        ),
    ],
)
def test_init_never_names_the_distribution_that_brings_onnxruntime(tmp_path, monkeypatch, given, written):
    monkeypatch.chdir(tmp_path)
    assert cli("init", "--backend=mine", "--harness", given) == 0
    assert Path("conformance/requirements.txt").read_text() == f"emx-cgen-harness @ {written}\n"


@pytest.mark.parametrize("folder", [".github/workflows", "emx_cgen/harness/adoption/templates"])
def test_only_the_runs_of_a_pull_request_can_cancel_each_other(folder):
    group = yaml.safe_load((ROOT / folder / "conformance.yml").read_text())["concurrency"]["group"]
    assert group.endswith("${{ github.event_name == 'pull_request' && github.ref || github.run_id }}")
