"""What real exports do and no official case does. Every expected value is worked out here, from the specification."""

import numpy as np
import onnx
from onnx import helper
from support import assert_close, floats, make_model, parse_model, run_compiled

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


def f32(*values):
    return np.array(values, np.float32)


def check(body, inputs, want, weights=None, opset=21, functions="", edit=None):
    """Runs `body` with its shapes fixed, and again with the first axis of every input dynamic."""
    graph = parse_model(f"g () => ({', '.join(want)}) {{ {body} }} {functions}")
    expected = [np.asarray(v, np.float32 if np.asarray(v).dtype == np.float64 else None) for v in want.values()]
    for dims in (None, {name: [f"n{x.shape[0]}", *x.shape[1:]] for name, x in inputs.items() if x.ndim}):
        model = make_model(graph.graph.node, inputs, want, weights, opset, dims)
        model.functions.extend(graph.functions)
        if edit:
            edit(model)
        assert_close(run_compiled(model, inputs), expected)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def convolve(x, w, pads, strides=(1, 1), dilations=(1, 1)):
    x = np.pad(x, [(0, 0), (0, 0), (pads[0], pads[2]), (pads[1], pads[3])])
    span = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations)]
    windows = np.lib.stride_tricks.sliding_window_view(x, span, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    return np.einsum("nchwij,mcij->nmhw", windows, w)


def lstm(steps, w, r, h):
    """The hidden state after each step, and the last cell state."""
    c, states = np.zeros_like(h), []
    for x in steps:
        i, o, f, g = np.split(x @ w.T + h @ r.T, 4, axis=-1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        states.append(h := sigmoid(o) * np.tanh(c))
    return states, c


def test_softmax_of_opset_11_flattens_from_its_axis():
    x = floats(2, 3, 4)
    want = {"y": softmax(x.reshape(2, 12)).reshape(x.shape), "z": np.log(softmax(x.ravel())).reshape(x.shape)}
    check("y = Softmax(x) z = LogSoftmax<axis = 0>(x)", {"x": x}, want, opset=11)


def test_squeeze_of_opset_11_takes_axes_as_an_attribute():
    x = floats(2, 1, 3, 1)
    want = {"y": x.reshape(2, 3, 1), "z": x.reshape(1, 2, 3, 1, 1)}
    check("y = Squeeze<axes = [1]>(x) z = Unsqueeze<axes = [0, -1]>(y)", {"x": x}, want, opset=11)


def test_conv_grouped_dilated_with_uneven_pads():
    x, w, b = floats(2, 4, 7, 8), floats(6, 2, 3, 2), floats(6)
    groups = [convolve(*pair, (2, 0, 1, 3), (2, 1), (1, 3)) for pair in zip(np.split(x, 2, 1), np.split(w, 2))]
    body = "y = Conv<group = 2, strides = [2, 1], dilations = [1, 3], pads = [2, 0, 1, 3]>(x, w, b)"
    check(body, {"x": x}, {"y": np.concatenate(groups, 1) + b[:, None, None]}, {"w": w, "b": b})


def test_same_upper_padding_follows_the_dilated_kernel():
    x, w = floats(1, 2, 6, 5), floats(3, 2, 3, 2)
    body = 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 1], dilations = [2, 3]>(x, w)'
    check(body, {"x": x}, {"y": convolve(x, w, (1, 1, 2, 2), (2, 1), (2, 3))}, {"w": w})


def test_average_pool_divisor_with_uneven_pads():
    body = """y = AveragePool<kernel_shape = [3], strides = [2], pads = [2, 1], count_include_pad = 1>(x)
              z = AveragePool<kernel_shape = [3], strides = [2], pads = [1, 0], ceil_mode = 1>(x)"""
    check(body, {"x": f32([[3, 6, 9, 12, 15]])}, {"y": f32([[1, 6, 12]]), "z": f32([[4.5, 9, 13.5]])})


def test_prelu_slope_aligns_to_the_trailing_axes():
    x, slope = floats(2, 3, 2, 3), f32(0.5, 2, -1)
    weights = {"channel": slope[:, None, None], "last": slope}
    want = {name: np.where(x < 0, x * weights[key], x) for name, key in (("y", "channel"), ("z", "last"))}
    check("y = PRelu(x, channel) z = PRelu(x, last)", {"x": x}, want, weights)


def test_lstm_skips_optional_inputs_in_the_middle():
    x, h, w, r = floats(3, 2, 2), floats(1, 2, 3), floats(1, 12, 2), floats(1, 12, 3)
    body = '"", "", c = LSTM<hidden_size = 3>(x, w, r, "", "", h)'
    check(body, {"x": x, "h": h}, {"c": lstm(x, w[0], r[0], h[0])[1][None]}, {"w": w, "r": r})


def test_bidirectional_lstm_stops_at_each_length():
    x, w, r, lengths = floats(4, 3, 2), floats(2, 8, 2), floats(2, 8, 2, seed=1), np.array([4, 1, 2], np.int32)
    y, last = np.zeros((4, 2, 3, 2)), np.zeros((2, 3, 2))
    for entry, length in enumerate(lengths):
        for direction, steps in enumerate([np.arange(length), np.arange(length)[::-1]]):
            states, _ = lstm(x[steps, entry], w[direction], r[direction], np.zeros(2))
            y[steps, direction, entry], last[direction, entry] = states, states[-1]
    body = 'y, h = LSTM<hidden_size = 2, direction = "bidirectional">(x, w, r, "", lengths)'
    check(body, {"x": x, "lengths": lengths}, {"y": y, "h": last}, {"w": w, "r": r})


def test_gru_honours_activations_clip_and_linear_before_reset():
    x, w, r, b = floats(3, 2, 4), floats(1, 9, 4), floats(1, 9, 3), floats(1, 18)
    h = np.zeros((2, 3))
    for step in x:
        (xz, xr, xh), (hz, hr, hh) = np.split(step @ w[0].T + b[0, :9], 3, 1), np.split(h @ r[0].T + b[0, 9:], 3, 1)
        update, reset = (np.clip(0.3 * np.clip(v, -0.9, 0.9) + 0.4, 0, 1) for v in (xz + hz, xr + hr))
        candidate = np.clip(xh + reset * hh, -0.9, 0.9)
        h = (1 - update) * candidate / (1 + abs(candidate)) + update * h
    body = """"", h = GRU<hidden_size = 3, clip = 0.9, linear_before_reset = 1, activation_alpha = [0.3],
                          activation_beta = [0.4], activations = ["HardSigmoid", "Softsign"]>(x, w, r, b)"""
    check(body, {"x": x}, {"h": h[None]}, {"w": w, "r": r, "b": b})


def test_initializers_that_are_also_inputs_are_weights():
    def list_as_inputs(model):
        model.ir_version = 3
        model.graph.input.insert(0, helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [3]))
        model.graph.input.append(helper.make_tensor_value_info("s", onnx.TensorProto.INT64, [1]))

    x, weights = floats(2, 3), {"w": floats(3), "s": np.array([6])}
    want = {"y": (x + weights["w"]).ravel()}
    check("t = Add(x, w) y = Reshape(t, s)", {"x": x}, want, weights, opset=8, edit=list_as_inputs)


