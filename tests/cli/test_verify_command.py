"""`emx-cgen verify`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import floats, parse_model

from emx_cgen.comparing import engines as adapters
from emx_cgen.ops import registry

CHAIN = """g (float[N, 3] x) => (float[N, 3] y) {
    [first] a = Neg(x) [second] b = Abs(a) [third] y = Add(b, x) }"""


def save(text=CHAIN, **keywords):
    onnx.save(parse_model(text, **keywords), "m.onnx")


def save_data(x, y=None):
    Path("set").mkdir(exist_ok=True)
    for name, value in (("input_0", x), ("output_0", y)):
        if value is not None:
            onnx.save_tensor(numpy_helper.from_array(value), f"set/{name}.pb")


@pytest.mark.parametrize("runtime", ["onnxruntime", "onnx-reference"])
def test_it_passes_with_dimensions_left_open(cli, runtime):
    save()
    result = cli("verify", "m.onnx", "--runtime", runtime, "--seed", 7, "--sanitize", "--json")
    figures = json.loads(result.out)
    assert (result.status, figures["status"], figures["max_ulp"]) == (0, "ok", 0)
    assert (figures["reference"], figures["inputs"]) == (runtime, "random, seed 7, N=2")


def test_the_criterion(cli):
    save()
    x = np.full((5, 3), 500, np.float32)
    save_data(x, 2 * x + 101 * np.spacing(np.float32(1000)))

    def verify(*flags):
        return cli("verify", "m.onnx", "--test-data-dir", "set", *flags)

    result = verify("--max-ulp", 100)
    assert (
        result.status == 1 and "FAIL max ULP 101, max absolute error 0.00616, max relative error 6.16e-06" in result.out
    )
    assert "y at index [0, 0]" in result.err
    passing = [["--max-ulp", 101], ["--atol-eps", 60000], ["--rtol", 1e-5], ["--atol", 0.01]]
    assert [verify(*flags).status for flags in [*passing, ["--rtol", 1e-6]]] == [0, 0, 0, 0, 1]
    Path("data.json").write_text('{"rtol": 1e-5}')
    assert verify().status == 0 and "data.json" in verify().err
    assert verify("--max-ulp", 100).status == 1
    save_data(x, 2 * x[:4])
    assert "got shape [5, 3], want [4, 3]" in verify().err


def test_test_data_without_outputs_goes_to_the_runtime(cli):
    save()
    save_data(floats(4, 3))
    assert "Reference: onnxruntime" in cli("verify", "m.onnx", "--test-data-dir", "set").out
    save_data(floats(4, 2))
    result = cli("verify", "m.onnx", "--test-data-dir", "set")
    assert result.status == 1 and "the model takes float32[N, 3]" in result.err
    assert "not a folder" in cli("verify", "m.onnx", "--test-data-dir", "nowhere").err


def test_it_falls_back_and_skips(cli, monkeypatch):
    def refuse(*_, **__):
        raise NotImplementedError("no such operator")

    save()
    monkeypatch.setattr(adapters.OnnxRuntime, "__init__", refuse)
    result = cli("verify", "m.onnx")
    assert result.status == 0 and "Reference: onnx-reference" in result.out and "no such operator" in result.err
    monkeypatch.setattr(adapters.Reference, "__init__", refuse)
    result = cli("verify", "m.onnx")
    assert result.status == 1 and "SKIPPED" in result.out and "OK" not in result.out
    assert cli("verify", "m.onnx", "--allow-skip").status == 0


def test_the_checksum_is_that_of_compile(cli):
    save()
    checksum = json.loads(cli("compile", "m.onnx", "--json").out)["checksum"]
    result = cli("verify", "m.onnx", "--expected-checksum", checksum, "--cc", "false")
    assert (result.status, result.out.splitlines()[-1]) == (0, "CHECKSUM")
    result = cli("verify", "m.onnx", "--expected-checksum", "0" * 64, "--cc", "false")
    assert result.status == 1 and "the C compiler failed" in result.err
    assert "was not found" in cli("verify", "m.onnx", "--cc", "no-such-compiler").err


def test_temporary_folders(cli):
    def contents(folder):
        return sorted(path.name for path in Path(folder).rglob("*"))

    save()
    Path("mine").mkdir()
    Path("mine/model.c").write_text("precious")
    for flags in (["--temp-dir", "mine"], ["--temp-dir-root", "mine"], ["--temp-dir", "new"]):
        assert cli("verify", "m.onnx", *flags).status == 0
    assert contents(".") == ["m.onnx", "mine", "model.c"]
    for flags in (["--temp-dir", "mine"], ["--temp-dir", "new"]):
        assert "kept in" in cli("verify", "m.onnx", "--keep-temp-dir", *flags).err
    assert Path("mine/model.c").read_text() == "precious" and contents("mine").count("model.c") == 2
    assert Path("new/model.c").exists()


def test_it_names_the_first_node_that_diverges(cli, monkeypatch):
    definitions = registry.all_definitions()
    monkeypatch.setitem(definitions, ("", "Abs"), definitions["", "Relu"])
    save()
    result = cli("verify", "m.onnx", "--per-node-accuracy", "--json")
    figures = json.loads(result.out)
    assert (result.status, figures["first_divergence"]) == (1, "second")
    assert [node["passed"] for node in figures["nodes"]] == [True, False, False]


def test_unsorted_nodes_and_external_data_reach_the_reference(cli):
    model = parse_model("g (float[4] x) => (float[4] y) { y = Neg(t) t = Add(x, w) }", weights={"w": floats(4)})
    onnx.save(model, "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    assert "OK" in cli("verify", "m.onnx", "--runtime", "onnx-reference").out


def test_it_makes_maps_sequences_and_strings(cli):
    save("""g (map(string, float) m, seq(float[2]) s, string[2] t) => (float[1, 2] a, b, c) {
        a = ai.onnx.ml.DictVectorizer<string_vocabulary = ["x", "y"]>(m)
        b = ConcatFromSequence<axis = 0>(s) c = StringConcat(t, t) }""")
    model = onnx.load("m.onnx")
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    onnx.save(model, "m.onnx")
    figures = json.loads(cli("verify", "m.onnx", "--per-node-accuracy", "--json").out)
    assert (figures["status"], figures["reference"], len(figures["nodes"])) == ("ok", "onnxruntime", 3)


def test_a_map_s_values_are_measured_in_their_own_type(cli):
    model = parse_model(
        """g (float[8, 3] x) => (seq(map(int64, float)) y) {
            p = Softmax(x) q = Mul(p, k) y = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 5, 6]> (q) }""",
        weights={"k": np.float32(1000)},
    )
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, "m.onnx")
    result = cli("verify", "m.onnx", "--json")
    assert result.status == 0 and 0 < json.loads(result.out)["max_ulp"] < 10


def test_random_numbers_are_no_fault_and_no_pass(cli, monkeypatch):
    save("g (float[9] x) => (float[9] y) { [noise] n = RandomNormalLike(x) d = Dropout(x) [sum] y = Add(d, n) }")
    result = cli("verify", "m.onnx")
    assert result.status == 1 and "SKIPPED the model draws random numbers in node 'noise'" in result.out
    with monkeypatch.context() as patch:
        definitions = registry.all_definitions()
        patch.setitem(definitions, ("", "Add"), definitions["", "Sub"])
        assert "To blame: node 'sum'" in cli("verify", "m.onnx").out
    text = "g (float[99] x) => (float[99] y) <float r = {0.5}, bool t = {%d}> { y = Dropout(x, r, t) }"
    save(text % 1)
    assert "(Dropout), and each runtime draws" in cli("verify", "m.onnx").out
    save(text % 0)
    assert cli("verify", "m.onnx").status == 0
    save("g (float[9] x) => (float[9] y) { unused = RandomNormalLike(x) y = Neg(x) }")
    save_data(floats(9), floats(9))
    result = cli("verify", "m.onnx", "--test-data-dir", "set")
    assert "FAIL" in result.out and "random" not in result.err
