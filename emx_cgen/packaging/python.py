"""`package --for python`: a project that pip builds and installs, and that then needs only numpy."""

import json
import keyword
import sys
from importlib import resources

from emx_cgen.compiler import Compilation
from emx_cgen.errors import OptionError
from emx_cgen.packaging import Kind
from emx_cgen.packaging.filling import filled, require_self_contained
from emx_cgen.runner.shim import Shim
from emx_cgen.targets import Feature

# The package gets a copy of the very modules that serve `emx_cgen.load`.
_COPIED = ("errors", "runner.contract", "runner.ports", "runner.calling", "runner.binding", "runner.sessions")
_TAKEN = ("numpy", "ml_dtypes", "setuptools", "pip", "onnx", "onnxruntime", "emx_cgen", *sys.stdlib_module_names)


def _copy(module: str) -> str:
    text = (resources.files("emx_cgen") / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")
    for other in _COPIED:
        text = text.replace(f"from emx_cgen.{other} import", f"from .{other.rpartition('.')[2]} import")
    return text


def _files(compilation: Compilation) -> dict[str, str | bytes]:
    program, target, name = compilation.program, compilation.target, compilation.program.signature.name
    if target.bare_metal or target.big_endian or Feature.SIMD128 in target.features:
        raise OptionError(f"Python cannot load code for {target.name}", "drop --target")
    if keyword.iskeyword(name) or name in _TAKEN:
        raise OptionError(f"a Python package cannot be named {name!r}", "choose another with --model-name")
    require_self_contained(program)
    shim = Shim(program)
    slots = (*shim.contract.input_slots, *shim.contract.output_slots)
    needs_types = any(slot.dtype.type.__module__ == "ml_dtypes" for slot in slots)
    threads = [flag for flag in program.link_flags if flag == "-fopenmp"]
    contraction = ["-ffp-contract=fast"] if target.vector_bytes else []
    values = {
        "NAME": name,
        "PROJECT": name.strip("_"),
        "DEPENDENCIES": json.dumps(["numpy>=2.0", *["ml_dtypes>=0.7"] * needs_types]),
        "SOURCES": json.dumps([f"c/{source}" for source in shim.sources]),
        "INCLUDED": json.dumps([f"c/{source}" for source in shim.included]),
        "COMPILE_FLAGS": json.dumps(["-O3", "-g0", *contraction, *target.flags, *threads]),
        "LINK_FLAGS": json.dumps([*program.link_flags, "-lm"]),
    }
    inside: dict[str, str | bytes] = {
        "__init__.py": filled("python/__init__.py.txt", values),
        "session.py": filled("python/session.py.txt", values),
        **{f"{module.rpartition('.')[2]}.py": _copy(module) for module in _COPIED},
        "model.json": json.dumps(shim.record),
        **({"weights.bin": shim.weights} if shim.weights else {}),
    }
    return {
        **{file: filled(f"python/{file}.txt", values) for file in ("pyproject.toml", "setup.py", "MANIFEST.in")},
        **{f"c/{file}": text for file, text in {**shim.sources, **shim.included}.items()},
        **{f"src/{name}/{file}": content for file, content in inside.items()},
    }


def _usage(compilation: Compilation, folder: str) -> str:
    name = compilation.program.signature.name
    return f"Run `pip install .` in {folder}, and then:\n  import {name}\n  outputs = {name}.run(None, feeds)"


KIND = Kind(_files, _usage, {"target": "x86-64"})
