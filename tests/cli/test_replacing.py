"""`compile` loses nobody's files."""

from pathlib import Path

import onnx
import pytest
from support import floats, parse_model

WEIGHTS_APART = ("--large-weight-threshold", "1")


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def save_model(offset=0, name="net.onnx"):
    onnx.save(parse_model("g (float[64] x) => (y) { y = Add(x, w) }", weights={"w": floats(64) + offset}), name)


@pytest.fixture(autouse=True)
def model(cli):
    save_model()


@pytest.mark.parametrize("output", [[], ["."]])
@pytest.mark.parametrize("name", ["net.c", "net.h", "net.bin", "net_data.c"])
def test_a_file_that_nobody_named_is_replaced_only_by_force(cli, name, output):
    Path(name).write_text('/* Mine. It calls the C that was "Written by emx-cgen 1.1.0 for the target generic". */\n')
    before, command = files(), ("compile", "net.onnx", *output, "--emit-data-file", *WEIGHTS_APART)
    result = cli(*command)
    assert result.status == 2 and name in result.err and "--force" in result.err and files() == before
    assert cli(*command, "--force").status == 0 and files()[name] != before[name]


def test_named_files_are_replaced_but_not_their_companions(cli):
    for name in ("out.c", "out.h", "bench.c", "shapes.json"):
        Path(name).write_text("mine")
    command = ("compile", "net.onnx", "out.c", "--testbench-file", "bench.c", "--shape-inference-json", "shapes.json")
    assert "replace out.h," in cli(*command).err
    Path("out.h").write_text("")
    assert cli(*command).status == 0 and b"mine" not in files().values()


@pytest.mark.parametrize("saved", [lambda text: text, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")])
def test_its_own_files_are_replaced(cli, saved):
    command = ("compile", "net.onnx", "--emit-data-file", "--model-name", "n" * 40, *WEIGHTS_APART)
    assert cli(*command, "--profile", "TOSA-1.0+INT+FP", "--reproducible").status == 0
    for name in ("net.c", "net.h", "net_data.c"):
        Path(name).write_bytes(saved(Path(name).read_bytes()))
    save_model(offset=1)
    assert cli(*command).status == 0


def test_a_data_file_does_not_replace_another_model(cli):
    cli("compile", "net.onnx", "net_data.c")
    assert cli("compile", "net.onnx", "--emit-data-file").status == 2


def test_shared_weights_stay_until_their_last_reader_goes(cli):
    for output in ("a.c", "b.c"):
        assert cli("compile", "net.onnx", output, "--model-name", "net", *WEIGHTS_APART).status == 0
    assert cli("compile", "net.onnx", "a.c", "--model-name", "net").status == 0 and "net.bin" in files()
    assert "Removed net.bin" in cli("compile", "net.onnx", "b.c", "--model-name", "net").out


def test_the_weights_of_another_build_are_neither_replaced_nor_removed(cli):
    save_model(offset=1, name="other.onnx")
    cli("compile", "net.onnx", "a.c", "--model-name", "net", *WEIGHTS_APART)
    before, second = files(), ("compile", "other.onnx", "b.c", "--model-name", "net", *WEIGHTS_APART)
    assert "the weights of a.c" in cli(*second).err and files() == before
    assert cli(*second, "--force").status == 0
    Path("b.c").unlink()  # as if it had moved to another folder
    assert cli("compile", "net.onnx", "a.c", "--model-name", "net", "--force").status == 0 and "net.bin" in files()
