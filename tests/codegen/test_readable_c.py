"""What an auditor needs of the C."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from firmware_support import small_classifier
from onnx.helper import make_node
from support import floats, make_model, parse_model, run_compiled

import emx_cgen
from emx_cgen.codegen.printing.wrapping import COLUMNS, wrapped
from emx_cgen.targets import find_target

TARGETS = ["generic", "x86-64-v3", "aarch64", "native", "cortex-m4", "cortex-m55"]
LONG_NAME = "a_model_with_a_rather_long_name"


def source_of(model, **options):
    return next(iter(emx_cgen.compile(model, large_weight_threshold=0, **options).files.values()))


def float_model():
    text = """g (float[batch,4,height,9] x) => (y) {
        c = Conv<pads = [1, 0, 2, 1], strides = [2, 1]>(x, w)  r = Relu(c)  e = Gelu(r)
        p = MaxPool<kernel_shape = [2, 2]>(e)  y = Softmax(p) }"""
    return parse_model(text, weights={"w": floats(20, 4, 3, 3)})


@pytest.fixture(scope="module")
def firmware():
    return source_of(small_classifier().model(), target="cortex-m4")


def test_requantisation_and_helper_arguments_have_names(firmware):
    joined = re.sub(r"\s+", " ", firmware)
    assert re.search(r"emx_requantize\( ?sums\[[^]]*\], multipliers\[channel\], [^,]*offsets\[channel\]", joined)
    calls = re.findall(
        r" emx_(?:gather|multiply|depthwise|requantize)\w*\((?:[^;]*)\);", joined.partition("EMX_LAYER void")[2]
    )
    assert calls and not any(re.search(r", -?\d+(LL)?[,)]", call) for call in calls)


def test_each_layer_states_its_scales_and_the_shapes_that_it_indexes(firmware):
    comment = re.search(r"/\*\n((?: \*.*\n)*?) \*/\nEMX_LAYER void layer\d+_conv_relu", firmware)[1]
    assert re.search(r"Quantised result \S+: scale 0.02, zero point -128\n", comment)
    assert re.search(r"Quantised weights \S+: 16 scales from \S+ to \S+, zero point 0\n", comment)
    assert " * out: int8[1, 12, 12, 16], the axes [0, 2, 3, 1] of [1, 16, 12, 12]\n" in comment


def test_a_shared_function_leaves_the_scales_to_its_calls():
    text = """g (int8[40] a, int8[40] b) => (y, z) {
        c = DequantizeLinear(a, half)  d = Neg(c)  y = QuantizeLinear(d, half, zero)
        e = DequantizeLinear(b, two)  f = Neg(e)  z = QuantizeLinear(f, two, zero) }"""
    weights = {"half": np.float32(0.5), "two": np.float32(2), "zero": np.int8(0)}
    functions, calls = source_of(parse_model(text, weights=weights), target="cortex-m4").rsplit("int model_run(", 1)
    assert "Several layers share it" in functions and "scale 0.5" not in functions
    assert 'input "a": scale 0.5' in calls and 'input "b": scale 2.0' in calls


def test_the_workspace_map_is_that_of_the_report():
    compilation = emx_cgen.compile(small_classifier().model(), target="cortex-m4")
    source = compilation.files["model.c"]
    rows = re.findall(r"&arena\[(\d+)\]; /\* (\d+) bytes, steps? (\d+)(?: to (\d+))? \*/", source)
    listed = {(int(offset), int(size), int(first), int(last or first)) for offset, size, first, last in rows}
    assert listed == {(b.offset, b.bytes, b.first_step, b.last_step) for b in compilation.report.buffers}
    assert all(f"Step {layer.step}: " in source for layer in compilation.report.layers)


@pytest.mark.parametrize("target", TARGETS)
def test_lines_keep_within_the_columns(target):
    for model in (small_classifier().model(), float_model()):
        files = emx_cgen.compile(model, target=target, model_name=LONG_NAME, emit_testbench=True).files
        lines = [line for text in files.values() if isinstance(text, str) for line in text.splitlines()]
        assert [line for line in lines if len(line) > COLUMNS] == []


@pytest.mark.parametrize(
    "line",
    [
        "    x = " + " + ".join(f'f("a, b + c", \'"\', y[{n}])' for n in range(40)) + ";",
        "#define SUM(a) (" + " + ".join(["(a)"] * 60) + ")",
        "    /* " + "word " * 50 + "*/",
    ],
)
def test_breaking_a_line_changes_only_white_space(line):
    lines = wrapped(line).split("\n")
    assert max(map(len, lines)) <= COLUMNS
    assert all(part.endswith(" \\") == line.startswith("#") for part in lines[:-1])
    assert re.sub(r"[\s\\*]", "", "".join(lines)) == re.sub(r"[\s*]", "", line)
    assert sum(part.count('"a, b + c"') for part in lines) == line.count('"a, b + c"')


def test_a_long_string_is_broken_and_keeps_its_bytes():
    labels = np.array(['"é\\' * 40 + "x" * n for n in range(4)], object)
    model = make_model([make_node("Gather", ["labels", "i"], ["y"])], {"i": np.arange(4)}, weights={"labels": labels})
    assert max(map(len, source_of(model, string_capacity=200).splitlines())) <= COLUMNS
    assert run_compiled(model, [np.arange(4)], string_capacity=200)[0].tolist() == labels.tolist()


def test_microcontroller_code_has_no_x86_workaround(firmware):
    assert not re.search(r"AVX|x86|108599|MVE", firmware)
    assert "108599" in source_of(float_model())


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
@pytest.mark.parametrize("target", ["generic", "x86-64-v3", "aarch64", "native", "cortex-m3"])
def test_clang_finds_no_unused_helper(target):
    tuned = (
        [find_target(target).flags]
        if target == "native" or "avx2" in find_target("native").features & find_target(target).features
        else []
    )
    for model in (small_classifier().model(), float_model()):
        for flags in ((), *tuned):
            command = ["clang", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", *flags, "-x", "c", "-"]
            result = subprocess.run(command, input=source_of(model, target=target), capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
