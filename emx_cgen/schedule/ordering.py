"""An order of independent nodes in which less is live at once."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from emx_cgen.ir.graph import Map, Nest, Node, walk_nodes
from emx_cgen.ir.plans import Plan
from emx_cgen.ir.statements import may_fail
from emx_cgen.ir.tensor import Tensor

_BEAM, _MOST_CHOICES = 16, 8  # partial orders that are followed, and the ready nodes that each tries
_LONGEST_STRETCH = 500  # the search takes quadratic time


class _Partial(NamedTuple):
    peak: int
    live: int
    order: tuple[int, ...]
    ready: tuple[int, ...]


def _is_movable(node: Node) -> bool:
    """Nothing moves past a check, a change of an extent, control flow, or anything else that can fail."""
    return isinstance(node, Map | Plan) or (isinstance(node, Nest) and not may_fail(node.body))


def reordered(nodes: Sequence[Node], bytes_of: Callable[[Tensor], int]) -> list[Node]:
    """Each stretch of movable nodes keeps its order unless another has a lower peak."""
    uses: defaultdict[Tensor, list[int]] = defaultdict(list)
    for position, outer in enumerate(nodes):
        for root in dict.fromkeys(tensor.root for node in walk_nodes([outer]) for tensor in node.tensors()):
            uses[root].append(position)
    result: list[Node] = []
    for is_movable, group in itertools.groupby(nodes, _is_movable):
        while stretch := list(itertools.islice(group, _LONGEST_STRETCH)):
            order = _Stretch(stretch, len(result), uses, bytes_of).best_order() if is_movable else range(len(stretch))
            result += [stretch[n] for n in order]
    return result


class _Stretch:
    """Sets of nodes are bit masks."""

    def __init__(
        self, nodes: list[Node], start: int, all_uses: dict[Tensor, list[int]], bytes_of: Callable[[Tensor], int]
    ) -> None:
        self._needs = _predecessors(nodes)
        self._masks = [sum(1 << before for before in needs) for needs in self._needs]
        self._followers: list[list[int]] = [[] for _ in nodes]
        # For each node, its buffers: the bytes, the users, and whether it starts and whether it ends in the stretch.
        self._buffers: list[list[tuple[int, int, bool, bool]]] = [[] for _ in nodes]
        for n, needs in enumerate(self._needs):
            for before in needs:
                self._followers[before].append(n)
        for root in filter(bytes_of, dict.fromkeys(tensor.root for node in nodes for tensor in node.tensors())):
            uses = [position - start for position in all_uses[root]]
            inside = [n for n in uses if 0 <= n < len(nodes)]
            buffer = bytes_of(root), sum(1 << n for n in inside), uses[0] >= 0, uses[-1] < len(nodes)
            for n in inside:
                self._buffers[n].append(buffer)

    def _run(self, node: int, done: int, peak: int, live: int) -> tuple[int, int]:
        buffers, after = self._buffers[node], done | 1 << node
        live += sum(size for size, users, starts, _ in buffers if starts and not users & done)
        return max(peak, live), live - sum(size for size, users, _, ends in buffers if ends and users & after == users)

    def best_order(self) -> Sequence[int]:
        given = range(len(self._needs))
        peak = live = 0
        for node in given:
            peak, live = self._run(node, (1 << node) - 1, peak, live)
        beam = {0: _Partial(0, 0, (), tuple(n for n in given if not self._needs[n]))}
        for _ in given:
            following: dict[int, _Partial] = {}
            for done, partial in beam.items():
                for node in partial.ready[:_MOST_CHOICES]:
                    after, figures = done | 1 << node, self._run(node, done, partial.peak, partial.live)
                    if figures[0] < peak and (after not in following or figures < following[after][:2]):
                        freed = (n for n in self._followers[node] if self._masks[n] & after == self._masks[n])
                        ready = tuple(sorted([*(n for n in partial.ready if n != node), *freed]))
                        following[after] = _Partial(*figures, (*partial.order, node), ready)
            beam = dict(sorted(following.items(), key=lambda item: item[1])[:_BEAM])
            if not beam:
                return given
        return next(iter(beam.values())).order


def _predecessors(nodes: list[Node]) -> list[set[int]]:
    """Two uses of the same memory keep their order if one writes. So do nests, which may draw random numbers."""
    needs: list[set[int]] = []
    writer: dict[Tensor | None, int] = {}
    readers: defaultdict[Tensor | None, list[int]] = defaultdict(list)
    for n, node in enumerate(nodes):
        read = [tensor.root for tensor in node.reads()]
        written = [*(tensor.root for tensor in node.writes()), *[None] * isinstance(node, Nest)]
        needs.append({writer[root] for root in (*read, *written) if root in writer})
        for root in written:
            needs[n].update(readers.pop(root, ()))
            writer[root] = n
        for root in read:
            readers[root].append(n)
    return needs
