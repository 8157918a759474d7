"""Letting go of large weights as soon as they are packed, so that a model is never in memory in both forms."""

from __future__ import annotations

import gc

from emx_cgen.ir import Tensor, as_expr, constant
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.deferring import values_of
from emx_cgen.ir.graph import Map, Node
from emx_cgen.ir.tensor import Storage
from emx_cgen.passes.folding import source_name

_LARGE = 2**16  # elements
_COLLECTED = 2**24  # bytes


def take_large_weights(node: Contraction) -> list[Tensor]:
    """The tensors of its weights that are the node's alone, and so can be emptied. Others may share their values."""
    w = node.w
    if not w.is_constant or as_expr(w.size).hi < _LARGE:
        return []
    if node.coding:
        return [w, node.coding.scales, node.coding.zeros]
    if w.definition:
        return []
    node.w = constant(w.data, w.dtype, w.name)
    return [node.w]


def release(own: list[Tensor], built: list[Node]) -> list[Node]:
    """Folds the maps that pack, and empties what nothing reads any more. Returns the other nodes."""
    if not own:
        return built
    folded = {node.out: node for node in built if isinstance(node, Map) and node.out.is_constant}
    kept = [node for node in built if node not in folded.values()]
    read = {tensor: None for node in kept for tensor in node.reads()}
    for tensor in filter(folded.__contains__, read):
        tensor.name, tensor.data = source_name(tensor), values_of(tensor)
        tensor.storage, tensor.definition = Storage.WEIGHT, None
    for tensor in own:
        if tensor not in read:
            tensor.data, tensor.definition, tensor.storage = None, None, Storage.SCRATCH
    return kept


class Collector:
    """Rewriting leaves cycles that reach the original weights. Python counts their objects, and not their bytes."""

    def __init__(self) -> None:
        self._bytes = 0.0

    def note_packed(self, node: Contraction) -> None:
        self._bytes += as_expr(node.w.size).hi * (node.coding.bits if node.coding else node.w.dtype.bits) / 8
        if self._bytes >= _COLLECTED:
            self._bytes = 0
            gc.collect()
