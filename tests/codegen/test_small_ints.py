"""Where int has 16 bits, the C is right or does not build."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from c_support import build, try_build, write_model
from firmware_support import small_classifier
from support import assert_close, floats, parse_model, run_onnxruntime

from emx_cgen.codegen.lowering.small_ints import fits_small_ints
from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import BOOL, INT32, UINT32
from emx_cgen.ir.expr import const, make, variable
from emx_cgen.ir.operations import Op

CHIP = "atmega1284p"
MAIN = """
#include <avr/io.h>
#include "model.h"
{arrays}
static void put(char c) {{ while (!(UCSR0A & (1 << UDRE0))) {{}} UDR0 = c; }}
static void dump(const void *data, size_t size)
{{
    for (const uint8_t *byte = data; size > 0; --size, ++byte) {{
        put('<'); put("0123456789abcdef"[*byte >> 4]); put("0123456789abcdef"[*byte & 15]); put('\\n');
    }}
}}
int main(void)
{{
    static uint8_t workspace[MODEL_WORKSPACE_BYTES];
    UCSR0B = 1 << TXEN0;
    if (model_run(workspace, {arguments}) == MODEL_OK) {{ {dumps} }}
    __asm__ volatile("cli\\n\\tsleep"); /* which ends the simulation */
    return 0;
}}
"""


def assert_right_on_avr(folder, model, inputs, dims=(), atol=1e-5, **options):
    if not shutil.which("simavr"):
        pytest.skip("simavr was not found; install it (Debian: apt-get install simavr gcc-avr avr-libc)")
    write_model(folder, model, **options)
    want = run_onnxruntime(model, inputs)
    values = [*inputs.values(), *map(np.zeros_like, want)]
    arrays = "".join(f"static uint8_t a{n}[] = {{{str(list(x.tobytes()))[1:-1]}}};\n" for n, x in enumerate(values))
    arguments = ", ".join([*map(str, dims), *(f"(void *)a{n}" for n in range(len(values)))])
    dumps = " ".join(f"dump(a{n}, sizeof a{n});" for n in range(len(inputs), len(values)))
    (folder / "main.c").write_text(MAIN.format(arrays=arrays, arguments=arguments, dumps=dumps))
    flags = [f"-mmcu={CHIP}", "-Os", "-DMODEL_NO_STATIC_WORKSPACE"]
    build(folder, *flags, "main.c", "model.c", "-lm", "-o", "a.elf", cc="avr-gcc")
    run = subprocess.run(["simavr", "-m", CHIP, "-f", "16000000", "a.elf"], cwd=folder, capture_output=True, timeout=60)
    data = bytes.fromhex(b"".join(re.findall(rb"<([0-9a-f]{2})", run.stdout + run.stderr)).decode())
    assert len(data) == sum(y.nbytes for y in want)
    starts = np.cumsum([0, *(y.nbytes for y in want)])
    got = [np.frombuffer(data, y.dtype, y.size, start).reshape(y.shape) for y, start in zip(want, starts)]
    if got[0].dtype == np.int8:
        assert np.abs(got[0].astype(int) - want[0]).max() <= atol
    else:
        assert_close(got, want, atol=atol)


def test_a_float_classifier_is_right(tmp_path):
    model = parse_model(
        """g (float[N, 2, 6, 6] x, int32[4] n) => (p, best, worst, m, h) {
            c = Conv<pads = [1, 1, 1, 1]>(x, k) r = Relu(c) s = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
            f = Flatten(s) logits = Gemm(f, w) p = Softmax(logits) h = Cast<to = 10>(logits)
            best = ArgMax<axis = 1, keepdims = 0>(p) worst = ArgMin<axis = 1, keepdims = 0, select_last_index = 1>(p)
            square = Mul(n, n) m = Add(square, n) }""",
        weights={"k": floats(3, 2, 3, 3) / 4, "w": floats(27, 5) / 4},
    )
    inputs = {"x": floats(3, 2, 6, 6), "n": np.int32([300, -1000, 7, 40000])}
    assert_right_on_avr(tmp_path, model, inputs, dims=[3], atol=2e-3, input_dim="N<=4")


@pytest.mark.parametrize("target", ["generic", "cortex-m0"])
def test_a_quantised_classifier_is_right(tmp_path, target):
    q = small_classifier()
    assert_right_on_avr(tmp_path, q.model(), q.inputs, atol=1, target=target, profile="TOSA-1.0+INT")


@pytest.mark.parametrize(
    ("graph", "needs"),
    [
        ("(float[N] x) => (y) { y = Neg(x) }", "an int and a ptrdiff_t of 32 bits"),
        ("(int8[200, 200] x) => (y) { y = Neg(x) }", "an int and a ptrdiff_t of 32 bits"),
        ("(float[4] x, int64[2] i) => (y) { y = Gather(x, i) }", "an int and a ptrdiff_t of 32 bits"),
        ("(uint8[4] x) => (y) { y = Mul(x, x) }", "an int and a ptrdiff_t of 32 bits"),
        ("(string[1] x) => (y) { y = StringConcat(x, x) }", "an int and a ptrdiff_t of 32 bits"),
        ("(double[4] x) => (y) { y = Neg(x) }", "double to be IEEE binary64"),
    ],
)
def test_what_is_not_proved_right_does_not_build(tmp_path, graph, needs):
    write_model(tmp_path, parse_model(f"g {graph}"))
    result = try_build(tmp_path, f"-mmcu={CHIP}", "-fsyntax-only", "model.c", cc="avr-gcc")
    assert f'#error "This model needs {needs}' in result.stderr


@pytest.mark.parametrize(("length", "builds"), [(4000, True), (4200, False)])
def test_the_state_as_a_whole_must_be_addressable(tmp_path, length, builds):
    graph = f"g (float x, float[{length}] a, float[{length}] b) => (c, d) {{ c = Add(a, x) d = Sub(b, x) }}"
    write_model(tmp_path, parse_model(graph), state=["a=c", "b=d"])
    result = try_build(tmp_path, f"-mmcu={CHIP}", "-fsyntax-only", "model.c", cc="avr-gcc")
    assert (result.returncode == 0, "needs an int" in result.stderr) == (builds, not builds)


def test_wider_bytes_do_not_build(tmp_path):
    write_model(tmp_path, parse_model("g (int32[2] x) => (y) { y = Neg(x) }"))
    result = try_build(tmp_path, "-U__CHAR_BIT__", "-D__CHAR_BIT__=16", "-fsyntax-only", "model.c")
    assert '#error "This model needs bytes of 8 bits' in result.stderr


@pytest.mark.parametrize(
    ("op", "dtype", "right", "fits"),
    [
        (Op.MUL, INT32, 163, True),
        (Op.MUL, INT32, 164, False),
        (Op.SHIFT_LEFT, INT32, 9, False),
        (Op.SUB, UINT32, 101, False),
    ],
)
def test_arithmetic_on_literals_is_done_in_int(op, dtype, right, fits):
    chosen = make(Op.SELECT, (variable("c", BOOL), const(100, dtype), const(200, dtype)), dtype, span=(100, 200))
    assert fits_small_ints([st.Declare(variable("y", dtype), make(op, (chosen, const(right, dtype)), dtype))]) == fits
