"""`emx-cgen verify`: compile, build, run, and compare with a reference."""

from __future__ import annotations

import argparse
import dataclasses
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emx_cgen.cli import flags
from emx_cgen.cli.compile import checksum
from emx_cgen.cli.console import Console
from emx_cgen.errors import OptionError

if TYPE_CHECKING:
    from emx_cgen.harness.compare import Comparison, Criterion
    from emx_cgen.verification.nodes import NodeAccuracy

_EXAMPLES = """\
  emx-cgen verify model.onnx                                 random inputs, against onnxruntime
  emx-cgen verify model.onnx --test-data-dir test_data_set_0
  emx-cgen verify model.onnx --target cortex-m4 --rtol 1e-3 --atol 1e-5
  emx-cgen verify model.onnx --per-node-accuracy --sanitize"""
_FIGURES = ("max_ulp", "max_abs_error", "max_rel_error")


def register(subparsers: Any) -> None:
    job = "build the C, run it, and compare it with a reference"
    parser = flags.add_model_command(subparsers, "verify", job, _EXAMPLES, _run)
    flags.add_run_flags(parser)
    add = parser.add_argument_group("judging").add_argument
    add("--runtime", choices=("onnxruntime", "onnx-reference"), default="onnxruntime", help="default: onnxruntime")
    add("--max-ulp", metavar="N", type=flags.whole_number, help="the most steps a float may be off (default: 100)")
    add("--atol-eps", metavar="X", type=flags.number, help="this many epsilons of difference count as 0 (default: 1)")
    add("--rtol", metavar="X", type=flags.number, help="judge by |got - want| <= atol + rtol * |want|, not by ULP")
    add("--atol", metavar="X", type=flags.number, help="the same; the one that is left out is 0")
    add("--expected-checksum", metavar="SHA256", help="print CHECKSUM and stop if the C has this digest")
    add("--sanitize", action="store_true", help="build with ASan and UBSan")
    add("--per-node-accuracy", action="store_true", help="compare every node, and name the first that diverges")
    add = parser.add_argument_group("where it builds").add_argument
    add("--temp-dir-root", metavar="DIR", type=Path, help="make the temporary folder here")
    add("--temp-dir", metavar="DIR", type=Path, help="use this folder; what it holds already is left alone")
    add("--keep-temp-dir", action="store_true", help="keep the C and the program")


def _run(args: argparse.Namespace) -> int:
    from emx_cgen.harness.cases import load_data_set
    from emx_cgen.harness.compare import compare_outputs
    from emx_cgen.runner.executable import Executable
    from emx_cgen.runner.toolchain import BuildOptions
    from emx_cgen.verification.nodes import node_accuracies
    from emx_cgen.verification.references import NoReferenceError, make_trial

    console = Console.of(args)
    if args.temp_dir and args.temp_dir_root:
        raise OptionError("give --temp-dir or --temp-dir-root, not both")
    test_data = args.test_data_dir and flags.resolve(args, args.test_data_dir)
    criterion = _criterion(args, test_data, console)
    options = flags.options_of(args)
    if options.truncate_weights_after is not None:
        console.note("verify builds with whole weights; --truncate-weights-after is for reading compile's output")
        options = dataclasses.replace(options, truncate_weights_after=None)
    model, compilation = flags.load_and_compile(args, options)
    about = {"checksum": checksum(compilation), "target": compilation.target.name}
    console.say(f"Generated checksum (sha256): {about['checksum']}")
    if (args.expected_checksum or "").strip().lower() == about["checksum"]:
        console.say("", "CHECKSUM")
        console.result({"status": "checksum", **about})
        return 0

    build = BuildOptions(cc=args.cc, sanitize=args.sanitize)
    with _build_folder(args, console) as folder:
        with console.progress("Building"):
            executable = Executable(compilation.program, compilation.target, build, folder)
        try:
            with console.progress("Running the reference"):
                trial = make_trial(model, options, args.runtime, test_data, args.seed)
        except NoReferenceError as error:
            if test_data:  # inputs that do not fit the model are an error, not a reason to skip
                executable.run(load_data_set(test_data, model.proto).inputs)
            console.say(f"the C builds, but there is nothing to compare it with: {error}", "SKIPPED", "yellow")
            console.result({"status": "skipped", **about, "reason": str(error)})
            return 0
        for warning in trial.warnings:
            console.warn(warning)
        console.say(f"Inputs: {trial.source}\nReference: {trial.reference}")
        with console.progress("Running the C"):
            outputs = executable.run(trial.inputs)
    names = [output.name for output in model.proto.graph.output]
    comparison = compare_outputs(outputs, trial.outputs, criterion, names)
    figures = {**about, "inputs": trial.source, "reference": trial.reference, **_figures(comparison)}
    if args.per_node_accuracy:
        try:
            with console.progress("Comparing each node"):
                nodes = node_accuracies(model, options, build, trial.inputs, args.runtime, criterion)
            figures |= _report_nodes(console, nodes, comparison.passed)
        except NoReferenceError as error:
            console.warn(f"the nodes cannot be compared: {error}")
    console.result({"status": "ok" if comparison.passed else "fail", **figures, **_limits(criterion)})
    _report_verdict(console, comparison, criterion)
    return int(not comparison.passed)


