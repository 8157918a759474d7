"""Keep a backend's crash or hang to the case that caused it."""

import gc
import signal
import threading
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from emx_cgen.errors import HarnessError
from emx_cgen.harness.backends.interface import Abilities, Backend
from emx_cgen.harness.backends.loading import load_backend
from emx_cgen.harness.backends.reasons import describe_exit
from emx_cgen.harness.children import Child, ChildDiedError, Notify
from emx_cgen.harness.records.entries import Entry
from emx_cgen.harness.running.execute import Attempt, Executor, Keep, OutOfTime, failure, open_case
from emx_cgen.harness.suites.cases import Case

_TOO_SLOW = "no result within the time limit"


@dataclass(frozen=True)
class Setup:
    """All that steers the execution of a case."""

    backend: str
    folder: Path  # where a backend that is a command runs
    options: dict[str, Any]
    refusals: list[str]
    max_opset: int | None
    seconds: float


class TimedExecutor(Executor):
    """An executor for a backend that guards its own native code: an alarm is enough to stop its Python."""

    def __init__(self, backend: Backend, setup: Setup) -> None:
        super().__init__(backend, setup.options, setup.refusals, setup.max_opset)
        self._seconds = setup.seconds

    def run(self, case: Case, keep: Keep | None = None) -> Attempt:
        def interrupt(*_: object) -> None:
            raise OutOfTime(_TOO_SLOW)

        previous = signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, self._seconds)
        try:
            with warnings.catch_warnings(action="ignore"):  # or pytest's -W error would change verdicts
                return super().run(case, keep)
        except OutOfTime:  # in saving or freeing the model
            return Attempt(failure(open_case(case, self._max_opset)[0], "error", self.stage, _TOO_SLOW), _TOO_SLOW)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous)

    def close(self) -> None:
        self.tear_down()


class _ReportingExecutor(Executor):
    """The executor inside the child process. It tells the parent each stage, which a crash is then blamed on."""

    def __init__(self, setup: Setup, notify: Notify) -> None:
        super().__init__(load_backend(setup.backend, setup.folder), setup.options, setup.refusals, setup.max_opset)
        self._notify = notify

    def enter(self, stage: str) -> None:
        super().enter(stage)
        self._notify(stage)

    def tear_down(self) -> None:
        super().tear_down()
        gc.collect()  # a model in a cycle would otherwise be freed during some later case


class ChildExecutor:
    """Runs cases in a child process."""

    def __init__(self, setup: Setup, is_quiet: bool = False) -> None:
        self._setup, self._stage = setup, "compile"
        self._child = Child(partial(_ReportingExecutor, setup), partial(setattr, self, "_stage"), is_quiet)

    def run(self, case: Case, keep: Keep | None = None) -> Attempt:
        self._start()
        try:
            attempt: Attempt = self._child.call("run", case, keep, seconds=self._setup.seconds)
        except ChildDiedError as death:
            return self._died(open_case(case, self._setup.max_opset)[0], death)
        return attempt

    def compute(self, model: onnx.ModelProto, inputs: list[list[Any]]) -> tuple[list[list[Any]], Attempt | None]:
        self._start()
        try:
            results, failed = self._child.call("compute", model, inputs, seconds=self._setup.seconds)
        except ChildDiedError as death:
            return [], self._died(Entry("pass"), death)
        return results, failed

    def _start(self) -> None:
        try:
            self._child.start()
        except (ChildDiedError, HarnessError) as error:
            cause = _cause_of(error) if isinstance(error, ChildDiedError) else error
            raise HarnessError(f"cannot start the backend {self._setup.backend!r}: {cause}") from None
        self._stage = "compile"

    def _died(self, entry: Entry, death: ChildDiedError) -> Attempt:
        cause = _cause_of(death)
        return Attempt(failure(entry, "error", self._stage, cause), cause, not death.timed_out, death.timed_out)

    def close(self) -> None:
        self._child.close()


def _cause_of(death: ChildDiedError) -> str:
    return _TOO_SLOW if death.timed_out else describe_exit(death.status, death.output)


def make_executor(setup: Setup) -> TimedExecutor | ChildExecutor:
    backend = load_backend(setup.backend, setup.folder)
    can_set_alarm = hasattr(signal, "SIGALRM") and threading.current_thread() is threading.main_thread()
    return (
        TimedExecutor(backend, setup) if Abilities.of(backend).is_isolated and can_set_alarm else ChildExecutor(setup)
    )
