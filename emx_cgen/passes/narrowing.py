"""A matrix product of which only a slice of rows is read computes only those rows."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import replace

from emx_cgen.ir.build import axes_for, building, compute
from emx_cgen.ir.contraction import MatMul
from emx_cgen.ir.expr import Expr, Extent, const
from emx_cgen.ir.graph import Graph, Map, Node, walk_nodes
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import at_index
from emx_cgen.ir.tensor import Load, Tensor


def narrow_products(graph: Graph, numerics: Numerics) -> None:
    """Valid where all rows share their weights. The new product runs in the slice's place, after its checks."""
    readers: defaultdict[Tensor, list[Node]] = defaultdict(list)
    for node in walk_nodes(graph.nodes):
        for tensor in node.reads():
            readers[tensor].append(node)
    outermost = set(graph.nodes)
    replacements: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if isinstance(node, MatMul) and node.w.rank == 2 and len(readers[node.out]) == 1:
            (reader,) = readers[node.out]
            if isinstance(reader, Map) and reader in outermost and (rows := _rows_read(reader, node.out)):
                replacements[node], replacements[reader] = [], _narrowed(node, reader, rows, numerics)
    graph.nodes[:] = [new for node in graph.nodes for new in replacements.get(node, [node])]


def _rows_read(reader: Map, product: Tensor) -> tuple[Expr, ...] | None:
    """The row that each element of a slice comes from. None if it may read a row twice, or reads them all."""
    load = reader.body
    if not isinstance(load, Load) or load.tensor is not product or reader.out.rank == 0:
        return None
    *rows, column = load.args
    if column is not reader.axes[-1] or reader.out.shape[-1] != product.shape[-1] or any(i.reads for i in rows):
        return None
    axes = [[axis for axis in reader.loops if axis in row.variables] for row in rows]
    each_once = sorted(itertools.chain(*axes), key=reader.axes.index) == [
        axis for axis in reader.loops if axis is not column
    ]
    is_slice = all(len(own) <= 1 and not row.contains(Op.FLOORDIV, Op.FLOORMOD) for own, row in zip(axes, rows))
    return tuple(rows) if each_once and is_slice and reader.out.size != product.size else None


def _narrowed(node: MatMul, reader: Map, rows: tuple[Expr, ...], numerics: Numerics) -> list[Node]:
    shape = (1, *reader.out.shape) if reader.out.rank == 1 else reader.out.shape

    def source(index: tuple[Expr, ...]) -> list[Extent]:
        return [*(at_index(row, reader.axes, index[-reader.out.rank :]) for row in rows), index[-1]]

    with building(numerics, reader) as nodes:
        x = compute((*shape[:-1], *node.depth), lambda *i: node.x[source(i)])
        axes = axes_for(shape)
    for staging in nodes:
        staging.rely_on(node.after)
    out = Tensor(node.out.dtype, shape, node.out.name)
    narrow = replace(node, out=out, axes=axes, x=x, epilogue=node.finish(node.total, source(axes)))
    narrow.rely_on(reader.after)
    narrow.macs = narrow.multiplications if node.macs != 0 else 0
    reader.body = out[(const(0), *reader.axes)[-out.rank :]]
    return [*nodes, narrow, reader]
