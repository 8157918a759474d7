"""The functions and macros that a caller of the generated C sees."""

import numpy as np
import pytest
from c_support import SANITIZERS, build, run_main, try_build, write_model
from support import assert_matches_onnxruntime, floats, parse_model

import emx_cgen


def layers(rows="N", scale=1.0):
    """Gives 12 × scale in every element of y, for an x of ones."""
    weights = {"v": np.full((3, 4), scale, np.float32), "w": np.ones((4, 2), np.float32)}
    text = f"g (float[{rows}, 3] x) => (float[{rows}, 2] y) {{ t = MatMul(x, v) u = Relu(t) y = MatMul(u, w) }}"
    return parse_model(text, weights=weights)


CALL = "static const float x[2][3] = {{1, 1, 1}, {1, 1, 1}}; static float y[2][2];\n"


@pytest.mark.parametrize("cc", ["gcc", "clang", "tcc"])
@pytest.mark.parametrize("dims", ["N=2", "N<=4", None])
def test_the_c_file_builds_alone_and_after_its_header(tmp_path, cc, dims):
    write_model(tmp_path, layers(), input_dim=dims)
    call = f"model({'' if dims == 'N=2' else '2, '}x, y)"
    main = f"int main(void) {{ EXPECT(model_load(NULL) && {call} == MODEL_OK && y[1][1] == 12); return 0; }}"
    run_main(tmp_path, f'#include "model.h"\n#include "model.c"\n{CALL}{main}', cc=cc)
    (tmp_path / "model.h").unlink()
    build(tmp_path, "-c", "model.c", cc=cc)


def test_a_call_site_with_its_own_prototypes_keeps_working(tmp_path):
    write_model(tmp_path, layers(), large_weight_threshold=1)
    source = "void model(int N, const float x[restrict N][3], float y[restrict N][2]); _Bool model_load(const char *);"
    main = 'int main(void) { EXPECT(model_load("model.bin")); model(2, x, y); EXPECT(y[1][0] == 12); return 0; }'
    run_main(tmp_path, source + CALL + main, "model.c")


def test_the_header_serves_cpp(tmp_path):
    write_model(tmp_path, layers(), input_dim="N<=4")
    build(tmp_path, "-c", "model.c")
    main = """int main() {
        static_assert(MODEL_N_MAX == 4 && MODEL_X_ELEMENTS == 12 && MODEL_Y_DIM1 == 2 && MODEL_Y_RANK == 2, "");
        static char workspace[MODEL_WORKSPACE_BYTES];
        EXPECT(model(2, x, y) == MODEL_OK && y[1][1] == 12);
        EXPECT(model_workspace_bytes(4) == sizeof workspace && model_run(workspace, 1, x[0], y[0]) == MODEL_OK);
        EXPECT(model(5, x, y) == MODEL_CAPACITY_EXCEEDED);
    }"""
    run_main(tmp_path, f'#include "model.h"\n{CALL}{main}', "model.o", cc="g++")


@pytest.mark.parametrize("names", [("net", "net2"), ("NET", "NET2"), ("a" + "x" * 70, "b" + "x" * 70)])
def test_two_models_link_into_one_image(tmp_path, names):
    for scale, name in enumerate(names, 1):
        write_model(tmp_path, layers(2, scale), model_name=name, emit_data_file=True)
    a, b = names
    main = f"int main(void) {{ {a}(x, y); EXPECT(y[0][0] == 12); {b}(x, y); EXPECT(y[0][0] == 24); return 0; }}"
    sources = [f"{name}{suffix}.c" for name in names for suffix in ("", "_data")]
    run_main(tmp_path, f'#include "{a}.h"\n#include "{b}.h"\n{CALL}{main}', *sources)


def test_run_is_reentrant_at_any_address(tmp_path):
    write_model(tmp_path, layers())
    source = """#include <pthread.h>
    #include "model.h"
    static void *work(void *seed) {
        const int n = *(int *)seed;
        char *workspace = malloc(model_workspace_bytes(64) + (size_t)n);
        float x[MODEL_X_ELEMENTS(64)], y[MODEL_Y_ELEMENTS(64)];
        for (int i = 0; i < 64 * 3; ++i) { x[i] = (float)n; }
        for (int round = 0; round < 5000; ++round) {
            EXPECT(model_run(workspace + n, 64, x, y) == MODEL_OK && y[round % 128] == (float)(12 * n));
        }
        return workspace;
    }
    int main(void) {
        pthread_t threads[4];
        int seeds[4] = {1, 2, 3, 5};
        for (int i = 0; i < 4; ++i) { EXPECT(pthread_create(&threads[i], NULL, work, &seeds[i]) == 0); }
        for (int i = 0; i < 4; ++i) { EXPECT(pthread_join(threads[i], NULL) == 0); }
        return 0;
    }"""
    run_main(tmp_path, source, "model.c", "-pthread", "-DMODEL_NO_STATIC_WORKSPACE", *SANITIZERS)
    build(tmp_path, "-S", "-DMODEL_NO_STATIC_WORKSPACE", "model.c")
    assert not any(mark in (tmp_path / "model.s").read_text() for mark in (".bss", ".comm")), "no shared state"


