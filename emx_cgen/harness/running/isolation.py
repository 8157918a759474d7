"""Keep a backend's crash or hang to the case that caused it. As a program, this is the child process."""

import faulthandler
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from emx_cgen.errors import HarnessError
from emx_cgen.harness.logs import drain
from emx_cgen.harness.running.execute import Attempt, Executor, Keep, OutOfTime, failure, load_backend, open_case
from emx_cgen.harness.running.reasons import describe_exit
from emx_cgen.harness.suites.cases import Case
from emx_cgen.temporary import TemporaryFolder

_TOO_SLOW = "no result within the time limit"
_STARTUP_SECONDS = 300
_WARM_UP = 3  # what outlives so many requests is mostly modules, which each collection would spend its time on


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
    """For a backend that guards its own native code: an alarm is enough to stop its Python."""

    def __init__(self, backend: Any, setup: Setup) -> None:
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


class ChildExecutor:
    """Runs cases in a long-lived child process, and starts another when that one dies."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._seconds = setup.seconds
        self._child: subprocess.Popen[bytes] | None = None
        self._stage = "compile"
        self._files = ExitStack()
        self._log = Path()  # the child's stderr, which holds the last words of a crash

    def run(self, case: Case, keep: Keep | None = None) -> Attempt:
        if self._child is None:
            self._start()
        self._stage = "compile"
        try:
            attempt: Attempt = self._ask("run", (case, keep), self._seconds)
        except ChildProcessError as death:
            entry = open_case(case, self._setup.max_opset)[0]
            return Attempt(failure(entry, "error", self._stage, str(death)), str(death), str(death) != _TOO_SLOW)
        return attempt

    def close(self) -> str:
        """End the child, and return the last that it printed."""
        if (child := self._child) is None:
            return ""
        self._child = None
        with self._files:
            with suppress(OSError, subprocess.TimeoutExpired):
                child.communicate(timeout=2)  # the end of its input asks it to leave, and clean up
            _kill(child)
            child.wait()
            return drain(self._log)

    def _start(self) -> None:
        search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        self._log = self._files.enter_context(TemporaryFolder()) / "log"
        self._log.touch()
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self._log],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": search_path},
            start_new_session=True,  # so that what the backend spawns can be ended with it
        )
        try:
            self._ask("start", self._setup, _STARTUP_SECONDS)
        except (ChildProcessError, HarnessError) as error:
            self.close()
            raise HarnessError(f"cannot start the backend {self._setup.backend!r}: {error}") from None

    def _ask(self, request: str, argument: object, seconds: float) -> Any:
        child = self._child
        assert child and child.stdin and child.stdout
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            _kill(child)

        watchdog = threading.Timer(seconds, expire)
        watchdog.start()
        try:
            _send(child.stdin, (request, argument, seconds))
            while (reply := pickle.load(child.stdout))[0] == "stage":
                self._stage = reply[1]
        except (EOFError, OSError, pickle.UnpicklingError):
            output = self.close()
            raise ChildProcessError(
                _TOO_SLOW if expired.is_set() else describe_exit(child.returncode, output)
            ) from None
        finally:
            watchdog.cancel()
        drain(self._log)
        if expired.is_set():  # the answer came just as the child was killed
            self.close()
        if reply[0] == "refused":
            raise HarnessError(reply[1])
        return reply[1]


def make_executor(setup: Setup) -> TimedExecutor | ChildExecutor:
    backend = load_backend(setup.backend, setup.folder)
    can_set_alarm = hasattr(signal, "SIGALRM") and threading.current_thread() is threading.main_thread()
    if getattr(backend, "ISOLATED", False) is True and can_set_alarm:
        return TimedExecutor(backend, setup)
    return ChildExecutor(setup)


def _kill(child: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            child.kill()
        else:
            os.killpg(child.pid, signal.SIGKILL)


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve() -> None:
    # The pipes move to other descriptors, out of the reach of a backend that prints or reads.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.dup2(os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND), 2)
    faulthandler.enable(1)  # Python's frames would crowd the backend's own message out of the log

    class ReportingExecutor(Executor):
        def enter(self, stage: str) -> None:
            super().enter(stage)
            _send(replies, ("stage", stage))

        def tear_down(self) -> None:
            super().tear_down()
            gc.collect()  # a model in a cycle would otherwise be freed during some later case

    answered = 0
    while requests.peek(1):
        request, argument, seconds = pickle.load(requests)
        faulthandler.dump_traceback_later(seconds + 10, exit=True)  # in case the parent was killed meanwhile
        try:
            if request == "start":
                backend = load_backend(argument.backend, argument.folder)
                executor = ReportingExecutor(backend, argument.options, argument.refusals, argument.max_opset)
                _send(replies, ("done", None))
            else:
                _send(replies, ("done", executor.run(*argument)))
        except Exception as error:  # not the backend's verdict, but an unreadable case
            _send(replies, ("refused", str(error)))
        faulthandler.cancel_dump_traceback_later()
        if (answered := answered + 1) <= _WARM_UP:
            gc.freeze()


if __name__ == "__main__":
    _serve()
