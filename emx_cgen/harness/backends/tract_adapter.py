"""tract behind the Backend interface, set up as its manual advises: with the inputs' sizes stated, and optimised."""

import os
import re
from typing import Any, Self

import numpy as np
import onnx
import tract

from emx_cgen.harness.backends.interface import LoadRefusedError, require_numpy_tensors
from emx_cgen.protos import fed_inputs
from emx_cgen.temporary import TemporaryFolder

os.environ["RUST_BACKTRACE"] = "0"  # resolving one takes longer than the case


def _cause(error: Exception) -> str:
    """The names and numbers of nodes would give each case a message of its own."""
    return re.sub(r' ?#\d+ "[^"]*"', "", str(error))


class Tract:
    def __init__(self, model: onnx.ModelProto) -> None:
        require_numpy_tensors(model)
        self._model = model
        del model.graph.value_info[:]
        for info in model.graph.output:  # it infers these, and cannot unify its own symbols with the model's
            info.type.tensor_type.ClearField("shape")

    @classmethod
    def prepare(cls, model: onnx.ModelProto) -> Self:
        return cls(model)

    def run(self, inputs: list[Any]) -> list[Any]:
        runnable = self._load([np.shape(value) for value in inputs])
        try:
            return [_unwrap(tensor) for tensor in runnable.run([np.array(value, order="C") for value in inputs])]
        except tract.TractError as error:
            raise RuntimeError(_cause(error)) from None

    def _load(self, shapes: list[tuple[int, ...]]) -> Any:
        for info, shape in zip(fed_inputs(self._model), shapes):
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(info.type.tensor_type.elem_type, shape))
        with TemporaryFolder() as folder:
            (path := folder / "model.onnx").write_bytes(self._model.SerializeToString())
            try:
                return tract.onnx().load(str(path)).into_model().into_runnable()
            except tract.TractError as refusal:
                raise LoadRefusedError(_cause(refusal)) from None


def _unwrap(tensor: Any) -> Any:
    """It has a type of its own for extents, which stands for int64."""
    try:
        return np.array(tensor.to_numpy())
    except (tract.TractError, ValueError, KeyError):
        return np.array(tensor.convert_to(tract.DatumType.I64).to_numpy())
