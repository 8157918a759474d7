"""Tables that are read at indices from data, such as embeddings, take no more room than in the model."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from emx_cgen.ir.deferring import from_sources, in_slices, values_of
from emx_cgen.ir.dtypes import STRING
from emx_cgen.ir.expr import Expr, const
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Graph, Map, Node, walk_nodes
from emx_cgen.ir.index import ravel
from emx_cgen.ir.plans import Plan, StoredMatrix
from emx_cgen.ir.rewrite import loads_in, replace, rewrite, tensors_in
from emx_cgen.ir.tensor import Access, Load, Storage, Tensor

_SMALL_TABLE = 256  # elements; such a table is stored as it is read
_MOST_CODES = 4  # in one stored element. A table that grows more is no decoding, but a broadcast.


def _lookups(node: Map) -> list[Access]:
    return [
        load
        for load in loads_in(node.body)
        if isinstance(load, Load) and load.tensor.is_constant and any(i.reads for i in load.args)
        if typical(load.tensor.size) > _SMALL_TABLE and load.dtype is not STRING
    ]


def _bytes(tensor: Tensor) -> int:
    return typical(tensor.size) * tensor.dtype.numpy.itemsize


def decode_after_lookup(node: Map) -> None:
    """Where a table is decoded and then looked up, only what is picked is decoded. The values are the same."""
    for load in () if node.out.is_constant else _lookups(node):
        decoded = from_sources(load)
        sources = [source for source in tensors_in(decoded) if source not in tensors_in(*load.args)]
        is_decoding = any(_MOST_CODES * typical(source.size) >= typical(load.tensor.size) for source in sources)
        if is_decoding and sum(map(_bytes, sources)) < _bytes(load.tensor):
            node.body = replace(node.body, {load: decoded})


def tie_tables(graph: Graph) -> None:
    """A table whose every bit is also among a product's packed weights is read from there."""
    readers: defaultdict[Tensor, list[Node]] = defaultdict(list)
    matrices: defaultdict[int, list[StoredMatrix]] = defaultdict(list)  # by size
    tables: dict[Tensor, None] = {}
    for node in walk_nodes(graph.nodes):
        for tensor in node.reads():
            readers[tensor].append(node)
        if isinstance(node, Map):
            tables.update((load.tensor, None) for load in _lookups(node))
        for matrix in node.stored_matrices() if isinstance(node, Plan) else ():
            matrices[matrix.rows * matrix.length].append(matrix)
    for table in tables:
        maps = [node for node in readers[table] if isinstance(node, Map) and _only_loads(node, table)]
        candidates = matrices[typical(table.size)] if len(maps) == len(readers[table]) else []
        if same := next((matrix for matrix in candidates if _holds(matrix, table)), None):
            for node in maps:
                node.body = _read_from(same, table, node.body)
            table.data, table.storage = None, Storage.SCRATCH  # formulas still name it, and would keep it in memory


def _only_loads(node: Map, table: Tensor) -> bool:
    return all(isinstance(access, Load) for access in loads_in(node.body) if access.tensor is table)


def _holds(matrix: StoredMatrix, table: Tensor) -> bool:
    if matrix.element(const(0), const(0)).dtype is not table.dtype:
        return False
    words, start = f"u{table.dtype.numpy.itemsize}", 0
    rows = values_of(table).reshape(matrix.rows, matrix.length).view(words)
    for part in in_slices(rows.shape, 0, matrix.element):
        if not np.array_equal(part.view(words), rows[start : start + len(part)]):
            return False
        start += len(part)
    return True


def _read_from(matrix: StoredMatrix, table: Tensor, body: Expr) -> Expr:
    def redirect(expr: Expr) -> Expr | None:
        if not isinstance(expr, Load) or expr.tensor is not table:
            return None
        position = ravel(expr.args, table.shape)
        return matrix.element(position // matrix.length, position % matrix.length)

    return rewrite(body, redirect)
