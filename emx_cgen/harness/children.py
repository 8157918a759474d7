"""An object in a child process, so that its crash or hang costs one call. As a program, this is that process."""

import faulthandler
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from emx_cgen.errors import HarnessError
from emx_cgen.logs import drain
from emx_cgen.temporary import TemporaryFolder

Notify = Callable[[Any], None]
_STARTUP_SECONDS = 300
_WARM_UP = 3  # what outlives so many requests is mostly modules, which each collection would spend its time on


class ChildDiedError(Exception):
    def __init__(self, status: int, output: str, timed_out: bool) -> None:
        super().__init__(output)
        self.status, self.output, self.timed_out = status, output, timed_out


class Child:
    """Holds `make(notify)` in a long-lived process, and starts another when that one dies.

    What the object passes to `notify` reaches `on_note` at once, and so outlasts a crash.
    """

    def __init__(self, make: Callable[[Notify], Any], on_note: Notify = lambda _: None, is_quiet: bool = False) -> None:
        self._make, self._on_note, self._is_quiet = make, on_note, is_quiet
        self._process: subprocess.Popen[bytes] | None = None
        self._files = ExitStack()
        self._log = Path()  # the child's stderr, which holds the last words of a crash

    def start(self) -> None:
        if self._process:
            return
        self._log = self._files.enter_context(TemporaryFolder()) / "log"
        self._log.touch()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self._log],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if self._is_quiet else None,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # so that what it spawns can be ended with it
        )
        try:
            self.call("", self._make, seconds=_STARTUP_SECONDS)
        except HarnessError:
            self.close()
            raise

    def call(self, method: str, *arguments: object, seconds: float) -> Any:
        """Raises ChildDiedError, or HarnessError if the method raises anything."""
        self.start()
        process, expired = self._process, threading.Event()
        assert process and process.stdin and process.stdout

        def expire() -> None:
            expired.set()
            _kill(process)

        watchdog = threading.Timer(seconds, expire)
        watchdog.start()
        try:
            _send(process.stdin, (method, arguments, seconds))
            while (reply := pickle.load(process.stdout))[0] == "note":
                self._on_note(reply[1])
        except (EOFError, OSError, pickle.UnpicklingError):
            output = self.close()
            raise ChildDiedError(process.returncode, output, expired.is_set()) from None
        except KeyboardInterrupt:  # its late answer would be taken for that of the next call
            _kill(process)
            self.close()
            raise
        finally:
            watchdog.cancel()
        drain(self._log, self._is_quiet)
        if expired.is_set():  # the answer came just as the child was killed
            self.close()
        if reply[0] == "raised":
            raise HarnessError(*reply[1])
        return reply[1]

    def close(self) -> str:
        """Ends the process, and returns the last that it printed."""
        if (process := self._process) is None:
            return ""
        self._process = None
        with self._files:
            with suppress(OSError, subprocess.TimeoutExpired):
                process.communicate(timeout=2)  # the end of its input asks it to leave, and clean up
            _kill(process)
            process.wait()
            return drain(self._log, self._is_quiet)


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve() -> None:
    # The pipes move to other descriptors, out of the reach of code that prints or reads.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.dup2(os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND), 2)
    faulthandler.enable(1)  # Python's frames would crowd the object's own message out of the log
    held, answered = None, 0
    while requests.peek(1):
        try:
            method, arguments, seconds = pickle.load(requests)
            faulthandler.dump_traceback_later(seconds + 10, exit=True)  # in case the parent was killed meanwhile
            if not method:
                held = arguments[0](lambda note: _send(replies, ("note", note)))
            _send(replies, ("done", getattr(held, method)(*arguments) if method else None))
        except Exception as error:
            parts = (error.cause, error.stated_way_out) if isinstance(error, HarnessError) else (str(error),)
            _send(replies, ("raised", parts))
        faulthandler.cancel_dump_traceback_later()
        if (answered := answered + 1) <= _WARM_UP:
            gc.freeze()


if __name__ == "__main__":
    _serve()
