"""Which cases a part of a run holds. The run and the gate work it out alike, from names and entries alone."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping

from emx_cgen.harness.records.entries import DERIVED, OFFICIAL_SUITES, Entry, suite_of

Part = tuple[int, int]  # K of N, counting from 1


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8])


def in_shard(name: str, shard: Part) -> bool:
    """Decides by a hash of the name, so that a case stays in its shard when others come and go."""
    index, count = shard
    return _hash(name) % count == index - 1


def slice_of(groups: Mapping[str, str], entries: Mapping[str, Entry], part: Part) -> set[str]:
    """About one in N of the cases that `groups` names, and a case of each operator, a passing one if there is any."""
    chosen = {name for name in groups if in_shard(f"slice {name}", part)}
    ranks: dict[tuple[str, str], dict[str, tuple[bool, ...]]] = defaultdict(dict)  # lower is a better witness
    for name, group in groups.items():
        entry, suite = entries.get(name, Entry("error")), suite_of(group)
        by_operator = suite in ("node", DERIVED)
        for operator in [group.removeprefix(f"{DERIVED}/")] if by_operator else entry.ops:
            rank = (name not in entries, entry.status == "do_not_run", not by_operator, entry.status != "pass")
            # The expansion of a function body does not hold the operator that it is filed under.
            ranks["official" if suite in OFFICIAL_SUITES else suite, operator][name] = (*rank, "_expanded" in name)
    witnesses = set()
    for cases in ranks.values():
        lowest = min(cases.values())
        best = [name for name, rank in cases.items() if rank == lowest]
        if chosen.isdisjoint(best):
            witnesses.add(min(best, key=lambda name: _hash(f"{part[0]} {name}")))
    return chosen | witnesses
