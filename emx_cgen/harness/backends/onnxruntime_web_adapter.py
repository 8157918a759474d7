"""onnxruntime-web under Node.js, through the server beside this file."""

import shlex
import subprocess
from pathlib import Path
from typing import Any

import onnx

from emx_cgen.errors import HarnessError
from emx_cgen.harness.backends.interface import require_tensors
from emx_cgen.harness.backends.server import ServerBackend

SERVER = Path(__file__).with_name("onnxruntime_web.js")
_TYPES = {*range(onnx.TensorProto.FLOAT, onnx.TensorProto.COMPLEX64), onnx.TensorProto.UINT4, onnx.TensorProto.INT4}


class OnnxRuntimeWeb(ServerBackend):
    def __init__(self, folder: Path) -> None:
        super().__init__(shlex.join(["node", str(SERVER)]), folder)
        asked = subprocess.run(["node", SERVER, "--version"], cwd=folder, capture_output=True, text=True)
        if asked.returncode:
            raise HarnessError("Node.js cannot load onnxruntime-web", "install it here: npm install onnxruntime-web")
        self.version = asked.stdout.strip()

    def prepare(self, model: onnx.ModelProto, /, **options: Any) -> Any:
        require_tensors(model, _TYPES)
        return super().prepare(model, **options)
