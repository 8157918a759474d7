"""Fusion: maps move into the maps that read them, and into the contractions that feed them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.expr import Expr, Extent, Index, Reduce, Var, const, walk
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Graph, Map, Node, replace_nodes, walk_nodes
from emx_cgen.ir.index import ravel, unravel
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import is_costly, loads_in, moving, replace
from emx_cgen.ir.scalar import cast
from emx_cgen.ir.tensor import Load, Tensor

_LARGEST_TREE = 300  # a larger fused expression is slow to compile and hard to read


def fuse(graph: Graph) -> None:
    fusion = _Fusion(graph)
    fusion.visit(graph.nodes)
    replace_nodes(graph.nodes, lambda node: [] if node in fusion.dropped else [node])


@dataclass(frozen=True)
class _Read:
    """A load, and the loops around it."""

    load: Load
    loops: tuple[tuple[Var, int], ...]
    is_guarded: bool

    @property
    def repeats(self) -> bool:
        """Whether it may visit an element more than once."""
        if 0 < math.prod(extent for _, extent in self.loops) <= typical(self.load.tensor.size):
            return False
        # Concat and Pad loop over more than their operand, but their guards skip the rest.
        plain = all(len(i.variables) <= 1 and i.op in (Op.VAR, Op.CONST, Op.SUM) for i in self.load.args)
        plain = plain and not any(i.contains(Op.FLOORDIV, Op.FLOORMOD) for i in self.load.args)  # as in upsampling
        return not (self.is_guarded and plain and self.load.variables.issuperset(axis for axis, _ in self.loops))


def _reads(node: Map) -> Iterator[_Read]:
    loops = tuple((axis, typical(extent)) for axis, extent in node.loops.items())
    pending, seen = [(node.body, loops, False)], set()
    while pending:
        expr, loops, guarded = place = pending.pop()
        if not expr.reads or place in seen:
            continue
        seen.add(place)
        if isinstance(expr, Load):
            yield _Read(expr, loops, guarded)
        if isinstance(expr, Reduce):
            # A reduction runs outside the loops that it does not depend on.
            outer = [loop for loop in loops if loop[0] in expr.variables]
            loops = (*outer, *zip(expr.axes, map(typical, expr.args[1:])))
        pending += [(arg, loops, guarded or expr.op is Op.GUARD) for arg in expr.args]


def _row_reductions(node: Map) -> list[Expr]:
    """Returns the reductions that serve several elements, as a softmax's sum serves its row."""
    loops = {axis for axis, extent in node.loops.items() if typical(extent) > 1}
    totals = [expr for expr in walk(node.body) if isinstance(expr, Reduce)] if node.body.contains(Op.REDUCE) else []
    inner = {axis for total in totals for axis in total.axes}
    return [total for total in totals if not loops <= total.variables and inner.isdisjoint(total.variables)]


def _rows_of(producer: Map, node: Map, read: _Read) -> set[frozenset[Var]] | None:
    """Returns, for each of the producer's row reductions, the reader's loops that it would then have to run in.

    None if one would run more often than it does now. The reader's own loops can go in any order, but not those of its
    reductions, and nothing moves out of a guard.
    """
    rows = set()
    for total in _row_reductions(producer):
        used = {v for axis, i in zip(producer.axes, read.load.args) if axis in total.variables for v in i.variables}
        last = max((n for n, (axis, _) in enumerate(read.loops) if axis in used and axis not in node.loops), default=-1)
        around = {axis: extent for n, (axis, extent) in enumerate(read.loops) if axis in used or n < last}
        now = math.prod(typical(extent) for axis, extent in producer.loops.items() if axis in total.variables)
        if read.is_guarded or math.prod(around.values()) > now:
            return None
        rows.add(frozenset(around.keys() & node.loops.keys()))
    return rows


def _only_moves(node: Map) -> bool:
    return node.body.is_const or (isinstance(node.body, Load) and not any(i.reads for i in node.body.args))


def _only_widens(node: Map) -> bool:
    """Whether it only widens one operand, as dequantising does. That is cheaper to repeat than to store."""
    sources = [load for load in loads_in(node.body) if not load.tensor.is_constant]
    narrower = len(sources) == 1 and sources[0].dtype.bits < node.out.dtype.bits
    return narrower and node.body.tree_size < 40 and not any(map(is_costly, walk(node.body)))


