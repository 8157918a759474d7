"""Streams whose axes have misleading names, and merged decoders. onnxruntime is fed its own outputs."""

import numpy as np
import pytest
from support import assert_close, floats, parse_model, run_onnxruntime

import emx_cgen
from emx_cgen.cli import main
from emx_cgen.errors import StatusError

NUMBERS = {name: np.array([n]) for name, n in {"zero": 0, "one": 1, "back": -3, "end": 2**63 - 1}.items()}


def assert_streams(model, steps, **options):
    """Each state NAME starts empty, and its next value is NAME_out, unless that is a stand-in with no rows."""
    session = emx_cgen.load(model, state="*=*_out", **options)
    names = [info.name for info in model.graph.output]
    state = {name.removesuffix("_out"): np.zeros((1, 0, 4), "f") for name in names if name.endswith("_out")}
    for feeds in steps:
        results = dict(zip(names, run_onnxruntime(model, feeds | state)))
        state = {name: new if len(new := results[f"{name}_out"]) else old for name, old in state.items()}
        assert_close(session.run(feeds), [results["y"]])
    return session


def masked(mask_axis, past="P", join="Add(sums, mask)"):
    return parse_model(
        f"""g (float[1, S, 4] x, float[1, "{mask_axis}", 1] mask, float[1, {past}, 4] k) => (y, k_out) {{
            k_out = Concat<axis = 1>(k, x)  sums = Tanh(k_out)  y = {join} }}"""
    )


def masked_steps(lengths):
    return [{"x": floats(1, n, 4, seed=i), "mask": floats(1, sum(lengths[: i + 1]), 1)} for i, n in enumerate(lengths)]


def dims_of(model, **options):
    return list(emx_cgen.compile(model, state="*=*_out", **options).program.signature.dims.values())


@pytest.mark.parametrize("name", ["P + 1", "1+P", "P + S + 1", "P + S", "S", "P"])
def test_a_mask_has_the_length_that_the_graph_needs_whatever_its_name(name):
    assert_streams(masked(name), masked_steps([3, 1, 2]), input_dim="P<=9")


@pytest.mark.parametrize("name", ["P + 1", "S"])
def test_a_false_name_where_nothing_broadcasts(name):
    model = masked(name, join="Concat<axis = 2>(sums, mask)")
    assert_streams(model, masked_steps([3, 3]), input_dim=["P<=9", "S<=9" if name == "S" else "S=3"])


def test_only_a_false_sum_is_a_parameter_and_the_workspace_keeps_a_fixed_size():
    assert dims_of(masked("P + S"), input_dim="P<=9") == ["S"]
    assert dims_of(masked("P + 1"), input_dim=["P<=9", "S=1"]) == []
    compilation = emx_cgen.compile(masked("P + 1"), state="k=k_out", input_dim=["P<=9", "S<=3"])
    assert [dim.capacity for dim in compilation.program.signature.dims] == [3, 12]


def test_a_cache_may_have_the_name_of_the_new_positions():
    assert_streams(masked("S", past="S"), masked_steps([3, 1, 2]), input_dim="S<=9")


@pytest.mark.parametrize("pins", [[], ["S=2"]])
@pytest.mark.parametrize("order", ["window full", "full window"])
def test_a_window_and_a_full_cache_may_share_a_name(order, pins):
    ports = ", ".join(f"float[1, P, 4] {name}" for name in (*order.split(), "twin"))
    model = parse_model(
        f"""g (float[1, S, 4] x, float[1, "P + S", 1] mask, {ports}) => (y, window_out, full_out, twin_out) {{
            a = Concat<axis = 1>(window, x)  window_out = Slice(a, back, end, one)
            n = Neg(x)  b = Concat<axis = 1>(twin, n)  twin_out = Slice(b, back, end, one)
            full_out = Concat<axis = 1>(full, x)  scores = Add(full_out, mask)
            y = Concat<axis = 1>(a, b, scores) }}""",
        weights=NUMBERS,
    )
    options = {"input_dim": ["P<=100", *pins]}
    session = assert_streams(model, masked_steps([2, 2, 2, 2] if pins else [2, 4, 1, 1]), **options)
    assert session.report.state_bytes == 16 + (100 + 3 + 3) * 4 * 4
    assert dims_of(model, **options) == ([] if pins else ["S"])