def test_one_tensor_in_several_operand_slots():
    x = floats(3, 3)
    body = "a = Add(x, x) m = MatMul(a, a) y = Concat<axis = 1>(m, x, m)"
    check(body, {"x": x}, {"y": np.hstack([4 * x @ x, x, 4 * x @ x])})


def test_an_input_and_an_initializer_are_outputs():
    x, w = floats(2, 3), floats(4)
    check("y = Neg(x)", {"x": x, "unread": floats(5)}, {"x": x, "w": w, "y": -x}, {"w": w})


def test_concat_with_empty_operands():
    x, empty = floats(2, 3), floats(0, 3)
    body = "t = Neg(e) y = Concat<axis = 0>(e, x, w, t, x)"
    check(body, {"x": x, "e": empty}, {"y": np.vstack([x, x])}, {"w": empty})


def test_names_that_collide_once_sanitised():
    a, b = floats(3), floats(3, seed=1)
    body = '"t:0" = Sub("a.b", "a/b") "t_0" = Softmax("t:0") "0" = Mul("t_0", a_b) y = Sub("0", "t:0")'
    check(body, {"a.b": a, "a/b": b}, {"y": softmax(a - b) * 3 - (a - b)}, {"a_b": f32(3, 3, 3)})


def test_nested_branches_capture_outer_values():
    body = """t = Softmax(x) later = Exp(x)
        y = If(p) <else_branch = a () => (r) { r = Neg(t) }, then_branch = b () => (r) {
            u = Mul(later, w)
            r = If(q) <then_branch = c () => (s) { s = Add(u, t) }, else_branch = d () => (s) { s = Sub(w, x) }> }>"""
    x, w = floats(2, 3), floats(3)
    for p, q, y in [(1, 1, np.exp(x) * w + softmax(x)), (1, 0, w - x), (0, 1, -softmax(x))]:
        check(body, {"x": x, "p": np.array(p, bool), "q": np.array(q, bool)}, {"y": y}, {"w": w})


