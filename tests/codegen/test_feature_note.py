"""A build says so when it lacks the instructions that the code is tuned for, and still succeeds."""

import shutil
import subprocess

import pytest
from support import parse_model

import emx_cgen
from emx_cgen.targets import find_target

MODEL = parse_model("g (float[64] x) => (y) { y = Exp(x) }")


@pytest.mark.skipif("avx2" not in find_target("native").features, reason="needs an x86-64 host")
@pytest.mark.parametrize("cc", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("flag", "speaks"), [("-mavx2", True), ("-march=x86-64-v3", False), ("-DMODEL_ALLOW_SLOW_BUILD", False)]
)
def test_the_message_names_the_flag(cc, flag, speaks):
    if not shutil.which(cc):
        pytest.skip(f"needs {cc}")
    command = [cc, "-std=c99", "-pedantic", "-Wall", "-Werror", "-fsyntax-only", flag, "-xc", "-"]
    source = emx_cgen.compile(MODEL, target="x86-64-v3").files["model.c"]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=True)
    assert ("Build it with -march=x86-64-v3" in result.stderr) == speaks


def test_code_without_vectors_has_no_message():
    scalar = parse_model("g (float[2] x) => (y) { y = Exp(x) }")
    for model, target in ((MODEL, "generic"), (scalar, "x86-64-v3")):
        assert "#pragma message" not in emx_cgen.compile(model, target=target).files["model.c"]
