"""What keeps a stream from going wrong unnoticed, in a session and in C."""

import numpy as np
import pytest
from c_support import SANITIZERS, run_main, write_model
from support import parse_model

import emx_cgen
from emx_cgen.errors import StatusError

SUM = "t = Add(s, x)"
LOOKUP = "y = Gather(t, i)"
BRANCH = """ok = Cast<to = 9>(i) t = If(ok) <
    then_branch = a () => (float[4] u) { u = Add(s, x) }, else_branch = b () => (float[4] v) { v = Add(x, s) }>"""
ONES = np.ones(4, np.float32)


def stream(body):
    return parse_model(f"g (int64[1] i, float[4] x, float[4] s) => (float[1] y, float[4] t) {{ {body} }}")


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    "body",
    [f"{SUM} {LOOKUP}", f"{BRANCH} {LOOKUP}", f"z = Gather(x, i) old = Slice(s, zero, one) y = Add(old, z) {SUM}"],
    ids=["after", "branch", "before"],
)
def test_after_a_failure_the_stream_is_as_it_was_or_refuses_calls(body, optimize):
    model = stream(body)
    model.graph.initializer.extend(parse_model("g () => () {}", weights={"zero": [0], "one": [1]}).graph.initializer)
    session = emx_cgen.load(model, state="s=t", optimize=optimize, strict_warnings=True)
    for _ in range(2):
        assert session.run([np.array([0]), ONES])[0] == 1
        with pytest.raises(StatusError, match="out of range"):
            session.run([np.array([7]), ONES])
        try:
            assert session.run([np.array([0]), ONES])[0] == 2
        except StatusError as error:
            assert error.status == 7 and "reset the stream" in str(error) and not body.endswith(SUM)
        session.reset()


def test_c_refuses_until_a_reset_or_a_saved_copy(tmp_path):
    write_model(tmp_path, stream(f"{SUM} {LOOKUP}"), state="s=t")
    main = """#include "model.h"
    int main(void) {
        struct { uint64_t words[MODEL_STATE_BYTES / 8]; } state, saved;
        unsigned char workspace[MODEL_WORKSPACE_BYTES];
        const int64_t good = 0, bad = 7;
        const float x[4] = {1, 1, 1, 1};
        float y;
        model_reset(&state);
        EXPECT(model_step(&state, workspace, &good, x, &y) == MODEL_OK && y == 1);
        saved = state;
        EXPECT(model_step(&state, workspace, &bad, x, &y) == MODEL_INDEX_OUT_OF_RANGE);
        EXPECT(model_step(&state, workspace, &good, x, &y) == MODEL_NEEDS_RESET);
        EXPECT(model_step(&state, workspace, &good, x, &y) == MODEL_NEEDS_RESET);
        EXPECT(model_step(&saved, workspace, &good, x, &y) == MODEL_OK && y == 2);
        model_reset(&state);
        EXPECT(model_step(&state, workspace, &good, x, &y) == MODEL_OK && y == 1);
        return 0;
    }"""
    run_main(tmp_path, main, "model.c", *SANITIZERS)


def test_a_failure_after_appending_leaves_the_cache_as_it_was():
    text = "g (int64[1] i, float[1] x, float[P] s) => (y, t) { t = Concat<axis = 0>(s, x) y = Gather(t, i) }"
    session = emx_cgen.load(parse_model(text), state="s=t", input_dim="P<=4")
    with pytest.raises(StatusError, match="out of range"):
        session.run([np.array([1]), np.float32([5])])
    assert session.run([np.array([0]), np.float32([6])])[0] == 6


BATCHED = parse_model("g (float[B, 2] x, float[B, 2] s) => (y, t) { t = Add(s, x) y = Identity(t) }")


def test_a_session_refuses_a_batch_that_changes():
    session, three, two = (
        emx_cgen.load(BATCHED, state="s=t", input_dim="B<=4"),
        np.ones((3, 2), "f"),
        np.ones((2, 2), "f"),
    )
    for first, other in ((three, two), (two, three)):
        session.run([first])
        with pytest.raises(StatusError, match=f"B is {len(other)}, but was {len(first)}"):
            session.run([other])
        assert (session.run([first])[0] == 2).all()
        session.reset()


