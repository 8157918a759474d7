"""The grammar of `emx-cgen conformance`."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

_EXAMPLES = {
    "diff": """\
  emx-cgen conformance diff origin/main          the working tree against a branch
  emx-cgen conformance diff v1.0 v1.1 --json     two revisions
  emx-cgen conformance diff old/ new/            two folders""",
    "matrix": """\
  emx-cgen conformance report                    write ONNX_SUPPORT.md
  emx-cgen conformance report --check            fail if it is stale
  emx-cgen conformance report --html site        also write the site""",
    "merge": """\
  pytest conformance --shard 1/2 --results 1.json
  pytest conformance --shard 2/2 --results 2.json
  emx-cgen conformance merge 1.json 2.json""",
}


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
    add = action("report", "write the support matrix, and the site", _EXAMPLES["matrix"])
    add("--check", action="store_true", help="leave ONNX_SUPPORT.md alone, and exit 1 if it is stale")
    add("--base", metavar="REV", help="with --check: only warn, if the matrix and the expectations are as at REV")
    add("--html", metavar="DIR", type=Path, help="write the static site and its badge here")
    add = action("merge", "turn the results of shards or machines into expectations", _EXAMPLES["merge"])
    add("files", metavar="FILE", nargs="+", type=Path, help="written by pytest's --results")
