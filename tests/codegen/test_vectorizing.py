"""Each way in which a layer becomes vectors, at sizes that leave a remainder, against the plain scalar C."""

import re
import shutil
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from firmware_support import require_target
from support import assert_close, assert_matches_onnxruntime, floats, parse_model, run_compiled

import emx_cgen
from emx_cgen import compiler
from emx_cgen.targets import find_target

pytestmark = pytest.mark.skipif(not find_target("native").vector_bytes, reason="this machine has no vectors")

# Of x[n, 9, h, w]. `last` has its channels last in memory, and `pairs` has rows of two.
LAYERS = (
    "Softmax<axis=1>(x)",
    "Softmax<axis=2>(x)",
    "Softmax(x)",
    "Softmax(pairs)",
    "Softmax<axis=1>(last)",
    "LogSoftmax<axis=1>(x)",
    "ArgMax<axis=1>(x)",
    "ArgMin<axis=1, select_last_index=1>(x)",
    "ArgMax<axis=3>(x)",
    "ArgMin<axis=3, select_last_index=1>(x)",
    "ReduceSum(x, one)",
    "MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x)",
    "MaxPool<kernel_shape=[3, 3], pads=[1, 2, 0, 1], strides=[2, 2], ceil_mode=1>(x)",
    "MaxPool<kernel_shape=[2, 3], pads=[1, 1, 1, 1], dilations=[2, 2]>(x)",
    "MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(last)",
    "MaxPool<kernel_shape=[7, 5], pads=[3, 4, 2, 1]>(x)",
    "MaxPool<kernel_shape=[9, 9], pads=[4, 4, 4, 4], strides=[2, 2], ceil_mode=1>(last)",
    "AveragePool<kernel_shape=[5, 5], pads=[2, 2, 2, 2]>(x)",
    "AveragePool<kernel_shape=[9, 9], pads=[4, 0, 1, 3], strides=[3, 2], ceil_mode=1, count_include_pad=1>(x)",
    "Greater(x, last)",
    "Round(x)",
    "Floor(x)",
    "Ceil(x)",
    "Pad(x, pads)",
)
WEIGHTS = {"one": [1], "pads": [0, 0, 1, 3, 0, 0, 0, 2], "two": [-1, 2]}


def layers_model(shape):
    nodes = "\n".join(f"y{n} = {layer}" for n, layer in enumerate(LAYERS))
    results = ", ".join(f"y{n}" for n in range(len(LAYERS)))
    text = f"g (float[2, 9, {shape}] x, float[2, {shape}, 9] t, float[37, 2] pairs) => ({results})"
    return parse_model(f"{text} {{ last = Transpose<perm=[0, 3, 1, 2]>(t) {nodes} }}", weights=WEIGHTS)


def feeds(height, width):
    x = np.round(floats(2, 9, height, width) * 8) / 2  # with ties, and halves
    x[0, 3, 2, 1], x[1, 0, -1, -1], x[1, 8, 0, 0] = np.nan, -np.inf, np.inf
    return [x, floats(2, height, width, 9), floats(37, 2)]


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "sizes"), [("27, 43", [(27, 43)]), ("h, w", [(27, 43), (8, 6), (9, 32)])])
def test_vectors_give_what_scalars_give(shape, sizes):
    model = layers_model(shape)
    vector = emx_cgen.backend.prepare(model, sanitize=True, strict_warnings=True)
    scalar = emx_cgen.backend.prepare(model, target="generic", optimize=False, cflags=("-O0",))
    for size in sizes:
        for layer, got, want in zip(LAYERS, vector.run(feeds(*size)), scalar.run(feeds(*size)), strict=True):
            is_exact = not re.search("Softmax|Average", layer)
            np.testing.assert_allclose(got, want, 0 if is_exact else 2e-6, 0 if is_exact else 1e-6, err_msg=layer)
    assert not [layer for layer in emx_cgen.compile(model, target="native").report.layers if layer.scalar_reason]


@pytest.mark.parametrize("target", ["generic", "cortex-m4", "aarch64"])
def test_softmax_takes_each_exponential_once_and_no_memory(target):
    compiled = emx_cgen.compile(parse_model("g (float[5, 64] x) => (y) { y = Softmax(x) }"), target=target)
    layer = compiled.program.code.partition("layer1_softmax")[2]
    assert len(re.findall(r"expf\(|emx_exp_x4\(", layer)) == 1
    assert not compiled.report.buffers


