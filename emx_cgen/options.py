"""Everything that steers a compilation, as one frozen value."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from emx_cgen.errors import OptionError

NamedValue = str | tuple[str, bytes]  # IN=VALUE, or a name with a serialised TensorProto

CHOICES = {
    "abi": ("emx-cgen", "emx-onnx-cgen"),
    "fp32_accumulation_strategy": ("simple", "fp64"),
    "fp16_accumulation_strategy": ("simple", "fp32"),
    "minimize": ("time", "ram"),
    "semantics": ("auto", "onnx", "onnxruntime"),
}
_TESTBENCH_FORMATS = r"json|txt|txt-emmtrix(:([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?)?"
_LEAST = {
    "large_weight_threshold": 0,
    "large_temp_threshold": 0,
    "truncate_weights_after": 0,
    "max_extent": 1,
    "string_capacity": 2,
    "max_ram": 0,
    "max_flash": 0,
    "watchdog": 1,
}
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}
_OTHER_SECTIONS = ("CODE", "WEIGHTS", "WORKSPACE")


@dataclass(frozen=True)
class Options:
    """Each field is the command-line flag of the same name; docs/command-line.md describes them."""

    model_name: str = "model"
    file_stem: str | None = None  # the stem of the .c and .h files; the model's name by default
    target: str = "generic"
    profile: str | None = None
    cc: str | None = None  # the C compiler that is asked what `native` is
    semantics: str = "auto"
    input_dims: tuple[str, ...] = ()
    max_extent: int | None = None
    string_capacity: int | None = None
    optimize: bool = True
    reproducible: bool = False
    relaxed_numerics: bool = False
    updatable: bool = False
    restrict_arrays: bool = True
    large_weight_threshold: int | None = None  # the target's by default
    large_temp_threshold: int = 1024
    fp32_accumulation_strategy: str = "simple"
    fp16_accumulation_strategy: str = "fp32"
    truncate_weights_after: int | None = None
    emit_testbench: bool = False
    emit_data_file: bool = False
    emit_selftest: bool = False
    emit_board_runner: bool = False
    trace_layers: bool = False
    watchdog: int | None = None
    parallel: bool = False
    memory: tuple[str, ...] = ()
    max_ram: int | None = None
    max_flash: int | None = None
    untie_dims: tuple[str, ...] = ()
    print_ir: tuple[str, ...] = ()
    extern: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    initial_states: tuple[NamedValue, ...] = ()
    input_values: tuple[NamedValue, ...] = ()
    outputs: tuple[str, ...] = ()
    minimize: str = "time"
    abi: str = "emx-cgen"
    testbench_file: str | None = None  # relative to the main C file's folder
    testbench_output_format: str = "json"

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise OptionError(f"{name} is {getattr(self, name)!r}", f"choose from {', '.join(choices)}")
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < least):
                raise OptionError(f"{name} is {value!r}", f"give a whole number of at least {least}")
        if self.watchdog and self.parallel:
            raise OptionError("--watchdog would call its hook from every thread of --parallel", "drop one of the two")
        sections = [*_OTHER_SECTIONS, *(name.upper() for name, _ in self.regions)]
        if repeated := next((name for name in sections if sections.count(name) > 1), None):
            raise OptionError(f"--memory would give a second macro NAME_{repeated}_SECTION", "choose another name")
        if self.reproducible and self.extern:
            raise OptionError("--reproducible cannot vouch for the bits of your own C, so it does not go with --extern")
        if not re.fullmatch(_TESTBENCH_FORMATS, self.testbench_output_format):
            raise OptionError(
                f"testbench_output_format is {self.testbench_output_format!r}",
                "choose from json, txt, txt-emmtrix and txt-emmtrix:ULP",
            )
        if self.states and self.abi != "emx-cgen":
            raise OptionError(f"{self.abi} has no state, so its --abi has no such functions", "drop one of the two")
        if self.states and (self.emit_testbench or self.testbench_file):
            raise OptionError("the testbench makes one call, so it cannot test --state", "use `emx-cgen verify`")

    @property
    def regions(self) -> list[tuple[str, int]]:
        """The name and the bytes of each --memory."""
        regions = []
        for setting in self.memory:
            name, _, size = setting.partition("=")
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,30}", name) or not (count := bytes_in(size)):
                raise OptionError(f"--memory {setting!r} is not a C name with a size above 0", "write it as dtcm=64K")
            regions.append((name, count))
        return regions

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Options:
        """Makes options of keywords.

        It also takes repeatable flags as they are spelt, such as `input_dim`, and dimensions as {"batch": 1}.
        """
        dims = (*_as_texts(keywords.pop("input_dims", ())), *_as_texts(keywords.pop("input_dim", ())))
        untied = (*_as_texts(keywords.pop("untie_dims", ())), *_as_texts(keywords.pop("untie_dim", ())))
        for flag in ("state", "output"):
            keywords[f"{flag}s"] = (*_as_texts(keywords.get(f"{flag}s")), *_as_texts(keywords.pop(flag, None)))
        for flag in ("initial_state", "input_value"):
            keywords[f"{flag}s"] = (*_as_values(keywords.get(f"{flag}s")), *_as_values(keywords.pop(flag, None)))
        known = [field.name for field in fields(cls)]
        if unknown := sorted(set(keywords) - set(known)):
            raise OptionError(f"unknown option {unknown[0]!r}", f"the options are {', '.join(known)}")
        keywords["print_ir"] = _as_texts(keywords.get("print_ir"))
        keywords["memory"] = _as_texts(keywords.get("memory"))
        keywords["extern"] = _as_texts(keywords.get("extern"))
        return cls(input_dims=dims, untie_dims=untied, **keywords)


def bytes_in(text: str) -> int | None:
    """The bytes of a size such as 4096, 256K or 2M, or None if it is none."""
    match = re.fullmatch(r"([0-9]{1,30}) ?(?:([kmg])i?)?b?", text.lower())
    return int(match[1]) * _UNITS[match[2] or ""] if match else None


def _as_texts(given: str | Sequence[str] | Mapping[str, int] | None) -> tuple[str, ...]:
    """What a repeatable flag would have been given."""
    if isinstance(given, Mapping):
        return tuple(f"{name}={size}" for name, size in given.items())
    return (given,) if isinstance(given, str) else tuple(given or ())


def _as_values(given: Any) -> tuple[NamedValue, ...]:
    """Returns the values of a repeatable flag, which may also be a mapping of names to numbers, arrays or files."""
    if not isinstance(given, Mapping):
        return _as_texts(given)
    import numpy as np  # both are slow to import, and `--help` must answer at once
    from onnx import numpy_helper

    values: list[NamedValue] = []
    for name, value in given.items():
        if isinstance(value, str | os.PathLike):
            values.append(f"{name}={os.fspath(value)}")
            continue
        try:
            values.append((name, numpy_helper.from_array(np.asarray(value)).SerializeToString()))
        except (TypeError, ValueError, NotImplementedError) as error:
            raise OptionError(f"the value for {name!r} is no number, array or file: {error}") from error
    return tuple(values)
