"""`--state`: streams are held against onnxruntime, which is fed its own outputs."""

import subprocess

import numpy as np
import pytest
from support import assert_close, floats, parse_model, run_onnxruntime

import emx_cgen
from emx_cgen.cli import main
from emx_cgen.errors import CompileError, StatusError
from emx_cgen.frontend.state_pairs import likely_state
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.toolchain import BuildOptions

NUMBERS = {name: np.array([n]) for name, n in {"zero": 0, "one": 1, "two": 2, "back": -3, "end": 99}.items()}
CACHE = {"state": "past.*=present.*", "input_dim": ["P<=12", "B=2"]}


def decoder():
    return parse_model(
        """g (float[B, S, 8] x, float[B, "P + S"] mask, float[B, 2, P, 4] "past.key", float[B, 2, P, 4] "past.value")
            => (y, float[B, 2, ?, 4] "present.key", float[B, 2, ?, 4] "present.value") {
            p = MatMul(x, w)
            split = Reshape(p, heads)
            q = Transpose<perm = [0, 2, 1, 3]>(split)
            k = Tanh(q)
            "present.key" = Concat<axis = 2>("past.key", k)
            values = Concat<axis = 2>("past.value", q)
            "present.value" = Identity(values)
            keys = Transpose<perm = [0, 1, 3, 2]>("present.key")
            scores = MatMul(q, keys)
            bias = Unsqueeze(mask, inner)
            biased = Add(scores, bias)
            weights = Softmax(biased)
            y = MatMul(weights, values)
        }""",
        weights={"w": floats(8, 8) / 3, "heads": [0, 0, 2, 4], "inner": [1, 2]},
    )


def decoder_steps(lengths):
    return [{"x": floats(2, n, 8, seed=i), "mask": floats(2, sum(lengths[: i + 1]))} for i, n in enumerate(lengths)]


def reference(model, pairs, state, steps):
    names, wanted = [info.name for info in model.graph.output], []
    for feeds in steps:
        results = dict(zip(names, run_onnxruntime(model, feeds | state)))
        state = {name: results[output] for name, output in pairs.items()}
        wanted.append([value for name, value in results.items() if name not in pairs.values()])
    return wanted


def decoder_reference(steps):
    pairs = {f"past.{part}": f"present.{part}" for part in ("key", "value")}
    return reference(decoder(), pairs, dict.fromkeys(pairs, np.zeros((2, 2, 0, 4), np.float32)), steps)


def play(model, steps, **options):
    compilation = emx_cgen.compile(model, **{"target": "native", **options})
    build = BuildOptions(strict_warnings=True, sanitize=compilation.target.name == "native")
    return Executable(compilation.program, compilation.target, build).play(list(s.values()) for s in steps)


def assert_streams(body, shapes, inputs="", steps=None, **options):
    """Each state NAME is a float tensor whose next value is NAME_out."""
    declared = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    pairs = {name: f"{name}_out" for name in shapes}
    text = f"g (float[1, 4] x, {inputs} {declared}) => (y, {', '.join(pairs.values())}) {{ {body} }}"
    model = parse_model(text, 24, NUMBERS | {"row": [[0]], "second": [[1]], "w": floats(4, 4)})
    steps = [{"x": floats(1, 4, seed=n), **(steps[n] if steps else {})} for n in range(5)]
    zeros = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    assert_close(play(model, steps, state="*=*_out", **options), reference(model, pairs, zeros, steps))
    return emx_cgen.compile(model, state="*=*_out", **options).report


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"target": "powerpc"}], ids=str)
def test_a_cache_grows_by_any_number_of_positions(options):
    steps = decoder_steps([5, 1, 1, 3, 2])
    assert_close(play(decoder(), steps, **CACHE, **options), decoder_reference(steps))


