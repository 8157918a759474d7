"""The grammar of the command line. It imports little, so that `--help` answers at once.

Each field of `Options` is the flag of the same name.
"""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from emx_cgen.cli.conformance_arguments import add_conformance
from emx_cgen.options import CHOICES, Options, bytes_in
from emx_cgen.targets import TARGET_NAMES
from emx_cgen.version import VERSION

_LATE_DEFAULTS = {
    "seed": 0,
    "steps": 16,
    "rounds": 9,
    "baud": 115200,
}  # filled in once it is known which flags were given
_PACKAGE_KINDS = ("cmake", "python", "web")  # each is a module of packaging/
_OVERVIEW = """\
examples:
  emx-cgen compile model.onnx out/model.c    write out/model.c and out/model.h
  emx-cgen verify model.onnx                 build the C, and compare it with onnxruntime
  emx-cgen check model.onnx                  list whatever stands in the way
  emx-cgen compile --help                    the flags of one command

exit status: 0 success, 1 a refused model or a failed check, 2 wrong usage"""
_EXAMPLES = {
    "compile": """\
  emx-cgen compile model.onnx                               model.c and model.h, beside the model
  emx-cgen compile model.onnx out/net.c --target native     tuned for this machine
  emx-cgen compile model.onnx --input-dim batch=1 --input-dim 'length<=128'
  emx-cgen compile model.onnx --target cortex-m4 --max-ram 64K""",
    "package": """\
  emx-cgen package model.onnx lib/model --for cmake --target cortex-m4    a library for add_subdirectory
  emx-cgen package model.onnx model --for python                          a project for pip
  emx-cgen package model.onnx site/model --for web                        an ES module""",
    "verify": """\
  emx-cgen verify model.onnx                                 random inputs, against onnxruntime
  emx-cgen verify model.onnx --test-data-dir test_data_set_0
  emx-cgen verify model.onnx --target cortex-m4 --rtol 1e-3 --atol 1e-5
  emx-cgen verify model.onnx --per-node-accuracy --sanitize""",
    "check": """\
  emx-cgen check model.onnx
  emx-cgen check model.onnx --target cortex-m0 --profile TOSA-1.0+INT --max-ram 32K
  emx-cgen check model.onnx --json""",
    "bench": """\
  emx-cgen bench model.onnx --input-dim batch=1    on this machine, beside onnxruntime
  emx-cgen bench model.onnx --per-layer            and where the time goes
  emx-cgen bench model.onnx --target cortex-m4     exact instruction counts, under QEMU""",
    "report": """\
  emx-cgen report model.onnx --target cortex-m4
  emx-cgen report model.onnx --target cortex-m4 --html plan.html    with a picture of the memory plan
  emx-cgen report model.onnx --target cortex-m4 --measure --json    with the linker's figures""",
}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    args, rest = parser.parse_known_args(argv)
    # argparse gives up on an optional positional once it has passed a flag, as in `compile MODEL --json OUT.c`.
    if rest and args.command == "compile" and args.output is None and not rest[0].startswith("-"):
        args.output = rest.pop(0)
    if rest:
        parser.exit(2, f"error: unrecognized arguments: {' '.join(rest)}; see emx-cgen {args.command} --help\n")
    args.given = [name for name, value in vars(args).items() if value is not None and value is not False]
    vars(args).update({name: value for name, value in _LATE_DEFAULTS.items() if getattr(args, name, value) is None})
    return args


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="emx-cgen",
        description="Compile ONNX models to portable C99 that needs no heap, operating system or runtime.",
        epilog=_OVERVIEW,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"emx-cgen {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    _add_compile(commands)
    _add_package(commands)
    _add_verify(commands)
    _model_command(commands, "check", "list every node that cannot be compiled, and why")
    _add_report(commands)
    _add_bench(commands)
    add_conformance(commands, _command)
    return parser


