"""`emx-cgen check`."""

import json
from pathlib import Path

import onnx
from onnx import helper
from support import parse_model


def check(cli, text, *flags, functions=""):
    model = parse_model(text + functions)
    model.opset_import.append(helper.make_opsetid("acme", 1))
    onnx.save(model, "m.onnx")
    result = cli("check", "m.onnx", *flags)
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]
    return result


def test_a_good_model_passes(cli):
    result = check(cli, "g (float[N] x) => (y) { y = Relu(x) }")
    assert (result.status, result.err) == (0, "") and result.out.startswith("OK")


def test_it_lists_every_obstacle_at_once(cli):
    text = """g (float[N, 3] x, float[4, 5] w, bool c) => (y, z, v) <float[N, 3] a> {
        [warp] a = acme.Warp(x)
        [fine] b = Relu(a)
        [product] p = MatMul(b, w)
        [blind] q = Relu(p)
        [odd] y = LeakyRelu<alpha = "text">(q)
        [branch] z = If(c) <then_branch = t () => (r) { [left] r = acme.Left(x) },
                            else_branch = e () => (s) { [right] s = acme.Right(x) }>
        [call] v = acme.Twice(x) }"""
    functions = (
        '<domain: "acme", opset_import: ["acme" : 1]> Twice (i) => (o) { [one] m = acme.A(i) [two] o = acme.B(m) }'
    )
    result = check(cli, text, "--json", functions=functions)
    found = json.loads(result.out)
    names = [obstacle["node"] for obstacle in found["obstacles"]]
    assert result.status == 1 and names == ["warp", "product", "odd", "left", "right", "one", "two"]
    assert found["obstacles"][1]["operands"] == ["float32[N, 3]", "float32[4, 5]"] and found["unchecked"] == 1
    text = check(cli, text, functions=functions).out
    assert "node 'warp' (acme.Warp) on float32[N, 3]\n  cause:   there is no operator Warp" in text
    assert text.count("way out: ") == len(names)


def test_operators_are_checked_even_if_an_input_is_refused(cli):
    result = check(cli, "g (complex64[2] x) => (y) { y = acme.Warp(x) }")
    assert result.status == 1 and "complex64" in result.out and "acme.Warp" in result.out


def test_it_reports_a_budget(cli):
    result = check(cli, "g (float[64, 64] x) => (y) { t = Softmax(x) y = MatMul(t, t) }", "--max-ram", "1K")
    assert result.status == 1 and result.out.startswith("the model") and "--max-ram" in result.out


def test_it_lists_the_nodes_outside_a_profile(cli):
    text = "g (float[2] x, int32[2] i) => (y, z) { [real] y = Relu(x) [whole] z = Neg(i) }"
    (obstacle,) = json.loads(check(cli, text, "--profile", "TOSA-1.0+INT", "--json").out)["obstacles"]
    assert (obstacle["node"], obstacle["operands"], obstacle["way_out"]) == ("real", ["float32[2]"], "it needs +FP")
