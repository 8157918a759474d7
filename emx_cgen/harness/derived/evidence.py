"""The download of a disagreement: for each witness, the very model that it was asked, and what it answered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from emx_cgen.comparing.case_folders import DataSet, case_files
from emx_cgen.harness.suites.archives import zipped
from emx_cgen.harness.suites.describe import type_of

Question = tuple[onnx.ModelProto, list[Any]]  # a model and its feeds
_README = """\
Each folder is a case in ONNX's test layout: the model that one witness was asked, and the outputs that it gave.
An engine may have been asked at another version or in another type. onnxruntime ran without its optimisations.
A folder that names no engine holds values from the specification's text or from an official case.
"""


@dataclass(frozen=True)
class Testimony:
    witness: str
    outputs: list[Any]
    is_float64: bool = False
    asked: str = ""  # how the question differed from the case, if it did
    question: Question | None = None  # for an engine


def evidence(heard: Sequence[Testimony], case: Question) -> bytes:
    files = {"README.txt": _README.encode()}
    for testimony in heard:
        asked, feeds = testimony.question or case
        model, outputs = onnx.ModelProto.FromString(asked.SerializeToString()), list(map(_storable, testimony.outputs))
        for info, value in zip(model.graph.output, outputs):
            if testimony.question is None or not info.HasField("type"):
                info.type.CopyFrom(type_of(value, with_extents=False))
        if testimony.question is None:  # a formula works in wider types than the model has
            outputs = [_as_declared(value, info) for value, info in zip(outputs, asked.graph.output)]
            model = asked
        folder = testimony.witness.replace(" ", "_")
        files |= {f"{folder}/{name}": data for name, data in case_files(model, [DataSet(feeds, outputs)]).items()}
    return zipped(files)


def _storable(value: Any) -> Any:
    """A formula may give Python's integers."""
    is_boxed = isinstance(value, np.ndarray) and value.dtype == object and value.size
    return np.array(value.tolist()) if is_boxed and not isinstance(value.flat[0], str | bytes) else value


def _as_declared(value: Any, info: onnx.ValueInfoProto) -> Any:
    code = info.type.tensor_type.elem_type
    return value.astype(onnx.helper.tensor_dtype_to_np_dtype(code)) if code and isinstance(value, np.ndarray) else value
