"""`verify` without a criterion: rounding passes, and faults do not."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from support import floats, make_model, parse_model, run_onnxruntime

from emx_cgen.compiler import compile_model
from emx_cgen.frontend.loading import Model
from emx_cgen.options import Options
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.verification.drawing import drawn_trial
from emx_cgen.verification.judgement import Judge
from emx_cgen.verification.references import load_reference
from emx_cgen.verification.rounding import Nudger
from emx_cgen.verification.trials import Candidate
from emx_cgen.verification.verdicts import Examiner

EXTERN = """#include "m.h"
int m_extern_{operator}(const {type} *x, const int32_t *xs, int xr, {type} *y, const int32_t *ys, int yr{more})
{{
    long n = 1;
    for (int i = 0; i < yr; ++i) n *= ys[i];
    for (long i = 0; i < n; ++i) y[i] = {value};
    return 0;
}}
"""


def verified(cli, model, *flags):
    if not any(entry.domain == "com.microsoft" for entry in model.opset_import):
        model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, "m.onnx")
    result = cli("verify", "m.onnx", "--json", *flags)
    figures = json.loads(result.out)
    assert result.status == (figures["status"] != "ok")
    return figures


def wrongly(operator, value, c_type="float", more=""):
    """The flags that compute each element of that operator's result as `value`."""
    Path("wrong.c").write_text(EXTERN.format(operator=operator, value=value, type=c_type, more=more))
    return "--extern", operator, "--link", "wrong.c"


def examined(model, steps=1, **options):
    """The trial, and what judges the C's first output after a change of each call's."""
    options = Options.from_keywords(**options)
    compilation = compile_model(Model(model), options)
    executable = Executable(compilation.program, compilation.target, BuildOptions())
    subject = Candidate(Model(model), options, compilation, executable)
    trial = drawn_trial(subject, "onnxruntime", 0, steps, lambda _: None)
    examiner = Examiner(subject, trial)

    def judged(change):
        got = [{"y": change(n, results["y"].copy())} for n, results in enumerate(trial.got)]
        return examiner.verdict(got, None, None)

    return trial, judged


def network(pads="1, 1, 1, 1", dropped=None):
    weights = {"a": floats(24, 8, 3, 3), "b": floats(6, 24, 3, 3), "twice": np.float32([1, 1, 1.5, 1.5])}
    if dropped is not None:
        weights["a"][dropped] = 0
    text = f"""g (float[1, 8, 12, 12] x) => (float[1, 6, 18, 18] y) {{
        c = Conv<pads = [{pads}]>(x, a) r = Relu(c) d = Conv<pads = [1, 1, 1, 1]>(r, b) y = Resize(d, , twice) }}"""
    return parse_model(text, weights=weights)


def test_a_network_passes_by_the_rule_and_stated_criteria_stay_strict(cli):
    figures = verified(cli, network())
    assert (figures["status"], figures["rule"], figures["layers"]) == ("ok", "noise", 0) and figures["max_ulp"] > 100
    for flag, limit, rule in [("--max-ulp", 100, "ulp"), ("--atol-eps", 1, "ulp"), ("--rtol", 1e-7, "tolerance")]:
        figures = verified(cli, network(), flag, limit)
        assert (figures["status"], figures["rule"]) == ("fail", rule) and "blamed_node" not in figures


def one_element_off(y, share):
    y.flat[17] += share * abs(y).max()
    return y


def test_faults_fail():
    trial, judged = examined(network())
    faults = [
        lambda _, y: one_element_off(y, 1e-4),
        lambda _, y: one_element_off(y, np.nan),
        lambda _, y: y * np.float32(1.0002),
        lambda _, y: y * (np.arange(6) != 2).astype(np.float32)[:, None, None],
        lambda n, _: run_onnxruntime(network(dropped=5), trial.calls[n].inputs)[0],
        lambda n, _: run_onnxruntime(network(pads="1, 0, 1, 2"), trial.calls[n].inputs)[0],
        lambda _, y: y[..., 1:],
        lambda _, y: y.astype(np.float64),
    ]
    assert [judged(fault).status for fault in faults] == ["fail"] * len(faults)
    assert judged(lambda _, y: y).status == "ok"


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_large_channels_do_not_excuse_a_small_one_on_any_axis(axis):
    sizes = np.moveaxis(np.float32([1e6, 3e4, 1e3, 30, 1]).reshape(5, 1, 1), 0, axis)
    model = parse_model("g (float[5, 5, 5] x) => (float[5, 5, 5] y) { y = Mul(x, k) }", weights={"k": sizes})
    assert examined(model)[1](lambda _, y: y + np.float32(1e-3) * (sizes == 1)).status == "fail"


