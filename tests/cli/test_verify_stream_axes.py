"""`verify` on streams whose axes are placeholders, or whose checks belong to one branch."""

import onnx
import pytest
from support import parse_model

from emx_cgen.cli import main

PLACEHOLDERS = """g (float[None, None] x, float[None, None] seen, float[None, 1] sum) => (y, seen_out, sum_out) {
    seen_out = Concat<axis = 1>(seen, x)  row = ReduceSum(seen_out, one)  sum_out = Add(sum, row)  y = Neg(sum_out) }"""

# The later branch cannot reshape an empty cache, which the first call never asks of it.
MERGED = """g (float[1, E, 4] sound, float[1, F, 4] cross, bool[1] cached) => (y, cross_out) {
    y, cross_out = If(cached) <
        then_branch = later () => (r, c) {
            c = Constant<value = float[0, 1, 4] {}>()  rows = Reshape(cross, by_row)  r = ReduceMax(rows, one) },
        else_branch = start () => (r, c) { c = Neg(sound)  rows = Reshape(c, by_row)  r = ReduceMax(rows, one) } > }"""


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (PLACEHOLDERS, ["--input-dim=x:0<=3", "--input-dim=seen:1<=9", "--initial-state=sum=2"]),
        (MERGED, ["--input-dim=F<=9"]),
    ],
    ids=["placeholders", "merged"],
)
def test_a_right_stream_passes(text, flags, tmp_path):
    onnx.save(parse_model(text, weights={"one": [1], "by_row": [1, 0, -1]}), tmp_path / "m.onnx")
    assert main(["verify", str(tmp_path / "m.onnx"), "--state", "*=*_out", "--steps", "3", *flags]) == 0
