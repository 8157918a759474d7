"""Asking onnx.reference and onnxruntime, in a child process, since either may crash."""

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from emx_cgen.comparing.engines import OnnxRuntime, Reference
from emx_cgen.errors import HarnessError
from emx_cgen.harness.children import Child, ChildDiedError, Notify

OFFICIAL, SPECIFICATION, REFERENCE, RUNTIME = "official", "specification", "onnx.reference", "onnxruntime"
BODY = "function body"
ENGINES = (REFERENCE, RUNTIME)
_PATIENCE = 600  # seconds


class Engines:
    """Answers are remembered, since versions and types share many questions."""

    def __init__(self) -> None:
        self._child = Child(_Witnesses, is_quiet=True)  # their complaints are expected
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
        self._child.close()

    def _exchange(self, question: bytes) -> list[Any] | None:
        try:
            self._child.start()
        except (ChildDiedError, HarnessError) as error:
            raise HarnessError(f"cannot start the witnesses ({error})", "is onnxruntime installed?") from None
        try:
            answer: list[Any] | None = self._child.call("answer", question, seconds=_PATIENCE)
        except ChildDiedError as death:
            if death.timed_out:  # silence is no answer: on a faster machine there might be one
                raise HarnessError(f"a witness took more than {_PATIENCE} s", "try again") from None
            return None
        return answer


class _Witnesses:
    def __init__(self, _: Notify) -> None:
        import onnxruntime  # noqa: F401  # without it, every answer would be a refusal

    def answer(self, question: bytes) -> list[Any] | None:
        engine, data, feeds = pickle.loads(question)
        return answer(engine, onnx.load_model_from_string(data), feeds)


@np.errstate(all="ignore")
def answer(engine: str, model: onnx.ModelProto, feeds: list[Any]) -> list[Any] | None:
    """Asks an engine in this process."""
    try:
        if engine == REFERENCE:
            outputs = Reference(model).run(feeds)
        else:  # its adapter needs the types of the outputs
            outputs = OnnxRuntime(onnx.shape_inference.infer_shapes(model), optimize=False).run(feeds)
        return [_plain(value) for value in outputs]
    except Exception:
        return None


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: np.float32(item) for key, item in value.items()}
    if value is None:
        return None
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind in "UST" else array
