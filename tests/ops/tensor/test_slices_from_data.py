"""Slices whose operands are themselves slices at positions from data, as PyTorch exports an EmbeddingBag."""

import numpy as np
import pytest
from support import assert_matches_onnxruntime, floats, parse_model

import emx_cgen

NUMBERS = {"zero": [0], "one": [1], "two": [2]}


@pytest.mark.parametrize("more", ["", ", zero", ", zero, one"])
def test_a_bag_between_two_offsets(more):
    model = parse_model(
        f"""g (float[9, 4] x, int64[4] offsets, int64[1] i) => (y) {{
            j = Add(i, one)  k = Add(two, i)  start = Slice(offsets, i, j)  end = Slice(offsets, j, k)
            y = Slice(x, start, end{more}) }}""",
        weights=NUMBERS,
    )
    assert "MODEL_Y_DIM1 4" in emx_cgen.compile(model).files["model.h"]
    for i in (0, 1, 2, -4):
        assert_matches_onnxruntime(model, {"x": floats(9, 4), "offsets": np.array([0, 3, 3, 9]), "i": np.array([i])})


def test_data_decides_how_many_axes_are_sliced():
    model = parse_model(
        """g (float[5, 4] x, int64[2] starts, int64[2] ends, int64[1] n) => (y) {
            a = Slice(starts, zero, n)  b = Slice(ends, zero, n)  y = Slice(x, a, b) }""",
        weights=NUMBERS,
    )
    feeds = {"x": floats(5, 4), "starts": np.array([1, -2]), "ends": np.array([3, 9])}
    for n in (1, 2):
        assert_matches_onnxruntime(model, feeds | {"n": np.array([n])})


def test_a_slice_of_a_known_width_takes_no_more_room():
    model = parse_model("g (float[99] x, int64[1] i) => (y) { j = Add(i, two)  y = Slice(x, i, j) }", weights=NUMBERS)
    assert "MODEL_Y_ELEMENTS 2\n" in emx_cgen.compile(model).files["model.h"]
    for i in (-200, -100, -3, -2, -1, 0, 98, 99):
        assert_matches_onnxruntime(model, {"x": floats(99), "i": np.array([i])})
