"""A program as a backend: `CMD MODEL INPUT_DIR OUTPUT_DIR`, with input_I.pb and output_I.pb."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import onnx

from emx_cgen.errors import HarnessError
from emx_cgen.files import write_folder
from emx_cgen.harness.running.reasons import clean_reason, describe_exit
from emx_cgen.harness.suites import values
from emx_cgen.protos import fed_inputs

REFUSAL_STATUS = 77


class CommandError(Exception):
    """`reason` is what gets recorded; the message holds all that the program printed."""

    stage = "run"

    def __init__(self, status: int, output: str) -> None:
        super().__init__(output)
        cause = clean_reason(output, whole=True)
        self.refusal, self.crashed = status == REFUSAL_STATUS, status < 0
        self.reason = cause if self.refusal and cause else ": ".join(filter(None, (describe_exit(status), cause)))


class CommandBackend:
    def __init__(self, command: str, folder: Path) -> None:
        """The command runs in `folder`, without a shell."""
        try:
            self._words = shlex.split(command)
        except ValueError as error:
            raise HarnessError(f"cannot read the command {command!r}: {error}; quote it as in a shell") from None
        program = self._words[0] if self._words else ""
        if not shutil.which(str(folder / program) if os.path.dirname(program) else program):
            raise HarnessError(f"cannot run {program!r} from {folder}; build it, or correct --backend-command")
        self._folder = folder

    def prepare(self, model: onnx.ModelProto, target: str = "", **options: Any) -> "_Call":
        settings = {"CONFORMANCE_TARGET": target, "CONFORMANCE_OPTIONS": json.dumps(options)}
        return _Call(self._words, self._folder, settings, model)


class _Call:
    def __init__(self, words: list[str], folder: Path, settings: dict[str, str], model: onnx.ModelProto) -> None:
        self._words, self._folder, self._settings, self._model = words, folder, settings, model

    def run(self, inputs: list[Any]) -> list[Any]:
        with tempfile.TemporaryDirectory(prefix="conformance-") as name:
            model, given, computed = (Path(name) / part for part in ("model.onnx", "inputs", "outputs"))
            given.mkdir()
            computed.mkdir()
            model.write_bytes(self._model.SerializeToString())
            pairs = enumerate(zip(inputs, fed_inputs(self._model)))
            write_folder(given, {f"input_{n}.pb": values.encode(value, info.type) for n, (value, info) in pairs})
            self._call([model, given, computed], Path(name) / "log")
            return self._outputs(computed)

    def _call(self, arguments: list[Path], log: Path) -> None:
        with log.open("wb") as stream:  # a pipe would stay open for as long as any process that the command started
            status = subprocess.call(
                [*self._words, *arguments],
                cwd=self._folder,
                env={**os.environ, **self._settings},
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
            )
        if status:
            raise CommandError(status, log.read_text("utf-8", "replace"))

    def _outputs(self, folder: Path) -> list[Any]:
        """As many as it wrote, so that a missing or an extra one is a wrong result."""
        declared = self._model.graph.output
        outputs: list[Any] = []
        while (path := folder / f"output_{len(outputs)}.pb").exists():
            kind = declared[len(outputs)].type if len(outputs) < len(declared) else onnx.TypeProto()
            try:
                outputs.append(values.decode(path.read_bytes(), kind, str(folder)))
            except Exception as error:  # protobuf, numpy and onnx each have their own way to say "corrupt"
                raise ValueError(f"{path.name} is not a valid value") from error
        return outputs
