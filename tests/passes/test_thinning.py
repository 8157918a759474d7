"""A dilated convolution with one row of results reads a copy of only its own rows."""

from onnx.helper import make_node
from support import assert_matches_onnxruntime, floats, make_model

import emx_cgen

# The input's height, the pads above and below, the stride, and whether only three rows are copied.
CASES = [(11, 0, 0, 1, True), (13, 0, 0, 3, True), (12, 0, 0, 1, False), (10, 1, 0, 1, False), (10, 0, 1, 1, False)]


def test_only_where_every_tap_lies_in_the_input():
    inputs = {f"x{n}": floats(1, 4, case[0], 9) for n, case in enumerate(CASES)}
    nodes = [
        make_node("Conv", [f"x{n}", "w"], [f"y{n}"], dilations=[5, 1], pads=[above, 1, below, 1], strides=[stride, 1])
        for n, (_, above, below, stride, _) in enumerate(CASES)
    ]
    model = make_model(nodes, inputs, [node.output[0] for node in nodes], {"w": floats(6, 4, 3, 3)})
    assert_matches_onnxruntime(model, inputs)
    types = {buffer.name: buffer.type for buffer in emx_cgen.compile(model).report.buffers}
    assert [types[f"{name}_padded"] == "float32[1, 3, 11, 4]" for name in inputs] == [case[-1] for case in CASES]
