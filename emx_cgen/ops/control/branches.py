"""If."""

from __future__ import annotations

from emx_cgen.errors import InvalidModelError, NeedsFixedExtentError
from emx_cgen.ir import Status, Tensor, const, constant_value
from emx_cgen.ir.build import add_node, region
from emx_cgen.ir.extents import is_run_time
from emx_cgen.ir.graph import Branch, Check, Node
from emx_cgen.ir.values import Value
from emx_cgen.ops.common import scalar_of
from emx_cgen.ops.context import NodeContext, Subgraph
from emx_cgen.ops.control.slots import Joiner, RankMismatchError, assign, form_of, new_slot
from emx_cgen.ops.registry import op


@op("If")
def branch(condition: Tensor, *, node: NodeContext, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    graphs = {"then_branch": then_branch, "else_branch": else_branch}
    for name, graph in graphs.items():
        if len(graph.proto.output) != node.output_count:
            raise InvalidModelError(f"{name} has {len(graph.proto.output)} outputs, but the node {node.output_count}")
    constant_value(condition)
    test = scalar_of(condition)
    if test.is_const:
        return then_branch() if test.value else else_branch()

    blocks: dict[str, list[Node]] = {}
    results: dict[str, list[Value]] = {}
    for name, graph in graphs.items():
        try:
            with region() as blocks[name]:
                results[name] = graph()
        except InvalidModelError as error:
            if name == "else_branch" and not results:
                raise
            # Exporters guard code with the very condition that makes its shapes fit.
            node.warn(f"{name} cannot run, so the model fails if it is taken: {error}")
            with region() as blocks[name]:
                add_node(Check(const(False), Status.SHAPE_MISMATCH, f"{name} is taken"))

    slots: list[Value] = []
    for position, values in enumerate(zip(*results.values())):
        try:
            form = Joiner().join(f"result{position}", form_of(values[0]), form_of(values[-1]))
        except RankMismatchError as error:
            if is_run_time(test):
                raise
            raise NeedsFixedExtentError(f"{error}; decide the condition {test} with --input-dim") from error
        slots.append(new_slot(form, node.proto.output[position]))
    for name, given in results.items():
        with region() as ending:
            assign(slots, given)
        blocks[name] += ending
    add_node(Branch(test, *blocks.values()))
    return slots
