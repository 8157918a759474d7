"""GitHub Markdown in which names and reasons stay text."""

import html
import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from tabulate import tabulate


def literal(text: str) -> str:
    """Text as code, where GitHub makes no markup, link or mention of it."""
    text = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text).split())
    if not re.search(r"[`|<>\\]", text):
        return f"`{text}`" if text else ""
    # These could end a code span or a table cell, so spell out all that Markdown might read as markup.
    escaped = re.sub(r"[\\`|*_~\[\]$:]|(?<=www)\.", lambda match: f"&#{ord(match[0])};", html.escape(text, quote=False))
    return f"<code>{escaped}</code>"


def link(address: str) -> str:
    """A link to a web address, in which nothing can end the link or the table cell."""
    return f"<{quote(address, safe=':/?#@!$&+,;=%', errors='replace')}>"


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table without padding: it is smaller, and one longer cell does not change every line."""
    cells = [[str(cell) for cell in row] for row in rows]
    lines = tabulate(cells, headers, tablefmt="github", disable_numparse=True).split("\n")
    lines[1] = re.sub(r"-{4,}", "---", lines[1])
    return "\n".join(re.sub(r" {2,}", " ", line) for line in lines)
