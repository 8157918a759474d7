"""Any name stays text."""

import re
import subprocess

import numpy as np
import pytest
from c_support import build, write_model
from onnx import helper
from support import assert_close, floats, make_model, run_compiled

from emx_cgen.codegen.printing.names import identifier, symbol_prefix

NAMES = [
    *(
        "*/ int broken; /*",
        "ends with ??/",
        "line\nbreak",
        "ends with \\",
        "名前",
        "é",
        "e",
        "%s%n",
        "{x}",
        "\x1b[2J",
        " ",
    ),
    *("int", "class", "restrict", "NAN", "free", "errno", "stdin", "I", "main", "linux", "expf", "size_t", "_Bool"),
    *("a.b", "a/b", "a_b", "A_B", "a_b_2", "0", "9lives", "workspace", "arena", "status", "workspace_bytes", "model"),
    *("model_run", "model_fits", "model_w1_w", "MODEL_OK", "emx_i", "EMX_LAYER", "layer1_add", "out", "i", "x" * 5000),
    *("link: -lnothing", "emx_string", "ok", "max", "n", "N"),
]


def model_with_names():
    """Each name serves as an input or a weight, a node, a temporary, an output and a dimension."""
    nodes, inputs, weights, dims = [], {}, {}, {}
    for position, name in enumerate(NAMES):
        inputs[name], weights[f"{name} "] = floats(2, 3, seed=position), floats(3, seed=position)
        dims[name] = [NAMES[position // 2 * 2], 3]
        nodes.append(helper.make_node("Add", [name, f"{name} "], [f"{name}!"], name))
        nodes.append(helper.make_node("Softmax", [f"{name}!"], [f"{name}?"], f"{name}."))
    model = make_model(nodes, inputs, [f"{name}?" for name in NAMES], weights, dims=dims)
    model.producer_name = "*/ #error\n??/"
    sums = [np.exp(inputs[name] + weights[f"{name} "]) for name in NAMES]
    return model, inputs, [value / value.sum(-1, keepdims=True) for value in sums]


def test_names_change_no_result():
    model, inputs, want = model_with_names()
    assert_close(run_compiled(model, inputs, target="generic", cflags=("-O0",)), want)


def test_names_build_as_gnu_c_and_as_cpp(tmp_path):
    options = {"emit_testbench": True, "emit_data_file": True, "large_weight_threshold": 100}
    compilation = write_model(tmp_path, model_with_names()[0], **options)
    assert compilation.report.link_flags == ("-lm",)
    assert all(text.isascii() for name, text in compilation.files.items() if name != "model.bin")
    build(tmp_path, "-std=gnu17", "-trigraphs", "-fsyntax-only", "model.c", "model_data.c")
    build(tmp_path, "-fsyntax-only", "-include", "cstdio", "-include", "cmath", "-x", "c++", "model.h", cc="g++")


def test_no_macro_of_the_c_library_can_become_a_parameter():
    headers = ("math", "string", "stdio", "stdlib", "stdint", "stdbool", "stddef", "float", "limits", "errno")
    source = "".join(f"#include <{header}.h>\n" for header in headers)
    listing = subprocess.run(["gcc", "-E", "-dM", "-"], input=source, capture_output=True, text=True, check=True).stdout
    macros = set(re.findall(r"^#define (\w+) ", listing, re.MULTILINE))
    assert len(macros) > 300 and not macros & set(map(identifier, macros))


@pytest.mark.parametrize(
    "name", ["my-net v2", "3d", "exp", "main", "int", "y1", "NAN", "EMX", "x", "in", "名", "RAND_MAX"]
)
def test_any_model_name_builds(tmp_path, name):
    inputs = {"x": np.array(["a", "b"], object), "f": floats(2)}
    nodes = [helper.make_node("Identity", ["x"], ["y"]), helper.make_node("Exp", ["f"], ["g"])]
    write_model(tmp_path, make_model(nodes, inputs, ["y", "g"]), model_name=name, file_stem="m", emit_testbench=True)
    build(tmp_path, "-std=gnu17", "-include", "stdlib.h", "-fsyntax-only", "m.c")


def test_a_valid_model_name_is_kept():
    names = ["model", "KWS", "My_Net2", "stream", "net_"]
    assert list(map(symbol_prefix, names)) == names


def test_names_in_other_scripts_give_distinct_symbols():
    names = ["模型", "网络", "Модель", "模型1", "网络1", "模型_v2", "网络_v2", "🙂", "--", "++", "\udcff", "model"]
    symbols = [symbol_prefix(name) for name in names]
    assert len({symbol.upper() for symbol in symbols}) == len(names)
    assert list(map(symbol_prefix, symbols)) == symbols
    assert symbol_prefix("\u0439") == symbol_prefix("\u0438\u0306"), "macOS spells a file's name in the second way"
    assert [symbol_prefix(name) for name in ("café", "my model–2", "")] == ["cafe", "my_model2", "model"]