def test_a_mask_does_not_excuse_the_scores_under_it():
    mask = np.triu(np.full((20, 20), -1e9, np.float32), 1) + np.tril(np.full((20, 20), -1e9, np.float32), -3)
    model = parse_model("g (float[20, 20] x) => (float[20, 20] y) { y = Add(x, m) }", weights={"m": mask})
    assert examined(model)[1](lambda _, y: y + np.float32(0.01)).status == "fail"


def test_small_float16_values_get_no_absolute_epsilon(cli):
    text = "g (float16[1, 16] x) => (float16[1, 4000] y) { k = MatMul(x, w) [soft] y = Softmax(k) }"
    model = parse_model(text, weights={"w": (floats(16, 4000) / 10).astype(np.float16)})
    assert verified(cli, model)["status"] == "ok"
    figures = verified(cli, model, *wrongly("Softmax", 0, "uint16_t", ", int64_t axis"))
    assert (figures["status"], figures["blamed_node"]) == ("fail", "soft") and figures["max_ulp"] > 100


@pytest.mark.parametrize(("code", "dtype"), [(16, ml_dtypes.bfloat16), (17, ml_dtypes.float8_e4m3fn)])
def test_narrow_floats_show_a_gain_of_a_step_or_less(code, dtype):
    text = f"g (float[40, 40] x) => (y) {{ p = MatMul(x, w) y = Cast<to = {code}>(p) }}"
    model = onnx.shape_inference.infer_shapes(parse_model(text, weights={"w": floats(40, 40)}))
    trial, judged = examined(model)
    gained = lambda n, _: (1.03 * trial.calls[n].inputs["x"] @ floats(40, 40)).astype(dtype)  # noqa: E731
    assert (judged(lambda _, y: y).status, judged(gained).status) == ("ok", "fail")


def judge_of_codes(want):
    """Its noise tips one element in each fifty by a step."""

    def nudged(run):
        return [{"y": want + np.random.default_rng(run).choice([-1, 0, 1], want.shape, p=[0.01, 0.98, 0.01])}]

    return Judge(
        [{"y": want}],
        lambda: [{"y": want}],
        lambda run: [{"y": nudged(run)[0]["y"].astype(np.int8)}],
        lambda: {"y": 1},
        8,
    )


def test_steps_must_be_small_sparse_and_unbiased():
    random = np.random.default_rng(99)
    want = random.integers(-100, 100, 20000).astype(np.int8)
    judge, some = judge_of_codes(want), random.random(want.shape) < 0.03
    signs = random.choice([-1, 1], want.shape)

    def faults(error):
        return " ".join(fault.description for fault in judge([{"y": (want + error).astype(np.int8)}]).faults)

    assert not faults(some * signs)
    assert "is biased" in faults(some)
    assert "has a gain" in faults(some * np.sign(want))
    assert "too many elements" in faults(np.resize([1, -1], want.shape))
    assert "1 of 20000 elements are wrong" in faults(5 * (np.arange(want.size) == 7))


def quantised_stack(faulty_layer):
    lines = []
    for n in range(8):
        lines.append(f"p{n} = com.microsoft.DynamicQuantizeMatMul(h{n}, w, s)")
        lines.append(f"[faulty] q{n} = Identity(p{n})" if n == faulty_layer else f"q{n} = Relu(p{n})")
        lines.append(f"a{n} = Add(q{n}, h{n}) h{n + 1} = LayerNormalization(a{n}, ones)")
    weights = {
        "w": (floats(64, 64) * 40).clip(-127, 127).astype(np.int8),
        "s": np.float32(0.01),
        "ones": np.ones(64, "f"),
    }
    return parse_model(f"g (float[64, 64] h0) => (float[64, 64] h8) {{ {' '.join(lines)} }}", weights=weights)


