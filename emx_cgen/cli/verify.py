"""`emx-cgen verify`: compile, build, run, and compare with a reference."""

import argparse
import dataclasses
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx

from emx_cgen.cli.console import Console
from emx_cgen.cli.job import Job
from emx_cgen.codegen.program import Program
from emx_cgen.errors import NoReferenceError, OptionError
from emx_cgen.harness.compare import Comparison, Criterion, Tolerance, UlpLimit, combine, compare_outputs
from emx_cgen.harness.records.json_files import read_json
from emx_cgen.harness.suites.cases import load_data_set, load_tolerance
from emx_cgen.protos import all_nodes
from emx_cgen.runner.executable import Executable
from emx_cgen.verification.nodes import NodeAccuracy, first_divergence, node_accuracies
from emx_cgen.verification.noise import NoiseVerdict

_FIGURES = ("max_ulp", "max_abs_error", "max_rel_error")
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


def run(args: argparse.Namespace) -> int:
    if args.temp_dir and args.temp_dir_root:
        raise OptionError("give --temp-dir or --temp-dir-root, not both")
    if args.test_data_inputs_only and not args.test_data_dir:
        raise OptionError("--test-data-inputs-only has no inputs to read; add --test-data-dir")
    job = Job(args)
    console, criterion = job.console, _criterion(job)
    if job.options.states and args.per_node_accuracy:
        raise OptionError("--per-node-accuracy compares one call; drop --state to use it")
    if job.options.truncate_weights_after is not None:
        job.options = dataclasses.replace(job.options, truncate_weights_after=None)
    compilation = job.compile()
    names = [port.name for port in compilation.program.signature.output_ports]
    if not names:
        raise OptionError("every output is state, so there is nothing to compare; add an --output, such as 'NAME[...]'")
    about: dict[str, Any] = {"checksum": compilation.program.checksum, "target": compilation.target.name}
    console.say(f"Generated checksum (sha256): {about['checksum']}")
    if (args.expected_checksum or "").strip().lower() == about["checksum"]:
        console.say("", "CHECKSUM")
        console.result({"status": "checksum", **about})
        return 0

    with _build_folder(args, console) as folder:
        with console.progress("Building"):
            executable = Executable(compilation.program, compilation.target, job.build, folder)
        try:
            trial = job.trial(args.runtime, args.test_data_inputs_only)
        except NoReferenceError as error:
            # Inputs that do not fit the model are an error, not a reason to skip.
            if job.test_data and not job.options.states:
                executable.run(load_data_set(job.test_data, job.model.proto, with_outputs=False).inputs)
            console.say(f"the C builds, but there is nothing to compare it with: {error}", "SKIPPED", "yellow")
            console.result({"status": "skipped", **about, "reason": str(error)})
            return 0
        console.say(f"Inputs: {trial.source}\nReference: {trial.reference}")
        if job.options.states:
            console.say(f"Steps: {len(trial.steps)}")
            about["steps"] = len(trial.steps)
        with console.progress("Running the C"):
            outputs = executable.play(step.inputs for step in trial.steps)
    labels = [
        [f"{name} at step {n + 1}" if job.options.states else name for name in names] for n in range(len(outputs))
    ]
    comparison = combine(
        compare_outputs(got, step.outputs, criterion, own) for got, step, own in zip(outputs, trial.steps, labels)
    )
    drawing = [] if comparison.passed else _random_operators(job.model.proto, compilation.program)
    is_stated = isinstance(criterion, Tolerance) or args.max_ulp is not None or args.atol_eps is not None
    noise = None if comparison.passed or is_stated or drawing else job.judge_by_noise(outputs, labels, trial, criterion)
    if noise and noise.comparison.passed:
        comparison = dataclasses.replace(comparison, passed=True)
    elif noise:
        comparison = dataclasses.replace(comparison, description=noise.comparison.description)
    figures = {**about, "inputs": trial.source, "reference": trial.reference, **_figures(comparison)}
    figures["rule"] = "noise" if noise else "ulp" if isinstance(criterion, UlpLimit) else "tolerance"
    figures |= {"noise": noise.noise, "allowed_share": noise.allowed_share} if noise else {}
    if args.per_node_accuracy:
        try:
            with console.progress("Comparing each node"):
                nodes = node_accuracies(job.model, job.options, job.build, trial.inputs, args.runtime, criterion)
            figures |= _report_nodes(console, nodes, comparison.passed)
        except NoReferenceError as error:
            console.warn(f"the nodes cannot be compared: {error}")
    console.result({"status": "ok" if comparison.passed else "fail", **figures, "criterion": _limits(criterion)})
    if drawing:
        console.warn(
            f"the model draws random numbers in {', '.join(drawing)}, and each runtime draws others; "
            "to compare it, export it with that noise as an input, or switched off"
        )
    _report_verdict(console, comparison, criterion, noise)
    return int(not comparison.passed)


def _random_operators(model: onnx.ModelProto, program: Program) -> list[str]:
    """The C shows whether any is left, and whether a Dropout is training."""
    nodes = all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])
    drawing = {*_RANDOM, "Dropout"} if "emx_dropout_mask(" in program.code else _RANDOM
    return sorted(drawing & {node.op_type for node in nodes}) if "EMX_SEED" in program.code else []


def _criterion(job: Job) -> Criterion:
    args, test_data, console = job.args, job.test_data, job.console
    by_ulp = {name: getattr(args, name) for name in ("max_ulp", "atol_eps") if getattr(args, name) is not None}
    if args.rtol is not None or args.atol is not None:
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
    return {name: limit for name, limit in limits.items() if name not in ("bfloat16_rtol", "signed_zeros")}


def _errors(comparison: Comparison) -> str:
    return (
        f"max ULP {comparison.max_ulp}, max absolute error {comparison.max_abs_error:.3g}, "
        f"max relative error {comparison.max_rel_error:.3g}"
    )


def _report_verdict(console: Console, comparison: Comparison, criterion: Criterion, noise: NoiseVerdict | None) -> None:
    limits = _limits(criterion)
    rule = " ".join(f"--{name.replace('_', '-')} {limit:g}" for name, limit in limits.items())
    if noise:
        rule = f"by measured rounding noise, which moves an output by up to {noise.noise:.3g}"
    verdict = f"{_errors(comparison)} ({rule})"
    if comparison.passed:
        if noise and noise.is_coarse:
            console.warn(
                f"a last bit can tip this model's quantisers, so errors of up to {noise.allowed_share:.1%} of an "
                "output's largest value pass; --atol states another limit"
            )
        console.say(verdict, "OK")
        return
    console.say(verdict, "FAIL", "red")
    advice = "--per-node-accuracy finds the first node that diverges"
    if noise and noise.is_capped:
        advice = (
            "rounding alone moves the output this far, which is too far to vouch for the C; "
            "give realistic inputs with --test-data-dir, or state a limit with --atol"
        )
    elif "max_ulp" in limits and comparison.max_ulp and not noise:
        advice += "; values near zero are many ULP apart after another order of summation, which --atol allows for"
    console.error(f"{comparison.description}\n{advice}")


def _report_nodes(console: Console, nodes: list[NodeAccuracy], passed: bool) -> dict[str, Any]:
    for node in nodes:
        colour = "green" if node.comparison.passed else "red" if node.is_gross else "yellow"
        console.say(
            f"{node.label}: {_errors(node.comparison)}", "  ok  " if node.comparison.passed else "  off ", colour
        )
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
