"""Builders shared by the harness's tests."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

import emx_cgen
from emx_cgen.cli import main
from emx_cgen.comparing.case_folders import DataSet, case_files
from emx_cgen.files import write_files
from emx_cgen.harness.records import store
from emx_cgen.harness.records.entries import Entry
from emx_cgen.harness.records.expectations import Column, Expectations, Subject
from emx_cgen.harness.records.runs import Run
from emx_cgen.harness.records.verdicts import Result

MAIN = Subject("some.backend", "native")
HOSTILE = "<img src=x onerror=alert(1)></script> | `tick` **bold** [link](http://a.test) @someone \\|"


def passing(max_ulp=0, **more):
    return Entry("pass", max_ulp=max_ulp, **{"group": "Abs", **more})


def failing(status="fail", stage="compare", **more):
    return Entry(status, stage, **{"reason": "it broke", "group": "Abs", **more})


def run_of(entries, subject=MAIN, size=None, onnx="1.24.0"):
    """A run of node cases that is complete, unless `size` says that the suite is larger."""
    results = {name: Result(entry, 0.0, entry.max_ulp or 0) for name, entry in entries.items()}
    operators = {"Abs": [1, 6, 13], "Add": [7, 14], "Untested": [5]}
    sizes = {"node": size or len(entries), "simple": 0, "real": 0}
    return Run(subject, MAIN, onnx, operators=operators, suite_sizes=sizes, results=results)


def write_expectations(folder, entries, **members):
    expectations = Expectations(Column(MAIN, "1.24.0", entries), **members)
    write_files({folder / name: text for name, text in store.render(expectations).items()})
    return folder


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cli(*arguments):
    return main(["conformance", *map(str, arguments)])


def git(folder, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.test", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True, cwd=folder).stdout


def commit(folder):
    """Commit everything, in a new repository if need be."""
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-m", "a change")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def identity_model(name="identity", declared=None):
    declared = declared or helper.make_tensor_type_proto(TensorProto.FLOAT, [3])
    inputs, outputs = [helper.make_value_info("x", declared)], [helper.make_value_info("y", declared)]
    return helper.make_model(helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], name, inputs, outputs))


def write_case(folder, model=None, value=None):
    value = np.float32([1, 2, 3]) if model is None else value
    files = case_files(model or identity_model(folder.name), [DataSet([value], [value])])
    write_files({folder / name: data for name, data in files.items()})
    return folder


class Project:
    """Another author's repository: a backend, a three-line conftest, and a suite `toy` of Identity cases."""

    def __init__(self, root, names):
        self.root = root
        self.expectations = root / "expectations"
        (root / "conformance").mkdir(parents=True)
        (root / "pytest.ini").write_text("[pytest]\n")
        (root / "conformance" / "conftest.py").write_text(
            "from emx_cgen.harness.plugin import conformance_suite\n\n"
            "pytest_addoption = conformance_suite(__file__, backend='scripted_backend')\n"
        )
        shutil.copy(Path(__file__).with_name("scripted_backend.py"), root)
        for name in names:
            write_case(root / "toy" / name)
        self.script()

    def script(self, **behaviours):
        (self.root / "script.json").write_text(json.dumps(behaviours))

    def entries(self):
        return store.load(self.expectations).main.entries

    def environment(self, in_process=True):
        # Other installed plugins would only slow each run down.
        plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "xdist.plugin", "PYTEST_ADDOPTS": ""}
        inherited = {key: value for key, value in os.environ.items() if key != "CC"}
        path = os.pathsep.join([str(self.root), str(Path(emx_cgen.__file__).parents[1])])
        return {**inherited, **plugins, "SCRIPTED_IN_PROCESS": str(int(in_process)), "PYTHONPATH": path}

    def run(self, *arguments, in_process=True, **variables):
        command = [sys.executable, "-m", "pytest", *arguments]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        environment = self.environment(in_process) | variables
        return subprocess.run(command, cwd=self.root, env=environment, text=True, **streams)

    def pytest(self, *arguments, **settings):
        return self.run("conformance", "--cases=toy", "--suite=toy", *arguments, **settings)
