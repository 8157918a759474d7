"""An image that is read at positions from data gets its channels last, so that vectors can run along those."""

from __future__ import annotations

from collections import Counter

from emx_cgen.ir import FLOAT32, Expr, Tensor, compute
from emx_cgen.ir.build import building, laid_out
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Map, Node
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.rewrite import loads_in, rewrite
from emx_cgen.ir.tensor import Access, Load

_LEAST_READS = 2  # of each element on average; fewer do not repay the copy


def copies_for_sampling(node: Map, lanes: int, numerics: Numerics) -> list[Node]:
    """Returns the copies that the map now reads in place of channels-first images. No value changes."""

    def is_sample(load: Access) -> bool:
        x = load.tensor
        is_wide = x.rank > 2 and x.dtype is FLOAT32 and 0 < lanes <= typical(x.shape[1]) and x.strides[1] != 1
        return is_wide and not x.is_constant and load.args[1] in node.loops and bool(load.args[-1].reads)

    def channels_last(x: Tensor) -> Tensor:
        return laid_out(compute(x.shape, lambda *i: x[i]), (0, *range(2, x.rank), 1))

    def from_copy(expr: Expr) -> Expr | None:
        return Load.of(copies[expr.tensor], expr.args) if isinstance(expr, Load) and expr.tensor in copies else None

    reads = Counter(load.tensor for load in loads_in(node.body) if is_sample(load))
    images = [x for x, count in reads.items() if count * typical(node.out.size) >= _LEAST_READS * typical(x.size)]
    if not images:
        return []
    with building(numerics, node) as nodes:
        copies = {x: channels_last(x) for x in images}
    node.body = rewrite(node.body, from_copy)
    return nodes