def _command(commands: Any, name: str, job: str, examples: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=job,
        description=f"{job[0].upper()}{job[1:]}.",
        epilog=f"examples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    return parser


def _add_compile(commands: Any) -> None:
    parser = _model_command(commands, "compile", "write a model as C")
    parser.usage = "%(prog)s MODEL [OUT.c] [flags]"
    parser.add_argument("output", metavar="OUT.c", nargs="?", help="default: the model's path, ending in .c")
    parser.add_argument("--emit-testbench", action="store_true", help="add a main() that prints the results as JSON")
    _add_emit_flags(add := parser.add_argument)
    add("--force", action="store_true", help="also replace files that were not named and that emx-cgen did not write")
    add("--testbench-file", metavar="FILE", help="write the testbench to this file, in the folder of OUT.c")
    add("--testbench-output-format", metavar="F", help="json (the default), txt, txt-emmtrix or txt-emmtrix:ULP")
    add("--shape-inference-json", metavar="FILE", type=Path, help="also write each tensor's declared and real shape")


def _add_package(commands: Any) -> None:
    parser = _model_command(commands, "package", "write a model as a folder that needs nothing of emx-cgen")
    parser.usage = "%(prog)s MODEL DIR --for KIND [flags]"
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="the folder to write")
    add("--for", dest="kind", required=True, choices=_PACKAGE_KINDS, help="the ecosystem that takes it")
    add("--force", action="store_true", help="also replace files that emx-cgen did not write, or that changed since")
    _add_emit_flags(add)


def _add_emit_flags(add: Callable[..., Any]) -> None:
    add("--emit-data-file", action="store_true", help="put the constants in a C file of their own, OUT_data.c")
    add("--emit-selftest", action="store_true", help="add NAME_selftest(), which checks the weights and one call")
    add("--emit-board-runner", action="store_true", help="also write OUT_board.c, which serves --board")


def _add_board_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("on your own board").add_argument
    add("--board", metavar="URL", help="its serial port, as pyserial names it: /dev/ttyACM0, COM3, socket://HOST:PORT")
    add("--baud", metavar="N", type=whole_number, help="the speed of that port (default: 115200)")


def _add_verify(commands: Any) -> None:
    parser = _model_command(commands, "verify", "build the C, run it, and compare it with a reference")
    _add_run_flags(parser)
    _add_board_flags(parser)
    add = parser.add_argument_group("judging").add_argument
    add("--runtime", choices=("onnxruntime", "onnx-reference"), default="onnxruntime", help="default: onnxruntime")
    add("--max-ulp", metavar="N", type=whole_number, help="judge by ULP, in place of each channel's rounding noise")
    add(
        "--atol-eps",
        metavar="X",
        type=number,
        help="judge by ULP, and count this many epsilons of difference as 0 (with --max-ulp: 1)",
    )
    add("--rtol", metavar="X", type=number, help="judge by |got - want| <= atol + rtol * |want|")
    add("--atol", metavar="X", type=number, help="the same; the one that is left out is 0")
    add("--test-data-inputs-only", action="store_true", help="ignore the stored outputs, and ask the runtime")
    add("--allow-skip", action="store_true", help="exit with 0 even if nothing could be compared")
    add("--expected-checksum", metavar="SHA256", help="print CHECKSUM and stop if the C has this digest")
    add("--sanitize", action="store_true", help="build with ASan and UBSan")
    add("--per-node-accuracy", action="store_true", help="list every node's error, and name the first that diverges")
    add = parser.add_argument_group("where it builds").add_argument
    add("--temp-dir-root", metavar="DIR", type=Path, help="make the temporary folder here")
    add("--temp-dir", metavar="DIR", type=Path, help="use this folder; what it holds already is left alone")
    add("--keep-temp-dir", action="store_true", help="keep the C and the program")


def _add_report(commands: Any) -> None:
    parser = _model_command(commands, "report", "show each layer's costs and the memory plan")
    parser.add_argument("--html", metavar="FILE", type=Path, help="also write a page that draws the memory plan")
    parser.add_argument(
        "--measure",
        action="store_true",
        help="also run on a microcontroller's emulator, for the stack in use and the instructions",
    )
    _add_run_flags(parser)


