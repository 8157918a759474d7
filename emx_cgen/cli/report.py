"""`emx-cgen report`: what each layer costs, and where each buffer lies."""

import argparse
import dataclasses
import textwrap
from typing import Any

from tabulate import tabulate

from emx_cgen.cli.job import Job
from emx_cgen.cli.memory_page import render_page
from emx_cgen.codegen.interface.signature import Parameter, Signature
from emx_cgen.compiler import Compilation, compile_model
from emx_cgen.errors import ExplainedError, OptionError
from emx_cgen.files import write_files
from emx_cgen.ir.expr import as_expr
from emx_cgen.ir.extents import fixed_capacity
from emx_cgen.memory.workspace import way_to_bound
from emx_cgen.report import Report, enforce_limits, with_linked_sizes
from emx_cgen.runner.counting import count_instructions
from emx_cgen.runner.sizes import LinkedSizes, linked_sizes

_COLUMNS = ("Step", "Operators", "Kernel", "MACs", "Weights", "Live RAM", "Stack", "Runs")


def run(args: argparse.Namespace) -> int:
    job = Job(args)
    if args.html and (args.html.is_dir() or args.html.resolve() == job.model_path.resolve()):
        raise OptionError(f"--html names {args.html}, which is a folder or the model", "name a file such as plan.html")
    console, compilation = job.console, job.compile(lists_plans=True)
    advice, assumed = "", ""
    if compilation.report.workspace_bytes is None:
        advice = f"The workspace is unbounded; {way_to_bound(compilation.program.signature.dims)}."
        if not (args.json or args.measure) and (single := _for_one_sample(job, compilation)):
            assumed = f", if {', '.join(f'{name}=1' for name in compilation.report.open_dims)}"
            compilation, advice = single, f"{advice} The figures here are those of a batch of 1."
    report, target = compilation.report, compilation.target
    sizes = _linked(job, compilation)
    measured = _measured(job, compilation, sizes) if args.measure and sizes else None
    if sizes:
        stack = sizes.stack_bytes or 0
        report = with_linked_sizes(report, _linked_flash(report, sizes), stack, _linked_ram(report, sizes) + stack)
        enforce_limits(report, job.options)
    totals, rows = _totals(report, compilation.program.signature, target.alignment, sizes, measured), _rows(report)
    title = f"{compilation.program.signature.name} on {target.name}{f' under {target.profile}' * bool(target.profile)}"
    title += f": {_plan_name(report)}{assumed}"

    def table(lines: list[list[str]], columns: tuple[str, ...], numbers: tuple[int, ...]) -> str:
        alignment = ["right" if column in numbers else "left" for column in range(len(columns))] if lines else None
        return tabulate(lines, columns, colalign=alignment, disable_numparse=True)

    console.say(f"{title}\n\n{table(rows, _COLUMNS, (0, 3, 4, 5, 6))}\n")
    if scalar := [layer for layer in report.layers if layer.scalar_reason]:
        reasons = [[str(layer.step), " ".join(layer.operators) or "Copy", layer.scalar_reason] for layer in scalar]
        console.say(f"{table(reasons, ('Step', 'Large, and left scalar', 'Because'), (0,))}\n")
    for region in dict.fromkeys(buffer.region for buffer in report.buffers):
        places = [
            [f"{b.offset:,}", f"{b.bytes:,}", f"{b.first_step}-{b.last_step}", b.type, b.name[-40:]]
            for b in sorted(report.buffers, key=lambda buffer: buffer.first_step)
            if b.region == region
        ]
        columns = ("Offset", "Bytes", "Steps", "Type", f"Buffer in {region}" if region else "Buffer")
        console.say(f"{table(places, columns, (0, 1))}\n")
    if len(report.plans) > 1:
        console.say(f"{table(_plan_rows(report), ('RAM', 'Instructions, about', 'Plan', ''), (0, 1))}\n")
    console.say(tabulate(totals, tablefmt="plain", disable_numparse=True))
    if advice:
        console.say(f"\n{advice}")
    if args.html:
        write_files({args.html.resolve(): render_page(title, report, totals, _COLUMNS, rows, advice)})
        console.say(str(args.html), "Wrote")
    about: dict[str, Any] = {"status": "ok", "target": target.name, "profile": target.profile and str(target.profile)}
    about |= {"stack_is_bound": bool(sizes and sizes.stack_bytes is not None), "flash_is_linked": bool(sizes)}
    console.result({**about, **dataclasses.asdict(report), "measured": measured})
    return 0


