"""Large embedded weights come from a binary file where the compiler can take one, and otherwise from arrays."""

import shutil
import subprocess

import numpy as np
import onnx
import pytest
from support import assert_matches_onnxruntime, floats, parse_model

import emx_cgen
from emx_cgen.cli import main
from emx_cgen.codegen import linked_weights

TEXT = "g (float[1, 40] x) => (y) { p = MatMul(x, w) y = Add(p, b) }"
MAIN = """#include <stdio.h>
#include "m.h"
int main(void) { static float x[1][40] = {{1.0f}}, y[1][30]; const int s = m(x, y); printf("%d %.9g", s, y[0][2]); }
"""


@pytest.fixture(autouse=True)
def _small_weights_count_as_large(monkeypatch):
    monkeypatch.setattr(linked_weights, "LEAST_BYTES", 4000)


def model(seed=0):
    return parse_model(TEXT, weights={"w": floats(40, 30, seed=seed), "b": floats(30)})


def write(folder, *flags, seed=0):
    onnx.save(model(seed), folder / "m.onnx")
    assert main(["compile", str(folder / "m.onnx"), str(folder / "a b" / "m.c"), *flags]) == 0


def run(folder, cc, *flags):
    if not shutil.which(cc):
        pytest.skip(f"{cc} was not found")
    (folder / "main.c").write_text(MAIN)
    sources = [path.relative_to(folder) for path in (folder / "a b").glob("*.c")]
    subprocess.run([cc, "-w", "-c", "-Ia b", "main.c"], cwd=folder, check=True)
    subprocess.run([cc, "-std=c99", "-Wall", "-Werror", *flags, "main.o", *sources, "-lm"], cwd=folder, check=True)
    status, value = subprocess.check_output([folder / "a.out"]).split()
    return int(status), np.float32(value)


@pytest.mark.parametrize("flags", [[], ["--emit-data-file"]])
def test_each_compiler_needs_just_one_of_the_two_forms(tmp_path, flags):
    right = 0, floats(40, 30)[0, 2] + floats(30)[2]
    write(tmp_path, *flags)
    (tmp_path / "a b" / "m_weights.inc").unlink()
    assert run(tmp_path, "gcc", "-pedantic", "-Wextra") == run(tmp_path, "clang", "-pedantic") == right
    write(tmp_path, *flags)
    next((tmp_path / "a b").glob("*.c.bin")).unlink()
    assert run(tmp_path, "tcc") == run(tmp_path, "gcc", "-DM_PLAIN_WEIGHTS") == right
    assert run(tmp_path, "gcc", '-DM_WEIGHTS_SECTION=__attribute__((section(".weights")))') == right


def test_the_weights_of_another_build_are_refused_and_stale_files_go(tmp_path):
    write(tmp_path)
    source = (tmp_path / "a b" / "m.c").read_text()
    write(tmp_path, seed=1)
    (tmp_path / "a b" / "m.c").write_text(source)
    assert run(tmp_path, "gcc")[0] == run(tmp_path, "gcc", "-DM_PLAIN_WEIGHTS")[0] == 4
    write(tmp_path, "--target=cortex-m4")
    assert sorted(path.name for path in (tmp_path / "a b").iterdir()) == ["m.c", "m.h"]


def test_the_runner_and_a_session_take_them():
    x = floats(1, 40)
    assert_matches_onnxruntime(model(), {"x": x})
    np.testing.assert_allclose(emx_cgen.load(model()).run([x])[0], x @ floats(40, 30) + floats(30), atol=1e-5)
