"""Types and sizes that the official cases leave out."""

import numpy as np
import pytest
from nn_support import assert_like_onnxruntime, case, i64, results_of
from support import assert_close, assert_matches_onnxruntime, floats, parse_model

INTEGERS = np.int32([[2**31 - 1, 2**31 - 4, 5], [-7, 2, 1]])


def test_an_integer_mean_truncates_and_does_not_overflow():
    assert_close(results_of(case("ReduceMean", INTEGERS, i64(1), keepdims=0)), [np.int32([(2**32) // 3, -1])])


def test_an_integer_gemm_stays_exact_under_whole_factors():
    a, b, c = i64([2**53 + 1, 1]), i64([1], [2]), i64(1)
    assert_close(results_of(case("Gemm", a, b, c, alpha=2.0, beta=3.0)), [i64([2**54 + 9])])
    assert_close(results_of(case("Gemm", i64([3, 1]), b, c, alpha=0.5, beta=-1.0)), [i64([1])])


def test_a_concat_of_very_many_parts():
    assert_like_onnxruntime(case("Concat", *(floats(2, n % 4, seed=n) for n in range(1, 300)), axis=1), fed=40)


def test_an_output_shape_that_includes_batch_and_channels():
    x, w = floats(1, 2, 3, 3), floats(2, 1, 3, 3)
    long, short = (case("ConvTranspose", x, w, strides=[2, 2], output_shape=shape) for shape in ([1, 1, 6, 8], [6, 8]))
    assert_close(*results_of(long, short))


@pytest.mark.parametrize("target", ["generic", "native"])
def test_transposed_convolutions_with_few_outputs_and_overlapping_windows(target):
    text = """g (float[N, 64, 40] x, float[1, 3, H, 5] image) => (line, odd, cropped) {
        line = ConvTranspose<strides = [8], pads = [3, 4]>(x, u)
        odd = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]>(image, w)
        cropped = ConvTranspose<strides = [3, 3], pads = [4, 0, 1, 2]>(image, v) }"""
    model = parse_model(text, weights={"u": floats(64, 1, 16), "w": floats(3, 2, 3, 3), "v": floats(3, 1, 5, 4)})
    feeds = {"x": floats(2, 64, 40), "image": floats(1, 3, 4, 5)}
    assert_matches_onnxruntime(model, feeds, atol=1e-4, target=target, sanitize=True)
