"""The flags of emx-onnx-cgen 1.4. The formats are those that it was seen to write."""

import json
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from c_support import build, run_program
from onnx import numpy_helper
from support import floats, parse_model

TEXTS = {
    "txt": 'a/b:\n[["-0x1p+0" "-0x1p+1"]]\n[["-0x1.8p+1" "-0x1p+2"]]\n\nj:\n28\n58\n\nk:\n58\n',
    "txt-emmtrix:2.5": "".join(
        f"#ULP2.5 {name}[{i}] = {value}\n"
        for name, values in {
            "a/b": "-0x1p+0 -0x1p+1 -0x1.8p+1 -0x1p+2",
            "j": "0x1.cp+4 0x1.dp+5",
            "k": "0x1.dp+5",
        }.items()
        for i, value in enumerate(values.split())
    ),
}


@pytest.mark.parametrize("form", TEXTS)
def test_a_testbench_in_a_file_of_its_own_prints_text(cli, form):
    text = "g (float[2, 1, 2] x, int32[2] i) => (y, j, k) { y = Neg(x) j = Abs(i) k = ReduceMax<keepdims = 0>(i) }"
    model = parse_model(text)
    model.graph.node[0].output[0] = model.graph.output[0].name = "a/b"
    onnx.save(model, "m.onnx")
    assert cli("compile", "m.onnx", "out/m.c", "--testbench-file", "t.c", "--testbench-output-format", form).status == 0
    assert "main(" not in Path("out/m.c").read_text()
    build(Path("out"), "m.c", "t.c", "-lm")
    Path("out/in").write_bytes(struct.pack("4f2i", 1, 2, 3, 4, -28, 58))
    assert run_program(Path("out"), "in").stdout.decode() == TEXTS[form]


def test_the_report_of_shapes(cli):
    text = "g (float[N, 3] x) => (float[N, ?] y) <float[3] w = {1, 2, 3}> { t = Add(x, w) s = Shape(t) y = Relu(t) }"
    onnx.save(parse_model(text), "m.onnx")
    assert cli("compile", "m.onnx", "--shape-inference-json", "s.json").status == 0
    whole = {"dtype": "float", "dims": ["N", 3]}
    assert json.loads(Path("s.json").read_text()) == {
        "format": "emx-onnx-cgen-shape-inference",
        "version": 1,
        "tensors": {
            "x": {"kind": "input", "model": whole, "inferred": whole},
            "t": {"kind": "internal", "model": None, "inferred": whole},
            "s": {"kind": "internal", "model": None, "inferred": {"dtype": "int64", "dims": [2]}},
            "y": {"kind": "output", "model": {"dtype": "float", "dims": ["N", None]}, "inferred": whole},
        },
    }


def test_a_sequence_s_items_get_their_rank_and_bounds(cli):
    onnx.save(parse_model("g (seq(float[]) s) => (y) { y = ConcatFromSequence<axis = 0>(s) }"), "m.onnx")
    flags = ["--sequence-element-shape", "s=[<=100, <=3, 4]"]
    assert cli("compile", "m.onnx", *flags).status == 0
    assert all(text in Path("m.h").read_text() for text in ("M_S_1_MAX 100", "M_S_2_MAX 3", "M_S_DIM3 4"))
    assert "OK" in cli("verify", "m.onnx", *flags).out


def test_recorded_outputs_can_be_ignored(cli):
    onnx.save(parse_model("g (float[3] x) => (y) { y = Neg(x) }"), "m.onnx")
    Path("set").mkdir()
    for name in ("input_0", "output_0"):
        onnx.save_tensor(numpy_helper.from_array(floats(3)), f"set/{name}.pb")
    line = ["verify", "m.onnx", "--test-data-dir", "set", "--image-decoder-libs", "libwebp,stb"]
    assert (cli(*line).status, cli(*line, "--test-data-inputs-only").status) == (1, 0)


def test_replicating_onnxruntime_sets_the_semantics(cli):
    weights = {"start": np.array([-1]), "end": np.array([2**63 - 1]), "axis": np.array([0])}
    onnx.save(parse_model("g (float[3] x) => (y) { y = Slice(x, start, end, axis, start) }", weights=weights), "m.onnx")
    assert (cli("verify", "m.onnx").status, cli("verify", "m.onnx", "--replicate-ort-bugs").status) == (1, 0)


@pytest.mark.parametrize(
    "flags",
    [
        "--testbench-output-format xml",
        "--testbench-file m.h",
        "--testbench-file ./m.c",
        "--shape-inference-json m.onnx",
        "--sequence-element-shape x=[3]",
        "--sequence-element-shape x=3",
        "--image-decoder-libs paint",
        "--replicate-ort-bugs --semantics onnx",
    ],
)
def test_wrong_values_are_wrong_usage(cli, flags):
    onnx.save(parse_model("g (float[3] x) => (y) { y = Neg(x) }"), "m.onnx")
    assert cli("compile", "m.onnx", *flags.split()).status == 2
    assert not Path("m.c").exists()
