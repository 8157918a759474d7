"""Reading JSON that people edit, with errors that name the file and the line."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from emx_cgen.errors import HarnessError

_CONFLICT = "an unresolved merge conflict; in expectations, run: emx-cgen conformance resolve"


@dataclass(frozen=True)
class JsonFile:
    """A parsed JSON object that can point at the line of any of its keys."""

    name: str
    text: str
    content: dict[str, Any]

    def error(self, problem: str, key: str = "") -> HarnessError:
        return HarnessError(f"{self.name}, line {_line_of(self.text, key)}: {problem}")

    def string(self, key: str) -> str:
        if not isinstance(value := self.content.get(key, ""), str):
            raise self.error(f"{key} must be text, not {value!r}", key)
        return value

    def whole_number(self, key: str) -> int | None:
        value = self.content.get(key)
        if value is not None and (type(value) is not int or value < 1):
            raise self.error(f"{key} must be a whole number, 1 or more, not {value!r}", key)
        return value

    def collection(self, key: str, container: type, item: type) -> Any:
        """An optional list or object whose items all have one type."""
        value: Any = self.content.get(key, container())
        items: Iterable[Any] = value.values() if isinstance(value, dict) else value
        if type(value) is not container or not all(isinstance(member, item) for member in items):
            shape = "an object" if container is dict else "a list"
            raise self.error(f"{key} must be {shape} of {item.__name__} values", key)
        return value


def _line_of(text: str, key: str) -> int:
    spellings = "|".join(re.escape(json.dumps(key, ensure_ascii=escaped)) for escaped in (True, False))
    position = max((match.start() for match in re.finditer(rf"({spellings})\s*:", text)), default=0)
    return text.count("\n", 0, position) + 1


def parse_json(name: str, data: bytes) -> JsonFile:
    """Parse a JSON object in any Unicode encoding, with or without a byte-order mark."""
    try:
        text = data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise HarnessError(f"{name}, line {line}: not UTF-8 text", "save the file as UTF-8") from None

    def refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members:
                raise JsonFile(name, text, {}).error(f"{key!r} appears twice; keep one", key)
            members[key] = value
        return members

    try:
        content = json.loads(text, object_pairs_hook=refuse_repeated_keys)
    except json.JSONDecodeError as error:
        conflict = text.startswith("<<<<<<<", error.pos)
        problem = _CONFLICT if conflict else f"not valid JSON: {error.msg}"
        raise HarnessError(f"{name}, line {error.lineno}: {problem}") from None
    except (RecursionError, ValueError):
        raise HarnessError(f"{name}, line 1: nested too deeply, or a number is too long") from None
    if not isinstance(content, dict):
        raise HarnessError(f"{name}, line 1: expected a JSON object")
    return JsonFile(name, text, content)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise HarnessError(f"cannot read {path}: {error.strerror}") from None


def read_json(path: Path) -> JsonFile:
    return parse_json(str(path), read_bytes(path))