@pytest.mark.parametrize("flags", [(), ("-U__F16C__",)], ids=["instructions", "portable"])
@pytest.mark.parametrize(("dtype", "number"), [(np.float16, 10), (ml_dtypes.bfloat16, 16)])
def test_conversions_are_exact_at_every_code_and_every_tie(dtype, number, flags):
    codes = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = codes.astype(np.float32)
        ties = np.append(wide[:-1] / 2 + wide[1:] / 2, np.float32(65520))
        x = np.concatenate([wide, ties, np.nextafter(ties, np.float32(np.inf)), np.nextafter(ties, np.float32(0))])
        narrow = x.astype(dtype)
    model = parse_model(
        f"""g (float[{x.size}] x, {np.dtype(dtype).name}[65536] h) => (a, b, c) {{
            a = Cast<to={number}>(x) b = Cast<to=1>(h) n = Neg(x) t = Cast<to={number}>(n) c = Cast<to=1>(t) }}"""
    )
    assert not any(layer.scalar_reason for layer in emx_cgen.compile(model, target="native").report.layers)
    for got, want in zip(run_compiled(model, [x, codes], cflags=flags), (narrow, wide, -narrow)):
        got, want = got.astype(np.float32), want.astype(np.float32)
        np.testing.assert_array_equal(got, want)
        assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


@pytest.mark.parametrize("target", ["native", "generic"])
def test_top_k_rejects_nothing_that_it_needs(target):
    x = floats(7, 1003)
    x[1], x[2], x[3], x[4] = np.arange(1003), -np.arange(1003), np.round(x[3]), -np.inf
    x[5, [7, 500]], x[6, -1], x[0, -2:] = np.nan, np.nan, (9, -9)
    model = parse_model(
        """g (float[7, n] x, int64[1] k) => (a, b, c) <int64[1] many = {17}, int64[1] few = {1}> {
            u, a = TopK(x, many) v, b = TopK<largest=0>(x, few) w, c = TopK<largest=0>(x, k) }"""
    )
    prepared = emx_cgen.backend.prepare(model, target=target, strict_warnings=True)
    for rows in (x, x[:, :20].copy()):
        rising, falling = (np.argsort(v, kind="stable") for v in (rows, np.where(np.isnan(rows), -1e9, -rows)))
        for got, want in zip(prepared.run([rows, np.int64([9])]), (falling[:, :17], rising[:, :1], rising[:, :9])):
            np.testing.assert_array_equal(got, want)


def test_the_report_names_large_scalar_layers_and_the_cause():
    model = parse_model("g (float[5000] x, float[9] s) => (a, b, c) { a = Atan(x) b = Atan(s) c = Exp(x) }")
    reasons = [layer.scalar_reason for layer in emx_cgen.compile(model, target="native").report.layers]
    assert reasons == ["atan has no vector form", "", ""]
    assert not any(layer.scalar_reason for layer in emx_cgen.compile(model).report.layers)


@pytest.mark.parametrize("shape", ["67, 256", "67, 101", "h, w"])
def test_transposing_in_blocks_reaches_every_edge(shape):
    model = parse_model(f"g (float[2, {shape}] x) => (y) {{ t = Transpose<perm=[0, 2, 1]>(x) y = Neg(t) }}")
    assert "left" in emx_cgen.compile(model, target="native").program.code
    prepared = emx_cgen.backend.prepare(model, sanitize=True, strict_warnings=True)
    for size in [(3, 5), (33, 65), (64, 64)] if "h" in shape else [map(int, shape.split(","))]:
        x = floats(2, *size)
        np.testing.assert_array_equal(prepared.run([x])[0], -x.transpose(0, 2, 1))


