import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx
import pytest
from harness_support import identity_model, write_case
from onnx import TensorProto, helper, numpy_helper

from emx_cgen.comparing.case_folders import SUITE_TOLERANCE, DataSet, load_case_folder, load_data_set
from emx_cgen.comparing.compare import Tolerance, UlpLimit, compare
from emx_cgen.errors import HarnessError
from emx_cgen.harness.catalogue import load_case
from emx_cgen.harness.records.entries import suite_of
from emx_cgen.harness.records.selection import in_shard
from emx_cgen.harness.running.execute import Executor
from emx_cgen.harness.suites.cases import Case, find_cases
from emx_cgen.harness.suites.official import CaseArchive, official_cases

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(FLOATS)


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (helper.make_tensor_type_proto(TensorProto.INT4, [3]), np.array([-8, 0, 7], ml_dtypes.int4)),
        (helper.make_tensor_type_proto(TensorProto.STRING, [1]), np.array(["é"], object)),
        (SEQUENCE, [np.float32(1), np.float32([2, 3])]),
        (SEQUENCE, []),
        (helper.make_optional_type_proto(SEQUENCE), []),
        (helper.make_optional_type_proto(FLOATS), None),
        (helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, FLOATS)), [{4: np.float32(1)}]),
        (helper.make_map_type_proto(TensorProto.STRING, FLOATS), {"a": np.float32(1)}),
    ],
)
def test_values_survive_the_standard_layout(tmp_path, declared, value):
    _, [data] = load_case_folder(write_case(tmp_path, identity_model(declared=declared), value))
    assert compare(data.inputs + data.outputs, [value, value], UlpLimit(0, 0)).passed


def test_bfloat16_stored_as_uint16_is_read_as_bfloat16(tmp_path):
    model = identity_model(declared=helper.make_tensor_type_proto(TensorProto.BFLOAT16, [1]))
    _, [data] = load_case_folder(write_case(tmp_path, model, np.uint16([0x3FC0])))
    assert (data.inputs[0].dtype, float(data.inputs[0][0])) == (ml_dtypes.bfloat16, 1.5)


def test_external_data_is_read_and_weights_are_not_fed(tmp_path):
    model = identity_model()
    model.graph.initializer.append(numpy_helper.from_array(np.float32([7, 8]), "w"))
    model.graph.input.insert(0, helper.make_tensor_value_info("w", TensorProto.FLOAT, [2]))
    write_case(tmp_path, model, np.float32([1, 2, 3]))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="model.onnx.data", size_threshold=0)
    loaded, [data] = load_case_folder(tmp_path)
    assert numpy_helper.to_array(loaded.graph.initializer[0]).tolist() == [7, 8]
    assert [value.tolist() for value in data.inputs] == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("test_data_set_0/input_0.pb", None, "lacks input_0.pb, for the input 'x'"),
        ("test_data_set_0/input_1.pb", b"", "holds input_1.pb, but the model has 1 input"),
        ("test_data_set_0/input_0.pb", b"", "input_0.pb is not a valid value"),
        ("test_data_set_0/output_0.pb", b"version https://git-lfs", "output_0.pb is not a valid value"),
        ("test_data_set_0/output_0.pb", None, "nothing to compare"),
        ("model.onnx", b"version https://git-lfs", "cannot load"),
        ("model.onnx", None, "cannot load"),
    ],
)
def test_a_damaged_case_is_found_and_names_its_fault(tmp_path, name, content, problem):
    path = write_case(tmp_path / "case") / name
    path.unlink() if content is None else path.write_bytes(content)
    [case] = find_cases(tmp_path)
    with pytest.raises(HarnessError, match=problem):
        load_case(case)


def test_a_data_set_may_hold_inputs_alone(tmp_path):
    (write_case(tmp_path) / "test_data_set_0/output_0.pb").unlink()
    assert load_data_set(tmp_path / "test_data_set_0", identity_model()).outputs is None


