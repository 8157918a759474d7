"""The user's test data: one test_data_set folder, a folder of those, or an .npz file."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from emx_cgen.comparing.case_folders import load_data_set
from emx_cgen.errors import HarnessError
from emx_cgen.ir.dtypes import Array, dtype_from_onnx
from emx_cgen.protos import dim_key, fed_inputs, is_dynamic, listed
from emx_cgen.verification.references import Values


@dataclass(frozen=True)
class Sample:
    name: str
    inputs: Values
    outputs: Values  # empty if none are stored


def case_folder(path: Path) -> Path:
    """Returns where the data.json of this test data would be."""
    return path if _set_folders(path) else path.resolve().parent


def load_samples(
    path: Path, model: onnx.ModelProto, spare: Sequence[Collection[str]], with_outputs: bool, pins: Mapping[str, int]
) -> list[Sample]:
    """Each group in `spare` names inputs and outputs that the data may leave out together, such as the state."""
    if path.is_file() and zipfile.is_zipfile(path):
        return list(_archive_samples(path, model, spare, with_outputs, pins))
    if not path.is_dir():
        raise HarnessError(f"{path} is not a folder or an .npz file", "correct --test-data-dir")
    return [_folder_sample(folder, model, spare, with_outputs) for folder in _set_folders(path) or [path]]


def _set_folders(path: Path) -> list[Path]:
    folders = [] if any(path.glob("input_*.pb")) else filter(Path.is_dir, path.glob("test_data_set*"))
    return sorted(folders, key=lambda folder: (len(folder.name), folder.name))


def _choices(infos: Sequence[onnx.ValueInfoProto], spare: Sequence[Collection[str]]) -> list[list[onnx.ValueInfoProto]]:
    choices = [list(infos)]
    for group in spare:
        choices += [[info for info in choice if info.name not in group] for choice in choices]
    return choices


def _folder_sample(
    folder: Path, model: onnx.ModelProto, spare: Sequence[Collection[str]], with_outputs: bool
) -> Sample:
    def stored(role: str, infos: Sequence[onnx.ValueInfoProto]) -> list[onnx.ValueInfoProto]:
        count = sum(bool(re.fullmatch(rf"{role}_\d+\.pb", path.name)) for path in folder.iterdir())
        return next((choice for choice in _choices(infos, spare) if len(choice) == count), list(infos))

    ports = onnx.GraphProto(input=stored("input", fed_inputs(model)), output=stored("output", model.graph.output))
    data = load_data_set(folder, onnx.ModelProto(graph=ports), with_outputs)
    inputs, outputs = ([info.name for info in side] for side in (ports.input, ports.output))
    return Sample(folder.name, dict(zip(inputs, data.inputs)), dict(zip(outputs, data.outputs or ())))


def _archive_samples(
    path: Path, model: onnx.ModelProto, spare: Sequence[Collection[str]], with_outputs: bool, pins: Mapping[str, int]
) -> Iterator[Sample]:
    """The arrays carry the names of the inputs, and perhaps of the outputs. The samples lie along their first axes."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: np.asarray(array) for name, array in archive.items()}
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise HarnessError(f"{path} cannot be read ({error})", "save it again with numpy.savez") from error
    choices = _choices(fed_inputs(model), spare)
    if len(choices[-1]) == 1 and list(arrays) == ["arr_0"]:
        arrays = {choices[-1][0].name: arrays["arr_0"]}
    ports = {info.name: info for info in (*model.graph.output, *choices[0])}
    given = [info for info in choices[0] if info.name in arrays]
    if given not in choices or arrays.keys() - ports.keys():
        raise HarnessError(
            f"{path} holds {listed(arrays)}",
            f"name its arrays after the inputs, {listed(i.name for i in choices[0])}, "
            f"and optionally the outputs, {listed(info.name for info in model.graph.output)}",
        )
    arrays = {name: _converted(array, ports[name], path) for name, array in arrays.items()}
    splits = {info.name: _split(arrays[info.name], info, pins) for info in given}
    count = max(map(len, splits.values()), default=1)
    results = [info for info in model.graph.output if with_outputs and info.name in arrays and info.name not in splits]
    for info in results:
        array, declared = arrays[info.name], info.type.tensor_type
        is_stacked = array.ndim > len(declared.shape.dim) and declared.HasField("shape")
        can_split = array.ndim and len(array) % count == 0
        splits[info.name] = _rows(array) if is_stacked else np.split(array, count) if can_split else [array]
    for name, parts in splits.items():
        # An input that has one sample serves them all, as a sample rate does.
        if not parts or (len(parts) != count and (len(parts) > 1 or ports[name] in results)):
            raise HarnessError(f"{path} has {len(parts)} samples of {name!r}, but {count} of another", "save as many")
    for n in range(count):
        inputs, outputs = ({i.name: splits[i.name][n % len(splits[i.name])] for i in side} for side in (given, results))
        yield Sample(f"sample {n}", inputs, outputs)


def _rows(array: Array) -> list[Array]:
    return [array[n, ...] for n in range(len(array))]


def _split(array: Array, info: onnx.ValueInfoProto, pins: Mapping[str, int]) -> list[Array]:
    """An array has an axis more than its input, or whole batches of a fixed size, or else is one sample."""
    declared = info.type.tensor_type
    dims = declared.shape.dim
    if declared.HasField("shape") and array.ndim == len(dims) + 1:
        return _rows(array)
    batch = (pins.get(dim_key(info.name, 0, dims[0])) if is_dynamic(dims[0]) else dims[0].dim_value) if dims else None
    return (
        np.split(array, len(array) // batch)
        if batch and array.ndim and len(array) and not len(array) % batch
        else [array]
    )


def _converted(array: Array, info: onnx.ValueInfoProto, path: Path) -> Array:
    """numpy's float64 and int64 stand for the model's own types. Floats are rounded, and nothing else may change."""
    if not info.type.tensor_type.elem_type:
        return array
    dtype = dtype_from_onnx(info.type.tensor_type.elem_type)
    if (array.dtype.kind in "SU") == dtype.numpy.hasobject and array.dtype.kind not in "Vc":
        with np.errstate(all="ignore"):
            converted: Array = (array.astype(str) if dtype.numpy.hasobject else array).astype(dtype.numpy)
        if dtype.is_float or dtype.numpy.hasobject or np.array_equal(converted, array):
            return converted
    raise HarnessError(f"{path} has {info.name!r} as {array.dtype}, with values that {dtype} cannot hold", "convert it")
