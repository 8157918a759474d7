"""The adapters of engines that are no dependencies. Each is tested where it is installed."""

import numpy as np
import pytest
from support import floats, parse_model

from emx_cgen.errors import HarnessError
from emx_cgen.harness.backends.interface import Meaning
from emx_cgen.harness.backends.loading import load_backend, version_of

MODULES = {"tract": "tract", "opencv": "cv2", "openvino": "openvino", "onnxruntime-web": "onnxruntime-web"}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULES)
def test_an_adapter_runs_a_model_and_refuses_an_unknown_operator(name):
    try:
        backend = load_backend(name)
    except HarnessError as error:
        assert "install" in error.with_way_out() or "build it" in error.with_way_out()
        pytest.skip(f"could not import '{MODULES[name]}'")
    x, w = floats(2, 3, 4), floats(4)
    graph = "g (float[N, 3, 4] x) => (float[N, 3, 4] y, int64[3] s) { y = Sub(x, w)  s = Shape(y) }"
    y, s = backend.prepare(parse_model(graph, weights={"w": w})).run([x])
    assert np.array_equal(y, x - w) and (s.dtype, s.tolist()) == (np.int64, [2, 3, 4]) and version_of(name)
    with pytest.raises(Exception, match=r"Nonesuch|empty net") as raised:
        backend.prepare(parse_model("g (float[4] x) => (float[4] y) { y = Nonesuch(x) }")).run([w])
    assert Meaning.of(raised.value).is_refusal
