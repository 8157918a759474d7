"""The inputs of `verify`: their sizes, their values, and the user's test data."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import floats, parse_model

from emx_cgen.verification.inputs import InputUses, Maker, Style

SUMMING = "g (float[1, 4] x, float[1, 4] h) => (float[1, 4] y, float[1, 4] next) { next = Add(x, h) y = Mul(next, x) }"


def verify(cli, *flags):
    return json.loads(cli("verify", "m.onnx", "--json", *flags).out)


def save(text, **weights):
    model = parse_model(text, weights={name: np.asarray(value) for name, value in weights.items()})
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, "m.onnx")


def save_set(folder, inputs, outputs=()):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for role, values in (("input", inputs), ("output", outputs)):
        for position, value in enumerate(values):
            onnx.save_tensor(numpy_helper.from_array(np.asarray(value)), f"{folder}/{role}_{position}.pb")


@pytest.mark.parametrize(
    ("text", "weights", "sizes"),
    [
        ("g (float[B, L] x) => (y) { y = Reshape(x, s) }", {"s": [7, 9]}, "B=1, L=63"),
        ("g (float[1, L] x) => (y) { y = Reshape(x, s) }", {"s": [-1, 512]}, "L=512"),
        ("g (float[1, H, W] x) => (y) { y = Reshape(x, s) }", {"s": [1, 169]}, "H=13, W=13"),
        (
            """g (float[1, A] a, float[1, B] b, float[1, C] c) => (y) {
                j = Concat<axis = 1>(a, b) y = Concat<axis = 0>(j, c) }""",
            {},
            "C=32",
        ),
        (
            'g (float[1, s0] a, float[1, "2*s0"] b) => (y) { j = Concat<axis = 1>(a, a) y = Concat<axis = 0>(j, b) }',
            {},
            "2*s0=32",
        ),
        ("g (float[1, 1, L] x) => (y) { y = Conv(x, w) }", {"w": floats(1, 1, 700)}, "L=700"),
        (
            "g (float[B, L] x) => (y) <int64 n = {1024}> { s = Unsqueeze(x, last) y = STFT(s, n, , n) }",
            {"last": [2]},
            "L=1024",
        ),
    ],
)
def test_sizes_come_from_the_conditions_of_the_compiler(cli, text, weights, sizes):
    save(text, **weights)
    figures = verify(cli)
    assert figures["status"] == "ok" and figures["inputs"].endswith(sizes)


def test_where_no_size_fits_the_flag_is_named(cli):
    save("g (float[1, L] x) => (y) { y = Reshape(x, s) }", s=[-1, 100_003, 1])
    result = cli("verify", "m.onnx")
    assert result.status == 1 and "--input-dim L=N" in result.out + result.err
    assert verify(cli, "--input-dim", "L=100003")["status"] == "ok"


@pytest.mark.parametrize("flags", [[], ["--state", "past_*=present_*", "--input-dim", "P<=9", "--input-dim", "B=1"]])
def test_a_mask_is_as_long_as_the_cache_and_the_new_positions(cli, flags):
    save(
        """g (float[B, S, 16] x, int64[B, T] mask, float[B, 1, P, 16] past_k, float[B, 1, P, 16] past_v)
            => (float[B, S, 16] y, float[B, 1, T, 16] present_k, float[B, 1, T, 16] present_v) <int64 one = {1}> {
            n = ReduceSum(mask, axes) m = Sub(n, one) lengths = Cast<to = 6>(m)
            s = Shape(mask) t = Gather(s, one) total = Cast<to = 6>(t)
            y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>
                (x, x, x, past_k, past_v, lengths, total) }""",
        axes=[1],
    )
    figures = verify(cli, *flags)
    assert (figures["status"], figures.get("steps")) == ("ok", 6 if flags else None)


def test_a_stream_gets_chunks_that_are_long_enough(cli):
    save(
        """g (float[1, L] x, float[1, 1] h) => (float[1, 1] y, float[1, 1] next) {
            p = Pad<mode = "reflect">(x, pads) m = ReduceMax(p) next = Add(m, h) y = Neg(next) }""",
        pads=[0, 0, 0, 300],
    )
    figures = verify(cli, "--state", "h=next")
    assert (figures["status"], figures["reference"], figures["steps"]) == ("ok", "onnxruntime", 16)


def test_initial_state_and_constant_inputs_reach_the_reference(cli):
    save(SUMMING)
    assert verify(cli, "--state", "h=next", "--initial-state", "h=2.5")["status"] == "ok"
    assert verify(cli, "--input-value", "h=3")["status"] == "ok"
    x = floats(1, 4)
    for inputs in ([x], [x, 0 * x + 3]):
        save_set("set", inputs, [(x + 3) * x, x + 3])
        assert verify(cli, "--input-value", "h=3", "--test-data-dir", "set")["status"] == "ok"


def test_stored_state_and_outputs_are_used(cli):
    save(SUMMING)
    x, h = floats(2, 1, 4)
    for y, after, status in [((x + h) * x, x + h, "ok"), (x * x, x + h, "fail"), ((x + h) * x, x, "fail")]:
        save_set("set", [x, h], [y, after])
        assert verify(cli, "--state", "h=next", "--test-data-dir", "set")["status"] == status
    result = cli("bench", "m.onnx", "--state", "h=next", "--test-data-dir", "set", "--rounds", 1)
    assert result.status == 1 and "next at index" in result.err


def test_stored_state_may_have_grown(cli):
    save(
        """g (float[2, 1] x, float[2, P] seen) => (y, float[2, Q] all) {
        all = Concat<axis = 1>(seen, x) y = ReduceSum(all) }"""
    )
    flags = ["--state", "seen=all", "--input-dim", "P<=8", "--test-data-dir", "set"]
    every = floats(2, 4)
    save_set("set", [every[:, 3:], every[:, :3]])
    assert verify(cli, *flags)["steps"] == 5
    for stored, status in ((every, "ok"), (every[::-1], "fail")):
        save_set("set", [every[:, 3:], every[:, :3]], [every.sum(keepdims=True), stored])
        assert verify(cli, *flags)["status"] == status


def test_data_sets_without_state_are_the_steps_of_one_stream(cli):
    save(SUMMING)
    xs = floats(11, 1, 4)
    for n, (x, total) in enumerate(zip(xs, xs.cumsum(axis=0))):
        save_set(f"sets/test_data_set_{n}", [x], [total * x])
    figures = verify(cli, "--state", "h=next", "--test-data-dir", "sets")
    assert (figures["status"], figures["steps"]) == ("ok", 11)


@pytest.mark.parametrize("form", ["folders", "stacked", "batches"])
def test_a_whole_data_set_names_its_worst_sample_and_counts_the_top_class(cli, form):
    save("g (float[1, 5] x) => (float[1, 5] y) { y = Neg(x) }")
    xs = floats(12, 1, 5)

    def judged(ys):
        if form == "folders":
            for n, (x, y) in enumerate(zip(xs, ys)):
                save_set(f"data/test_data_set_{n}", [x], [y])
            return verify(cli, "--test-data-dir", "data")
        shape = (12, 5) if form == "batches" else xs.shape
        np.savez("data.npz", y=ys.reshape(shape), x=xs.reshape(shape).astype(np.float64))
        return verify(cli, "--test-data-dir", "data.npz")

    figures = judged(-xs)
    assert (figures["status"], figures["samples"]) == ("ok", 12)
    figures = judged(np.where(np.arange(12)[:, None, None] == 10, xs, -xs))
    assert (figures["status"], figures["worst_sample"][-2:]) == ("fail", "10")
    assert figures["top_class"] == {"output": "y", "agreeing": 11, "rows": 12}


def test_archives_that_do_not_fit_are_explained(cli):
    save("g (int8[2] a, int8[2] b) => (int8[2] y) { y = Add(a, b) }")
    good = np.arange(6).reshape(3, 2)
    for arrays, message in [
        ({"a": good}, "name its arrays after the inputs"),
        ({"a": good, "b": good, "Y": good}, "optionally the outputs, 'y'"),
        ({"a": good, "b": good[:2]}, "2 samples of 'b', but 3"),
        ({"a": good, "b": good * 100}, "cannot hold"),
        ({"a": good, "b": good.astype(object)}, "cannot be read"),
    ]:
        np.savez("d.npz", **arrays)
        assert message in verify(cli, "--test-data-dir", "d.npz")["error"]
    np.savez("d.npz", a=good, b=good[0])
    assert verify(cli, "--test-data-dir", "d.npz")["samples"] == 3


def test_signed_zeros_in_data_json_count(cli):
    save("g (float[1] x) => (float[1] y) { y = Abs(x) }")
    save_set("set", [np.float32([0])], [np.float32([-0.0])])
    assert verify(cli, "--test-data-dir", "set")["status"] == "ok"
    Path("data.json").write_text('{"signed_zeros": true}')
    assert verify(cli, "--test-data-dir", "set")["status"] == "fail"


@pytest.mark.parametrize("style", [Style(), Style(has_stripes=True)])
def test_random_inputs_are_valid(style):
    text = """g (int64[3, 12] ids, int64[3, 12] pad_mask, int32[50] kinds, int32[50] d, float[50] p, float[50] image,
        int64[2] shape) => (a, b, c, e, q, float[5, 10] r) <float s = {2}, uint8 z = {0}> {
        a = Gather(words, ids) k = Cast<to = 7>(kinds) b = Gather<axis = 1>(table, k) c = Div(d, d) e = Log(p)
        q = QuantizeLinear(image, s, z) r = Reshape(p, shape) }"""
    model = parse_model(text, weights={"words": floats(1000, 2), "table": floats(9, 3)})
    maker = Maker(InputUses(model, ()), style, [1])
    ids, mask, kinds, divisors, positive, image, shape = (
        maker.value(info.name, info.type, [dim.dim_value for dim in info.type.tensor_type.shape.dim])
        for info in model.graph.input
    )
    assert 0 <= ids.min() < 100 < ids.max() < 1000 and shape.tolist() == [5, 10]
    assert set(mask.flat) == {0, 1} and mask[:, 0].all() and (np.diff(mask) <= 0).all()
    assert (
        set(kinds) == {0, 1, 2} and divisors.all() and positive.min() > 0 and 0 <= image.min() < 400 < image.max() < 510
    )


def test_random_flags_optionals_and_shape_operands(cli):
    save("""g (bool[40] c, optional(float[2,6]) o, int64[2] shape) => (float[3,4] y, bool[40] n) {
        x = OptionalGetElement(o) y = Reshape(x, shape) n = Not(c) }""")
    assert cli("verify", "m.onnx").status == 0
