"""What real exports do that is no valid model. The valid habits are cases of the derived suite."""

import numpy as np
import onnx
from onnx import helper
from support import assert_close, floats, parse_model, run_compiled


def test_stale_value_info_is_ignored():
    x, w = floats(3, 4), floats(4, 2)
    powers = np.exp(x @ w)
    for batch in ("3", "N"):
        model = parse_model(f"g (float[{batch},4] x) => (y) {{ t = MatMul(x, w) y = Softmax(t) }}", weights={"w": w})
        model.graph.value_info.append(helper.make_tensor_value_info("t", onnx.TensorProto.FLOAT, [1, 2]))
        assert_close(run_compiled(model, [x]), [powers / powers.sum(1, keepdims=True)])
