"""Axes that an exporter gave one placeholder for a name."""

import onnx
import pytest
from onnx import helper, numpy_helper
from support import assert_matches_onnxruntime, floats, make_model, run_onnxruntime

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
def test_they_stay_one_parameter_with_a_warning_and_the_backend_unties_them(name):
    model = model_with(name)
    (warning,) = emx_cgen.compile(model).report.warnings
    assert "a:0, b:0" in warning
    assert "--untie-dim" in warning
    assert len(dims_of(model)) == 1
    assert_matches_onnxruntime(model, INPUTS)


def test_untied_axes_are_set_one_by_one():
    model = model_with("None")
    assert dims_of(model, untie_dim="None") == ["a_0", "b_0"]
    assert dims_of(model, untie_dims=["None"], input_dims=["a:0=2"]) == ["b_0"]
    assert not emx_cgen.compile(model, untie_dim="None").report.warnings
    with pytest.raises(OptionError, match="add --untie-dim None"):
        emx_cgen.compile(model, input_dims=["a:0=2", "b:0=5"])
    with pytest.raises(OptionError, match="named dimensions are: 'None'"):
        emx_cgen.compile(model, untie_dim="none")


def test_a_real_name_ties_its_axes_unless_told_otherwise():
    model = model_with("batch")
    assert not emx_cgen.compile(model).report.warnings
    with pytest.raises(RunError, match="batch = 2"):
        backend.prepare(model).run(INPUTS)
    assert_matches_onnxruntime(model, INPUTS, untie_dim="batch")


def test_verify_unties_what_its_test_data_shows_to_be_unrelated_and_says_so(tmp_path, capsys):
    model = model_with("None")
    onnx.save(model, tmp_path / "m.onnx")
    for kind, arrays in (("input", INPUTS.values()), ("output", run_onnxruntime(model, INPUTS))):
        for position, array in enumerate(arrays):
            onnx.save_tensor(numpy_helper.from_array(array), tmp_path / f"{kind}_{position}.pb")
    assert main(["verify", str(tmp_path / "m.onnx"), "--test-data-dir", str(tmp_path)]) == 0
    assert "verifies the C of --untie-dim None" in capsys.readouterr().err
    flags = ["--untie-dim", "None", "--input-dim", "a:0=1", "--input-dim", "b:0=4"]
    assert main(["verify", str(tmp_path / "m.onnx"), *flags]) == 0
