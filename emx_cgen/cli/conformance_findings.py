"""`emx-cgen conformance triage`, `reduce`, `fuzz` and `lookup`."""

import argparse
import itertools
import runpy
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from emx_cgen.cli.console import Console
from emx_cgen.comparing.compare import Tolerance
from emx_cgen.errors import HarnessError, OptionError
from emx_cgen.harness.backends.loading import version_of
from emx_cgen.harness.backends.reasons import check_patterns
from emx_cgen.harness.findings import fuzzing, reports, starting
from emx_cgen.harness.findings.drawing.families import USUAL_FAMILIES
from emx_cgen.harness.findings.judging import Finding, Witnesses
from emx_cgen.harness.findings.reducing import Reduction, confirmed, node_count
from emx_cgen.harness.findings.support import guide_for
from emx_cgen.harness.publishing import causes
from emx_cgen.harness.publishing import lookup as looking_up
from emx_cgen.harness.publishing.coverage import Coverage
from emx_cgen.harness.publishing.ledger import Ledger
from emx_cgen.harness.publishing.markdown import shorten
from emx_cgen.harness.records import store
from emx_cgen.harness.records.expectations import Expectations, Subject, program_name
from emx_cgen.harness.running.isolation import ChildExecutor, Setup
from emx_cgen.harness.suites.describe import operators_of

_COLOURS = {"passed": "green", "untested": "yellow", "refused": "yellow", "unsupported": "yellow"}
_MOST_GROUPS = 40
_MOST_CELLS = 8
_INTERRUPTED = 130


def _named_backend(args: argparse.Namespace) -> str:
    return str(args.backend or program_name(args.backend_command or "", args.backend_server or ""))


def triage(args: argparse.Namespace, console: Console) -> int:
    ledger = Ledger(store.load_existing(args.expectations))
    main = ledger.subjects[0]
    backend = _named_backend(args) or main.backend
    subject = Subject(backend, args.target or (main.target if backend == main.backend else ""))
    if subject not in ledger.subjects:
        known = ", ".join(map(str, ledger.subjects))
        raise HarnessError(f"nothing is recorded for {subject}", f"record it first, or choose from {known}")
    groups = causes.groups(ledger, ledger.subjects.index(subject))
    groups = [group for group in groups if not args.status or group.status in args.status]
    rows = [{**vars(group), "count": len(group.members), "operators": dict(group.operators)} for group in groups]
    console.result({**vars(subject), "groups": rows})
    for group in groups[:_MOST_GROUPS]:
        text = f"{shorten(group.cause, 200)}\n{'':19}in {group.named_operators()}, such as {group.members[0]}"
        console.say(text, f"{len(group.members):6} {group.status:11}", _COLOURS.get(group.status, "red"))
    if len(groups) > _MOST_GROUPS:
        console.say(f"and {len(groups) - _MOST_GROUPS} smaller groups; --status narrows the list, and --json has all")
    total = sum(len(group.members) for group in groups)
    console.say(f"{total} case(s) or node(s) in {len(groups)} group(s) on {ledger.label(subject)}")
    return 0


def lookup(args: argparse.Namespace, console: Console) -> int:
    model = starting.load_model(args.model, with_weights=False)
    if args.site:
        data = looking_up.load_support(args.site)
    elif not store.read_folder(args.expectations, with_derived=False):
        raise HarnessError(f"no expectations in {args.expectations}", "name them, or a published site with --site URL")
    else:
        data = looking_up.support(Coverage(Ledger(store.load(args.expectations))))
    columns = looking_up.lookup(model, data)
    console.result({"columns": columns, "caveat": looking_up.CAVEAT})
    for column in columns:
        counts = Counter(map(_cell_words, column["nodes"]))
        lines = [f"{'':11}{cell}: {count} node(s)" for cell, count in counts.most_common(_MOST_CELLS)]
        lines += [f"{'':11}and {len(counts) - _MOST_CELLS} more"] * (len(counts) > _MOST_CELLS)
        name = Subject(f"{column['backend']} {column['version']}".strip(), column["target"])
        console.say("\n".join([str(name), *lines]), f"{column['verdict']:8}", _COLOURS.get(column["verdict"], "red"))
    console.say(looking_up.CAVEAT)
    return 0


def _cell_words(node: dict[str, Any]) -> str:
    if not node["version"]:
        return f"{node['operator']}, which the standard lacks at this opset"
    partly = ", partly tested" * (node["state"] == "partial")
    return f"{node['operator']}-{node['version']} {node['type'] or 'of an unknown type'}{partly}"


@dataclass(frozen=True)
class _Bench:
    """The backend that is judged, and its witnesses."""

    subject: Subject
    setup: Setup
    backend: ChildExecutor
    witnesses: Witnesses
    expectations: Expectations

    def write(self, finding: Finding, folder: Path, origin: str) -> dict[str, Any]:
        version = version_of(self.setup.backend, self.setup.folder)
        facts = reports.write_finding(finding, self.setup, version, folder, origin)
        return {"folder": str(folder), "nodes": node_count(finding.example), **facts}