def _add_bench(commands: Any) -> None:
    job = "measure latency beside onnxruntime and OpenVINO, or count instructions on an emulated target"
    parser = _model_command(commands, "bench", job, target="native")
    _add_run_flags(parser)
    _add_board_flags(parser)
    add = parser.add_argument_group("measuring").add_argument
    add("--per-layer", action="store_true", help="list the layers by cost, with totals for each operator")
    add("--rounds", metavar="N", type=whole_number, help="of 50 ms for each side (default: 9)")
    add(
        "--rtol",
        metavar="X",
        type=number,
        help="check the outputs by this tolerance, in place of verify's rule (with --atol: 1e-3)",
    )
    add("--atol", metavar="X", type=number, help="the same (with --rtol: 1e-4 of the largest value; 1 for 8 bits)")


def _model_command(commands: Any, name: str, job: str, target: str = "generic") -> argparse.ArgumentParser:
    """A command with MODEL, the flags of the console, and those that steer the compiler."""
    parser = _command(commands, name, job, _EXAMPLES[name])
    parser.usage = "%(prog)s MODEL [flags]"
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="an ONNX file, binary or text")
    add("-B", "--model-base-dir", metavar="DIR", type=Path, help="the folder that MODEL and test data are relative to")
    add("--json", action="store_true", help="print the result as JSON")
    add("--color", choices=("auto", "always", "never"), default="auto", help="auto: on a terminal, unless NO_COLOR")
    add("-v", "--verbose", action="store_true", help="also print how long each step takes")
    _add_shape_flags(parser.add_argument_group("shapes").add_argument)
    _add_port_flags(parser.add_argument_group("inputs and outputs").add_argument)
    _add_code_flags(parser.add_argument_group("generated code").add_argument, target)
    _add_memory_flags(parser.add_argument_group("memory (BYTES may end in K, M or G)").add_argument)
    _add_older_flags(parser.add_argument_group("for users of emx-onnx-cgen").add_argument)
    return parser


def _add_older_flags(add: Callable[..., Any]) -> None:
    add("--abi", choices=CHOICES["abi"], help="whose parameters NAME() and the testbench have (default: emx-cgen)")
    add("--replicate-ort-bugs", action="store_true", help="the same as --semantics onnxruntime")
    add("--sequence-element-shape", metavar="SPEC", action="append", help="of a sequence's items: 'boxes=[<=100,4]'")
    add("--image-decoder-libs", metavar="LIST", help="accepted, but each image format has its one decoder here")


def _add_shape_flags(add: Callable[..., Any]) -> None:
    add(
        "--input-dim",
        dest="input_dims",
        metavar="SETTING",
        action="append",
        help="pin (NAME=N, INPUT:AXIS=N) or bound ('NAME<=N') a dynamic dimension; repeatable",
    )
    add(
        "--untie-dim",
        dest="untie_dims",
        metavar="NAME",
        action="append",
        help="make each axis of this name a dimension of its own; repeatable",
    )
    add("--max-extent", metavar="N", type=whole_number, help="bound the extents that only the data decides")
    add("--string-capacity", metavar="BYTES", type=byte_count, help="room for each string, with its NUL (default: 64)")


def _add_port_flags(add: Callable[..., Any]) -> None:
    add(
        "--state",
        dest="states",
        metavar="IN=OUT",
        action="append",
        help="keep output OUT as the next call's input IN; one * on each side matches many; repeatable",
    )
    add(
        "--initial-state",
        dest="initial_states",
        metavar="IN=VALUE",
        action="append",
        help="what a stream starts from: a number, or a .npy or .pb file (default: a real 0); repeatable",
    )
    add(
        "--input-value",
        dest="input_values",
        metavar="IN=VALUE",
        action="append",
        help="make an input a constant: a number, or a .npy or .pb file; repeatable",
    )
    add(
        "--output",
        dest="outputs",
        metavar="SPEC",
        action="append",
        help="compute only this tensor, or a slice such as 'logits[:, -1:]'; repeatable",
    )


