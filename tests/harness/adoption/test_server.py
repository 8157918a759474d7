"""A program that stays alive as the backend."""

import shlex
import sys
from pathlib import Path

import pytest
from harness_support import Project, cli

from emx_cgen.harness.records import store

EXAMPLE = Path(__file__).parents[3] / "examples/backend_server.py"
SERVER = r"""#!/bin/sh
echo "$CONFORMANCE_TARGET" >> starts
while read -r request; do
    folder=$(dirname "$(echo "$request" | cut -d '"' -f 4)")
    case $(grep -a -o -E 'copies|refuses|complains|crashes|leaves|forgets|mumbles|hangs' "$folder/model.onnx") in
        copies) echo 'a banner'; echo '{"log": 1}'; cp "$folder/inputs/input_0.pb" "$folder/outputs/output_0.pb"
            echo '{"status": "ok"}' ;;
        refuses) echo '{"status": "unsupported", "message": "no Identity"}' ;;
        complains) echo 'out of memory' >&2; echo '{"status": "error"}' ;;
        crashes) echo 'a bad pointer' >&2; kill -SEGV $$ ;;
        leaves) exit 0 ;;
        forgets) echo '{"status": "ok"}' ;;
        mumbles) echo '{"status": "fine"}' ;;
        hangs) sleep 1000 ;;
    esac
done
"""


@pytest.mark.slow
def test_a_server_starts_once_and_again_after_each_death(tmp_path):
    expected = {
        "1 copies": ("pass", ""),
        "2 refuses": ("unsupported", "no Identity"),
        "3 complains": ("error", "out of memory"),
        "4 forgets": ("fail", "outputs: got 0, want 1"),
        "5 mumbles": (
            "error",
            "ValueError: the server replied with the status 'fine', not one of ok, unsupported, error",
        ),
        "6 crashes": ("error", "the backend crashed with SIGSEGV: a bad pointer"),
        "7 leaves": ("error", "the backend ended its process with status 0"),
        "8 hangs": ("error", "no result within the time limit"),
        "9 copies": ("pass", ""),
    }
    project = Project(tmp_path, expected)
    (tmp_path / "server").write_text(SERVER)
    (tmp_path / "server").chmod(0o755)
    flags = "--target=dsp", "--case-timeout=5", "--expectations=own"
    run = project.pytest("--backend-server=./server", *flags, "--update-expectations")
    assert run.returncode == 0, run.stdout
    entries = store.load(tmp_path / "own").main.entries
    assert {name: (entry.status, entry.reason) for name, entry in entries.items()} == expected
    assert (tmp_path / "starts").read_text() == "dsp\n" * 6  # each of the two crashes is tried a second time
    assert "pass --backend-server for" in project.pytest(*flags).stdout


@pytest.mark.slow
def test_the_example_serves_an_adopter(tmp_path, monkeypatch):
    project = Project(tmp_path, [])
    monkeypatch.chdir(tmp_path)
    assert cli("init", "--force", "--backend-server", shlex.join([sys.executable, str(EXAMPLE)])) == 0
    expected = {"test_abs": "pass", "test_gemm_all_attributes": "pass", "test_identity_sequence": "unsupported"}
    run = project.run("conformance", "--update-expectations", *(f"--case={name}" for name in expected))
    assert {name: entry.status for name, entry in project.entries().items()} == expected, run.stdout
