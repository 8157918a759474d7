"""Holding the names of a stream's axes against what the graph does. A name is only a hint."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.untying import renamed
from emx_cgen.ir import Expr, Extent, as_expr, equal, rewrite
from emx_cgen.ir.expr import Var, derived_in, walk
from emx_cgen.ir.extents import fixed_capacity
from emx_cgen.ir.graph import Check, Node, SetExtent, walk_nodes
from emx_cgen.limits import MAX_EXTENT
from emx_cgen.options import Options

Course = tuple[Expr, ...]  # the value of an extent on each path through the graph; empty if data decides it


@dataclass
class MisleadingNamesError(Exception):
    """The import must be repeated with these corrections."""

    names: dict[str, str] = field(default_factory=dict)  # new ones, by INPUT:AXIS
    bounds: dict[str, int] = field(default_factory=dict)
    false_sums: frozenset[str] = frozenset()

    def corrected(self, model: Model, options: Options) -> tuple[Model, Options]:
        return renamed(replace(model, false_sums=model.false_sums | self.false_sums), options, self.names, self.bounds)


class Courses:
    """Says what run-time extents are in terms of the dimensions and the state's lengths."""

    def __init__(self, nodes: Sequence[Node], lengths: Collection[Var]) -> None:
        self._values: defaultdict[Var, list[Extent]] = defaultdict(list)
        for node in walk_nodes(nodes):
            if isinstance(node, SetExtent) and node.extent not in lengths:
                self._values[node.extent].append(node.value)
        self._known: dict[Var, Course] = {}

    def of(self, extent: Extent) -> Course:
        value = as_expr(extent)
        if isinstance(value, Var) and value in self._values:
            if value not in self._known:
                self._known[value] = ()  # a loop's extent rests on itself
                paths = [self.of(given) for given in self._values[value]]
                self._known[value] = tuple(inner for path in paths for inner in path) if all(paths) else ()
            return self._known[value]
        inner = {variable: self.of(variable) for variable in _variables(value) if variable in self._values}
        if value.reads or any(len(course) != 1 for course in inner.values()):
            return ()
        return (rewrite.replace(value, {variable: course[0] for variable, course in inner.items()}),)


def _variables(value: Expr) -> frozenset[Var]:
    return value.variables.union(*(derived.definition.variables for derived in derived_in([value])))


def require_same_growth(name: str, next_extents: Mapping[str, Extent], courses: Courses) -> None:
    """Parts axes of the state that share a name, but grow differently, as a sliding window and a full cache do.

    `next_extents` is by INPUT:AXIS. The longest keep the name. Where data decides the growth, the C compares it.
    """
    groups: defaultdict[Course, list[str]] = defaultdict(list)
    for axis, extent in next_extents.items():
        groups[courses.of(extent)].append(axis)
    most = {course: int(max((value.hi for value in course), default=MAX_EXTENT)) for course in groups}
    del groups[courses.of(next_extents[name]) if name in next_extents else max(groups, key=most.__getitem__)]
    if groups:
        names = {axis: axes[0] for axes in groups.values() for axis in axes}
        bounds = {axes[0]: max(most[course], 1) for course, axes in groups.items() if most[course] < MAX_EXTENT}
        raise MisleadingNamesError(names, bounds)


def require_one_length(axes: Sequence[str], added: Var, past: Var, nodes: Sequence[Node]) -> None:
    """Parts the `axes` that are named like the new positions, if the graph holds one against those and the past.

    A mask is often named so. It could then only broadcast, or serve the first call.
    """
    total = past + added
    same = {equal(total, added), equal(added, total)}
    for check in (node for node in walk_nodes(nodes) if isinstance(node, Check)) if axes[1:] else ():
        parts = set(walk(check.value))
        if check.value in same or (same & parts and equal(added, 1) in parts):
            raise MisleadingNamesError({axis: axis for axis in axes[1:]})


def require_true_sums(sums: Mapping[str, Extent], joined: Iterable[Extent], courses: Courses) -> None:
    """Refutes a name such as "past + 1" if the graph joins something to `past`, but never gets that length."""
    lengths = {value for extent in joined for value in courses.of(extent)}
    refuted = MisleadingNamesError()
    for name, extent in sums.items():
        total = as_expr(extent)
        rivals = [n for n in lengths if total.is_const or not total.variables.isdisjoint(_variables(n))]
        if rivals and total not in rivals:
            refuted.false_sums |= {name}
            capacities = [size for n in (total, *rivals) if (size := fixed_capacity(n)) is not None]
            if len(capacities) > len(rivals):  # so that a workspace of a fixed size stays one
                refuted.bounds[name] = max(capacities)
    if refuted.false_sums:
        raise refuted
