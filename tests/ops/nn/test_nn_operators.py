"""The versions, attributes, types and values that no official case has."""

import itertools

import numpy as np
import pytest
from nn_support import assert_like_onnxruntime, assert_like_reference, case, f32, i64, model_of, ramp, results_of
from support import assert_close, floats, parse_model, run_compiled

import emx_cgen

FIXED_AND_DYNAMIC = pytest.mark.parametrize("dynamic", [(), (0, 2, 3)], ids=["fixed", "dynamic"])


@FIXED_AND_DYNAMIC
def test_pooling_and_normalisation(dynamic):
    x, window = floats(2, 6, 7, 5), {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1], "ceil_mode": 1}
    assert_like_onnxruntime(
        case("MaxPool", x, outputs=2, storage_order=1, dilations=[2, 1], **window),
        case("MaxPool", (x * 40).astype(np.int8), **window),
        case("AveragePool", x, dilations=[2, 2], count_include_pad=1, **window),
        case("LpPool", x, p=3, **window),
        case("GlobalLpPool", x, p=1),
        case("LRN", x, size=3, alpha=1.0, beta=0.6),
        case("GroupNormalization", x, floats(6), floats(6, seed=1), num_groups=2),
        case("MeanVarianceNormalization", x, axes=[0, 3]),
        case("LpNormalization", np.maximum(x, 0), axis=0, p=1),
        dynamic=dynamic,
    )


def test_a_large_mean_does_not_cancel_the_variance():
    x = floats(2, 1, 64) + np.float32(1000)
    wide = x.astype(np.float64)
    wanted = ((wide - wide.mean(-1, keepdims=True)) / wide.std(-1, keepdims=True)).astype(np.float32)
    nodes = case("LayerNormalization", x, f32(1)), case("InstanceNormalization", x, f32(1), f32(0))
    assert_close(results_of(*nodes), [wanted] * 2, atol=1e-3)


def test_old_versions():
    x = floats(2, 2, 3, 4)
    statistics = [np.abs(floats(2, 3, 4, seed=seed)) for seed in range(4)]
    assert_like_onnxruntime(
        case("BatchNormalization", x, *statistics, spatial=0),
        case("Upsample", x, scales=[1.0, 1.0, 2.5, 2.0], mode="linear"),
        case("TopK", x, outputs=2, k=2, axis=2),
        opset=7,
    )
    assert_like_onnxruntime(case("Resize", ramp(1, 1, 3, 9), f32(1, 1, 1.7, 0.7)), opset=10)
    assert_like_onnxruntime(case("GroupNormalization", floats(1, 4, 2), f32(1, 2), f32(3, 4), num_groups=2), opset=18)
    doubled = results_of(case("Upsample", x, height_scale=2.0, width_scale=1.0), opset=1)
    assert_close(doubled, [x.repeat(2, axis=2)])


@FIXED_AND_DYNAMIC
def test_transposed_convolutions(dynamic):
    x, w = floats(2, 4, 3, 5), floats(4, 3, 4, 3)
    assert_like_onnxruntime(
        case("ConvTranspose", x, w, floats(3), strides=[2, 2], pads=[1, 1, 1, 0], output_padding=[1, 1]),
        case("ConvTranspose", x, w, group=2, strides=[1, 2], dilations=[2, 2], pads=[7, 0, 0, 3]),
        case("ConvTranspose", x, w, group=4, strides=[4, 3], auto_pad="SAME_LOWER"),
        case("ConvTranspose", x, w, strides=[2, 1], output_shape=[7, 6]),
        dynamic=dynamic,
    )


def test_a_transposed_convolution_multiplies_no_inserted_zeros():
    model, _ = model_of(case("ConvTranspose", floats(1, 4, 5, 5), floats(4, 6, 3, 3), strides=[2, 2]))
    assert emx_cgen.compile(model).report.macs == 25 * 4 * 6 * 9


@FIXED_AND_DYNAMIC
def test_resize(dynamic):
    x = floats(2, 3, 7, 5)
    assert_like_reference(
        case("Resize", x, None, f32(1, 1, 0.4, 1.7), mode="cubic", antialias=1, exclude_outside=1),
        case("Resize", x, None, None, i64(3, 9), axes=[2, 3], mode="linear", antialias=1),
        case("Resize", x, None, f32(2, 1.5, 1, 0.5), mode="linear"),
        case("Resize", (x * 9).astype(np.int32), None, f32(1, 1, 3, 2)),
        dynamic=dynamic,
    )


def test_run_time_scales_keep_images_apart():
    x = np.stack([ramp(1, 2, 2), np.full((1, 2, 2), np.nan, np.float32)])
    assert_like_onnxruntime(case("Resize", x, None, f32(1, 1, 2, 1.5), mode="linear"), fed=3)