class _Fusion:
    def __init__(self, graph: Graph) -> None:
        self.dropped: set[Node] = set()
        self._readers: defaultdict[Tensor, set[Node]] = defaultdict(set)
        self._producers: dict[Tensor, tuple[Map | Contraction, list[Node]]] = {}
        for node in walk_nodes(graph.nodes):
            self._enter(node)

    def visit(self, block: list[Node]) -> None:
        result: list[Node] = []
        for node in block:
            for inner in node.blocks():
                self.visit(inner)
            if isinstance(node, Map):
                while self._inline_operands(node, block):
                    pass
            for fused in self._attach_to_contraction(node, block) if isinstance(node, Map) else [node]:
                result.append(fused)
                if isinstance(fused, Map | Contraction) and not fused.out.is_pinned:
                    self._producers[fused.out] = (fused, block)
        block[:] = result

    def _enter(self, node: Node) -> None:
        for tensor in node.reads():
            self._readers[tensor].add(node)

    def _leave(self, node: Node) -> None:
        for tensor in node.reads():
            self._readers[tensor].discard(node)

    def _reads_by_tensor(self, node: Map) -> dict[Tensor, list[_Read]]:
        found: dict[Tensor, list[_Read]] = {}
        for read in _reads(node):
            if read.load.tensor in self._producers:
                found.setdefault(read.load.tensor, []).append(read)
        return found

    def _inline_operands(self, node: Map, block: list[Node]) -> bool:
        """Inlines the producers that are worth it, and returns whether there were any."""
        inlined: dict[Expr, Expr] = {}
        producers: list[Map] = []
        weight = node.body.tree_size
        rows = {frozenset(total.variables & node.loops.keys()) for total in _row_reductions(node)}
        for tensor, reads in self._reads_by_tensor(node).items():
            producer, home = self._producers[tensor]
            if not isinstance(producer, Map) or not self._pays(producer, reads, home is block):
                continue
            if not _only_moves(producer) and weight + producer.body.tree_size > _LARGEST_TREE:
                continue
            # One order of the loops serves only one kind of row.
            added = _rows_of(producer, node, reads[0])
            if added is None or (added and len((rows | added) - {frozenset(), frozenset(node.loops)}) > 1):
                continue
            rows |= added
            weight += producer.body.tree_size
            producers.append(producer)
            inlined.update((read.load, producer.at(read.load.args)) for read in reads)
        if not producers:
            return False
        self._leave(node)
        node.body = replace(node.body, inlined)
        self._enter(node)
        for producer in producers:
            if node.is_staging and not _only_moves(producer):
                node.origins, node.is_staging = (), False
            node.absorb(producer)
            node.rely_on(producer.after)
            if not self._readers[producer.out]:
                self._leave(producer)
                self.dropped.add(producer)
                node.macs = node.macs + producer.macs
        return True

    def _pays(self, producer: Map, reads: list[_Read], same_block: bool) -> bool:
        once = len({read.load for read in reads}) == 1 and not any(read.repeats for read in reads)
        if _only_moves(producer) or _only_widens(producer):
            return once or not producer.body.contains(Op.FLOORDIV, Op.FLOORMOD)
        return once and same_block and len(self._readers[producer.out]) == 1

    def _attach_to_contraction(self, node: Map, block: list[Node]) -> list[Node]:
        """The nodes that take the map's place: itself, or a contraction that does its work as an epilogue."""
        if _only_moves(node) or node.body.contains(Op.REDUCE, Op.GUARD):
            return [node]
        # The latest producer is the one that can take the others' results as operands without moving.
        for tensor, reads in sorted(self._reads_by_tensor(node).items(), key=lambda item: -item[0].serial):
            producer, home = self._producers[tensor]
            if not isinstance(producer, Contraction) or home is not block or self._readers[tensor] != {node}:
                continue
            if len(reads) > 1 or tensor.dtype.bits <= 8 < node.out.dtype.bits:
                continue  # keep a quantised result narrow
            if producer.epilogue.tree_size + node.body.tree_size > _LARGEST_TREE:
                continue
            if (index := _consumer_index(node, reads[0].load, producer)) is not None:
                return self._merge(producer, node, reads[0].load, index)
        return [node]

    def _merge(self, old: Contraction, node: Map, load: Expr, index: Index) -> list[Node]:
        self._leave(old)
        self._leave(node)
        self.dropped.add(old)
        replacements: dict[Expr, Extent] = {load: old.epilogue}
        replacements.update(moving(node.axes, index).items())
        epilogue = cast(replace(node.body, replacements), node.out.dtype)
        in_place = index == old.axes and not node.out.is_pinned and node.out.order is None
        out = node.out if in_place else Tensor(node.out.dtype, old.out.shape, node.out.name)
        merged = type(old)(**{**vars(old), "out": out, "epilogue": epilogue})
        merged.absorb(node)
        merged.rely_on(node.after)
        node.body, node.origins = out[load.args], ()
        result: list[Node] = [merged] if in_place else [merged, node]
        for new in result:
            self._enter(new)
        return result


def _consumer_index(node: Map, load: Expr, producer: Contraction) -> Index | None:
    """Finds which element of the map reads the element `producer.axes`, if the two correspond one to one."""
    if node.out.size != producer.out.size:
        return None
    if ravel(load.args, producer.out.shape) is ravel(node.axes, node.out.shape):
        if node.out.shape == producer.out.shape:
            return producer.axes
        return unravel(ravel(producer.axes, producer.out.shape), node.out.shape)
    sources = {i: axis for i, axis in zip(load.args, producer.axes) if not i.is_const}
    if sources.keys() != node.loops.keys():
        return None
    return tuple(sources.get(axis, const(0)) for axis in node.axes)
