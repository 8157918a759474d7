"""--extern: operators that the user's C computes."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from c_support import build, write_model
from firmware_support import require_target
from support import assert_close, floats, parse_model, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen.cli import main
from emx_cgen.errors import InvalidModelError, OptionError, StatusError, UnsupportedError


def acme_model(text, **keywords):
    model = parse_model(text, **keywords)
    model.opset_import.append(onnx.helper.make_opsetid("acme", 1))
    return model


def tensor(name, c_type="const float"):
    return f"{c_type} *{name}, const int32_t *{name}_shape, int {name}_rank"


# Each element of y is x * gain + bias + the sum of taps + the length of mode + table[0]. n counts them.
MIX = f"""
#include <string.h>
#include "model.h"
int model_extern_Mix({tensor("x")}, {tensor("bias")}, {tensor("y", "float")}, {tensor("n", "int64_t")},
        float gain, const char *mode, {tensor("table", "const int32_t")}, const int64_t *taps, int count)
{{
    float more = (bias ? *bias : 0.0f) + (mode ? (float)strlen(mode) : 0.0f) + (table ? (float)table[0] : 0.0f);
    ptrdiff_t size = 1;
    if (x_rank != y_rank || bias_shape || bias_rank || n_shape || n_rank) return 70;
    if (table ? (table_rank != 1 || table_shape[0] != 2) : (table_rank || table_shape)) return 71;
    for (int axis = 0; axis < x_rank; ++axis) {{
        if (x_shape[axis] != y_shape[axis]) return MODEL_SHAPE_MISMATCH;
        size *= x_shape[axis];
    }}
    for (int k = 0; k < count; ++k) more += (float)taps[k];
    for (ptrdiff_t i = 0; i < size; ++i) y[i] = x[i] * gain + more;
    if (n) *n = size;
    return (more > 1000.0f) ? 42 : MODEL_OK;
}}
"""


@pytest.fixture
def mix(tmp_path):
    (tmp_path / "mix.c").write_text(MIX)
    return {"extern": "acme::Mix", "link": tmp_path / "mix.c"}


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"target": "cortex-m4"}], ids=str)
def test_one_function_serves_every_node(mix, options):
    """With a transposed, a constant and an empty operand, in a loop, and with its result inside a Concat."""
    require_target(options.get("target", "native"))
    model = acme_model(
        """g (float[N, 3] x, float b, float[0] none) => (y, int64 n, float[2] c, float[0] e, looped) <float[3, N] m> {
            t = Transpose(x)
            m, n = acme.Mix<gain = 2.0, taps = [1, 2], mode = "a*/?", table = int32[2] {10, 0}>(t, b)
            r = Relu(m) y = Concat<axis = 0>(m, r, t)
            c = acme.Mix<gain = 3.0>(w)
            e = acme.Mix<gain = 1.0>(none)
            looped = Loop<body = step (int64 i, bool go, float[N, 3] old) => (bool on, float[N, 3] new) {
                on = Identity(go) new = acme.Mix<gain = 2.0>(old) }>(three, "", x) }""",
        weights={"w": np.float32([1, 2]), "three": np.int64(3)},
    )
    x = floats(5, 3) * 20
    m = x.T * 2 + 17.5
    want = [np.concatenate([m, m.clip(0), x.T]), np.array(15), np.float32([3, 6]), floats(0), x * 8]
    assert_close(run_compiled(model, [x, np.float32(0.5), floats(0)], **mix, **options), want)


def test_the_functions_status_is_the_models(mix):
    model = acme_model(
        """g (float[N] x, float b) => (float[2] y, int64 n) {
            y, n = acme.Mix<gain = 1.0, taps = [0], mode = "", table = int32[2] {0, 0}>(x, b) }"""
    )
    session = emx_cgen.backend.prepare(model, **mix)
    for x, b, status in ((floats(2), 2000, 42), (floats(3), 0, 3)):
        with pytest.raises(StatusError) as error:
            session.run([x, np.float32(b)])
        assert error.value.status == status


def test_a_definition_gives_the_shapes_and_keeps_its_checks(tmp_path):
    model = acme_model("g (float[N] a, float[M] b) => (y) { s = acme.Twice(a, b) y = Neg(s) }")
    model.functions.append(
        onnx.parser.parse_function(
            '<domain: "acme", opset_import: ["" : 21]> Twice <k: int = 2> (a, b) => (y) { s = Sum(a, b) y = Exp(s) }'
        )
    )
    (tmp_path / "twice.c").write_text(f"""#include "model.h"
        int model_extern_Twice({tensor("a")}, {tensor("b")}, {tensor("y", "float")}, int64_t k)
        {{ for (int i = 0; i < y_shape[0]; ++i) y[i] = k * (a[i] + b[i]); return 0; }}""")
    options = {"extern": ["acme::Twice", "Sum"]}
    source = emx_cgen.compile(model, **options).files["model.c"]
    assert "expf" not in source and "extern_Sum" not in source
    session = emx_cgen.backend.prepare(model, link=[tmp_path / "twice.c"], **options)
    assert_close(list(session.run([floats(4), floats(4)])), [-4 * floats(4)])
    with pytest.raises(StatusError, match="status 3"):
        session.run([floats(4), floats(3)])


def test_state_that_the_function_reads_and_writes_does_not_overlap(tmp_path):
    model = acme_model(
        """g (float[3] x, float[3] old) => (float[3] y, float[3] new, float[3] unwanted) {
            new = acme.Flip(old, x) y = Neg(new) unwanted = acme.Flip(x, x) }"""
    )
    (tmp_path / "flip.c").write_text(f"""#include "model.h"
        int model_extern_Flip({tensor("a")}, {tensor("b")}, {tensor("y", "float")})
        {{ for (int i = 0; i < 3; ++i) y[i] = a[2 - i] + b[i]; return a == b; }}""")
    session = emx_cgen.load(model, extern="acme::Flip", link=tmp_path / "flip.c", state="old=new", output="y")
    assert [session.run([np.float32([1, 2, 4])])[0].tolist() for _ in range(2)] == [[-1, -2, -4], [-5, -4, -5]]


def test_verify_judges_the_users_file_as_it_is_now(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = parse_model("g (float[4] x) => (float[4] y) { e = Exp(x) y = Neg(e) }")
    onnx.save(model, "m.onnx")
    Path("m.h").write_text("#error a stale header\n")
    Path("neg.c").write_text(f"""#include "m.h"
        #include "sign.h"
        int m_extern_Neg({tensor("x")}, {tensor("y", "float")})
        {{ for (int i = 0; i < 4; ++i) y[i] = SIGN x[i]; return M_OK; }}""")
    command = ["verify", "m.onnx", "--extern", "ai.onnx::Neg"]
    for sign, status in (("-", 0), ("+", 1)):
        Path("sign.h").write_text(f"#define SIGN {sign}\n")
        assert main([*command, "--link", "neg.c"]) == status
    assert "FAIL" in capsys.readouterr().out
    for more, complaint in (([], "nothing defines m_extern_Neg"), (["--link", "no.c"], "there is no file")):
        assert main([*command, *more]) == 2
        assert complaint in capsys.readouterr().err
    Path("neg.c").write_text(Path("neg.c").read_text().replace("const float", "const double"))
    assert main([*command, "--link", "neg.c"]) == 1
    assert f"{tmp_path / 'neg.c'}:3" in capsys.readouterr().err


def test_the_models_text_stays_text(tmp_path, capsys):
    names = ["*/ #error", "int", "input0", "MODEL_OK"]
    model = acme_model("g (float[2] x) => (float[2] y) { y = acme.Op(x) }")
    model.graph.node[0].op_type = "emx_*/ é"
    model.graph.node[0].attribute.extend(onnx.helper.make_attribute(name, '"\\ ??/ é' * 30) for name in names)
    write_model(tmp_path, model, extern="acme::emx_*/ é", print_ir="all")
    assert "acme::emx_*/" in capsys.readouterr().out
    for cc in ("gcc", "clang", "tcc"):
        build(tmp_path, "-c", "model.c", cc=cc)
    build(tmp_path, "-xc++", "-fsyntax-only", "model.h", cc="g++")


@pytest.mark.parametrize(
    ("graph", "error", "message"),
    [
        ("(float[2] x) => (y) { y = Neg(x) }", OptionError, "the model's operators are: ai.onnx::Neg"),
        ("(float[2] x) => (y) { y = acme.Op(x) }", UnsupportedError, "nothing says what its output 'y' is"),
        ("(float[N] x) => (float[K] y) { y = acme.Op(x) }", UnsupportedError, "how long axis 0"),
        ("(string[2] x) => (float[2] y) { y = acme.Op(x) }", UnsupportedError, "input0 is no tensor of numbers"),
        ('(float x) => (float y) { y = acme.Op<s = ["a"]>(x) }', UnsupportedError, "of type STRINGS"),
        ("(float x) => (float y, float z) { y = acme.Op<k = 1>(x) z = acme.Op(x) }", UnsupportedError, "lacks"),
        ("(float x) => (float y, int8 z) { y = acme.Op(x) z = acme.Op(x) }", UnsupportedError, "one type"),
        ("(float x) => (float y, z) { y = acme.Op<k = 1>(x) z = acme.Op<k = 1.5>(x) }", UnsupportedError, "one type"),
    ],
)
def test_refusals(graph, error, message):
    with pytest.raises(error, match=message):
        emx_cgen.compile(acme_model(f"g {graph}"), extern="acme::Op")


def test_an_invalid_standard_node_is_still_refused():
    with pytest.raises(InvalidModelError):
        emx_cgen.compile(parse_model("g (float[2, 3] x) => (float[2, 3] y) { y = MatMul(x, x) }"), extern="MatMul")


def test_the_example_computes_the_dense_layer():
    examples = Path(__file__).parents[2] / "examples"
    model, inputs = onnx.load(examples / "shapes.onnx"), {"image": floats(3, 1, 16, 16)}
    got = run_compiled(model, inputs, model_name="shapes", extern="Gemm", link=examples / "accelerator.c")
    assert_close(got, run_onnxruntime(model, inputs))