@pytest.mark.slow
@pytest.mark.parametrize("layer", [0, 7])
def test_a_gain_among_many_quantisers_is_found_and_blamed(cli, layer):
    assert verified(cli, quantised_stack(layer), *wrongly("Identity", "x[i]"))["status"] == "ok"
    figures = verified(cli, quantised_stack(layer), *wrongly("Identity", "1.03f * x[i]"))
    assert (figures["status"], figures["blamed_node"]) == ("fail", "faulty")


def test_a_fault_that_a_blunt_output_hides_is_found_layer_by_layer(cli):
    text = """g (float[8, 32] x) => (int8[1, 1] y) <float s = {0.02}, float wide = {100}, int8 z = {0}> {
        p = MatMul(x, w) [faulty] i = Identity(p) q = QuantizeLinear(i, s, z) d = DequantizeLinear(q, s, z)
        a = Abs(d) t = ReduceSum(a) y = QuantizeLinear(t, wide, z) }"""
    model = parse_model(text, weights={"w": floats(32, 32) / 4})
    figures = verified(cli, model, *wrongly("Identity", "x[i]"))
    assert (figures["status"], figures["layers"]) == ("ok", 2)
    figures = verified(cli, model, *wrongly("Identity", "-x[i]"))
    assert (figures["status"], figures["max_abs_error"], figures["blamed_node"]) == ("fail", 0, "faulty")


@pytest.mark.parametrize("rectifier", ["Relu(s)", "Clip(s, zero)", "HardSwish(s)"])
def test_a_fault_in_a_channel_that_random_inputs_leave_silent_is_found(cli, rectifier):
    text = "g (float[40, 8] x) => (y) <float zero = {0}> { i = Identity(x) [faulty] s = Add(i, b) y = RECTIFIER }"
    model = parse_model(text.replace("RECTIFIER", rectifier), weights={"b": np.float32([-9, *[1] * 7])})
    assert verified(cli, model)["status"] == "ok"
    assert verified(cli, model, *wrongly("Identity", "i % 8 ? x[i] : 0"))["status"] == "fail"


def test_a_label_is_too_blunt_as_well(cli):
    text = "g (float[1, 32] x) => (y) { p = MatMul(x, w) [faulty] i = Identity(p) y = ArgMax<axis = 1>(i) }"
    model = parse_model(text, weights={"w": floats(32, 9)})
    assert verified(cli, model)["status"] == "ok"
    assert verified(cli, model, *wrongly("Identity", "1.01f * x[i]"))["blamed_node"] == "faulty"


def test_without_a_runtime_a_small_error_is_neither_a_pass_nor_a_fault(cli):
    text = "g (float[9] x) => (float[9] y) { y = qonnx.custom_op.general.Quant<narrow = 0, signed = 1>(x, s, z, b) }"
    model = parse_model(text, weights={"s": np.float32(0.5), "z": np.float32(0), "b": np.float32(8)})
    model.opset_import.add(domain="qonnx.custom_op.general", version=1)
    x = np.arange(9, dtype=np.float32)
    for gain, status in ((1, "ok"), (1.001, "skipped"), (1.1, "fail")):
        np.savez("d.npz", x=x, y=gain * x)
        assert verified(cli, model, "--test-data-dir", "d.npz")["status"] == status


def test_large_boxes_do_not_excuse_zeroed_scores(cli):
    text = """g (float[1, 8, 20, 20] x) => (float[1, 16, 20, 20] y)
        <float s = {0.03}, int8 z = {0}, float side = {640}> {
        c = Conv(x, w) q = QuantizeLinear(c, s, z) h = DequantizeLinear(q, s, z)
        boxes = Mul(h, side) [scoring] scores = Sigmoid(h) y = Concat<axis = 1>(boxes, scores) }"""
    model = parse_model(text, weights={"w": floats(8, 8, 1, 1)})
    assert verified(cli, model)["status"] == "ok"
    assert verified(cli, model, *wrongly("Sigmoid", 0))["blamed_node"] == "scoring"


