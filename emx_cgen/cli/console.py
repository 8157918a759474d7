"""What a command prints: results on stdout, as text or JSON; warnings, errors and progress on stderr."""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TextIO

from emx_cgen.harness.logs import inert

_COLOURS = {"red": "1;31", "green": "1;32", "yellow": "1;33"}
_QUIET_SECONDS = 0.5  # work shorter than this shows no progress
_ERASE_LINE = "\r\x1b[K"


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
        automatic = self.color == "auto" and _is_terminal(stream) and not os.environ.get("NO_COLOR")
        if label and (automatic or self.color == "always"):
            label = f"\x1b[{_COLOURS[colour]}m{label}\x1b[0m"
        # A model's names must neither steer the terminal nor fail to encode.
        text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
        text = inert(text)
        encoding = stream.encoding or "utf-8"
        print(" ".join(filter(None, (label, text))).encode(encoding, "backslashreplace").decode(encoding), file=stream)

    @contextmanager
    def progress(self, work: str) -> Iterator[Callable[[str], None]]:
        """Shows long work on a terminal, and its time under --verbose. Call what it yields as each stage starts."""
        start = time.monotonic()
        stages = [(work, start)]
        done = threading.Event()

        def tick() -> None:
            while not done.wait(_QUIET_SECONDS):
                stage = f": {stages[-1][0]}" if len(stages) > 1 else ""
                sys.stderr.write(f"{_ERASE_LINE}{work}{stage} ({time.monotonic() - start:.0f} s)")
                sys.stderr.flush()
            if time.monotonic() - start >= _QUIET_SECONDS:
                sys.stderr.write(_ERASE_LINE)
                sys.stderr.flush()

        ticker = threading.Thread(target=tick if _is_terminal(sys.stderr) else None, daemon=True)
        ticker.start()
        try:
            yield lambda stage: stages.append((stage, time.monotonic()))
        finally:
            done.set()
            ticker.join()
        if self.verbose:
            stages.append(("", time.monotonic()))
            parts = [f"\n  {name}: {end - begin:.2f} s" for (name, begin), (_, end) in pairwise(stages[1:])]
            self._write(sys.stderr, "", "", f"{work}: {stages[-1][1] - start:.2f} s{''.join(parts)}")


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _finite(value: Any) -> Any:
    """JSON has no infinity, so it becomes null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
