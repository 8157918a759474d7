"""Cutting a failing example down for as long as it fails in the same way."""

import hashlib
import math
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import onnx

from emx_cgen.comparing.ulp import is_float
from emx_cgen.harness.findings import graph_cuts, tensor_cuts
from emx_cgen.harness.findings.examples import Example, Results, tensors_in
from emx_cgen.harness.findings.graph_cuts import Slicer, pruned, undeclared, with_outputs
from emx_cgen.harness.findings.judging import Finding, Witnesses, failures_of
from emx_cgen.harness.running.isolation import ChildExecutor
from emx_cgen.protos import all_nodes

_SMALL = 20_000  # elements; on more, onnx.reference may take minutes
_Cut = Callable[[Example], Iterator[Example]]


class _OutOfTimeError(Exception):
    pass


def node_count(example: Example) -> int:
    model = example.model
    return sum(1 for _ in all_nodes([*model.graph.node, *(node for f in model.functions for node in f.node)]))


def _size(example: Example) -> tuple[int, ...]:
    """Each step must lower this, so a reduction ends."""
    graph, tensors = example.model.graph, tensor_cuts.tensors_of(example).values()
    nodes = list(all_nodes(graph.node))
    return (
        len(example.model.functions) + sum(node.op_type in ("If", "Loop") for node in nodes),
        len(nodes),
        sum(node.op_type != "Identity" for node in nodes),
        len(example.feeds),
        len(graph.output),
        sum(len(node.attribute) + sum(map(bool, node.input)) + len(node.output) for node in nodes),
        example.dynamic_axes + len(example.feeds[0]),
        example.elements,
        sum(tensor.ndim for tensor in tensors),
        sum(map(tensor_cuts.intricacy, tensors)) if example.elements <= _SMALL else 0,
    )


def _oddities(example: Example, want: Results) -> set[str]:
    """What a cut must not bring in, as a backend may fail on it for another reason."""
    tensors = tensors_in(want)
    floats = [tensor.astype(np.float64) for tensor in tensors if is_float(tensor.dtype)]
    found = {"no input": not example.feeds[0], "empty": not all(tensor.size for tensor in tensors)}
    found |= {"not finite": not all(np.isfinite(tensor).all() for tensor in floats), "invalid": not is_valid(example)}
    return {name for name, is_there in found.items() if is_there}


def is_valid(example: Example) -> bool:
    try:
        onnx.checker.check_model(example.model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError):
        return False
    return True


