"""Asking onnx.reference and onnxruntime, in a child process, since either may crash."""

import multiprocessing
import os
import pickle
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import onnx

from emx_cgen.errors import HarnessError

OFFICIAL, SPECIFICATION, REFERENCE, RUNTIME = "official", "specification", "onnx.reference", "onnxruntime"
BODY = "function body"
ENGINES = (REFERENCE, RUNTIME)
_PATIENCE = 600  # seconds


class Engines:
    """Answers are remembered, since versions and types share many questions."""

    def __init__(self) -> None:
        self._child: tuple[Any, Connection] | None = None
        self._answers: dict[bytes, list[Any] | None] = {}

    def ask(self, engine: str, model: onnx.ModelProto, feeds: Sequence[Any]) -> list[Any] | None:
        """The outputs, or None if the engine refuses the model, fails or crashes."""
        question = pickle.dumps((engine, model.SerializeToString(), list(feeds)))
        if question not in self._answers:
            self._answers[question] = self._exchange(question)
        return self._answers[question]

    def forget(self) -> None:
        self._answers.clear()

    def close(self) -> None:
        if self._child:
            process, pipe = self._child
            self._child = None
            pipe.close()
            process.kill()
            process.join()

    def _exchange(self, question: bytes) -> list[Any] | None:
        pipe = self._pipe()
        try:
            pipe.send_bytes(question)
            if not pipe.poll(_PATIENCE):  # silence is no answer: on a faster machine there might be one
                self.close()
                raise HarnessError(f"a witness of the derived suite took more than {_PATIENCE} s; try again")
            answer: list[Any] | None = pipe.recv()
        except (EOFError, OSError):
            self.close()
            return None
        return answer

    def _pipe(self) -> Connection:
        if self._child is None:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,), daemon=True)
            process.start()
            theirs.close()
            self._child = process, ours
            try:
                ours.recv()
            except EOFError:
                self.close()
                raise HarnessError("cannot start the derived suite's witnesses; is onnxruntime installed?") from None
        return self._child[1]


def _serve(pipe: Connection) -> None:
    import onnxruntime  # noqa: F401  # without it, every answer would be a refusal

    from emx_cgen.harness.backends.adapters import OnnxRuntime, Reference

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # their complaints are expected
    pipe.send("ready")
    with suppress(EOFError, KeyboardInterrupt), np.errstate(all="ignore"):
        while True:
            engine, data, feeds = pickle.loads(pipe.recv_bytes())
            model = onnx.load_model_from_string(data)
            try:
                if engine == REFERENCE:
                    outputs = Reference(model).run(feeds)
                else:  # its adapter needs the types of the outputs
                    outputs = OnnxRuntime(onnx.shape_inference.infer_shapes(model), optimize=False).run(feeds)
                pipe.send([_plain(value) for value in outputs])
            except Exception:
                pipe.send(None)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: np.float32(item) for key, item in value.items()}
    if value is None:
        return None
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind in "UST" else array
