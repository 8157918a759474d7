"""Sizes for a model's open dimensions that meet the compiler's own conditions."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from emx_cgen.codegen.program import Program
from emx_cgen.ir.dtypes import Array
from emx_cgen.ir.evaluate import evaluate_extents
from emx_cgen.ir.expr import Expr, Reduce, Var, as_expr, derived_in, walk
from emx_cgen.ir.graph import Check, walk_nodes
from emx_cgen.ir.statements import Status

_LARGEST = 2**16  # the largest size of one dimension
_MOST_ELEMENTS = 2**24  # the most elements of one input

Sizes = dict[Expr, int]


class SizeFinder:
    """The conditions are the checks that the C makes on its dimensions. If it can, it leaves no tensor empty too."""

    def __init__(self, program: Program) -> None:
        signature, steps = program.signature, program.plan.steps
        self.dims: list[Var] = list(signature.dims)
        known = {*self.dims, *(signature.state.getters if signature.state else ())}

        def follows_from_dims(expr: Expr) -> bool:
            derived = derived_in([expr])
            parts = [expr, *(extent.definition for extent in derived)]
            if any(isinstance(inner, Reduce) for inner in walk(*parts)):  # too costly to try for every size
                return False
            return not any(part.reads or not part.variables <= known.union(derived) for part in parts)

        # The bound of a growing state ends a stream, and is no reason for other sizes.
        checks = [
            s for s in steps if isinstance(s, Check) and not (signature.state and s.status is Status.CAPACITY_EXCEEDED)
        ]
        self._checks = {check.value: check.reason for check in checks if follows_from_dims(check.value)}
        # A check inside a branch guides the search, but a call may never reach it.
        inner = {node for step in steps for block in step.blocks() for node in walk_nodes(block)}
        self._binding = {c.value: c.reason for c in checks if c not in inner and c.value in self._checks}
        shapes = [tensor.shape for step in steps for tensor in step.writes()]
        shapes += [parameter.tensor.shape for parameter in signature.parameters]
        extents = dict.fromkeys(extent for shape in shapes for extent in shape if isinstance(extent, Expr))
        self._extents = [extent for extent in extents if follows_from_dims(extent)]
        inputs = [parameter.tensor for parameter in signature.inputs]
        self._elements = [size for tensor in inputs if follows_from_dims(size := as_expr(tensor.size))]
        later = {extent for tensor in inputs for extent in tensor.shape[1:]}
        self._lengths = [dim for dim in self.dims if dim in later]

    def near(self, batch: int, length: int, grown: Mapping[Var, int] | None = None) -> Sizes:
        """Starts at `batch` for first axes and `length` for the others, and makes the smallest changes that help.

        `grown` has the extents of a stream's state. The result may still break a condition; `unmet` tells.
        """
        sizes: Sizes = {dim: int(min(length if dim in self._lengths else batch, dim.hi)) for dim in self.dims}
        sizes.update((grown or {}).items())
        moves = [[dim] for dim in self.dims] + [self._lengths] * (len(self._lengths) > 1)
        while cost := int(self._costs({dim: np.array([size]) for dim, size in sizes.items()})[0]):
            options = []
            for move in moves:
                tried = np.arange(1, min(_LARGEST, *(int(dim.hi) for dim in move)) + 1)
                costs = self._costs({dim: tried if dim in move else np.array([n]) for dim, n in sizes.items()})
                if tried.size and costs.min() < cost:
                    best = tried[np.broadcast_to(costs == costs.min(), tried.shape)]
                    distances = np.abs(np.log(best / max(sizes[move[0]], 1)) - 0.01)  # the larger wins a tie
                    options.append((costs.min(), distances.min() * len(move), int(best[distances.argmin()]), move))
            if not options:
                break
            *_, size, move = min(options, key=lambda option: option[:2])
            sizes.update(dict.fromkeys(move, size))
        return sizes

    def _costs(self, sizes: Mapping[Expr, Array]) -> Array:
        """A broken check costs more than all empty tensors together."""
        values = iter(evaluate_extents([*self._checks, *self._elements, *self._extents], sizes))
        broken = sum((~next(values) for _ in self._checks), np.zeros(1, np.int64))
        broken = sum((next(values) > _MOST_ELEMENTS for _ in self._elements if self.dims), broken)
        costs: Array = sum((next(values) <= 0 for _ in self._extents), broken * (len(self._extents) + 1))
        return costs

    def unmet(self, sizes: Sizes) -> str:
        """The first check that these sizes break, or "" if they break none."""
        holds = evaluate_extents(list(self._binding), {dim: np.array(size) for dim, size in sizes.items()})
        return next((reason for reason, held in zip(self._binding.values(), holds) if not held), "")
