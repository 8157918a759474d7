"""What a C file was made from: the model's hash, and the options as a command line."""

from __future__ import annotations

import contextlib
import hashlib
import shlex
from dataclasses import fields

from google.protobuf.message import EncodeError

from emx_cgen.errors import InvalidModelError
from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.tensors import external_files
from emx_cgen.options import Options

_BLOCK_BYTES = 2**20
_LEAVE_THE_C_ALONE = ("cc", "file_stem", "max_flash", "print_ir", "testbench_file")
_PLURALS = ("input_dims", "untie_dims", "states", "initial_states", "input_values", "outputs")


def model_sha256(model: Model) -> str:
    """The hash of the binary ONNX file, followed by its external data files in the order of their names."""
    digest = model.file_hash.copy() if model.file_hash else hashlib.sha256()
    try:
        digest.update(b"" if model.file_hash else model.proto.SerializeToString())
    except (EncodeError, ValueError):  # a model in memory may be larger than any file
        for part in (*model.proto.graph.node, *model.proto.graph.initializer):
            digest.update(part.SerializeToString())
    with contextlib.suppress(InvalidModelError):  # the importer reports a bad location, with its tensor
        for path in sorted(path for path in external_files(model) if path.is_file()):
            with contextlib.suppress(OSError), path.open("rb") as file:
                while block := file.read(_BLOCK_BYTES):
                    digest.update(block)
    return digest.hexdigest()


def flags_of(options: Options) -> str:
    """The flags that give this C again. Those at their defaults are left out."""
    words = []
    for field in fields(options):
        value = getattr(options, field.name)
        if value == field.default or field.name in _LEAVE_THE_C_ALONE:
            continue
        name = (field.name[:-1] if field.name in _PLURALS else field.name).replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        else:
            words += [word for item in (value if isinstance(value, tuple) else [value]) for word in (f"--{name}", item)]
    return shlex.join(map(str, words))
