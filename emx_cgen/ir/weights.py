"""The owner of a graph's constants, which frees a large one as soon as nothing reads it.

Kernels pack their weights one layer after another, so a model is never in memory in both forms.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from emx_cgen.ir.deferring import values_of
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Graph, walk_nodes
from emx_cgen.ir.rewrite import tensors_in
from emx_cgen.ir.tensor import Storage, Tensor

LARGE = 2**16  # elements


def _sources(tensor: Tensor) -> list[Tensor]:
    return tensors_in(tensor.definition.body) if tensor.definition else []


def largest_source(tensor: Tensor) -> Tensor:
    """The largest named constant that a folded one comes from."""
    while not tensor.name and (sources := _sources(tensor)):
        tensor = max(sources, key=lambda source: typical(source.size))
    return tensor


def store(tensor: Tensor) -> None:
    """Makes a constant a weight, which holds its values and nothing of where they came from."""
    tensor.name, tensor.data = largest_source(tensor).name, values_of(tensor)
    tensor.storage, tensor.definition = Storage.WEIGHT, None


class WeightOwner:
    """Counts the readers of each constant: nodes, and the formulas of other constants that have readers."""

    def __init__(self, graph: Graph) -> None:
        self._readers: Counter[Tensor] = Counter()
        self.add_reads(tensor for node in walk_nodes(graph.nodes) for tensor in node.reads())

    def add_reads(self, tensors: Iterable[Tensor]) -> None:
        pending = list(tensors)
        while pending:
            if (tensor := pending.pop()).is_constant:
                pending += [] if self._readers[tensor] else _sources(tensor)
                self._readers[tensor] += 1

    def drop_reads(self, tensors: Iterable[Tensor]) -> None:
        pending = list(tensors)
        while pending:
            if self._readers[tensor := pending.pop()]:
                self._readers[tensor] -= 1
                pending += [] if self._readers[tensor] else _sources(tensor)
                if not self._readers[tensor] and typical(tensor.size) >= LARGE:
                    tensor.data, tensor.definition, tensor.storage = None, None, Storage.SCRATCH

    def store(self, tensor: Tensor) -> None:
        sources = _sources(tensor)
        store(tensor)
        self.drop_reads(sources)
