"""What can go wrong. `stage`, `refusal` and `missing_dependency` tell a harness how to record it."""

import re
from collections.abc import Iterable

_ABOUT_A_NODE = re.compile(r"""(node (?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")) (\([^()]*\))(: .*)""", re.DOTALL)


class CompileWarning(UserWarning):
    """The model compiled, but on a guess or with a limit that its user should know."""


def grouped_warnings(warnings: Iterable[str]) -> list[str]:
    """One message with a count, where many nodes have the same."""
    groups: dict[tuple[str, str], list[str]] = {}
    for warning in warnings:
        match = _ABOUT_A_NODE.fullmatch(warning)
        node, operator, text = match.groups() if match else ("", "", warning)
        groups.setdefault((operator, text), []).append(node)
    return [
        f"{nodes[0]} {operator}{and_others(len(nodes))}{text}" if operator else text
        for (operator, text), nodes in groups.items()
    ]


def and_others(count: int) -> str:
    return f" and {count - 1} more like it" if count > 1 else ""


class ExplainedError(Exception):
    """The message names the cause. It may say what to do after a semicolon; `way_out` says so for those that do not."""

    way_out = "this is a fault in emx-cgen; please report it with the model"

    @property
    def states_way_out(self) -> bool:
        return "; " in str(self).partition("\n")[0]

    def with_way_out(self) -> str:
        return str(self) if self.states_way_out else f"{self}\n  way out: {self.way_out}"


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

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class HarnessError(ExplainedError):
    """Test data, expectations or results cannot be used."""

    way_out = "mend that file, or name another; docs/conformance.md describes the formats"


class NoReferenceError(ExplainedError):
    """Neither onnxruntime nor onnx.reference can run the model."""