def test_appending_needs_no_second_copy():
    text = "g (float[2, 1, 4] x, float[2, P, 4] s) => (y, t) { t = Concat<axis = 1>(s, x) y = ReduceSum(t) }"
    report = emx_cgen.compile(parse_model(text), state="s=t", input_dim="P<=1000").report
    assert (report.state_bytes, report.workspace_bytes) == (16 + 2 * 1000 * 4 * 4, 1)


def test_a_call_that_fails_leaves_the_stream_as_it_was_and_reset_starts_anew():
    session, steps = emx_cgen.load(decoder(), **CACHE), decoder_steps([9, 3])
    for _ in range(2):
        first = session.run(steps[0])
        with pytest.raises(StatusError, match="status 2"):
            session.run({"x": floats(2, 4, 8), "mask": floats(2, 13)})
        with pytest.raises(emx_cgen.errors.RunError, match=r"'mask' is float32.*with P = 9"):
            session.run({"x": floats(2, 3, 8), "mask": floats(2, 3)})
        assert_close([first, session.run(steps[1])], decoder_reference(steps))
        session.reset()


def test_states_that_overwrite_what_is_still_to_be_read():
    """A swap, a shift, a transpose, a product, a value that is read after its successor is made, and no change."""
    body = """a_out = Add(b, x)  b_out = Neg(a)
        longer = Concat<axis = 0>(c, x)  c_out = Slice(longer, one, end, zero)
        turned = Transpose(d)  d_out = Add(turned, x)
        product = MatMul(e, w)  e_out = Sub(product, x)
        late = Slice(f, zero, one, zero)  f_out = Add(f, x)  g_out = Identity(g)
        y = Concat<axis = 0>(a, b, c, d, e, late, f_out, g)"""
    shapes = {"a": (1, 4), "b": (1, 4), "c": (3, 4), "d": (4, 4), "e": (2, 4), "f": (2, 4), "g": (1, 4)}
    for optimize in (True, False):
        assert_streams(body, shapes, optimize=optimize)


def test_assignments_store_only_their_slices():
    body = """before = Slice(s, one, two, zero)  sum = Add(before, x)  t = ScatterND(s, row, sum)
        fresh = Slice(t, zero, one, zero)  scaled = Mul(fresh, x)  s_out = ScatterND(t, second, scaled)
        cube = Unsqueeze(x, zero)  k_out = TensorScatter(k, cube, at)  flat = Squeeze(k_out, zero)
        a = ReduceSum(s_out, zero)  b = ReduceSum(flat, zero)  y = Add(a, b)"""
    steps = [{"at": np.array([n])} for n in (0, 499, 7, 7, 1)]
    report = assert_streams(body, {"s": (500, 4), "k": (1, 500, 4)}, "int64[1] at,", steps)
    assert report.workspace_bytes < 200


@pytest.mark.parametrize("read", ["s_out", "u", "s"])
def test_a_transposed_cache_is_updated_in_place_unless_its_old_value_is_read_later(read):
    body = f"""turned = Transpose<perm = [1, 2, 0]>(s)  pair = Concat<axis = 0>(x, x)  column = Transpose(pair)
        new = Unsqueeze(column, zero)  where = Unsqueeze(at, one)  t = ScatterND(turned, where, new)
        u = ScatterND<reduction = "add">(t, second, new)  s_out = Transpose<perm = [2, 0, 1]>(u)
        y = ReduceSum({read}, {"zero" if read == "u" else "one"})"""
    steps = [{"at": np.array([n])} for n in (0, 299, 7, -1, 1)]
    report = assert_streams(body, {"s": (2, 300, 4)}, "int64[1] at,", steps)
    assert (report.workspace_bytes < 200) == (read != "s")


