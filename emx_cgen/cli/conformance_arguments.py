"""The grammar of `emx-cgen conformance`."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from emx_cgen.harness.running.settings import backend_option, seconds

_EXAMPLES = {
    "init": """\
  emx-cgen conformance init --backend my_package.backend
  emx-cgen conformance init --backend-command build/run-model --refusal 'not implemented'""",
    "diff": """\
  emx-cgen conformance diff origin/main          the working tree against where it left a branch
  emx-cgen conformance diff main --results *.json    and against the results of the runs
  emx-cgen conformance diff v1.0 v1.1 --json     two revisions
  emx-cgen conformance diff old/ new/            two folders""",
    "accept": """\
  emx-cgen conformance accept --reason 'a faster exp' test_exp test_exp_example""",
    "mark": """\
  emx-cgen conformance mark flaky test_abs --reason 'a race in the driver' --link https://example.org/12
  emx-cgen conformance mark flaky 'Conv-*-float16*' --allow pass --allow error --reason races --link URL
  emx-cgen conformance unmark test_abs""",
    "widen": """\
  emx-cgen conformance widen Exp-13-float16 --rtol 0.01 --reason 'exp comes from a table'""",
    "resolve": """\
  git merge main; emx-cgen conformance resolve""",
    "matrix": """\
  emx-cgen conformance report                    write ONNX_SUPPORT.md
  emx-cgen conformance report --check            fail if it is stale
  emx-cgen conformance report --html site        also write the site""",
    "merge": """\
  pytest conformance --shard 1/2 --results 1.json
  pytest conformance --shard 2/2 --results 2.json
  emx-cgen conformance merge 1.json 2.json""",
    "agree": """\
  pytest conformance --reproducible --target native --results desk.json
  pytest conformance --reproducible --target cortex-m4 --results board.json
  emx-cgen conformance agree desk.json board.json""",
    "export": """\
  emx-cgen conformance export cases
  emx-cgen conformance export cases --suite derived --operator Resize""",
    "triage": """\
  emx-cgen conformance triage --backend tract --status fail""",
    "reduce": """\
  emx-cgen conformance reduce Resize-19-float32-attributes --backend opencv --out resize
  emx-cgen conformance reduce model.onnx --backend onnxruntime --out small""",
    "fuzz": """\
  emx-cgen conformance fuzz --seconds 600 --seed 1 --out found""",
    "lookup": """\
  emx-cgen conformance lookup model.onnx""",
}
FAMILY_NAMES = ("floats", "quantized", "shapes", "depth", "ml", "integers", "products")


def add_conformance(commands: Any, command: Callable[..., argparse.ArgumentParser]) -> None:
    """`command` adds a subcommand with its job and its examples."""
    examples = "\n".join(_EXAMPLES.values())
    parser = command(commands, "conformance", "gate on, publish and merge the results of the ONNX suite", examples)
    actions = parser.add_subparsers(dest="action", metavar="COMMAND", required=True)

    def action(name: str, job: str, examples: str) -> Callable[..., Any]:
        add = command(actions, name, job, examples).add_argument
        add("--expectations", metavar="DIR", type=Path, default=Path("expectations"), help="default: expectations")
        add("--json", action="store_true", help="print JSON")
        return add

    add = action("diff", "list what changed, as Markdown; exit 1 on a regression", _EXAMPLES["diff"])
    add("base", metavar="BASE", help="a folder or a git revision")
    add("head", metavar="HEAD", nargs="?", help="the same (default: the folder of expectations)")
    add("--exact", action="store_true", help="compare with BASE itself, not with the merge base")
    add(
        "--results",
        metavar="FILE",
        nargs="+",
        action="extend",
        type=Path,
        help="also fail unless these cover every entry that was to run, and agree",
    )
    add("--all-targets", action="store_true", help="with --results: every recorded target and suite was to run")
    add = action("accept", "write a reason for each change that blocks", _EXAMPLES["accept"])
    add("cases", metavar="CASE", nargs="*", help="only these cases, nodes or targets; patterns such as 'Conv-*' too")
    add("--reason", metavar="TEXT", required=True, help="why the change is intended")
    add("--base", metavar="BASE", help="a folder or a git revision (default: origin/main, or main)")
    add = action("mark", "mark cases as flaky, or as not to be run", _EXAMPLES["mark"])
    add("mark", choices=("flaky", "do-not-run"), help="a flaky case runs, and may give the results of --allow")
    _add_marked_cases(add)
    add(
        "--allow",
        action="append",
        default=[],
        choices=("pass", "fail", "unsupported", "error"),
        help="a result that a flaky case may give (repeatable; default: pass, and the recorded result or else fail)",
    )
    add("--reason", metavar="TEXT", required=True, help="what is wrong")
    add("--link", metavar="URL", required=True, help="where the problem is tracked")
    add = action("widen", "allow one case a wider tolerance, with a reason", _EXAMPLES["widen"])
    add("case", metavar="CASE", help="an exact name")
    add("--rtol", type=_bound, help="the relative tolerance")
    add("--atol", type=_bound, help="the absolute tolerance")
    add("--reason", metavar="TEXT", required=True, help="why the backend cannot meet the case's own")
    _add_subject(add)
    _add_marked_cases(action("unmark", "remove marks and widened tolerances", _EXAMPLES["mark"]))
    action("resolve", "merge the expectations case by case, after git reported a conflict", _EXAMPLES["resolve"])
    add = action("report", "write the support matrix, and the site", _EXAMPLES["matrix"])
    add("--check", action="store_true", help="leave ONNX_SUPPORT.md alone, and exit 1 if it is stale")
    add("--base", metavar="REV", help="with --check: only warn, if the matrix and the expectations are as at REV")
    add("--html", metavar="DIR", type=Path, help="write the static site and its badge here")
    add = action("merge", "turn the results of shards or machines into expectations", _EXAMPLES["merge"])
    add("files", metavar="FILE", nargs="+", type=Path, help="written by pytest's --results")
    add = action("agree", "compare the output digests of targets; exit 1 if any differ", _EXAMPLES["agree"])
    add("files", metavar="FILE", nargs="*", type=Path, help="results of --reproducible runs (default: the recorded)")
    add = action("triage", "group what does not pass by likely cause", _EXAMPLES["triage"])
    _add_backend(actions.choices["triage"])
    statuses = ("fail", "unsupported", "error")
    add("--status", action="append", choices=statuses, help="only the groups with this result (repeatable)")
    add = action("reduce", "write the smallest case that still fails in the same way", _EXAMPLES["reduce"])
    add("what", metavar="WHAT", help="a case's name, a case folder or a model")
    _add_judging(actions.choices["reduce"], "stop after this long, and keep the best so far", 900, 120)
    add(
        "--test-data-dir", metavar="DIR", type=Path, help="the model's inputs, as input_0.pb and so on (default: drawn)"
    )
    add("--input-dim", metavar="NAME=N", action="append", default=[], type=_extent, help="an extent for drawn inputs")
    add("--rtol", type=_bound, help="the relative tolerance, in place of the case's or the usual one")
    add("--atol", type=_bound, help="the absolute tolerance")
    add = action("fuzz", "draw graphs, and reduce each distinct fault; exit 1 if there is any", _EXAMPLES["fuzz"])
    _add_judging(actions.choices["fuzz"], "draw no further graph after this long", 60, 30)
    add("--seed", metavar="S", help="the same seed draws the same graphs (default: a fresh one)")
    add("--graphs", metavar="N", type=_count, help="also stop after this many")
    add("--family", action="append", choices=FAMILY_NAMES, help="what to draw (repeatable; default: the first five)")
    add = action("lookup", "what the expectations say of a model, on each backend and target", _EXAMPLES["lookup"])
    add("model", metavar="MODEL", type=Path, help="an ONNX file")
    add("--site", metavar="URL", help="ask a published site, or its folder, in place of the expectations")
    _add_export(command(actions, "export", "write cases as folders in the standard layout", _EXAMPLES["export"]))
    _add_init(command(actions, "init", "write the conftest and the workflows into this repository", _EXAMPLES["init"]))


def _add_backend(parser: argparse.ArgumentParser, is_required: bool = False) -> None:
    backend = parser.add_mutually_exclusive_group(required=is_required).add_argument
    backend("--backend", metavar="MODULE", help="a module with prepare(), as MODULE or MODULE:CLASS")
    backend("--backend-command", metavar="CMD", help="a program, run as CMD MODEL INPUT_DIR OUTPUT_DIR")
    backend("--backend-server", metavar="CMD", help="a program that stays alive, and takes one request after another")
    parser.add_argument("--target", metavar="T", help="passed to the backend")


def _add_judging(parser: argparse.ArgumentParser, ending: str, usual_seconds: int, usual_timeout: int) -> None:
    add = parser.add_argument
    add("--out", metavar="DIR", type=Path, required=True, help="where to write")
    add("--seconds", metavar="N", type=seconds, default=usual_seconds, help=f"{ending} (default: {usual_seconds})")
    _add_backend(parser)
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    add("--backend-option", metavar="KEY=VALUE", type=backend_option, help="a keyword for prepare()", **repeatable)
    add("--refusal", metavar="REGEX", help="errors that match are clean refusals", **repeatable)
    add("--witness", choices=("onnxruntime", "onnx.reference"), help="who must agree (default: both)", **repeatable)
    limit = f"a longer run is a hang (default: {usual_timeout})"
    add("--case-timeout", metavar="SECONDS", type=seconds, default=usual_timeout, help=limit)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number, 1 or more, not {text!r}")
    return int(text)


def _extent(text: str) -> tuple[str, int]:
    name, _, extent = text.rpartition("=")
    if not (name and extent.isdecimal()):
        raise argparse.ArgumentTypeError(f"expected NAME=N, such as batch=4, not {text!r}")
    return name, int(extent)


def _add_export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="each case goes to DIR/SUITE/NAME")
    suites = ("node", "simple", "real", "derived")
    add("--suite", action="append", default=[], choices=suites, help="default: the official ones (repeatable)")
    add("--operator", metavar="NAME", action="append", default=[], help="only this operator's cases (repeatable)")
    add("--json", action="store_true", help="print JSON")


def _add_marked_cases(add: Callable[..., Any]) -> None:
    add("cases", metavar="CASE", nargs="+", help="a case, CASE/NODE, or a pattern such as 'Conv-*'")
    _add_subject(add)


def _bound(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number, 0 or more, not {text!r}")
    return float(text)


def _add_subject(add: Callable[..., Any]) -> None:
    add("--target", metavar="T", help="only on this target (default: the main one, which the others follow)")
    add("--backend", metavar="MODULE", help="a comparison backend")


def _add_init(parser: argparse.ArgumentParser) -> None:
    _add_backend(parser, is_required=True)
    add = parser.add_argument
    add("--refusal", metavar="REGEX", action="append", help="errors that match are clean refusals (repeatable)")
    add("--harness", metavar="URL", help="where pip gets emx-cgen in CI (default: where this copy came from)")
    add("--force", action="store_true", help="replace files that exist")
    add("--json", action="store_true", help="print JSON")
