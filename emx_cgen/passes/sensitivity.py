"""Which products feed a step function, such as Floor or a comparison, where an exact result must stay exact."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from emx_cgen.ir.attention import Attention
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import Array, Kind, dtype_from_numpy
from emx_cgen.ir.expr import Expr, const, walk
from emx_cgen.ir.graph import Copy, Graph, Nest, Node, walk_nodes
from emx_cgen.ir.numerics import Sensitivity
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import replace, rewrite
from emx_cgen.ir.tensor import Access, Tensor

SMOOTH, QUANTIZED, STEP = Sensitivity.SMOOTH, Sensitivity.QUANTIZED, Sensitivity.STEP
_STAIRS = (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT, Op.ROUND, Op.REM, Op.COPYSIGN)
_ROUNDING_ADDEND = 2**22  # adding a float32 this large rounds to halves or to whole numbers
_EXACT_BITS = 12  # weights on a grid this coarse leave half of a float32's digits to the inputs


class Sensitivities:
    """Follows each step back through everything but integers and products with weights that round anyway."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = list(walk_nodes(graph.nodes))

    def of(self, node: Contraction) -> Sensitivity:
        return self._found[0][node]

    def of_tensor(self, tensor: Tensor) -> Sensitivity:
        return self._found[1][tensor]

    def of_parts(self, node: Node) -> dict[Expr, Sensitivity]:
        tensors = self._found[1]
        return _parts(node.expressions(), max((tensors[tensor] for tensor in node.writes()), default=SMOOTH))

    @cached_property
    def _found(self) -> tuple[dict[Node, Sensitivity], dict[Tensor, Sensitivity]]:
        sums: dict[Node, Sensitivity] = {}
        tensors: defaultdict[Tensor, Sensitivity] = defaultdict(lambda: SMOOTH)
        writers: defaultdict[Tensor, list[Node]] = defaultdict(list)
        for node in self._nodes:
            for tensor in node.writes():
                writers[tensor].append(node)
        pending = dict.fromkeys(self._nodes)  # the last one first; only loops make a node come up again
        while pending:
            node, _ = pending.popitem()
            own = max((tensors[tensor] for tensor in node.writes()), default=SMOOTH)
            parts = _parts(node.expressions(), own)
            if isinstance(node, Nest):  # its variables carry values from one statement to another
                parts = dict.fromkeys(parts, max(parts.values(), default=SMOOTH))
            operands = [(part.tensor, level) for part, level in parts.items() if isinstance(part, Access)]
            if isinstance(node, Copy):
                operands.append((node.source, own))
            if isinstance(node, Attention):
                operands += [(node.q, own), (node.k, own), (node.v, own)]
            if isinstance(node, Contraction):
                sums[node] = max((level for part, level in parts.items() if node.total in part.variables), default=own)
                if sums[node] and _may_be_exact(node):
                    operands += [(node.x, sums[node]), (node.w, sums[node])]
            for tensor, level in operands:
                if tensor.dtype.is_float and level > tensors[tensor]:
                    tensors[tensor] = level
                    pending.update(dict.fromkeys(writers[tensor]))
        return sums, tensors


def _parts(roots: Iterable[Expr], own: Sensitivity) -> dict[Expr, Sensitivity]:
    """The sensitivity of each float subexpression, given that of the roots."""
    levels = dict.fromkeys(roots, own)
    for expr in reversed(list(walk(*levels))):
        if expr not in levels:
            continue
        inherited = levels[expr] if expr.dtype.is_float else SMOOTH
        level = max(inherited, _step_in(expr))
        for arg in expr.args[1:] if _is_continuous_choice(expr) else expr.args:
            levels[arg] = max(levels.get(arg, SMOOTH), level)
    return {expr: level for expr, level in levels.items() if expr.dtype.is_float or expr.op is Op.ADDRESS}


def _step_in(expr: Expr) -> Sensitivity:
    """What this one operation makes of noise in its operands."""
    if not any(arg.dtype.is_float for arg in expr.args) or expr.op is Op.ISNAN:
        return SMOOTH
    if expr.op is Op.ROUND_CLAMP or (expr.dtype.is_float and expr.dtype.bits <= 8):
        return QUANTIZED
    sizes = [abs(arg.value) for arg in expr.args if arg.is_const]
    if expr.dtype.kind is Kind.BOOL and math.inf in sizes:
        return SMOOTH
    rounds = expr.op in (Op.ADD, Op.SUB) and any(size >= _ROUNDING_ADDEND for size in sizes)
    return STEP if rounds or expr.op in _STAIRS or not expr.dtype.is_float else SMOOTH


def _is_continuous_choice(expr: Expr) -> bool:
    """Whether it chooses by the sign of a value between two sides that meet at 0, as LeakyRelu does."""
    if expr.op is not Op.SELECT or not expr.dtype.is_float or expr.args[0].op not in (Op.LESS, Op.LESS_EQUAL):
        return False
    a, b = expr.args[0].args
    value, bound = (a, b) if b.is_const else (b, a)
    if bound != 0 or value not in expr.args[1:]:
        return False

    def product_with_zero(part: Expr) -> Expr | None:
        return const(0, part.dtype) if part.op is Op.MUL and 0 in part.args else None

    return all(rewrite(replace(side, {value: bound}), product_with_zero) == 0 for side in expr.args[1:])


def _may_be_exact(node: Contraction) -> bool:
    """Whether exact inputs can give an exact sum. With trained weights they do not."""
    if not node.accumulator.is_float:
        return False
    if not node.w.is_constant or node.w.size == 0:
        return True

    def slices() -> Iterator[Array]:
        return (part.astype(dtype_from_numpy(part.dtype).wide.numpy, copy=False) for part in node.weight_values())

    def is_on_grid(values: Array, largest: float) -> bool:
        steps = np.ldexp(values, _EXACT_BITS - math.frexp(largest)[1])
        return np.array_equal(steps, np.rint(steps))

    largest = 0.0
    for values in slices():  # the grid only gets coarser, so trained weights fail in their first slices
        if not is_on_grid(values, largest := max(largest, float(np.abs(values).max()))):
            return False
    return all(is_on_grid(values, largest) for values in slices())
