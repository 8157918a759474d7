"""What a verdict is about: the model, the options, the C compiler and the versions."""

from __future__ import annotations

import platform
from importlib.metadata import version
from typing import Any

from emx_cgen.codegen.provenance import flags_of
from emx_cgen.compiler import Compilation
from emx_cgen.options import Options
from emx_cgen.runner.toolchain import BuildOptions, find_toolchain
from emx_cgen.version import VERSION


def build_record(compilation: Compilation, options: Options, build: BuildOptions | None) -> dict[str, Any]:
    """Describes the model, the options and the build. Without `build`, nothing was built."""
    import onnxruntime  # several distributions provide it, so only the module knows its version

    versions = {"emx-cgen": VERSION, "onnxruntime": onnxruntime.__version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("onnx", "numpy")}
    record = {"model_sha256": compilation.program.model_sha256, "options": flags_of(options), "versions": versions}
    if not build:
        return record
    toolchain = find_toolchain(compilation.target, build)
    program, *flags = toolchain.command
    return record | {"compiler": {"command": program, "flags": flags, "version": toolchain.version}}
