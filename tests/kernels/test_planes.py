"""Convolutions along the rows of the caller's array, at the edges of what that kernel takes."""

import pytest
from support import assert_matches_onnxruntime, floats, parse_model

import emx_cgen


def convolution(features=5, width=35, attributes="pads = [1, 0, 1, 2]", before="Relu", after="Tanh"):
    text = f"g (float[N, 3, 3, {width}] x) => (y) {{ r = {before}(x) c = Conv<{attributes}>(r, w) y = {after}(c) }}"
    return parse_model(text, weights={"w": floats(features, 3, 3, 3)})


@pytest.mark.parametrize(
    ("changes", "is_taken"),
    [
        ({"width": 32}, True),
        ({"width": 31}, False),
        ({"features": 9}, True),
        ({"features": 9, "after": "Softmax"}, False),
        ({"width": 99, "attributes": "strides = [1, 2]"}, False),
        ({"before": "Softmax"}, False),
    ],
)
def test_what_it_takes(changes, is_taken):
    layers = emx_cgen.compile(convolution(**changes), target="x86-64-v3").report.layers
    assert any(layer.kernel == "vector planes" for layer in layers) == is_taken


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"sanitize": True},
        {"parallel": True},
        {"minimize": "ram", "input_dim": "N=2"},
        {"target": "x86-64", "cflags": "-DMODEL_X86_LEVEL=1"},
    ],
    ids=str,
)
def test_it_is_right_however_it_is_built(options):
    assert_matches_onnxruntime(convolution(13, 2051), {"x": floats(2, 3, 3, 2051)}, **options)
