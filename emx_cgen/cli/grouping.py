"""One message with a count, where many nodes have the same."""

from __future__ import annotations

import re
from collections.abc import Iterable

from emx_cgen.frontend.survey import Obstacle

_ABOUT_A_NODE = re.compile(r"""(node (?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")) (\([^()]*\))(: .*)""", re.DOTALL)


def grouped_warnings(warnings: Iterable[str]) -> list[str]:
    groups: dict[tuple[str, str], list[str]] = {}
    for warning in warnings:
        match = _ABOUT_A_NODE.fullmatch(warning)
        node, operator, text = match.groups() if match else ("", "", warning)
        groups.setdefault((operator, text), []).append(node)
    return [
        f"{nodes[0]} {operator}{_others(len(nodes))}{text}" if operator else text
        for (operator, text), nodes in groups.items()
    ]


def grouped_obstacles(obstacles: Iterable[Obstacle]) -> list[str]:
    groups: dict[tuple[str | None, str, str], list[Obstacle]] = {}
    for obstacle in obstacles:
        groups.setdefault((obstacle.operator, obstacle.cause, obstacle.way_out), []).append(obstacle)
    return [
        f"{alike[0].subject}{_others(len(alike))}\n  cause:   {cause}\n  way out: {way_out}"
        for (_, cause, way_out), alike in groups.items()
    ]


def _others(count: int) -> str:
    return f" and {count - 1} more like it" if count > 1 else ""
