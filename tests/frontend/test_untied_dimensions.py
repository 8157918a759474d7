"""Axes that an exporter gave one placeholder for a name."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import assert_close, assert_matches_onnxruntime, floats, make_model, parse_model, run_onnxruntime

import emx_cgen
from emx_cgen import backend
from emx_cgen.cli import main
from emx_cgen.errors import OptionError, RunError

INPUTS = {"a": floats(2, 3), "b": floats(5, 3)}


def model_with(name):
    node = helper.make_node("Concat", ["a", "b"], ["y"], axis=0)
    return make_model([node], INPUTS, dims={"a": [name, 3], "b": [name, 3]})


def dims_of(model, **options):
    return list(emx_cgen.compile(model, **options).program.signature.dims.values())


@pytest.mark.parametrize("name", ["None", "dynamic", "Unknown", "-1", "*"])
def test_each_is_a_dimension_of_its_own(name):
    model = model_with(name)
    assert not emx_cgen.compile(model).report.warnings
    assert dims_of(model) == ["a_0", "b_0"]
    assert_matches_onnxruntime(model, INPUTS)


@pytest.mark.parametrize(
    ("body", "shapes", "dims"),
    [
        ("y = Concat<axis = 1>(a, b)", [(2, 3), (2, 4)], ["a_0", "a_1", "b_1"]),
        ("y = MatMul(a, b)", [(2, 3), (3, 4)], ["a_0", "a_1", "b_1"]),
        ("y = Add(a, b)", [(2, 1), (1, 4)], ["a_0", "a_1", "b_0", "b_1"]),
    ],
)
def test_those_that_an_operator_needs_equal_are_one(body, shapes, dims):
    model = parse_model(f"g (float[None, None] a, float[None, None] b) => (y) {{ {body} }}")
    assert dims_of(model) == dims
    assert_matches_onnxruntime(model, {name: floats(*shape) for name, shape in zip("ab", shapes)})


def test_axes_that_all_stay_together_keep_their_name_and_share_a_setting():
    model = parse_model("g (float[None, 3] a, float[None, 2] b) => (y) { y = Concat<axis = 1>(a, b) }")
    assert dims_of(model) == ["None"]
    assert dims_of(model, input_dim="b:0=4") == []


def test_a_setting_names_one_axis_or_all():
    model = model_with("None")
    assert dims_of(model, input_dims=["a:0=2"]) == ["b_0"]
    assert dims_of(model, input_dims=["a:0=2", "b:0=5"]) == dims_of(model, input_dims=["None=2"]) == []
    bounded = emx_cgen.load(model, input_dims=["None<=4", "b:0<=3"])
    assert bounded.run([floats(4, 3), floats(3, 3)])[0].shape == (7, 3)
    for rows in ((5, 1), (1, 4)):
        with pytest.raises(RunError):
            bounded.run([floats(n, 3) for n in rows])
    assert dims_of(model, untie_dims=["None"], input_dims=["a:0=2"]) == ["b_0"]
    with pytest.raises(OptionError, match="named dimensions are: 'None'"):
        emx_cgen.compile(model, untie_dim="none")


@pytest.mark.parametrize("setting", ["x:0=2", "x:0<=3"])
def test_the_batch_of_a_state_follows_that_of_the_input_and_its_length_does_not(setting):
    model = parse_model(
        """g (float[None, None] x, float[None, None] seen, float[None, 1] sum) => (y, seen_out, sum_out) {
            seen_out = Concat<axis = 1>(seen, x)  row = ReduceSum(seen_out, one)  sum_out = Add(sum, row)
            y = Neg(sum_out) }""",
        weights={"one": [1]},
    )
    session = emx_cgen.load(model, state="*=*_out", input_dim=[setting, "seen:1<=8"])
    assert_close([session.run([np.ones((2, n), "f")])[0] for n in (3, 1)], [np.full((2, 1), n, "f") for n in (-3, -7)])


def test_a_declared_shape_that_needs_the_name_keeps_it():
    text = "g (float[None] a, float[None] b) => (float[None] y) { y = my.Blend(a, b) }"
    model = parse_model(text)
    model.opset_import.add(domain="my", version=1)
    assert dims_of(model, extern="my::Blend") == ["None"]


def test_a_real_name_ties_its_axes_unless_told_otherwise():
    model = model_with("batch")
    assert not emx_cgen.compile(model).report.warnings
    with pytest.raises(RunError, match="batch = 2"):
        backend.prepare(model).run(INPUTS)
    with pytest.raises(OptionError, match="add --untie-dim batch"):
        emx_cgen.compile(model, input_dims=["a:0=2", "b:0=5"])
    assert_matches_onnxruntime(model, INPUTS, untie_dim="batch")


def test_verify_takes_test_data_whose_axes_differ(tmp_path):
    model = model_with("None")
    onnx.save(model, tmp_path / "m.onnx")
    for kind, arrays in (("input", INPUTS.values()), ("output", run_onnxruntime(model, INPUTS))):
        for position, array in enumerate(arrays):
            onnx.save_tensor(numpy_helper.from_array(array), tmp_path / f"{kind}_{position}.pb")
    assert main(["verify", str(tmp_path / "m.onnx"), "--test-data-dir", str(tmp_path)]) == 0
    flags = ["--untie-dim", "None", "--input-dim", "a:0=1", "--input-dim", "b:0=4"]
    assert main(["verify", str(tmp_path / "m.onnx"), *flags]) == 0
