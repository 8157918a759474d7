"""Operators at the ends of their operands' ranges, and where an attribute or an axis is left to a default."""

from fractions import Fraction

import numpy as np
import pytest
from nn_support import assert_like_onnxruntime, case, f32, i64, model_of, ramp, results_of
from support import assert_close, floats, parse_model, run_compiled

import emx_cgen


@pytest.mark.parametrize("fed", [0, 1], ids=["folded", "run time"])
@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int32, np.uint32])
def test_an_integer_mean_is_exact_where_the_sum_would_wrap(dtype, fed):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = [[most] * 3, [least] * 3, [most, most, least], [least, 1, 0], [least // 2**30, 0, 0], [0, 1, 1]]
    x = np.concatenate([np.array(edges, dtype), np.random.default_rng(0).integers(least, most, (200, 3), dtype)])
    (got,) = results_of(case("ReduceMean", x, i64(1), keepdims=0), fed=fed, sanitize=True)
    assert got.tolist() == [int(Fraction(sum(row), 3)) for row in x.tolist()]


def test_other_integer_reductions_whose_result_fits_do_not_wrap_on_the_way():
    operands = [np.full(3, 2**62, np.int64), np.full(3, 2**30, np.int32)]
    names = ("ReduceMean", "ReduceLogSum", "ReduceL2")
    assert_like_onnxruntime(*(case(name, x) for name in names for x in operands), opset=18)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample_far_outside_gives_what_the_padding_does(mode, align_corners):
    def sampled(padding, columns):
        grid = np.stack([columns, np.full_like(columns, 0.3)], -1)[None, None]
        return case(
            "GridSample", ramp(1, 1, 4, 9) + 1, grid, mode=mode, padding_mode=padding, align_corners=align_corners
        )

    far, near = f32(1e38, -3e38, 1e9, -1e20, 4001.5, -18.25), f32(3, -3, 3, -3, 3, -3)
    pairs = [("zeros", near), ("border", near), ("reflection", f32(0, 0, 0, 0, 1.5, -2.25))]
    got = results_of(*(sampled(padding, x) for padding, same in pairs for x in (far, same)), fed=2, sanitize=True)
    assert_close(got[::2], got[1::2])


def test_other_samplers_read_nothing_at_huge_positions():
    x = ramp(1, 1, 3, 3) + 1
    offsets = np.resize(f32(3e38, -3e38, np.inf, 1e10, -np.inf), (1, 2, 3, 3))
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 0.0}
    got = results_of(
        case("DeformConv", x, f32([[[1]]]), offsets),
        case("RoiAlign", x, f32([1e38, 1e38, 3e38, 3e38]), i64(0), sampling_ratio=2, spatial_scale=4.0),
        case("MaxRoiPool", x, f32([0, 1e38, 1e38, 3e38, 3e38]), pooled_shape=[2, 2]),
        *(
            case("Resize", x, f32(0, 0, 1e38, 1e38, 1, 1, 3e38, 3e38), None, i64(1, 1, 2, 2), mode=mode, **crop)
            for mode in ("nearest", "linear", "cubic")
        ),
        fed=3,
        sanitize=True,
    )
    assert_close(got, [np.zeros_like(y) for y in got], rtol=0, atol=0)


@pytest.mark.parametrize("last", ["1", "covered"])
@pytest.mark.parametrize("dtype", ["float", "bool"])
def test_a_mask_of_length_one_broadcasts_at_opset_23_and_is_padded_later(dtype, last):
    text = f"g (float[1,2,3,4] q, float[1,2,5,4] k, {dtype}[3,{last}] mask) => (y) {{ y = Attention(q, k, k, mask) }}"
    q, k, mask = floats(1, 2, 3, 4), floats(1, 2, 5, 4), np.ones((3, 1), "f" if dtype == "float" else bool)
    weights = np.exp(q @ k.swapaxes(2, 3) / 2)
    assert_close(run_compiled(parse_model(text, 23), [q, k, mask]), [weights / weights.sum(3, keepdims=True) @ k])
    assert_close(run_compiled(parse_model(text, 24), [q, k, mask]), [k[:, :, [0, 0, 0]]])


def recurrence(activation, **attributes):
    x = f32(-2, -0.5, 0, 0.5, 1, 1.5).reshape(1, 6, 1)
    return case("RNN", x, f32([[1]]), f32([[0]]), activations=[activation], hidden_size=1, **attributes)


def test_each_recurrent_activation_has_onnxruntime_s_defaults_under_its_semantics():
    names = ("Affine", "ScaledTanh", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Elu")
    cases = [recurrence(name, **given) for name in names for given in ({}, {"activation_alpha": [0.5]})]
    assert_like_onnxruntime(*cases)


@pytest.mark.parametrize("name", ["Affine", "ScaledTanh", "ThresholdedRelu"])
def test_a_disputed_default_of_an_activation_is_one_and_gets_a_warning(name):
    stated = recurrence(name, activation_alpha=[1.0], activation_beta=[float(name != "Affine")])
    assert_close(*results_of(recurrence(name), stated), rtol=0, atol=0)
    for node, warns in ((recurrence(name), True), (stated, False)):
        assert any("--semantics" in line for line in emx_cgen.compile(model_of(node)[0]).report.warnings) == warns
