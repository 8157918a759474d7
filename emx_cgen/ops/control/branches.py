"""If."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from emx_cgen.errors import InvalidModelError, NeedsFixedExtentError
from emx_cgen.ir import Expr, Status, Tensor, const, filled
from emx_cgen.ir.build import add_node, pinned_copy, region
from emx_cgen.ir.extents import is_run_time
from emx_cgen.ir.graph import Branch, Check, Node
from emx_cgen.ir.values import Either
from emx_cgen.ops.common import known_scalar
from emx_cgen.ops.context import NodeContext, Subgraph
from emx_cgen.ops.control.slots import Joiner, assign, form_of, new_slot
from emx_cgen.ops.registry import op


def choose(test: Expr, sides: Sequence[Callable[[], Sequence[Any]]], warn: Callable[[str], None]) -> list[Any]:
    """The results of the first side if `test` holds, and else those of the second."""
    blocks: list[list[Node]] = []
    results: list[tuple[list[Node], Sequence[Any]]] = []
    for side in sides:
        try:
            with region() as block:
                results.append((block, side()))
        except InvalidModelError as error:
            if blocks and not results:
                raise
            # Exporters guard code with the very condition that makes its shapes fit.
            warn(f"one branch cannot run, so the model fails if it is taken: {error}")
            with region() as block:
                add_node(Check(const(False), Status.SHAPE_MISMATCH, "a branch that cannot run is taken"))
        blocks.append(block)

    outputs: list[Any] = []
    flag: Tensor | None = None
    for position, values in enumerate(zip(*(given for _, given in results))):
        first, last, name = values[0], values[-1], f"result{position}"
        if first is None or last is None:
            outputs.append(None)
            continue
        if isinstance(first, Tensor) and isinstance(last, Tensor) and first.rank != last.rank:
            if not is_run_time(test):
                raise NeedsFixedExtentError(
                    f"a result is {first} if {test}, and else {last}; decide it with --input-dim"
                )
            flag = flag or pinned_copy(filled((), test))
            slots = [new_slot(form_of(value), name) for value in values]
            outputs.append(Either(flag, *slots))
        else:
            slots = [new_slot(Joiner().join(name, form_of(first), form_of(last)), name)] * 2
            outputs.append(slots[0])
        for (block, _), slot, value in zip(results, slots, values):
            with region() as ending:
                assign([slot], [value])
            block += ending
    add_node(Branch(test, *blocks))
    return outputs


def for_each_rank(
    build: Callable[[list[Any]], Sequence[Any]], operands: list[Any], warn: Callable[[str], None]
) -> Sequence[Any]:
    """Builds a node. Where a branch left an operand's rank open, it is built once for each rank."""
    flag = next((operand.condition for operand in operands if isinstance(operand, Either)), None)
    if flag is None:
        return build(operands)

    def side(holds: bool) -> Sequence[Any]:
        known = [x.side(holds) if isinstance(x, Either) and x.condition is flag else x for x in operands]
        return for_each_rank(build, known, warn)

    return choose(flag[()], [partial(side, True), partial(side, False)], warn)


@op("If")
def branch(condition: Tensor, *, node: NodeContext, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    for name, graph in (("then_branch", then_branch), ("else_branch", else_branch)):
        if len(graph.proto.output) != node.output_count:
            raise InvalidModelError(f"{name} has {len(graph.proto.output)} outputs, but the node {node.output_count}")
    test = known_scalar(condition)
    if test.is_const:
        return then_branch() if test.value else else_branch()
    return choose(test, [then_branch, else_branch], node.warn)
