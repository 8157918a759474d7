"""Installs the wheel, the sdist and the git URL into clean environments, and uses each away from the checkout.

The git URL gives the last commit. The wheel is tried a second time with the oldest onnx that the package allows.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONFTEST = """from emx_cgen.harness.plugin import conformance_suite

pytest_addoption = conformance_suite(__file__, backend="onnx.reference")
"""


def run(*command, cwd):
    print("$", *command, flush=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=cwd, env=environment, check=True)


def try_out(source, *pins):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv.create(folder / "venv", with_pip=True)
        pip, cli, pytest = (folder / "venv/bin" / tool for tool in ("pip", "emx-cgen", "pytest"))
        run(pip, "install", "--quiet", f"emx-cgen[harness] @ {source}", *pins, cwd=folder)
        (work := folder / "work").mkdir()
        shutil.copy(ROOT / "examples/shapes.onnx", work)
        run(cli, "compile", "shapes.onnx", "--input-dim=batch=1", "--emit-testbench", cwd=work)
        run("cc", "shapes.c", "-lm", cwd=work)
        verdict = subprocess.check_output([cli, "verify", "shapes.onnx", "--atol=1e-5", "--json"], cwd=work)
        assert json.loads(verdict)["status"] == "ok", verdict
        run(cli, "report", "shapes.onnx", "--input-dim=batch=1", "--html=report.html", cwd=work)

        (work / "conformance").mkdir()
        (work / "conformance/conftest.py").write_text(CONFTEST)
        cases = ("conformance", "-q", "--suite=node", "-k", "test_abs or test_relu")
        run(pytest, *cases, "--update-expectations", cwd=work)
        run(pytest, *cases, cwd=work)
        run(cli, "conformance", "report", "--check", "--html=site", cwd=work)
        run(pytest, *cases, "--backend=emx_cgen.backend", "--expect-pass", cwd=work)


def try_adopting(source):
    """What `init` has an adopter's CI install must run the suites, and bring no onnxruntime."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv.create(folder / "venv", with_pip=True)
        pip, cli, pytest = (folder / "venv/bin" / tool for tool in ("pip", "emx-cgen", "pytest"))
        run(pip, "install", "--quiet", f"emx-cgen-harness @ {source}#subdirectory=harness", cwd=folder)
        run(cli, "conformance", "init", "--backend=onnx.reference", cwd=folder)
        run(pip, "install", "--quiet", "-r", "conformance/requirements.txt", cwd=folder)
        assert b"onnxruntime" not in subprocess.check_output([pip, "list"])
        run(pytest, "conformance", "-q", "--suite=derived", "-k", "Erf", "--update-expectations", cwd=folder)
        run(pytest, "conformance", "-q", "--suite=derived", "--forbid-skips", cwd=folder)
        run(cli, "conformance", "report", "--check", "--html=site", cwd=folder)


def main():
    oldest = re.search(r'"onnx>=([\d.]+)', (ROOT / "pyproject.toml").read_text())[1]
    with tempfile.TemporaryDirectory() as dist:
        run(sys.executable, "-m", "build", "--outdir", dist, ROOT, cwd=dist)
        (wheel,), (sdist,) = Path(dist).glob("*.whl"), Path(dist).glob("*.tar.gz")
        try_out(wheel.as_uri(), f"onnx=={oldest}")
        repository = ROOT.as_uri().replace("file://", "git+file://localhost")  # older pips want a host
        for source in (wheel.as_uri(), sdist.as_uri(), repository):
            try_out(source)
        for source in (sdist.as_uri(), repository):
            try_adopting(source)


if __name__ == "__main__":
    main()