@pytest.mark.parametrize("target", ["generic", "native"])
@pytest.mark.parametrize("case", ["stft", "accuracy level", "tails", "cancelling"])
def test_the_errors_of_the_reference_are_not_held_against_the_c(cli, case, target):
    codes = np.random.default_rng(0).integers(0, 256, (64, 8, 16)).astype(np.uint8)
    text, weights = {
        "stft": (
            "g (float[1, 2000, 1] x) => (y) <int64 hop = {160}, int64 n = {400}> { y = STFT(x, hop, w, n) }",
            {"w": np.hanning(400).astype(np.float32)},
        ),
        "accuracy level": (
            """g (float[1, 256] x) => (float[1, 64] y) { y = com.microsoft.MatMulNBits
                <K = 256, N = 64, bits = 4, block_size = 32, accuracy_level = 4>(x, c, s) }""",
            {"c": codes, "s": abs(floats(64, 8))},
        ),
        "tails": (
            """g (float[9, 40] x) => (a, b, c, d, e) {
                t = Add(x, k) a = Sigmoid(t) b = Gelu(t) c = Softplus(t) d = Softmax(t) e = Mish(t) }""",
            {"k": np.linspace(-30, 9, 40, dtype=np.float32)},
        ),
        "cancelling": (
            "g (float[9, 400] x) => (y) { t = Add(x, k) y = LayerNormalization(t, g) }",
            {"k": np.float32(300.5), "g": floats(400)},
        ),
    }[case]
    model = parse_model(text, weights=weights)
    assert verified(cli, model, "--target", target).get("reason") is None
    x = floats(*(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim))
    np.savez("d.npz", x=x, **dict(zip((y.name for y in model.graph.output), run_onnxruntime(model, {"x": x}))))
    assert verified(cli, model, "--target", target, "--test-data-dir", "d.npz").get("reason") is None


CANCELLING = "e = Add({x}, k) t = Tanh(e) m = ReduceMean(t) {y} = Sub(t, m)"


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        f"""g (float[6] x, bool c) => (v) {{ y = If(c) <
            then_branch = a () => (float[6] r) {{ {CANCELLING.format(x="x", y="r")} }},
            else_branch = b () => (float[6] r) {{ {CANCELLING.format(x="x", y="r")} }} > v = Neg(y) }}""",
        f"""g (float[6] x) => (v) <int64 n = {{3}}> {{ last, y = Loop(n, , x) <body = a (int64 i, bool c, float[6] h)
            => (bool d, float[6] next, float[6] r) {{ d = Identity(c) next = Neg(h)
                {CANCELLING.format(x="h", y="r")} }} >
            v = Neg(y) }}""",
        f"""g (float[6, 3] x) => (v) {{ y = Scan(x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1],
            body = a (float[6] h) => (float[6] r) {{ {CANCELLING.format(x="h", y="r")} }} > v = Neg(y) }}""",
        f"""g (float[6] x) => (v) {{ y = local.F(x, k) v = Neg(y) }}
            <domain: "local", opset_import: ["" : 21]> F (h, k) => (r) {{ {CANCELLING.format(x="h", y="r")} }}""",
    ],
    ids=["If", "Loop", "Scan", "function"],
)
def test_rounding_inside_a_body_is_measured(cli, text):
    model = parse_model(text, weights={"k": np.float32(4.5)})
    model.opset_import.add(domain="local", version=1)
    figures = verified(cli, model)
    assert figures["status"] == "ok" and figures["noise"] < 1e-4
    figures = verified(cli, model, *wrongly("Neg", "0.0001f - x[i]"))
    assert figures["status"] == "fail" and 0 < figures["noise"] < 1e-4