def _add_code_flags(add: Callable[..., Any], target: str) -> None:
    def choice(name: str, about: str) -> None:
        add(f"--{name.replace('_', '-')}", choices=CHOICES[name], help=f"{about} (default: {getattr(Options, name)})")

    add("--model-name", metavar="NAME", help="the prefix of every symbol (default: the file's stem)")
    add("--target", metavar="T", help=f"{', '.join(TARGET_NAMES)} (default: {target}); generic is ISO C99")
    add("--profile", metavar="SPEC", help="keep to a TOSA profile, such as TOSA-1.0+INT")
    choice("minimize", "what the plan favours; the results are the same")
    choice("semantics", "whom to follow where they differ; auto: the specification's text, else onnxruntime")
    choice("fp32_accumulation_strategy", "the accumulator of float32 sums")
    choice("fp16_accumulation_strategy", "the accumulator of float16 sums")
    add("--reproducible", action="store_true", help="the same result bits on every target and C compiler")
    add("--relaxed-numerics", action="store_true", help="faster convolutions, with more noise and no guard on outliers")
    switch = argparse.BooleanOptionalAction
    add("--optimize", action=switch, help="fuse nodes, choose layouts and work in place (default: on)")
    add("--restrict-arrays", action=switch, help="mark array parameters `restrict` (default: on)")
    add("--updatable", action="store_true", help="the C depends on the architecture alone; all values are in NAME.bin")
    add("--extern", metavar="DOMAIN::OP", action="append", help="your own C function computes it; repeatable")
    add("--parallel", action="store_true", help="large layers use OpenMP threads, if the C is built with -fopenmp")
    add("--trace-layers", action="store_true", help="run EMX_BEFORE_LAYER(step) and EMX_AFTER_LAYER(step), your macros")
    add("--watchdog", metavar="N", type=whole_number, help="run your macro EMX_WATCHDOG() every N operations or sooner")
    add("--truncate-weights-after", metavar="N", type=whole_number, help="shorten weights, for reading; will not build")
    add("--print-ir", metavar="STAGE", action="append", help="print the IR after a stage, such as fuse, or after all")


def _add_memory_flags(add: Callable[..., Any]) -> None:
    def size(*names: str, about: str) -> None:
        add(*names, metavar="BYTES", type=byte_count, help=about)

    size(
        "--large-weight-threshold",
        about="weights past this total go to NAME.bin; 0 embeds all (default: 102400, and 0 on bare metal)",
    )
    size(
        "--large-temp-threshold",
        "--large-temp-threshold-bytes",
        about="larger temporaries are never on the stack (default: 1024)",
    )
    size("--max-ram", about="take the fastest plan that fits this RAM, or refuse the model")
    size("--max-flash", about="refuse a model that needs more flash")
    add("--memory", metavar="NAME=BYTES", action="append", help="a RAM for the workspace, fastest first; repeatable")


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags for the commands that build the C and feed it inputs."""
    add = parser.add_argument_group("building and running").add_argument
    add(
        "--cc",
        metavar="CMD",
        help="the C compiler command; its -O and CPU flags win (default: $CC, then cc, gcc, clang)",
    )
    add("--link", metavar="FILE", action="append", help="your C file, object or library, for --extern; repeatable")
    add(
        "--test-data-dir",
        metavar="PATH",
        type=Path,
        help="a folder of input_i.pb and perhaps output_i.pb, a folder of test_data_set_* folders, or an .npz file",
    )
    add("--seed", metavar="N", type=whole_number, help="of the random inputs (default: 0)")
    add("--steps", metavar="N", type=whole_number, help="how many calls to make with --state (default: 16)")


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,30}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def byte_count(text: str) -> int:
    if (count := bytes_in(text)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 4096, 256K or 2M")
    return count


def number(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")
    return float(text)