def test_negative_and_huge_dimensions_give_a_status(tmp_path):
    text = "g (float[A, B, C] x) => (float[A, B, C] y) { t = Softmax(x) u = Softmax<axis = 0>(t) y = Softmax(u) }"
    write_model(tmp_path, parse_model(text))
    source = """#include "model.h"
    int main(void) {
        static float x[1], y[1];
        static char workspace[1];
        const int most = 536870911;
        EXPECT(model_run(workspace, 1, -1, 1, x, y) == MODEL_SHAPE_MISMATCH);
        EXPECT(model_run(workspace, 1, 2147483647, 1, x, y) == MODEL_CAPACITY_EXCEEDED);
        EXPECT(model_run(workspace, most, most, most, x, y) == MODEL_CAPACITY_EXCEEDED);
        EXPECT(model_run(workspace, 0, most, most, x, y) == MODEL_CAPACITY_EXCEEDED);
        EXPECT(model_workspace_bytes(most, most, most) == 1u && model_workspace_bytes(-5, 1, 1) == 1u);
        EXPECT(model_workspace_bytes(100, 1000, 1000) >= 400000000u);
        volatile int negative = -1; /* gcc sees through a constant */
        EXPECT(model(negative, 1, 1, (void *)x, (void *)y) == MODEL_SHAPE_MISMATCH);
        EXPECT(model(100, 1000, 1000, (void *)x, (void *)y) == MODEL_CAPACITY_EXCEEDED); /* past the stack */
        EXPECT(model(0, 1, 1, (void *)x, (void *)y) == MODEL_OK);
        EXPECT(model(1, 1, 1, (void *)x, (void *)y) == MODEL_OK && y[0] == 1);
        return 0;
    }"""
    run_main(tmp_path, source, "model.c", *SANITIZERS)


def test_extents_that_pass_through_floats_are_not_taken_for_huge():
    weights = {"scales": np.array([1, 1, 0.4, 1.7], np.float32)}
    model = parse_model('g (float[N, 3, H, W] x) => (y) { t = Resize(x, "", scales) y = Softmax(t) }', weights=weights)
    assert_matches_onnxruntime(model, {"x": floats(2, 3, 10, 7)})


@pytest.mark.slow
def test_buffers_of_unbounded_dims_never_overlap():
    """Which buffer is the largest changes with the dims, and one build serves them all."""
    text = """g (float[A, B] p, float[B, C] q, float[C, D] r) => (y) {
        a = Softmax(p) b = Softmax(q) c = Softmax(r) ab = MatMul(a, b) bc = MatMul(b, c)
        left = MatMul(ab, c) right = MatMul(a, bc) t = Transpose(right) square = MatMul(left, t)
        wide = MatMul(square, a) y = MatMul(wide, bc) }"""
    for a, b, c, d in [(1, 1, 1, 1), (90, 2, 3, 1), (2, 150, 1, 3), (1, 3, 200, 70), (0, 4, 4, 4)]:
        inputs = {"p": floats(a, b), "q": floats(b, c), "r": floats(c, d)}
        assert_matches_onnxruntime(parse_model(text), inputs, sanitize=True)


def test_load_and_bind_take_only_this_build_s_weights(tmp_path):
    other = emx_cgen.compile(layers(2, 3.0), large_weight_threshold=1).files["model.bin"]
    own = write_model(tmp_path, layers(2), large_weight_threshold=1).files["model.bin"]
    for name, content in {"other": other, "short": own[:-1], "long": own + b"\0", "empty": b""}.items():
        (tmp_path / name).write_bytes(content)
    main = """int main(void) {
        EXPECT(model(x, y) == MODEL_WEIGHTS_NOT_LOADED);
        EXPECT(!model_load(NULL) && !model_load("missing") && !model_load("empty") && !model_load("."));
        EXPECT(!model_load("other") && !model_load("short") && !model_load("long"));
        EXPECT(model(x, y) == MODEL_WEIGHTS_NOT_LOADED);
        EXPECT(model_load("model.bin") && model(x, y) == MODEL_OK && y[0][0] == 12);
        EXPECT(!model_load("other") && model(x, y) == MODEL_OK && y[0][0] == 12);
        EXPECT(!model_load("short") && model(x, y) == MODEL_WEIGHTS_NOT_LOADED);

        char *memory = malloc(MODEL_WEIGHT_FILE_BYTES + 1u);
        EXPECT(fread(memory + 1, 1, MODEL_WEIGHT_FILE_BYTES, fopen("model.bin", "rb")) == MODEL_WEIGHT_FILE_BYTES);
        EXPECT(!model_bind(memory + 1, MODEL_WEIGHT_FILE_BYTES) && !model_bind(NULL, MODEL_WEIGHT_FILE_BYTES));
        memmove(memory, memory + 1, MODEL_WEIGHT_FILE_BYTES);
        EXPECT(!model_bind(memory, MODEL_WEIGHT_FILE_BYTES - 1u) && model_bind(memory, MODEL_WEIGHT_FILE_BYTES));
        y[0][0] = 0;
        EXPECT(model(x, y) == MODEL_OK && y[0][0] == 12);
        return 0;
    }"""
    run_main(tmp_path, f'#include "model.h"\n{CALL}{main}', "model.c", *SANITIZERS)