def test_c_refuses_a_batch_that_changes(tmp_path):
    write_model(tmp_path, BATCHED, state="s=t", input_dim="B<=4")
    main = """#include "model.h"
    int main(void) {
        static uint64_t state[MODEL_STATE_BYTES / 8];
        unsigned char workspace[MODEL_WORKSPACE_BYTES];
        const float x[8] = {1, 1, 1, 1, 1, 1, 1, 1};
        float y[8];
        EXPECT(model_step(state, workspace, 5, x, y) == MODEL_CAPACITY_EXCEEDED);
        EXPECT(model_step(state, workspace, 2, x, y) == MODEL_OK);
        EXPECT(model_step(state, workspace, 3, x, y) == MODEL_SHAPE_MISMATCH);
        EXPECT(model_step(state, workspace, 0, x, y) == MODEL_SHAPE_MISMATCH);
        EXPECT(model_step(state, workspace, 2, x, y) == MODEL_OK && y[3] == 2);
        model_reset(state);
        EXPECT(model_step(state, workspace, 3, x, y) == MODEL_OK && y[5] == 1);
        return 0;
    }"""
    run_main(tmp_path, main, "model.c", *SANITIZERS)


@pytest.mark.parametrize(
    ("name", "dims"), [("model", "t T n"), ("model", "t n T"), ("NET", "OK Ok n"), ("size", "t u n")]
)
def test_each_dimension_has_a_function_and_a_macro_of_its_own(tmp_path, name, dims):
    first, second, length = dims.split()
    text = f"""g (float[{length}] x, float[{first}] a, float[{second}] b) => (y, c, d) {{
        c = Concat<axis = 0>(a, x) d = Concat<axis = 0>(b, x, x) y = Neg(x) }}"""
    bounds = [f"{first}<=8", f"{second}<=64", f"{length}<=2"]
    compilation = write_model(tmp_path, parse_model(text), model_name=name, state=["a=c", "b=d"], input_dim=bounds)
    signature = compilation.program.signature
    macros = [f"{getter.upper()}_MAX" for getter in signature.state.getters.values()]
    macros += [f"{name}_{dim}_MAX".upper() for dim in signature.dims.values()]
    holds = " && ".join(f"{macro} == {bound}" for macro, bound in zip(macros, (8, 64, 2), strict=True))
    run_main(tmp_path, f'#include "{name}.h"\nint main(void) {{ EXPECT({holds}); return 0; }}', f"{name}.c")


@pytest.mark.parametrize(
    "value",
    [
        np.full((2, 3, 4), -128, np.int8),
        np.broadcast_to(np.arange(3, dtype=np.uint8)[:, None], (2, 3, 4)),
        np.broadcast_to(np.arange(8, dtype=np.float16).reshape(2, 1, 4), (2, 3, 4)),
        np.arange(24).reshape(2, 3, 4) - 2**40,
        np.arange(24).reshape(2, 3, 4) % 5 == 0,
        np.broadcast_to(np.float32([0.0, -0.0, np.inf, 0.1]), (2, 3, 4)),
    ],
    ids=lambda value: value.dtype.name,
)
def test_reset_writes_the_initial_state_and_stores_what_repeats_once(tmp_path, value):
    kind = value.dtype.name.replace("float32", "float")
    text = f"g ({kind}[2, 3, 4] x, {kind}[2, 3, 4] s) => (y, t) {{ t = Identity(x) y = Identity(s) }}"
    np.save(tmp_path / "s.npy", value)
    session = emx_cgen.load(parse_model(text), state="s=t", initial_state=f"s={tmp_path}/s.npy", strict_warnings=True)
    for _ in range(2):
        first, second = (session.run([np.ones_like(value)])[0] for _ in range(2))
        assert first.tobytes() == value.tobytes() and (second == 1).all()
        session.reset()
    distinct = np.prod([n for n, stride in zip(value.shape, value.strides) if stride]) if value.dtype != "i1" else 1
    compiled = emx_cgen.compile(parse_model(text), state="s=t", initial_state={"s": value})
    assert compiled.program.signature.state.table_bytes == distinct * value.itemsize