@pytest.mark.parametrize("build", [{}, {"cc": "clang"}, {"target": "aarch64"}, {"target": "x86-64-v3"}], ids=str)
def test_squares_transposed_in_registers_keep_every_bit(build):
    """Each side is one under, at and one over a square of 4, 8 or 16, or a multiple of the cache's sets."""
    require_target(build.get("target", "native"))
    if "cc" in build and not shutil.which("clang"):
        pytest.skip("needs clang")
    shapes = [(4, 3), (4, 4), (7, 9), (8, 8), (15, 17), (16, 16), (17, 15), (65, 130), (256, 70), (70, 256)]
    ports = ", ".join(f"float[{h}, {w}] x{i}" for i, (h, w) in enumerate(shapes))
    nodes = " ".join(f"y{i} = Transpose(x{i})" for i in range(len(shapes)))
    model = parse_model(f"g ({ports}) => ({', '.join(f'y{i}' for i in range(len(shapes)))}) {{ {nodes} }}")
    assert "emx_transpose_x" in emx_cgen.compile(model, target=build.get("target", "native")).program.code
    bits = [np.random.default_rng(0).integers(0, 2**32, shape, np.uint32) for shape in shapes]
    prepared = emx_cgen.backend.prepare(model, strict_warnings=True, **build)
    for got, x in zip(prepared.run([x.view(np.float32) for x in bits]), bits, strict=True):
        np.testing.assert_array_equal(got.view(np.uint32), x.T)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("u = Transpose(z) y = Sub(t, u)", lambda x, z: x.T - z.T),
        ("p = Constant<value_ints=[3, 0, 5, 0]>() y = Pad(t, p)", lambda x, _: np.pad(x.T, [(3, 5), (0, 0)])),
        ("p = Constant<value_ints=[0, 3, 0, 5]>() y = Pad(t, p)", lambda x, _: np.pad(x.T, [(0, 0), (3, 5)])),
        ("u = Transpose(z) y = Concat<axis=0>(t, u)", lambda x, z: np.concatenate([x.T, z.T])),
    ],
)
def test_squares_read_no_further_than_their_operands(nodes, expected):
    model = parse_model(f"g (float[33, 37] x, float[33, 37] z) => (y) {{ t = Transpose(x) {nodes} }}")
    x, z = floats(2, 33, 37)
    (y,) = emx_cgen.backend.prepare(model, sanitize=True, strict_warnings=True).run([x, z])
    np.testing.assert_array_equal(y, expected(x, z))


def test_a_square_does_not_move_back_over_results_that_replace_their_operand():
    model = parse_model("""g (float[37, 21] x, float[21, 37] z) => (y) {
        s = Softmax(z) t = Transpose(x) a = Add(s, t) y = Softmax(a) }""")
    assert_matches_onnxruntime(model, {"x": floats(37, 21), "z": floats(21, 37)})


@pytest.mark.parametrize(("end", "is_joined"), [(7, True), (6, False)])
def test_the_rows_of_a_sum_are_joined_only_if_no_gap_lies_between_them(end, is_joined):
    model = parse_model(
        """g (float[1, 3, 9, 7] x) => (y) { s = Slice(x, a, b, c) y = GlobalAveragePool(s) }""",
        weights={"a": [0], "b": [end], "c": [3]},
    )
    assert ("k0 < 9" not in emx_cgen.compile(model, target="aarch64").program.code) == is_joined
    assert_matches_onnxruntime(model, {"x": floats(1, 3, 9, 7)}, sanitize=True)


@pytest.mark.parametrize(("target", "points", "layers"), [("aarch64", 15, 3), ("aarch64", 14, 1), ("cortex-m4", 15, 1)])
def test_an_image_that_is_sampled_often_gets_its_channels_last(target, points, layers):
    model = parse_model(f"g (float[1, 19, 5, 6] x, float[1, 1, {points}, 2] p) => (y) {{ y = GridSample(x, p) }}")
    assert len(emx_cgen.compile(model, target=target).report.layers) == layers
    assert_matches_onnxruntime(model, {"x": floats(1, 19, 5, 6), "p": floats(1, 1, points, 2)}, sanitize=True)


@pytest.mark.parametrize("pixels", [127, 128, 128 + 63])
def test_strips_of_either_width_reach_the_last_column(pixels):
    model = parse_model(f"""g (float[9, 3, {pixels}] x) => (y) <int64[1] one = {{1}}, int64[1] two = {{2}}> {{
        t = Slice(x, one, two, one) y = Softmax<axis=0>(t) }}""")
    assert "strip" in emx_cgen.compile(model, target="native").program.code
    assert_matches_onnxruntime(model, {"x": floats(9, 3, pixels)}, sanitize=True)


