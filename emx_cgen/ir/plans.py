"""A kernel's plan: the node that stands for its loops until layout is settled and they are written."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from emx_cgen.ir.expr import Expr, Extent, Var, as_extent
from emx_cgen.ir.graph import Node
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.rewrite import tensors_in
from emx_cgen.ir.tensor import Tensor
from emx_cgen.targets import Target


@dataclass(frozen=True)
class Region:
    """The elements of a result whose index along `axis` is at least `start` and less than `start + length`."""

    axis: int
    start: Extent
    length: Extent

    @property
    def stop(self) -> Extent:
        return as_extent(self.start + self.length)


@dataclass(frozen=True)
class StoredMatrix:
    """A row-major matrix that can be read back from a plan's packed weights."""

    rows: int
    length: int
    element: Callable[[Expr, Expr], Expr]


@dataclass(eq=False)
class Plan(Node, ABC):
    """What a kernel has chosen: its tile, its packed operands, its scratch space and where its result can be cut."""

    out: Tensor
    operands: tuple[Tensor, ...]  # it addresses these by their strides, so they keep their layout

    @property
    @abstractmethod
    def cuts(self) -> dict[int, int]:
        """The axes of `out` along which it can be cut into regions, each with a step.

        A region starts at a multiple of the step, is at least one step long, and ends at a multiple or with the axis.
        """

    @abstractmethod
    def emit(self, n: NestBuilder, region: Region | None = None) -> None:
        """Writes the loops for a region, or for the whole result.

        They store nothing outside the region, and give each element the same bits whatever the region is. So regions
        may run in any order, or at the same time.
        """

    @abstractmethod
    def describe(self) -> str:
        """Describes the kernel's choices for the printed IR."""

    @property
    @abstractmethod
    def bound(self) -> dict[Var, Extent | None]:
        """The variables that its `expressions` are written in: indices with their extents, and others with None."""

    def for_level(self, level: Target) -> Plan:
        """The same work on the same packed operands, in the vectors of one of a target's `levels`.

        The plan as it is gives the right results on each of them, if more slowly.
        """
        return self

    def with_fields(self, **fields: object) -> Self:
        other = copy.copy(self)
        vars(other).update(fields)
        return other

    def stored_matrices(self) -> list[StoredMatrix]:
        """What its weights hold, with a row for each column of the result. A tied embedding is among these."""
        return []

    def reads(self) -> list[Tensor]:
        return list(dict.fromkeys([*self.operands, *tensors_in(*self.expressions())]))

    def writes(self) -> list[Tensor]:
        return [self.out]
