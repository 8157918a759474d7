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


def _behaviour(model):
    return json.loads(Path("script.json").read_text()).get(model.graph.name, "")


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
            case "hang":
                time.sleep(1000)
            case "interrupt":
                raise KeyboardInterrupt
        return (inputs[0],)

    def save_artifacts(self, folder):
        (folder / "model.c").write_text("/* generated */")
