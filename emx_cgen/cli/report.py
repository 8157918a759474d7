"""`emx-cgen report`: what each layer costs, and where each buffer lies."""

import argparse
import dataclasses

import jinja2
from tabulate import tabulate

from emx_cgen.cli.job import Job
from emx_cgen.compiler import Compilation
from emx_cgen.errors import OptionError
from emx_cgen.files import write_files
from emx_cgen.report import Report
from emx_cgen.runner.counting import count_instructions
from emx_cgen.runner.sizes import linked_sizes

_COLUMNS = ("Step", "Operators", "Kernel", "MACs", "Weights", "Live RAM", "Stack")
_WIDTH, _HEIGHT = 960, 380  # of the picture's plot
_LETTER_WIDTH = 6.5


def run(args: argparse.Namespace) -> int:
    job = Job(args)
    if args.html and (args.html.is_dir() or args.html.resolve() == job.model_path.resolve()):
        raise OptionError(f"--html names {args.html}, which is a folder or the model; name a file such as plan.html")
    console, compilation = job.console, job.compile()
    report, target = compilation.report, compilation.target
    measured = _measured(job, compilation) if args.measure else None
    totals, rows = _totals(report, measured), _rows(report)
    title = f"{compilation.program.signature.name} on {target.name}{f' under {target.profile}' * bool(target.profile)}"

    def table(lines: list[list[str]], columns: tuple[str, ...], numbers: tuple[int, ...]) -> str:
        alignment = ["right" if column in numbers else "left" for column in range(len(columns))] if lines else None
        return tabulate(lines, columns, colalign=alignment, disable_numparse=True)

    console.say(f"{title}\n\n{table(rows, _COLUMNS, (0, 3, 4, 5, 6))}\n")
    if report.buffers:
        places = [
            [f"{b.offset:,}", f"{b.bytes:,}", f"{b.first_step}-{b.last_step}", b.type, b.name[-40:]]
            for b in sorted(report.buffers, key=lambda buffer: buffer.first_step)
        ]
        console.say(f"{table(places, ('Offset', 'Bytes', 'Steps', 'Type', 'Buffer'), (0, 1))}\n")
    console.say(tabulate(totals, tablefmt="plain", disable_numparse=True))
    if args.html:
        write_files({args.html.resolve(): _page(title, report, totals, rows)})
        console.say(str(args.html), "Wrote")
    about = {"status": "ok", "target": target.name, "profile": target.profile and str(target.profile)}
    console.result({**about, **dataclasses.asdict(report), "measured": measured})
    return 0


def _measured(job: Job, compilation: Compilation) -> dict[str, int]:
    if compilation.report.ram_bytes is None:
        raise OptionError("--measure needs a bound on every dimension; give one with --input-dim")
    inputs = job.trial().inputs
    with job.console.progress("Measuring"):
        sizes = linked_sizes(compilation.program, compilation.target, job.build)
        stack = count_instructions(compilation.program, compilation.target, job.build, inputs).stack_bytes or 0
    ram = sizes.data_bytes + sizes.bss_bytes + stack + compilation.report.weight_file_bytes
    return {"ram_bytes": ram, "stack_bytes": stack, "flash_bytes": sizes.flash_bytes, "code_bytes": sizes.code_bytes}


def _figure(value: int | None, unit: str = "") -> str:
    return "unbounded" if value is None else f"{value:,}{unit}"


def _rows(report: Report) -> list[list[str]]:
    return [
        [
            str(layer.step),
            " ".join(layer.operators) or "Copy",
            layer.kernel,
            *map(_figure, (layer.macs, layer.flash_bytes, layer.ram_bytes, layer.stack_bytes)),
        ]
        for layer in report.layers
    ]


def _totals(report: Report, measured: dict[str, int] | None) -> list[tuple[str, str, str]]:
    loaded = f", weights from a file {report.weight_file_bytes:,}" * bool(report.weight_file_bytes)
    ram = f"workspace {_figure(report.workspace_bytes)}, stack about {report.stack_bytes:,}{loaded}"
    flash = f"weights {report.flash_bytes - report.code_bytes:,}, code about {report.code_bytes:,}"
    bound = f"the lower bound is {_figure(report.workspace_lower_bound)}"
    totals = [
        ("RAM", _figure(report.ram_bytes, " bytes"), ram),
        ("Flash", _figure(report.flash_bytes, " bytes"), flash),
        ("Workspace", _figure(report.workspace_bytes, " bytes"), bound if report.buffers else ""),
        ("MACs", _figure(report.macs), ""),
    ]
    if measured:
        totals.append(("Measured RAM", f"{measured['ram_bytes']:,} bytes", f"stack {measured['stack_bytes']:,}"))
        totals.append(("Measured flash", f"{measured['flash_bytes']:,} bytes", f"code {measured['code_bytes']:,}"))
    return totals


def _page(title: str, report: Report, totals: list[tuple[str, str, str]], rows: list[list[str]]) -> str:
    """Steps run from left to right, and addresses upwards."""
    steps = max([*(layer.step for layer in report.layers), *(b.last_step for b in report.buffers)], default=0) + 1
    peak = max((buffer.offset + buffer.bytes for buffer in report.buffers), default=0) or 1
    across, up = _WIDTH / steps, _HEIGHT / peak
    boxes = []
    for buffer in report.buffers:
        width, height = (buffer.last_step - buffer.first_step + 1) * across, buffer.bytes * up
        labels = (label for label in (buffer.type, f"{buffer.bytes:,}") if len(label) * _LETTER_WIDTH < width - 4)
        place = {"x": buffer.first_step * across, "y": _HEIGHT - buffer.offset * up - height}
        label = next(labels, "") if height >= 14 else ""
        boxes.append({**place, "width": width, "height": height, "label": label, "buffer": buffer})
    most_live = max((layer.ram_bytes or 0 for layer in report.layers), default=0)
    environment = jinja2.Environment(loader=jinja2.PackageLoader("emx_cgen.cli", "templates"), autoescape=True)
    return environment.get_template("report.html").render(
        title=title,
        totals=totals,
        columns=_COLUMNS,
        rows=[(row, layer, 0 < most_live == layer.ram_bytes) for row, layer in zip(rows, report.layers)],
        boxes=boxes,
        width=_WIDTH,
        height=_HEIGHT,
        step_marks=[((step + 0.5) * across, step) for step in range(0, steps, steps // 32 + 1)],
        byte_marks=[(_HEIGHT * (1 - quarter / 4), f"{peak * quarter // 4:,}") for quarter in range(5)],
    )
