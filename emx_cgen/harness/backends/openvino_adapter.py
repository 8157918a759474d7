"""OpenVINO's CPU plugin behind the Backend interface, in float32 and on one thread."""

import re
from typing import Any, Self

import numpy as np
import onnx
import openvino
from onnx import numpy_helper

from emx_cgen.comparing.engines import is_narrow
from emx_cgen.protos import fed_inputs

_SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
_ONNX_TYPES = {
    "bf16": onnx.TensorProto.BFLOAT16,
    "f8e4m3": onnx.TensorProto.FLOAT8E4M3FN,
    "f8e5m2": onnx.TensorProto.FLOAT8E5M2,
    "f8e8m0": onnx.TensorProto.FLOAT8E8M0,
    "f4e2m1": onnx.TensorProto.FLOAT4E2M1,
    "u4": onnx.TensorProto.UINT4,
    "i4": onnx.TensorProto.INT4,
    "u2": onnx.TensorProto.UINT2,
}
_CORE = openvino.Core()


def _without_counters(error: Exception) -> str:
    """It numbers the nodes that it makes, as in Convert_1234, across all models of a process."""
    return re.sub(r"\b([A-Z][A-Za-z0-9]*)_\d+\b", r"\1", str(error))


class OpenVino:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        try:
            self._compiled = _CORE.compile_model(_CORE.read_model(model.SerializeToString()), "CPU", _SETTINGS)
        except RuntimeError as refusal:  # as for onnxruntime, a model that it will not load is a clean refusal
            raise NotImplementedError(_without_counters(refusal)) from None
        if not all(value.type.HasField("tensor_type") for value in [*model.graph.input, *model.graph.output]):
            raise NotImplementedError("its inputs and outputs can only be tensors")

    @classmethod
    def prepare(cls, model: onnx.ModelProto) -> Self:
        return cls(model)

    def run(self, inputs: list[Any]) -> list[Any]:
        request, ports = self._compiled.create_infer_request(), self._compiled.inputs
        feeds = {value.name: data for value, data in zip(fed_inputs(self._model), inputs)}
        try:
            for position, port in enumerate(ports):  # it drops unused inputs, and may rename one that is an output
                data = next((feeds[name] for name in port.get_names() if name in feeds), inputs[position])
                request.set_input_tensor(position, _wrap(np.asarray(data), port.get_element_type()))
            request.infer()
        except RuntimeError as error:
            raise RuntimeError(_without_counters(error)) from None
        return [_unwrap(tensor) for tensor in request.output_tensors]


def _wrap(array: Any, element_type: Any) -> Any:
    if array.dtype.kind == "O":
        return openvino.Tensor(array.astype(str))
    tensor = openvino.Tensor(element_type, list(array.shape))
    if is_narrow((message := numpy_helper.from_array(array)).data_type):  # numpy lacks these, so they travel as bytes
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(message.raw_data, np.uint8)
    else:
        tensor.data[...] = array
    return tensor


def _unwrap(tensor: Any) -> Any:
    name = tensor.element_type.get_type_name()
    if name == "string":
        return tensor.str_data.astype(object)
    if name not in _ONNX_TYPES:
        return tensor.data.copy()
    message = onnx.TensorProto(dims=list(tensor.shape), data_type=_ONNX_TYPES[name], raw_data=tensor.data.tobytes())
    return numpy_helper.to_array(message)