@pytest.mark.parametrize("length", [8, 9, 11])
def test_damage_to_any_byte_of_the_weights_is_found(tmp_path, length):
    weights = {"w": np.arange(length, dtype=np.int8) * 9}
    model = parse_model(f"g (int8[{length}] x) => (y) {{ y = Add(x, w) }}", weights=weights)
    own = write_model(tmp_path, model, large_weight_threshold=1).files["model.bin"]
    (tmp_path / "flipped").write_bytes(own[:-1] + bytes([own[-1] ^ 1]))
    (tmp_path / "swapped").write_bytes(own[:64] + own[68:72] + own[64:68] + own[72:])
    main = """int main(void) {
        static unsigned char file[MODEL_WEIGHT_FILE_BYTES];
        static int8_t x[MODEL_X_ELEMENTS], y[MODEL_X_ELEMENTS];
        EXPECT(model_load("model.bin") && !model_load("flipped") && !model_load("swapped"));
        EXPECT(model_run(file, x, y) == MODEL_WEIGHTS_NOT_LOADED);
        EXPECT(fread(file, 1, sizeof file, fopen("model.bin", "rb")) == sizeof file);
        EXPECT(!model_check_weights(NULL, sizeof file) && !model_check_weights(file, sizeof file - 1u));
        for (size_t bit = 0; bit < 8 * sizeof file; ++bit) {
            EXPECT(model_check_weights(file, sizeof file));
            file[bit / 8] ^= 1u << (bit % 8);
            EXPECT(!model_check_weights(file, sizeof file));
            file[bit / 8] ^= 1u << (bit % 8);
        }
        return 0;
    }"""
    run_main(tmp_path, f'#include "model.h"\n{main}', "model.c", *SANITIZERS)


def test_a_weights_file_of_several_megabytes_passes_its_check():
    model = parse_model("g (float[1000, 700] x) => (y) { y = Add(x, w) }", weights={"w": floats(1000, 700, seed=1)})
    assert_matches_onnxruntime(model, {"x": floats(1000, 700)}, large_weight_threshold=1)


@pytest.mark.parametrize(
    ("target", "system", "limit"),
    [
        ("cortex-m4", "__linux__", 1024),
        ("generic", "__linux__", 7 * 2**20),
        ("generic", "_WIN32", 768 * 1024),
        ("generic", "__AVR__", 1024),
    ],
)
def test_the_stack_limit_suits_the_kind_of_target(tmp_path, target, system, limit):
    write_model(tmp_path, layers(), target=target)
    result = try_build(tmp_path, "-undef", "-ffreestanding", f"-D{system}", "-dM", "-E", "model.h")
    assert f"#define MODEL_STACK_LIMIT {limit}u\n" in result.stdout


def test_weights_pass_to_the_file_at_the_threshold():
    def file_bytes(threshold):
        return emx_cgen.compile(layers(2), large_weight_threshold=threshold).report.weight_file_bytes

    total = emx_cgen.compile(layers(2)).report.weight_bytes
    assert file_bytes(0) == file_bytes(total) == 0 < file_bytes(total - 1) < file_bytes(1)


@pytest.mark.parametrize("emit_data_file", [False, True])
def test_truncated_weights_refuse_to_build(tmp_path, emit_data_file):
    files = write_model(tmp_path, layers(2), truncate_weights_after=2, emit_data_file=emit_data_file).files
    assert any("... and " in text for text in files.values())
    for name in (name for name in files if name.endswith(".c")):
        assert "--truncate-weights-after" in try_build(tmp_path, "-c", name).stderr


def test_the_header_gives_quantisation_parameters(tmp_path):
    weights = {"s": np.float32(0.1), "z": np.int8(-128), "t": np.float32(0.25), "u": np.uint8(7)}
    text = """g (int8[2, 3] x, int8[2] plain) => (uint8[3, 2] y, int8[2] same) {
        f = Flatten(x) d = DequantizeLinear(f, s, z) q = QuantizeLinear(d, t, u) y = Transpose(q) same = Neg(plain) }"""
    header = write_model(tmp_path, parse_model(text, weights=weights)).files["model.h"]
    assert "PLAIN_SCALE" not in header and "SAME_SCALE" not in header
    holds = "MODEL_X_SCALE == 0.1f && 1-MODEL_X_ZERO_POINT == 129 && MODEL_Y_SCALE == 0.25f && MODEL_Y_ZERO_POINT == 7"
    run_main(tmp_path, f'#include "model.h"\nint main(void) {{ EXPECT({holds}); return 0; }}')
