"""Call sites written for emx-onnx-cgen 0.4.3, with the prototypes and the results that it gives."""

import json
import struct

import pytest
from c_support import SANITIZERS, build, run_main, run_program, write_model
from support import parse_model

import emx_cgen

OPTIONAL = """g (float[2] a, optional(float[3]) o, float[2] b) => (float[2] y, bool h, optional(float[3]) p) {
    y = Add(a, b) h = OptionalHasElement(o) p = Identity(o) }"""
OUTPUT_DIMS = """g (float[N, 3] x, float[K, 3] z) => (float[S, 3] y, float[3, S] t, float[M, 3] w) {
    y = Concat<axis = 0>(x, z) t = Transpose(y) w = Neg(x) }"""
COUNTED = """g (float[2, 3] x, float[1, 4, 4] b, float[1, 1, 4] s) => (int64[2, 4] y, int64[2, K] k, int64[3, 3] n)
    <int64[1] m = {3}, float[1] t = {0.5}> { y = NonZero(x) k = NonZero(x) n = NonMaxSuppression(b, s, m, t) }"""


def run_call_site(folder, text, prototype, body, **options):
    """The old tool writes no header, so its callers have prototypes of their own. Our parameters must agree."""
    write_model(folder, parse_model(text, opset=18), abi="emx-onnx-cgen", **options)
    source = f'#include "model.h"\nint model({prototype});\nint main(void) {{ {body} return 0; }}'
    run_main(folder, source, "model.c", *SANITIZERS)


def test_an_optional_s_flag_follows_it_by_value(tmp_path):
    prototype = """const float a[restrict 2], const float o[restrict 3], _Bool o_present, const float b[restrict 2],
        float y[restrict 2], bool h[restrict 1], float p[restrict 3]"""
    body = """const float a[2] = {1, 2}, o[3] = {3, 4, 5}, b[2] = {6, 7}; float y[2], p[3]; bool h[1];
        EXPECT(model(a, o, true, b, y, h, p) == MODEL_OK && y[1] == 9 && h[0] && p[2] == 5);
        EXPECT(model(a, NULL, false, b, y, h, p) == MODEL_OK && y[0] == 7 && !h[0]);"""
    run_call_site(tmp_path, OPTIONAL, prototype, body)


@pytest.mark.parametrize("bounds", [[], ["N<=4", "K<=4"]])
def test_dimensions_named_only_on_outputs_are_parameters(bounds, tmp_path):
    prototype = """int N, int K, int S, int M, const float x[restrict N][3], const float z[restrict K][3],
        float y[restrict S][3], float t[restrict 3][S], float w[restrict M][3]"""
    body = """const float x[2][3] = {{1, 2, 3}, {4, 5, 6}}, z[1][3] = {{7, 8, 9}}; float y[3][3], t[3][3], w[5][3];
        EXPECT(model(2, 1, 3, 5, x, z, y, t, w) == MODEL_OK && y[2][0] == 7 && t[1][2] == 8 && w[1][2] == -6);
        EXPECT(model(2, 1, 3, 1, x, z, y, t, w) == MODEL_SHAPE_MISMATCH);
        EXPECT(model(1, 1, 3, 5, x, z, y, t, w) == MODEL_SHAPE_MISMATCH);"""
    run_call_site(tmp_path, OUTPUT_DIMS, prototype, body, input_dims=bounds)


def test_counted_outputs_have_their_declared_shapes(tmp_path):
    prototype = """int K, const float x[restrict 2][3], const float b[restrict 1][4][4],
        const float s[restrict 1][1][4], int64_t y[restrict 2][4], int64_t k[restrict 2][K], int64_t n[restrict 3][3]"""
    body = """const float x[2][3] = {{0, 1, 0}, {0, 0, 1}}, ones[2][3] = {{1, 1, 1}, {1, 1, 1}};
        const float b[1][4][4] = {{{0, 0, 1, 1}, {0, 0, 1, 1}, {0, 0, 1, 1}, {5, 5, 6, 6}}};
        const float s[1][1][4] = {{{9, 8, 7, 6}}};
        int64_t y[2][4], k[2][3], n[3][3];
        memset(y, -1, sizeof y); memset(k, -1, sizeof k); memset(n, -1, sizeof n);
        EXPECT(model(3, x, b, s, y, k, n) == MODEL_OK);
        EXPECT(!memcmp(y, (int64_t[]){0, 1, -1, -1, 1, 2, -1, -1}, sizeof y));
        EXPECT(!memcmp(k, (int64_t[]){0, 1, -1, 1, 2, -1}, sizeof k));
        EXPECT(!memcmp(n, (int64_t[]){0, 0, 0, 0, 0, 3, -1, -1, -1}, sizeof n));
        EXPECT(model(3, ones, b, s, y, k, n) == MODEL_CAPACITY_EXCEEDED);
        EXPECT(!memcmp(y, (int64_t[]){0, 0, 0, 1, 0, 1, 2, 0}, sizeof y));"""
    run_call_site(tmp_path, COUNTED, prototype, body)


def test_the_testbench_s_files_hold_no_flags_and_the_declared_shapes(tmp_path):
    text = """g (optional(float[3]) o, float[N, 3] x, float16[1] h) => (int64[2, 4] y, float[M, 3] w, bool has, g) {
        y = NonZero(x) w = Concat<axis = 0>(x, x) has = OptionalHasElement(o) g = Neg(h) }"""
    model = parse_model(text, opset=18)
    files = write_model(tmp_path, model, abi="emx-onnx-cgen", emit_testbench=True, input_dim="N<=2").files
    assert "const _Float16 h[restrict 1]" in files["model.h"]
    build(tmp_path, "-Wno-pedantic", "model.c", "-lm")
    (tmp_path / "in").write_bytes(struct.pack("6fe", 1, 2, 3, 0, 5, 6, 0.5))
    printed = json.loads(run_program(tmp_path, "in").stdout)
    assert list(printed["inputs"]) == ["o", "x", "h"]
    y, w, has, g = printed["outputs"].values()
    assert y == {"shape": [2, 4], "data": [[0, 0, 0, 0], [1, 2, 0, 0]]}
    assert (w["shape"], has["data"], g["data"]) == ([2, 3], [1], ["-0x1p-1"])


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("g (float[3] x) => (y) { y = NonZero(x) }", "a size or a name"),
        ("g (float[N] x) => (int64[1, K] y) { y = NonZero(x) }", "bound the dimensions"),
        ("g (float[3] x) => (y) { y = SequenceConstruct(x) }", "drop the flag"),
    ],
)
def test_what_it_has_no_parameters_for_is_refused(text, advice):
    with pytest.raises(emx_cgen.CompileError, match=advice):
        emx_cgen.compile(parse_model(text), abi="emx-onnx-cgen")
