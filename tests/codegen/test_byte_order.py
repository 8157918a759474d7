"""A weight file on a machine of the other byte order."""

import subprocess

import numpy as np
import pytest
from c_support import PRELUDE, build, write_model
from firmware_support import require_target
from support import parse_model

MAIN = """#include "model.h"
int main(void) {
    static const int64_t at[1] = {2};
    static uint64_t file[MODEL_WEIGHT_FILE_BYTES / 8 + 1];
    double y[1] = {0};
    EXPECT(fread(file, 1, sizeof file, fopen("model.bin", "rb")) == MODEL_WEIGHT_FILE_BYTES);
    EXPECT(model_check_weights(file, MODEL_WEIGHT_FILE_BYTES));
    EXPECT(model_bind(file, MODEL_WEIGHT_FILE_BYTES) == BINDS);
    EXPECT(model(at, y) == (BINDS ? MODEL_OK : MODEL_WEIGHTS_NOT_LOADED));
    for (int round = 0; round < 2; ++round) {
        EXPECT(model_load("model.bin") && model(at, y) == MODEL_OK && y[0] == SUM);
    }
    return 0;
}"""
MACHINES = {"little": ("gcc", [], []), "big": ("powerpc-linux-gnu-gcc", ["-static"], ["qemu-ppc"])}
ALL_TYPES = ["f4", "i1", "f8", "f2", "u1", "i8", "i2", "i4"]


@pytest.mark.parametrize(
    ("target", "machine", "types", "binds"),
    [
        ("generic", "little", ALL_TYPES, True),
        ("generic", "big", ALL_TYPES, False),
        ("generic", "big", ["i1", "u1"], True),
        ("powerpc", "big", ALL_TYPES, True),
        ("powerpc", "little", ALL_TYPES, False),
    ],
)
def test_load_is_right_and_bind_refuses_what_it_cannot_use(tmp_path, target, machine, types, binds):
    require_target("powerpc")
    weights = {name: (np.arange(3) * 7 + n).astype(name) for n, name in enumerate(types)}
    body = " ".join(f"{name}_at = Gather({name}, at) {name}_real = Cast<to = 11>({name}_at)" for name in types)
    text = f"g (int64[1] at) => (double[1] y) {{ {body} y = Sum({', '.join(f'{name}_real' for name in types)}) }}"
    write_model(tmp_path, parse_model(text, weights=weights), target=target, large_weight_threshold=1)
    (tmp_path / "main.c").write_text(PRELUDE + MAIN + "\n")
    cc, flags, emulator = MACHINES[machine]
    total = sum(float(weight[2]) for weight in weights.values())
    build(tmp_path, "main.c", "model.c", f"-DBINDS={int(binds)}", f"-DSUM={total}", "-O2", "-lm", *flags, cc=cc)
    subprocess.run([*emulator, "./a.out"], cwd=tmp_path, check=True)
