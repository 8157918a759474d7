"""Cases in the standard ONNX layout: model.onnx, test_data_set_N/{input,output}_I.pb and data.json."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from emx_cgen.errors import HarnessError
from emx_cgen.harness.compare import Tolerance
from emx_cgen.harness.records.entries import DERIVED, OFFICIAL_SUITES, suite_group
from emx_cgen.harness.records.json_files import read_bytes, read_json
from emx_cgen.harness.suites import values
from emx_cgen.protos import fed_inputs

# What onnx's own runner applies where a case states nothing, including its two steps for bfloat16.
SUITE_TOLERANCE = Tolerance(rtol=1e-3, atol=1e-7, bfloat16_rtol=2**-6)


@dataclass(frozen=True)
class Case:
    name: str
    group: str  # its operator or its suite: the stem of the file that holds its entry
    tolerance: Tolerance
    folder: Path | None = None  # None for an official or a derived case, which lives in the cache
    witnesses: tuple[str, ...] = ()  # who agreed on a derived case's expected values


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
            data = read(name)
            try:
                yield values.decode(data, value.type, where)
            except Exception as error:  # protobuf, numpy and onnx each have their own way to say "corrupt"
                problem = f"{os.path.join(where, name)} is not a valid value for {value.name!r}: {error}"
                raise HarnessError(problem) from None

    has_outputs = any(re.fullmatch(r"output_\d+\.pb", name) for name in names)
    inputs = list(read_all("input", fed_inputs(model)))
    return DataSet(inputs, list(read_all("output", list(model.graph.output))) if has_outputs else None)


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
    """The tolerance in a case folder's data.json; the official suite's for whatever it leaves out."""
    if not (folder / "data.json").exists():
        return SUITE_TOLERANCE
    file = read_json(folder / "data.json")
    for key, value in file.content.items():
        if key.strip().lower() not in ("rtol", "atol"):
            continue
        if key not in ("rtol", "atol"):
            raise file.error(f"write {key!r} as {key.strip().lower()!r}", key)
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise file.error(f"{key} must be a number, 0 or more, not {value!r}", key)
    atol = file.content.get("atol", SUITE_TOLERANCE.atol)
    if "rtol" in file.content:
        return Tolerance(file.content["rtol"], atol, signed_zeros=file.content.get("signed_zeros") is True)
    return Tolerance(SUITE_TOLERANCE.rtol, atol, SUITE_TOLERANCE.bfloat16_rtol)


def tolerance_members(tolerance: Tolerance) -> dict[str, Any]:
    """What data.json says for it. The official suite's usual rtol goes unsaid, since bfloat16 then gets a wider one."""
    rtol = {} if replace(tolerance, atol=SUITE_TOLERANCE.atol) == SUITE_TOLERANCE else {"rtol": tolerance.rtol}
    return rtol | {"atol": tolerance.atol} | ({"signed_zeros": True} if tolerance.signed_zeros else {})


def find_cases(root: Path, official_names: Collection[str] = ()) -> list[Case]:
    """The case folders at or under `root`, as a suite named after it."""
    root = Path(os.path.abspath(root))
    if not root.is_dir():
        raise HarnessError(f"--cases: {root} is not a folder")
    suite = re.sub(r"[^\w.-]", "_", root.name)
    if suite in (*OFFICIAL_SUITES, DERIVED):
        suite = f"extra-{suite}"
    cases = []
    for folder in _case_folders(root, set()):
        name = folder.relative_to(root).as_posix() if folder != root else root.name
        name = f"{suite}/{name}" if name in official_names else name
        cases.append(Case(name, suite_group(suite), load_tolerance(folder), folder))
    if not cases:
        raise HarnessError(f"--cases: no folder under {root} holds a model.onnx")
    return cases


def _case_folders(folder: Path, ancestors: set[Path]) -> Iterator[Path]:
    # A folder with data and no model counts too, so that its case fails instead of vanishing.
    if (folder / "model.onnx").exists() or (folder / "test_data_set_0").exists():
        yield folder
    elif folder.resolve() not in ancestors:  # a link may lead back up
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith((".", "__MACOSX")):
                yield from _case_folders(child, ancestors | {folder.resolve()})
