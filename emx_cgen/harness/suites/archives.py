"""Generated cases in the cache.

An archive is one zip file. It is replaced whole and every member has a checksum, so concurrent writers and kills are
harmless, and whatever is corrupt is generated again.
"""

import io
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import onnx

from emx_cgen.comparing.case_folders import DataSet, read_data_set
from emx_cgen.files import write_files

_T = TypeVar("_T")
LoadedCase = tuple[onnx.ModelProto, list[DataSet]]


class Archive:
    """The members that `generate` returns, kept at `path`."""

    def __init__(self, path: Path, generate: Callable[[], dict[str, bytes]]) -> None:
        self._path = path
        self._generate = generate
        self._archive: zipfile.ZipFile | None = None

    def read(self, extract: Callable[[zipfile.ZipFile], _T]) -> _T:
        with suppress(Exception):  # a missing file, or any of the many faces of a damaged one
            self._archive = self._archive or zipfile.ZipFile(io.BytesIO(self._path.read_bytes()))
            return extract(self._archive)
        data = zipped(self._generate())
        with suppress(OSError):  # a cache that cannot be written only costs time
            write_files({self._path: data})
            self.tidy_up()
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        return extract(self._archive)

    def tidy_up(self) -> None:
        """Called after the file has been written."""


def zipped(members: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # undated, so that the bytes repeat
    return buffer.getvalue()


def unpack_case(data: bytes, name: str) -> LoadedCase:
    """Each case is a zip file of its own, which keeps the outer directory short, and so quick to open."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    model = onnx.load_model_from_string(archive.read("model.onnx"))

    def read_folder(folder: zipfile.Path) -> DataSet:
        names = [file.name for file in folder.iterdir()]
        return read_data_set(model, names, lambda file: (folder / file).read_bytes(), name)

    folders = [folder for folder in zipfile.Path(archive).iterdir() if folder.is_dir()]
    return model, [read_folder(folder) for folder in folders] or [DataSet([], None)]
