"""Saying what follows from a bound that the compiler had to guess, or that --max-extent states."""

from __future__ import annotations

from collections.abc import Mapping

from emx_cgen.errors import Caveat
from emx_cgen.ir.expr import Expr, Extent, as_expr, derived_in, describe
from emx_cgen.ir.extents import capacity_of, fixed_capacity, is_run_time
from emx_cgen.ir.graph import Check, Graph, Origin, SetExtent, walk_nodes
from emx_cgen.ir.tensor import Tensor

_MOST_NAMED = 3


def explain_guesses(graph: Graph, guesses: Mapping[Origin, list[Caveat]]) -> None:
    """`guesses` has the warnings of each node whose room --max-extent decides. They get the outputs that it limits."""
    nodes = list(walk_nodes(graph.nodes)) if guesses else []
    for node in nodes:
        if isinstance(node, Check) and node.guards_room and guesses.keys() & set(node.origins):
            node.way_out = "raise --max-extent"
    settings = [node for node in nodes if isinstance(node, SetExtent)]
    limits: dict[str, list[str]] = {}
    for origin, warnings in guesses.items():
        extents = _following(origin, settings)
        limited = [x for x in graph.output_tensors if any(_rests_on(extent, extents) for extent in x.shape)]
        limits.update((warning, list(map(_largest_shape, limited))) for warning in warnings if limited)
    for position, warning in enumerate(graph.warnings):
        if isinstance(warning, Caveat) and (outputs := limits.get(warning)):
            more = f" and {len(outputs) - _MOST_NAMED} more" * (len(outputs) > _MOST_NAMED)
            cause = f"{warning.cause}, which limits {', '.join(outputs[:_MOST_NAMED])}{more}"
            graph.warnings[position] = Caveat.of(warning.node, warning.operator, cause, warning.way_out)


def _following(origin: Origin, settings: list[SetExtent]) -> set[Expr]:
    """The run-time extents that the node sets, and those whose values come from them."""
    extents: set[Expr] = set()
    for setting in settings:
        if origin in setting.origins or _rests_on(setting.value, extents):
            extents.add(setting.extent)
    return extents


def _rests_on(extent: Extent, extents: set[Expr]) -> bool:
    parts = [as_expr(extent), *(derived.definition for derived in derived_in([as_expr(extent)]))]
    return any(not extents.isdisjoint(part.variables) for part in parts)


def _largest_shape(output: Tensor) -> str:
    def text(extent: Extent) -> str:
        if not is_run_time(extent):
            return describe(extent)
        most = fixed_capacity(extent)
        return f"<={describe(capacity_of(extent)) if most is None else most}"

    return f"output {output.name!r} to [{', '.join(map(text, output.shape))}]"
