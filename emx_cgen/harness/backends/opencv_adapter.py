"""OpenCV's dnn module behind the Backend interface, with its default engine and on one thread."""

from typing import Any, Self

import cv2
import numpy as np
import onnx

from emx_cgen.harness.backends.interface import require_numpy_tensors
from emx_cgen.protos import fed_inputs

cv2.setNumThreads(1)


def _cause(error: Any) -> str:
    return f"{error.err} in {error.func}" if error.func and error.err in str(error) else str(error)


class OpenCv:
    def __init__(self, model: onnx.ModelProto) -> None:
        require_numpy_tensors(model)
        self._model = model
        try:
            self._net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
        except cv2.error as refusal:
            raise NotImplementedError(_cause(refusal)) from None
        if self._net.empty():  # it only logs the cause
            raise NotImplementedError("readNetFromONNX gave an empty net")

    @classmethod
    def prepare(cls, model: onnx.ModelProto) -> Self:
        return cls(model)

    def run(self, inputs: list[Any]) -> list[Any]:
        try:
            for info, value in zip(fed_inputs(self._model), inputs):
                self._net.setInput(np.array(value, order="C"), info.name)
            return list(self._net.forward([info.name for info in self._model.graph.output]))
        except cv2.error as error:
            raise RuntimeError(_cause(error)) from None
