"""Which cells exist, and which of them a model tests."""

import pytest
from onnx import parser

from emx_cgen.harness.suites.cells import Cell, all_cells, cells_of


def model(opset, text):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')


def test_cells_go_by_the_data_and_leave_out_complex_types_and_deprecated_versions():
    cells = set(all_cells())
    assert {Cell("Resize", 13, "float16"), Cell("Where", 16, "string"), Cell("If", 13, "int8")} <= cells
    assert Cell("ai.onnx.ml.Scaler", 1, "int32") in cells
    assert not {Cell("Upsample", 10, "float32"), Cell("Resize", 12, "float32"), Cell("Add", 7, "int8")} & cells
    assert not any("complex" in cell.type for cell in cells)


@pytest.mark.parametrize(
    ("opset", "text", "expected"),
    [
        (12, "g (int8[3] x, int64[1] i) => (int8[1] y) {y = Gather(x, i)}", [Cell("Gather", 11, "int8")]),
        (16, "g (bool[1] c, double[1] a) => (double[1] y) {y = Where(c, a, a)}", [Cell("Where", 16, "float64")]),
        (13, "g () => (float[1] y) <float[1] x = {1}> {y = Abs(x)}", [Cell("Abs", 13, "float32")]),
        (11, "g (seq(int32[1]) s) => (int64 n) {n = SequenceLength(s)}", [Cell("SequenceLength", 11, "int32")]),
        (13, "g (float[1] x) => (float[1] y) {t = Abs(x)\ny = Neg(t)}", []),
        (7, "g (int8[1] x) => (int8[1] y) {y = Add(x, x)}", []),
        (13, "g (float[1] x) => (float[1] y) {y = Unheard(x)}", []),
    ],
)
def test_the_cells_of_a_model(opset, text, expected):
    assert list(cells_of(model(opset, text))) == expected