def _criterion(args: argparse.Namespace, test_data: Path | None, console: Console) -> Criterion:
    from emx_cgen.harness.cases import load_tolerance
    from emx_cgen.harness.compare import Tolerance, UlpLimit
    from emx_cgen.harness.files import read_json

    by_ulp = {name: getattr(args, name) for name in ("max_ulp", "atol_eps") if getattr(args, name) is not None}
    if args.rtol is not None or args.atol is not None:
        if by_ulp:
            console.warn("--rtol and --atol take the place of --max-ulp and --atol-eps")
        return Tolerance(args.rtol or 0.0, args.atol or 0.0)
    if test_data and not by_ulp:
        stated = test_data.resolve().parent / "data.json"
        if stated.is_file() and {"rtol", "atol"} & read_json(stated).content.keys():
            console.note(f"judging by the tolerance in {stated}; --max-ulp, --rtol or --atol overrides it")
            return load_tolerance(stated.parent)
    return UlpLimit(**by_ulp)


@contextmanager
def _build_folder(args: argparse.Namespace, console: Console) -> Iterator[Path]:
    """A folder that did not exist before, so that nobody's files are overwritten or removed."""
    if args.temp_dir and not args.temp_dir.exists():
        folder = args.temp_dir
        folder.mkdir(parents=True)
    else:
        if root := args.temp_dir or args.temp_dir_root:
            root.mkdir(parents=True, exist_ok=True)
        is_empty = args.temp_dir and args.keep_temp_dir and not any(root.iterdir())
        folder = root if is_empty else Path(tempfile.mkdtemp(prefix="emx-cgen-", dir=root))
    try:
        yield folder
    finally:
        if args.keep_temp_dir:
            console.note(f"the build is kept in {folder}")
        else:
            shutil.rmtree(folder, ignore_errors=True)


def _figures(comparison: Comparison) -> dict[str, Any]:
    return {name: getattr(comparison, name) for name in _FIGURES} | {"worst": comparison.description}


def _limits(criterion: Criterion) -> dict[str, Any]:
    limits = dataclasses.asdict(criterion)
    return {"criterion": {name: limit for name, limit in limits.items() if name != "bfloat16_rtol"}}


def _errors(comparison: Comparison) -> str:
    return (
        f"max ULP {comparison.max_ulp}, max absolute error {comparison.max_abs_error:.3g}, "
        f"max relative error {comparison.max_rel_error:.3g}"
    )


def _report_verdict(console: Console, comparison: Comparison, criterion: Criterion) -> None:
    limits = _limits(criterion)["criterion"]
    verdict = f"{_errors(comparison)} ({' '.join(f'''--{k.replace('_', '-')} {v:g}''' for k, v in limits.items())})"
    if comparison.passed:
        console.say(verdict, "OK")
        return
    console.say(verdict, "FAIL", "red")
    advice = "--per-node-accuracy finds the first node that diverges"
    if "max_ulp" in limits and comparison.max_ulp:
        advice += "; values near zero are many ULP apart after another order of summation, which --atol allows for"
    dataclasses.replace(console, json=False).fail(f"{comparison.description}\n{advice}")


def _report_nodes(console: Console, nodes: list[NodeAccuracy], passed: bool) -> dict[str, Any]:
    from emx_cgen.verification.nodes import first_divergence

    for node in nodes:
        label, colour = (
            ("  ok  ", "green") if node.comparison.passed else ("  off ", "red" if node.is_gross else "yellow")
        )
        console.say(f"{node.label}: {_errors(node.comparison)}", label, colour)
    first = first_divergence(nodes)
    if first:
        extent = "" if first.is_gross else ", by no more than rounding explains"
        console.say(f"First divergence{extent}: {first.label}, {first.comparison.description}")
    else:
        console.say("No node diverges" + ("" if passed else " once each one's result is kept; try --no-optimize"))
    rows = [
        {"node": n.name, "operator": n.operator, "passed": n.comparison.passed} | _figures(n.comparison) for n in nodes
    ]
    return {"nodes": rows, "first_divergence": first and first.name}
