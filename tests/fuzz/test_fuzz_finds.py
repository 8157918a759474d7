"""What the fuzzer has found, each cut down to its cause."""

import numpy as np
import pytest
from support import assert_matches_onnxruntime, floats, parse_model

import emx_cgen


def i64(*values):
    return np.array(values, np.int64)


# The input's declared and actual shapes, the nodes, and the weights.
FINDS = {
    "a slice to the end of a grown axis": (
        "N, 2, W",
        (2, 2, 5),
        "wide = Pad(x, pads)  cut = Slice(wide, start, end, axis, step)  y = Conv(cut, w)",
        {
            "pads": i64(1, 0, 2, 0, 0, 3),
            "start": i64(2**62),
            "end": i64(0),
            "axis": i64(2),
            "step": i64(-1),
            "w": floats(4, 2, 3),
        },
    ),
    "an extent that is 0 at the typical size": (
        "1, 16, 3, W",
        (1, 16, 3, 9010),
        "tail = Slice(x, start, end, axis)  a = Conv<group = 16>(tail, w)  y = Conv(a, v)",
        {"start": i64(9000), "end": i64(2**62), "axis": i64(3), "w": floats(16, 1, 3, 1), "v": floats(16, 16, 1, 1)},
    ),
    "extents that come from floats": (
        "N, 2, H, W",
        (1, 2, 4, 7),
        'b = Resize<keep_aspect_ratio_policy = "not_larger", axes = [2, 3], mode = "linear">(x, , , s)  y = Neg(b)',
        {"s": i64(6, 14)},
    ),
}


@pytest.mark.parametrize("name", FINDS)
def test_a_find_stays_fixed(name):
    declared, shape, nodes, weights = FINDS[name]
    model = parse_model(f"g (float[{declared}] x) => (y) {{ {nodes} }}", weights=weights)
    assert_matches_onnxruntime(model, {"x": floats(*shape)})


@pytest.mark.parametrize("length", ["33", "N"])
def test_pads_from_data_have_room_beyond_the_input(length):
    graph = f"g (float[{length}] x, int64[2] pads) => (y) {{ wide = Pad(x, pads)  y = MatMul(wide, w) }}"
    assert_matches_onnxruntime(parse_model(graph, weights={"w": floats(37, 2)}), {"x": floats(33), "pads": i64(2, 2)})


def test_a_fixed_extent_may_be_larger_than_the_bound_that_was_assumed():
    graph = "g (float[2,6] x, int64[2] repeats) => (y) { wide = Tile(x, repeats)  y = MatMul(wide, w) }"
    model = parse_model(graph, weights={"w": floats(42, 2)})
    assert_matches_onnxruntime(model, {"x": floats(2, 6), "repeats": i64(1, 7)})
    with pytest.raises(emx_cgen.CompileError, match="larger --max-extent"):
        emx_cgen.compile(model, max_extent=20)


def test_a_branch_whose_result_is_always_empty_leaves_no_unused_buffer():
    graph = """g (float[H, W] x, int64[1] k) => (y) {
        w = Shape<start = 1>(x)  end = Abs(k)  t = Less(w, end)
        y = If<then_branch = one () => (u) { u = Slice(x, w, end, columns) },
               else_branch = other () => (v) { v = Slice(x, end, w, rows) }>(t) }"""
    model = parse_model(graph, weights={"rows": i64(0), "columns": i64(1)})
    for k in (1, 4):
        assert_matches_onnxruntime(model, {"x": floats(5, 3), "k": i64(k)})


def test_a_recurrence_over_a_batch_that_data_decides():
    graph = """g (float[4,5,3] x, int64[1] end) => (y) {
        part = Slice(x, start, end, axis)  y = GRU<hidden_size = 2>(part, w, r) }"""
    weights = {"start": i64(0), "axis": i64(1), "w": floats(1, 6, 3), "r": floats(1, 6, 2)}
    model = parse_model(graph, weights=weights)
    assert_matches_onnxruntime(model, {"x": floats(4, 5, 3), "end": i64(3)})


@pytest.mark.emulator
def test_a_conditional_conversion_assembles_with_helium():
    graph = """g (float[2] x) => (y) <float s = {0.0078125}, int8 z = {3}, float t = {1}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s)  p = MatMul(d, d)
        r = QuantizeLinear(p, t)  y = DequantizeLinear(r, t) }"""
    assert_matches_onnxruntime(parse_model(graph), {"x": np.ones(2, np.float32)}, target="cortex-m55")
