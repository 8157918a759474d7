import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support import floats, parse_model

MAIN = '#include "net.h"\nint main(void) { return net_selftest(); }\n'
START = "cmake_minimum_required(VERSION 3.18)\nproject(app C)\nadd_executable(app main.c)\n"


@pytest.fixture
def package(cli):
    onnx.save(
        parse_model("g (float[1, 8] x) => (y) { a = MatMul(x, w) y = Tanh(a) }", weights={"w": floats(8, 4)}),
        "net.onnx",
    )
    return lambda *flags: cli("package", "net.onnx", "my lib", "--for=cmake", *flags)


def built_and_run(lists):
    if not shutil.which("cmake"):
        pytest.skip("cmake is not installed")
    Path("main.c").write_text(MAIN)
    Path("CMakeLists.txt").write_text(START + lists)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = "cmake -B build && cmake --build build && build/app"
    result = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
def test_the_two_lines_that_it_prints_build_a_program(package):
    printed = package("--emit-selftest", "--emit-data-file", "--emit-board-runner").out
    built_and_run(printed.partition("CMakeLists.txt:\n")[2].replace("YOUR_TARGET", "app"))


@pytest.mark.slow
def test_the_function_writes_the_c_anew_only_when_the_model_changes(package):
    package()
    lists = 'include("my lib/emx_cgen.cmake")\nemx_cgen_model(net net.onnx --emit-selftest --emit-data-file)\n'
    lists += "target_link_libraries(app net)\n"
    assert "net.onnx to C" in built_and_run(lists)
    assert "to C" not in built_and_run(lists)
    Path("net.onnx").touch()
    assert "net.onnx to C" in built_and_run(lists)


def test_it_replaces_and_removes_only_its_own_files(package):
    assert package("--emit-data-file").status == package().status == 0
    assert not Path("my lib/net_data.c").exists()
    Path("my lib/CMakeLists.txt").write_text("# mine")
    refused = package()
    assert refused.status == 2 and "CMakeLists.txt" in refused.err
    assert Path("my lib/CMakeLists.txt").read_text() == "# mine"
    assert package("--force").status == 0 and "add_library" in Path("my lib/CMakeLists.txt").read_text()
