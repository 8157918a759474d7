"""emx-onnx-cgen as a black box: its C, behind the entry points that our timing driver calls."""

from __future__ import annotations

import dataclasses
import subprocess
import tempfile
from pathlib import Path

import onnx
from networks import Network

from emx_cgen.codegen.program import Program

_ADAPTER = """
#include <stdbool.h>
#include <string.h>
#define model_load(path) true
#define model_workspace_bytes() 1u
#define model_run(workspace, ...) (peer(__VA_ARGS__), 0)
"""


def peer_program(command: str, network: Network, ours: Program) -> Program:
    with tempfile.TemporaryDirectory() as folder:
        model, source = Path(folder, "peer.onnx"), Path(folder, "peer.c")
        onnx.save(network.model, model)
        flags = ["--model-name=peer", "--large-weight-threshold=0", *(f"--input-dim={pin}" for pin in network.pins)]
        subprocess.run([command, "compile", model, source, *flags], check=True, stdout=subprocess.DEVNULL)
        return dataclasses.replace(ours, files={"model.c": source.read_text() + _ADAPTER})
