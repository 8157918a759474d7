"""If."""

from __future__ import annotations

from typing import Any

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import Expr, Tensor
from emx_cgen.ir.values import Either
from emx_cgen.ops.common import known_scalar
from emx_cgen.ops.context import NodeContext, Subgraph
from emx_cgen.ops.control.cases import Side, in_one_slot
from emx_cgen.ops.registry import op


def _result(test: Expr, then: Side, otherwise: Side, name: str) -> Any:
    a, b = then.value, otherwise.value
    if isinstance(a, Either) or isinstance(b, Either):
        return Either(test, a, b, is_branch=True)
    if isinstance(a, Tensor) and isinstance(b, Tensor) and a.rank != b.rank:
        return Either(test, a, b)
    return in_one_slot(test, then, otherwise, name)


@op("If")
def branch(condition: Tensor, *, node: NodeContext, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    for name, graph in (("then_branch", then_branch), ("else_branch", else_branch)):
        if len(graph.proto.output) != node.output_count:
            raise InvalidModelError(f"{name} has {len(graph.proto.output)} outputs, but the node {node.output_count}")

    def count_loss() -> None:
        node.room.lost_branches += 1

    return node.cases.fork(known_scalar(condition), [then_branch, else_branch], node.label, _result, count_loss)