@pytest.mark.parametrize(
    ("place", "read", "is_in_place"), [("second", "s_out", True), ("row", "s_out", False), ("second", "s", False)]
)
def test_assignments_within_a_slice(place, read, is_in_place):
    """In place only if the slice goes back where it came from, and the old state is not read meanwhile."""
    body = """i = Squeeze(one)  half = Gather(s, i)  old = Slice(half, zero, one, zero)  sum = Add(old, x)
        t = ScatterND(half, row, sum)  u = ScatterND(t, second, x)  whole = Unsqueeze(u, zero)"""
    lines = [f"s_out = ScatterND(s, {place}, whole)", f"y = ReduceSum({read}, one)"]
    report = assert_streams("  ".join([body, *lines[:: 1 if read == "s_out" else -1]]), {"s": (2, 100, 4)})
    assert (report.workspace_bytes < 1600) == is_in_place


def test_assignments_whose_operand_is_read_later_or_holds_the_updates():
    body = """s_out = ScatterND(s, row, x)  moved = Slice(k, zero, two, zero)
        places = Concat<axis = 0>(second, row)  t = ScatterND(k, places, moved)  k_out = ScatterND(t, row, x)
        y = Concat<axis = 0>(s, s_out, t)"""
    assert_streams(body, {"s": (3, 4), "k": (3, 4)})


@pytest.mark.parametrize(
    "update",
    [
        "all = Concat<axis = 0>(s, x)  t = Slice(all, back, end, zero)",
        "t = Concat<axis = 0>(x, s)",
        "sums = ReduceSum<keepdims = 0>(x, one)  n = Greater(sums, nothing)  u = Compress<axis = 0>(x, n) "
        "t = Concat<axis = 0>(s, u)",
    ],
    ids=["window", "prepended", "counted"],
)
def test_growth_that_is_no_plain_appending(update):
    text = f"g (float[N, 4] x, float[P, 4] s) => (y, t) {{ {update}  y = Concat<axis = 0>(s, t) }}"
    model = parse_model(text, weights=NUMBERS | {"nothing": np.float32(0)})
    steps = [{"x": floats(rows, 4, seed=n)} for n, rows in enumerate([2, 3, 0, 1, 2])]
    wanted = reference(model, {"s": "t"}, {"s": np.zeros((0, 4), np.float32)}, steps)
    assert_close(play(model, steps, state="s=t", input_dim="P<=8"), wanted)


def test_a_bounded_batch_keeps_a_stream_in_each_row():
    model = parse_model("g (float[2, B] x, float[2, B] s) => (y, t) { t = Add(s, x) y = Mul(t, s) }")
    steps = [{"x": floats(2, 3, seed=n)} for n in range(3)]
    wanted = reference(model, {"s": "t"}, {"s": np.zeros((2, 3), np.float32)}, steps)
    assert_close(play(model, steps, state="s=t", input_dim="B<=5"), wanted)


def test_the_c_interface_forks_a_stream_by_copying_its_bytes(tmp_path):
    text = "g (float[N] x, float[past] s) => (y, t) { t = Concat<axis = 0>(s, x) y = ReduceSum(t) }"
    for name, content in emx_cgen.compile(parse_model(text), state="s=t", input_dim=["past<=4", "N<=3"]).files.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "main.c").write_text(
        """#include "model.h"
        #include <stdio.h>
        int main(void) {
            struct { uint64_t words[MODEL_STATE_BYTES / 8]; } first, second;
            unsigned char workspace[MODEL_WORKSPACE_BYTES];
            const float x[] = {1, 20, 300};
            float y;
            model_reset(&first);
            model_step(&first, workspace, 2, x, &y);
            second = first;
            const int status = model_step(&first, workspace, 3, x, &y);
            model_step(&first, workspace, 1, &x[2], &y);
            printf("%d %g %d ", status == MODEL_CAPACITY_EXCEEDED, y, model_past(&first));
            model_step(&second, workspace, 2, x, &y);
            printf("%g %d %d", y, model_past(&second), MODEL_PAST_MAX);
        }"""
    )
    subprocess.run(
        ["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "main.c", "model.c", "-lm"], cwd=tmp_path, check=True
    )
    assert subprocess.check_output(["./a.out"], cwd=tmp_path, text=True) == "1 321 3 42 4 4"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"state": "past.key"}, "pairs no input with an output"),
        ({"state": "past.*=present.key"}, "one \\* on both sides"),
        ({"state": ["past.key=present.key", "past.key=y"]}, "from both 'present.key' and 'y'"),
        ({"input_dim": "B=2"}, "no bound for 'P'; .* --input-dim 'P<=512'"),
        ({"input_dim": "P<=12"}, "pin or bound each of those"),
        ({"input_dim": ["P=3", "B=2", "S=1"]}, "only a dimension that no other input has can grow"),
        ({"input_dim": ["P<=3", "B=2", "S=4"]}, "outgrows its bound in the first call"),
        ({"state": "x=y"}, "feeds 'x', which is float32.* from 'y'"),
        ({"emit_testbench": True}, "testbench makes one call"),
    ],
)
def test_what_cannot_be_state_is_explained(options, words):
    pinned = {"input_dim": ["B=2", "S=1"]} if options.get("state") == "x=y" else {}
    with pytest.raises(CompileError, match=words):
        emx_cgen.compile(decoder(), **CACHE | options | pinned)


