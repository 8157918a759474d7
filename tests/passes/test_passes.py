"""What the passes achieve, and that the results stay right."""

import numpy as np
import pytest
from support import assert_matches_onnxruntime, floats, parse_model, run_compiled

import emx_cgen


def layers_of(model, **options):
    """The ONNX operators of each step that does work."""
    steps = emx_cgen.compile(model, **options).program.plan.steps
    return [[origin.op_type for origin in step.origins] for step in steps if not getattr(step, "is_staging", False)]


def workspace_of(model, **options):
    return emx_cgen.compile(model, **options).program.plan.peak


def test_an_elementwise_diamond_is_one_loop_with_no_workspace():
    model = parse_model("g (float[4,50] x) => (y) { a = Neg(x) b = Sigmoid(a) c = Mul(a, b) y = Transpose(c) }")
    assert layers_of(model) == [["Neg", "Sigmoid", "Mul", "Transpose"]]
    assert workspace_of(model) == 0
    assert len(layers_of(model, optimize=False)) == 5
    assert_matches_onnxruntime(model, {"x": floats(4, 50)})


@pytest.mark.parametrize(
    ("reader", "layers"),
    [
        ("y = ReduceSum(s, last)", 1),
        ("y = ReduceMean(s)", 1),
        ("y = Transpose(s)", 1),
        ("y = ReduceMean(s, first)", 2),  # as in pooling over tokens
        ("r = Reshape(s, other) y = Exp(r)", 2),
        ("y = GatherElements<axis=0>(s, places)", 2),
        ("p = Pad(s, pads) y = ReduceSum(p, last)", 2),
        ("t = Softmax<axis=0>(x) y = Add(s, t)", 2),
    ],
)
@pytest.mark.parametrize("rows", ["Softmax(x)", "LayerNormalization(x, w)"])
def test_a_row_is_never_reduced_again_for_each_of_its_elements(rows, reader, layers):
    weights = {"w": floats(40), "first": [0], "last": [1], "other": [48, 25], "pads": [1, 2, 3, 4]}
    weights["places"] = np.arange(1200).reshape(30, 40) % 29
    model = parse_model(f"g (float[30,40] x) => (y) {{ s = {rows} {reader} }}", weights=weights)
    assert len(layers_of(model)) == layers
    assert_matches_onnxruntime(model, {"x": floats(30, 40)})


def test_costly_work_is_not_repeated_through_upsampling_and_padding():
    model = parse_model(
        "g (float[1,1,5,5] x) => (y) { e = Exp(x) r = Resize(e, , , size) y = Pad(r, pads) }",
        weights={"size": [1, 1, 20, 20], "pads": [0, 0, 1, 1] * 2},
    )
    assert layers_of(model) == [["Exp"], ["Resize", "Pad"]]


def test_costly_work_is_not_repeated_through_a_broadcast():
    model = parse_model("g (float[50] x, float[40,50] z) => (y) { e = Exp(x) y = Add(e, z) }")
    assert layers_of(model) == [["Exp"], ["Add"]]


def test_batch_norm_bias_residual_and_relu_join_the_convolution():
    weights = {"w": floats(8, 8, 3, 3), "b": floats(8), "s": floats(8, seed=1), "m": floats(8, seed=2)}
    model = parse_model(
        """g (float[1,8,6,6] x) => (y) {
            c = Conv<pads=[1,1,1,1]>(x, w, b) n = BatchNormalization(c, s, b, m, v) r = Add(n, x) a = Relu(r)
            y = Transpose<perm=[0,2,3,1]>(a) }""",
        weights={**weights, "v": np.abs(floats(8, seed=3)) + 0.5},
    )
    assert layers_of(model) == [["Conv", "BatchNormalization", "Add", "Relu", "Transpose"]]
    assert emx_cgen.compile(model).report.weight_bytes == weights["w"].nbytes + 8 * 4
    assert_matches_onnxruntime(model, {"x": floats(1, 8, 6, 6)}, atol=1e-4)


def test_channels_last_transposes_cancel_and_concat_copies_nothing():
    model = parse_model(
        """g (float[1,6,6,8] x) => (y) {
            t = Transpose<perm=[0,3,1,2]>(x) a = Conv(t, w) b = Conv(t, v) c = Concat<axis=1>(a, b)
            d = Conv(c, u) y = Transpose<perm=[0,2,3,1]>(d) }""",
        weights={"w": floats(8, 8, 1, 1), "v": floats(4, 8, 1, 1), "u": floats(8, 12, 1, 1)},
    )
    assert len(emx_cgen.compile(model).program.plan.steps) == 3
    assert workspace_of(model) == 6 * 6 * 12 * 4
    assert_matches_onnxruntime(model, {"x": floats(1, 6, 6, 8)}, atol=1e-4)