@contextmanager
def _bench(args: argparse.Namespace, with_derived: bool) -> Iterator[_Bench]:
    backend, target, refusals, folder = _named_backend(args), args.target, args.refusal, Path()
    if not backend:
        # The manifest names the same backend, but a command never runs because a file of data names it.
        conftest = args.expectations.parent / "conformance" / "conftest.py"
        hook = runpy.run_path(str(conftest)).get("pytest_addoption") if conftest.is_file() else None
        if not (project := getattr(hook, "project", None)):
            raise OptionError(f"no backend is named, here or in {conftest}", "name one with --backend")
        backend, target = project.subject.backend, target or project.subject.target
        refusals, folder = [*project.refusals, *refusals], args.expectations.parent
    check_patterns(refusals)
    subject, expectations = Subject(backend, target or ""), store.load(args.expectations, with_derived)
    options = dict(args.backend_option) | ({"target": target} if target else {})
    setup = Setup(backend, folder, options, refusals, expectations.column(subject).max_opset, args.case_timeout)
    with closing(ChildExecutor(setup, is_quiet=True)) as executor, closing(Witnesses(backend, args.witness)) as heard:
        yield _Bench(subject, setup, executor, heard, expectations)


def _size(finding: Finding) -> str:
    return f"{node_count(finding.example)} node(s) and {finding.example.elements:,} element(s)"


def reduce(args: argparse.Namespace, console: Console) -> int:
    reports.check_folder(args.out)
    stated = None if args.rtol is None and args.atol is None else Tolerance(args.rtol or 0.0, args.atol or 0.0)
    with _bench(args, with_derived=False) as bench, console.progress("Reducing") as show:
        extents = dict(args.input_dim)
        starts = starting.starts(args.what, bench.witnesses, bench.setup.max_opset, args.test_data_dir, extents)
        if not (first := starting.first_finding(starts, bench.backend, bench.witnesses, stated)):
            raise HarnessError(
                f"{bench.subject} passes {args.what}, so there is nothing to reduce",
                "give the inputs that fail with --test-data-dir, or a tighter --rtol and --atol",
            )
        console.note(f"{first.failure.kind} in {_size(first)}: {shorten(first.failure.description, 300)}")
        counts = [node_count(first.example)]

        def progress(finding: Finding) -> None:
            show(_size(finding))
            if 2 * node_count(finding.example) <= counts[-1]:  # a log gets these few lines
                counts.append(node_count(finding.example))
                console.note(f"down to {_size(finding)}")

        reduction = Reduction(first, bench.backend, bench.witnesses, args.seconds, progress)
        try:
            ending = "finished" if reduction.run() else "out of time"
            best = confirmed(reduction.best, bench.witnesses, must=ending == "finished")
        except KeyboardInterrupt:
            ending, best = "interrupted", reduction.best
        facts = bench.write(best, args.out, Path(args.what).name if Path(args.what).exists() else args.what)
    console.result({"status": ending, "runs": reduction.tries, **facts})
    if ending != "finished":
        console.warn(f"{ending}; the best so far is kept, and reducing {args.out} goes on from there")
    if not best.witnesses:
        console.warn("no witness gives the expected result, so only outputs could be cut")
    elif len(best.witnesses) < len(bench.witnesses.names):
        console.warn(f"only {best.witnesses[0]} gives the expected result, so check it against the specification")
    console.say(f"{_size(best)}: {shorten(best.failure.description, 300)}", "Reduced")
    console.say(f"{args.out}, with report.md and reproduce.py", "Wrote")
    return _INTERRUPTED * (ending == "interrupted")


def fuzz(args: argparse.Namespace, console: Console) -> int:
    seed = str(secrets.randbelow(10**9)) if args.seed is None else args.seed
    if args.out.exists() and not args.out.is_dir():
        raise HarnessError(f"{args.out} is not a folder", "name another with --out")
    findings: list[dict[str, Any]] = []
    status = 0
    with _bench(args, with_derived=True) as bench, console.progress(f"Fuzzing with the seed {seed}") as show:
        guide = guide_for(bench.expectations, bench.subject, bench.witnesses.names[0])
        campaign, end = fuzzing.Campaign(bench.backend, bench.witnesses, guide), time.monotonic() + args.seconds

        def keep(finding: Finding, number: int) -> None:
            name = "-".join(
                [*operators_of(finding.example.model)[:4], finding.failure.kind.split()[-1], seed, str(number)]
            )
            findings.append(
                bench.write(finding, args.out / store.safe_name(name), f"graph {number} of the seed {seed}")
            )
            console.say(f"{findings[-1]['folder']}: {shorten(finding.failure.description, 200)}", "Found", "red")

        with closing(campaign):
            try:
                for number in itertools.islice(itertools.count(1), args.graphs):
                    doing = f"graph {number}, {len(campaign.joined)} pairs of operators, {len(findings)} fault(s)"
                    show(doing)
                    played = campaign.step(
                        args.family or USUAL_FAMILIES, f"{seed} {number}", lambda _: show("reducing")
                    )
                    if played.outcome == fuzzing.NEW and played.finding:
                        keep(played.finding, number)
                    if time.monotonic() > end:
                        break
            except KeyboardInterrupt:
                status = _INTERRUPTED
                if campaign.reduction:
                    keep(campaign.reduction.best, number)
    outcomes = campaign.outcomes
    figures = {"graphs": outcomes.total(), "outcomes": dict(outcomes), "pairs": len(campaign.joined)}
    console.result({**vars(bench.subject), "seed": seed, **figures, "findings": findings})
    tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    console.say(f"Seed {seed}: {outcomes.total()} graph(s) joined {len(campaign.joined)} pairs of operators; {tally}")
    if not (findings or outcomes[fuzzing.PASSED] or status):
        console.error(f"{bench.subject} passed no graph, so this run shows nothing")
        return 1
    return status or int(bool(findings))
