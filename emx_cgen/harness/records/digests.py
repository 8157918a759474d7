"""The digests of a backend's outputs under `reproducible=true`, and whether its targets agree on them.

A generated case's inputs can differ between CPUs. So a digest is `INPUTS OUTPUTS`, and two are compared only if they
are of the same inputs.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from emx_cgen.comparing.json_files import JsonFile
from emx_cgen.harness.records.entries import STATUSES, Entry

FOLDER = "digests"
OPTION = "reproducible"
DIGEST = re.compile(r"[0-9a-f]{8} [0-9a-f]{16}")


def is_reproducible(options: str) -> bool:
    """`options` are the keywords for prepare, as JSON."""
    return json.loads(options or "{}").get(OPTION) is True


@dataclass(frozen=True)
class Bits:
    """What came of one case on one target."""

    status: str
    digest: str = ""  # if it ran to the end
    reason: str = ""  # if it did not

    @staticmethod
    def of(entry: Entry, digest: str) -> "Bits":
        return Bits(entry.status, digest, "" if digest else entry.reason)

    def to_json(self) -> dict[str, str]:
        return {key: value for key, value in asdict(self).items() if value}


Digests = dict[str, dict[str, Bits]]  # by target, then by case


def parse_bits(file: JsonFile, name: str, members: Any) -> Bits:
    is_valid = (
        isinstance(members, dict)
        and members.keys() <= {"status", "digest", "reason"}
        and all(isinstance(value, str) for value in members.values())
        and members.get("status") in STATUSES
        and ("digest" not in members or DIGEST.fullmatch(members["digest"]))
    )
    if not is_valid:
        raise file.error(f'{name}: expected a "status", and a "digest" as a run wrote it or a "reason"', name)
    return Bits(**members)


def have_same_inputs(first: str, second: str) -> bool:
    return bool(first) and first.partition(" ")[0] == second.partition(" ")[0]


def differ(first: str, second: str) -> bool:
    return have_same_inputs(first, second) and first != second


def contradiction(expected: Entry | None, got: Bits, recorded: Mapping[str, str], target: str) -> str:
    """How a result falls short, or "" if it does not. `recorded` has the case's digest on each target that has one.

    The entry belongs to other options, so only its verdict binds, and a clean refusal is allowed.
    """
    if expected and expected.is_marked:
        return ""
    if got.status in ("fail", "error") and (expected is None or Entry(got.status).severity > expected.severity):
        return f"{got.status} under {OPTION}=true{f': {got.reason}' * bool(got.reason)}"
    if target in recorded and not got.digest:
        return f"it has a recorded digest, but now gives no outputs: {got.reason}"
    if others := sorted(name or "default" for name, digest in recorded.items() if differ(got.digest, digest)):
        return f"its outputs do not have the bits that are recorded for {', '.join(others)}"
    return ""


@dataclass
class Agreement:
    """Each case that ran anywhere is in one of these."""

    same: list[str] = field(default_factory=list)  # on every target
    different: list[str] = field(default_factory=list)  # on some two
    not_compared: dict[str, str] = field(default_factory=dict)  # why not every target's outputs could be

    @property
    def compared(self) -> int:
        return len(self.same) + len(self.different)


def agreement(digests: Digests) -> Agreement:
    result = Agreement()
    for name in sorted({name for cases in digests.values() for name in cases}):
        found = {target: cases.get(name, Bits("", reason="not run")) for target, cases in sorted(digests.items())}
        texts = {bits.digest for bits in found.values()}
        if any(differ(first, second) for first in texts for second in texts):
            result.different.append(name)
        elif lacking := {target: bits.reason for target, bits in found.items() if not bits.digest}:
            result.not_compared[name] = f"on {', '.join(lacking)}: {next(iter(lacking.values()))}"
        elif len(found) == 1 or len(texts) > 1:
            result.not_compared[name] = "only one target ran" if len(found) == 1 else "the runs had different inputs"
        else:
            result.same.append(name)
    return result
