"""What can go wrong. `stage`, `refusal` and `missing_dependency` tell a harness how to record it."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Self


class CompileWarning(UserWarning):
    """The model compiled, but on a guess or with a limit that its user should know."""


class Caveat(str):
    """A warning about one node. It is its own text, and keeps the parts that the text is made of."""

    node: str
    operator: str
    cause: str
    way_out: str

    @classmethod
    def of(cls, node: str, operator: str, cause: str, way_out: str = "", count: int = 1) -> Caveat:
        caveat = cls(f"node {node!r} ({operator}){and_others(count)}: {_joined(cause, way_out)}")
        caveat.node, caveat.operator, caveat.cause, caveat.way_out = node, operator, cause, way_out
        return caveat


def grouped_warnings(texts: Iterable[str]) -> list[str]:
    """Gives one message with a count where many nodes have the same."""
    groups: dict[object, list[str]] = {}
    for warning in texts:
        key = (warning.operator, warning.cause, warning.way_out) if isinstance(warning, Caveat) else warning
        groups.setdefault(key, []).append(warning)
    return [
        Caveat.of(w.node, w.operator, w.cause, w.way_out, 1 + len(others)) if isinstance(w, Caveat) else w
        for w, *others in groups.values()
    ]


def raise_warnings(texts: Iterable[str]) -> None:
    """Issues them as CompileWarning, at the line that called this package. Commands print theirs instead."""
    package, frame, level = os.path.join(os.path.dirname(__file__), ""), sys._getframe(), 1
    while frame.f_code.co_filename.startswith(package) and frame.f_back:
        frame, level = frame.f_back, level + 1
    for text in grouped_warnings(texts):
        warnings.warn(text, CompileWarning, stacklevel=level)


def and_others(count: int) -> str:
    return f" and {count - 1} more like it" if count > 1 else ""


def _joined(cause: str, way_out: str) -> str:
    return f"{cause}; {way_out}" if way_out else cause


class ExplainedError(Exception):
    """An error with a cause and a way out. One that states no way out has that of its class."""

    way_out = "this is a fault in emx-cgen; please report it with the model"

    def __init__(self, cause: str, way_out: str = "") -> None:
        super().__init__(_joined(cause, way_out))
        self.cause, self.stated_way_out, self.way_out = cause, way_out, way_out or self.way_out

    def within(self, subject: str) -> Self:
        """The same error, with what it is about before its cause."""
        return type(self)(f"{subject}: {self.cause}", self.stated_way_out)

    def with_way_out(self) -> str:
        return str(self) if self.stated_way_out else f"{self}\n  way out: {self.way_out}"


class CompileError(ExplainedError):
    """The model was refused."""

    stage = "compile"
    refusal = True


class InvalidModelError(CompileError):
    """The file or the graph breaks the ONNX specification."""

    way_out = "this breaks the ONNX specification; mend it in the exporter, or export again"


class UnsupportedError(CompileError):
    """The model is valid, but cannot be compiled under these options."""

    way_out = "export the model without it; ONNX_SUPPORT.md and docs/limits.md list what compiles"


class NeedsFixedExtentError(UnsupportedError):
    """The model compiles only once a dynamic dimension is pinned."""

    way_out = "pin the dynamic dimensions with --input-dim NAME=N"


class OptionError(CompileError, ValueError):
    """An option has a value that makes no sense, or does not fit the model."""

    way_out = "correct the flag; --help describes each one"


class BuildError(ExplainedError, RuntimeError):
    """The C compiler is missing, or rejected the code."""

    stage = "build"
    missing_dependency = False
    way_out = "name a working C99 compiler with --cc or $CC; if this is one, please report it with the model"


class MissingDependencyError(BuildError):
    """An optional library, cross compiler or emulator is not installed."""

    missing_dependency = True


class RunError(ExplainedError, RuntimeError):
    """The compiled model crashed, hung, or was given inputs that do not fit."""

    stage = "run"
    way_out = "check the inputs; if they fit the model, run `emx-cgen verify --sanitize`, and report what it prints"


class StatusError(RunError):
    """The compiled model returned a status other than 0."""

    way_out = "give inputs that the model accepts with --test-data-dir"

    def __init__(self, cause: str, way_out: str = "", status: int = 0) -> None:
        super().__init__(cause, way_out)
        self.status = status


class HarnessError(ExplainedError):
    """Test data, expectations or results cannot be used."""

    way_out = "mend that file, or name another; docs/conformance.md describes the formats"


class NoReferenceError(ExplainedError):
    """Neither onnxruntime nor onnx.reference can run the model."""

    way_out = "give inputs and expected outputs with --test-data-dir"
