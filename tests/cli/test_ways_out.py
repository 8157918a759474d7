"""Every error that a command prints says what to do next."""

import re
from pathlib import Path

import onnx
import pytest
from support import parse_model

MODELS = {
    "relu.onnx": "g (float[3] x) => (y) { y = Relu(x) }",
    "mismatch.onnx": "g (float[3] x, float[4] z) => (y) { y = Add(x, z) }",
    "complex.onnx": "g (complex64[3] x) => (y) { y = Identity(x) }",
}


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("compile absent.onnx", "; check the path"),
        ("compile mismatch.onnx", "way out: this breaks the ONNX specification"),
        ("compile complex.onnx", "way out: export the model without it"),
        ("compile relu.onnx --input-dim N=1", "way out: correct the flag"),
        ("compile relu.onnx --profile TOSA-1.0+INT", "way out: add to --profile"),
        ("compile relu.onnx relu.onnx/out.c", "; check the path, its permissions"),
        ("verify relu.onnx --cc false", "way out: name a working C99 compiler"),
        ("verify relu.onnx --test-data-dir empty", "way out: mend that file, or name another"),
        ("conformance diff nowhere", "; check the name, or fetch it"),
        ("conformance merge relu.onnx", "; save the file as UTF-8|way out: mend that file"),
    ],
)
def test_an_error_has_one_way_out(cli, line, advice):
    Path("empty").mkdir()
    for name, text in MODELS.items():
        onnx.save(parse_model(text), name)
    result = cli(*line.split())
    assert result.status != 0
    assert len(re.findall(advice, result.err)) == 1, result.err
    assert result.err.count("way out:") <= 1
