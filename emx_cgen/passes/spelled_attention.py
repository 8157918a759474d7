"""Finds attention as exporters spell it: MatMul, any scaling and masking, Softmax, and MatMul.

It runs while each operator is still a node of its own. The maps between the first product and the Softmax become the
score as they are written, so no mask or scale is interpreted, and none changes its meaning.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from emx_cgen.ir.attention import Attention, SoftmaxRule
from emx_cgen.ir.build import add_node, axes_for, building, compute
from emx_cgen.ir.contraction import MatMul
from emx_cgen.ir.dtypes import FLOAT16, FLOAT32, DType
from emx_cgen.ir.expr import Expr, Extent, Index, loop_index, variable
from emx_cgen.ir.graph import Graph, Map, Node, walk_nodes
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import at_index, loads_in, replace
from emx_cgen.ir.tensor import Load, Tensor

_TYPES = FLOAT32, FLOAT16
_LONGEST_CHAIN = 16  # the most maps between the first product and the Softmax
_LARGEST_GROUP = 256  # the most heads that share their keys

Judge = Callable[[Attention, Tensor, Tensor], bool]  # judges a node, given the results of the two products


def recognise_attention(graph: Graph, numerics: Numerics, is_wanted: Judge) -> None:
    """Replaces each pattern that `is_wanted`, and whose scores and probabilities nothing else reads."""
    nodes = list(walk_nodes(graph.nodes))
    if not any(isinstance(node, Map) and node.out.definition and node.out.definition.softmax_of for node in nodes):
        return
    readers: defaultdict[Tensor, set[Node | None]] = defaultdict(set)
    for node in nodes:
        for tensor in node.reads():
            readers[tensor].add(node)
    for kept in graph.state.tensors if graph.state else ():
        readers[kept.new].add(None)  # the next call
    for block in (graph.nodes, *(inner for node in nodes for inner in node.blocks())):
        finder, changes = _Finder(block, readers, numerics, is_wanted), {}
        for node in block:
            if isinstance(node, MatMul):
                changes.update(finder.changes_at(node))
        block[:] = [new for node in block for new in changes.get(node, [node])]


@dataclass(frozen=True)
class _Scores:
    """`value` is a score, in which `dot` is an element of the result of `product`."""

    value: Expr
    dot: Load
    product: MatMul
    maps: tuple[Map, ...]


class _Finder:
    """Works within one block."""

    def __init__(
        self, block: list[Node], readers: dict[Tensor, set[Node | None]], numerics: Numerics, is_wanted: Judge
    ) -> None:
        self._writers = {node.out: node for node in block if isinstance(node, Map | MatMul) and not node.out.is_pinned}
        self._readers, self._numerics, self._is_wanted = readers, numerics, is_wanted

    def changes_at(self, last: MatMul) -> dict[Node, list[Node]]:
        """What takes the place of each node of the pattern that ends in this product. Empty if there is none."""
        if last.x.rank > 4 or last.x.dtype not in _TYPES or last.w.is_constant:
            return {}
        with building(self._numerics):
            axes = axes_for(_with_heads(last.x.shape))
        tail: list[Map] = []
        weight, zeroes_nan = self._without_nan_guard(last.x[_for_rank(axes, last.x.rank)], tail)
        if not isinstance(weight, Load) or not (formula := weight.tensor.definition) or not formula.softmax_of:
            return {}
        softmax = self._writers.get(weight.tensor)
        if not isinstance(softmax, Map) or not _is_whole_row(weight, axes[3], last.x.shape[-1]):
            return {}
        rule = SoftmaxRule(weight.dtype, zeroes_nan, formula.rounds_each_step, zeroes_nan)
        for scores in self._scores(formula.softmax_of[weight.args], softmax, _LONGEST_CHAIN):
            inner: list[Map | MatMul] = [scores.product, *scores.maps, softmax, *tail]
            is_private = all(self._readers[node.out] <= {*inner, last} for node in inner)
            if is_private and (nodes := self._replacement(last, axes, scores, rule, inner)):
                self._writers.pop(last.out, None)  # it is no product any more
                return {**{node: [] for node in inner}, last: nodes}
        return {}

    def _moved(self, value: Expr, passed: list[Map]) -> Expr:
        """The same value, from behind the maps that only move it. Those join `passed`."""
        while isinstance(value, Load) and isinstance(node := self._writers.get(value.tensor), Map):
            if not isinstance(node.body, Load) or any(i.reads for i in node.body.args):
                break
            passed.append(node)
            value = node.at(value.args)
        return value

    def _formula(self, value: Expr) -> tuple[Expr, list[Map]]:
        """What computes a value, and the maps on the way."""
        passed: list[Map] = []
        value = self._moved(value, passed)
        if isinstance(value, Load) and isinstance(node := self._writers.get(value.tensor), Map):
            return node.at(value.args), [*passed, node]
        return value, passed

    def _without_nan_guard(self, weight: Expr, passed: list[Map]) -> tuple[Expr, bool]:
        """PyTorch writes Where(IsNaN(p), 0, p) after the Softmax, for the rows that are wholly masked."""
        choice, maps = self._formula(weight)
        if choice.op is Op.SELECT and self._formula(choice.args[1])[0] == 0:
            test, more = self._formula(choice.args[0])
            plain = self._moved(choice.args[2], more)
            if test.op is Op.ISNAN and plain is self._moved(_before_cast(test.args[0], plain.dtype), more):
                passed += [*maps, *more]
                return plain, True
        return self._moved(weight, passed), False

    def _scores(self, load: Expr, reader: Node, depth: int) -> Iterator[_Scores]:
        """Yields each way to see a load as a function of one element of a product.

        A bias may come from a product too.
        """
        if not isinstance(load, Load) or load.dtype not in _TYPES or any(i.reads for i in load.args):
            return
        node = self._writers.get(load.tensor)
        if node is None or self._readers[load.tensor] != {reader}:
            return
        if isinstance(node, MatMul):
            yield _Scores(load, load, node, ())
        elif depth and not node.body.contains(Op.REDUCE, Op.GUARD, Op.HELPER):
            operands = loads_in(body := node.at(load.args))
            for operand in operands:
                if sum(other.tensor is operand.tensor for other in operands) == 1:
                    for inner in self._scores(operand, node, depth - 1):
                        value = replace(body, {operand: inner.value})
                        yield _Scores(value, inner.dot, inner.product, (*inner.maps, node))

    def _unscaled(self, key: Expr, passed: list[Map]) -> tuple[Expr, float]:
        """A key and its constant factor. The kernel applies that as it reads, so the keys need no copy."""
        value, maps = self._formula(key)
        wide = _before_cast(value, FLOAT32)
        if wide.op is Op.MUL:
            for factor, other in (wide.args, wide.args[::-1]):
                load = _before_cast(other, key.dtype)
                if factor.is_const and factor.dtype is FLOAT32 and isinstance(load, Load) and load.dtype is key.dtype:
                    passed += maps
                    return self._moved(load, passed), factor.value
        return self._moved(key, passed), 1.0

    def _replacement(
        self, last: MatMul, axes: Index, scores: _Scores, rule: SoftmaxRule, inner: Sequence[Map | MatMul]
    ) -> list[Node]:
        first, (*outer, row, column) = scores.product, scores.dot.args
        if first.accumulator is not FLOAT32 or last.accumulator is not FLOAT32:
            return []
        if not (_are_free_of([*outer, row], axes[3]) and _are_free_of([*outer, column], axes[2])):
            return []
        batch, heads, queries, keys = _with_heads(last.x.shape)
        depth, width = first.x.shape[-1], last.w.shape[-1]
        d, feature = loop_index("d", depth), loop_index("feature", width)
        key_maps: list[Map] = []
        value_maps: list[Map] = []
        key, scale = self._unscaled(first.w[(*outer[: first.w.rank - 2], d, column)], key_maps)
        value = self._moved(last.w[(*_for_rank(axes, last.w.rank)[:-2], axes[3], feature)], value_maps)
        group = _sharing(axes[1], heads, (key, value))

        def operand(element: Expr, own: Index, shape: Sequence[Extent], step: int = 1) -> Tensor:
            return compute(shape, lambda *i: at_index(element, (*axes[:2], *own), (i[0], i[1] * step, *i[2:])))

        with building(self._numerics) as nodes:
            q = operand(first.x[(*outer, row, d)], (axes[2], d), (batch, heads, queries, depth))
            k = operand(key, (axes[3], d), (batch, heads // group, keys, depth), group)
            v = operand(value, (axes[3], feature), (batch, heads // group, keys, width), group)
            out, dot = Tensor(FLOAT32, (batch, heads, queries, width)), variable("dot", FLOAT32)
            node = Attention(out, q, k, v, axes, dot, replace(scores.value, {scores.dot: dot}), rule, key_scale=scale)
            add_node(node)
            index = axes_for(last.out.shape)
            add_node(Map(last.out, index, out[_with_heads(index, 0)]))
        gone = {old.out for old in inner}
        if any(gone.intersection(new.reads()) for new in nodes) or not self._is_wanted(node, first.out, last.out):
            return []
        for old in (*inner, last, *key_maps, *value_maps):
            node.absorb(old)
            for new in nodes:
                new.rely_on(old.after)
        for new in nodes:
            for tensor in new.reads():
                self._readers[tensor].add(new)
        return nodes


def _with_heads(items: Sequence[Extent], filler: Extent = 1) -> tuple[Extent, ...]:
    """A shape or an index of rank 4. In one of rank 3, the first axis counts as the heads."""
    return (*[filler] * (4 - len(items)), *items)


def _before_cast(value: Expr, dtype: DType) -> Expr:
    """Arithmetic on float16 is done in float32, between two casts."""
    return value.args[0] if value.op is Op.CAST and value.args[0].dtype is dtype else value


def _for_rank(axes: Index, rank: int) -> Index:
    return axes[4 - rank :]


def _are_free_of(index: Sequence[Expr], axis: Expr) -> bool:
    return not any(axis in i.variables for i in index)


def _is_whole_row(weight: Load, key: Expr, keys: Extent) -> bool:
    """Whether the product sums over just the elements that the Softmax normalises, in their order."""
    return weight.args[-1] is key and weight.tensor.shape[-1] == keys and _are_free_of(weight.args[:-1], key)


def _sharing(head: Expr, heads: Extent, elements: Sequence[Expr]) -> int:
    """The most neighbouring heads that read the same keys and values."""
    if not isinstance(heads, int):
        return 1
    for size in (size for size in range(min(heads, _LARGEST_GROUP), 1, -1) if heads % size == 0):
        member = loop_index("member", size)
        place = member if size == heads else loop_index("shared", heads // size) * size + member
        if _are_free_of([replace(element, {head: place}) for element in elements], member):
            return size
    return 1
