"""`emx-cgen compile`, and what all commands share."""

import dataclasses
import hashlib
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from c_support import build
from support import floats, parse_model

from emx_cgen.cli.arguments import build_parser
from emx_cgen.options import Options

EXAMPLE = Path(__file__).parents[2] / "examples" / "shapes.onnx"


def files(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_it_writes_beside_the_model_and_prints_the_costs(cli):
    Path("in").mkdir()
    Path("in/net.onnx").write_bytes(EXAMPLE.read_bytes())
    result = cli("compile", "-B", "in", "net.onnx", "--input-dim", "batch=1")
    assert (result.status, result.err) == (0, "")
    assert sorted(files("in")) == ["net.c", "net.h", "net.onnx"]
    macs = 16 * 16 * 8 * 9 + 8 * 8 * 16 * 72 + 256 * 4
    assert all(text in result.out for text in ("RAM", "Flash", f"MACs   {macs:,}", "-lm"))


def test_json_and_notes(cli):
    result = cli("compile", EXAMPLE, "--json", "a/b/net.c", "--large-weight-threshold", "1K", "--model-name", "cnn")
    figures = json.loads(result.out)
    assert figures["files"] == ["a/b/net.c", "a/b/net.h", "a/b/cnn.bin"] and figures["ram_bytes"] is None
    assert figures["checksum"] == hashlib.sha256(Path("a/b/net.c").read_bytes()).hexdigest()
    assert "CNN_STACK_LIMIT" in result.err and 'cnn_load("cnn.bin")' in result.err


@pytest.mark.parametrize("name", ["my net", "3d-net.v2", "größe", 'a"b*'])
def test_any_output_path_builds(cli, name):
    flags = ["--emit-data-file", "--emit-testbench", "--large-weight-threshold", "400"]
    assert cli("compile", EXAMPLE, f"a folder/{name}.c", *flags).status == 0
    build("a folder", f"{name}.c", f"{name}_data.c", "-lm")
    assert subprocess.run("./a.out", cwd="a folder", capture_output=True).returncode == 0


def test_a_rebuild_removes_only_its_own_stale_files(cli):
    cli("compile", EXAMPLE, "net.c", "--large-weight-threshold", "400", "--emit-data-file")
    cli("compile", EXAMPLE, "other.c", "--model-name", "net")
    assert "net.bin" in files()
    assert "Removed net.bin" in cli("compile", EXAMPLE, "net.c").out
    assert sorted(files()) == ["net.c", "net.h", "other.c", "other.h"]
    Path("net.bin").write_text("mine")
    Path("net_data.c").write_text("mine")
    cli("compile", EXAMPLE, "net.c")
    assert files()["net.bin"] == files()["net_data.c"] == b"mine"


def test_a_failure_leaves_earlier_files_untouched(cli):
    cli("compile", EXAMPLE, "net.c")
    Path("cut.onnx").write_bytes(EXAMPLE.read_bytes()[:3000])
    Path("net_data.c").mkdir()
    before = files()
    result = cli("compile", "cut.onnx", "net.c")
    assert (result.status, result.out) == (1, "") and result.err.startswith("error: cut.onnx is truncated")
    assert cli("compile", EXAMPLE, "net.c", "--emit-data-file").status != 0
    assert "cannot write" in cli("compile", EXAMPLE, "net.h/net.c").err
    assert files() == before


def test_it_never_overwrites_the_model_or_its_data(cli):
    model = parse_model("g (float[64] x) => (y) { y = Add(x, w) }", weights={"w": floats(64)})
    onnx.save(model, "net.onnx", save_as_external_data=True, location="net.bin", size_threshold=0)
    before = files()
    assert "part of the model" in cli("compile", "net.onnx", "--large-weight-threshold", "1").err
    assert cli("compile", "net.onnx", "net.onnx").status == 2
    assert files() == before


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--target", "z80"], "generic"),
        (["--input-dim", "btach=1"], "'batch'"),
        (["--input-dim", "batch"], "NAME=N"),
        (["--input-dim", "image:1=3"], "fixes that axis at 1"),
        (["--large-weight-threshold", "-1"], "not a size"),
        (["--max-extent", "0"], "at least 1"),
        (["--no-such-flag"], "unrecognized"),
    ],
)
def test_wrong_usage_exits_with_2(cli, arguments, complaint):
    result = cli("compile", EXAMPLE, "net.c", *arguments)
    assert result.status == 2 and complaint in result.err and not files()