@pytest.mark.slow
@FIXED_AND_DYNAMIC
def test_sampling(dynamic):
    x, boxes = floats(2, 2, 6, 7), f32([-3, -2, 4, 9], [2, 2, 2, 2], [1, 1, 5, 4])
    modes = itertools.product(("nearest", "linear", "cubic"), (("zeros", 0), ("border", 1), ("reflection", 0)))
    assert_like_onnxruntime(
        *(
            case("GridSample", x, floats(2, 3, 2, 2) * 2, mode=m, padding_mode=p, align_corners=a)
            for m, (p, a) in modes
        ),
        case("RoiAlign", x, boxes, i64(1, 0, 1), output_height=2, output_width=3),
        case("RoiAlign", x, boxes, i64(1, 0, 1), mode="max", sampling_ratio=2, spatial_scale=0.7),
        case("MaxRoiPool", x, np.hstack([f32([1], [0], [1]), boxes * 3]), pooled_shape=[2, 3], spatial_scale=0.8),
        dynamic=dynamic,
    )


def test_wild_grids_stay_inside_the_image():
    grid = f32(np.nan, np.inf, -np.inf, 1e30, -1e30, 0).reshape(1, 1, 3, 2)
    nodes = [
        case("GridSample", np.ones((1, 1, 3, 4), np.float32), grid, mode="nearest", padding_mode=p)
        for p in ("border", "reflection")
    ]
    assert_close(results_of(*nodes, fed=2, sanitize=True), [np.ones((1, 1, 1, 3), np.float32)] * 2)


def test_deformable_convolution_and_col2im():
    geometry = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    operands = floats(2, 4, 5, 4), floats(6, 2, 2, 2), floats(2, 16, 3, 3), floats(6), floats(2, 8, 3, 3)
    assert_like_reference(
        case("DeformConv", *operands, group=2, offset_group=2, **geometry),
        case("Col2Im", floats(2, 12, 9), i64(5, 4), i64(2, 2), **geometry),
        dynamic=(0,),
    )


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [(), (0, 1)], ids=["fixed", "dynamic"])
def test_recurrent_operators(dynamic):
    def operands(gates, ways):
        weights = floats(ways, gates * 5, 4), floats(ways, gates * 5, 5) / 2, floats(ways, gates * 10)
        return floats(6, 3, 4), *weights, np.int32([6, 0, 2]), floats(ways, 3, 5)

    custom = {"activations": ["HardSigmoid", "LeakyRelu"], "activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}
    assert_like_onnxruntime(
        case(
            "LSTM",
            *operands(4, 2),
            floats(2, 3, 5, seed=1),
            floats(2, 15),
            outputs=3,
            hidden_size=5,
            direction="bidirectional",
            clip=1.0,
        ),
        case("LSTM", *operands(4, 1), hidden_size=5, input_forget=1),
        case("GRU", *operands(3, 1), outputs=2, hidden_size=5, direction="reverse", **custom),
        case("GRU", *operands(3, 1), outputs=2, hidden_size=5, linear_before_reset=1),
        case("RNN", *operands(1, 2), outputs=2, hidden_size=5, direction="bidirectional"),
        dynamic=dynamic,
    )


def test_batch_first_layout_moves_the_states_too():
    x, weights, h = floats(4, 3, 2), (floats(2, 15, 2), floats(2, 15, 5), None, None), floats(2, 3, 5)
    y, last, y_by_batch, last_by_batch = results_of(
        case("GRU", x, *weights, h, outputs=2, direction="bidirectional"),
        case("GRU", x.swapaxes(0, 1), *weights, h.swapaxes(0, 1), outputs=2, direction="bidirectional", layout=1),
    )
    assert_close([y_by_batch, last_by_batch], [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)])


@pytest.mark.slow
def test_microsoft_attention():
    def attention(*rest, **attributes):
        operands = floats(2, 3, 6), floats(6, 24) / 2, floats(24), *rest
        return case("Attention", *operands, num_heads=2, domain="com.microsoft", **attributes)

    assert_like_onnxruntime(
        attention(qkv_hidden_sizes=[6, 6, 12], scale=0.25),
        attention(np.int32([2, 3])),
        attention(np.int32([2, 3, 0, 1]), mask_filter_value=-2.0),
        attention(np.int32(floats(2, 3, 3) > 0) | np.eye(3, dtype=np.int32), None, floats(1, 2, 3, 3)),
        attention(np.int32([[1, 0, 1, 1, 1], [1, 1, 1, 1, 0]]), floats(2, 2, 2, 2, 4), outputs=2, unidirectional=1),
        dynamic=(0, 1),
    )


def test_attention_with_a_dynamic_length():
    operands = floats(2, 3, 16), floats(2, 3, 8), floats(2, 3, 6), None, floats(2, 2, 2, 4), floats(2, 2, 2, 3)
    assert_like_reference(
        case("Attention", *operands, outputs=3, q_num_heads=4, kv_num_heads=2, is_causal=1, softcap=2.0),
        case(
            "RotaryEmbedding",
            floats(2, 3, 16),
            floats(5, 3),
            floats(5, 3, seed=1),
            i64([0, 4, 2], [1, 1, 3]),
            num_heads=2,
            rotary_embedding_dim=6,
        ),
        opset=24,
        dynamic=(0, 1),
    )