def _for_one_sample(job: Job, compilation: Compilation) -> Compilation | None:
    """The model with a batch of 1, if nothing but the first axis of its inputs is unbounded."""
    signature = compilation.program.signature
    dims = [dim for dim in signature.dims if dim.capacity is None]
    inner = {dim for p in signature.inputs for extent in p.tensor.shape[1:] for dim in as_expr(extent).variables}
    if not dims or not inner.isdisjoint(dims):
        return None
    options = dataclasses.replace(job.options, input_dims=(*job.options.input_dims, *(f"{d.name}=1" for d in dims)))
    try:
        with job.console.progress("Compiling for one sample"):
            return compile_model(job.source, dataclasses.replace(options, print_ir=()), lists_plans=True)
    except ExplainedError:
        return None


def _plan_name(report: Report) -> str:
    chained = sum(layer.chain is not None for layer in report.layers)
    return f"{_counted(chained, 'layer')} row by row" if chained else "whole layers"


def _linked(job: Job, compilation: Compilation) -> LinkedSizes | None:
    """Links the C and returns its sizes, if the target is a microcontroller whose toolchain is installed."""
    if job.args.measure and compilation.report.ram_bytes is None:
        raise OptionError(
            "--measure needs a bound on every dimension", way_to_bound(compilation.program.signature.dims)
        )
    if not (compilation.target.bare_metal or job.args.measure):
        return None
    try:
        with job.console.progress("Linking"):
            return linked_sizes(compilation.program, compilation.target, job.build)
    except ExplainedError as error:
        if job.args.measure:
            raise
        job.console.note(f"stack and code are only estimates, as the C cannot be linked: {str(error).splitlines()[0]}")
        return None


def _linked_ram(report: Report, sizes: LinkedSizes) -> int:
    """Returns the RAM that the linker sees, without the stack.

    With state, the caller provides that and the workspace, so the linker sees neither.
    """
    provided = report.state_bytes and report.state_bytes + (0 if report.regions else report.workspace_bytes or 0)
    return sizes.data_bytes + sizes.bss_bytes + provided


def _linked_flash(report: Report, sizes: LinkedSizes) -> int:
    """The linker does not see the weight file."""
    return sizes.flash_bytes + report.weight_file_bytes


def _measured(job: Job, compilation: Compilation, sizes: LinkedSizes) -> dict[str, int]:
    inputs = list(job.trial_for_measuring(compilation)[1].calls[0].inputs.values())
    with job.console.progress("Measuring"):
        counts = count_instructions(compilation.program, compilation.target, job.build, inputs)
    stack = counts.stack_bytes or 0
    ram = _linked_ram(compilation.report, sizes) + stack
    flash = {"flash_bytes": _linked_flash(compilation.report, sizes), "code_bytes": sizes.code_bytes}
    return {"ram_bytes": ram, "stack_bytes": stack, **flash, "instructions": counts.total}


def _figure(value: int | None, unit: str = "") -> str:
    return "unbounded" if value is None else f"{value:,}{unit}"


