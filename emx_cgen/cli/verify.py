"""`emx-cgen verify`: compile, build, run, and compare with a reference."""

import argparse
import dataclasses
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from emx_cgen.cli.console import Console
from emx_cgen.cli.job import Job
from emx_cgen.cli.reduce_offer import reduce_command
from emx_cgen.comparing.case_folders import stated_tolerance
from emx_cgen.comparing.compare import Comparison, Criterion, Tolerance, UlpLimit
from emx_cgen.compiler import Compilation
from emx_cgen.errors import NoReferenceError, OptionError
from emx_cgen.runner.executable import Executable
from emx_cgen.temporary import TemporaryFolder
from emx_cgen.verification.calls import Runner
from emx_cgen.verification.data_sets import case_folder
from emx_cgen.verification.record import build_record
from emx_cgen.verification.trials import Candidate, Trial
from emx_cgen.verification.variety import top_class_agreement
from emx_cgen.verification.verdicts import Examiner, NodeAccuracy, Verdict, builder_for

_FIGURES = ("max_ulp", "max_abs_error", "max_rel_error")


def run(args: argparse.Namespace) -> int:
    if args.temp_dir and args.temp_dir_root:
        raise OptionError("give --temp-dir or --temp-dir-root, not both")
    if args.test_data_inputs_only and not args.test_data_dir:
        raise OptionError("--test-data-inputs-only has no inputs to read", "add --test-data-dir")
    job = Job(args)
    console, criterion = job.console, _criterion(job)
    if job.options.states and args.per_node_accuracy:
        raise OptionError("--per-node-accuracy compares one call", "drop --state to use it")
    job.options = dataclasses.replace(job.options, truncate_weights_after=None)
    compilation = job.compile()
    if not compilation.program.signature.output_ports:
        raise OptionError(
            "every output is state, so there is nothing to compare", "add an --output, such as 'NAME[...]'"
        )
    about: dict[str, Any] = {"checksum": compilation.program.checksum, "target": compilation.target.name}
    console.say(f"Generated checksum (sha256): {about['checksum']}")
    if (args.expected_checksum or "").strip().lower() == about["checksum"]:
        console.say("", "CHECKSUM")
        console.result({"status": "checksum", **about, **build_record(compilation, job.options, None)})
        return 0

    with _built(job, compilation) as executable:
        about |= build_record(compilation, job.options, job.build if job.board is None else None)
        subject = Candidate(job.source, job.options, compilation, executable)
        try:
            trial = job.trial(subject, args.runtime, args.test_data_inputs_only)
        except NoReferenceError as error:
            console.say(f"the C builds, but there is nothing to compare it with: {error}", "SKIPPED", "yellow")
            console.result({"status": "skipped", **about, "reason": str(error)})
            return int(not args.allow_skip)
        trial, verdict, nodes = _examine(job, subject, trial, criterion)
    if job.board is not None:
        about["board"] = job.board
        console.say(
            f"Board: {job.board}" + ", but single layers were compared on this machine" * bool(verdict.layers or nodes)
        )
    console.say(f"Inputs: {trial.source}\nReference: {trial.reference}")
    about |= {"inputs": trial.source, "reference": trial.reference, **_report_calls(job, trial, verdict)}
    about |= {} if nodes is None else _report_nodes(console, nodes, verdict.status != "fail")
    _report_verdict(console, verdict, criterion, about)
    if verdict.status == "fail" and job.board is None and (command := reduce_command(job, criterion)):
        console.note(f"to cut the model down to the nodes at fault: {command}")
    return int(verdict.status == "fail" or (verdict.status == "skipped" and not args.allow_skip))


def _examine(
    job: Job, subject: Candidate, trial: Trial, criterion: Criterion | None
) -> tuple[Trial, Verdict, list[NodeAccuracy] | None]:
    builder, nodes = builder_for(job.options, job.build), None
    with job.console.progress("Comparing") as begin:
        examiner = Examiner(subject, trial, begin)
        verdict = examiner.verdict(trial.got, criterion, builder)
        if verdict.status == "fail" and examiner.is_quick:
            if second := examiner.second_opinion(verdict, criterion, builder):
                trial, verdict = second
            else:
                examiner.blame(verdict, builder)
        try:
            nodes = examiner.node_accuracies(verdict, criterion, builder) if job.args.per_node_accuracy else None
        except NoReferenceError as error:
            verdict.warnings.append(f"the nodes cannot be compared: {error}")
    return trial, verdict, nodes


def _criterion(job: Job) -> Criterion | None:
    """Returns the limit that the user stated, or None to leave the judgement to the rule."""
    args = job.args
    if args.rtol is not None or args.atol is not None:
        return Tolerance(args.rtol or 0.0, args.atol or 0.0)
    if by_ulp := {name: getattr(args, name) for name in ("max_ulp", "atol_eps") if getattr(args, name) is not None}:
        return UlpLimit(**by_ulp)
    if job.test_data and (stated := stated_tolerance(folder := case_folder(job.test_data))):
        job.console.note(
            f"judging by the tolerance in {folder / 'data.json'}; --max-ulp, --rtol or --atol overrides it"
        )
        return stated
    return None