def test_einsum():
    problems = {
        "ij,jk,kl->li": [(2, 3), (3, 4), (4, 5)],
        "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
        "iij,kj->i": [(3, 3, 2), (4, 2)],
        "aB,c": [(2, 3), (4,)],
        "b i, b i ->": [(2, 3), (1, 3)],
        ",i->i": [(), (3,)],
    }
    operands = {equation: [np.asarray(floats(*shape)) for shape in shapes] for equation, shapes in problems.items()}
    nodes = [case("Einsum", *arrays, equation=equation) for equation, arrays in operands.items()]
    wanted = [np.asarray(np.einsum(equation, *arrays)) for equation, arrays in operands.items()]
    assert_close(results_of(*nodes, dynamic=(0,)), wanted)


def test_determinants_pivot():
    x = np.stack([floats(5, 5), np.eye(5, dtype=np.float32)[[1, 0, 2, 3, 4]], np.zeros((5, 5), np.float32)])
    assert_close(results_of(case("Det", x), dynamic=(0, 1, 2)), [np.linalg.det(x)])


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [(), (0, 1)], ids=["fixed", "dynamic"])
def test_sorting_and_selecting(dynamic):
    x = np.rint(floats(40, 3))
    corners = np.abs(floats(2, 60, 4))
    assert_like_onnxruntime(
        case("TopK", x, i64(17), outputs=2, axis=0),
        case("TopK", x.astype(np.int64), i64(3), outputs=2, largest=0),
        case("Unique", x, outputs=4, axis=0, sorted=0),
        case("Unique", x, outputs=4),
        case("Unique", np.array(["b", "", "ab", "b"], object), outputs=4),
        case("NonMaxSuppression", corners, np.rint(floats(2, 3, 60) * 4), i64(9), f32(0.2), f32(0)),
        case("NonMaxSuppression", corners, floats(2, 1, 60), i64(2**62), f32(0.4), center_point_box=1),
        case("NonZero", x),
        case("NonZero", x * 0),
        case("Compress", x, floats(100) > 0),
        case("CumSum", x[:5, 0].astype(np.int64), np.int64(0), exclusive=1, reverse=1),
        dynamic=dynamic,
    )


def test_sorting_takes_large_inputs():
    x = np.random.default_rng(0).integers(0, 50_000, 300_000)
    assert_close(
        results_of(case("Unique", x), case("TopK", x, i64(x.size), outputs=2))[:2], [np.unique(x), np.sort(x)[::-1]]
    )


def test_an_integer_mean_rounds_down_and_never_overflows():
    top = 2**63 - 1
    node = case("ScatterElements", i64(top, -3, 5), i64(0, 0, 1), i64(top, top - 3, 0), reduction="mean")
    assert_close(results_of(node, opset=29, fed=3, sanitize=True), [i64(top - 1, -2, 5)], rtol=0, atol=0)


def test_empty_tensors():
    x = np.zeros((0, 3), np.float32)
    nodes = [
        case("Unique", x),
        case("NonZero", x),
        case("CumSum", x, np.int64(0)),
        case("TopK", x, i64(0), outputs=2, axis=0),
        case("RNN", x[:, None], floats(1, 2, 3), floats(1, 2, 2), outputs=2),
        case("ConvTranspose", x[:, None], floats(1, 2, 2), strides=[2]),
    ]
    for dynamic in ((), (0,)):
        shapes = [y.shape for y in results_of(*nodes, dynamic=dynamic, sanitize=True)]
        assert shapes == [(0,), (2, 0), (0, 3), (0, 3), (0, 3), (0, 1, 1, 2), (1, 1, 2), (0, 2, 6)]


@pytest.mark.parametrize("optimize", [True, False])
def test_small_log_probabilities_survive(optimize):
    model = parse_model(
        """g (float[N, 3] x) => (y, z, w) {
            y = LogSoftmax(x)
            peak = ReduceMax<axes = [1]>(x)
            shifted = Sub(x, peak)
            terms = Exp(shifted)
            flat = ReduceSum<keepdims = 0>(terms, one)
            total = Unsqueeze(flat, one)
            logarithm = Log(total)
            z = Sub(shifted, logarithm)
            tiny = Exp(x)
            small = ReduceSum(tiny, one)
            w = Log(small)
        }""",
        opset=13,
        weights={"one": i64(1)},
    )
    x = f32([0, -18, -30], [5, 5, -np.inf], [-40, -60, -50])
    normaliser = np.logaddexp.reduce(x.astype(np.float64), axis=1, keepdims=True)
    wanted = [(x - normaliser).astype(np.float32)] * 2 + [normaliser.astype(np.float32)]
    kept = 3 if optimize else 1  # the nodes that spell it out are rewritten only as an optimisation
    assert_close(run_compiled(model, {"x": x}, optimize=optimize)[:kept], wanted[:kept], rtol=1e-5, atol=0)
