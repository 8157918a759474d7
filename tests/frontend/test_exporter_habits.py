"""What real exports do that is no valid model. The valid habits are cases of the derived suite."""

import numpy as np
import onnx
import pytest
from onnx import helper
from support import assert_close, floats, make_model, parse_model, run_compiled

import emx_cgen


def test_stale_value_info_is_ignored():
    x, w = floats(3, 4), floats(4, 2)
    powers = np.exp(x @ w)
    for batch in ("3", "N"):
        model = parse_model(f"g (float[{batch},4] x) => (y) {{ t = MatMul(x, w) y = Softmax(t) }}", weights={"w": w})
        model.graph.value_info.append(helper.make_tensor_value_info("t", onnx.TensorProto.FLOAT, [1, 2]))
        assert_close(run_compiled(model, [x]), [powers / powers.sum(1, keepdims=True)])


def test_attributes_that_start_with_two_underscores_are_notes_of_tools():
    x, model = floats(3), parse_model("g (float[3] x) => (y) { y = Neg(x) }")
    model.graph.node[0].attribute.append(helper.make_attribute("__source", "layer 1"))
    assert_close(run_compiled(model, [x]), [-x])


def test_a_model_in_onnxruntime_s_blocked_layout_is_told_how_to_be_saved():
    node = helper.make_node("ReorderInput", ["x"], ["y"], domain="com.microsoft.nchwc")
    with pytest.raises(emx_cgen.CompileError, match="ORT_ENABLE_EXTENDED"):
        emx_cgen.compile(make_model([node], {"x": floats(1, 8, 2, 2)}))
