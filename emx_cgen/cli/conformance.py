"""`emx-cgen conformance`: gate on the expectations, publish them, and make them from sharded results."""

import argparse
import io
import json
import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from emx_cgen.harness.store import Expectations

_EXAMPLES = {
    "diff": """examples:
  emx-cgen conformance diff origin/main          the working tree against a branch
  emx-cgen conformance diff v1.0 v1.1 --json     two revisions
  emx-cgen conformance diff old/ new/            two folders""",
    "report": """examples:
  emx-cgen conformance report                    write ONNX_SUPPORT.md
  emx-cgen conformance report --check            fail if it is stale
  emx-cgen conformance report --html site        also write the site""",
    "merge": """examples:
  pytest conformance --shard 1/2 --results 1.json
  pytest conformance --shard 2/2 --results 2.json
  emx-cgen conformance merge 1.json 2.json""",
}


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "conformance",
        help="gate on, publish and merge the results of the ONNX suite",
        description="Work with the expectations that `pytest conformance --update-expectations` records.",
        epilog="\n\n".join(_EXAMPLES.values()).replace("\n\nexamples:", "\n"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="conformance_command", metavar="COMMAND", required=True)

    def add_command(name: str, run: Callable[[argparse.Namespace], int], job: str) -> argparse.ArgumentParser:
        command: argparse.ArgumentParser = commands.add_parser(
            name, help=job, description=job, epilog=_EXAMPLES[name], formatter_class=parser.formatter_class
        )
        command.add_argument(
            "--expectations", metavar="DIR", type=Path, default=Path("expectations"), help="default: expectations"
        )
        command.add_argument("--json", action="store_true", help="print JSON")
        command.set_defaults(run=partial(_report_errors, run))
        return command

    diff = add_command("diff", _diff, "list what changed, as Markdown; exit 1 on a regression")
    diff.add_argument("base", metavar="BASE", help="a folder or a git revision")
    diff.add_argument("head", metavar="HEAD", nargs="?", help="the same (default: the folder of expectations)")
    report = add_command("report", _report, "write the support matrix, and the site")
    report.add_argument("--check", action="store_true", help="leave ONNX_SUPPORT.md alone, and exit 1 if it is stale")
    report.add_argument("--html", metavar="DIR", type=Path, help="write the static site and its badge here")
    merge = add_command("merge", _merge, "turn the results of shards or machines into expectations")
    merge.add_argument("files", metavar="FILE", nargs="+", type=Path, help="written by pytest's --results")


def _report_errors(run: Callable[[argparse.Namespace], int], args: argparse.Namespace) -> int:
    from emx_cgen.harness.files import HarnessError

    try:
        return run(args)
    except (HarnessError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def _print(text: str) -> None:
    """Markdown goes to GitHub as UTF-8, whatever the encoding of the console."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    sys.stdout.write(text)


def _load_existing(folder: Path) -> "Expectations":
    from emx_cgen.harness import store
    from emx_cgen.harness.files import HarnessError

    if not (files := store.read_folder(folder)):
        raise HarnessError(
            f"no expectations in {folder}; name their folder with --expectations, "
            "or record them: pytest conformance --update-expectations"
        )
    return store.parse(files, f"{folder}/")


def _diff(args: argparse.Namespace) -> int:
    from emx_cgen.harness import diff
    from emx_cgen.harness.revisions import load_folder_or_revision

    base = load_folder_or_revision(args.base, args.expectations)
    if args.head is None:
        head = _load_existing(args.expectations)
    else:
        head = load_folder_or_revision(args.head, args.expectations)
    result = diff.diff(base, head)
    _print(json.dumps(diff.to_json(result), indent=2) + "\n" if args.json else diff.to_markdown(result))
    return 0 if result.passed else 1


def _report(args: argparse.Namespace) -> int:
    from emx_cgen.harness import matrix, site, summary
    from emx_cgen.harness.files import write_files

    expectations = _load_existing(args.expectations)
    path, text = matrix.path_for(args.expectations), matrix.render(expectations)
    stale = not matrix.is_current(path, text)
    written = site.write_site(expectations, args.html) if args.html else []
    if stale and not args.check:
        write_files({path: text})
        written.append(path)
        stale = False
    if args.json:
        totals = summary.totals(expectations)
        print(json.dumps({"stale": stale, "written": list(map(str, written)), "totals": totals}, indent=2))
    else:
        for file in written:
            print(f"Wrote {file}")
        if not stale and path not in written:
            print(f"{path} is up to date")
    if stale:
        folder = (
            ""
            if args.expectations == Path("expectations")
            else f" --expectations={shlex.quote(str(args.expectations))}"
        )
        print(f"error: {path} is stale; run: emx-cgen conformance report{folder}", file=sys.stderr)
    return int(stale)


def _merge(args: argparse.Namespace) -> int:
    from emx_cgen.harness.runs import combine_runs, load_run
    from emx_cgen.harness.update import record

    runs = combine_runs(load_run(path) for path in args.files)
    changed = record(args.expectations, runs)
    merged = []
    for run in runs:
        absent = sum(run.missing().values()) + len(run.skipped.keys() - run.results.keys())
        subject = {"backend": run.subject.backend, "target": run.subject.target}
        merged.append({**subject, "results": len(run.results), "without_result": absent})
        if absent:
            print(f"warning: {run.subject}: {absent} case(s) have no result, and keep their entries", file=sys.stderr)
    if args.json:
        print(json.dumps({"merged": merged, "changed": list(map(str, changed))}, indent=2))
    else:
        print(f"Merged {sum(len(run.results) for run in runs)} result(s); {len(changed)} file(s) changed")
    return 0