class Reduction:
    """`best` is a whole finding at every moment, so an interrupt loses nothing."""

    def __init__(
        self,
        finding: Finding,
        backend: ChildExecutor,
        witnesses: Witnesses,
        seconds: float = math.inf,
        on_progress: Callable[[Finding], None] = lambda _: None,
    ) -> None:
        self.best, self.tries = finding, 0
        self._backend, self._witnesses, self._on_progress = backend, witnesses, on_progress
        self._end = time.monotonic() + seconds
        self._signature, self._oddities = finding.failure.signature, _oddities(finding.example, finding.want)
        self._size = _size(finding.example)
        self._tried: set[bytes] = set()

    def cut_nodes(self) -> None:
        """The first part alone, which is enough to tell a known fault from a new one."""
        self._repeat(self._cut_graph)

    def run(self) -> bool:
        """Returns whether it came to an end in time."""
        return self._repeat(self._cut_graph, self._cut_details)

    def _repeat(self, *steps: Callable[[], None]) -> bool:
        try:
            before = None
            while before is not self.best.example:
                before = self.best.example
                for step in steps:
                    step()
        except _OutOfTimeError:
            return False
        return True

    def _cut_graph(self) -> None:
        if self.best.witnesses:
            self._try(Example(self.best.example.model, [self.best.example.feeds[self.best.failure.feed]]).copy())
            self._apply(tensor_cuts.fewer_feeds)
        self._cut_outputs()
        if self.best.witnesses:
            self._apply(graph_cuts.inlined)
            self._slice()
            self._cut_outputs()
            self._apply(graph_cuts.bypassed)

    def _cut_details(self) -> None:
        cuts = [tensor_cuts.more_static, tensor_cuts.shorter, graph_cuts.plainer_nodes, tensor_cuts.lower_ranks]
        for cut in [*cuts, tensor_cuts.plainer_values] if self.best.witnesses else ():
            self._apply(cut)

    def _apply(self, cut: _Cut) -> None:
        while any(map(self._try, cut(self.best.example))):
            pass

    def _cut_outputs(self) -> None:
        def fewer(example: Example) -> Iterator[Example]:
            names = [info.name for info in example.model.graph.output]
            half = len(names) // 2
            choices = [[names[self.best.failure.output]], names[:half], names[half:]]
            choices += [[name for name in names if name != left_out] for left_out in names]
            return (with_outputs(example, chosen) for chosen in choices if 0 < len(chosen) < len(names))

        self._apply(fewer)

    def _slice(self) -> None:
        """Delta debugging: take out half of the nodes, then quarters, down to single ones."""
        example = self.best.example
        names = [name for node in example.model.graph.node for name in node.output if name]
        results = self._witnesses.ask(self.best.witnesses[0], undeclared(with_outputs(example, names)))
        if results is None:
            return
        slicer = Slicer(example, [dict(zip(names, values)) for values in results])
        kept = list(range(len(example.model.graph.node)))
        step = len(kept)
        while step > 1:
            step, start = (min(step, len(kept)) + 1) // 2, 0
            while start < len(kept):
                rest = kept[:start] + kept[start + step :]
                if rest and any(self._try(slicer.only(set(rest), fed)) for fed in (False, True)[: 1 + (step == 1)]):
                    kept = rest
                else:
                    start += step

    def _try(self, candidate: Example) -> bool:
        """Makes the candidate the best, if it is smaller, has a known result, and fails in the same way."""
        if time.monotonic() > self._end:
            raise _OutOfTimeError
        best, candidate = self.best, pruned(candidate)
        candidate = undeclared(candidate) if best.witnesses else candidate
        key = hashlib.sha256(pickle.dumps((candidate.model.SerializeToString(), candidate.inputs))).digest()
        if key in self._tried or not candidate.model.graph.node or (size := _size(candidate)) >= self._size:
            return False
        self._tried.add(key)
        if (want := self._truth(candidate)) is None:
            return False
        candidate = candidate.declared(want) if want else candidate
        if _oddities(candidate, want) - self._oddities:
            return False
        self.tries += 1
        failures = failures_of(self._backend, candidate, want, best.margin)
        if (failure := next((one for one in failures if one.signature == self._signature), None)) is None:
            return False
        # A witness that has once agreed must go on agreeing, or the example could drift to a fault of the other.
        found = Finding(candidate, want, best.margin, failure, best.witnesses[:1])
        found = confirmed(found, self._witnesses, must=len(best.witnesses) > 1)
        if len(found.witnesses) < len(best.witnesses):
            return False
        self.best, self._size = found, size
        self._on_progress(found)
        return True

    def _truth(self, candidate: Example) -> Results | None:
        if self.best.witnesses:
            return self._witnesses.ask(self.best.witnesses[0], candidate)
        names = [info.name for info in self.best.example.model.graph.output]  # only outputs were cut
        return [[want[names.index(info.name)] for info in candidate.model.graph.output] for want in self.best.want]


def confirmed(finding: Finding, witnesses: Witnesses, must: bool = False) -> Finding:
    """Adds each further witness that agrees. On a large example they are asked only if they `must` be."""
    if not finding.witnesses or (finding.example.elements > _SMALL and not must):
        return finding
    others = [name for name in witnesses.names if name not in finding.witnesses]
    agreeing = [name for name in others if witnesses.agrees(name, finding.example, finding.want, finding.margin)]
    return replace(finding, witnesses=(*finding.witnesses, *agreeing))
