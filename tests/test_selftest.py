import subprocess

import numpy as np
import pytest
from c_support import SANITIZERS, run_main, write_model
from firmware_support import NETWORKS, require_target, small_classifier
from retraining import retrained
from support import floats, parse_model

import emx_cgen
from emx_cgen.errors import OptionError

PASSES = '#include "model.h"\nint main(void) { EXPECT(model_selftest() == MODEL_OK && model_selftest() == MODEL_OK); }'
DENSE = parse_model("g (float[2, 80] x) => (y) { a = MatMul(x, w) y = Tanh(a) }", weights={"w": floats(80, 40) / 9})


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        ("g (float[N, 70] x) => (y) { y = Log(x) }", {"input_dims": "N<=3"}),
        ("g (int64[9] i) => (y) <float[2] w = {1, 2}> { y = Gather(w, i) }", {}),
        ("g (float16[50] x) => (y, z, n) { y = Sin(x) z = ArgMax(x) n = NonZero(x) }", {}),
        ("g (float[4] x, float[4] h) => (y, float[4] n) { n = Add(x, h) y = Exp(n) }", {"state": "h=n"}),
        ("g (float[4] x) => (y) { r = RandomNormalLike(x) y = Add(x, r) }", {"emit_data_file": False}),
    ],
    ids=["bounded", "indices", "float16", "stream", "random"],
)
def test_it_passes_on_right_code(graph, options, tmp_path):
    write_model(tmp_path, parse_model(graph), emit_selftest=True, **options)
    run_main(tmp_path, PASSES, "model.c", *SANITIZERS)


def test_it_fails_on_any_damaged_weight(tmp_path):
    compilation = write_model(tmp_path, small_classifier().model(), emit_selftest=True, emit_data_file=True)
    data = tmp_path / "model_data.c"
    data.write_text(data.read_text().replace("\nconst ", "\n").replace("\nextern const ", "\nextern "))
    names = [weight.name for weight in compilation.program.weights.all if "selftest" not in weight.name]
    source = f"""#include "model.h"
        extern unsigned char {", ".join(f"{name}[]" for name in names)};
        static unsigned char *const arrays[] = {{{", ".join(names)}}};
        static const size_t sizes[] = {{{", ".join(str(w.size) for w in compilation.program.weights.all)}}};
        int main(void) {{
            for (int n = 0; n < {len(names)}; ++n) {{
                for (size_t at = 0; at < sizes[n]; ++at) {{
                    arrays[n][at] ^= (unsigned char)(1u << (at % 8u));
                    EXPECT(model_selftest() == MODEL_DAMAGED_WEIGHTS);
                    arrays[n][at] ^= (unsigned char)(1u << (at % 8u));
                }}
            }}
            EXPECT(model_selftest() == MODEL_OK);
        }}"""
    assert len(names) > 5
    run_main(tmp_path, source, "model.c", "model_data.c", "-O1")


@pytest.mark.parametrize("wrong", ["tanhf(x) * 1.01f", "NAN"])
def test_it_fails_on_wrong_arithmetic(wrong, tmp_path):
    write_model(tmp_path, DENSE, emit_selftest=True)
    source = f"""#include <math.h>
        #define tanhf(x) ((void)(x), {wrong})
        #include "model.c"
        int main(void) {{ EXPECT(model_selftest() == MODEL_WRONG_OUTPUT); }}"""
    run_main(tmp_path, source)


def test_an_update_brings_its_own_expectations(tmp_path):
    new = emx_cgen.compile(retrained(DENSE), emit_selftest=True, updatable=True).files
    assert write_model(tmp_path, DENSE, emit_selftest=True, updatable=True).files["model.c"] == new["model.c"]
    (tmp_path / "new.bin").write_bytes(new["model.bin"])
    source = """#include "model.h"
        int main(void) {
            EXPECT(model_selftest() == MODEL_WEIGHTS_NOT_LOADED);
            EXPECT(model_load("model.bin") && model_selftest() == MODEL_OK);
            EXPECT(model_load("new.bin") && model_selftest() == MODEL_OK);
        }"""
    run_main(tmp_path, source, "model.c", "-O2")


@pytest.mark.slow
def test_it_needs_no_stdio_and_little_flash(tmp_path):
    require_target("cortex-m4")
    sizes = []
    for emits in (False, True):
        target = write_model(tmp_path, NETWORKS["residual"]().model(), target="cortex-m4", emit_selftest=emits).target
        subprocess.run(["arm-none-eabi-gcc", *target.flags, "-Os", "-c", "model.c"], cwd=tmp_path, check=True)
        sizes.append(int(subprocess.check_output(["arm-none-eabi-size", "model.o"], cwd=tmp_path).split()[6]))
    assert np.diff(sizes) < 1024
    needed = subprocess.check_output(["arm-none-eabi-nm", "-uj", "model.o"], cwd=tmp_path, text=True).split()
    assert all(name.startswith(("mem", "__aeabi")) for name in needed)


def test_what_it_cannot_test_is_refused():
    with pytest.raises(OptionError, match="--input-dim N=1"):
        emx_cgen.compile(parse_model("g (float[N] x) => (y) { y = Relu(x) }"), emit_selftest=True)
    with pytest.raises(OptionError, match="finite tensor of a fixed shape"):
        emx_cgen.compile(parse_model("g (float[4] x) => (y) { y = NonZero(x) }"), emit_selftest=True)
