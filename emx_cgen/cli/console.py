"""What a command prints: results on stdout, as text or JSON; warnings, errors and progress on stderr."""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, TextIO

import rich.console
from rich.progress import Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from emx_cgen.logs import inert


@dataclass(frozen=True)
class Console:
    color: str = "auto"
    verbose: bool = False
    json: bool = False

    @classmethod
    def of(cls, args: argparse.Namespace) -> Console:
        return cls(getattr(args, "color", "auto"), getattr(args, "verbose", False), getattr(args, "json", False))

    def say(self, text: str, label: str = "", colour: str = "green") -> None:
        """A line of the result, which --json replaces."""
        if not self.json:
            self._write(sys.stdout, label, colour, text)

    def show(self, text: str) -> None:
        """Text that was asked for besides the result. Under --json it goes to stderr."""
        self._write(sys.stderr if self.json else sys.stdout, "", "", text)

    def result(self, figures: dict[str, Any]) -> None:
        """The result under --json."""
        if self.json:
            # GitHub takes `##[` for a workflow command, wherever it stands in a log.
            print(json.dumps(_finite(figures), indent=2).replace("##[", "#\\u0023["))

    def note(self, text: str) -> None:
        self._write(sys.stderr, "note:", "yellow", text)

    def warn(self, text: str) -> None:
        self._write(sys.stderr, "warning:", "yellow", text)

    def error(self, text: str) -> None:
        self._write(sys.stderr, "error:", "red", text)

    def fail(self, text: str) -> None:
        """An error that is also the result."""
        self.error(text)
        self.result({"status": "error", "error": text})

    def _write(self, stream: TextIO, label: str, colour: str, text: str) -> None:
        # A model's names must neither steer the terminal nor fail to encode.
        text = inert("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text))
        encoding = stream.encoding or "utf-8"
        if label:
            self._rich(stream).print(Text(label, f"bold {colour}"), end=" " * bool(text), soft_wrap=True)
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)

    def _rich(self, stream: TextIO) -> rich.console.Console:
        forced = {"auto": None, "always": True, "never": False}[self.color]
        if forced is None and os.environ.get("NO_COLOR"):  # rich would still write bold
            forced = False
        colours: Literal["standard", "auto"] = "standard" if forced else "auto"
        return rich.console.Console(file=stream, force_terminal=forced, color_system=colours, no_color=False)

    @contextmanager
    def progress(self, work: str) -> Iterator[Callable[[str], None]]:
        """Shows the work on a terminal, and its time under --verbose. Call what it yields as each stage starts."""
        start, terminal = time.monotonic(), rich.console.Console(stderr=True)
        stages = [(work, start)]
        columns = TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        is_hidden = not terminal.is_interactive
        with Progress(*columns, console=terminal, transient=True, redirect_stdout=False, disable=is_hidden) as shown:
            task = shown.add_task(work)

            def begin(stage: str) -> None:
                stages.append((stage, time.monotonic()))
                shown.update(task, description=f"{work}: {stage}")

            yield begin
        if self.verbose:
            stages.append(("", time.monotonic()))
            parts = [f"\n  {name}: {end - begin:.2f} s" for (name, begin), (_, end) in pairwise(stages[1:])]
            self._write(sys.stderr, "", "", f"{work}: {stages[-1][1] - start:.2f} s{''.join(parts)}")


def _finite(value: Any) -> Any:
    """JSON has no infinity, so it becomes null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
