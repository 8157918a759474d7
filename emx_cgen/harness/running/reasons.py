"""A backend's message as a recorded reason: one line that keeps the cause, and is the same on every run."""

import re
import signal
from collections.abc import Iterable
from contextlib import suppress

from emx_cgen.errors import HarnessError

_WIDTH = 200
_SOURCE = r"(?<![^\s(\[])[\w.+/\\:-]+\.(?:c|cc|cpp|cxx|cu|h|hpp|rs|go|py|java|js|ts):\d+(?::\d+)?"
_ONLY_A_PLACE = re.compile(
    rf"""(Exception\ from|Check\ '.*'\ failed\ at|.*\bpanicked\ at|at|\s*)\s*{_SOURCE}:?
    | at\ [\w.$<>]+\ ?\(.*:\d+\)  # a frame of Java or JavaScript""",
    re.VERBOSE,
)
_UNSTABLE = [
    (r"""(?<![\w.])(?:[A-Za-z]:[\\/]|[.~]{0,2}/)(?:[^\s'"/\\]+[\\/])+[^\s'",;)]*""", "PATH"),
    (rf"(?: (?:at|in|from) )?{_SOURCE}", ""),
    (r"\b0x[0-9a-fA-F]{6,}\b", "ADDRESS"),
    (r"(?:\b\d{4}[-/]\d\d[-/]\d\d[T ])?(?<![\d:])\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?", "TIME"),
    (r"(?<![\w.])\d+(?:\.\d+)? ?(?:[mnuµ]?s|secs?|(?:milli)?seconds)\b", "TIME"),
    (r"(?i)\b(pid|tid|process|thread)((?: id)?[ :=#]+)\d+", r"\1\2N"),
    (r"==\d+==", "==N=="),
    (r"^\[\d+(?::\d+)?\]|(?<=[a-z])\[\d{3,}\](?=:)", ""),  # a process's number, as loggers put it
]


def clean_reason(message: str, whole: bool = False) -> str:
    """The first line, unless the message is a report whose cause comes later, or `whole` is asked for."""
    lines = [line.strip()[: 10 * _WIDTH] for line in message.splitlines() if line.strip()]
    if "Traceback (most recent call last):" in lines:  # Python's frames are indented, and its exception is not
        frames = [n for n, line in enumerate(message.splitlines()) if line.startswith("  File ")]
        after = message.splitlines()[max(frames, default=0) + 1 :]
        lines = [line.strip()[: 10 * _WIDTH] for line in after if line[:1].strip()]
        whole = False
    lines = lines if len(lines) <= 40 else lines[:20] + lines[-20:]
    telling = [line for line in lines if not _ONLY_A_PLACE.fullmatch(line)] or lines
    has_heading = any(line.endswith(":") and len(line) <= _WIDTH for line in lines)  # a longer one says enough itself
    is_report = whole or telling != lines or has_heading
    text = " ".join(_stable(line) for line in (telling if is_report else telling[:1]))
    text = " ".join(text.encode("utf-8", "replace").decode().split()).lstrip(": ")
    if len(text) <= _WIDTH:
        return text
    start = _WIDTH // 3 if is_report else _WIDTH - 1
    return text[:start] + "…" + text[len(text) - (_WIDTH - 1 - start) :]


def _stable(line: str) -> str:
    for pattern, replacement in _UNSTABLE:
        line = re.sub(pattern, replacement, line)
    return line


def check_patterns(refusals: Iterable[str]) -> None:
    for pattern in refusals:
        try:
            re.compile(pattern)
        except re.error as error:
            raise HarnessError(f"the refusal {pattern!r} is no regular expression: {error}; correct it") from None


def describe_exit(status: int) -> str:
    with suppress(ValueError):
        return f"the backend crashed with {signal.Signals(-status).name}"
    return f"the backend ended its process with status {status}"