@pytest.mark.parametrize("target", ["generic", "native"])
def test_a_tensor_embedded_in_one_result_stays_right_for_its_other_readers(target):
    model = parse_model(
        """g (float[1,8,6,6] x) => (y, z, q) {
            a = Conv(x, w) b = Conv<pads=[1,1,1,1]>(a, k) c = Concat<axis=1>(a, b, a) y = Conv(c, u)
            z = Concat<axis=3>(b, a) e = Exp(c) q = Mul(e, e) }""",
        weights={"w": floats(8, 8, 1, 1) / 4, "k": floats(8, 8, 3, 3) / 9, "u": floats(8, 24, 1, 1)},
    )
    assert_matches_onnxruntime(model, {"x": floats(1, 8, 6, 6)}, atol=1e-4, target=target, sanitize=True)


def test_a_map_overwrites_only_an_operand_that_is_dead():
    text = "g (float[16,32] x) => (y) { a = MatMul(x, w) m = ReduceMax(a) b = Div(a, m) c = MatMul(b, w) y = %s }"
    weights = {"w": floats(32, 32)}
    dead, live = (parse_model(text % last, weights=weights) for last in ("Relu(c)", "Add(c, a)"))
    assert workspace_of(dead) < 1.1 * 16 * 32 * 4 < workspace_of(live)
    for model in (dead, live):
        assert_matches_onnxruntime(model, {"x": floats(16, 32)}, atol=1e-4)


def test_shape_arithmetic_leaves_no_code():
    model = parse_model(
        """g (float[n,m,8] x) => (y) {
            s = Shape(x) a = Gather(s, zero) b = Gather(s, one) c = Mul(a, b) t = Concat<axis=0>(c, rest)
            r = Reshape(x, t) y = Relu(r) }""",
        weights={"zero": [0], "one": [1], "rest": [2, 4]},
    )
    assert [layer for layer in layers_of(model) if "Relu" in layer] == [["Reshape", "Relu"]]
    assert workspace_of(model) == 0
    assert_matches_onnxruntime(model, {"x": floats(3, 5, 8)})


def test_a_large_expansion_is_computed_and_not_stored():
    model = parse_model(
        "g (float[500,400] x) => (y) { e = Expand(row, shape) y = Add(x, e) }",
        weights={"row": floats(400), "shape": [500, 400]},
    )
    assert emx_cgen.compile(model).report.weight_bytes == 400 * 4


QUANTIZED = """g (int8[4,64] q) => (y) {
    x = DequantizeLinear(q, scale, zero) w = DequantizeLinear<axis=%d>(k, scales) y = MatMul(x, w) }"""


@pytest.mark.parametrize(("axis", "is_decoded"), [(1, False), (0, True)])
def test_weights_stay_int8_and_are_decoded_if_their_scale_varies_along_the_sum(axis, is_decoded):
    random = np.random.default_rng(0)
    weights = {"scale": np.float32(0.1), "zero": np.int8(5), "scales": np.abs(floats(64)) / 50}
    model = parse_model(QUANTIZED % axis, weights={**weights, "k": random.integers(-128, 128, (64, 64), np.int8)})
    report = emx_cgen.compile(model).report
    assert report.weight_bytes < 2 * 64 * 64
    assert any("decoding" in layer.kernel for layer in report.layers) == is_decoded
    assert_matches_onnxruntime(model, {"q": random.integers(-128, 128, (4, 64), np.int8)}, atol=1e-3)


def test_equal_layers_share_one_function():
    model = parse_model(
        "g (float[8,32] x) => (y) { a = MatMul(x, w) b = MatMul(a, v) y = MatMul(b, w) }",
        weights={"w": floats(32, 32), "v": floats(32, 32, seed=1)},
    )
    assert emx_cgen.compile(model).files["model.c"].count("EMX_LAYER void") == 1


@pytest.mark.parametrize(("strategy", "want"), [("simple", 0), ("fp64", 300)])
def test_float32_accumulation_strategy(strategy, want):
    x = np.float32([[2**24, *[1] * 300, -(2**24)]])
    model = parse_model(
        "g (float[1,302] x) => (y, z) { y = MatMul(x, w) z = ReduceSum(x) }", weights={"w": np.ones((302, 4), "f")}
    )
    y, z = run_compiled(model, [x], target="generic", fp32_accumulation_strategy=strategy)
    assert (y == want).all() and z == want


@pytest.mark.parametrize(("strategy", "want"), [("simple", 2048), ("fp32", 3000)])
def test_float16_accumulation_strategy(strategy, want):
    model = parse_model(
        "g (float16[1,3000] x) => (y, z) { y = MatMul(x, w) z = ReduceSum(x) }", weights={"w": np.ones((3000, 4), "e")}
    )
    y, z = run_compiled(model, [np.ones((1, 3000), "e")], fp16_accumulation_strategy=strategy)
    assert (y == want).all() and z == want


