"""`emx-cgen conformance`: gate on the expectations, edit and publish them, and make them from sharded results."""

import argparse
import io
import shlex
import sys
from dataclasses import asdict
from pathlib import Path

from emx_cgen.cli.console import Console
from emx_cgen.errors import HarnessError
from emx_cgen.files import write_files
from emx_cgen.harness import catalogue as export
from emx_cgen.harness.adoption import init
from emx_cgen.harness.gate import comment, conflicts, diff, evidence, ways_out
from emx_cgen.harness.gate.update import editing, record
from emx_cgen.harness.publishing import matrix, site, summary
from emx_cgen.harness.publishing.coverage import Coverage
from emx_cgen.harness.publishing.ledger import Ledger
from emx_cgen.harness.records import digests, revisions, source, store
from emx_cgen.harness.records.expectations import Subject
from emx_cgen.harness.records.revisions import load_folder_or_revision
from emx_cgen.harness.records.runs import combine_runs, load_run
from emx_cgen.logs import inert
from emx_cgen.protos import listed

_MOST_LISTED = 20


def run(args: argparse.Namespace) -> int:
    if args.action in ("triage", "reduce", "fuzz", "lookup"):
        from emx_cgen.cli import conformance_findings  # the other commands need not load the generator

        return int(getattr(conformance_findings, args.action)(args, Console.of(args)))
    actions = {
        "diff": _diff,
        "accept": _accept,
        "mark": _mark,
        "widen": _mark,
        "unmark": _mark,
        "resolve": _resolve,
        "report": _report,
        "merge": _merge,
        "agree": _agree,
        "export": _export,
        "init": _init,
    }
    return actions[args.action](args, Console.of(args))


