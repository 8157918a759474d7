"""Where onnx and onnxruntime disagree, each setting follows its own side, and the default picks one for each case."""

import numpy as np
import pytest
from nn_support import assert_like_onnxruntime, assert_like_reference, case, f32, i64, model_of, ramp, results_of
from onnx.reference import ReferenceEvaluator
from support import assert_close, floats, parse_model, run_compiled, run_onnxruntime

import emx_cgen

CROP = {"coordinate_transformation_mode": "tf_crop_and_resize"}
FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
DISAGREEMENTS = {
    "overhang": case("AveragePool", ramp(1, 1, 5), kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1),
    "dilated pool": case("MaxPool", ramp(1, 1, 7), kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER"),
    "sparse conv": case("Conv", ramp(1, 1, 10), f32([[1]]), strides=[5], auto_pad="SAME_LOWER"),
    "sparse transposed": case("ConvTranspose", ramp(1, 1, 3), f32([[1]]), strides=[3], auto_pad="SAME_UPPER"),
    "scaled extent": case("Resize", ramp(1, 1, 1, 10), None, f32(1, 1, 1, 0.7)),
    "nearest": case("Resize", ramp(1, 1, 1, 9), None, f32(1, 1, 1, 0.6), **FLOOR),
    "same shape": case("Resize", ramp(1, 1, 1, 4), None, f32(1, 1, 1, 1.2), mode="linear"),
    "cropped": case("Resize", ramp(1, 1, 4, 2), f32(0, 0, 0.5, 0, 1, 1, 1, 1), None, i64(1, 1, 4, 3), **CROP),
    "integers": case("Resize", np.uint8([[[[0, 3, 6]]]]), None, f32(1, 1, 1, 2), mode="linear"),
    "border": case("GridSample", floats(1, 1, 3, 4), f32([[[1.1, 0.1]]]), mode="cubic", padding_mode="border"),
    "unbounded": case("Clip", f32(np.inf, -1), np.float32(0)),
    "scalar": case("NonZero", np.float32(1)),
    "backwards": case("Slice", ramp(5), i64(3), i64(2**63 - 1), i64(0), i64(-1)),
}


DECIDED_BY_THE_TEXT = {"dilated pool", "sparse conv", "sparse transposed", "cropped", "scalar", "backwards"}


def test_the_backend_follows_onnx():
    assert_like_reference(*DISAGREEMENTS.values())


def test_the_default_follows_the_text_or_else_onnxruntime():
    model, inputs = model_of(*DISAGREEMENTS.values())
    sides = zip(DISAGREEMENTS, ReferenceEvaluator(model).run(None, inputs), run_onnxruntime(model, inputs))
    want = [specified if name in DECIDED_BY_THE_TEXT else theirs for name, specified, theirs in sides]
    assert_close(run_compiled(model, inputs, semantics="auto"), want)
    assert emx_cgen.compile(model).files == emx_cgen.compile(model, semantics="auto").files


def test_the_option_follows_onnxruntime():
    assert_like_onnxruntime(*DISAGREEMENTS.values())


def test_each_case_is_a_real_disagreement():
    theirs = run_onnxruntime(*model_of(*DISAGREEMENTS.values()))
    for name, ours, other in zip(DISAGREEMENTS, results_of(*DISAGREEMENTS.values()), theirs):
        assert ours.shape != other.shape or not np.allclose(ours, other), name


@pytest.mark.parametrize("name", DISAGREEMENTS)
def test_a_warning_asks_for_a_choice_only_where_the_default_leaves_onnxruntime(name):
    model = model_of(DISAGREEMENTS[name])[0]
    warnings = emx_cgen.compile(model).report.warnings
    is_named = [DISAGREEMENTS[name][0] in warning and "--semantics" in warning for warning in warnings]
    assert is_named == [True] * (name in DECIDED_BY_THE_TEXT)
    assert not any(emx_cgen.compile(model, semantics=side).report.warnings for side in ("onnx", "onnxruntime"))


def test_nearest_positions_are_exact_where_sizes_are_given():
    pairs = [(old, new) for old in (14, 26, 30) for new in (22, 46, 58)]
    nodes = [case("Resize", ramp(1, 1, old), None, None, i64(1, 1, new), **FLOOR) for old, new in pairs]
    want = [f32([np.arange(new) * old // new]) for old, new in pairs]
    assert_close(results_of(*nodes, semantics="auto"), want, 0, 0)


SHORT_AXES = [
    {"kernel_shape": [3, 2], "strides": [2, 2]},
    {"kernel_shape": [7, 7], "strides": [7, 7]},
    {"kernel_shape": [2, 7], "strides": [1, 3], "pads": [0, 1, 0, 1]},
    {"kernel_shape": [5, 2], "strides": [3, 1], "pads": [1, 0, 0, 0]},
    {"kernel_shape": [3, 5], "strides": [2, 4], "auto_pad": "VALID"},
    {"kernel_shape": [4, 2], "strides": [2, 2]},  # too large by a whole stride, so the result is empty
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("opset", "dynamic", "target"), [(11, (), "native"), (21, (2, 3), "native"), (21, (), "generic")]
)
def test_a_window_larger_than_its_axis_pools_what_there_is(opset, dynamic, target):
    x = floats(1, 2, 2, 3)
    nodes = [case("MaxPool", x, outputs=2, **window) for window in SHORT_AXES]
    nodes += [case("MaxPool", x, kernel_shape=[2, 3], strides=[2, 3], dilations=[2, 2])]
    nodes += [case("LpPool", x, **window) for window in SHORT_AXES[:3]]
    nodes += [case("AveragePool", x, count_include_pad=n, **window) for window in SHORT_AXES for n in (0, 1)]
    model, inputs = model_of(*nodes, opset=opset, dynamic=dynamic)
    got = run_compiled(model, inputs, semantics="auto", target=target, sanitize=True)
    assert_close(got, run_onnxruntime(model, inputs))


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool"])
def test_pooling_nothing_is_refused(op_type):
    text = "g (float[1,1,{}] x) => (y) {{ t = MaxPool<kernel_shape = [3]>(x)  y = {}(t) }}"
    with pytest.raises(emx_cgen.CompileError, match="nothing to pool"):
        emx_cgen.compile(parse_model(text.format(2, op_type)))
    with pytest.raises(RuntimeError, match="nothing to pool"):
        run_compiled(parse_model(text.format("n", op_type)), [ramp(1, 1, 2)], semantics="auto")


def test_ordinary_nodes_get_no_warning():
    x = ramp(1, 2, 6, 6)
    model, _ = model_of(
        case("Conv", x, floats(2, 2, 1, 1), strides=[2, 2], auto_pad="SAME_UPPER"),
        case("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2], count_include_pad=1),
        case("Resize", x, None, f32(1, 1, 2, 0.5), **FLOOR),
        case("Resize", x, None, f32(1, 1, 2, 1.5), mode="linear"),
        dynamic=(0, 2, 3),
    )
    assert not [warning for warning in emx_cgen.compile(model).report.warnings if "--semantics" in warning]


def test_negative_one_hot_indices_before_opset_11():
    node = case("OneHot", i64(-1, 1), i64(3), f32(0, 1))
    assert_close(results_of(node, opset=9), [f32([0, 0, 0], [0, 1, 0])])
    assert_like_onnxruntime(node, opset=9)


def test_float16_softmax_rounds_each_step_or_once():
    x = floats(8, 6).astype(np.float16)
    for semantics, values in (("onnx", x), ("auto", x.astype(np.float64))):
        terms = np.exp(values - values.max(-1, keepdims=True))
        wanted = (terms / terms.sum(-1, keepdims=True)).astype(np.float16)
        assert_close(results_of(case("Softmax", x), semantics=semantics), [wanted], rtol=0, atol=0)


CODES, ONE, ZERO = np.arange(10, dtype=np.uint8).reshape(1, 1, 1, 10), np.float32(1), np.uint8(0)
UNIT = np.ones((1, 1, 1, 1), np.uint8)
SPARSE = {"strides": [1, 5], "auto_pad": "SAME_LOWER"}
MICROSOFT = {**SPARSE, "domain": "com.microsoft"}
SPARSE_WINDOWS = [
    case("ConvInteger", CODES, UNIT, **SPARSE),
    case("QLinearConv", CODES, ONE, ZERO, UNIT, ONE, ZERO, ONE, ZERO, **SPARSE),
    case("QLinearConv", CODES, ONE, ZERO, UNIT, ONE, ZERO, ONE, ZERO, **MICROSOFT),
    case("FusedConv", ramp(1, 1, 1, 10), f32([[[1]]]), activation="Relu", **MICROSOFT),
    case("QLinearAveragePool", CODES, ONE, ZERO, ONE, ZERO, kernel_shape=[1, 1], **MICROSOFT),
]


@pytest.mark.parametrize("node", SPARSE_WINDOWS, ids=[node[0] for node in SPARSE_WINDOWS])
def test_quantised_and_fused_windows_are_treated_as_plain_ones(node):
    assert any("--semantics" in warning for warning in emx_cgen.compile(model_of(node)[0]).report.warnings)
    assert results_of(node)[0].ravel().tolist() == [0, 5]
    assert_like_onnxruntime(node)
