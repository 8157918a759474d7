"""--emit-testbench."""

import json

import ml_dtypes
import numpy as np
import pytest
from c_support import SANITIZERS, build, run_program, write_model
from onnx import helper
from support import make_model, parse_model

VALUES = {
    "float": np.array([[1.0, -2.0, 0.1], [np.inf, -0.0, 1e-45]], np.float32),
    "double": np.array([5e-324, -np.inf, np.pi, np.nan]),
    'a "name" \\ */ ??/ %s\né': np.array([1.5, -65504], np.float16),
    "brain": np.array([[[3.0]]], ml_dtypes.bfloat16),
    "long": np.array([-(2**63), 2**63 - 1]),
    "unsigned": np.array([2**64 - 1], np.uint64),
    "nibble": np.array([-8, 7], ml_dtypes.int4),
    "flag": np.array([True, False]),
    "scalar": np.array(-3, np.int8),
    "empty": np.zeros((2, 0, 3), np.float32),
}


def as_json(array):
    def element(value):
        if array.dtype.kind == "f" or array.dtype == ml_dtypes.bfloat16:
            mantissa, p, power = float(value).hex().partition("p")
            return (mantissa.rstrip("0").rstrip(".") if p else mantissa) + p + power
        return int(value)

    data = np.array([element(value) for value in array.flat], object).reshape(array.shape or (1,))
    return {"shape": list(array.shape), "data": data.tolist()}


@pytest.mark.parametrize("cc", ["gcc", "clang", "tcc"])
def test_it_reads_raw_inputs_and_prints_json(tmp_path, cc):
    nodes = [helper.make_node("Identity", [name], [f"{name}'"]) for name in VALUES]
    write_model(tmp_path, make_model(nodes, VALUES, [f"{name}'" for name in VALUES]), emit_testbench=True)
    build(tmp_path, "model.c", "-lm", *(SANITIZERS if cc == "gcc" else ()), cc=cc)
    raw = b"".join((v.astype(np.int8) if name == "nibble" else v).tobytes() for name, v in VALUES.items())
    (tmp_path / "in.bin").write_bytes(raw)
    assert json.loads(run_program(tmp_path, "in.bin").stdout) == {
        "inputs": {name: as_json(value) for name, value in VALUES.items()},
        "outputs": {f"{name}'": as_json(value) for name, value in VALUES.items()},
    }
    (tmp_path / "short.bin").write_bytes(raw[:-1])
    for name, complaint in (("short.bin", b"ends before all of scalar"), ("missing.bin", b"cannot open")):
        result = run_program(tmp_path, name)
        assert (result.returncode, result.stdout) == (1, b"") and complaint in result.stderr
    seeded = run_program(tmp_path).stdout
    assert seeded == run_program(tmp_path).stdout
    assert len({value for row in json.loads(seeded)["inputs"]["float"]["data"] for value in row}) == 6


def test_it_loads_weights_calls_the_timers_and_prints_counted_extents(tmp_path):
    text = """g (float[N, 3] x, string[1] s) => (y, found, string[1] t) {
        y = Mul(x, w) found = NonZero(y) t = Identity(s) }"""
    model = parse_model(text, weights={"w": np.array([2, 0, 4], np.float32)})
    write_model(tmp_path, model, emit_testbench=True, emit_data_file=True, large_weight_threshold=1, string_capacity=8)
    timers = 'void timer_start(void) { fputs("start ", stderr); } void timer_stop(void) { fputs("stop", stderr); }'
    (tmp_path / "timers.c").write_text(f"#include <stdio.h>\n{timers}\n")
    (tmp_path / "in.bin").write_bytes(np.ones(3, np.float32).tobytes() + b'"\n\xc3\xa9\0\0\0\0')
    build(tmp_path, "model.c", "model_data.c", "timers.c", "-lm")
    result = run_program(tmp_path, "in.bin")
    assert result.stderr == b"start stop"
    assert json.loads(result.stdout)["outputs"] == {
        "y": {"shape": [1, 3], "data": [["0x1p+1", "0x0p+0", "0x1p+2"]]},
        "found": {"shape": [2, 2], "data": [[0, 0], [0, 2]]},
        "t": {"shape": [1], "data": ['"\né']},
    }
    (tmp_path / "model.bin").unlink()
    assert b"model.bin" in run_program(tmp_path).stderr


def test_a_status_ends_it(tmp_path):
    model = parse_model("g (float[3] x, int32[1] i) => (y) { y = Gather(x, i) }")
    write_model(tmp_path, model, emit_testbench=True)
    build(tmp_path, "model.c", "-lm")
    (tmp_path / "in.bin").write_bytes(np.array([0, 0, 0, 3], np.int32).tobytes())
    result = run_program(tmp_path, "in.bin")
    assert result.returncode == 1 and b"INDEX_OUT_OF_RANGE" in result.stderr
    assert run_program(tmp_path).returncode == 0