def test_an_axis_that_would_stay_empty_is_refused():
    model = parse_model("g (float[1] x, float[width] s) => (y, t) { t = Add(s, x) y = Neg(x) }")
    with pytest.raises(CompileError, match="'width' starts at 0 and never grows; pin it"):
        emx_cgen.compile(model, state="s=t", input_dim="width<=8")


def test_the_commands(tmp_path, capsys):
    path = tmp_path / "decoder.onnx"
    path.write_bytes(decoder().SerializeToString())
    assert main(["compile", str(path)]) == 0
    assert "add --state 'past*=present*'" in capsys.readouterr().err
    assert main(["verify", str(path), "--atol", "1e-5"]) == 0  # the mask's length is the sum that its name says
    assert "P + S=32" in (out := capsys.readouterr().out) and "OK" in out
    flags = ["--state", "past*=present*", "--input-dim", "P<=9", "--input-dim", "B=1", "--atol", "1e-5"]
    assert main(["verify", str(path), *flags, "--output", "y[:, :, -1]"]) == 0
    assert "Steps: 6" in (out := capsys.readouterr().out) and "OK" in out
    assert main(["bench", str(path), *flags, "--steps", "3", "--rounds", "1"]) == 0
    assert "step 3 of the stream" in (out := capsys.readouterr().out) and "over onnxruntime's" in out


@pytest.mark.parametrize(
    ("ports", "settings"),
    [
        ("(float[3] x, float[2] h0, float[2] c0) => (float[3] y, float[2] hn, float[2] cn)", ["*0=*n"]),
        ("(float[3] x, float[2] cache) => (float[3] y, float[2] cache_out)", ["cache=cache_out"]),
        ("(float[3] x, float[2] cache) => (float[3] y, float[5] cache_out)", []),
        (
            "(float[1,T,80] chunk, float[2,t1,8] att_cache, float[2,4] cnn_cache) => "
            "(float[1,U,9] out, float[2,t2,d] r_att_cache, float[2,4] r_cnn_cache)",
            ["att_cache=r_att_cache", "cnn_cache=r_cnn_cache"],
        ),
        ("(float[1,9] input_1, float[2,4] input_2) => (float[1,9] mask, float[2,4] stack)", ["input_2=stack"]),
        ("(float[9] x, float[4] a, float[4] b) => (float[9] y, float[4] p, float[4] q)", []),
        ("(float[9] x, float[4] bias) => (float[4] y)", []),
        ("(float[3] image) => (float[3] image_out)", []),
    ],
)
def test_what_looks_like_state(ports, settings):
    assert likely_state(parse_model(f"g {ports} {{}}")) == settings