def merged():
    return parse_model(
        """g (float[1, S, 4] x, float[1, E, 4] sound, float[B, P, 4] own, float[B, F, 4] cross, bool[1] cached)
            => (y, own_out, cross_out) {
            y, own_out, kept = If(cached) <
                then_branch = later () => (r, k, c) {
                    k = Concat<axis = 1>(own, x)  c = Constant<value = float[0, 1, 4] {}>()
                    a = ReduceSum(k, one)  b = ReduceSum(cross, one)  r = Mul(a, b) },
                else_branch = start () => (r, k, c) {
                    k = Identity(x)  c = Tanh(sound)  a = ReduceSum(k, one)  b = ReduceSum(c, one)  r = Mul(a, b) } >
            cross_out = Identity(kept) }""",
        weights=NUMBERS,
    )


def merged_steps(lengths, cached):
    return [
        {"x": floats(1, n, 4, seed=i), "sound": floats(1, 5, 4, seed=9 + i), "cached": np.array([bool(flag)])}
        for i, (n, flag) in enumerate(zip(lengths, cached))
    ]


@pytest.mark.parametrize(
    "options", [{}, {"optimize": False}, {"input_dim": ["B=1", "P<=8", "F=5"]}, {"minimize": "ram"}], ids=str
)
def test_a_merged_decoder_keeps_the_encoders_keys_until_it_starts_anew(options):
    steps = merged_steps([3, 1, 1, 2, 1], [0, 1, 1, 0, 1])
    assert_streams(merged(), steps, **{"input_dim": ["B=1", "P<=8", "F<=6"], **options})


def test_a_merged_decoder_at_its_bound_is_left_as_it_was():
    session = emx_cgen.load(merged(), state="*=*_out", input_dim=["B=1", "P<=4", "F<=6"])
    first, too_long, second = merged_steps([3, 2, 1], [0, 1, 1])
    session.run(first)
    with pytest.raises(StatusError, match="bound of 'P'"):
        session.run(too_long)
    assert_close(session.run(second), assert_streams(merged(), [first], input_dim=["B=1", "P<=4", "F<=6"]).run(second))


def test_a_later_call_of_a_merged_decoder_copies_no_state():
    compilation = emx_cgen.compile(merged(), state="*=*_out", input_dim=["B=1", "P<=999", "F<=5", "S<=2", "E<=5"])
    assert compilation.report.workspace_bytes < 999 * 4 * 4


def test_a_branch_that_empties_a_cache_is_no_stand_in():
    model = parse_model(
        """g (float[1, S, 4] x, float[1, P, 4] k, bool[1] goes_on) => (y, k_out) {
            y, k_out = If(goes_on) <
                then_branch = more () => (r, t) { t = Concat<axis = 1>(k, x)  r = Neg(t) },
                else_branch = flush () => (r, t) { r = Abs(k)  t = Constant<value = float[1, 0, 4] {}>() } > }"""
    )
    steps = [{"x": floats(1, 2, 4, seed=i), "goes_on": np.array([bool(n)])} for i, n in enumerate([1, 1, 0, 1])]
    assert_streams(model, steps, input_dim="P<=8")


def test_verify_does_not_hold_the_first_call_to_a_check_of_the_later_branch(tmp_path):
    model = parse_model(
        """g (float[1, E, 4] sound, float[1, F, 4] cross, bool[1] cached) => (y, cross_out) {
            y, cross_out = If(cached) <
                then_branch = later () => (r, c) {
                    c = Constant<value = float[0, 1, 4] {}>()  r = Gather<axis = 1>(cross, zero) },
                else_branch = start () => (r, c) { c = Neg(sound)  r = Gather<axis = 1>(c, zero) } > }""",
        weights=NUMBERS,
    )
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert main(["verify", str(tmp_path / "m.onnx"), "--state=*=*_out", "--input-dim=F<=9", "--steps=3"]) == 0
