"""The pytest plugin. A project turns it on in `conformance/conftest.py`:

    from emx_cgen.harness.plugin import conformance_suite

    pytest_addoption = conformance_suite(__file__, backend="my_package.backend")

It has no entry point on purpose: options such as --backend and --target would clash with those of unrelated
test suites, and every pytest run on the machine would pay for the import.
"""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import pytest

from emx_cgen.errors import HarnessError
from emx_cgen.harness.records.expectations import Subject, program_name
from emx_cgen.harness.running.options import Project, add_options
from emx_cgen.logs import inert


def conformance_suite(
    conftest: str,
    backend: str = "",
    target: str = "",
    *,
    backend_command: str = "",
    backend_server: str = "",
    refusals: Sequence[str] = (),
) -> Callable[[pytest.Parser, pytest.PytestPluginManager], None]:
    """The `pytest_addoption` hook that makes the folder of `conftest` a conformance suite.

    `expectations/` and `ONNX_SUPPORT.md` go beside that folder. `backend` names the module to judge, and
    `target`, if any, is passed to its `prepare`. `backend_command` or `backend_server` names a program in place of a
    module. An error whose message matches one of the regular expressions `refusals` counts as a clean refusal.
    """
    if sum(map(bool, (backend, backend_command, backend_server))) != 1:
        raise TypeError("conformance_suite() needs one of backend=, backend_command= and backend_server=")
    subject = Subject(backend or program_name(backend_command, backend_server), target)
    project = Project(Path(conftest).absolute(), subject, [refusals] if isinstance(refusals, str) else list(refusals))

    def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
        # pytest finds a conftest that no argument names only while collecting: too late to steer the run.
        if pluginmanager.has_plugin("session"):
            message = f"the conformance suite runs only when named: pytest {Path(conftest).parent.name}"
            warnings.warn(message, pytest.PytestWarning, stacklevel=1)
            return
        add_options(parser)
        pluginmanager.register(_Starter(project, parser))

    pytest_addoption.project = project  # type: ignore[attr-defined]  # for the commands that run a backend
    return pytest_addoption


class _Starter:
    def __init__(self, project: Project, parser: pytest.Parser) -> None:
        self._project = project
        self._parser = parser

    def pytest_configure(self, config: pytest.Config) -> None:
        if config.option.help:
            return
        try:
            self._start(config)
        except HarnessError as error:
            raise pytest.UsageError(inert(error.with_way_out())) from None

    def _start(self, config: pytest.Config) -> None:
        from emx_cgen.harness.running.controller import (  # these import onnx, which --help can spare
            PLAN_KEY,
            Controller,
        )
        from emx_cgen.harness.running.items import Collector
        from emx_cgen.harness.running.plan import RunPlan, all_cases

        if hasattr(config, "workerinput"):
            plan, cases = RunPlan.from_text(config.workerinput[PLAN_KEY]), all_cases(config)
        else:
            typed = self._parser.parse_known_args(config.invocation_params.args)  # no addopts, no PYTEST_ADDOPTS
            controller = Controller(config, self._project, typed)
            config.pluginmanager.register(controller)
            plan, cases = controller.plan, controller.cases
        config.pluginmanager.register(Collector(config, self._project.conftest, plan, cases))
