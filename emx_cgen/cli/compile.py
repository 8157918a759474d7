"""`emx-cgen compile`: a model to its C files."""

import argparse
import json
import os
import shlex
from pathlib import Path

from emx_cgen.cli.console import Console
from emx_cgen.cli.job import Job
from emx_cgen.cli.replacing import earlier_companions, require_replaceable
from emx_cgen.compiler import Compilation
from emx_cgen.errors import OptionError
from emx_cgen.files import write_files
from emx_cgen.frontend.shape_report import shape_report
from emx_cgen.frontend.state_pairs import likely_state
from emx_cgen.frontend.tensors import external_files

_FIGURES = ("ram_bytes", "flash_bytes", "macs", "workspace_bytes", "weight_bytes", "weight_file_bytes", "link_flags")


def run(args: argparse.Namespace) -> int:
    output = _output_path(args)
    job = Job(args, model_name=output.stem, file_stem=output.stem)
    console, compilation = job.console, job.compile()
    paths = [output, *(output.parent / name for name in list(compilation.files)[1:])]
    texts = list(compilation.files.values())
    if args.shape_inference_json:
        paths.append(args.shape_inference_json)
        texts.append(json.dumps(shape_report(job.model, job.options), indent=2) + "\n")
    if len({path.resolve() for path in paths}) < len(paths):
        raise OptionError("two of the files to write are the same", "name another for the testbench or the shapes")
    sources = {path.resolve() for path in (job.model_path, *external_files(job.model))}
    for path in paths:
        if path.resolve() in sources:
            raise OptionError(f"{path} is part of the model", "write to another folder, or choose another --model-name")
        if path.exists() and not path.is_file():
            raise OptionError(f"{path} is not a regular file", "name another OUT.c")
    if not args.force:
        named = [args.output and Path(args.output), args.shape_inference_json]
        named += [output.parent / args.testbench_file] if args.testbench_file else []
        require_replaceable({path: text for path, text in zip(paths, texts) if path not in named}, output)
    stale = [path for path in earlier_companions(output, compilation.program.signature.name) if path not in paths]
    contents = {path.resolve(): content for path, content in zip(paths, texts)}
    write_files({**contents, **dict.fromkeys(stale)})

    for path in paths:
        console.say(f"{path} ({path.stat().st_size:,} bytes)", "Wrote")
    for path in stale:
        console.say(f"{path}, which belonged to the earlier {output.name}", "Removed")
    _print_costs(console, compilation)
    if not job.options.states and (settings := likely_state(job.model.proto)):
        flags = " ".join(f"--state {shlex.quote(setting)}" for setting in settings)
        console.note(f"some outputs look like the next call's inputs. To keep them in place as state, add {flags}")
    report = compilation.report
    figures = {name: getattr(report, name) for name in (*_FIGURES, "state_bytes", "layout_digest", "warnings")}
    about = {"status": "ok", "name": compilation.program.signature.name, "target": compilation.target.name}
    console.result({**about, "files": list(map(str, paths)), "checksum": compilation.program.checksum, **figures})
    return 0


def _output_path(args: argparse.Namespace) -> Path:
    model = Path(args.model_base_dir or "", args.model)
    if not args.output:
        return model.parent / f"{model.stem}.c"
    if args.output.endswith(("/", os.sep)) or os.path.isdir(args.output):
        return Path(args.output, f"{model.stem}.c")
    output = Path(args.output)
    if output.suffix.lower() in (".h", ".bin", ".onnx"):
        raise OptionError(
            f"OUT.c names the C file, so it cannot end in {output.suffix}", f"try {output.with_suffix('.c')}"
        )
    return output


def _print_costs(console: Console, compilation: Compilation) -> None:
    report, signature = compilation.report, compilation.program.signature
    name = signature.name
    open_dims = [dim.name for dim in signature.dims if dim.capacity is None]
    varies = f"depends on {', '.join(open_dims)}" if open_dims else "depends on the data"
    ram = varies if report.ram_bytes is None else f"{report.ram_bytes:,} bytes, with an estimate of the stack"
    console.say(f"RAM    {ram}")
    if report.state_bytes:
        console.say(f"State  {report.state_bytes:,} bytes of that, for each stream")
    console.say(f"Flash  {report.flash_bytes:,} bytes, with an estimate of the code")
    console.say(f"MACs   {varies if report.macs is None else f'{report.macs:,}'}")
    console.say(f"Link   {' '.join(report.link_flags)}")
    if report.layout_digest:
        console.say(f"Layout {report.layout_digest[:16]}; firmware with the same takes this {name}.bin")
    entry = signature.function if signature.state else name
    if report.loaded_bytes:
        embedding = ", or embed the weights with --large-weight-threshold 0" * (not signature.is_updatable)
        console.note(f'call {name}_load("{name}.bin") before {entry}(){embedding}')
    elif report.weight_file_bytes:
        console.note(
            f"put {name}.bin in flash, and pass it to {name}_bind() before {entry}(). Define "
            f"{signature.macro_prefix}_NO_LOAD, or {name}_load() takes {report.weight_file_bytes:,} more bytes of RAM"
        )
    if report.workspace_bytes is None and not signature.state:
        example = shlex.quote(f"{open_dims[0]}<=64")
        console.note(
            f"nothing bounds {', '.join(open_dims)}, so {name}() refuses calls that need more than "
            f"{signature.macro_prefix}_STACK_LIMIT bytes of workspace. "
            f"Call {name}_run(), or state a bound: --input-dim {example}"
        )
