"""A backend's message as a recorded reason: one line that keeps the cause, and is the same on every run."""

import re
import signal
from collections.abc import Iterable, Iterator
from contextlib import suppress

from emx_cgen.errors import HarnessError

_WIDTH = 1000
_MOST_LINES = 40
_SOURCE = r"(?<![^\s(\[])[\w.+/\\:-]+\.(?:c|cc|cpp|cxx|cu|h|hpp|rs|go|py|java|js|ts):\d+(?::\d+)?"
_ONLY_A_PLACE = re.compile(
    rf"""(Exception\ from|Check\ '.*'\ failed\ at|.*\bpanicked\ at|at|\s*)\s*{_SOURCE}:?
    | at\ .*(:\d+\)?|\(<anonymous>\)|\(Native\ Method\))  # a frame of Java or JavaScript
    | \#\d+\ +0x[0-9a-f]+\b.*  # a frame of a sanitizer or a debugger
    | note:\ .*RUST_BACKTRACE.*""",
    re.VERBOSE,
)
_BACKTRACE = re.compile(r"(?i)(stack )?backtrace:|Traceback \(most recent call last\):")  # indented frames follow
_UNSTABLE = [
    (r"""(?<![\w.])(?:[A-Za-z]:[\\/]|[.~]{0,2}/)(?:[^\s'"/\\]+[\\/])+[^\s'",;)]*""", "PATH"),
    (rf"(?: (?:at|in|from) )?{_SOURCE}", ""),
    (r"\b0x[0-9a-fA-F]{6,}\b", "ADDRESS"),
    (r"(?:\b\d{4}[-/]\d\d[-/]\d\d[T ])?(?<![\d:])\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?", "TIME"),
    (r"(?<![\w.])\d+(?:\.\d+)? ?(?:[mnuµ]?s|secs?|(?:milli)?seconds)\b", "TIME"),
    (r"(?i)\b(pid|tid|process|thread)((?: id)?[ :=#]+)\d+", r"\1\2N"),
    (r"==\d+==", "==N=="),
    (r"(thread '[^']*') \(\d+\)", r"\1"),
    (r"^\[\d+(?::\d+)?\]|(?<=[a-z])\[\d{3,}\](?=:)", ""),  # a process's number, as loggers put it
]


def clean_reason(message: str) -> str:
    """Returns all of the message but its backtraces.

    A very long one loses its middle, since causes stand first or last.
    """
    lines = [_cut(line, 2 * _WIDTH) for line in _without_backtraces(message)]
    telling = [line for line in lines if not _ONLY_A_PLACE.fullmatch(line)] or lines
    if len(telling) > _MOST_LINES:
        telling[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["…"]
    text = " ".join(map(_stable, telling))
    return _cut(" ".join(text.encode("utf-8", "replace").decode().split()).lstrip(": "), _WIDTH)


def _without_backtraces(message: str) -> Iterator[str]:
    is_inside = False
    for line in filter(str.strip, message.splitlines()):
        is_inside = bool(_BACKTRACE.fullmatch(line.strip())) or (is_inside and line[0].isspace())
        if not is_inside:
            yield line.strip()


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width // 2] + "…" + text[-((width - 1) // 2) :]


def _stable(line: str) -> str:
    for pattern, replacement in _UNSTABLE:
        line = re.sub(pattern, replacement, line)
    return line


def check_patterns(refusals: Iterable[str]) -> None:
    for pattern in refusals:
        try:
            re.compile(pattern)
        except re.error as error:
            raise HarnessError(f"the refusal {pattern!r} is no regular expression: {error}", "correct it") from None


def describe_exit(status: int, output: str = "") -> str:
    """How a process ended, and the last that it printed."""
    ending = f"the backend ended its process with status {status}"
    with suppress(ValueError):
        ending = f"the backend crashed with {signal.Signals(-status).name}"
    return ": ".join(filter(None, (ending, clean_reason(output))))
