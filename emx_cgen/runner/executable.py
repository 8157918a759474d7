"""A compiled model, built into a program that runs in a child process."""

from __future__ import annotations

import itertools
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from emx_cgen.codegen.program import Program
from emx_cgen.errors import RunError
from emx_cgen.files import write_folder
from emx_cgen.runner.cache import BuildCache, cache_key
from emx_cgen.runner.driver import OUT_OF_MEMORY, REQUEST, RESPONSE, WEIGHTS, driver_source
from emx_cgen.runner.faults import describe_fault
from emx_cgen.runner.linking import linked_arguments
from emx_cgen.runner.marshal import Exchange
from emx_cgen.runner.statuses import HEADER
from emx_cgen.runner.toolchain import BuildOptions, find_toolchain
from emx_cgen.targets import Target
from emx_cgen.temporary import TemporaryFolder

_PROGRAM = "model.exe" if os.name == "nt" else "model.run"


class Executable:
    """It builds in `folder`, or in a temporary one that goes away with it. `driver` replaces the usual `main`."""

    def __init__(
        self, program: Program, target: Target, options: BuildOptions, folder: Path | None = None, driver: str = ""
    ) -> None:
        self._program, self._target, self._options = program, target, options
        self._toolchain = find_toolchain(target, options)
        self._toolchain.machine.require_room(program, options.timeout)
        if folder is None:
            self._temporary = TemporaryFolder()
            folder = self._temporary.path
        self.folder = folder.absolute()
        self.path = self.folder / _PROGRAM
        self._build(driver or driver_source(program))

    def _build(self, driver: str) -> None:
        main, *others = self._program.files.items()
        files: dict[str, str | bytes] = {"model.c": main[1], "driver.c": driver}
        files.update(("model_data.c", content) for name, content in others if name.endswith(".c"))
        sources = [name for name in files if name != "model.c"]
        files[HEADER] = self._program.header
        own = linked_arguments(self._program, self._options.link, self.folder)
        libraries = [*own, *self._program.link_flags, "-lm"]
        texts = (self._program.without_banner(str(text)) for text in files.values())
        key = cache_key(itertools.chain(self._toolchain.command, [self._toolchain.identity], libraries, texts))
        files |= self._program.companions  # the C holds their digest
        files.update({WEIGHTS: self._program.weights.file} if self._program.weights.file else {})
        write_folder(self.folder, files)
        build = partial(self._toolchain.build, self.folder, sources, libraries, _PROGRAM)
        if own:  # no key can tell whether a header of the user's has changed
            build()
        else:
            BuildCache().provide(self.path, key, build)

    def run(self, inputs: Sequence[Any], seed: int = 0) -> list[Any]:
        """Each run is a new process, so it draws the same random numbers unless `seed` differs."""
        return self.step(inputs, b"", seed)[0]

    def step(self, inputs: Sequence[Any], state: bytes, seed: int = 0) -> tuple[list[Any], bytes]:
        """The outputs, and the next state. A stream starts with no bytes."""
        layout = self._program.signature.state
        exchange = Exchange.of(self._program.signature, inputs, self._target.big_endian, state)
        response = self.exchange(exchange.request(seed))
        return exchange.results(response, self._program), response[-layout.size :] if layout else b""

    def play(self, steps: Iterable[Sequence[Any]]) -> list[list[Any]]:
        """The outputs of each step of a new stream."""
        state, outputs = b"", []
        for inputs in steps:
            results, state = self.step(inputs, state)
            outputs.append(results)
        return outputs

    def exchange(self, request: bytes) -> bytes:
        with self.finished_run(request) as folder:
            return (folder / RESPONSE).read_bytes()

    @contextmanager
    def finished_run(self, request: bytes, emulator_flags: Sequence[str] = ()) -> Iterator[Path]:
        """Runs the program once, and gives its files. Each run has its own folder, so threads may share a build."""
        with tempfile.TemporaryDirectory(dir=self.folder, prefix="run-") as name:
            folder = Path(name)
            (folder / REQUEST).write_bytes(request)
            self._execute(folder, emulator_flags)
            if not (folder / RESPONSE).exists():
                raise RunError("the compiled model ended without writing its outputs")
            yield folder

    def _execute(self, folder: Path, emulator_flags: Sequence[str]) -> None:
        machine, limit = self._toolchain.machine, self._options.timeout
        command = machine.run_command(self.path, emulator_flags)
        environment = {"ASAN_OPTIONS": "detect_leaks=0", **os.environ}
        try:
            result = subprocess.run(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=limit
            )
        except subprocess.TimeoutExpired:
            raise RunError(
                f"the compiled model did not finish within the time limit of {limit:g} s", "try smaller inputs"
            ) from None
        except OSError as error:
            raise RunError(
                f"the compiled model could not be started: {error.strerror}", "is $TMPDIR executable?"
            ) from error
        if result.returncode != 0:
            code, output = result.returncode, (result.stderr + result.stdout).decode(errors="replace")
            if machine.board and OUT_OF_MEMORY in output:
                raise machine.too_large("its inputs, outputs and workspace")
            if fault := describe_fault(machine, output, self.path):
                raise RunError(f"the compiled model stopped with a CPU fault on {machine.name}: {fault}")
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
            details = "\n".join(output.splitlines()[:25])
            raise RunError(f"the compiled model {how}\n{details}".strip())