def test_other_inputs_are_tried_where_the_outputs_say_nothing(cli):
    for text in ("d = Sub(x, k) v = Log(d)", "d = Sub(x, k) v = Relu(d)", "c = Greater(x, k) v = Compress(x, c)"):
        shape = "[32]" if "Compress" in text else "[4, 8]"
        model = parse_model(f"g (float{shape} x) => (y) <float k = {{3}}> {{ {text} y = Neg(v) }}")
        assert verified(cli, model)["status"] == "ok"
        assert verified(cli, model, *wrongly("Neg", "x[i]"))["status"] == "fail"


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("e = Exp(x) n = Neg(e) m = Sub(n, k) y = Sqrt(m)", "all NaN"),
        ("y = Sub(x, x)", "constant"),
        ("c = Greater(x, x) y = Compress(x, c)", "empty"),
    ],
)
def test_nothing_compared_is_no_pass(cli, text, kind):
    model = parse_model(f"g (float[8] x) => (y) <float k = {{3}}> {{ {text} }}")
    for flags in ([], ["--atol", 1]):
        figures = verified(cli, model, *flags)
        assert figures["status"] == "skipped" and f"'y' is {kind}" in figures["reason"]
    assert cli("verify", "m.onnx", "--allow-skip").status == 0


def test_an_output_that_cannot_depend_on_the_inputs_is_compared_in_full(cli):
    assert verified(cli, parse_model("g (float[3, 3] x) => (y) { y = Shape(x) }"))["status"] == "ok"


def test_noise_as_large_as_the_result_vouches_for_nothing(cli):
    model = parse_model("g (float[99] x) => (float[99] y) <float k = {1e7}> { t = Mul(x, k) y = Sin(t) }")
    assert verified(cli, model)["status"] == "ok"
    assert verified(cli, model, *wrongly("Sin", "0.5f"))["status"] != "ok"


def test_a_stream_is_judged_at_every_step():
    text = """g (float[1, 200] x, float[1, 200] h) => (float[1, 200] y, float[1, 200] next) {
        s = Add(x, h) y = MatMul(s, w) m = Mul(y, k) next = Tanh(m) }"""
    model = parse_model(text, weights={"w": floats(200, 200), "k": np.float32(0.03)})
    judged = examined(model, 6, state="h=next")[1]
    assert judged(lambda _, y: y).status == "ok"
    assert judged(lambda n, y: one_element_off(y, 0.01 * (n == 3))).reason.startswith("y at step 4 at index [0, 17]")


def test_nudging_leaves_counts_and_special_numbers_and_comes_in_opposite_pairs():
    x = np.float32([0, -0.0, 1, -10000, np.inf, np.nan, 0.3, np.finfo(np.float32).min])
    runs = np.array([Nudger(run)(x) for run in range(20)])
    assert (runs[:, :6].view(np.int32) == x[:6].view(np.int32)).all() and np.isfinite(runs[:, 7]).all()
    moves = runs[:, 6] - x[6]
    assert 0 < abs(moves).max() <= 64 * np.spacing(x[6]) and (moves[::2] == -moves[1::2]).all()


def test_the_reference_does_not_saturate_mixed_products():
    total, node = 255 * 127 * 64, helper.make_node
    inputs = {
        "a": np.full((2, 64), 255, np.uint8),
        "image": np.full((1, 64, 2, 2), 255, np.uint8),
        "signed": np.full((1, 64, 2, 2), 127, np.int8),
        "f": np.full((2, 64), 255, np.float32),
    }
    weights = {
        "b": np.full((64, 16), 127, np.int8),
        "w": np.full((16, 64, 1, 1), 127, np.int8),
        "u": np.full((16, 64, 1, 1), 255, np.uint8),
        "s": np.float32(1),
        "columns": np.ones(16, np.float32),
        "za": np.uint8(0),
        "zb": np.int8(0),
        "t": np.float32(total / 100),
    }
    nodes = {
        "MatMulInteger": ("a b", total),
        "ConvInteger": ("signed u", total),
        "QLinearMatMul": ("a s za b s zb t za", 100),
        "QLinearConv": ("image s za w s zb t za", 100),
        "com.microsoft.QGemm": ("a s za b s zb", total),
        "com.microsoft.MatMulIntegerToFloat": ("a b s columns", total),
        "com.microsoft.DynamicQuantizeMatMul": ("f b columns", total),
    }
    protos = [
        node(name.rpartition(".")[2], operands.split(), [name], domain=name.rpartition(".")[0])
        for name, (operands, _) in nodes.items()
    ]
    outputs = load_reference(make_model(protos, inputs, nodes, weights), "onnxruntime")(inputs).values()
    assert [set(y.flat) for y in outputs] == [{wanted} for _, wanted in nodes.values()]