def test_folders_are_found_with_their_tolerances(tmp_path):
    write_case(tmp_path / "node/deep/er")
    (write_case(tmp_path / "node/taken") / "data.json").write_bytes(b'\xef\xbb\xbf{"rtol": 0,\r\n"atol": 1, "pin": []}')
    (tmp_path / "node/loop").symlink_to(tmp_path / "node")
    cases = find_cases(tmp_path / "node", official_names={"taken"})
    assert [(case.name, case.group, case.tolerance) for case in cases] == [
        ("deep/er", "suite-extra-node", SUITE_TOLERANCE),
        ("extra-node/taken", "suite-extra-node", Tolerance(0, 1)),
    ]


@pytest.mark.parametrize("member", ['"atol": "0,1"', '"rtol": -1', '"atol": NaN', '"atol": true', '"ATOL": 1'])
def test_a_bad_tolerance_is_refused_with_its_line(tmp_path, member):
    (write_case(tmp_path) / "data.json").write_text(f"{{\n{member}}}")
    with pytest.raises(HarnessError, match=r"data\.json, line 2"):
        find_cases(tmp_path)


class CountingGenerator:
    calls = 0

    def __call__(self):
        self.calls += 1
        value = np.float32([1.5, 2.5, 3.5])
        yield Case("only", "Identity", SUITE_TOLERANCE), identity_model(), [DataSet([value], [value])]


def first_input(path, generate):
    archive = CaseArchive(path, generate)
    return archive.load(archive.cases()[0].name)[1][0].inputs[0].tolist()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(np.float32(2.5).tobytes(), np.float32(9).tobytes()),
        lambda data: data.replace(b"0.001", b"0.901"),
    ],
)
def test_a_corrupt_cache_is_generated_again(tmp_path, damage):
    path, generate = tmp_path / "onnx-x.zip", CountingGenerator()
    assert first_input(path, generate) == first_input(path, generate) == [1.5, 2.5, 3.5]
    assert generate.calls == 1
    path.write_bytes(damage(path.read_bytes()))
    assert first_input(path, generate) == first_input(path, generate) == [1.5, 2.5, 3.5]
    assert generate.calls == 2


def test_the_cache_survives_concurrent_writers_and_the_remains_of_a_kill(tmp_path):
    (tmp_path / ".killed.tmp").write_bytes(b"PK")
    with ThreadPoolExecutor(8) as pool:
        values = list(pool.map(lambda _: first_input(tmp_path / "onnx-x.zip", CountingGenerator()), range(16)))
    assert values == [[1.5, 2.5, 3.5]] * 16


def test_an_unwritable_cache_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert first_input(tmp_path / "file/onnx-x.zip", CountingGenerator()) == [1.5, 2.5, 3.5]


def test_official_cases_are_filed_by_operator_and_hold_plain_values():
    cases = {case.name: case for case in official_cases()}
    assert {suite_of(case.group) for case in cases.values()} == {"node", "simple", "real"}
    assert cases["test_softmax_axis_0_expanded_ver18"].group == "Softmax"
    assert cases["test_densenet121"].tolerance.rtol == 2e-3
    for name in "test_cast_FLOAT_to_FLOAT8E5M2", "test_quantizelinear", "test_squeezenet":
        [data] = load_case(cases[name])[1]
        assert {type(value) for value in data.inputs + data.outputs} == {np.ndarray}


def test_shards_are_disjoint_complete_and_even():
    homes = [[index for index in range(1, 5) if in_shard(case.name, (index, 4))] for case in official_cases()]
    assert all(len(home) == 1 for home in homes)
    assert min(Counter(home[0] for home in homes).values()) > 0.9 * len(homes) / 4


def test_loading_and_comparing_need_neither_pytest_nor_the_compiler():
    code = "import sys, emx_cgen.harness.suites.official\n"
    code += "print(sorted({'pytest', 'emx_cgen.compiler'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize(("refuses_in_prepare", "status"), [(True, "pass"), (False, "unsupported")])
def test_is_compatible_is_asked_unless_prepare_answers_for_it(refuses_in_prepare, status):
    absolute = SimpleNamespace(run=lambda inputs: [np.abs(inputs[0])])
    backend = SimpleNamespace(prepare=lambda _: absolute, is_compatible=lambda _: False)
    backend.REFUSES_IN_PREPARE = refuses_in_prepare
    case = next(case for case in official_cases() if case.name == "test_abs")
    assert Executor(backend, {}).run(case).result.entry.status == status