def test_a_loop_with_nothing_but_a_trip_count():
    body = """y = Loop(n, "") <body = b (int64 i, bool go) => (bool more, float[2] u) {
        more = Identity(go) u = Neg(x) }>"""
    check(body, {"x": f32(1, 2)}, {"y": f32([-1, -2], [-1, -2])}, {"n": 2})


def test_local_functions_forward_attributes():
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    functions = f"""
        {header} Outer <leak, offset: float = 2.0> (a) => (b) {{
            b = local.Inner<slope: float = @leak, shift: float = @offset>(a) }}
        {header} Inner <slope, shift> (a) => (b) {{
            t = LeakyRelu<alpha: float = @slope>(a) c = Constant<value_float: float = @shift>() b = Add(t, c) }}"""
    body = "y = local.Outer<leak = 0.25, offset = 1.5>(x) z = local.Outer<leak = 0.5>(x)"
    check(body, {"x": f32(-4, 1)}, {"y": f32(0.5, 2.5), "z": f32(0, 3)}, functions=functions)


def test_quantize_rounds_ties_to_even_before_an_odd_zero_point():
    weights = {"s": np.float32(0.5), "i": np.int8(3), "u": np.uint8(3)}
    want = {"y": np.int8([3, 5, 5, 3, 1, 127, -128]), "z": np.uint8([3, 5, 5, 3, 1, 255, 0])}
    x = f32(0.25, 0.75, 1.25, -0.25, -0.75, 500, -500)
    check("y = QuantizeLinear(x, s, i) z = QuantizeLinear(x, s, u)", {"x": x}, want, weights)


def test_qlinear_conv_with_a_zero_point_for_each_channel():
    random = np.random.default_rng(3)
    x, w = random.integers(90, 140, (1, 2, 4, 4), np.uint8), random.integers(0, 30, (3, 2, 3, 3), np.uint8)
    scales, zeros, bias = f32(1 / 15, 1 / 31, 1 / 63), np.uint8([10, 15, 21]), np.int32([100, -200, 7])
    sums = convolve(x - 117.0, w - zeros[:, None, None, None].astype(float), (1, 1, 1, 1)) + bias[:, None, None]
    y = np.clip(np.rint(sums * scales[:, None, None]) + 128, 0, 255).astype(np.uint8)  # odd divisors: no ties
    weights = {"one": np.float32(1), "xz": np.uint8(117), "w": w, "ws": scales, "wz": zeros, "yz": np.uint8(128)}
    body = "y = QLinearConv<pads = [1, 1, 1, 1]>(x, one, xz, w, ws, wz, one, yz, b)"
    check(body, {"x": x}, {"y": y}, {**weights, "b": bias})


