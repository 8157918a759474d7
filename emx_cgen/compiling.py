"""`emx_cgen.compile`. It stands above the compiler, because a self-test needs a run of the C."""

from __future__ import annotations

from typing import Any

from emx_cgen.compiler import Compilation, compile_model
from emx_cgen.errors import raise_warnings
from emx_cgen.frontend.loading import ModelSource, load_model
from emx_cgen.options import Options
from emx_cgen.runner.selftest import selftest_for


def compile(model_or_path: ModelSource, **options: Any) -> Compilation:
    """Compiles a model to C, in memory. The options are the command line's flags, with underscores."""
    model, chosen = load_model(model_or_path), Options.from_keywords(**options)
    compilation = compile_model(model, chosen, selftest=selftest_for(model, chosen))
    raise_warnings(compilation.report.warnings)
    return compilation
