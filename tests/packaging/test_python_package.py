"""`package --for python`, built by pip and run where nothing but numpy is installed."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import floats, parse_model

from emx_cgen.cli import main

W = floats(200, 150)
MODEL = parse_model(
    """g (float[N, 200] x, int64[1] i, float[1] s) => (float[N, 150] y, z, t) {
        y = MatMul(x, w) t = Add(s, one) c = Gather(table, i) z = Mul(c, t) }""",
    weights={"w": W, "one": np.float32(1), "table": np.float32([1, 10])},
)
SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
import voice
assert "numpy" not in sys.modules
import numpy as np

assert voice.get_inputs() == [("x", "tensor(float)", ["N", 200]), ("i", "tensor(int64)", [1])]
assert [output.name for output in voice.get_outputs()] == ["y", "z"]
feeds = {"x": np.load("x.npy"), "i": np.array([1])}
np.save("y.npy", voice.run(None, feeds)[0])
other = voice.InferenceSession(providers=["CPUExecutionProvider"])
assert [voice.run(["z"], feeds), other.run(["z"], feeds)] == [[20], [10]]
try:
    other.run(None, {**feeds, "i": np.array([2])})
except RuntimeError as error:
    print(error)
"""


def package(folder, *flags):
    onnx.save(MODEL, folder / "voice.onnx")
    return main(["package", str(folder / "voice.onnx"), str(folder / "project"), "--for=python", *flags])


@pytest.mark.slow
def test_pip_installs_it_and_it_needs_only_numpy(tmp_path):
    assert package(tmp_path, "--state=s=t") == 0
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, tmp_path / "project"]
    subprocess.run(install, check=True)
    shutil.rmtree(tmp_path / "project")
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (site / part.name).symlink_to(part)
    np.save(tmp_path / "x.npy", x := floats(3, 200))
    command = [sys.executable, "-I", "-S", "-c", SCRIPT, site]
    assert "at node 'c' (Gather)" in subprocess.check_output(command, cwd=tmp_path, text=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), x @ W, atol=1e-4)
    weights = site / "voice" / "weights.bin"
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    assert "weights are damaged" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("flag", "words"), [("--target=cortex-m4", "cannot load code"), ("--model-name=json", "cannot be named")]
)
def test_what_python_could_not_import_is_refused(tmp_path, capsys, flag, words):
    assert package(tmp_path, flag) != 0
    assert words in capsys.readouterr().err and not (tmp_path / "project").exists()