def test_every_option_has_a_flag():
    compiling, verifying = (vars(build_parser().parse_args([name, "m.onnx"])) for name in ("compile", "verify"))
    arguments = [*compiling, *verifying.keys() & {"cc"}]
    assert {field.name for field in dataclasses.fields(Options)} - set(arguments) == {"file_stem"}


def test_flags_reach_the_compiler(cli):
    def source(*flags):
        assert cli("compile", EXAMPLE, "net.c", "--large-temp-threshold-bytes", "1024", *flags).status == 0
        return Path("net.c").read_text()

    plain = source()
    assert "[restrict" in plain and "(double)" not in plain
    assert "restrict" not in source("--no-restrict-arrays").partition("*/")[2]  # the first comment lists the flags
    assert "(double)" in source("--fp32-accumulation-strategy", "fp64")
    assert source("--no-optimize") != plain


def test_an_internal_error_is_one_message(cli, monkeypatch):
    monkeypatch.setattr("emx_cgen.compiler.emit_program", lambda *_, **__: 1 // 0)
    result = cli("compile", EXAMPLE, "net.c", "--json")
    assert result.status == 1 and result.err.count("\n") == 1 and "internal error (ZeroDivisionError" in result.err
    assert json.loads(result.out)["status"] == "error"


def test_names_cannot_steer_the_terminal(cli):
    assert "\x1b" not in cli("compile", "\x1b[2Jmissing.onnx").err
    assert "\x1b[1;31merror:" in cli("compile", "missing.onnx", "--color", "always").err


def on_terminal(code, **environment):
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | environment
    subprocess.run([sys.executable, "-c", code], stderr=theirs, env=environment | {"TERM": "xterm"}, check=True)
    text = os.read(ours, 9999).decode()
    os.close(ours)
    os.close(theirs)
    return text


def test_a_terminal_gets_colour_and_progress():
    start = "from emx_cgen.cli.console import Console\nimport time\nConsole().warn('w')\n"
    shown = on_terminal(start + "with Console().progress('Compiling') as begin: begin('fusing'); time.sleep(1.2)")
    assert "\x1b[1;33mwarning:" in shown and "Compiling: fusing" in shown and shown.endswith("\x1b[2K")
    assert on_terminal(start, NO_COLOR="1").strip() == "warning: w"


@pytest.mark.parametrize("command", [[], ["compile"], ["verify"], ["check"]])
def test_help_shows_examples_without_the_slow_imports(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "emx_cgen", *command, "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "examples:" in result.stdout and "argparse" in imported and not imported & {"numpy", "onnx", "rich"}


@pytest.mark.slow
def test_output_is_the_same_in_every_run_and_folder(tmp_path):
    """The last run compiles other models first, which shifts every counter in the process."""
    text = """g (float[N, 4] x, bool c, int64[M] i) => (y, z) {
        t = MatMul(x, w) s = Softmax(t) z = NonZero(s) g = Gather(s, i)
        y = If(c) <then_branch = a () => (p) { p = Tanh(g) }, else_branch = b () => (q) { q = Mul(g, g) }> }"""
    onnx.save(parse_model(text, weights={"w": floats(4, 20)}), tmp_path / "flow.onnx")
    jobs = [
        [str(EXAMPLE), "cnn.c", "--target=x86-64-v3", "--large-weight-threshold=400", "--emit-testbench"],
        [str(tmp_path / "flow.onnx"), "flow.c", "--emit-data-file"],
    ]
    results = []
    for seed, order in enumerate([jobs, jobs[::-1] * 2]):
        (folder := tmp_path / f"run {seed}").mkdir()
        code = f"from emx_cgen.cli import main\nfor job in {order!r}: assert main(['compile', *job]) == 0"
        environment = {**os.environ, "PYTHONHASHSEED": str(seed)}
        subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, check=True, capture_output=True)
        results.append(files(folder))
    assert len(results[0]) == 6 and results[0] == results[1]


def test_a_missing_onnxruntime_is_named():
    code = "import sys; sys.modules['onnxruntime'] = None; from emx_cgen.cli import main; sys.exit(main(sys.argv[1:]))"
    result = subprocess.run([sys.executable, "-c", code, "verify", EXAMPLE], capture_output=True, text=True)
    assert result.returncode == 1 and "pip install onnxruntime" in result.stderr
