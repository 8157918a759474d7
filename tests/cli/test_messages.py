"""Warnings and statuses say where, what follows, and which flag helps."""

import numpy as np
import onnx
import pytest
from onnx import helper
from support import floats, parse_model, run_onnxruntime

import emx_cgen
from emx_cgen import backend
from emx_cgen.errors import CompileError, StatusError

VOICE = """g (int64 n, int64[2] i, float[5] table) => (sound, picked) <int64 zero = {0}, int64 one = {1},
                                                                   int64[1] times = {256}> {
    [first] a = Gather(table, i) [frames] r = Range(zero, n, one) sound = Tile(r, times)
    j = Add(i, one) [second] picked = Gather(a, j) }"""


def voice_inputs(n=3, i=0):
    return [np.array(n), np.array([0, i]), floats(5)]


def test_a_guessed_bound_names_the_outputs_that_it_limits():
    (warning,) = emx_cgen.compile(parse_model(VOICE)).report.warnings
    assert "'frames' (Range)" in warning and "bounded by 16, which limits output 'sound' to [<=4096]; --max" in warning
    loop = """g (int64 n, bool go, float[2] x) => (rows) { [again] rows = Loop(n, go)
        <body = b (int64 i, bool c) => (d, y) {
        d = Identity(c) y = Neg(x) }> }"""
    (warning,) = emx_cgen.compile(parse_model(loop)).report.warnings
    assert "limits output 'rows' to [<=16, 2]" in warning


@pytest.mark.parametrize("prepare", [backend.prepare, emx_cgen.load], ids=["backend", "session"])
def test_a_status_names_the_node_and_the_one_flag_that_helps(prepare):
    model = prepare(parse_model(VOICE), max_extent=8, strict_warnings=True)
    with pytest.raises(StatusError, match=r"status 2 at node 'frames' \(Range\): .* of 8; raise --max-extent$"):
        model.run(voice_inputs(n=9))
    for index, node in ((7, "first"), (3, "second")):
        with pytest.raises(StatusError, match=rf"status 1 at node '{node}' \(Gather\): [^-]*$"):
            model.run(voice_inputs(i=index))
    assert model.run(voice_inputs())[0].size == 768


def test_strings_and_state_name_their_own_flags():
    text = "g (string[1] s) => (y) { [twice] t = StringConcat(s, s) [more] y = StringConcat(t, s) }"
    session = emx_cgen.load(parse_model(text), string_capacity=8)
    for word, place in (("abc", "'more'"), ("abcd", "'twice'"), ("abcdefgh", "input needs 9 bytes")):
        with pytest.raises(StatusError, match=rf"{place}.*; raise --string-capacity$"):
            session.run([np.array([word], object)])
    text = "g (float[1] x, float[n] past) => (y, float[m] now) { now = Concat<axis = 0>(past, x) y = ReduceSum(now) }"
    session = emx_cgen.load(parse_model(text), state="past=now", input_dim="n<=1")
    session.run([floats(1)])
    with pytest.raises(StatusError, match=r"status 2: the state .*; reset it, or raise the --input-dim bound of 'n'$"):
        session.run([floats(1)])


def test_repeated_warnings_and_obstacles_are_counted(cli):
    nodes = " ".join(f"[r{k}] r{k} = Range(z, n, o) s{k} = ReduceSum(r{k}) w{k} = acme.Warp(n)" for k in range(30))
    model = parse_model(f"g (int64 n) => (s0) <int64 z = {{0}}, int64 o = {{1}}> {{ {nodes} }}")
    model.opset_import.append(helper.make_opsetid("acme", 1))
    onnx.save(model, "m.onnx")
    result = cli("check", "m.onnx")
    assert result.err.count("warning:") == 1 and "node 'r0' (Range) and 29 more like it: an extent" in result.err
    assert result.out.count("way out:") == 1 and "and 29 more like it" in result.out and "30 obstacle" in result.err


@pytest.mark.parametrize(
    ("text", "options", "advice"),
    [
        ("g (bool c, float[2] x) => (y) { y = If(c) <then_branch = t () => (a) { a = Neg(x) }, "
         "else_branch = e () => (b) { b = ReduceSum<keepdims = 0>(x) }> }", {}, "If one rank$"),
        ("g (float[N, N] x) => (y) { t = Softmax(x) y = MatMul(t, t) }", {"input_dim": "N<=30000"}, "--input-dim$"),
        ("g (float[30000, 30000] x) => (y) { t = Softmax(x) y = MatMul(t, t) }", {}, "smaller shapes"),
    ],
)  # fmt: skip
def test_a_way_out_applies(text, options, advice):
    with pytest.raises(CompileError, match=advice):
        emx_cgen.compile(parse_model(text), **options)


def test_an_extent_that_is_minus_one_only_for_an_empty_input_keeps_a_tight_bound():
    """Relative attention reshapes to [n + 1, 2 * n - 1]."""
    text = """g (float[N] x, float[M] z) => (y, w) <int64[1] one = {1}, int64[1] two = {2}> {
        n = Shape(x) rows = Add(n, one) twice = Mul(n, two) columns = Sub(twice, one) size = Mul(rows, columns)
        ones = ConstantOfShape(size) target = Concat<axis = 0>(rows, columns) y = Reshape(ones, target)
        m = Shape(z) less = Sub(m, two) other = Concat<axis = 0>(less, one) w = Reshape(x, other) }"""
    model = parse_model(text)
    header = emx_cgen.compile(model, input_dims=["N<=512", "M<=600"]).files["model.h"]
    assert f"MODEL_Y_ELEMENTS {513 * 1023}\n" in header
    prepared = backend.prepare(model)
    for inputs in ({"x": floats(3), "z": floats(5)}, {"x": floats(3), "z": floats(1)}):  # the second infers an extent
        assert [y.shape for y in prepared.run(inputs)] == [y.shape for y in run_onnxruntime(model, inputs)]