def test_an_extent_stays_symbolic_however_long_it_grows():
    steps = "".join(
        f"p{n} = Slice(x{n}, one, last) c{n} = Concat<axis=0>(p{n}, x{n}) "
        f"s{n} = Shape(c{n}) x{n + 1} = Reshape(c{n}, s{n}) "
        for n in range(4)
    )
    model = parse_model(f"g (float[n] x0) => (x4) {{ {steps} }}", weights={"one": [1], "last": [-1]})
    assert not emx_cgen.compile(model).program.signature.extent_names
    assert_matches_onnxruntime(model, {"x0": floats(5)})


@pytest.mark.parametrize(("threshold", "is_on_stack"), [(4096, True), (64, False)])
def test_a_kernel_s_scratch_heeds_the_large_temp_threshold(threshold, is_on_stack):
    model = parse_model("g (float[12,32] x) => (y) { p = MatMul(x, w) y = Tanh(p) }", weights={"w": floats(32, 32)})
    assert (workspace_of(model, large_temp_threshold=threshold) == 0) == is_on_stack
    assert_matches_onnxruntime(model, {"x": floats(12, 32)}, large_temp_threshold=threshold)


@pytest.mark.parametrize("stride", [128, 20_000])
def test_convolutions_after_a_long_stride_are_not_nested_in_each_other(stride):
    model = parse_model(
        f"""g (float[n,1,length] x) => (y) {{
            a = Conv<strides=[{stride}]>(x, w) b = Conv<pads=[1,1]>(a, v)
            c = Conv(b, u) y = Conv<pads=[1,1]>(c, t) }}""",
        weights={"w": floats(8, 1, stride), "v": floats(1, 8, 3), "u": floats(1, 1, 1), "t": floats(8, 1, 3)},
    )
    layers = [layer.count("Conv") for layer in layers_of(model) if "Conv" in layer]
    assert len(layers) >= 3 and layers[0] == 1


def test_a_quantised_average_breaks_ties_as_the_graph_is_written():
    model = parse_model(
        """g (int8[1,8,8,640] q) => (y) {
            t = Transpose<perm=[0,3,1,2]>(q) x = DequantizeLinear(t, scale, zero)
            a = AveragePool<kernel_shape=[8,8]>(x) y = QuantizeLinear(a, scale, zero) }""",
        weights={"scale": np.float32(0.1271), "zero": np.int8(-128)},
    )
    q = np.random.default_rng(0).integers(-120, 60, (1, 8, 8, 640))
    q[:, 0, 0] += (32 - q.sum((1, 2))) % 64  # every mean lies half way between two codes
    real = (q + 128).astype(np.float32).reshape(64, 640) * np.float32(0.1271)
    want = np.rint(real.cumsum(0)[-1] / 64 / np.float32(0.1271)) - 128
    (y,) = run_compiled(model, [q.astype(np.int8)])
    np.testing.assert_array_equal(y.ravel(), want)


def test_a_tensor_that_is_cropped_while_it_is_padded_keeps_its_own_memory():
    model = parse_model(
        "g (float[8,32] x) => (y, z) { a = MatMul(x, w) y = Pad(a, pads) z = Softmax(a) }",
        weights={"w": floats(32, 32), "pads": [1, -3, 0, 1]},
    )
    assert_matches_onnxruntime(model, {"x": floats(8, 32)}, atol=1e-4, sanitize=True)


@pytest.mark.parametrize("target", ["generic", "native"])
def test_a_tensor_that_a_kernel_reads_flat_is_not_spread_out_inside_another(target):
    model = parse_model(
        """g (float[1,16,6,6] x) => (y, z) {
            a = Conv(x, w) y = Conv<pads=[1,1,1,1]>(a, k) c = Concat<axis=1>(a, y) z = Conv(c, u) }""",
        weights={"w": floats(16, 16, 1, 1) / 4, "k": floats(16, 16, 3, 3) / 9, "u": floats(16, 32, 1, 1)},
    )
    assert_matches_onnxruntime(model, {"x": floats(1, 16, 6, 6)}, atol=1e-4, target=target)


def test_costly_work_with_two_readers_is_done_once():
    model = parse_model("g (float[50] x) => (y, z) { e = Erf(x) y = Neg(e) z = Abs(e) }")
    assert sum(layer.count("Erf") for layer in layers_of(model)) == 1


def test_a_product_stays_float_where_its_sum_is_past_int32():
    depth = 140_000
    weights = {"w": np.full((depth, 3), -128, np.int8), "scale": np.float32(0.5)}
    body = "a = DequantizeLinear(x, scale) b = DequantizeLinear(w, scale) y = MatMul(a, b)"
    model = parse_model(f"g (int8[2,{depth}] x) => (y) {{ {body} }}", weights=weights)
    assert_matches_onnxruntime(model, {"x": np.full((2, depth), -128, np.int8)})
