"""The rules: when a result contradicts its entry, and when an update rewrites the entry."""

from dataclasses import dataclass, replace
from typing import Any

from emx_cgen.harness.records.entries import DERIVED, OFFICIAL_SUITES, TOGETHER, Entry, paired

USUAL_TOLERANCE = (1e-3, 1e-7)  # rtol and atol, as onnx's own runner applies where a case states none
HEADROOM = "2 × recorded + 4"
_SKETCH_SLACK = 5  # the last bit of every element of a float16 tensor is worth about 1
_FACTS = ("opset", "ops", "types", "group")  # about the case, not the backend
_NEWER_FACTS = ("stamped", "cells", "tolerance", "witnesses", "fingerprint")
_TEXTS = ("digest", "flake")
_NARROW_FLOATS = ("float16", "bfloat16", "float8", "float6", "float4")  # how their names start


def ulp_limit(recorded: int) -> int:
    """The most ULP that a case may show before it counts as grown."""
    return 2 * recorded + 4


@dataclass(frozen=True)
class Result:
    """What one run of a case measured: the entry it would get, and how much of its error is rounding noise."""

    entry: Entry
    noise: float = 0.0
    max_ulp_above_noise: int = 0
    digest: str = ""  # a digest of the inputs and outputs in a reproducible run; see digests.py
    flake: str = ""  # if a second run, in a fresh process, gave another verdict than the first: what each gave

    def to_json(self) -> dict[str, Any]:
        figures = {"noise": self.noise, "max_ulp_above_noise": self.max_ulp_above_noise}
        return self.entry.to_json() | figures | {key: getattr(self, key) for key in _TEXTS if getattr(self, key)}

    @staticmethod
    def from_json(members: dict[str, Any]) -> "Result":
        rest = dict(members)
        noise, max_ulp_above_noise = rest.pop("noise"), rest.pop("max_ulp_above_noise")
        digest, flake = (rest.pop(key, "") for key in _TEXTS)
        return Result(Entry.from_json(rest), noise, max_ulp_above_noise, digest, flake)


def case_differs(first: Entry, second: Entry) -> bool:
    """Whether their fingerprints show other models or data. An entry that has none shows nothing."""
    if not (first.fingerprint and second.fingerprint):
        return False
    (digest, _, sketch), (other_digest, _, other_sketch) = (e.fingerprint.partition(" ") for e in (first, second))
    return digest != other_digest or abs(int(sketch or 0) - int(other_sketch or 0)) > _SKETCH_SLACK


def is_looser(before: Entry, after: Entry) -> bool:
    """Whether the tolerance grew. Entries without a fingerprint are too old to state theirs, unless derived."""
    pairs = zip(before.tolerance or USUAL_TOLERANCE, after.tolerance or USUAL_TOLERANCE)
    is_stated = all(entry.fingerprint or (entry.suite == DERIVED and entry.tolerance) for entry in (before, after))
    return is_stated and any(new > old for old, new in pairs)


def holds_ulp(entry: Entry) -> bool:
    """Derived cases may go without a figure: their tolerances are tight."""
    return entry.max_ulp is not None or entry.suite != DERIVED


def contradiction(expected: Entry | None, result: Result) -> str:
    """How the result disagrees with the entry, or "" if it agrees."""
    got = result.entry
    if result.flake:
        return f"flaky: {result.flake}"
    if expected is None:
        return f"no entry: the result is {got.outcome}"
    if not expected.is_marked and (change := case_change(expected, got)):
        return change
    if expected.widened != got.widened:
        return "it did not run with the widened tolerance of its entry"
    return disagreement(expected, result)


def case_change(expected: Entry, got: Entry) -> str:
    """How the case that ran differs from the one that was recorded, or "" if it does not."""
    if is_looser(expected, got):
        return f"the tolerance grew from {tolerance_text(expected)} to {tolerance_text(got)}"
    # An official case is generated on this machine, and may depend on its libraries.
    if got.suite not in OFFICIAL_SUITES and case_differs(expected, got):
        return f"the case changed since it was recorded as {expected.outcome}; the result is {got.outcome}"
    return ""


def tolerance_text(entry: Entry) -> str:
    return "rtol {:g}, atol {:g}".format(*(entry.tolerance or USUAL_TOLERANCE))


