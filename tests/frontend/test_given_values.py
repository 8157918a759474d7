"""`--input-value` and `--initial-state`, and the start of a quantised state."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import assert_close, floats, parse_model

import emx_cgen
from emx_cgen.errors import OptionError

X = floats(2, 3)


def scaled():
    return parse_model(
        """g (float[N, 3] x, int64 rate, float[M] gain, bool[1] flips) => (y) {
            r = Cast<to = 1>(rate)  a = Div(x, r)  b = Mul(a, gain)  c = Neg(b)  y = Where(flips, c, b) }"""
    )


def test_inputs_become_constants_from_numbers_files_and_arrays(tmp_path):
    gain = np.float32([1, 2, 3])
    np.save(tmp_path / "a=b.npy", gain.astype(">f8"))
    onnx.save_tensor(numpy_helper.from_array(gain), tmp_path / "gain.pb")
    for values in (
        ["rate = 16e3", f"gain={tmp_path / 'a=b.npy'}", "flips=True"],
        {"rate": 16000, "gain": tmp_path / "gain.pb", "flips": True},
        {"rate": np.int32(16000), "gain": [1, 2, 3], "flips": 1},
    ):
        session = emx_cgen.load(scaled(), input_value=values)
        assert session.input_names == ["x"]
        assert_close(session.run([X]), [-X / 16000 * gain], atol=0)


def test_one_number_fills_a_pinned_shape():
    session = emx_cgen.load(scaled(), input_value=["rate=2", "gain=4", "flips=0"], input_dim="M=3")
    assert_close(session.run([X]), [2 * X])


def test_axes_named_none_are_pinned_one_by_one():
    model = parse_model("g (float[None, None] x, float[None] gain) => (y) { y = Mul(x, gain) }")
    session = emx_cgen.load(model, input_value="gain=4", input_dim=["x:0=2", "gain:0=3"])
    assert_close(session.run([X]), [4 * X])


def test_a_value_replaces_an_inputs_default():
    model = parse_model("g (float[2, 3] x, float gain) => (y) { y = Mul(x, gain) }", weights={"gain": np.float32(2)})
    assert_close(emx_cgen.load(model, input_value="gain=3").run([X]), [3 * X])


def test_a_constant_input_decides_a_branch_at_compile_time():
    model = parse_model(
        """g (float[2, 3] x, bool fast) => (y) {
            y = If(fast) <then_branch = a () => (r) { r = Neg(x) }, else_branch = b () => (r) { r = No(x) }> }"""
    )
    assert_close(emx_cgen.load(model, input_value={"fast": True}).run([X]), [-X])


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ("rat=1", "names no input.* 'x', 'rate', 'gain', 'flips'"),
        ("rate", "write IN=VALUE"),
        ("rate=fast", "'fast' is no number"),
        ("rate=1.5", "int64 cannot hold 1.5"),
        ("rate=nan", "int64 cannot hold nan"),
        (f"rate={2**63}", "int64 cannot hold"),
        ("flips=2", "bool cannot hold 2"),
        ({"gain": [1e39]}, "float32 cannot hold 1e\\+39"),
        (["rate=1", "rate=2"], "two values"),
        ("gain=1", "does not tell the size of 'M'; .* --input-dim M=N"),
        ({"x": floats(2, 4)}, r"has the shape \[2, 4\]"),
        ("gain=absent.npy", "cannot read absent.npy"),
        ("gain=text.npy", "text.npy holds no tensor"),
        ("gain=text.pb", "text.pb holds no tensor"),
        ("gain=empty.pb", "empty.pb holds no tensor"),
    ],
)
def test_a_bad_value_is_explained(values, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"text.npy": "1 2 3", "text.pb": "1 2 3", "empty.pb": ""}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(OptionError, match=words):
        emx_cgen.compile(scaled(), input_value=values)


def summing():
    return parse_model("g (float[B, 3] x, float[B, 3] s) => (y, t) { t = Add(s, x)  y = Neg(t) }")


@pytest.mark.parametrize(("start", "dims"), [(1.5, "B=2"), (floats(2, 3, seed=1), "B=2"), (floats(1, 3), "B<=4")])
def test_a_stream_starts_from_its_initial_state_after_each_reset(start, dims):
    session = emx_cgen.load(summing(), state="s=t", initial_state={"s": start}, input_dim=dims)
    for _ in range(2):
        assert_close([session.run([X])[0] for _ in range(2)], [-(start + X), -(start + 2 * X)])
        session.reset()


def caching():
    return parse_model(
        """g (float[2, S] x, float[2, P] k, float[2, P] v) => (y, k_out, v_out) {
            k_out = Concat<axis = 1>(k, x)  v_out = Concat<axis = 1>(v, x)  y = Add(k_out, v_out) }"""
    )


def test_a_cache_starts_with_a_prefix():
    prefix = floats(2, 2, seed=1)
    session = emx_cgen.load(caching(), state="*=*_out", initial_state={"*": prefix}, input_dim="P<=5")
    assert_close(session.run([X]), [2 * np.hstack([prefix, X])])


def test_a_number_for_a_state_that_starts_empty_has_no_effect_and_says_so():
    with pytest.warns(match="for 'k' has no effect"):
        emx_cgen.compile(caching(), state="*=*_out", initial_state="k=1", input_dim="P<=5")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"initial_state": {"k": X}}, "they grow together"),
        ({"initial_state": {"*": floats(2, 6)}}, "past the bound of 5"),
        ({"initial_state": {"*": floats(3, 2)}}, r"has the shape \[3, 2\]"),
        ({"initial_state": "x=1"}, "The state inputs are 'k', 'v'"),
        ({"initial_state": "k=1", "state": ()}, "add --state"),
        ({"input_value": "k=1"}, "use --initial-state"),
    ],
)
def test_a_bad_initial_state_is_explained(options, words):
    with pytest.raises(OptionError, match=words):
        emx_cgen.compile(caching(), **{"state": "*=*_out", "input_dim": "P<=5", **options})


def quantised(body):
    weights = {"one": [1], "two": [2], "end": [9], "s": np.float32(0.5), "z": np.int8(-128), "other": np.int8(7)}
    weights |= {"scales": np.float32([1, 2]), "zeros": np.int8([-5, 9]), "w": np.ones((3, 1), np.int8)}
    return parse_model(f"g (int8[1, 2, 1] x, int8[1, 2, 3] h) => (y, h_out) {{ {body} }}", weights=weights)


SHIFT = "all = Concat<axis = 2>(h, x)  h_out = Slice(all, one, end, two)"


@pytest.mark.parametrize(
    "body",
    [
        f"{SHIFT}  turned = Transpose(h)  y = DequantizeLinear(turned, s, z)",
        f"{SHIFT}  old = Slice(all, one, two, two)  y = DequantizeLinear(old, scales, zeros)",
        f"{SHIFT}  zero = Constant<value = int8 {{3}}>()  y = MatMulInteger(h, w, zero)",
        f"{SHIFT}  sums = QLinearMatMul(h, s, z, w, s, other, s, other)  y = DequantizeLinear(sums, s, other)",
        "codes = Cast<to = 1>(h)  offset = Cast<to = 1>(z)  y = Sub(codes, offset)  h_out = QuantizeLinear(y, s, z)",
    ],
    ids=["moved", "per channel", "MatMulInteger", "QLinear", "only encoded"],
)
def test_a_quantised_state_starts_at_a_real_zero(body):
    (y,) = emx_cgen.load(quantised(body), state="h=h_out").run([np.ones((1, 2, 1), np.int8)])
    assert y.size and not y.any()


def test_several_zero_points_need_an_initial_state_which_is_given_in_codes():
    model = quantised(f"{SHIFT}  a = DequantizeLinear(h, s, z)  b = DequantizeLinear(h, s, other)  y = Add(a, b)")
    with pytest.raises(OptionError, match=r"several zero points.*--initial-state h=VALUE"):
        emx_cgen.compile(model, state="h=h_out")
    (y,) = emx_cgen.load(model, state="h=h_out", initial_state="h=0").run([np.ones((1, 2, 1), np.int8)])
    assert (y == 64 - 3.5).all()
