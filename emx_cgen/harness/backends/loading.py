"""Finding a backend by its name."""

import importlib.util
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from emx_cgen.errors import HarnessError
from emx_cgen.harness.backends.command import CommandBackend
from emx_cgen.harness.backends.interface import Backend
from emx_cgen.harness.backends.onnxruntime_web_adapter import OnnxRuntimeWeb
from emx_cgen.harness.backends.server import ServerBackend
from emx_cgen.harness.records.expectations import COMMAND_PREFIX, PROGRAM_PREFIXES, SERVER_PREFIX

# Engines that people compare with, whose modules are not ONNX backends themselves.
_ADAPTERS = {
    "onnxruntime": "emx_cgen.comparing.engines:OnnxRuntime",
    "onnx.reference": "emx_cgen.comparing.engines:Reference",
    "openvino": "emx_cgen.harness.backends.openvino_adapter:OpenVino",
    "tract": "emx_cgen.harness.backends.tract_adapter:Tract",
    "opencv": "emx_cgen.harness.backends.opencv_adapter:OpenCv",
}
WEB = "onnxruntime-web"
_ENGINE_MODULES = {"opencv": "cv2"}  # where that is not the backend's name


def load_backend(name: str, folder: Path = Path()) -> Backend:
    """The backend called `package.module` or `package.module:attribute`; or a command, which runs in `folder`."""
    if name.startswith(COMMAND_PREFIX):
        return CommandBackend(name.removeprefix(COMMAND_PREFIX), folder)
    if name.startswith(SERVER_PREFIX):
        return ServerBackend(name.removeprefix(SERVER_PREFIX), folder)
    if name == WEB:
        return OnnxRuntimeWeb(folder)
    module, _, attribute = _ADAPTERS.get(name, name).partition(":")
    try:
        engine = _ENGINE_MODULES.get(name, name)
        if name in _ADAPTERS and not importlib.util.find_spec(engine):  # an adapter may import its engine late
            raise ModuleNotFoundError(f"No module named {engine!r}")
        backend: object = importlib.import_module(module)
        backend = getattr(backend, attribute) if attribute else backend
    except Exception as error:
        cause = f"cannot import the backend {name!r}: {type(error).__name__}: {error}"
        raise HarnessError(cause, "install it, or correct --backend") from error
    if not isinstance(backend, Backend):
        raise HarnessError(
            f"{name!r} is not an ONNX backend: it has no prepare()", "name one as MODULE or MODULE:CLASS"
        )
    return backend


def version_of(name: str, folder: Path = Path()) -> str:
    """The installed version of a backend, or "" if it tells none."""
    if name == WEB:
        return OnnxRuntimeWeb(folder).version
    if name in _ENGINE_MODULES:  # it is distributed under several names
        return str(importlib.import_module(_ENGINE_MODULES[name]).__version__)
    with suppress(metadata.PackageNotFoundError):
        return "" if name.startswith(PROGRAM_PREFIXES) else metadata.version(re.split("[.:]", name)[0])
    return ""
