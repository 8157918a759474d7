import numpy as np
import pytest
from support import parse_model, run_compiled


@pytest.mark.parametrize(("auto_pad", "want"), [("SAME_UPPER", [21, 32, 3]), ("SAME_LOWER", [10, 21, 32])])
def test_an_odd_cell_of_padding_goes_to_the_named_side(auto_pad, want):
    graph = f'g (float[1,1,3] x) => (y) {{ y = Conv<auto_pad="{auto_pad}">(x, w) }}'
    (y,) = run_compiled(parse_model(graph, weights={"w": np.float32([[[1, 10]]])}), [np.float32([[[1, 2, 3]]])])
    assert y.ravel().tolist() == want
