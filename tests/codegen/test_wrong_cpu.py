import subprocess

import pytest
from c_support import write_model
from firmware_support import require_target, small_classifier
from support import floats, parse_model

FLOATS = parse_model("g (float[8, 32] x) => (y) { y = MatMul(x, w) }", weights={"w": floats(32, 16)})


@pytest.mark.parametrize(
    ("target", "is_quantised", "flags", "named"),
    [
        ("cortex-m4", True, "-mcpu=cortex-m3", "DSP extension"),
        ("cortex-m4", True, "-mcpu=cortex-m33+nodsp", "DSP extension"),
        ("cortex-m4", True, "-mcpu=cortex-m7 -mfloat-abi=soft", None),
        ("cortex-m4", False, "-mcpu=cortex-m0", None),
        ("cortex-m55", True, "-mcpu=cortex-m55 -mfloat-abi=soft", "Helium"),
        ("cortex-m55", True, "-mcpu=cortex-m7 -mfloat-abi=hard", "Helium"),
        ("cortex-m55", True, "-mcpu=cortex-m55+nomve.fp -mfloat-abi=softfp", None),
        ("cortex-m55", False, "-mcpu=cortex-m55+nomve.fp -mfloat-abi=hard", "Helium with floats"),
        ("cortex-m55", False, "-mcpu=cortex-m55 -mfloat-abi=softfp", None),
    ],
)
def test_a_build_stops_just_where_the_cpu_lacks_what_the_c_uses(target, is_quantised, flags, named, tmp_path):
    require_target(target)
    write_model(tmp_path, small_classifier().model() if is_quantised else FLOATS, target=target)
    command = ["arm-none-eabi-gcc", "-mthumb", *flags.split(), "-O1", "-c", "model.c"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == bool(named) and "Assembler" not in result.stderr, result.stderr[:2000]
    if named:
        first, second, *_ = (line for line in result.stderr.splitlines() if "error: " in line)
        assert "#error" in first and named in first and f"-mcpu={target}" in second