def _print(text: str) -> None:
    """Markdown goes to GitHub as UTF-8, whatever the encoding of the console."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    sys.stdout.write(inert(text))


def _diff(args: argparse.Namespace, console: Console) -> int:
    folder = args.expectations
    if args.all_targets and not args.results:
        raise HarnessError("--all-targets is about the results of runs", "name them with --results")
    base = load_folder_or_revision(
        args.base if args.exact else revisions.merge_base(args.base, args.head, folder), folder
    )
    head = store.load_existing(folder) if args.head is None else load_folder_or_revision(args.head, folder)
    result = diff.diff(base, head)
    if args.results:
        is_folder = args.head is None or revisions.is_folder(args.head, folder)
        where, revision = (Path(args.head or folder), None) if is_folder else (folder, args.head)
        not_code = [where, matrix.path_for(where), *args.results]
        runs = [load_run(path) for path in args.results]
        result = evidence.check(
            result, runs, lambda code: source.mismatch(code, where, revision, not_code), args.all_targets
        )
    console.result(comment.to_json(result))
    if not args.json:
        _print(comment.to_markdown(result))
    return 0 if result.passed else 1


def _accept(args: argparse.Namespace, console: Console) -> int:
    folder = args.expectations
    store.load_existing(folder)
    name = revisions.merge_base(args.base, None, folder) if args.base else revisions.usual_base(folder)
    if name is None and not args.cases:
        raise HarnessError(
            "there is no git history to tell what blocks", "name the cases, or the old folder with --base"
        )
    base = None if name is None else load_folder_or_revision(name, folder)
    changed: list[Path] = []
    with editing(folder, changed) as head:
        accepted = ways_out.accept(base, head, args.reason, args.cases)
    rows = [{"case": c.case, "node": c.node, "target": c.subject.target, "kind": c.kind} for c in accepted]
    console.result({"accepted": rows, "changed": list(map(str, changed))})
    for change in accepted[:_MOST_LISTED]:
        console.say(f"{change.name} on {change.subject}", "Accepted")
    if len(accepted) > _MOST_LISTED:
        console.say(f"and {len(accepted) - _MOST_LISTED} more")
    if not accepted:
        console.say(f"No change since {name} needs a reason; --base names another revision")
    return 0


def _mark(args: argparse.Namespace, console: Console) -> int:
    store.load_existing(args.expectations)
    changed: list[Path] = []
    with editing(args.expectations, changed) as expectations:
        main = expectations.main.subject
        is_main_backend = args.backend in (None, main.backend)
        subject = Subject(args.backend or main.backend, args.target or (main.target if is_main_backend else ""))
        if subject not in expectations.subjects():
            raise HarnessError(f"nothing is recorded for {subject}", "check the name, or record one case for it first")
        if args.action == "mark":
            status = args.mark.replace("-", "_")
            names = ways_out.mark(expectations, subject, args.cases, status, args.reason, args.link, args.allow)
        elif args.action == "widen":
            ways_out.widen(expectations, subject, args.case, args.rtol, args.atol, args.reason)
            names = [args.case]
        else:
            names = ways_out.unmark(expectations, subject, args.cases)
    console.result({"cases": names, "changed": list(map(str, changed))})
    console.say(f"{listed(names)}: {len(changed)} file(s) changed")
    if args.action != "mark":
        console.note("now record those cases: pytest conformance --update-expectations --case NAME")
    return 0


def _resolve(args: argparse.Namespace, console: Console) -> int:
    files, disputed = conflicts.resolve(args.expectations)
    console.result({"resolved": list(map(str, files)), "disputed": disputed})
    console.say(f"{len(files)} file(s), which are staged" if files else "nothing: there is no conflict", "Resolved")
    if disputed:
        console.warn(
            f"both sides changed {listed(disputed)}, and the better result was kept; "
            "record them again: pytest conformance --update-expectations --case NAME"
        )
    return 0


def _agree(args: argparse.Namespace, console: Console) -> int:
    runs = combine_runs(map(load_run, args.files), lambda subject, name: False)
    if plain := [run.subject for run in runs if not digests.is_reproducible(run.options)]:
        raise HarnessError(f"the results for {plain[0]} hold no digests", "run pytest with --reproducible")
    if len({run.subject.backend for run in runs}) > 1:
        raise HarnessError("the results are of several backends", "give those of one backend's targets")
    bits = {run.subject.target: run.bits() for run in runs} or store.load_existing(args.expectations).digests
    found = digests.agreement(bits)
    console.result({"targets": sorted(bits), **asdict(found)})
    for name, why in list(found.not_compared.items())[:_MOST_LISTED]:
        console.note(f"{name} was not compared: {why}")
    for name in found.different:
        console.error(f"{name} has other output bits on some targets")
    if not found.compared:
        console.error("no case could be compared; that takes the same cases on two targets or more")
    console.say(
        f"{len(found.same)} case(s) have the same bits on {', '.join(sorted(bits)) or 'no target'}; "
        f"{len(found.different)} differ, and {len(found.not_compared)} could not be compared"
    )
    return int(bool(found.different) or not found.compared)


def _export(args: argparse.Namespace, console: Console) -> int:
    cases = export.chosen_cases(args.suite, args.operator)
    export.export(cases, args.folder)
    console.result({"folder": str(args.folder), "cases": len(cases)})
    console.say(f"{len(cases)} case(s) under {args.folder}", "Wrote")
    return 0


def _init(args: argparse.Namespace, console: Console) -> int:
    settings = {key: getattr(args, key) for key in ("backend", "backend_command", "backend_server", "target")}
    harness = args.harness or init.own_requirement()
    written = init.write_project(Path(), {**settings, "refusals": args.refusal}, harness, args.force)
    console.result({"written": list(map(str, written))})
    for file in written:
        console.say(str(file), "Wrote")
    if not init.is_reachable(harness):
        console.warn(f"CI cannot install the harness from here; put its git URL in {init.REQUIREMENTS}")
    console.say("Next, record the results and commit them: pytest conformance -n auto --update-expectations")
    return 0


def _report(args: argparse.Namespace, console: Console) -> int:
    if args.base is not None and not args.check:
        raise HarnessError("--base only tells --check whom to blame", "add --check, or leave --base out")
    expectations = store.load_existing(args.expectations)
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
    known = store.load(args.expectations)
    marked = {
        (subject, name)
        for subject in known.subjects()
        for name, entry in known.expected(subject).items()
        if any(verdict.is_marked for verdict in entry.verdicts(name).values())
    }
    runs = combine_runs(map(load_run, args.files), lambda subject, name: (subject, name) in marked)
    changed = record(args.expectations, runs)
    merged = []
    for run in runs:
        skipped = run.skipped.keys() - run.results.keys()
        absent = sum(run.missing().values()) + sum((run.subject, name) not in marked for name in skipped)
        subject = {"backend": run.subject.backend, "target": run.subject.target}
        merged.append({**subject, "results": len(run.results), "without_result": absent})
        if absent:
            console.warn(f"{run.subject}: {absent} case(s) have no result, and keep their entries")
    console.result({"merged": merged, "changed": list(map(str, changed))})
    console.say(f"Merged {sum(len(run.results) for run in runs)} result(s); {len(changed)} file(s) changed")
    return 0
