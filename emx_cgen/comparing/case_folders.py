"""Folders in the standard ONNX layout: model.onnx, test_data_set_N/{input,output}_I.pb and data.json."""

import contextlib
import difflib
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from emx_cgen.comparing import values
from emx_cgen.comparing.compare import Tolerance
from emx_cgen.comparing.json_files import read_bytes, read_json
from emx_cgen.errors import HarnessError
from emx_cgen.protos import fed_inputs

# What onnx's own runner applies where a case states nothing, including its two steps for bfloat16.
SUITE_TOLERANCE = Tolerance(rtol=1e-3, atol=1e-7, bfloat16_rtol=2**-6)
_TOLERANCE_KEYS = ("rtol", "atol", "signed_zeros")
# `pin` lists the --input-dim settings of the data, `export` writes the next two, and onnx's own cases have the rest.
_KEYS = (*_TOLERANCE_KEYS, "pin", "witnesses", "nodes", "model_name", "url")
_MESSAGES: dict[str | None, Any] = {
    "sequence_type": onnx.SequenceProto,
    "optional_type": onnx.OptionalProto,
    "map_type": onnx.MapProto,
}


@dataclass(frozen=True)
class DataSet:
    inputs: list[Any]  # for the graph inputs that have no initializer, in order
    outputs: list[Any] | None  # None when the folder holds no output files


def load_data_set(folder: Path, model: onnx.ModelProto, with_outputs: bool = True) -> DataSet:
    """Read one test_data_set folder. Raises HarnessError naming the file that is missing, extra or corrupt."""
    if not folder.is_dir():
        raise HarnessError(f"{folder} is not a folder")
    names = [path.name for path in folder.iterdir() if with_outputs or not path.name.startswith("output_")]
    return read_data_set(model, names, lambda name: read_bytes(folder / name), str(folder))


def read_data_set(model: onnx.ModelProto, names: Collection[str], read: Callable[[str], bytes], where: str) -> DataSet:
    """Decode the files called `names`, wherever `read` finds them."""

    def read_all(role: str, declared: Sequence[onnx.ValueInfoProto]) -> Iterator[Any]:
        wanted = [f"{role}_{index}.pb" for index in range(len(declared))]
        for name in sorted(names):
            if re.fullmatch(rf"{role}_\d+\.pb", name) and name not in wanted:
                raise HarnessError(f"{where} holds {name}, but the model has {len(declared)} {role}(s)")
        for name, value in zip(wanted, declared):
            if name not in names:
                raise HarnessError(f"{where} lacks {name}, for the {role} {value.name!r}")
        files = {name: read(name) for name in wanted}
        for name, value in zip(_in_declared_order(files, declared), declared):
            try:
                yield values.decode(files[name], value.type, where)
            except Exception as error:  # protobuf, numpy and onnx each have their own way to say "corrupt"
                problem = f"{os.path.join(where, name)} is not a valid value for {value.name!r}: {error}"
                raise HarnessError(problem) from None

    has_outputs = any(re.fullmatch(r"output_\d+\.pb", name) for name in names)
    inputs = list(read_all("input", fed_inputs(model)))
    return DataSet(inputs, list(read_all("output", list(model.graph.output))) if has_outputs else None)


def _in_declared_order(files: dict[str, bytes], declared: Sequence[onnx.ValueInfoProto]) -> list[str]:
    """A file that alone carries a declared name belongs to it. The others fill the remaining places in order."""
    places: dict[str, str] = {}
    if len({info.name for info in declared}) == len(declared) > 1:
        carried = {file: carried_name(data, declared) for file, data in files.items()}
        counts = Counter(carried.values())
        places = {name: file for file, name in carried.items() if name and counts[name] == 1}
    rest = (file for file in files if file not in places.values())
    return [places.get(info.name) or next(rest) for info in declared]


def carried_name(data: bytes, declared: Sequence[onnx.ValueInfoProto]) -> str:
    """The declared name that the value in a .pb file has, or "" if it has none of them."""
    kinds = {info.name: _MESSAGES.get(info.type.WhichOneof("value"), onnx.TensorProto) for info in declared}
    for kind in dict.fromkeys(kinds.values()):
        with contextlib.suppress(DecodeError, UnicodeDecodeError):
            if kinds.get(name := kind.FromString(data).name) is kind:
                return str(name)
    return ""


def case_files(model: onnx.ModelProto, data_sets: Sequence[DataSet]) -> dict[str, bytes]:
    """A case as the files of the standard layout, by relative path."""
    files = {"model.onnx": model.SerializeToString()}
    for number, data in enumerate(data_sets):
        sides = ("input", data.inputs, fed_inputs(model)), ("output", data.outputs or [], list(model.graph.output))
        for role, side, declared in sides:
            for index, (value, info) in enumerate(zip(side, declared)):
                files[f"test_data_set_{number}/{role}_{index}.pb"] = values.encode(value, info.type)
    return files


def load_case_folder(folder: Path) -> tuple[onnx.ModelProto, list[DataSet]]:
    """The model, with its external data read in, and every data set."""
    try:
        model = onnx.load(folder / "model.onnx")
    except Exception as error:
        raise HarnessError(f"cannot load {folder / 'model.onnx'}: {error}") from None
    if not model.graph.output:
        raise HarnessError(f"{folder / 'model.onnx'} has no outputs to compare")
    data_sets = [load_data_set(path, model) for path in sorted(folder.glob("test_data_set*")) if path.is_dir()]
    if not data_sets or any(data.outputs is None for data in data_sets):
        raise HarnessError(f"{folder} needs test_data_set_N folders with output_0.pb: there is nothing to compare")
    return model, data_sets


def load_tolerance(folder: Path) -> Tolerance:
    """The tolerance in a case folder's data.json, or else the official suite's."""
    return stated_tolerance(folder) or SUITE_TOLERANCE


def stated_tolerance(folder: Path) -> Tolerance | None:
    """Returns the tolerance that the folder's data.json states, or None.

    The official suite's fills in what it leaves out.
    """
    if not (folder / "data.json").exists():
        return None
    file = read_json(folder / "data.json")
    for key, value in file.content.items():
        if key not in _KEYS:
            meant = difflib.get_close_matches(key.strip().lower(), _KEYS, 1)
            advice = f"write it as {meant[0]!r}" if meant else f"the keys are {', '.join(_KEYS)}"
            raise file.error(f"{key!r} is no key of data.json; {advice}", key)
        if key in ("rtol", "atol") and (type(value) not in (int, float) or not 0 <= value < math.inf):
            raise file.error(f"{key} must be a number, 0 or more, not {value!r}", key)
        if key == "signed_zeros" and type(value) is not bool:
            raise file.error(f"signed_zeros must be true or false, not {value!r}", key)
    stated = {key: file.content[key] for key in _TOLERANCE_KEYS if key in file.content}
    if "rtol" in stated:
        stated["bfloat16_rtol"] = 0.0
    return replace(SUITE_TOLERANCE, **stated) if stated else None


def tolerance_members(tolerance: Tolerance) -> dict[str, Any]:
    """What data.json says for it. The official suite's usual rtol goes unsaid, since bfloat16 then gets a wider one."""
    is_usual = replace(tolerance, atol=SUITE_TOLERANCE.atol, signed_zeros=False) == SUITE_TOLERANCE
    rtol = {} if is_usual else {"rtol": tolerance.rtol}
    return rtol | {"atol": tolerance.atol} | ({"signed_zeros": True} if tolerance.signed_zeros else {})
