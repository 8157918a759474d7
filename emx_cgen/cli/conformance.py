"""`emx-cgen conformance`: gate on the expectations, publish them, and make them from sharded results."""

import argparse
import io
import shlex
import sys
from pathlib import Path

from emx_cgen.cli.console import Console
from emx_cgen.errors import HarnessError
from emx_cgen.files import write_files
from emx_cgen.harness import diff, store
from emx_cgen.harness.publishing import matrix, site, summary
from emx_cgen.harness.publishing.coverage import Coverage
from emx_cgen.harness.publishing.ledger import Ledger
from emx_cgen.harness.revisions import load_folder_or_revision
from emx_cgen.harness.runs import combine_runs, load_run
from emx_cgen.harness.update import record


def run(args: argparse.Namespace) -> int:
    return {"diff": _diff, "report": _report, "merge": _merge}[args.action](args, Console.of(args))


def _print(text: str) -> None:
    """Markdown goes to GitHub as UTF-8, whatever the encoding of the console."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    sys.stdout.write(text)


def _load_existing(folder: Path) -> store.Expectations:
    if not (files := store.read_folder(folder)):
        raise HarnessError(
            f"no expectations in {folder}; name their folder with --expectations, "
            "or record them: pytest conformance --update-expectations"
        )
    return store.parse(files, f"{folder}/")


def _diff(args: argparse.Namespace, console: Console) -> int:
    base = load_folder_or_revision(args.base, args.expectations)
    head = (
        _load_existing(args.expectations)
        if args.head is None
        else load_folder_or_revision(args.head, args.expectations)
    )
    result = diff.diff(base, head)
    console.result(diff.to_json(result))
    if not args.json:
        _print(diff.to_markdown(result))
    return 0 if result.passed else 1


def _report(args: argparse.Namespace, console: Console) -> int:
    if args.base is not None and not args.check:
        raise HarnessError("--base only tells --check whom to blame; add --check, or leave --base out")
    expectations = _load_existing(args.expectations)
    path, text = matrix.path_for(args.expectations), matrix.render(expectations)
    stale = not matrix.is_current(path, text)
    coverage = Coverage(Ledger(expectations))
    written = site.write_site(coverage, args.expectations, args.html) if args.html else []
    if stale and not args.check:
        write_files({path: text})
        written.append(path)
        stale = False
    to_blame = stale and (args.base is None or matrix.touched_since(args.base, args.expectations))
    figures = {"totals": summary.totals(coverage.ledger), "coverage": coverage.figures()}
    console.result({"stale": stale, "written": list(map(str, written)), **figures})
    for file in written:
        console.say(str(file), "Wrote")
    folder = [] if args.expectations == Path("expectations") else [f"--expectations={args.expectations}"]
    way_out = f"run: {shlex.join(['emx-cgen', 'conformance', 'report', *folder])}"
    if to_blame:
        console.error(f"{path} is stale; {way_out}")
    elif stale:
        console.warn(f"{path} is stale, though neither it nor the expectations changed since {args.base}; {way_out}")
    elif path not in written:
        console.say(f"{path} is up to date")
    return int(to_blame)


def _merge(args: argparse.Namespace, console: Console) -> int:
    runs = combine_runs(load_run(path) for path in args.files)
    changed = record(args.expectations, runs)
    merged = []
    for run in runs:
        absent = sum(run.missing().values()) + len(run.skipped.keys() - run.results.keys())
        subject = {"backend": run.subject.backend, "target": run.subject.target}
        merged.append({**subject, "results": len(run.results), "without_result": absent})
        if absent:
            console.warn(f"{run.subject}: {absent} case(s) have no result, and keep their entries")
    console.result({"merged": merged, "changed": list(map(str, changed))})
    console.say(f"Merged {sum(len(run.results) for run in runs)} result(s); {len(changed)} file(s) changed")
    return 0