def disagreement(expected: Entry, result: Result) -> str:
    """How the verdicts differ from the recorded ones, node by node, or "" if they do not."""
    problems = {
        name: _disagreement(recorded, replace(result, entry=got))
        for name, (recorded, got) in paired(expected, result.entry).items()
    }
    return "; ".join(f"node {name}: {problem}" if name else problem for name, problem in problems.items() if problem)


def _disagreement(expected: Entry, result: Result) -> str:
    got = result.entry
    if expected.is_marked:
        is_allowed = expected.status == "do_not_run" or got.status in expected.allows
        return "" if is_allowed else f"its flaky mark allows {' or '.join(expected.allows)}, but not {got.outcome}"
    if expected.status == "pass" and got.status == "pass":
        if not holds_ulp(expected) or not _ulp_grew(expected, result):
            return ""
        return f"ULP grew from {expected.ulp} to {got.ulp}, past the limit of {ulp_limit(expected.ulp)}"
    if expected.outcome == got.outcome:
        return ""
    if got.status == "pass":
        return f"unexpected pass: recorded as {expected.outcome}"
    kind = "regression" if got.severity > expected.severity else "changed failure stage"
    return f"{kind}: recorded as {expected.outcome}, now {got.outcome}"


def settle(recorded: Entry | None, result: Result) -> Entry:
    """The entry to store. Figures that only wobbled stay as recorded, so that the file does not change."""
    got = result.entry
    if recorded is None:
        return got
    if result.flake:
        return recorded
    # A result without a fingerprint says less about the case, and erases nothing.
    facts = {key: getattr(got, key) for key in _FACTS}
    facts |= {key: getattr(got if got.fingerprint else recorded, key) for key in _NEWER_FACTS}
    if recorded.fingerprint and not case_differs(recorded, got):
        facts["fingerprint"] = recorded.fingerprint
    facts |= {"widened": recorded.widened, "widened_reason": recorded.widened_reason}
    if recorded.is_marked or not (recorded.nodes or got.nodes):
        return _settle(recorded, result, facts)
    # A node that has left the case takes its entry with it.
    names = got.nodes or ({} if case_differs(recorded, got) else recorded.nodes)
    nodes = {name: _settle_node(recorded, got, name) for name in names if got.nodes or name != TOGETHER}
    if (mark := recorded.nodes.get(TOGETHER)) and mark.is_marked and nodes:
        nodes[TOGETHER] = mark
    case = replace(got, accepted=recorded.accepted if got.severity >= recorded.severity else "", **facts)
    return case.with_nodes(nodes) if nodes else case


def _settle_node(recorded: Entry, got: Entry, name: str) -> Entry:
    before, after = recorded.node(name), got.node(name)
    if before.is_marked:
        return before
    keeps_reason = after.status != "pass" and after.severity >= before.severity
    return replace(after, accepted=before.accepted if keeps_reason else "")


def _settle(recorded: Entry, result: Result, facts: dict[str, Any]) -> Entry:
    got = result.entry
    if recorded.is_marked:
        return replace(recorded, **facts)
    renewed = replace(got, **facts)
    if _disagreement(recorded, result) or ulp_fell(recorded, result):
        better = got.severity < recorded.severity or ulp_fell(recorded, result)
        return renewed if better else replace(renewed, accepted=recorded.accepted)
    # The epsilon of a narrow float is too large to pass for a wobble, so an error below it ends a claim to be exact.
    is_narrow = any(name.startswith(_NARROW_FLOATS) for name in got.types)
    if recorded.max_ulp is None or (is_narrow and recorded.is_exact and not got.is_exact):
        return replace(renewed, accepted=recorded.accepted)
    return replace(recorded, reason=got.reason, **facts)


def _same_arithmetic(recorded: Entry, got: Entry) -> bool:
    """Whether the errors are the very ones recorded, in which case noise explains no change in ULP."""
    return recorded.sum_abs_error is not None and recorded.sum_abs_error == got.sum_abs_error


def _ulp_grew(recorded: Entry, result: Result) -> bool:
    measured = result.entry.ulp if _same_arithmetic(recorded, result.entry) else result.max_ulp_above_noise
    return measured > ulp_limit(recorded.ulp)


def ulp_fell(recorded: Entry, result: Result) -> bool:
    got = result.entry
    if not (recorded.status == got.status == "pass" and recorded.ulp > ulp_limit(got.ulp)):
        return False
    if recorded.sum_abs_error is None or _same_arithmetic(recorded, got):
        return True
    return (recorded.max_abs_error or 0) > 2 * (got.max_abs_error or 0) + result.noise
