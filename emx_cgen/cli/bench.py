"""`emx-cgen bench`: latency beside onnxruntime's and OpenVINO's, or instruction counts on an emulated target."""

import argparse
import dataclasses
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
from tabulate import tabulate

from emx_cgen.cli.job import Job
from emx_cgen.codegen.lowering.comments import describe_node, main_operator
from emx_cgen.comparing.compare import Tolerance, combine, compare
from emx_cgen.compiler import Compilation, compile_model
from emx_cgen.errors import OptionError, RunError
from emx_cgen.protos import fed_inputs
from emx_cgen.runner.counting import count_instructions, is_emulated
from emx_cgen.runner.machines import machine_for
from emx_cgen.runner.timing import TimedModel, interleave, time_calls
from emx_cgen.verification.latency import installed_peers, peak_macs_per_second
from emx_cgen.verification.trials import Candidate, Trial
from emx_cgen.verification.verdicts import Examiner

_LONGEST_CAUSE = 300


def run(args: argparse.Namespace) -> int:
    if args.rounds < 1:
        raise OptionError("--rounds must be at least 1")
    job = Job(args, target="native")
    console, compilation = job.console, job.compile()
    if job.board is not None:
        trial, figures = _count_on_board(job, compilation)
    else:
        subject, trial = job.trial_for_measuring(compilation)
        with console.progress("Measuring"):
            figures = (_count if is_emulated(compilation.target) else _time)(job, subject, trial)
    if job.options.states:
        figures["step"] = len(trial.calls)
    figures = {"target": compilation.target.name, "inputs": trial.source, "macs": compilation.report.macs, **figures}
    console.result(figures)
    console.say(_text(figures))
    return 0


def _traced(job: Job) -> Compilation:
    return compile_model(job.source, dataclasses.replace(job.options, trace_layers=True))


def _require_right(job: Job, subject: Candidate, trial: Trial, measured: list[Any] | None) -> None:
    """A wrong result has no speed worth reporting. `measured` has the outputs of the last call, which is timed."""
    got = [*trial.got[:-1], trial.got[-1] | dict(zip(subject.wiring.outputs, measured or ()))]
    if job.args.rtol is None and job.args.atol is None:
        verdict = Examiner(subject, trial).verdict(got, None, None)
        problem = verdict.reason * (verdict.status == "fail")
    else:
        pairs = ((results[x], want, x) for results, wanted in zip(got, trial.wanted) for x, want in wanted.items())
        comparison = combine(compare(value, want, _tolerance(job.args, want), name) for value, want, name in pairs)
        problem = comparison.description * (not comparison.passed)
    if problem:
        raise RunError(problem, "look into it with `emx-cgen verify`, or allow it with --atol")


def _tolerance(args: argparse.Namespace, want: Any) -> Tolerance:
    atol = 1e-4
    if isinstance(want, np.ndarray) and want.dtype.kind == "f":
        atol *= float(np.abs(want[np.isfinite(want)]).max(initial=1))
    elif isinstance(want, np.ndarray) and want.itemsize == 1:
        atol = 1
    return Tolerance(1e-3 if args.rtol is None else args.rtol, atol if args.atol is None else args.atol)


def _layers(compilation: Compilation, costs: dict[int, Any], unit: str) -> list[dict[str, Any]]:
    steps = compilation.program.plan.steps
    return [
        {unit: cost, "step": n, "kernel": steps[n].kernel, "nodes": describe_node(steps[n])}
        for n, cost in costs.items()
        if cost
    ]


def _totals(compilation: Compilation, costs: dict[int, Any], unit: str) -> list[dict[str, Any]]:
    """Returns the total for each kind of operator, the costliest first."""
    kinds: defaultdict[str, list[Any]] = defaultdict(list)
    for n, cost in costs.items():
        if cost:
            kinds[main_operator(compilation.program.plan.steps[n])].append(cost)
    return [
        {unit: sum(own), "share": sum(own) / sum(costs.values()), "layers": len(own), "operator": kind}
        for kind, own in sorted(kinds.items(), key=lambda item: -sum(item[1]))
    ]


def _by_layer(job: Job, compilation: Compilation, counts: dict[int, int], unit: str) -> dict[str, Any]:
    costs = dict(sorted(counts.items(), key=lambda cost: (-cost[1] * job.args.per_layer, cost[0])))
    return {"layers": _layers(compilation, costs, unit), "operators": _totals(compilation, costs, unit)}


