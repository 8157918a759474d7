"""Reading a model file."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from emx_cgen.errors import InvalidModelError

ModelSource = onnx.ModelProto | str | os.PathLike[str] | bytes


@dataclass(frozen=True)
class Model:
    proto: onnx.ModelProto
    folder: Path | None = None  # where its external data lies


def load_model(source: ModelSource | Model) -> Model:
    if isinstance(source, Model):
        return source
    if isinstance(source, onnx.ModelProto):
        return Model(source)
    if isinstance(source, bytes):
        return Model(_parse(source, "the model"))
    path = Path(source)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InvalidModelError(f"cannot read {path}: {error.strerror}") from error
    return Model(_parse(content, str(path)), path.parent)


def _parse(content: bytes, what: str) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise InvalidModelError(f"{what} is truncated, or not an ONNX model") from error
    if not model.HasField("graph"):
        raise InvalidModelError(f"{what} holds no graph")
    return model
