"""Runs the case in this folder, and exits with 0 only if the backend gives the expected outputs."""

import faulthandler
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

HERE = Path(__file__).resolve().parent
RTOL, ATOL, SIGNED_ZEROS = 0.001, 0.000101, False
model = onnx.load(HERE / "model.onnx")
weights = {tensor.name for tensor in model.graph.initializer}
inputs, outputs = [info for info in model.graph.input if info.name not in weights], model.graph.output
faulthandler.enable()


def load(path, info):
    kind, decode = {
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
        "map_type": (onnx.MapProto, numpy_helper.to_dict),
    }.get(info.type.WhichOneof("value"), (onnx.TensorProto, lambda tensor: numpy_helper.to_array(tensor).copy()))
    return decode(kind.FromString(path.read_bytes()))


import openvino

settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
compiled = openvino.Core().compile_model(HERE / "model.onnx", "CPU", settings)


def run(feeds, folder):
    return compiled(list(feeds.values())).to_tuple()


def is_same(got, want):
    if isinstance(want, dict):
        return got.keys() == want.keys() and all(np.allclose(got[key], want[key], RTOL, ATOL) for key in want)
    if isinstance(want, list):
        return len(got) == len(want) and all(map(is_same, got, want))
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape or (got.dtype != want.dtype and want.dtype != object):
        return False
    if "float" not in want.dtype.name:
        return np.allclose(got, want.astype(int), 0, ATOL) if want.dtype in ("i1", "u1") else np.array_equal(got, want)
    got, want = got.astype(float), want.astype(float)
    flipped = SIGNED_ZEROS and np.any((want == 0) & (np.signbit(got) != np.signbit(want)))
    return np.allclose(got, want, RTOL, ATOL, equal_nan=True) and not flipped


wrong = 0
for folder in sorted(HERE.glob("test_data_set_*"), key=lambda path: (len(path.name), path.name)):
    results = run({info.name: load(folder / f"input_{n}.pb", info) for n, info in enumerate(inputs)}, folder)
    for n, (got, info) in enumerate(zip(results, outputs, strict=True)):
        if (path := folder / f"output_{n}.pb").exists() and not is_same(got, want := load(path, info)):
            print(f"{info.name} in {folder.name} is wrong.\ngot:\n{got!r}\nexpected:\n{want!r}")
            wrong += 1
sys.exit(f"{wrong} wrong output(s)" if wrong else 0)
