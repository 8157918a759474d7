"""Reading a model file, and saying what it is if it is no model."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, Message

from emx_cgen.errors import InvalidModelError, UnsupportedError
from emx_cgen.limits import MAX_FILE_BYTES, NEWEST_IR_VERSION

ModelSource = onnx.ModelProto | str | os.PathLike[str] | bytes

_TEXT_PARSERS: dict[str, Callable[[str], onnx.ModelProto]] = {  # by onnx's name of the format
    "json": lambda text: json_format.Parse(text, onnx.ModelProto()),
    "textproto": lambda text: text_format.Parse(text, onnx.ModelProto()),
    "onnxtxt": onnx.parser.parse_model,
}
_UNNAMED_TEXT = "an ONNX model as text; give it as a file that ends in .json, .textproto or .onnxtxt, after its format"
_OTHER_FORMATS = {
    rb"\Z": "empty; export or download it again",
    rb"version https://git-lfs": "a Git LFS pointer, not the model; fetch that with `git lfs pull`",
    rb"(\.\./)*(\.git)?/annex/objects/": "a git-annex pointer, not the model; fetch that with `git annex get`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": "an HTML page; download the raw file instead",
    rb"....TFL3": "a TFLite model; convert it with `python -m tf2onnx.convert --tflite`",
    rb"....ORTM": "in onnxruntime's own format; give the .onnx file that it was made from",
    rb"PK\x03\x04": "a zip archive, as PyTorch and Keras checkpoints are; export the model to ONNX, or unpack it",
    rb"\x80[\x02-\x05]": "a Python pickle; export the model to ONNX",
    rb"\x89HDF": "an HDF5 file, as Keras writes; convert it with tf2onnx",
    rb"\x1f\x8b": "compressed with gzip; unpack it",
    rb"GGUF": "a GGUF file; export the model to ONNX",
    rb'....\0\0\0\0\{"': "a safetensors file, which holds weights but no graph; export the model to ONNX",
    rb"\s*(<\s*)?(\{\s*\")?ir_?[vV]ersion": _UNNAMED_TEXT,
}
_LONGEST_QUOTE = 160
_FREE_TEXT = ("doc_string", "metadata_props")  # never read, so anything may be in them


@dataclass(frozen=True)
class Model:
    proto: onnx.ModelProto
    folder: Path | None = None  # where its external data lies
    store: Path | None = None  # where the file really is: download caches link a model and its data into one folder
    file_hash: Any = None  # the running SHA-256 of the binary file that it was read from
    output_stems: dict[str, str] | None = None  # once --output has been applied: the tensor that each slice is of
    dropped_operators: frozenset[tuple[str, str]] = frozenset()  # the domains and types of the nodes it left out
    has_input_values: bool = False  # whether --input-value has been applied
    false_sums: frozenset[str] = frozenset()  # names of axes, such as "past + 1", that the graph contradicts


def load_model(source: ModelSource | Model) -> Model:
    if isinstance(source, Model):
        return source
    if isinstance(source, onnx.ModelProto):
        return Model(_checked(source, "the model"))
    if isinstance(source, bytes):
        return Model(_parse(source, "the model"))
    path = Path(source)
    form = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    content = _read(path)
    file_hash = None if form in _TEXT_PARSERS else hashlib.sha256(content)
    return Model(_parse(content, str(path), form), path.parent, path.resolve().parent, file_hash)


def _read(path: Path) -> bytes:
    try:
        if path.is_dir() or path.is_char_device() or path.is_block_device():
            raise InvalidModelError(f"{path} is {'a folder' if path.is_dir() else 'a device'}", "name an .onnx file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidModelError(f"{path} is past the 2 GiB that an ONNX file can hold", "use external data")
        return path.read_bytes()
    except OSError as error:
        raise InvalidModelError(f"cannot read {path}: {error.strerror}", "check the path") from error


def _parse(content: bytes, what: str, form: str | None = None) -> onnx.ModelProto:
    """`form` is the format that the file's name suggests. A binary model is read under any name."""
    try:
        model = onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        model = None
    if model is None or not model.HasField("graph"):
        known = (about for start, about in _OTHER_FORMATS.items() if re.match(start, content[:512], re.DOTALL))
        about = next(known, None)
        if form not in _TEXT_PARSERS or about not in (None, _UNNAMED_TEXT):
            about = about or "truncated, or not an ONNX model; export or download it again"
            raise InvalidModelError(f"{what} is {about}")
        model = _parse_text(content, what, form)
    return _checked(model, what)


def _parse_text(content: bytes, what: str, form: str) -> onnx.ModelProto:
    try:
        return _TEXT_PARSERS[form](content.decode("utf-8-sig"))
    except Exception as error:  # the parsers' errors have no common base
        detail = error.args[0] if isinstance(error, onnx.parser.ParseError) else error
        text = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
        # A parser quotes the whole line, which may hold a tensor.
        cause = " ".join(line[:_LONGEST_QUOTE] for line in text.splitlines()[:3])
        raise InvalidModelError(
            f"{what} is no ONNX model in the format {form}, which its name stands for ({cause})", "mend or rename it"
        ) from error


def _checked(model: onnx.ModelProto, what: str) -> onnx.ModelProto:
    if model.ir_version > NEWEST_IR_VERSION:
        raise UnsupportedError(
            f"{what} has IR version {model.ir_version}, newer than {NEWEST_IR_VERSION}", "export it with an older onnx"
        )
    if not model.graph.output:
        raise InvalidModelError(f"{what} has no outputs", "export it again")
    if not model.opset_import and model.ir_version >= 3:
        raise InvalidModelError(f"{what} imports no opset, so it may be truncated", "export or download it again")
    for message in walk_messages(model):
        for name in _fields(message.DESCRIPTOR)[0]:
            value = getattr(message, name)
            # protobuf hands over a string that is not UTF-8 as bytes.
            if not isinstance(value, str) and (isinstance(value, bytes) or bytes in map(type, value)):
                raise InvalidModelError(f"{what} is damaged: the {name} {value!r:.80} is not UTF-8", "export it again")
    return model


def walk_messages(root: Message) -> Iterator[Any]:
    """Every message inside one, itself included."""
    pending: list[Any] = [root]
    while pending:
        yield (message := pending.pop())
        for name in _fields(message.DESCRIPTOR)[1]:
            value = getattr(message, name)
            if not isinstance(value, Message):
                pending += value
            elif message.HasField(name):
                pending.append(value)


@cache
def _fields(descriptor: Any) -> tuple[list[str], list[str]]:
    """The names of its strings, and of its messages."""
    fields = [field for field in descriptor.fields if field.name not in _FREE_TEXT]
    return [f.name for f in fields if f.type == f.TYPE_STRING], [f.name for f in fields if f.type == f.TYPE_MESSAGE]
