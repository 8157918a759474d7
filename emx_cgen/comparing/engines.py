"""onnxruntime and onnx.reference behind the Backend interface, for the comparison columns."""

import ctypes
import re
import warnings
from typing import Any, Self

import numpy as np
import onnx
from onnx import numpy_helper

from emx_cgen.protos import fed_inputs

# What onnxruntime puts before the cause, and would crowd it out of a reason.
_PREAMBLES = [
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : ",
    r"Non-zero status code returned while running |\. Name:''| Status Message(?=:)",
    # A file, a line, a C++ signature, and the condition that failed if more follows.
    r"/\S+:\d+ .*?\((?:[^()]|\([^()]*\))*\)(?: const)? (?:\[with .*?\] )?(?:.*? was false\. (?=\S))?",
]


class MissingLocaleError(Exception):
    """A gap in this machine, which must not be recorded as a gap in the backend."""

    missing_dependency = True


class _Adapter:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model

    @classmethod
    def prepare(cls, model: onnx.ModelProto) -> Self:
        return cls(model)

    def _feeds(self, inputs: list[Any]) -> dict[str, Any]:
        return {value.name: data for value, data in zip(fed_inputs(self._model), inputs)}


class Reference(_Adapter):
    """The evaluator that ships with onnx."""

    def __init__(self, model: onnx.ModelProto) -> None:
        from onnx.reference import ReferenceEvaluator

        super().__init__(model)
        self._evaluator = ReferenceEvaluator(model)

    def run(self, inputs: list[Any]) -> tuple[Any, ...]:
        with warnings.catch_warnings(action="ignore"):
            return tuple(self._evaluator.run(None, self._feeds(inputs)))


class OnnxRuntime(_Adapter):
    """onnxruntime's CPU provider, on one thread."""

    def __init__(self, model: onnx.ModelProto, optimize: bool = True) -> None:
        import onnxruntime
        from onnxruntime.capi import onnxruntime_pybind11_state as errors

        super().__init__(model)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except (errors.NotImplemented, errors.Fail, errors.InvalidGraph, errors.InvalidArgument) as refusal:
            if "construct locale" in str(refusal):  # it has no error type of its own for this
                raise MissingLocaleError("onnxruntime's StringNormalizer needs the locale en_US.UTF-8") from refusal
            raise NotImplementedError(_cause(refusal)) from None
        self._values = onnxruntime.OrtValue

    def run(self, inputs: list[Any]) -> tuple[Any, ...]:
        try:
            return self._run(self._feeds(inputs))
        except Exception as error:  # its exceptions have no common base
            raise RuntimeError(_cause(error)) from None

    def _run(self, feeds: dict[str, Any]) -> tuple[Any, ...]:
        graph = self._model.graph
        if not any(is_narrow(value.type.tensor_type.elem_type) for value in [*graph.input, *graph.output]):
            return tuple(self._session.run(None, feeds))
        # Its numpy interface knows none of the ml_dtypes types, so those travel as bytes.
        outputs = self._session.run_with_ort_values(None, {name: self._wrap(data) for name, data in feeds.items()})
        return tuple(_unwrap(value) for value in outputs)

    def _wrap(self, array: Any) -> Any:
        tensor = numpy_helper.from_array(np.asarray(array))
        if not is_narrow(tensor.data_type):
            return self._values.ortvalue_from_numpy(array)
        value = self._values.ortvalue_from_shape_and_type(list(tensor.dims), tensor.data_type)
        ctypes.memmove(value.data_ptr(), tensor.raw_data, min(len(tensor.raw_data), value.tensor_size_in_bytes()))
        return value


def _cause(error: Exception) -> str:
    return re.sub("|".join(_PREAMBLES), "", str(error))


def is_narrow(element_type: int) -> bool:
    return element_type >= onnx.TensorProto.BFLOAT16


def _unwrap(value: Any) -> Any:
    if not is_narrow(value.element_type()):
        return value.numpy().copy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data))
