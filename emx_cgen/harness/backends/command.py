"""A program as a backend: `CMD MODEL INPUT_DIR OUTPUT_DIR`, with input_I.pb and output_I.pb."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

import onnx

from emx_cgen.comparing import values
from emx_cgen.errors import HarnessError
from emx_cgen.files import write_folder
from emx_cgen.harness.backends.reasons import clean_reason, describe_exit
from emx_cgen.protos import fed_inputs
from emx_cgen.temporary import TemporaryFolder

REFUSAL_STATUS = 77


class CommandError(Exception):
    """`reason` is what gets recorded; the message holds all that the program printed."""

    stage = "run"

    def __init__(self, reason: str, output: str, refusal: bool = False, crashed: bool = False) -> None:
        super().__init__(output)
        self.reason, self.refusal, self.crashed = reason, refusal, crashed


class CommandBackend:
    def __init__(self, command: str, folder: Path) -> None:
        """The command runs in `folder`, without a shell."""
        try:
            self._words = shlex.split(command)
        except ValueError as error:
            raise HarnessError(f"cannot read the command {command!r}: {error}", "quote it as in a shell") from None
        program = self._words[0] if self._words else ""
        if not shutil.which(str(folder / program) if os.path.dirname(program) else program):
            raise HarnessError(f"cannot run {program!r} from {folder}", "build it, or correct the command")
        self._folder = folder
        self._environment: dict[str, str] = {}

    def prepare(self, model: onnx.ModelProto, /, **options: Any) -> "_Call":
        target = options.pop("target", "")
        self._environment = {**os.environ, "CONFORMANCE_TARGET": target, "CONFORMANCE_OPTIONS": json.dumps(options)}
        return _Call(self, model)

    def call(self, model: Path, inputs: Path, outputs: Path) -> None:
        """Have the program fill the folder `outputs`."""
        log = model.with_name("log")
        with log.open("wb") as stream:  # a pipe would stay open for as long as any process that the command started
            status = subprocess.call(
                [*self._words, model, inputs, outputs],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
            )
        if status:
            output, refusal = log.read_text("utf-8", "replace"), status == REFUSAL_STATUS
            reason = (refusal and clean_reason(output)) or describe_exit(status, output)
            raise CommandError(reason, output, refusal, crashed=status < 0)


class _Call:
    def __init__(self, backend: CommandBackend, model: onnx.ModelProto) -> None:
        self._backend, self._model = backend, model

    def run(self, inputs: list[Any], /) -> list[Any]:
        with TemporaryFolder() as folder:
            model, given, computed = (folder / part for part in ("model.onnx", "inputs", "outputs"))
            given.mkdir()
            computed.mkdir()
            model.write_bytes(self._model.SerializeToString())
            pairs = enumerate(zip(inputs, fed_inputs(self._model)))
            write_folder(given, {f"input_{n}.pb": values.encode(value, info.type) for n, (value, info) in pairs})
            self._backend.call(model, given, computed)
            return self._outputs(computed)

    def _outputs(self, folder: Path) -> list[Any]:
        """Reads as many outputs as the program wrote, so that a missing or an extra one is a wrong result."""
        declared = self._model.graph.output
        outputs: list[Any] = []
        while (path := folder / f"output_{len(outputs)}.pb").exists():
            kind = declared[len(outputs)].type if len(outputs) < len(declared) else onnx.TypeProto()
            try:
                outputs.append(values.decode(path.read_bytes(), kind, str(folder)))
            except Exception:  # protobuf, numpy and onnx each have their own way to say "corrupt"
                raise ValueError(f"{path.name} is not a valid value") from None
        return outputs
