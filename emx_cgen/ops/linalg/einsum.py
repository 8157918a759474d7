"""Einsum, as a chain of matrix products from left to right."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import Expr, Extent, Tensor, compute, product, require, require_equal, sum_over
from emx_cgen.ops.broadcasting import broadcast_at, broadcast_shapes, converted
from emx_cgen.ops.linalg.matrices import matrix_product
from emx_cgen.ops.movement import reshaped
from emx_cgen.ops.registry import op

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@dataclass(frozen=True)
class _Operand:
    tensor: Tensor
    labels: Sequence[str]

    def at(self, index: Mapping[str, Expr], extents: Mapping[str, Extent]) -> Expr:
        shape = tuple(extents[label] for label in self.labels)
        return broadcast_at(self.tensor, [index[label] for label in self.labels], shape)

    def arranged(self, groups: Sequence[Sequence[str]], extents: Mapping[str, Extent]) -> Tensor:
        """Returns the operand with one axis for each group of labels, summed over the labels that are in none."""
        kept = [label for group in groups for label in group]
        summed = [label for label in dict.fromkeys(self.labels) if label not in kept]

        def element(*i: Expr) -> Expr:
            def term(*k: Expr) -> Expr:
                return self.at(dict(zip(kept + summed, i + k)), extents)

            return sum_over([extents[label] for label in summed], term, self.tensor.dtype) if summed else term()

        ordered = compute([extents[label] for label in kept], element)
        return reshaped(ordered, [product(extents[label] for label in group) for group in groups])


def _labels(term: str, broadcast: Sequence[str], rank: int | None = None) -> list[str]:
    """The ellipsis stands for the last of `broadcast`, as many as the rank leaves room for."""
    if not (match := _TERM.fullmatch(term)):
        raise InvalidModelError(f"{term!r} is not a term of an equation")
    head, ellipsis, tail = match.groups()
    hidden = 0 if not ellipsis else len(broadcast) if rank is None else max(rank - len(head + tail), 0)
    labels = [*head, *broadcast[len(broadcast) - hidden :], *tail]
    require(rank in (None, len(labels)), f"the term {term!r} does not fit an operand of rank {rank}")
    return labels


def _contracted(a: _Operand, b: _Operand, needed: Collection[str], extents: Mapping[str, Extent]) -> _Operand:
    shared = [label for label in dict.fromkeys(a.labels) if label in b.labels]
    batch, inner = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    rows, columns = ([s for s in dict.fromkeys(side.labels) if s in needed and s not in shared] for side in (a, b))
    left, right = a.arranged([batch, rows, inner], extents), b.arranged([batch, inner, columns], extents)
    if inner:
        result = matrix_product(left, right)
    else:
        result = compute((*left.shape[:2], right.shape[2]), lambda n, i, j: left[n, i, 0] * right[n, 0, j])
    labels = batch + rows + columns
    return _Operand(reshaped(result, [extents[label] for label in labels]), labels)


@op("Einsum")
def einsum(*tensors: Tensor, equation: str) -> Tensor:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    require(len(terms) == len(tensors), f"the equation has {len(terms)} terms for {len(tensors)} inputs")
    hidden = max((x.rank - len(term) + 3 for term, x in zip(terms, tensors) if "..." in term), default=0)
    broadcast = [str(axis) for axis in range(hidden)]
    operands = [_Operand(converted(x, x.dtype.wide), _labels(t, broadcast, x.rank)) for t, x in zip(terms, tensors)]
    extents: dict[str, Extent] = {}
    for operand in operands:
        for label, extent in zip(operand.labels, operand.tensor.shape):
            require_equal(extent, operand.tensor.shape[operand.labels.index(label)], f"the extents labelled {label}")
            (extents[label],) = broadcast_shapes((extents.get(label, 1),), (extent,))
    once = sorted(label for label in extents if label.isalpha() and inputs.count(label) == 1)
    wanted = _labels(output, broadcast) if arrow else broadcast + once
    require(len(set(wanted) & set(extents)) == len(wanted), "the output repeats a label, or has one that no input has")
    result, *rest = operands
    for position, operand in enumerate(rest):
        needed = {*wanted, *(label for later in rest[position + 1 :] for label in later.labels)}
        result = _contracted(result, operand, needed, extents)
    return converted(result.arranged([[label] for label in wanted], extents), tensors[0].dtype)
