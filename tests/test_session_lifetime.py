"""A session across copies, forks and its own end, and the warnings that reach Python."""

import copy
import gc
import os
import shutil
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import floats, parse_model

import emx_cgen
from emx_cgen.cli import main

COUNTER = parse_model("g (float[1] x, float[1] s) => (y, t) { t = Add(s, x) y = Identity(t) }")
PRODUCT = parse_model("g (float[256, 64] x) => (y) { y = MatMul(x, w) }", weights={"w": floats(64, 256)})
GUESSED = parse_model("g (int64[1] n) => (y) { y = ConstantOfShape(n) }")
ONE = [np.ones(1, np.float32)]
only_linux = pytest.mark.skipif(sys.platform != "linux", reason="it forks, or reads /proc")


def run_script(folder, text):
    """In a process of its own, which may hang or crash."""
    onnx.save(PRODUCT, folder / "product.onnx")
    onnx.save(COUNTER, folder / "counter.onnx")
    start = "import gc, os, signal, time\nimport numpy as np\nimport emx_cgen\nx = [np.ones((256, 64), 'f')]\n"
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-c", start + textwrap.dedent(text)]
    subprocess.run(command, cwd=folder, env=environment, check=True, timeout=300)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_forks_the_stream_and_outlives_the_original(duplicate):
    first = emx_cgen.load(COUNTER, state="s=t")
    first.run(ONE)
    second = duplicate(first)
    assert [first.run(ONE)[0], first.run(ONE)[0], second.run(ONE)[0]] == [2, 3, 2]
    first.reset()
    del first
    gc.collect()
    assert second.run(ONE)[0] == 3


@only_linux
def test_the_library_goes_with_its_session():
    def loaded():
        return Path("/proc/self/maps").read_text().count("model.so")

    gc.collect()
    before, session = loaded(), emx_cgen.load(COUNTER, state="s=t")
    assert loaded() > before
    del session
    assert loaded() == before


@only_linux
def test_parallel_sessions_survive_forks_and_unloading(tmp_path):
    script = """
        session = emx_cgen.load("product.onnx", parallel=True)
        stream = emx_cgen.load("counter.onnx", state="s=t")
        (wanted,) = session.run(x)
        stream._turn.acquire()  # as if another thread were in a call
        for is_unloaded in (False, True):
            if is_unloaded:
                assert np.array_equal(session.run(x)[0], wanted)
                del session
                assert open("/proc/self/maps").read().count("libgomp")
            if os.fork() == 0:
                signal.alarm(120)
                session = emx_cgen.load("product.onnx", parallel=True) if is_unloaded else session
                is_right = np.array_equal(session.run(x)[0], wanted) and stream.run([np.ones(1, "f")])[0] == 1
                os._exit(0 if is_right else 1)
            assert os.wait()[1] == 0
    """
    run_script(tmp_path, script)


@pytest.mark.parametrize("cc", ["x86_64-w64-mingw32-gcc-win32", "x86_64-w64-mingw32-gcc-posix"])
@pytest.mark.parametrize("parallel", [False, True])
def test_a_library_that_mingw_builds_needs_only_the_dlls_of_windows(tmp_path, monkeypatch, cc, parallel):
    if not shutil.which(cc):
        pytest.skip(f"{cc} was not found; install it (Debian: apt-get install gcc-mingw-w64-x86-64)")

    def keep(image, is_parallel):
        (tmp_path / "model.dll").write_bytes(image)
        raise InterruptedError

    monkeypatch.setattr("emx_cgen.session.LoadedLibrary", keep)
    with pytest.raises(InterruptedError):
        emx_cgen.load(PRODUCT, cc=cc, target="generic", parallel=parallel)
    listing = subprocess.check_output(["x86_64-w64-mingw32-objdump", "-p", tmp_path / "model.dll"], text=True)
    assert {line.split()[-1] for line in listing.splitlines() if "DLL Name" in line} == {"KERNEL32.dll", "msvcrt.dll"}
    assert "emx_call" in listing


@pytest.mark.parametrize("function", [emx_cgen.compile, emx_cgen.load])
def test_warnings_are_raised_at_the_callers_line(function):
    with pytest.warns(emx_cgen.CompileWarning) as caught:
        report = function(GUESSED).report
    assert [(str(warning.message), warning.filename) for warning in caught] == [(w, __file__) for w in report.warnings]


def test_the_backend_warns_once_however_often_it_builds():
    with pytest.warns(emx_cgen.CompileWarning) as caught:
        prepared = emx_cgen.backend.prepare(GUESSED)
        assert prepared.run([np.array([100_000])])[0].size == 100_000
    assert [warning.filename for warning in caught] == [__file__]


def test_nodes_with_the_same_warning_share_it():
    model = parse_model(
        "g (int64[1] n, int64[1] m) => (w) { y = ConstantOfShape(n) z = ConstantOfShape(m) w = Add(y, z) }"
    )
    with pytest.warns(emx_cgen.CompileWarning, match="and 1 more like it"):
        emx_cgen.compile(model)


def test_a_command_prints_its_warnings_once_and_raises_none(tmp_path, capsys):
    onnx.save(GUESSED, tmp_path / "guessed.onnx")
    with warnings.catch_warnings(action="error"):
        emx_cgen.compile(COUNTER)
        for command in ("compile", "check", "verify"):
            main([command, str(tmp_path / "guessed.onnx")])
            assert capsys.readouterr().err.count("(ConstantOfShape)") == 1
