"""The C interface under compilers that lack variable-length arrays, or are told to refuse them."""

import pytest
from c_support import build, run_main, write_model
from support import parse_model

MODEL = parse_model("g (float[N, M] x) => (float[N, M] y) { e = Exp(x) s = CumSum(e, one) y = Log(s) }", 21, {"one": 1})
CALLER = """
#include "model.h"
int main(void)
{
    const float x[2][1] = {{0.0f}, {0.0f}};
    float y[2][1] = {{1.0f}, {1.0f}};
    EXPECT(model(2, 1, %s) == MODEL_OK);
    EXPECT((y[0][0] == 0.0f) && (y[1][0] == 0.0f));
    return 0;
}"""


@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_a_bounded_model_and_its_shaped_callers_pass_werror_vla(tmp_path, cc):
    write_model(tmp_path, MODEL, input_dim=["N<=4", "M<=4"])
    run_main(tmp_path, CALLER % "x, y", "model.c", "-Werror=vla", cc=cc)


@pytest.mark.parametrize("mark", ["-D__STDC_NO_VLA__", "-D_MSC_VER=1930"])
def test_without_variable_length_arrays_the_tensors_are_flat(tmp_path, mark):
    write_model(tmp_path, MODEL)
    for path in tmp_path.glob("model.[ch]"):
        path.write_text(path.read_text().replace('ignored "-Wvla"', 'error "-Wvla"'))
    run_main(tmp_path, CALLER % "x[0], y[0]", "model.c", mark, "-Werror=vla", "-DMODEL_STACK_LIMIT=4096u")


def test_the_hooks_run_around_each_layer_and_may_be_left_undefined(tmp_path):
    steps = [layer.step for layer in write_model(tmp_path, MODEL, trace_layers=True).report.layers]
    build(tmp_path, "-fsyntax-only", "model.c")
    hooks = """
        static char seen[64];
        #define EMX_BEFORE_LAYER(step) strcat(seen, "(" #step)
        #define EMX_AFTER_LAYER(step) strcat(seen, ")")
        #include "model.c"
    """
    check = f'EXPECT(strcmp(seen, "{"".join(f"({step})" for step in steps)}") == 0); return 0;'
    assert len(steps) > 1
    run_main(tmp_path, hooks + (CALLER % "x, y").replace("return 0;", check))
