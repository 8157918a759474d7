"""Each Winograd transform: where it is chosen, its edges, and its error beside that of the sum as written."""

import numpy as np
import pytest
from onnx.helper import make_node
from support import floats, make_model, run_compiled

import emx_cgen
from emx_cgen.kernels.winograd import _Winograd

TARGET = "x86-64-v3"


def convolution(height, width, taps, weights=None):
    """Of a result of that size."""
    x, w = floats(2, 17, height + taps - 1, width + taps - 1), floats(19, 17, taps, taps, seed=1)
    w = w if weights is None else np.full_like(w, weights)
    return make_model([make_node("Conv", ["x", "w"], ["y"])], {"x": x}, weights={"w": w}), x, w


@pytest.fixture
def patch_sides(monkeypatch):
    """Of the results of the plans that are emitted."""
    sides, emit = set(), _Winograd.emit

    def noting(plan, *arguments):
        sides.add(plan.transform.results)
        emit(plan, *arguments)

    monkeypatch.setattr(_Winograd, "emit", noting)
    return sides


@pytest.mark.parametrize(
    ("height", "width", "taps", "side"),
    [(4, 96, 3, 4), (21, 19, 3, 4), (4, 95, 3, 2), (3, 131, 3, 2), (8, 8, 5, 2), (9, 11, 5, 2), (7, 9, 5, None)],
)
def test_the_error_is_near_that_of_the_plain_sum(height, width, taps, side, patch_sides):
    model, x, w = convolution(height, width, taps)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), (taps, taps), (2, 3))
    exact = np.einsum("ncyxij,ocij->noyx", windows, w)
    (got,) = run_compiled(model, [x], target=TARGET)
    assert patch_sides == ({side} if side else set())
    (plain,) = run_compiled(model, [x], target="generic", optimize=False)
    assert np.std(got - exact) <= 4 * np.std(plain - exact)
    assert abs(got - exact).max() <= 5e-6 * abs(exact).max()


@pytest.mark.parametrize(("weight", "sides"), [(1e38, {4}), (3.4e38, set())])
def test_no_transform_overflows_a_weight(weight, sides, patch_sides):
    emx_cgen.compile(convolution(20, 20, 3, weight)[0], target=TARGET)
    assert patch_sides == sides
