import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from firmware_support import require_target, small_classifier

import emx_cgen
from emx_cgen.files import write_folder

ROOT = Path(__file__).parents[2]


def require_tools(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


@pytest.fixture
def run(tmp_path):
    """Runs a command in a copy of examples/firmware."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("build"))
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(*command):
        options = {"env": environment, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        result = subprocess.run(command, cwd=tmp_path / "examples/firmware", timeout=300, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.mark.slow
def test_one_command_shows_a_selftest_a_serial_run_and_an_update(run):
    require_target("cortex-m4")
    require_tools("make", "cmake")
    _, factory, failed, updated = run("make").split("\n== ")
    assert all("self-test passed" in part and "I see a square" in part for part in (factory, failed, updated))
    assert "factory's weights" in factory and "factory's weights" in failed and "using the update" in updated
    assert "\nOK " in factory and "Cycles: " in factory and "\nOK " in updated


def test_every_misra_finding_is_documented(tmp_path):
    require_tools("cppcheck")
    write_folder(tmp_path, emx_cgen.compile(small_classifier().model(), target="cortex-m4").files)
    command = "cppcheck --addon=misra --enable=style --std=c99 --quiet -D__GNUC__=12 --template={id} model.c"
    output = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True).stderr
    found = set(re.findall(r"misra-c2012-([\d.]+)", output))
    assert found, output
    assert found <= set(re.findall(r"^\| ([\d.]+) ", (ROOT / "docs/misra.md").read_text(), re.MULTILINE))
