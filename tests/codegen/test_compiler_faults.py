"""Correct C that some C compilers get wrong, and that the generated code steers around."""

import numpy as np
import pytest
from support import assert_close, assert_matches_onnxruntime, floats, parse_model, run_compiled

# GCC 12.1 and 12.2 copy a constant of 32 or 64 bytes that is one word repeated, and then zeros, as that word alone.
REPEATED_THEN_ZERO = {
    "int64": np.int64([*range(16), 7, 7, 0, 0]),
    "float": np.float32([*range(32), *[1] * 8, *[0] * 8]),
    "string": np.array(["abcdefghabcdefgh"], object),
}
COPIES = {
    "an output": "y = Identity(w)",
    "a branch's result": """y = If<then_branch = one () => (u) { u = Identity(w) },
        else_branch = other () => (v) { v = Identity(x) }>(go)""",
    "a loop's first state": """y = Loop<body = turn (int64 i, bool more, u) => (again, v) {
        again = Not(more)  v = Identity(x) }>(, stop, w)""",
}


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("kind", REPEATED_THEN_ZERO)
def test_a_constant_that_ends_in_zeros_is_copied_whole(kind, copy):
    w = REPEATED_THEN_ZERO[kind]
    graph = f"g ({kind}[{w.size}] x, bool go, bool stop) => (y) {{ {COPIES[copy]} }}"
    inputs = {"x": np.full_like(w, "" if kind == "string" else 3), "go": np.array(True), "stop": np.array(False)}
    results = run_compiled(parse_model(graph, weights={"w": w}), inputs, target="native", string_capacity=32)
    assert_close(results, [w], rtol=0, atol=0)


# GCC 11 to 13 may count some terms twice, in a float sum whose short inner loop reads out of order.
REORDERINGS = {
    "reversed": ((32, 2), "Slice(x, last, lowest, last, last)"),
    "reversed fours": ((32, 4), "Slice(x, last, lowest, last, last)"),
    "transposed": ((32, 2, 2), "Transpose<perm = [0, 2, 1]>(x)"),
}


@pytest.mark.parametrize("cflags", ["-O2", "-O3"])
@pytest.mark.parametrize("reduction", ["ReduceSum", "ReduceProd"])
@pytest.mark.parametrize("order", REORDERINGS)
def test_a_reduction_that_reads_out_of_order_takes_each_term_once(order, reduction, cflags):
    shape, moved = REORDERINGS[order]
    graph = f"g (float{list(shape)} x) => (y) {{ moved = {moved}  y = {reduction}(moved) }}"
    model = parse_model(graph, weights={"last": [-1], "lowest": [-100]})
    assert_matches_onnxruntime(model, {"x": 1 + floats(*shape) / 8}, target="generic", cflags=cflags)
