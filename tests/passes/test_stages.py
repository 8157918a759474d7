"""Each stage, as the IR before and after it. EMX_CGEN_BLESS=1 rewrites the files in stages/; read the diff afterwards.

A file holds a line that names the stage and perhaps a target and options, a model in ONNX's text syntax, and the
two texts.
"""

import json
import os
import re
from pathlib import Path

import onnx
import pytest

import emx_cgen
from emx_cgen.pipeline import STAGES

FILES = sorted((Path(__file__).parent / "stages").glob("*.ir"))
NAMES = [stage.name for stage in STAGES]
HEAD = re.compile(r"stage (\S+)(?: for (\S+))?(?: with (.*?))?\n(.*?)(?:\n== after .*|\Z)", re.DOTALL)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_ir_before_and_after(path, capsys):
    head = HEAD.match(path.read_text())
    stage, target, options, model = head.groups()
    shown = [NAMES[NAMES.index(stage) - 1], stage]
    emx_cgen.compile(
        onnx.parser.parse_model(model), target=target or "generic", print_ir=shown, **json.loads(options or "{}")
    )
    printed = capsys.readouterr().out
    _, before, after = re.split(r"== after \S+ ==\n", printed)
    assert before != after
    text = f"{head.string[: head.end(4)]}\n{printed.rstrip()}\n"
    if os.environ.get("EMX_CGEN_BLESS"):
        path.write_text(text)
    assert text == path.read_text()


def test_every_stage_that_changes_the_graph_has_a_file():
    assert {HEAD.match(path.read_text())[1] for path in FILES} == set(NAMES) - {"import", "profile"}
