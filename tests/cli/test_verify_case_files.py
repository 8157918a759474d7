"""Test data is matched by name, and data.json is read strictly."""

import json

import numpy as np
import onnx
import pytest
from support import parse_model

from emx_cgen.comparing.case_folders import load_data_set, stated_tolerance, tolerance_members
from emx_cgen.comparing.compare import Tolerance
from emx_cgen.errors import HarnessError


@pytest.mark.parametrize(
    ("names", "order"),
    [("c a b", [1, 2, 0]), ("- - a", [2, 0, 1]), ("p q r", [0, 1, 2]), ("b b b", [0, 1, 2]), ("- - -", [0, 1, 2])],
)
def test_tensors_go_to_the_inputs_whose_names_they_carry(tmp_path, names, order):
    model = parse_model("g (float a, float b, float c) => (float y) { y = Sum(a, b, c) }")
    for number, name in enumerate(names.split()):
        tensor = onnx.numpy_helper.from_array(np.float32(number), name.strip("-"))
        onnx.save_tensor(tensor, tmp_path / f"input_{number}.pb")
    assert load_data_set(tmp_path, model).inputs == order


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"signed_zero": True}, "write it as 'signed_zeros'"),
        ({"rtoll": 1}, "write it as 'rtol'"),
        ({"colour": 1}, "the keys are"),
        ({"signed_zeros": "true"}, "true or false"),
    ],
)
def test_what_data_json_cannot_mean_is_refused(tmp_path, members, message):
    (tmp_path / "data.json").write_text(json.dumps(members))
    with pytest.raises(HarnessError, match=message):
        stated_tolerance(tmp_path)


def test_signed_zeros_stands_alone_and_what_export_writes_is_read(tmp_path):
    def read(members):
        (tmp_path / "data.json").write_text(json.dumps(members))
        return stated_tolerance(tmp_path)

    assert read({"pin": ["N=1"]}) is None
    alone = read({"signed_zeros": True})
    assert alone.signed_zeros
    for tolerance in (alone, Tolerance(0, 1, signed_zeros=True)):
        assert read(tolerance_members(tolerance) | {"witnesses": ["onnxruntime"]}) == tolerance
