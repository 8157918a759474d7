"""A backend for Identity models that misbehaves as script.json, in the working folder, says for each case."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
from onnx.backend.test.runner import BackendIsNotSupposedToImplementIt

ISOLATED = os.environ.get("SCRIPTED_IN_PROCESS") == "1"


class RefusalError(Exception):
    stage, refusal = "compile", True


class BuildError(Exception):
    stage = "build"


class NoLibraryError(Exception):
    missing_dependency = True


class PanicError(BaseException):
    """As PyO3 raises for a panic of Rust."""


SPOILED = []  # what one case leaves behind for the later ones in its process


def _behaviour(model):
    return json.loads(Path("script.json").read_text()).get(model.graph.name, "")


def _abort(message):
    os.write(2, message)
    os.abort()


def is_compatible(model):
    return _behaviour(model) != "incompatible"


def prepare(model, **options):
    behaviour = _behaviour(model)
    if behaviour == "refuse":
        raise RefusalError("no such operator")
    if behaviour == "not_supposed":
        raise BackendIsNotSupposedToImplementIt("out of scope")
    if behaviour == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if behaviour == "echo_options":
        raise RefusalError(repr(sorted(options.items())))
    return Prepared(behaviour)


class Prepared:
    def __init__(self, behaviour):
        self._behaviour = behaviour
        self._cycle = self if behaviour == "crash_when_freed" else None

    def __del__(self):
        if self._behaviour == "crash_when_freed":
            _abort(b"free(): double free detected\n")

    def run(self, inputs):
        print("noise on stdout")
        match self._behaviour:
            case "wrong":
                return (inputs[0] + np.float32([0, 0, 1]),)
            case "inexact":
                return ((inputs[0].view(np.int32) + 500).view(np.float32),)
            case "no_build":
                raise BuildError(f"cc failed on /tmp/build-{os.getpid()}/model.c at {hex(id(self))}")
            case "raise":
                raise ValueError("surprise")
            case "no_library":
                raise NoLibraryError("install libpng")
            case "abort":
                _abort(b"starting\n" * 500 + b"Assertion `rank == 4' failed.\n")
            case "panic":
                raise PanicError("index 3 of 2")
            case "wrapped":
                raise RuntimeError("the run failed") from KeyError("no kernel")
            case "spoil":
                SPOILED.append(True)
            case "wrong_if_spoiled" if SPOILED:
                return (inputs[0] + 1,)
            case "commands":
                print("::add-mask::FAILED")
                raise ValueError("x\n::error::forged\r  ::stop-commands::x ##[error]forged")
            case "hang":
                time.sleep(1000)
            case "interrupt":
                raise KeyboardInterrupt
        return (inputs[0],)

    def save_artifacts(self, folder):
        (folder / "model.c").write_text("/* generated */")
