"""Layers that take turns, a few rows at a time, so that the tensors between them need not exist whole."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from emx_cgen.ir.expr import Expr, Var, as_extent, loop_index
from emx_cgen.ir.graph import Node
from emx_cgen.ir.plans import Region
from emx_cgen.ir.scalar import equal, minimum
from emx_cgen.ir.tensor import Tensor


@dataclass(frozen=True)
class Beat:
    """Every `period`th tick of a chain's loop, `count` times from tick `first` on."""

    first: int
    period: int
    count: int

    @property
    def last(self) -> int:
        return self.first + (self.count - 1) * self.period

    def falls_on(self, tick: Expr) -> Expr:
        return (tick >= self.first) & (tick <= self.last) & equal(tick % self.period, self.first % self.period)

    def number_at(self, tick: Expr) -> Expr:
        """Returns the number of the latest beat. The count goes on before the first beat and after the last."""
        ahead = -self.first % self.period  # keeps the dividend non-negative
        return (tick + ahead) // self.period - (self.first + ahead) // self.period


@dataclass(frozen=True)
class Bands:
    """A node's work, cut along one axis. Each beat computes the next `rows` of the `extent`."""

    axis: int
    extent: int
    rows: int
    beat: Beat

    @cached_property
    def number(self) -> Var:
        return loop_index("band", self.beat.count)

    @property
    def region(self) -> Region:
        start = self.number * self.rows
        return Region(self.axis, start, as_extent(minimum(self.rows, self.extent - start)))


@dataclass(frozen=True)
class Window:
    """The part of a tensor that is in memory: `size` elements, from element `start + step * beat` on.

    It does a ring's job. On each beat, the elements that stay are moved to the front, so that rows are always in
    order and kernels address them by their usual strides.
    """

    size: int
    start: int
    step: int
    beat: Beat
    is_brief: bool  # nothing in it lasts from one tick to the next

    @property
    def kept(self) -> int:
        return max(self.size - self.step, 0)

    def start_at(self, tick: Expr) -> Expr:
        return self.beat.number_at(tick) * self.step + self.start


@dataclass(eq=False)
class Chain(Node):
    """A loop over ticks. In each, the windows that are due slide, and then the nodes that are due run in order.

    A map computes only its band. A nest is written in terms of its band's `number`.
    """

    body: list[Node]
    bands: list[Bands]  # one for each node
    windows: dict[Tensor, Window]  # by root. No node outside the chain uses these tensors.

    @property
    def ticks(self) -> int:
        return max(bands.beat.last for bands in self.bands) + 1

    def blocks(self) -> list[list[Node]]:
        return [self.body]
