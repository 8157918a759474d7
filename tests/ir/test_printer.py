import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from onnx.helper import make_node
from support import floats, make_model, parse_model

import emx_cgen
from emx_cgen.cli import main
from emx_cgen.errors import OptionError
from emx_cgen.pipeline import STAGES

EXAMPLE = Path(__file__).parents[2] / "examples" / "shapes.onnx"


def test_every_stage_gives_the_same_bytes_on_every_run():
    command = [sys.executable, "-m", "emx_cgen", "check", EXAMPLE, "--target", "cortex-m4", "--print-ir", "all"]
    first, second = (subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second
    assert [line for line in first.decode().splitlines() if line.startswith("==")] == [
        f"== after {stage.name} ==" for stage in STAGES
    ]


def test_control_flow_checks_and_extents(capsys):
    model = parse_model(
        """g (float[n] x, int64 rounds) => (y) {
            y = Loop<body = b (int64 i, bool go, float[n] old) => (bool still, float[n] new) {
                still = Identity(go)  new = Neg(old) }>(rounds, "", x) }"""
    )
    emx_cgen.compile(model, print_ir="fuse", input_dims=["n<=9"])
    text = capsys.readouterr().out
    for line in ("dim n <= 9", "%state0: float32[n] state", "repeat:", "  exit if ", "or fail CAPACITY_EXCEEDED"):
        assert line in text


def test_names_cannot_forge_a_line(capsys):
    name = "a\n== after fuse ==\x1b[0m"
    emx_cgen.compile(make_model([make_node("Neg", [name], ["y"], name)], {name: floats(40)}), print_ir="import")
    text = capsys.readouterr().out
    assert text.isascii() and "\x1b" not in text and text.count("\n==") == 0


def test_an_unknown_stage_is_refused_with_the_choices():
    with pytest.raises(OptionError, match="no stage 'fusion'; choose from all, import, "):
        emx_cgen.compile(EXAMPLE, print_ir="fusion")


def test_json_stays_json(capsys):
    assert main(["check", str(EXAMPLE), "--json", "--print-ir", "fold"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["status"] == "ok" and "== after fold ==" in err
