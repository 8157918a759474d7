"""How a backend fails on an example, and what independent witnesses say that it should give."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from emx_cgen.comparing.compare import compare
from emx_cgen.errors import HarnessError
from emx_cgen.harness.children import Child, ChildDiedError, Notify
from emx_cgen.harness.derived.witnesses import REFERENCE, RUNTIME, answer
from emx_cgen.harness.findings.examples import Example, Margin, Results
from emx_cgen.harness.publishing.messages import generalised
from emx_cgen.harness.running.isolation import ChildExecutor

VALUES, SHAPE, TYPE = WRONG = ("wrong values", "wrong shape", "wrong type")
ERROR, CRASH, HANG, REFUSAL = "error", "crash", "hang", "refusal"
_PATIENCE = 120  # seconds for a witness


@dataclass(frozen=True)
class Failure:
    kind: str
    description: str
    feed: int = 0
    output: int = 0
    got: Any = None  # the wrong output

    @property
    def signature(self) -> tuple[str, str]:
        """What must stay the same while the example shrinks."""
        return self.kind, "" if self.kind in WRONG else generalised(self.description)


def differences(example: Example, got: Results, want: Results, margin: Margin) -> list[Failure]:
    failures = []
    for feed, (outputs, wanted) in enumerate(zip(got, want)):
        if len(outputs) != len(wanted):
            failures.append(Failure(SHAPE, f"got {len(outputs)} outputs, want {len(wanted)}", feed))
            continue
        for index, (info, value, true) in enumerate(zip(example.model.graph.output, outputs, wanted)):
            found = compare(value, true, margin.tolerance_for(true), f"output {info.name!r}")
            if not found.passed:
                failures.append(Failure(_kind_of(value, true), found.description, feed, index, value))
    return failures


def _kind_of(got: Any, want: Any) -> str:
    if not isinstance(want, np.ndarray):
        return VALUES
    if not isinstance(got, np.ndarray | np.generic) or (got.dtype != want.dtype and want.dtype != object):
        return TYPE
    return VALUES if got.shape == want.shape else SHAPE


def failures_of(backend: ChildExecutor, example: Example, want: Results, margin: Margin) -> list[Failure]:
    """Runs the backend. With no results to compare with, only a failure to give any is found."""
    got, attempt = backend.compute(example.model, example.inputs)
    failures = differences(example, got, want, margin)
    if attempt is None:
        return failures
    if attempt.result is None:
        raise LackingError(f"the backend cannot run here: {attempt.detail}", "install what it names")
    entry = attempt.result.entry
    kind = CRASH if attempt.crashed else HANG if attempt.hung else REFUSAL if entry.status == "unsupported" else ERROR
    return [*failures, Failure(kind, entry.reason, min(len(got), len(example.feeds) - 1))]


class LackingError(HarnessError):
    """The gap is this machine's, such as an emulator that is not installed."""


class Witnesses:
    """onnxruntime without its optimisations, and onnx.reference. They run in a child process, as either may crash."""

    def __init__(self, backend: str = "", names: Sequence[str] = ()) -> None:
        usual = [name for name in (RUNTIME, REFERENCE) if name != backend or name == RUNTIME]
        self.names = tuple(dict.fromkeys(names)) or tuple(filter(importlib.util.find_spec, usual))
        if not self.names or not all(map(importlib.util.find_spec, self.names)):
            raise HarnessError("a witness is not installed", "pip install onnxruntime")
        self._child = Child(_Answering, is_quiet=True)

    def ask(self, name: str, example: Example) -> Results | None:
        """Returns None unless the witness has results for every feed."""
        try:
            results: Results | None = self._child.call("ask", name, example.model, example.inputs, seconds=_PATIENCE)
        except ChildDiedError:
            return None
        return results

    def agrees(self, name: str, example: Example, want: Results, margin: Margin) -> bool:
        said = self.ask(name, example)
        return said is not None and not differences(example, said, want, margin)

    def close(self) -> None:
        self._child.close()


class _Answering:
    def __init__(self, _: Notify) -> None:
        pass

    def ask(self, name: str, model: onnx.ModelProto, inputs: Results) -> Results | None:
        results = [outputs for feed in inputs if (outputs := answer(name, model, feed)) is not None]
        return results if len(results) == len(inputs) else None


@dataclass(frozen=True)
class Finding:
    """An example on which a backend fails."""

    example: Example
    want: Results  # empty if nothing can tell
    margin: Margin
    failure: Failure
    witnesses: tuple[str, ...]  # those that give `want`; without any, it is the case's own
