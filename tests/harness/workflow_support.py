"""A stand-in for GitHub that runs an adopter's workflows."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

import emx_cgen


class Repository:
    """Runs the shell scripts of the workflows that `init` wrote, as GitHub would for a pull request."""

    def __init__(self, root):
        self.root = root
        self.variables = {
            **{name: value for name, value in os.environ.items() if name != "PYTEST_ADDOPTS"},
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": str(Path(emx_cgen.__file__).parents[1]),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTEST_XDIST_AUTO_NUM_WORKERS": "0",
            "GITHUB_EVENT_NAME": "pull_request",
            "GITHUB_STEP_SUMMARY": os.devnull,
            "BASE": "HEAD^1",
        }

    def shell(self, script, **variables):
        command = ["bash", "-eo", "pipefail", "-c", script]
        return subprocess.run(command, cwd=self.root, env=self.variables | variables, capture_output=True).returncode

    def check(self, jobs=slice(None)):
        """Whether the gate passes, and its comment."""
        caller, called = (self._jobs(name) for name in ("conformance.yml", "conformance-gate.yml"))
        (script,) = (step["run"] for step in called["suite"]["steps"] if step.get("name") == "Run the cases")
        runs = yaml.safe_load(caller["conformance"]["with"]["runs"])[jobs]
        green = all([self.shell(script, ARGS=run["args"], INDEX=str(n)) == 0 for n, run in enumerate(runs)])  # noqa: C419
        passed = True
        for step in called["gate"]["steps"]:
            conditions = {
                None: passed,
                "${{ !cancelled() }}": True,
                "${{ failure() }}": not passed,
                "${{ !cancelled() && needs.suite.result != 'success' }}": not green,
            }
            if "run" in step and step["name"] != "Install" and conditions[step.get("if")]:
                passed = self.shell(step["run"]) == 0 and passed
        return passed, (self.root / "build/comment.md").read_text()

    def _jobs(self, name):
        return yaml.safe_load((self.root / ".github/workflows" / name).read_text())["jobs"]
