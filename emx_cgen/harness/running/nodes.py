"""A verdict for each node of a case. The nodes run together, and one by one only if that does not pass."""

from collections.abc import Callable
from dataclasses import replace

from emx_cgen.harness.records.entries import TOGETHER, node_name
from emx_cgen.harness.records.verdicts import Result
from emx_cgen.harness.running.execute import Attempt
from emx_cgen.harness.suites.cases import Case


def attempt_by_node(case: Case, run: Callable[[Case], Attempt]) -> Attempt:
    whole = run(case)
    if not case.parts or whole.result is None or whole.result.entry.status == "pass":
        return whole
    attempts = {part.name.removeprefix(f"{case.name}/"): run(part) for part in case.parts}
    passing = tuple(part for part, attempt in zip(case.parts, attempts.values()) if _passed(attempt))
    if len(passing) > 1:
        # A fault that needs two nodes must not hide behind a third that is refused.
        together = whole if len(passing) == len(case.parts) else run(replace(case, parts=passing))
        attempts |= {} if _passed(together) else {TOGETHER: together}
    if skipped := [attempt for attempt in attempts.values() if attempt.result is None]:
        return skipped[0]
    nodes = {name: attempt.result.entry for name, attempt in attempts.items() if attempt.result}
    details = [f"{node_name(case.name, name)}: {one.detail}" for name, one in attempts.items() if not _passed(one)]
    # A node that crashes alone, as it did among the others, has already repeated its crash.
    crashed = any(one.crashed and (name == TOGETHER or not whole.crashed) for name, one in attempts.items())
    result = Result(whole.result.entry.with_nodes(nodes), digest=whole.result.digest)
    return Attempt(result, "\n".join(details), crashed)


def _passed(attempt: Attempt) -> bool:
    return attempt.result is not None and attempt.result.entry.status == "pass"
