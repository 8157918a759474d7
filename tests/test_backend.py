"""The parts of `onnx.backend` that the official suite never calls."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.helper import make_node
from support import assert_close, floats, parse_model

from emx_cgen import CompileError, backend
from emx_cgen.errors import OptionError, RunError

X = floats(2, 3)


def test_run_node_takes_a_list_or_a_dict():
    node = make_node("Sub", ["a", "b"], ["y"])
    assert_close(backend.run_node(node, [X, X[0]]), [X - X[0]])
    assert_close(backend.run_node(node, {"b": X, "a": X[0]}), [X[0] - X])


def test_run_node_with_an_input_twice_and_one_left_out():
    assert_close(backend.run_node(make_node("Mul", ["x", "x"], ["y"]), [X, X]), [X * X])
    clip = make_node("Clip", ["x", "", "most"], ["y"])
    for inputs in ([X, np.float32(0)], [X, None, np.float32(0)]):
        assert_close(backend.run_node(clip, inputs), [X.clip(None, 0)])


def test_run_node_heeds_the_opset():
    node = make_node("Squeeze", ["x"], ["y"], axes=[0])
    assert_close(backend.run_node(node, [X[None]], opset_version=11), [X])
    with pytest.raises(CompileError, match="no attribute 'axes'"):
        backend.run_node(node, [X[None]])


def test_run_node_uses_the_newest_opset_under_the_default_domain_s_long_name():
    short, long = (make_node("Softmax", ["x"], ["y"], domain=domain) for domain in ("", "ai.onnx"))
    assert_close(backend.run_node(long, [X[None]]), backend.run_node(short, [X[None]]))


def test_run_node_with_stated_outputs():
    node = make_node("Reshape", ["x", "shape"], ["y"])
    assert_close(backend.run_node(node, [X, np.int64([3, 2])], outputs_info=[(np.float32, (3, 2))]), [X.reshape(3, 2)])


def test_run_node_on_sequences_maps_and_strings():
    assert_close(backend.run_node(make_node("SequenceErase", ["s"], ["y"]), [[X, X[0]]]), [[X]])
    node = make_node("DictVectorizer", ["m"], ["y"], domain="ai.onnx.ml", string_vocabulary=["a", "b", "c"])
    assert_close(backend.run_node(node, [{"c": 3.0, "a": 1.0}]), [np.float32([[1, 0, 3]])])
    words = np.array(["é", "b"])
    assert_close(
        backend.run_node(make_node("StringConcat", ["a", "b"], ["y"]), [words, words]), [np.array(["éé", "bb"])]
    )


def test_run_node_says_how_many_inputs_it_needs():
    for inputs in ([X], [X, X, X]):
        with pytest.raises(RunError, match=f"{len(inputs)} inputs were given"):
            backend.run_node(make_node("Add", ["a", "b"], ["y"]), inputs)


def test_inputs_may_be_a_bare_array_or_protos():
    assert_close(backend.run_model(parse_model("g (float[2,3] x) => (y) { y = Neg(x) }"), X), [-X])
    model = parse_model(
        """g (float[2,3] x, seq(float[2,3]) s, optional(float[2,3]) o) => (y) {
            joined = ConcatFromSequence <axis = 0> (s)
            given = OptionalGetElement(o)
            y = Sum(x, joined, given)
        }"""
    )
    protos = [numpy_helper.from_array(X), numpy_helper.from_list([X]), numpy_helper.from_optional(X)]
    assert_close(backend.run_model(model, protos), [3 * X])


def test_outputs_are_also_found_by_name():
    outputs = backend.run_model(parse_model("g (float[2,3] x) => (y, z) { y = Neg(x) z = Abs(x) }"), [X])
    assert_close(outputs["z"], abs(X))


def test_a_map_comes_back_as_a_dict():
    model = parse_model("g (map(int64, float) m) => (map(int64, float) m) { }")
    assert backend.run_model(model, [{7: 0.5, 2: 1.5}]) == ({7: 0.5, 2: 1.5},)


def test_is_compatible_agrees_with_prepare():
    negate = parse_model("g (float[3] x) => (y) { y = Neg(x) }")
    assert backend.is_compatible(negate)
    assert backend.is_compatible(parse_model("g (float[] x) => (y) { y = Neg(x) }"))  # compiled once the input is known
    assert not backend.is_compatible(parse_model("g (float[3] x) => (y) { y = NoSuchOperator(x) }"))
    assert not backend.is_compatible(negate, profile="TOSA-1.0+INT")
    assert not backend.is_compatible(negate, "CUDA")
    with pytest.raises(CompileError, match="CUDA"):
        backend.prepare(negate, "CUDA")


@pytest.mark.parametrize("option", [{"sematics": "onnx"}, {"semantics": "onxx"}, {"target": "cortex-m44"}], ids=str)
def test_is_compatible_raises_on_a_misspelt_option(option):
    with pytest.raises(OptionError):
        backend.is_compatible(parse_model("g (float[3] x) => (y) { y = Neg(x) }"), **option)


def test_run_node_takes_a_bare_array_as_one_input():
    assert_close(backend.run_node(make_node("Neg", ["x"], ["y"]), X[:1]), [-X[:1]])
    with pytest.raises(RunError, match="1 inputs were given"):
        backend.run_node(make_node("Add", ["a", "b"], ["y"]), X)


def test_run_node_s_opset_is_that_of_the_standard_operators():
    binarizer = make_node("Binarizer", ["x"], ["y"], domain="ai.onnx.ml")
    assert_close(backend.run_node(binarizer, [X], opset_version=17), [np.float32(X > 0)])
    first = make_node("LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", classes_strings=["a", "b"])
    assert_close(backend.run_node(first, [np.array(["b"])], opset_version=1), [np.int64([1])])