@contextmanager
def _built(job: Job, compilation: Compilation) -> Iterator[Runner]:
    if job.board is not None:
        with job.connected(compilation) as board:
            yield board
        return
    with _build_folder(job.args, job.console) as folder:
        with job.console.progress("Building"):
            executable = Executable(compilation.program, compilation.target, job.build, folder)
        yield executable


@contextmanager
def _build_folder(args: argparse.Namespace, console: Console) -> Iterator[Path]:
    """A folder that did not exist before, so that nobody's files are overwritten or removed."""
    is_new = args.temp_dir and not args.temp_dir.exists()
    if root := args.temp_dir or args.temp_dir_root:
        root.mkdir(parents=True, exist_ok=True)
    if not (is_new or args.keep_temp_dir):
        with TemporaryFolder(root) as folder:
            yield folder
        return
    is_empty = args.temp_dir and not any(root.iterdir())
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


def _errors(comparison: Comparison) -> str:
    return (
        f"max ULP {comparison.max_ulp}, max absolute error {comparison.max_abs_error:.3g}, "
        f"max relative error {comparison.max_rel_error:.3g}"
    )


def _report_calls(job: Job, trial: Trial, verdict: Verdict) -> dict[str, Any]:
    figures: dict[str, Any] = {"steps" if job.options.states else "samples": len(trial.calls)}
    job.console.say(f"{'Steps' if job.options.states else 'Samples'}: {len(trial.calls)}")
    if job.test_data and trial.calls[1:]:
        figures["worst_sample"] = trial.calls[verdict.worst_call].label.partition(" ")[2] or "step 1"
        job.console.say(f"Worst sample: {figures['worst_sample']}")
    if job.test_data and (agreement := top_class_agreement(trial.got, trial.wanted)) and agreement.rows > 1:
        figures["top_class"] = dataclasses.asdict(agreement)
        job.console.say(f"Top class of {agreement.output}: agrees in {agreement.agreeing} of {agreement.rows}")
    return figures


def _report_verdict(console: Console, verdict: Verdict, criterion: Criterion | None, about: dict[str, Any]) -> None:
    limits = dataclasses.asdict(criterion) if criterion else {}
    limits = {name: limit for name, limit in limits.items() if name not in ("bfloat16_rtol", "signed_zeros")}
    rule = "noise" if criterion is None else "ulp" if isinstance(criterion, UlpLimit) else "tolerance"
    blamed = {"blamed_node": verdict.blamed.name} if verdict.blamed else {}
    judged = {"rule": rule, "criterion": limits, "noise": verdict.noise, "layers": verdict.layers, **blamed}
    reason = {"reason": verdict.reason} if verdict.reason else {}
    console.result({"status": verdict.status, **about, **_figures(verdict.figures), **judged, **reason})
    for warning in verdict.warnings:
        console.warn(warning)
    how = " ".join(f"--{name.replace('_', '-')} {limit:g}" for name, limit in limits.items())
    how = how or "by each channel's rounding noise" + f", and in {verdict.layers} layers" * bool(verdict.layers)
    if verdict.status == "skipped":
        console.say(verdict.reason, "SKIPPED", "yellow")
    elif verdict.status == "ok":
        console.say(f"{_errors(verdict.figures)} ({how})", "OK")
    else:
        if verdict.blamed:
            console.say(f"To blame: {verdict.blamed}, which is wrong on the reference's own inputs")
        console.error(f"{verdict.reason}\n{verdict.advice}".rstrip())
        console.say(f"{_errors(verdict.figures)} ({how})", "FAIL", "red")


def _report_nodes(console: Console, nodes: list[NodeAccuracy], passed: bool) -> dict[str, Any]:
    for node in nodes:
        colour = "green" if node.comparison.passed else "red" if node.is_gross else "yellow"
        console.say(
            f"{node.label}: {_errors(node.comparison)}", "  ok  " if node.comparison.passed else "  off ", colour
        )
    first = min((node for node in nodes if not node.comparison.passed), key=lambda n: not n.is_gross, default=None)
    if first:
        extent = "" if first.is_gross else ", by no more than rounding explains"
        console.say(f"First divergence{extent}: {first.label}, {first.comparison.description}")
    else:
        console.say("No node diverges" + ("" if passed else " once each one's result is kept; try --no-optimize"))
    rows = [
        {"node": n.name, "operator": n.operator, "passed": n.comparison.passed} | _figures(n.comparison) for n in nodes
    ]
    return {"nodes": rows, "first_divergence": first and first.name}
