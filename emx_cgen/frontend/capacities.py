"""Importing a model again with more room, where an assumed capacity may have decided a condition."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from emx_cgen.errors import CompileError, InvalidModelError, UnsupportedError
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Graph, walk_nodes
from emx_cgen.ops.control.repeating import EndlessLoopError
from emx_cgen.ops.room import Room

_GROWTHS = (2, 8, 64, 1024)
_MOST_ELEMENTS = 2**24  # the largest tensor for room that the model may never use

Importing = Callable[[Room], Graph]


def with_enough_room(run: Importing, room: Room) -> Graph:
    try:
        graph = run(room)
    except (InvalidModelError, EndlessLoopError) as error:
        if room.least_assumed is None:
            raise
        found = next(_roomier(run, room, _GROWTHS), None)
        if found is None:
            raise
        if room.stated:
            cause = "the loop cannot end within its bound" if isinstance(error, EndlessLoopError) else error.cause
            raise UnsupportedError(cause, "the model needs a larger --max-extent") from error
        graph, room = found
    if room.stated or room.least_assumed is None:
        return graph
    most = max(_MOST_ELEMENTS, _largest_tensor(graph))
    for roomier_graph, roomier in _roomier(run, room, _GROWTHS if room.lost_branches else ()):
        if _largest_tensor(roomier_graph) > most:
            break
        if room.is_below_threshold or roomier.lost_branches < room.lost_branches:
            graph, room = roomier_graph, roomier
        if not room.lost_branches:
            break
    return graph


def _roomier(run: Importing, room: Room, growths: tuple[int, ...]) -> Iterator[tuple[Graph, Room]]:
    """The imports that succeed with more room, from the least up."""
    # Twice the threshold holds the value that first passes it, even one that doubles.
    least = 2 * room.threshold if room.is_below_threshold else 0
    floors = [max(room.stated or room.capacity, room.floor) * growth for growth in growths]
    for floor in [least] * bool(least) + [floor for floor in floors if floor > least]:
        roomier, graph = Room(room.capacity, room.stated, floor), None
        with contextlib.suppress(CompileError):
            graph = run(roomier)
        if graph:
            yield graph, roomier


def _largest_tensor(graph: Graph) -> int:
    return max((typical(x.size, dim=1) for node in walk_nodes(graph.nodes) for x in node.writes()), default=0)
