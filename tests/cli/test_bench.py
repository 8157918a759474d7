"""`bench` reports what it measured. How fast anything is belongs in benchmarks/."""

import contextlib
import importlib.util
import json
from pathlib import Path

import pytest
from firmware_support import require_target
from onnx import helper, numpy_helper, save, save_tensor
from support import floats, make_model

from emx_cgen.cli import main

MODEL = str(Path(__file__).parents[2] / "examples" / "shapes.onnx")


def test_latency_comes_with_onnxruntime_s_and_with_each_layer_s(capsys):
    assert main(["bench", MODEL, "--input-dim", "batch=1", "--rounds", "1", "--per-layer", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["ratio"] == pytest.approx(figures["microseconds"] / figures["onnxruntime_microseconds"])
    assert figures["macs"] == 93184
    assert any("Softmax" in layer["nodes"] for layer in figures["layers"])
    times = [layer["microseconds"] for layer in figures["layers"]]
    assert times == sorted(times, reverse=True)
    totals = {total["operator"]: total["microseconds"] for total in figures["operators"]}
    assert {"Conv", "Softmax"} <= totals.keys() and sum(totals.values()) == pytest.approx(sum(times))
    assert bool(figures["openvino_ratio"]) == bool(importlib.util.find_spec("openvino"))


@pytest.mark.parametrize(("command", "target"), [("bench", "native"), ("compile", "generic")])
def test_the_help_states_the_command_s_own_default_target(command, target, capsys):
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
    assert f"(default: {target})" in " ".join(capsys.readouterr().out.split())


def test_a_wrong_result_is_not_timed(tmp_path, capsys):
    save_tensor(numpy_helper.from_array(floats(1, 1, 16, 16)), tmp_path / "input_0.pb")
    save_tensor(numpy_helper.from_array(floats(1, 4)), tmp_path / "output_0.pb")
    assert main(["bench", MODEL, "--test-data-dir", str(tmp_path)]) == 1
    printed = capsys.readouterr()
    assert "probabilities at index" in printed.err and not printed.out


@pytest.mark.parametrize("command", [["bench"], ["report", "--measure", "--target", "cortex-m4"]])
def test_a_model_that_no_reference_runs_is_told_what_to_give(command, tmp_path, capsys):
    node = helper.make_node("cbrt", ["x"], ["y"], domain="mlir.math")
    save(make_model([node], {"x": floats(3)}), tmp_path / "m.onnx")
    assert main([*command, str(tmp_path / "m.onnx")]) == 1
    assert "--test-data-dir" in (complaint := capsys.readouterr().err) and "internal error" not in complaint


def test_an_emulated_target_gives_instructions_for_each_layer(capsys):
    require_target("cortex-m4")
    assert main(["bench", MODEL, "--input-dim", "batch=1", "--target", "cortex-m4", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["instructions"] > figures["macs"]
    assert sum(layer["instructions"] for layer in figures["layers"]) == pytest.approx(figures["instructions"], rel=0.02)
