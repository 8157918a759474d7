"""Forms of operators that later opsets replaced. The official suite has no case of them, and onnxruntime few."""

import numpy as np
import pytest
from support import assert_close, floats, parse_model, run_compiled

X = floats(2, 3, 4)
SLOPES = np.float32([0.5, 2, 3])
WEIGHTS = {"slopes": SLOPES, "two": np.float32(2), "one": np.float32(1)}
FORMS = [
    (1, "Slice <starts = [1, -3], ends = [9, -1], axes = [0, 2]> (x)", X[1:, :, -3:-1]),
    (1, "Slice <starts = [0, 1], ends = [1, 9223372036854775807]> (x)", X[:1, 1:]),
    (1, "Pad <paddings = [0, 1, 0, 0, 0, 2], value = 7.0> (x)", np.pad(X, [(0, 0), (1, 0), (0, 2)], constant_values=7)),
    (2, 'Pad <pads = [0, 0, 2, 0, 1, 0], mode = "reflect"> (x)', np.pad(X, [(0, 0), (0, 1), (2, 0)], "reflect")),
    (1, "Tile (x, two, one)", np.tile(X, (1, 2, 1))),
    (1, "Clip <max = 0.25> (x)", X.clip(None, 0.25)),
    (6, "Clip <min = -0.5, max = 0.25> (x)", X.clip(-0.5, 0.25)),
    (6, "PRelu (x, slopes)", np.where(X < 0, X * SLOPES[:, None], X)),
    (6, "Mul <broadcast = 1, axis = 1> (x, slopes)", X * SLOPES[:, None]),
    (1, "Greater <broadcast = 1, axis = 1> (x, slopes)", np.greater(X, SLOPES[:, None])),
    (1, "Reshape <shape = [0, -1], consumed_inputs = [0]> (x)", X.reshape(2, 12)),
    (1, "Concat (x, x)", np.concatenate([X, X], 1)),
    (1, 'Cast <to = "INT32"> (x)', X.astype(np.int32)),
    (7, "Upsample <scales = [1.0, 1.0, 2.0]> (x)", X.repeat(2, 2)),
]


@pytest.mark.parametrize(("opset", "node", "want"), FORMS, ids=[f"{node.split()[0]}-{n}" for n, node, _ in FORMS])
def test_an_old_form(opset, node, want):
    model = parse_model(f"g (float[N,3,4] x) => (y) {{ y = {node} }}", opset, WEIGHTS)
    assert_close(run_compiled(model, [X]), [want])
