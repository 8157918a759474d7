"""`emx-cgen report`: what each layer costs, and where each buffer lies."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emx_cgen.cli import flags
from emx_cgen.cli.console import Console
from emx_cgen.errors import OptionError

if TYPE_CHECKING:
    from emx_cgen.compiler import Compilation
    from emx_cgen.frontend.loading import Model
    from emx_cgen.options import Options
    from emx_cgen.report import Report

_EXAMPLES = """\
  emx-cgen report model.onnx --target cortex-m4
  emx-cgen report model.onnx --target cortex-m4 --html plan.html    with a picture of the memory plan
  emx-cgen report model.onnx --target cortex-m4 --measure --json    with the linker's figures"""
_COLUMNS = ("Step", "Operators", "Kernel", "MACs", "Weights", "Live RAM", "Stack")
_WIDTH, _HEIGHT = 960, 380  # of the picture's plot
_LETTER_WIDTH = 6.5


def register(subparsers: Any) -> None:
    job = "show each layer's costs and the memory plan"
    parser = flags.add_model_command(subparsers, "report", job, _EXAMPLES, _run)
    parser.add_argument("--html", metavar="FILE", type=Path, help="also write a page that draws the memory plan")
    parser.add_argument("--measure", action="store_true", help="link and run for a microcontroller, for exact sizes")
    flags.add_run_flags(parser)


def _run(args: argparse.Namespace) -> int:
    from tabulate import tabulate

    from emx_cgen.harness.files import write_files

    console, options = Console.of(args), flags.options_of(args)
    if args.html and (args.html.is_dir() or args.html.resolve() == flags.resolve(args, args.model).resolve()):
        raise OptionError(f"--html names {args.html}, which is a folder or the model; name a file such as plan.html")
    model, compilation = flags.load_and_compile(args, options)
    report, target = compilation.report, compilation.target
    measured = _measured(args, model, options, compilation) if args.measure else None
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


def _measured(args: argparse.Namespace, model: Model, options: Options, compilation: Compilation) -> dict[str, int]:
    from emx_cgen.runner.counting import count_instructions
    from emx_cgen.runner.sizes import linked_sizes
    from emx_cgen.runner.toolchain import BuildOptions
    from emx_cgen.verification.references import make_trial

    if compilation.report.ram_bytes is None:
        raise OptionError("--measure needs a bound on every dimension; give one with --input-dim")
    build, test_data = BuildOptions(cc=args.cc), args.test_data_dir and flags.resolve(args, args.test_data_dir)
    with Console.of(args).progress("Measuring"):
        sizes = linked_sizes(compilation.program, compilation.target, build)
        inputs = make_trial(model, options, "onnxruntime", test_data, args.seed).inputs
        stack = count_instructions(compilation.program, compilation.target, build, inputs).stack_bytes or 0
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
    import jinja2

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
