"""`while i < n` loops, whose room follows from `n`."""

import numpy as np
import pytest
from support import assert_close, floats, parse_model, run_onnxruntime

import emx_cgen


@pytest.mark.parametrize(("start", "step", "first"), [(0, 1, "Less"), (-4, 3, "Less"), (70, 1, "Greater")])
def test_a_counted_loop_has_room_for_all_its_iterations(start, step, first):
    model = parse_model(
        f"""g (float[N] x) => (y) {{
            n = Size(x)  runs = {first}(start, n)
            last, y = Loop("", runs, start) <body = b (int64 trip, bool on, int64 i) => (bool more, int64 j, item) {{
                by = CastLike(step, i)  j = Add(i, by)  more = Less(j, n)  item = Neg(i) }}> }}""",
        weights={"start": np.int64(start), "step": np.int64(step)},
    )
    session = emx_cgen.load(model)
    assert not session.report.warnings
    for n in (1, 2, 60):
        assert_close(session.run([floats(n)]), run_onnxruntime(model, {"x": floats(n)}))


def test_a_bound_that_the_loop_changes_is_no_trip_count():
    model = parse_model(
        """g (float[2] x) => (y) {
            n = Size(x)  runs = Less(zero, n)
            a, b, y = Loop("", runs, zero, n) <body = b (int64 t, bool on, int64 i, int64 m) => (bool go, j, k, item) {
                j = Add(i, one)  longer = Add(m, one)  k = Min(longer, five)  go = Less(j, m)  item = Neg(i) }> }""",
        weights={name: np.int64(n) for name, n in {"zero": 0, "one": 1, "five": 5}.items()},
    )
    assert emx_cgen.load(model, max_extent=8).run([floats(2)])[0].tolist() == [0, -1, -2, -3, -4]