def test_qdq_scales_from_scalar_constant_nodes():
    weights = {"w": np.int8([[1, -2], [3, 4]]), "ws": f32(0.5, 0.25), "b": np.int32([4, -8]), "bs": f32(0.25, 0.125)}
    body = """s = Constant<value = float {0.5}>() z = Constant<value = int8 {-3}>()
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        dw = DequantizeLinear<axis = 0>(w, ws) db = DequantizeLinear<axis = 0>(b, bs)
        t = Gemm<transB = 1>(d, dw, db) tq = QuantizeLinear(t, s, z) y = DequantizeLinear(tq, s, z)"""
    check(body, {"x": f32([2.1, -0.9], [4, 3.1])}, {"y": f32([3, -0.5], [0, 5])}, weights)


def test_nearest_resize_clamps_at_the_leading_edge():
    x = floats(1, 1, 2, 3)
    body = 'y = Resize<mode = "nearest", nearest_mode = "floor">(x, roi, scales)'
    want = x[:, :, [0, 0, 0, 1]][..., [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2]]
    check(body, {"x": x}, {"y": want}, {"roi": f32(), "scales": f32(1, 1, 2, 4)}, opset=11)


def test_slice_bounds_at_the_extremes_of_int64():
    x = floats(4, 5)
    weights = {"starts": [-1, 1], "ends": [INT64_MIN, INT64_MAX], "axes": [0, 1], "steps": [-1, 2]}
    check("y = Slice(x, starts, ends, axes, steps)", {"x": x}, {"y": x[::-1, 1::2]}, weights)


def test_stale_value_info_is_ignored():
    def add_stale_hint(model):
        model.graph.value_info.append(helper.make_tensor_value_info("t", onnx.TensorProto.FLOAT, [1, 2]))

    x, w = floats(3, 4), floats(4, 2)
    check("t = MatMul(x, w) y = Softmax(t)", {"x": x}, {"y": softmax(x @ w)}, {"w": w}, edit=add_stale_hint)


def test_the_input_of_an_activation_has_a_second_reader():
    x, w = floats(2, 3), floats(3, 4)
    body = "t = Gemm(x, w) v = Reshape(t, flat) r = Relu(t) f = Reshape(r, flat) y = Sub(f, v)"
    check(body, {"x": x}, {"y": np.maximum(-x @ w, 0).ravel()}, {"w": w, "flat": [-1]})


def test_infinite_nan_and_tiny_constants_survive():
    weights = {"w": f32(-np.inf, np.inf, np.nan, 3e-30), "big": f32(1e30)}
    body = "y = Mul(x, w) z = Mul(y, big)"
    check(body, {"x": f32(1, 1, 1, 2)}, {"z": f32(-np.inf, np.inf, np.nan, 6)}, weights)


def test_constant_int64_division_is_exact():
    big = 2**60 + 7
    weights = {"a": [big, -big], "b": [3, 5]}
    x = np.array([big // 3, -(big // 5)])
    want = {"y": np.array([0, 0]), "z": x + np.array([big % 3, -big % 5])}
    check("d = Div(a, b) y = Sub(d, x) m = Mod(a, b) z = Add(m, x)", {"x": x}, want, weights)


def test_a_reshape_target_computed_from_a_shape():
    x = floats(2, 3, 4)
    body = """s = Shape(x) a = Gather(s, first) b = Gather(s, last) ua = Unsqueeze(a, axis) ub = Unsqueeze(b, axis)
        target = Concat<axis = 0>(ub, rest, ua) y = Reshape(x, target)"""
    check(body, {"x": x}, {"y": x.reshape(4, 3, 2)}, {"first": 0, "last": -1, "axis": [0], "rest": [-1]})
