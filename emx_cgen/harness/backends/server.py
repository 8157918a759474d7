"""A program that stays alive as a backend. A request and its reply are each a line of JSON; see docs/adopting.md."""

import atexit
import json
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from emx_cgen.harness.backends.command import CommandBackend, CommandError
from emx_cgen.harness.backends.reasons import describe_exit
from emx_cgen.logs import drain
from emx_cgen.temporary import TemporaryFolder

_STATUSES = ("ok", "unsupported", "error")
_SECONDS_TO_LEAVE = 1


class ServerBackend(CommandBackend):
    """Starts the program at the first request, and again after it has died."""

    def __init__(self, command: str, folder: Path) -> None:
        super().__init__(command, folder)
        self._server: subprocess.Popen[bytes] | None = None
        self._files = ExitStack()
        self._log = Path()

    def call(self, model: Path, inputs: Path, outputs: Path) -> None:
        server = self._server or self._start()
        reply = self._exchange(server, {"model": str(model), "inputs": str(inputs), "outputs": str(outputs)})
        if reply is None:
            output = self._stop()
            raise CommandError(describe_exit(server.returncode, output), output, crashed=True)
        output, status = drain(self._log), reply["status"]
        if status not in _STATUSES:
            raise ValueError(f"the server replied with the status {status!r}, not one of {', '.join(_STATUSES)}")
        if status != "ok":
            message = str(reply.get("message") or output or f"the server replied {status!r}")
            raise CommandError(message, message, refusal=status == "unsupported")

    def _exchange(self, server: subprocess.Popen[bytes], request: dict[str, str]) -> dict[str, Any] | None:
        """Sends a request and returns the reply, or None if the server ends without one."""
        assert server.stdin and server.stdout
        with suppress(OSError):
            server.stdin.write(json.dumps(request).encode() + b"\n")
            server.stdin.flush()
        for line in server.stdout:
            with suppress(ValueError):
                if isinstance(reply := json.loads(line), dict) and "status" in reply:
                    return reply
            with self._log.open("ab") as log:  # libraries print to stdout too
                log.write(line)
        return None

    def _start(self) -> subprocess.Popen[bytes]:
        self._log = self._files.enter_context(TemporaryFolder()) / "log"
        atexit.unregister(self._stop)
        atexit.register(self._stop)  # only now, so that it runs before the temporary folders are removed
        with self._log.open("ab") as log:
            pipe = subprocess.PIPE
            self._server = subprocess.Popen(
                self._words, cwd=self._folder, env=self._environment, stdin=pipe, stdout=pipe, stderr=log
            )
        return self._server

    def _stop(self) -> str:
        """End the server, and return the last that it printed."""
        if (server := self._server) is None:
            return ""
        self._server = None
        with self._files:
            with suppress(OSError, subprocess.TimeoutExpired):
                server.communicate(timeout=_SECONDS_TO_LEAVE)  # the end of its input asks it to leave
            server.kill()
            server.wait()
            return drain(self._log)
