"""`emx_cgen.load`, which runs a model in this process."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from support import assert_close, floats, parse_model

import emx_cgen
from emx_cgen.errors import OptionError, RunError, StatusError

W = floats(200, 150)  # enough to go to a weight file


@pytest.fixture(scope="module")
def session():
    text = "g (float[N, 200] x, int64[1] i) => (y, z) { p = MatMul(x, w) y = Relu(p) z = Gather<axis = 1>(x, i) }"
    return emx_cgen.load(parse_model(text, weights={"w": W}), strict_warnings=True)


def test_inputs_come_by_name_or_in_order_in_any_size_and_layout(session):
    for rows in (3, 0, 3, 17, 3):
        x, i = floats(rows, 200), np.array([-2])
        misaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
        for feeds in ({"i": i, "x": x}, [x, i], (np.asfortranarray(x), [-2]), [misaligned, i]):
            assert_close(session.run(feeds), [np.maximum(x @ W, 0), x[:, -2:-1]], atol=1e-4)


def test_results_are_the_callers_own(session):
    first, second = (session.run([floats(2, 200, seed=seed), np.array([0])])[1] for seed in (0, 1))
    assert first.flags.writeable and np.array_equal(first, floats(2, 200)[:, :1]) and not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("feeds", "words"),
    [
        ([np.zeros((2, 200)), np.array([0])], r"'x' is float64\[2, 200\]"),
        ([np.zeros((2, 200), ">f4" if np.little_endian else "<f4"), np.array([0])], "'x' is .f4"),
        ([floats(2, 199), np.array([0])], r"takes float32\[N, 200\]"),
        ([floats(200), np.array([0])], r"float32\[200\]"),
        ([floats(2, 200), None], "'i' is object"),
        ([floats(2, 200)], "1 inputs were given"),
        ({"x": floats(2, 200), "j": np.array([0])}, r"the model's are \['x', 'i'\]"),
        (floats(2, 200), "give a dict or a list"),
        ([floats(2, 200), np.array([200])], "at node 'z' .Gather.: an index is out of range"),
    ],
)
def test_wrong_inputs_are_exceptions(session, feeds, words):
    session.run([floats(2, 200), np.array([0])])
    with pytest.raises(RunError, match=words):
        session.run(feeds)


def test_threads_share_a_session(session):
    batches = [floats(40, 200, seed=seed) for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: session.run([x, np.array([0])])[0], batches))
    assert_close(results, [np.maximum(x @ W, 0) for x in batches], atol=1e-4)


def test_values_that_are_no_plain_arrays():
    model = parse_model(
        """g (string[N] s, int4[3] q, seq(float[2]) items) => (both, found, wide, joined) {
            both = StringConcat(s, s)
            wide = Cast<to = 6>(q)
            found = NonZero(wide)
            joined = ConcatFromSequence<axis = 0>(items)
        }"""
    )
    session = emx_cgen.load(model)
    feeds = [np.array(["a", "é"]), np.array([-3, 0, 7], ml_dtypes.int4), [floats(2), floats(2, seed=1)]]
    both, found, wide, joined = session.run(feeds)
    assert (both.tolist(), found.tolist(), wide.tolist()) == (["aa", "éé"], [[0, 2]], [-3, 0, 7])
    assert np.array_equal(joined, np.concatenate(feeds[2]))
    assert session.run([np.array(["a" * 400]), *feeds[1:]])[0].tolist() == ["a" * 800]
    with pytest.raises(StatusError, match="string-capacity"):
        emx_cgen.load(model, string_capacity=64).run([np.array(["a" * 40]), *feeds[1:]])


def test_two_sessions_keep_their_own_weights():
    text = "g (float[1, 200] x) => (y) { y = MatMul(x, w) }"
    sessions = [emx_cgen.load(parse_model(text, weights={"w": w})) for w in (W, -W)]
    x = floats(1, 200)
    assert_close([session.run([x])[0] for session in sessions], [x @ W, x @ -W], atol=1e-4)


def test_code_for_another_machine_is_refused():
    with pytest.raises(OptionError, match="cannot run code for cortex-m4"):
        emx_cgen.load(parse_model("g (float[1] x) => (y) { y = Neg(x) }"), target="cortex-m4")
