"""One message with a count, where many nodes have the same."""

from __future__ import annotations

from collections.abc import Iterable

from emx_cgen.errors import and_others
from emx_cgen.frontend.survey import Obstacle


def grouped_obstacles(obstacles: Iterable[Obstacle]) -> list[str]:
    groups: dict[tuple[str | None, str, str], list[Obstacle]] = {}
    for obstacle in obstacles:
        groups.setdefault((obstacle.operator, obstacle.cause, obstacle.way_out), []).append(obstacle)
    return [
        f"{alike[0].subject}{and_others(len(alike))}\n  cause:   {cause}\n  way out: {way_out}"
        for (_, cause, way_out), alike in groups.items()
    ]
