"""Flags that have no effect in a call, because of the other flags that it has or lacks."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from emx_cgen.targets import find_target

_RUNNING = "verify bench report"
_COMPILING = f"compile package check {_RUNNING}"


class _Rule(NamedTuple):
    commands: str
    flags: str
    reason: str
    applies: Callable[[argparse.Namespace], object] = lambda args: True


def _counts_instructions(args: argparse.Namespace) -> bool:
    from emx_cgen.runner.counting import is_emulated  # it is slow to import, and `--help` must answer at once

    return is_emulated(find_target(args.target or "native", cc=args.cc))


def _is_bare_metal(args: argparse.Namespace) -> bool:
    return find_target(args.target or "generic", cc=args.cc).bare_metal


def _compares_folders(args: argparse.Namespace) -> bool:
    return any(side and Path(side).is_dir() for side in (args.base, args.head))


def _has_tolerance(args: argparse.Namespace) -> bool:
    return args.rtol is not None or args.atol is not None


# The first rule that applies to a flag gives its reason.
_RULES = (
    _Rule(_COMPILING, "--image-decoder-libs", "here: each image format has its one decoder"),
    _Rule(_COMPILING, "--minimize --relaxed-numerics", "with --no-optimize", lambda a: a.optimize is False),
    _Rule(_COMPILING, "--relaxed-numerics", "with --reproducible", lambda a: a.reproducible),
    _Rule("compile", "--emit-testbench", "with --testbench-file", lambda a: a.testbench_file),
    _Rule(
        "compile",
        "--testbench-output-format",
        "without --emit-testbench or --testbench-file",
        lambda a: not (a.emit_testbench or a.testbench_file),
    ),
    _Rule(f"check {_RUNNING}", "--truncate-weights-after", "here: it is for reading what `compile` writes"),
    _Rule("report", "--test-data-dir --seed --steps", "without --measure", lambda a: not a.measure),
    _Rule("report", "--steps", "here: --measure counts the first call"),
    _Rule("report", "--link", "here: only a microcontroller's code is linked", lambda a: not _is_bare_metal(a)),
    _Rule("report", "--cc", "for this target", lambda a: not _is_bare_metal(a) and a.target != "native"),
    _Rule(_RUNNING, "--steps", "without --state", lambda a: not a.states),
    _Rule(_RUNNING, "--seed", "with --test-data-dir, which gives the inputs", lambda a: a.test_data_dir),
    _Rule(_RUNNING, "--link", "without --extern or --trace-layers", lambda a: not (a.extern or a.trace_layers)),
    _Rule("verify", "--max-ulp --atol-eps", "with --rtol or --atol", _has_tolerance),
    _Rule("verify bench", "--baud", "without --board", lambda a: not a.board),
    _Rule("verify", "--sanitize --temp-dir --temp-dir-root --keep-temp-dir", "on the board", lambda a: a.board),
    _Rule("bench", "--rounds", "with --board, where one call is counted", lambda a: a.board),
    _Rule(_COMPILING, "--large-weight-threshold", "with --updatable", lambda a: a.updatable),
    _Rule("bench", "--rounds", "on an emulated target, where instructions are counted", _counts_instructions),
    _Rule("conformance", "--exact", "on folders, which have no history", _compares_folders),
    _Rule("conformance", "--base", "without --check", lambda a: a.action == "report" and not a.check),
)


def idle_flags(args: argparse.Namespace) -> Iterator[str]:
    """A warning for each. `args.given` names the arguments that the command line has."""
    for name in args.given:
        flag = f"--{name.replace('_', '-')}"
        rules = (rule for rule in _RULES if args.command in rule.commands.split() and flag in rule.flags.split())
        if reason := next((rule.reason for rule in rules if rule.applies(args)), None):
            yield f"{flag} has no effect {reason}"
