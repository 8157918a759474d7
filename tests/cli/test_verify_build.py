"""What is verified and reported is the build that ships."""

import hashlib
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import floats, parse_model

import emx_cgen
from emx_cgen.runner.counting import count_instructions
from emx_cgen.runner.sizes import linked_sizes
from emx_cgen.runner.stack import stack_bound
from emx_cgen.runner.toolchain import BuildOptions, find_toolchain
from emx_cgen.targets import find_target

SINE = "g (float[N, 8] x) => (float[N, 8] y) { y = Sin(x) }"


def needs(*tools):
    if not all(map(shutil.which, tools)):
        pytest.skip(f"needs {' and '.join(tools)}")


def test_the_flags_of_the_user_win():
    def flags(target, options):
        return find_toolchain(find_target(target), options).command[1:]

    for options in (BuildOptions("cc -Os"), BuildOptions("cc -Os").for_measuring(), BuildOptions("cc -Os", True)):
        assert [flag for flag in flags("generic", options) if flag.startswith("-O")] == ["-Os"]
    assert "-O3" in flags("generic", BuildOptions().for_measuring())
    theirs = flags("cortex-m4", BuildOptions("cc -mcpu=cortex-m7 -ffp-contract=off"))
    assert {"-mcpu=cortex-m7", "-mthumb"} <= set(theirs) and not {"-mcpu=cortex-m4", "-ffp-contract=fast"} & set(theirs)


def test_the_json_and_the_banner_record_the_model_and_the_options(cli):
    onnx.save(parse_model(SINE), "m.onnx")
    digest = hashlib.sha256(Path("m.onnx").read_bytes()).hexdigest()
    figures = json.loads(
        cli("verify", "m.onnx", "--json", "--cc", "cc -O1", "--input-dim", "N<=4", "--no-optimize").out
    )
    assert (figures["model_sha256"], figures["options"]) == (digest, "--model-name m --input-dim 'N<=4' --no-optimize")
    assert "-O1" in figures["compiler"]["flags"] and figures["compiler"]["version"]
    assert figures["versions"]["onnx"] == onnx.__version__
    again = cli("compile", "m.onnx", "--json", *shlex.split(figures["options"]), "--max-ram", "1M", "--max-flash", "1M")
    assert json.loads(again.out)["checksum"] == figures["checksum"]
    assert digest in Path("m.c").read_text() and figures["options"] in Path("m.h").read_text()


def test_the_hash_covers_external_data(tmp_path):
    def hashed(weight):
        model = parse_model("g (float[4] x) => (y) { y = Add(x, w) }", weights={"w": weight})
        (tmp_path / "data").unlink(missing_ok=True)
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
        return emx_cgen.compile(tmp_path / "m.onnx").program.model_sha256

    assert hashed(floats(4)) == hashed(floats(4)) != hashed(-floats(4))


def test_the_banner_does_not_cost_the_cache_a_hit():
    def text(doc_string):
        model = parse_model(SINE)
        model.doc_string = doc_string
        program = emx_cgen.compile(model).program
        return program.files["model.c"], program.without_banner(program.files["model.c"])

    (first, first_key), (second, second_key) = text("a"), text("b")
    assert first != second and first_key == second_key and first.count("\n") == first_key.count("\n")


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m4", "rv32imac"])
def test_the_stack_bound_counts_library_routines(target):
    needs(
        *(
            ("riscv64-unknown-elf-gcc", "qemu-system-riscv32")
            if "rv" in target
            else ("arm-none-eabi-gcc", "qemu-system-arm")
        )
    )
    compilation = emx_cgen.compile(parse_model(SINE), target=target, input_dim="N=1")
    bound = linked_sizes(compilation.program, compilation.target, BuildOptions()).stack_bytes
    counts = count_instructions(
        compilation.program, compilation.target, BuildOptions(), [floats(1, 8) * np.float32(1e20)]
    )
    assert 400 < counts.stack_bytes <= bound < 2 * counts.stack_bytes


def test_the_report_says_whether_its_figures_are_estimates(cli):
    needs("arm-none-eabi-gcc")
    onnx.save(parse_model(SINE), "m.onnx")
    flags = ["report", "m.onnx", "--target", "cortex-m4", "--input-dim", "N=1"]
    linked, guessed = (json.loads(cli(*flags, "--json", *more).out) for more in ([], ["--cc", "no-such-compiler"]))
    assert (linked["stack_is_bound"], guessed["stack_is_bound"]) == (True, False)
    assert linked["stack_bytes"] > guessed["stack_bytes"] and linked["flash_bytes"] > 2000 + guessed["flash_bytes"]
    assert "stack at most" in cli(*flags).out and "an estimate, not a bound" in cli("report", "m.onnx").out
    assert "--max-flash is 2,000" in cli(*flags, "--max-flash", 2000).err


@pytest.mark.parametrize(
    ("instruction", "usage", "bound"),
    [
        ("bl\t20 <leaf>", "", 8 + 40),
        ("b.w\t20 <leaf>", "m.c:1:1:entry\t100\tstatic\n", 100 + 40),
        ("blx\tr3", "", None),
        ("bl\t10 <entry>", "", None),
        ("sub.w\tsp, sp, r3", "m.c:1:1:entry\t100\tdynamic\n", None),
    ],
)
def test_a_bound_is_given_only_where_every_frame_and_callee_is_known(instruction, usage, bound):
    listing = f"""00000010 <entry>:
  10:\tpush\t{{r4, lr}}
  12:\t{instruction}
  16:\tpop\t{{r4, pc}}
00000020 <leaf>:
  20:\tvpush\t{{d8-d10}}
00000024 <next>:
  24:\tsub\tsp, #16
  26:\tbx\tlr
"""
    assert stack_bound(listing, usage, "entry", False) == bound
