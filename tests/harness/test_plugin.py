"""Whole pytest runs in another author's repository. Each costs a second or two, so one run covers many cases."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from harness_support import Project, cli, snapshot, write_case

from emx_cgen.comparing.engines import OnnxRuntime, Reference
from emx_cgen.harness.running.execute import Executor
from emx_cgen.harness.suites.cases import find_cases
from emx_cgen.harness.suites.official import official_cases

ODD_NAME = "it's $odd; really"
NAMES = ["steady", "gap", "fixed", "moved", "blurred", "library", ODD_NAME]
SCRIPT = {"gap": "refuse", "fixed": "wrong", "moved": "no_build"}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recorded") / "project", NAMES)
    project.script(**SCRIPT)
    run = project.pytest("--update-expectations", "-n", "2")
    assert run.returncode == 0, run.stdout
    return project


@pytest.fixture
def project(recorded, tmp_path):
    project = Project(tmp_path / "my project", NAMES)
    project.script(**SCRIPT)
    shutil.copytree(recorded.expectations, project.expectations)
    return project


def failures(output):
    """The report of each failed case."""
    parts = re.split(r"\n_+ (.+) _+\n", output.partition("= conformance =")[0])
    return dict(zip(parts[1::2], parts[2::2]))


@pytest.mark.slow
def test_a_run_that_agrees_is_green_and_counts_only_real_passes(project):
    project.script(**SCRIPT, library="no_library")
    run = project.pytest("-rs")
    assert run.returncode == 0, run.stdout
    assert re.search(r"3 passed, 1 skipped, \d+ deselected, 3 xfailed", run.stdout)
    assert "install libpng" in run.stdout


@pytest.mark.slow
def test_each_kind_of_disagreement_fails_and_says_what_to_run(project):
    write_case(project.root / "toy/new")
    project.script(**{ODD_NAME: "wrong"}, gap="refuse", moved="raise", blurred="inexact", library="no_library")
    before = snapshot(project.expectations)
    run = project.pytest("--forbid-skips")
    reports = failures(run.stdout)
    assert run.returncode == 1
    assert {name: report.splitlines()[0] for name, report in reports.items()} == {
        ODD_NAME: "regression: recorded as pass, now fail at compare",
        "fixed": "unexpected pass: recorded as fail at compare",
        "moved": "changed failure stage: recorded as error at build, now error at run",
        "blurred": "ULP grew from 0 to 500, past the limit of 4",
        "new": "no entry: the result is pass",
        "library": "skipped, which --forbid-skips forbids: install libpng",
    }
    assert all("--update-expectations" in report for name, report in reports.items() if name != "library")
    assert snapshot(project.expectations) == before

    report = reports[ODD_NAME]
    assert "output 'y' at index [2]: got 4.0, want 3.0, 4194304 ULP" in report
    kept = project.root / re.search("Kept in (.*)", report)[1]
    assert {"model.c", "model.onnx", "test_data_set_0/input_0.pb"} <= set(snapshot(kept))
    assert len(find_cases(kept)) == 1
    again = project.run(*shlex.split(re.search("Reproduce: pytest (.*)", report)[1]))
    assert list(failures(again.stdout)) == [ODD_NAME]


@pytest.mark.slow
def test_an_entry_with_no_case_fails_until_a_whole_run_drops_it(project):
    shutil.rmtree(project.root / "toy/gap")
    assert project.pytest("-k", "steady", "--update-expectations").returncode == 0
    assert set(project.entries()) == set(NAMES)
    run = project.pytest()
    assert run.returncode == 1
    assert "1 entry(ies) with no case: gap" in run.stdout
    project.pytest("--update-expectations")
    assert set(project.entries()) == set(NAMES) - {"gap"}


def test_another_onnx_release_fails(project):
    manifest = project.expectations / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "onnx": "1.1.0"}))
    run = project.pytest()
    assert run.returncode == 1
    assert "pip install onnx==1.1.0" in run.stdout


@pytest.mark.parametrize(
    ("argument", "problem"),
    [("--backend=no_such_module", "cannot import the backend"), ("--shard=0/4", "K from 1 to N")],
)
def test_wrong_use_is_one_clear_error(project, argument, problem):
    run = project.pytest(argument, "--update-expectations")
    assert run.returncode == pytest.ExitCode.USAGE_ERROR
    assert problem in run.stdout
    assert "Traceback" not in run.stdout


@pytest.mark.slow
def test_an_interrupted_update_changes_nothing(project):
    project.script(blurred="wrong", moved="interrupt")
    before = snapshot(project.expectations)
    assert project.pytest("--update-expectations").returncode == pytest.ExitCode.INTERRUPTED
    assert snapshot(project.expectations) == before


def test_shards_merge_to_the_bytes_of_one_run(recorded, project):
    shutil.rmtree(project.expectations)
    for index in 1, 2:
        project.pytest(f"--shard={index}/2", f"--results={index}.json")
    assert cli("merge", project.root / "2.json", project.root / "1.json", "--expectations", project.expectations) == 0
    assert snapshot(project.expectations) == snapshot(recorded.expectations)
    assert (project.root / "ONNX_SUPPORT.md").read_bytes() == (recorded.root / "ONNX_SUPPORT.md").read_bytes()


@pytest.mark.slow
def test_a_crash_or_a_hang_costs_one_case(tmp_path):
    script = {"a": "crash", "b": "", "c": "hang", "d": "incompatible", "e": "not_supposed", "f": "echo_options"}
    project = Project(tmp_path, script)
    project.script(**script)
    options = "--target=tiny", "--backend-option=optimize=false", "--backend-option=cc=gcc -O1"
    run = project.pytest("--update-expectations", "--case-timeout=2", *options, in_process=False)
    assert run.returncode == 0, run.stdout
    entries = json.loads((project.expectations / "targets/tiny.json").read_text())["cases"]
    assert {name: (entry["status"], entry.get("stage"), entry.get("reason")) for name, entry in entries.items()} == {
        "a": ("error", "compile", "the backend crashed with SIGSEGV"),
        "b": ("pass", None, None),
        "c": ("error", "run", "no result within the time limit"),
        "d": ("unsupported", "compile", "is_compatible() is false"),
        "e": ("unsupported", "compile", "out of scope"),
        "f": ("unsupported", "compile", "[('cc', 'gcc -O1'), ('optimize', False), ('target', 'tiny')]"),
    }


def test_a_hang_in_this_process_costs_one_case_too(project):
    project.script(blurred="hang")
    run = project.pytest("--expect-pass", "--case-timeout=1")
    assert list(failures(run.stdout)) == ["blurred"]
    assert "error at run: no result within the time limit" in run.stdout


# Like execnet's own socket server, but on a port that the system picks.
SOCKET_SERVER = """
import execnet.gateway_base
from execnet.script import socketserver
model = socketserver.execmodel = execnet.gateway_base.get_execmodel("main_thread_only")
listener = socketserver.bind_and_listen(("127.0.0.1", 0), model)
print("port", listener.getsockname()[1], flush=True)
socketserver.startserver(listener, loop=False)
"""


@pytest.mark.slow
def test_a_remote_worker_needs_no_expectations_and_writes_none(project, tmp_path):
    remote = Project(tmp_path / "remote", NAMES)
    remote.script(**SCRIPT, steady="wrong")
    shutil.rmtree(remote.root / "conformance")  # xdist sends it
    command = [sys.executable, "-c", SOCKET_SERVER]
    with subprocess.Popen(command, cwd=remote.root, env=remote.environment(), stdout=subprocess.PIPE) as server:
        try:
            port = int(next(line for line in server.stdout if line.startswith(b"port")).split()[1])
            gateway = f"--tx=socket=127.0.0.1:{port}//chdir={remote.root}"
            suite = str(project.root / "conformance")  # xdist can translate only an absolute path
            distribute = "--dist=load", gateway, "--rsyncdir=conformance"
            run = project.run(suite, "--cases=toy", "--suite=toy", *distribute, "--results=remote.json")
        finally:
            server.kill()
    assert list(failures(run.stdout)) == ["steady"], run.stdout
    assert len(json.loads((project.root / "remote.json").read_text())["cases"]) == len(NAMES)
    assert not remote.expectations.exists()


def test_other_pytest_runs_are_left_alone(project):
    (project.root / "test_unit.py").write_text(
        "import sys\n\ndef test_light():\n    assert 'onnx' not in sys.modules\n"
    )
    run = project.run()
    assert run.returncode == 0, run.stdout
    assert "1 passed" in run.stdout
    assert "runs only when named: pytest conformance" in run.stdout


@pytest.mark.parametrize("backend", [OnnxRuntime, Reference])
def test_the_comparison_backends_handle_narrow_types_and_sequences(backend):
    names = {"test_abs", "test_cast_FLOAT_to_BFLOAT16", "test_cast_INT4_to_FLOAT", "test_sequence_insert_at_back"}
    executor = Executor(backend, {}, max_opset=21)  # so that the oldest allowed onnxruntime loads them too
    attempts = [executor.run(case) for case in official_cases() if case.name in names]
    assert [attempt.result.entry.status for attempt in attempts] == ["pass"] * len(names)