@pytest.mark.parametrize("build", ["clang", "aarch64", "sixteen lanes"])
def test_the_helpers_with_other_compilers_and_widths(build, monkeypatch):
    options = {"clang": {"cc": "clang"}, "aarch64": {"target": "aarch64"}}.get(build, {})
    require_target(options.get("target", "native"))
    if build == "clang" and not shutil.which("clang"):
        pytest.skip("needs clang")
    model = parse_model(
        """g (float[3, 32] x, float[32, 2] pairs) => (a, b, c, d, e, f, g, h, i, j) {
            size = Abs(x) a = Log(size) b = Pow(size, x) c = Sin(x) d = Cos(x) e = Softplus(x) f = ArgMax<axis=1>(x)
            half = Cast<to=10>(x) g = Neg(half) brain = Cast<to=16>(x) h = Cast<to=1>(brain)
            i = ArgMin(x) j = Softmax(pairs) }"""
    )
    inputs = [floats(3, 32) * 9, floats(32, 2)]
    wanted = run_compiled(model, inputs, target="generic")
    if build == "sixteen lanes":
        wide = replace(find_target("native"), vector_bytes=64, registers=32)
        monkeypatch.setattr(compiler, "find_target", lambda *_: wide)
    assert_close(run_compiled(model, inputs, **options), wanted, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("source", "window", "target", "separates"),
    [
        ("x", "[7, 7]", "x86-64-v3", True),
        ("x", "[7, 7]", "generic", False),
        ("x", "[3, 3]", "x86-64-v3", False),
        ("x", "[32, 32]", "x86-64-v3", False),
        ("real", "[7, 7]", "x86-64-v3", False),
    ],
)
def test_a_pool_takes_passes_only_where_windows_overlap_much(source, window, target, separates):
    model = parse_model(
        f"""g (float[1, 2, 32, 32] x, int8[1, 2, 32, 32] q) => (y) <float scale = {{0.1}}> {{
            real = DequantizeLinear(q, scale) y = AveragePool<kernel_shape={window}>({source}) }}"""
    )
    assert bool(emx_cgen.compile(model, target=target).report.buffers) == separates


@pytest.mark.parametrize(("rows", "length", "is_grouped"), [(19, 49, True), (15, 49, False), (19, 1100, False)])
def test_short_rows_go_in_groups(rows, length, is_grouped):
    model = parse_model(
        f"g (float[{rows}, {length}] x) => (y, z) {{ y = Softmax(x) z = LayerNormalization(x, w) }}",
        weights={"w": floats(length)},
    )
    code = emx_cgen.compile(model, target="x86-64-v3").program.code
    assert code.count("group += 8") == 2 * is_grouped
    assert_matches_onnxruntime(model, {"x": floats(rows, length)}, target="x86-64-v3", sanitize=True)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [1, 3, 24])
@pytest.mark.parametrize("height", [5, "h"])
def test_group_norm_reads_channels_last_input_in_its_order(groups, height):
    model = parse_model(
        f"""g (float[2, 24, {height}, 7] x) => (y) {{
            c = Conv(x, w) r = Reshape(c, grouped) n = InstanceNormalization(r, a, a)
            s = Shape(c) y = Reshape(n, s) }}""",
        weights={"w": floats(24, 24, 1, 1), "a": floats(groups), "grouped": [0, groups, -1]},
    )
    compiled = emx_cgen.compile(model, target="x86-64-v3")
    assert height == "h" or "sum += emx_gather" not in compiled.program.code
    assert_matches_onnxruntime(model, {"x": floats(2, 24, 5, 7)}, target="x86-64-v3", sanitize=True)


def test_the_range_of_joined_heads_is_found_in_vectors():
    text = """g (float[3, 5, 16] a, float[3, 16, 16] b) => (y) {
        p = MatMul(a, b) t = Transpose<perm = [1, 0, 2]>(p) r = Reshape(t, shape) q, s, z = DynamicQuantizeLinear(r)
        y = MatMulInteger(q, w, z) }"""
    model = parse_model(text, weights={"shape": [5, 48], "w": np.arange(48 * 8).reshape(48, 8).astype(np.int8) // 4})
    assert "emx_min_lanes_x" in emx_cgen.compile(model, target="x86-64-v3").program.code
    feeds = {"a": np.rint(floats(3, 5, 16) * 4), "b": np.rint(floats(3, 16, 16) * 4)}
    assert_matches_onnxruntime(model, feeds, sanitize=True)
