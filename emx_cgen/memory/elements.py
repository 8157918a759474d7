"""How many bytes an element takes. All strings of a model have the same room."""

from __future__ import annotations

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.dtypes import STRING, DType
from emx_cgen.ir.expr import walk
from emx_cgen.ir.graph import Graph, walk_nodes
from emx_cgen.options import Options

DEFAULT_STRING_CAPACITY = 64


def element_bytes(capacity: int, dtype: DType) -> int:
    """`capacity` is what `string_capacity` gave."""
    return capacity if dtype is STRING else dtype.numpy.itemsize


def string_capacity(graph: Graph, options: Options) -> int:
    """The bytes of a string, its final NUL included."""
    texts: list[str] = []
    for node in walk_nodes(graph.nodes):
        texts += [expr.value for expr in walk(*node.expressions()) if expr.is_const and expr.dtype is STRING]
        texts += [text for t in node.reads() if t.dtype is STRING and t.data is not None for text in t.data.flat]
    if any("\0" in text for text in texts):
        raise UnsupportedError("a string constant holds a NUL character")
    needed = max((len(text.encode()) + 1 for text in texts), default=1)
    if options.string_capacity is not None and options.string_capacity < needed:
        raise UnsupportedError(f"the model's own strings need a --string-capacity of {needed}", "raise it")
    return options.string_capacity or max(needed, DEFAULT_STRING_CAPACITY)
