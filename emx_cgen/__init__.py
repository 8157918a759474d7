"""An ONNX-to-C compiler, and the conformance harness that proves it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from emx_cgen.errors import CompileError, CompileWarning
from emx_cgen.version import VERSION

if TYPE_CHECKING:
    from emx_cgen.compiling import compile
    from emx_cgen.session import load

__version__ = VERSION
__all__ = ["CompileError", "CompileWarning", "compile", "load"]


def __getattr__(name: str) -> Any:
    # Importing onnx takes a second, which `--help` must not pay.
    if name == "compile":
        return importlib.import_module("emx_cgen.compiling").compile
    if name == "load":
        return importlib.import_module("emx_cgen.session").load
    if name == "backend":
        return importlib.import_module("emx_cgen.backend")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