def _count_on_board(job: Job, compilation: Compilation) -> tuple[Trial, dict[str, Any]]:
    with job.connected(compilation) as board:
        subject = Candidate(job.source, job.options, compilation, board)
        trial = job.trial(subject, is_thorough=False)
        with job.console.progress("Measuring"):
            cycles = board.cycles(trial.last_inputs, trial.last_state)
    _require_right(job, subject, trial, cycles.outputs)
    if not cycles.total:
        raise RunError("the board's clock stands still", "start the counter that NAME_board_clock reads")
    return trial, {"board": job.board, "cycles": cycles.total, **_by_layer(job, compilation, cycles.layers, "cycles")}


def _count(job: Job, subject: Candidate, trial: Trial) -> dict[str, Any]:
    traced = _traced(job)
    counts = count_instructions(traced.program, traced.target, job.build, trial.last_inputs, trial.last_state)
    _require_right(job, subject, trial, counts.outputs)
    by_layer = _by_layer(job, traced, counts.layers, "instructions")
    return {"instructions": counts.total, "stack_bytes": counts.stack_bytes, **by_layer}


def _time(job: Job, subject: Candidate, trial: Trial) -> dict[str, Any]:
    compilation, inputs, state = subject.compilation, trial.last_inputs, trial.last_state
    timed = TimedModel(compilation.program, compilation.target, job.build, inputs, state=state)
    timed.round()
    _require_right(job, subject, trial, None if job.options.states else timed.outputs)  # repeating moves a state on
    contenders = {"ours": timed.round}
    for peer, prepare in installed_peers().items():
        try:
            call = prepare(subject.proto, [trial.last_feeds[info.name] for info in fed_inputs(subject.proto)])
        except Exception as error:  # they have many ways to refuse
            job.console.warn(f"{peer} cannot run the model ({' '.join(str(error).split())[:_LONGEST_CAUSE]})")
        else:
            contenders[peer] = partial(time_calls, call)
    seconds, macs = interleave(contenders, job.args.rounds), compilation.report.macs
    ours, theirs, second = seconds["ours"], seconds.get("onnxruntime"), seconds.get("OpenVINO")
    has_peak = not compilation.program.signature.dims and not machine_for(compilation.target).cross
    figures: dict[str, Any] = {
        "microseconds": ours * 1e6,
        "onnxruntime_microseconds": theirs and theirs * 1e6,
        "ratio": theirs and ours / theirs,
        "openvino_microseconds": second and second * 1e6,
        "openvino_ratio": second and ours / second,
        "share_of_peak": macs / ours / peak_macs_per_second(job.build) if macs and has_peak else None,
    }
    if job.args.per_layer:
        traced = _traced(job)
        times = TimedModel(traced.program, traced.target, job.build, inputs, by_layer=True, state=state).times()
        costs = dict(sorted(enumerate(time * 1e6 for time in times), key=lambda cost: -cost[1]))
        figures["layers"] = _layers(traced, costs, "microseconds")
        figures["operators"] = _totals(traced, costs, "microseconds")
    return figures


def _text(figures: dict[str, Any]) -> str:
    lines = [f"Target: {figures['target']}", f"Inputs: {figures['inputs']}"]
    if layers := figures.get("layers"):
        lines += ["", tabulate(layers, "keys", floatfmt=",.2f", intfmt=",", maxcolwidths=[None, None, None, 80]), ""]
        lines += [tabulate(figures["operators"], "keys", floatfmt=(",.2f", ".1%"), intfmt=","), ""]
    forms = {
        "step": "Measured: step {} of the stream",
        "instructions": "Instructions: {:,}",
        "cycles": "Cycles: {:,}, by the board's own clock",
        "stack_bytes": "Stack: {:,} bytes",
        "microseconds": "Generated C: {:,.2f} us",
        "onnxruntime_microseconds": "onnxruntime: {:,.2f} us",
        "ratio": "Time over onnxruntime's: {:.2f}",
        "openvino_microseconds": "OpenVINO: {:,.2f} us",
        "openvino_ratio": "Time over OpenVINO's: {:.2f}",
        "share_of_peak": "Share of the machine's float32 multiply-add peak: {:.0%}",
    }
    return "\n".join(lines + [form.format(figures[name]) for name, form in forms.items() if figures.get(name)])
