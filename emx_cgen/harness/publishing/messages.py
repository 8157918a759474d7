"""A backend's message without its particulars, so that one cause reads the same for every case."""

import functools
import re

from emx_cgen.harness.suites.describe import standard_operators

_TYPE = r"(?:b?float|u?int|b?f|[iu]|complex)\d+(?:_?e\d+m\d+\w*|_t)?|double|float|bool|boolean|string|CV_\d+\w+"
_PARTICULARS = [
    (r"(?<!\w)'[^']*'|\"[^\"]*\"|`[^`]*`", "'…'"),
    (r"\w*\[[^\]]*\](, \w*\[[^\]]*\])*|\{[^{}]*\}", "…"),  # shapes and operands, as in "float32[3, 4], int64[1]"
    (rf"(?i)\b(?:{_TYPE})\b", "TYPE"),
    (r"\b[a-z]\d+(?:_\d+)?\b", "NAME"),
    (r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[+-]?\d+)?(?![\w])", "N"),
    (r"\b(N|TYPE)(?:(?:, ?| ?x ?| )(?:N|TYPE)\b)+", r"\1"),
]
# These are also words that a sentence starts with.
_PLAIN_WORDS = {"Not", "If", "And", "Or", "Optional", "Size", "Shape", "Constant", "Range", "Unique", "Where"}


@functools.cache
def _operators() -> frozenset[str]:
    return frozenset(name.rpartition(".")[2] for name in standard_operators()) - _PLAIN_WORDS


@functools.lru_cache(maxsize=2**16)
def generalised(message: str, operator: str = "") -> str:
    for pattern, replacement in _PARTICULARS:
        message = re.sub(pattern, replacement, message)
    own = operator.rpartition(".")[2]
    return re.sub(r"\b[A-Z]\w*", lambda word: "OP" if word[0] in _operators() or word[0] == own else word[0], message)
