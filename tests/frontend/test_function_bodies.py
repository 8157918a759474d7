"""An operator without a builder is compiled from the function body in its schema."""

import onnx
import pytest
from support import assert_matches_onnxruntime, floats, parse_model

import emx_cgen
from emx_cgen.errors import NeedsFixedExtentError
from emx_cgen.ops import registry


@pytest.mark.parametrize(
    "node",
    ["Selu <gamma = 2.0> (x)", "Softsign (x)", "LogSoftmax <axis = 0> (x)", "Celu <alpha = 0.5> (x)", "Gelu (x)"],
)
def test_the_body_stands_in_for_a_missing_builder(node, monkeypatch):
    monkeypatch.delitem(registry.all_definitions(), ("", node.split()[0]))
    assert_matches_onnxruntime(parse_model(f"g (float[N,5] x) => (y) {{ y = {node} }}"), {"x": floats(3, 5)})


def test_a_body_that_needs_fixed_extents_asks_for_them():
    graph = "g (float[1,C,8] x, float[C,1,3] w) => (y) { y, state = CausalConvWithState(x, w) }"
    if not onnx.defs.has("CausalConvWithState"):
        pytest.skip("this onnx lacks the operator")
    with pytest.raises(NeedsFixedExtentError, match="only for fixed extents"):
        emx_cgen.compile(parse_model(graph, opset=27))
