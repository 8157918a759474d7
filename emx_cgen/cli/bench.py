"""`emx-cgen bench`: latency beside onnxruntime's, or instruction counts on an emulated target."""

from __future__ import annotations

import argparse
import dataclasses
from typing import TYPE_CHECKING, Any

from emx_cgen.cli import flags
from emx_cgen.cli.console import Console
from emx_cgen.errors import OptionError, RunError

if TYPE_CHECKING:
    from emx_cgen.compiler import Compilation
    from emx_cgen.frontend.loading import Model
    from emx_cgen.runner.toolchain import BuildOptions
    from emx_cgen.verification.references import Trial

_EXAMPLES = """\
  emx-cgen bench model.onnx --input-dim batch=1    on this machine, beside onnxruntime
  emx-cgen bench model.onnx --per-layer            and where the time goes
  emx-cgen bench model.onnx --target cortex-m4     exact instruction counts, under QEMU"""


def register(subparsers: Any) -> None:
    job = "measure latency beside onnxruntime, or count instructions on an emulated target"
    parser = flags.add_model_command(subparsers, "bench", job, _EXAMPLES, _run)
    flags.add_run_flags(parser)
    add = parser.add_argument_group("measuring (--target is native by default here)").add_argument
    add("--per-layer", action="store_true", help="also list each layer's share; instruction counts always do")
    add("--rounds", metavar="N", type=flags.whole_number, default=9, help="of 50 ms for each side (default: 9)")
    add("--rtol", metavar="X", type=flags.number, help="of the check that comes first (default: 1e-3)")
    add("--atol", metavar="X", type=flags.number, help="the same (default: 1e-4 of the largest value; 1 for 8 bits)")


def _run(args: argparse.Namespace) -> int:
    from emx_cgen.runner.counting import is_emulated
    from emx_cgen.runner.toolchain import BuildOptions
    from emx_cgen.verification.references import make_trial

    if args.rounds < 1:
        raise OptionError("--rounds must be at least 1")
    console, options = Console.of(args), flags.options_of(args, target="native")
    model, compilation = flags.load_and_compile(args, options)
    test_data = args.test_data_dir and flags.resolve(args, args.test_data_dir)
    with console.progress("Measuring"):
        trial = make_trial(model, options, "onnxruntime", test_data, args.seed)
        measure = _count if is_emulated(compilation.target) else _time
        figures = measure(args, model, compilation, trial, BuildOptions(cc=args.cc))
    figures = {"target": compilation.target.name, "inputs": trial.source, "macs": compilation.report.macs, **figures}
    console.result(figures)
    console.say(_text(figures))
    return 0


def _traced(args: argparse.Namespace, model: Model) -> Compilation:
    from emx_cgen.compiler import compile_model

    return compile_model(model, dataclasses.replace(flags.options_of(args, target="native"), trace_layers=True))


def _require_right(args: argparse.Namespace, outputs: list[Any], trial: Trial) -> None:
    """A wrong result has no speed worth reporting."""
    import numpy as np

    from emx_cgen.harness.compare import Tolerance, compare

    for position, (got, want) in enumerate(zip(outputs, trial.outputs)):
        atol = 1e-4
        if isinstance(want, np.ndarray) and want.dtype.kind == "f":
            atol *= float(np.abs(want[np.isfinite(want)]).max(initial=1))
        elif isinstance(want, np.ndarray) and want.itemsize == 1:
            atol = 1
        tolerance = Tolerance(1e-3 if args.rtol is None else args.rtol, atol if args.atol is None else args.atol)
        if not (verdict := compare(got, want, tolerance, f"output {position}")).passed:
            raise RunError(f"{verdict.description}; look into it with `emx-cgen verify`, or allow it with --atol")


def _layers(compilation: Compilation, costs: dict[int, Any], unit: str) -> list[dict[str, Any]]:
    from emx_cgen.codegen.layers import describe_node

    steps = compilation.program.plan.steps
    return [
        {unit: cost, "kernel": steps[n].kernel, "nodes": describe_node(steps[n])} for n, cost in costs.items() if cost
    ]


def _count(args: argparse.Namespace, model: Model, _: Compilation, trial: Trial, build: BuildOptions) -> dict[str, Any]:
    from emx_cgen.runner.counting import count_instructions

    traced = _traced(args, model)
    counts = count_instructions(traced.program, traced.target, build, trial.inputs)
    _require_right(args, counts.outputs, trial)
    layers = _layers(traced, dict(sorted(counts.layers.items())), "instructions")
    return {"instructions": counts.total, "stack_bytes": counts.stack_bytes, "layers": layers}


def _time(
    args: argparse.Namespace, model: Model, compilation: Compilation, trial: Trial, build: BuildOptions
) -> dict[str, Any]:
    from emx_cgen.runner.timing import TimedModel, interleave, time_calls
    from emx_cgen.verification.latency import onnxruntime_call, peak_macs_per_second
    from emx_cgen.verification.references import reference_form

    timed = TimedModel(compilation.program, compilation.target, build, trial.inputs)
    timed.round()
    _require_right(args, timed.outputs, trial)
    contenders = {"ours": timed.round}
    try:
        call = onnxruntime_call(reference_form(model), trial.inputs)
    except Exception as error:  # it has many ways to refuse
        Console.of(args).warn(f"onnxruntime cannot run the model ({str(error).splitlines()[0]})")
    else:
        contenders["onnxruntime"] = lambda: time_calls(call)
    seconds, macs = interleave(contenders, args.rounds), compilation.report.macs
    ours, theirs = seconds["ours"], seconds.get("onnxruntime")
    figures: dict[str, Any] = {
        "microseconds": ours * 1e6,
        "onnxruntime_microseconds": theirs and theirs * 1e6,
        "ratio": theirs and ours / theirs,
        "share_of_peak": macs / ours / peak_macs_per_second(build)
        if macs and not compilation.program.signature.dims
        else None,
    }
    if args.per_layer:
        traced = _traced(args, model)
        times = TimedModel(traced.program, traced.target, build, trial.inputs, by_layer=True).times()
        figures["layers"] = _layers(traced, {n: time * 1e6 for n, time in enumerate(times)}, "microseconds")
    return figures


def _text(figures: dict[str, Any]) -> str:
    from tabulate import tabulate

    lines = [f"Target: {figures['target']}", f"Inputs: {figures['inputs']}"]
    if layers := figures.get("layers"):
        lines += ["", tabulate(layers, "keys", floatfmt=",.2f", intfmt=",", maxcolwidths=[None, None, 80]), ""]
    forms = {
        "instructions": "Instructions: {:,}",
        "stack_bytes": "Stack: {:,} bytes",
        "microseconds": "Generated C: {:,.2f} us",
        "onnxruntime_microseconds": "onnxruntime: {:,.2f} us",
        "ratio": "Time over onnxruntime's: {:.2f}",
        "share_of_peak": "Share of the machine's float32 multiply-add peak: {:.0%}",
    }
    return "\n".join(lines + [form.format(figures[name]) for name, form in forms.items() if figures.get(name)])
