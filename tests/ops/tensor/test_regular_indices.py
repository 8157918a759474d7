"""Constant indices on a regular grid become arithmetic; one that is off the grid keeps the table."""

import numpy as np
import pytest
from support import assert_matches_onnxruntime, floats, parse_model

import emx_cgen

GRID = np.stack(np.meshgrid(np.arange(1, 40, 2), np.arange(29, 4, -1), indexing="ij"), -1)
OFF_GRID = np.concatenate([GRID.reshape(-1, 2)[:-1], [[0, 0]]]).reshape(GRID.shape)


def model(tuples, shape="40, 30"):
    text = f"""g (float[{shape}] x, float[20, 25] u) => (a, b, c, d) {{
        a = ScatterND(x, tuples, u)  b = GatherND(x, tuples)  c = Gather(x, rows)  d = ScatterElements(x, rows, u)
    }}"""
    return parse_model(text, weights={"tuples": tuples, "rows": tuples[..., 0]})


@pytest.mark.parametrize("shape", ["40, 30", "N, M"])
@pytest.mark.parametrize("tuples", [GRID, GRID - [40, 30], OFF_GRID], ids=["grid", "negative", "off"])
def test_the_values_are_the_same_with_a_table_or_without(tuples, shape):
    assert_matches_onnxruntime(model(tuples, shape), {"x": floats(40, 30), "u": floats(20, 25)}, rtol=0, atol=0)
    is_regular = tuples is not OFF_GRID and (tuples is GRID or shape != "N, M")
    assert (emx_cgen.compile(model(tuples, shape)).report.weight_bytes == 0) == is_regular


def test_a_grid_is_still_checked_against_a_dynamic_extent():
    prepared = emx_cgen.backend.prepare(model(GRID, "N, 30"))
    with pytest.raises(emx_cgen.errors.StatusError, match="out of range"):
        prepared.run([floats(39, 30), floats(20, 25)])


def test_a_chain_of_assignments_works_in_one_buffer():
    steps = " ".join(f"t{n + 1} = ScatterND(t{n}, row, u)" for n in range(4))
    chain = parse_model(f"g (float[50, 8] t0, float[1, 8] u) => (y) {{ {steps} y = Neg(t4) }}", weights={"row": [[3]]})
    assert emx_cgen.compile(chain).report.workspace_bytes < 50 * 8 * 4 + 64
    assert_matches_onnxruntime(chain, {"t0": floats(50, 8), "u": floats(1, 8)}, rtol=0, atol=0)