def _rows(report: Report) -> list[list[str]]:
    return [
        [
            str(layer.step),
            " ".join(layer.operators) or "Copy",
            layer.kernel,
            *map(_figure, (layer.macs, layer.flash_bytes, layer.ram_bytes, layer.stack_bytes)),
            "whole" if layer.chain is None else f"chain {layer.chain}, by {_counted(layer.band_rows or 1, 'row')}",
        ]
        for layer in report.layers
    ]


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _plan_rows(report: Report) -> list[list[str]]:
    return [
        [
            f"{plan.ram_bytes:,}",
            f"{plan.extra_instructions:+.1%}",
            f"{_counted(plan.chained_layers, 'layer')} row by row" if plan.chained_layers else "whole layers",
            "this plan" if plan.is_chosen else f"--max-ram {plan.ram_bytes}" if position else "the default",
        ]
        for position, plan in enumerate(report.plans)
    ]


def _bytes_of(parameters: list[Parameter], signature: Signature) -> int | None:
    return fixed_capacity(sum(p.capacity * signature.element_bytes(p.tensor.dtype) for p in parameters))


def _workspace_rows(report: Report, alignment: int) -> list[tuple[str, str, str]]:
    """The workspace as the sum of the peak and of all that it needs besides."""
    total, peak = report.workspace_bytes, report.peak
    if total is None or peak is None:
        return [("Workspace", _figure(total, " bytes"), "")]
    live, bound, slack = peak.ram_bytes or 0, report.workspace_lower_bound or 0, 0 if report.regions else alignment - 1
    parts = {
        "live at the peak": live,
        "as each result starts a little before the input that it overwrites": bound - slack - live,
        "between the regions' own peaks" if report.regions else "in gaps between buffers": total - bound,
        "to align it": slack,
    }
    return [
        ("Workspace", f"{total:,} bytes", " + ".join(f"{size:,} {why}" for why, size in parts.items() if size)),
        *((f"  in {r.name}", f"{r.used:,} bytes", f"of {r.capacity:,}") for r in report.regions),
        ("Peak", f"{live:,} bytes", f"at step {peak.step}: {textwrap.shorten(peak.nodes, 100, placeholder=' ...')}"),
    ]


def _totals(
    report: Report, signature: Signature, alignment: int, sizes: LinkedSizes | None, measured: dict[str, int] | None
) -> list[tuple[str, str, str]]:
    loaded = f", weights from a file {report.loaded_bytes:,}" * bool(report.loaded_bytes)
    loaded += f", state {report.state_bytes:,}" * bool(report.state_bytes)
    is_bound = sizes and sizes.stack_bytes is not None
    stack = (
        f"at most {report.stack_bytes:,}" if is_bound else f"about {report.stack_bytes:,} (an estimate, not a bound)"
    )
    code = (
        f"{report.code_bytes:,} with library routines"
        if sizes
        else f"about {report.code_bytes:,} without the C library"
    )
    ram = f"workspace {_figure(report.workspace_bytes)}, stack {stack}{loaded}"
    flash = f"weights {report.flash_bytes - report.code_bytes:,}, code {code}"
    inputs, outputs = (_figure(_bytes_of(side, signature)) for side in (signature.inputs, signature.outputs))
    extra = f"inputs {inputs}, outputs {outputs}; the caller provides them, on top of the RAM above"
    totals = [
        ("RAM", _figure(report.ram_bytes, " bytes"), ram),
        ("Inputs, outputs", _figure(_bytes_of(list(signature.parameters), signature), " bytes"), extra),
        ("Flash", _figure(report.flash_bytes, " bytes"), flash),
        *_workspace_rows(report, alignment),
        ("MACs", _figure(report.macs), ""),
    ]
    if measured:
        totals.append(("Measured RAM", f"{measured['ram_bytes']:,} bytes", f"stack {measured['stack_bytes']:,}"))
        totals.append(("Measured flash", f"{measured['flash_bytes']:,} bytes", f"code {measured['code_bytes']:,}"))
        totals.append(("Instructions", f"{measured['instructions']:,}", "counted under QEMU"))
    return totals
