"""`emx-cgen verify`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import floats, parse_model

from emx_cgen.harness.backends import adapters
from emx_cgen.ops import registry
from emx_cgen.verification.inputs import candidate_inputs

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
    assert result.status == 0 and "SKIPPED" in result.out and "OK" not in result.out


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


def test_it_finds_sizes_that_the_model_takes(cli):
    save("g (float[B, L] x) => (y) { y = Reshape(x, s) }", weights={"s": np.array([8, 8])})
    assert "B=1, L=64" in cli("verify", "m.onnx").out


def test_it_makes_maps_sequences_and_strings(cli):
    save("""g (map(string, float) m, seq(float[2]) s, string[2] t) => (float[1, 2] a, b, c) {
        a = ai.onnx.ml.DictVectorizer<string_vocabulary = ["x", "y"]>(m)
        b = ConcatFromSequence<axis = 0>(s) c = StringConcat(t, t) }""")
    model = onnx.load("m.onnx")
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    onnx.save(model, "m.onnx")
    figures = json.loads(cli("verify", "m.onnx", "--per-node-accuracy", "--json").out)
    assert (figures["status"], figures["reference"], len(figures["nodes"])) == ("ok", "onnxruntime", 3)


def test_random_inputs_are_valid():
    text = """g (int64[B, T] ids, int64[B, T] pad_mask, int32[50] kinds, int32[50] d, float[50] p) => (a, b, c, e) {
        a = Gather(words, ids) k = Cast<to = 7>(kinds) b = Gather<axis = 1>(table, k) c = Div(d, d) e = Log(p) }"""
    model = parse_model(text, weights={"words": floats(1000, 2), "table": floats(9, 3)})
    ids, mask, kinds, divisors, positive = next(candidate_inputs(model, ["B=3", "T<=12"], seed=1))[0]
    assert ids.shape == mask.shape == (3, 12) and 0 <= ids.min() < 100 < ids.max() < 1000
    assert set(mask.flat) == {0, 1} and mask[:, 0].all() and (np.diff(mask) <= 0).all()
    assert set(kinds) == {0, 1, 2} and divisors.all() and positive.min() > 0
    assert not np.array_equal(ids, next(candidate_inputs(model, ["B=3", "T<=12"], seed=2))[0][0])


def test_random_flags_optionals_and_shape_operands(cli):
    save("""g (bool[40] c, optional(float[2,6]) o, int64[2] shape) => (float[3,4] y, bool[40] n) {
        x = OptionalGetElement(o) y = Reshape(x, shape) n = Not(c) }""")
    flags, payload, shape = next(candidate_inputs(onnx.load("m.onnx"), [], seed=0))[0]
    assert (set(flags.tolist()), payload.shape, shape.tolist()) == ({False, True}, (2, 6), [3, 4])
    assert cli("verify", "m.onnx").status == 0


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


def test_a_failure_names_the_random_operators(cli):
    save("g (float[9] x) => (float[9] y) { n = RandomNormalLike(x) d = Dropout(x) y = Add(d, n) }")
    result = cli("verify", "m.onnx")
    assert result.status == 1 and "draws random numbers in RandomNormalLike, and" in result.err
    save("g (float[99] x) => (float[99] y) <float r = {0.5}, bool t = {1}> { y = Dropout(x, r, t) }")
    assert "draws random numbers in Dropout" in cli("verify", "m.onnx").err
    save("g (float[9] x) => (float[9] y) { unused = RandomNormalLike(x) y = Neg(x) }")
    save_data(floats(9), floats(9))
    result = cli("verify", "m.onnx", "--test-data-dir", "set")
    assert result.status == 1 and "random" not in result.err
