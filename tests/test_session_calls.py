"""A session in the place of onnxruntime's, its cache, and the capacities that it raises."""

import copy
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_close, floats, parse_model, run_onnxruntime

import emx_cgen
from emx_cgen import compiler
from emx_cgen.errors import RunError, StatusError
from emx_cgen.runner import binding, describing
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.toolchain import BuildOptions

PAIR = parse_model("g (float[N, 3] x, int32[1] k) => (float[N, 3] y, int32[1] z) { y = Relu(x) z = Neg(k) }")
FILLED = parse_model("g (int64[1] n) => (y) { y = ConstantOfShape(n) }")


def test_it_takes_the_calls_of_onnxruntime():
    ours, theirs = emx_cgen.load(PAIR), onnxruntime.InferenceSession(PAIR.SerializeToString())
    for ports in ("get_inputs", "get_outputs"):
        assert getattr(ours, ports)() == [(p.name, p.type, p.shape) for p in getattr(theirs, ports)()]
    for feeds in ({"x": floats(2, 3), "k": np.int32([4])}, {"x": [[1.5, -2, 3]], "k": [7]}):
        for names in (None, [], ["z"], ["z", "y"]):
            assert_close(ours.run(names, feeds), theirs.run(names, feeds))
        assert_close(ours.run(output_names=["y"], input_feed=feeds), theirs.run(["y"], feeds))
    for names in (["w"], "y"):
        with pytest.raises(RunError, match="outputs asked for"):
            ours.run(names, feeds)
    with pytest.raises(RunError, match="'k' is float64"):
        ours.run(None, {**feeds, "k": [0.5]})


def test_read_only_inputs_are_not_copied_and_new_sizes_need_no_expressions(monkeypatch):
    text = """g (float[1, 1, H, W] x) => (y) {
        p = MaxPool<kernel_shape = [3, 2], strides = [2, 3]>(x) y = Resize(p, , s) }"""
    model = parse_model(text, weights={"s": np.float32([1, 1, 1.7, 0.6])})
    session = emx_cgen.load(model, strict_warnings=True)
    monkeypatch.delattr(describing, "evaluate_extent")
    monkeypatch.delattr(binding.Call, "input_buffers")
    for height, width in ((3, 9), (21, 16), (8, 31), (21, 16)):
        x = floats(1, 1, height, width)
        x.flags.writeable = False
        assert_close(session.run([x]), run_onnxruntime(model, {"x": x}))


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """Counts the compilations, with a cache that starts empty."""
    monkeypatch.delenv("EMX_CGEN_VERIFY_IR")
    monkeypatch.setenv("EMX_CGEN_CACHE", str(tmp_path / "cache"))
    calls, real = [], compiler.compile_model
    monkeypatch.setattr(compiler, "compile_model", lambda *args: calls.append(1) or real(*args))
    return calls


def test_a_cached_load_compiles_nothing_until_a_file_or_an_option_changes(compilations, tmp_path):
    path, x, w = tmp_path / "m.onnx", floats(1, 200), floats(200, 150)
    text = "g (float[1, 200] x, float[1] b) => (y) { p = MatMul(x, w) y = Add(p, b) }"
    onnx.save(parse_model(text, weights={"w": w}), path, save_as_external_data=True, location="m.data")
    np.save(tmp_path / "b.npy", np.float32([1]))

    def check(wanted, count, **options):
        session = emx_cgen.load(path, input_value=f"b={tmp_path}/b.npy", **options)
        assert_close(session.run([x]), [wanted], atol=1e-4)
        assert len(compilations) == count and session.report.macs == w.size

    check(x @ w + 1, 1)
    check(x @ w + 1, 1)
    (tmp_path / "m.data").write_bytes((-w).tobytes())
    check(1 - x @ w, 2)
    np.save(tmp_path / "b.npy", np.float32([2]))
    check(2 - x @ w, 3)
    check(2 - x @ w, 4, target="generic")
    for entry in (tmp_path / "cache").rglob("*.val"):
        entry.write_bytes(entry.read_bytes()[:-4] + b"oops")
    check(2 - x @ w, 5)
    script = "import sys, emx_cgen\nemx_cgen.load(sys.argv[1], input_value=sys.argv[2])\n"
    script += "assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, path, f"b={tmp_path}/b.npy"], check=True)


def test_a_cached_load_repeats_its_warnings_and_places_its_errors(compilations):
    model = parse_model("g (float[3] x, int64[1] i) => (y, z) { y = Gather(x, i) z = ConstantOfShape(i) }")
    for _ in range(2):
        with pytest.warns(emx_cgen.CompileWarning, match="bounded by 16"):
            session = emx_cgen.load(model)
        with pytest.raises(StatusError, match=r"at node 'y' \(Gather\)"):
            session.run([floats(3), np.array([3])])
    assert len(compilations) == 1


def test_a_guessed_capacity_grows_and_a_stated_one_holds(tmp_path):
    session = emx_cgen.load(FILLED)
    assert [session.run([np.array([n])])[0].size for n in (3, 200, 5)] == [3, 200, 5]
    with pytest.raises(StatusError, match="max-extent"):
        emx_cgen.load(FILLED, max_extent=64).run([np.array([200])])
    onnx.save(FILLED, tmp_path / "m.onnx")
    session = emx_cgen.load(tmp_path / "m.onnx")
    onnx.save(PAIR, tmp_path / "m.onnx")
    with pytest.raises(RunError, match="file has changed"):
        session.run([np.array([200])])


def test_a_stream_and_its_random_numbers_go_on_after_growing():
    text = """g (int64[1] n, float[1] s) => (y, t) {
        r = RandomUniform<shape = [1]>() t = Add(s, r) y = Expand(t, n) }"""
    growing, roomy = (emx_cgen.load(parse_model(text), state="s=t", max_extent=most) for most in (None, 64))
    for n in (2, 40, 3):
        assert_close(growing.run([np.array([n])]), roomy.run([np.array([n])]), 0, 0)
        growing = copy.copy(growing)


def test_a_length_that_adds_up_durations_has_room_for_each_of_them():
    text = """g (float[1, N] d) => (y) {
        c = Ceil(d) s = ReduceSum<keepdims = 0>(c, last) m = ReduceMax<keepdims = 0>(s) n = Cast<to = 7>(m)
        y = Range(zero, n, one) }"""
    compilation = emx_cgen.compile(parse_model(text, weights={"last": [1], "zero": 0, "one": 1}))
    executable = Executable(compilation.program, compilation.target, BuildOptions(strict_warnings=True))
    durations = np.full((1, 100), 8, np.float32)
    assert executable.run([durations])[0].tolist() == list(range(800))
    with pytest.raises(StatusError, match="max-extent"):
        executable.run([durations + 1])
