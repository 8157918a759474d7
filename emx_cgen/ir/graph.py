"""The graph of primitives that operators are built from. Nodes run in the order of their list."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from emx_cgen.ir.expr import Expr, Extent, Index, as_expr
from emx_cgen.ir.rewrite import moving, replace, tensors_in
from emx_cgen.ir.statements import Statement, Status, arrays_in, expressions_in, written_in
from emx_cgen.ir.tensor import Tensor


@dataclass(frozen=True)
class Origin:
    """The ONNX node that a primitive came from."""

    position: int
    op_type: str
    name: str


@dataclass(frozen=True)
class FoldingCost:
    steps: float  # operations on elements, along the longest chain of maps that lead to it
    stored: float  # elements of the model's own constants that it rests on


@dataclass(eq=False)
class Node:
    origins: tuple[Origin, ...] = field(default=(), kw_only=True)
    operands: str = field(default="", kw_only=True)  # their shapes before a kernel packed them
    kernel: str = field(default="", kw_only=True)  # for the report, as is `macs`
    macs: Extent = field(default=0, kw_only=True)

    def expressions(self) -> list[Expr]:
        return []

    def reads(self) -> list[Tensor]:
        return tensors_in(*self.expressions())

    def writes(self) -> list[Tensor]:
        return []

    def tensors(self) -> list[Tensor]:
        return [*self.reads(), *self.writes()]

    def blocks(self) -> list[list[Node]]:
        return []

    def absorb(self, other: Node) -> None:
        """Takes over the credit for another node's work."""
        self.origins = tuple(sorted({*self.origins, *other.origins}, key=lambda origin: origin.position))


@dataclass(eq=False)
class Map(Node):
    """out[axes] = body. Elementwise work, data movement and, through "reduce" expressions, reductions."""

    out: Tensor
    axes: Index  # an axis of extent 1 is the constant 0
    body: Expr
    is_staging: bool = False  # it only lays out an operand for its origin's kernel
    cost: FoldingCost | None = None  # if it can be computed at compile time
    awaits_rewrite: bool = False  # a constant that must not fold before the log-sum-exp rewrite

    @property
    def loops(self) -> dict[Expr, Extent]:
        return moving(self.axes, self.out.shape)

    def at(self, index: Sequence[Extent]) -> Expr:
        return replace(self.body, {axis: i for axis, i in zip(self.axes, index) if not axis.is_const and axis is not i})

    def expressions(self) -> list[Expr]:
        return [self.body]

    def writes(self) -> list[Tensor]:
        return [self.out]


@dataclass(eq=False)
class Nest(Node):
    """Free loops, for irregular work (scans, scatters, sorts) and for the kernels."""

    body: list[Statement]

    def expressions(self) -> list[Expr]:
        return expressions_in(self.body)

    def writes(self) -> list[Tensor]:
        return self._outside(written_in(self.body))

    def reads(self) -> list[Tensor]:
        """What it writes counts too."""
        return self._outside(super().reads())

    def _outside(self, tensors: list[Tensor]) -> list[Tensor]:
        arrays = {array.tensor for array in arrays_in(self.body)}
        return [tensor for tensor in tensors if tensor not in arrays]


@dataclass(eq=False)
class Evaluation(Node):
    """A node that acts on one scalar."""

    value: Expr

    def expressions(self) -> list[Expr]:
        return [self.value]


@dataclass(eq=False)
class Check(Evaluation):
    """Returns `status` unless the value is true."""

    status: Status
    reason: str


@dataclass(eq=False)
class SetExtent(Evaluation):
    """Gives a run-time extent its value. Extents start at 0."""

    extent: Expr


@dataclass(eq=False)
class Branch(Evaluation):
    then: list[Node]
    otherwise: list[Node]

    def blocks(self) -> list[list[Node]]:
        return [self.then, self.otherwise]


@dataclass(eq=False)
class Repeat(Node):
    """Runs the body until an `Exit` in it fires."""

    body: list[Node]

    def blocks(self) -> list[list[Node]]:
        return [self.body]


@dataclass(eq=False)
class Exit(Evaluation):
    """Leaves the innermost `Repeat` if the value is true."""


@dataclass(eq=False)
class Copy(Node):
    """Writes all of `source` into a mutable tensor, `offset` elements in. This is how values leave a region."""

    target: Tensor
    source: Tensor
    offset: Extent = 0

    def expressions(self) -> list[Expr]:
        return [as_expr(self.offset)]

    def reads(self) -> list[Tensor]:
        return [self.source]

    def writes(self) -> list[Tensor]:
        return [self.target]


@dataclass(eq=False)
class Port:
    """An input or output of the model. Anything but a tensor crosses the C boundary as several tensors."""

    name: str
    tensors: list[Tensor]
    layout: Any = None  # how the tensors make up a sequence, an optional or a map; None for a tensor
    quantization: tuple[float, int] | None = None  # the scale and the zero point, where the model states them
    other_shapes: tuple[tuple[Expr, tuple[Extent, ...]], ...] = ()  # of an output's elements, each after its condition


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)
    dims: list[Expr] = field(default_factory=list)
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    description: str = ""
    helpers: set[str] = field(default_factory=set)  # the C that its kernels bring

    @property
    def input_tensors(self) -> list[Tensor]:
        return [tensor for port in self.inputs for tensor in port.tensors]

    @property
    def output_tensors(self) -> list[Tensor]:
        return [tensor for port in self.outputs for tensor in port.tensors]


def walk_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for block in node.blocks():
            yield from walk_nodes(block)


def replace_nodes(nodes: list[Node], change: Callable[[Node], Sequence[Node]]) -> None:
    """Puts `change(node)` in the place of each node, in order, and inside regions too."""
    result: list[Node] = []
    for node in nodes:
        for block in node.blocks():
            replace_nodes(block, change)
        result += change(node)
    nodes[:] = result
