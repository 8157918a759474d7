"""`verify` without a criterion: rounding passes, and faults do not."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper
from support import floats, make_model, parse_model, run_onnxruntime

from emx_cgen.frontend.loading import Model
from emx_cgen.harness.compare import UlpLimit
from emx_cgen.options import Options
from emx_cgen.verification.noise import judge_by_noise
from emx_cgen.verification.nudging import nudged
from emx_cgen.verification.references import load_reference, make_trial, run_reference


def network(pads="1, 1, 1, 1", dropped=None):
    weights = {"a": floats(24, 8, 3, 3), "b": floats(6, 24, 3, 3), "twice": np.float32([1, 1, 1.5, 1.5])}
    if dropped is not None:
        weights["a"][dropped] = 0
    text = f"""g (float[1, 8, 12, 12] x) => (float[1, 6, 18, 18] y) {{
        c = Conv<pads = [{pads}]>(x, a) r = Relu(c) d = Conv<pads = [1, 1, 1, 1]>(r, b) y = Resize(d, , twice) }}"""
    return parse_model(text, weights=weights)


def judged(model, change, inputs=None):
    """The verdict on the reference's own outputs, after `change`."""
    trial = run_reference(model, "onnxruntime", [(inputs or [floats(1, 8, 12, 12)], "")])
    return judge_by_noise([[change(trial.outputs[0].copy())]], [["y"]], trial, model, UlpLimit())


def test_a_network_passes_by_noise_and_stated_criteria_stay_strict(cli):
    onnx.save(network(), "m.onnx")
    figures = json.loads(cli("verify", "m.onnx", "--json").out)
    assert (figures["status"], figures["rule"]) == ("ok", "noise")
    assert figures["max_ulp"] > 100 and figures["allowed_share"] < 1e-4
    assert "by measured rounding noise" in cli("verify", "m.onnx").out
    for flag, limit, rule in [("--max-ulp", 100, "ulp"), ("--atol-eps", 1, "ulp"), ("--rtol", 1e-7, "tolerance")]:
        figures = json.loads(cli("verify", "m.onnx", flag, limit, "--json").out)
        assert (figures["status"], figures["rule"]) == ("fail", rule)


def one_element_off(y, share=0.01):
    y.flat[17] += share * abs(y).max()
    return y


@pytest.mark.parametrize(
    "fault",
    [
        one_element_off,
        lambda y: one_element_off(y, 1e-4),
        lambda y: one_element_off(y, np.nan),
        lambda y: y * (np.arange(6) != 2).astype(np.float32)[:, None, None],
        lambda y: run_onnxruntime(network(dropped=5), {"x": floats(1, 8, 12, 12)})[0],
        lambda y: run_onnxruntime(network(pads="1, 0, 1, 2"), {"x": floats(1, 8, 12, 12)})[0],
    ],
    ids=["1%", "0.01%", "NaN", "output channel", "inner channel", "padding"],
)
def test_faults_fail(fault):
    verdict = judged(network(), fault)
    assert not verdict.comparison.passed and not verdict.is_capped


def test_another_shape_or_type_is_no_noise():
    assert judged(network(), lambda y: y[..., 1:]) is None
    assert not judged(network(), lambda y: y.astype(np.float64)).comparison.passed


def test_huge_elements_do_not_excuse_small_ones():
    model = parse_model("g (float[99] x) => (float[99] y) { y = Exp(x) }")
    x = floats(99)
    x[0] = 15.5
    assert not judged(model, lambda y: y + np.float32(0.01), [x]).comparison.passed


def test_noise_past_the_ceiling_vouches_for_nothing():
    model = parse_model("g (float[99] x) => (float[99] y) { y = Sin(x) }")
    verdict = judged(model, one_element_off, [floats(99) * 1e5])
    assert not verdict.comparison.passed and verdict.is_capped


def test_a_quantiser_may_tip_by_a_step_but_no_further():
    text = "g (float[99] x) => (int8[99] y) <float s = {0.1}, int8 z = {0}> { y = QuantizeLinear(x, s, z) }"
    ties = [((np.arange(99) + 0.5) * 0.1).astype(np.float32)]
    verdict = judged(parse_model(text), lambda y: y + np.int8(1), ties)
    assert verdict.comparison.passed and verdict.is_coarse
    assert not judged(parse_model(text), lambda y: y, ties).is_coarse
    assert not judged(parse_model(text), lambda y: y + np.int8(3), ties).comparison.passed
    assert not judged(parse_model(text), lambda y: y + np.int8(1), [ties[0] + np.float32(0.03)]).comparison.passed


def test_a_stream_is_judged_at_every_step(cli):
    text = """g (float[1, 200] x, float[1, 200] h) => (float[1, 200] y, float[1, 200] next) {
        s = Add(x, h) y = MatMul(s, w) m = Mul(y, k) next = Tanh(m) }"""
    model = parse_model(text, weights={"w": floats(200, 200), "k": np.float32(0.03)})
    onnx.save(model, "m.onnx")
    figures = json.loads(cli("verify", "m.onnx", "--state", "h=next", "--steps", 6, "--json").out)
    assert (figures["status"], figures["rule"]) == ("ok", "noise")
    trial = make_trial(Model(model), Options(states=("h=next",)), "onnxruntime", None, 0, 6)
    outputs = [[step.outputs[0].copy()] for step in trial.steps]
    one_element_off(outputs[3][0])
    verdict = judge_by_noise(outputs, [[f"step {n}"] for n in range(6)], trial, model, UlpLimit())
    assert not verdict.comparison.passed and verdict.comparison.description.startswith("step 3 at index [0, 17]")


def test_nudging_leaves_whole_and_special_numbers():
    x = np.float32([0, -0.0, 1, -10000, np.inf, np.nan, 1e-45, -1e-45, 0.3])
    runs = np.array([nudged(x, np.random.default_rng(seed)) for seed in range(20)])
    assert (runs[:, :6].view(np.int32) == x[:6].view(np.int32)).all() and (abs(runs[:, 6:8]) < 1e-43).all()
    assert 0 < abs(runs[:, 8] - x[8]).max() <= 32 * np.spacing(x[8])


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
    outputs = load_reference(make_model(protos, inputs, nodes, weights), "onnxruntime")(list(inputs.values()))
    assert [set(y.flat) for y in outputs] == [{wanted} for _, wanted in nodes.values()]


def test_it_finds_a_length_for_sound():
    text = "g (float[B, L] x) => (y) <int64 n = {1024}> { s = Unsqueeze(x, last) y = STFT(s, n, , n) }"
    model = parse_model(text, weights={"last": np.array([2])})
    assert make_trial(Model(model), Options(), "onnxruntime", None, 0).source.endswith("L=8192")
