"""The graph of primitives that operators are built from. Nodes run in the order of their list."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum
from operator import attrgetter

from emx_cgen.ir.dtypes import Array
from emx_cgen.ir.expr import Expr, Extent, Index, Var, as_expr, next_serial
from emx_cgen.ir.externs import Extern
from emx_cgen.ir.rewrite import at_index, moving, tensors_in
from emx_cgen.ir.statements import Statement, Status, expressions_in, written_in
from emx_cgen.ir.tensor import Storage, Tensor
from emx_cgen.ir.values import PortLayout


class Measure(StrEnum):
    """A size in an ONNX node that its primitives no longer show, and that a TOSA level limits."""

    KERNEL = "a kernel"  # its taps times their dilation
    STRIDE = "a stride"
    PADDING = "a padding"
    SCALE = "a scale"
    TRANSFORM = "a transform's length"
    TENSORS = "a count of tensors"


@dataclass(frozen=True)
class Origin:
    """The ONNX node that a primitive came from."""

    position: int
    op_type: str
    name: str
    measures: dict[Measure, float] = field(default_factory=dict, compare=False, repr=False)  # the largest of each


def _merged(a: tuple[Origin, ...], b: tuple[Origin, ...]) -> tuple[Origin, ...]:
    """Merges the origins in order of position.

    A fused chain grows by one at a time, so the longer list is not sorted anew.
    """
    shorter, longer = sorted((a, b), key=len)
    if longer[: len(shorter)] == shorter:
        return longer
    merged, position = list(longer), attrgetter("position")
    for origin in shorter:
        end = bisect_right(merged, origin.position, key=position)
        if origin not in merged[bisect_left(merged, origin.position, key=position) : end]:
            merged.insert(end, origin)
    return tuple(merged)


@dataclass(frozen=True)
class Overlap:
    """A node's result may cover an operand that dies there, if it starts at least `lead` bytes before that."""

    result: Tensor  # a root, as `operand` is
    operand: Tensor
    lead: int


@dataclass(eq=False)
class Node:
    origins: tuple[Origin, ...] = field(default=(), kw_only=True)
    after: Check | None = field(default=None, kw_only=True)  # the latest check that must pass before it runs
    scales: tuple[str, ...] = field(default=(), kw_only=True)  # comments on the codes that it reads and writes
    kernel: str = field(default="", kw_only=True)  # for the report, as is `macs`
    macs: Extent = field(default=0, kw_only=True)
    overlap: Overlap | None = field(default=None, kw_only=True)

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
        """Adds `other`'s ONNX nodes to this node's origins, so that comments and reports name them."""
        origins = _merged(self.origins, other.origins)
        earlier, later = (self, other) if origins[:1] == self.origins[:1] else (other, self)
        self.origins, self.scales = origins, tuple(dict.fromkeys((*earlier.scales, *later.scales)))

    def stand_in_for(self, other: Node) -> None:
        """Takes all that is said of `other`, as the node that now does its work."""
        for about in fields(Node):
            setattr(self, about.name, getattr(other, about.name))

    def rely_on(self, check: Check | None) -> None:
        """Each check is `after` the one before it, so the latest that a node needs stands for all."""
        if check and (self.after is None or check.serial > self.after.serial):
            self.after = check


@dataclass(eq=False)
class Map(Node):
    """out[axes] = body. Elementwise work, data movement and, through `Reduce`, reductions."""

    out: Tensor
    axes: Index  # an axis of extent 1 is the constant 0
    body: Expr
    is_staging: bool = False  # it only lays out an operand for its origin's kernel

    @property
    def loops(self) -> dict[Var, Extent]:
        return moving(self.axes, self.out.shape)

    def at(self, index: Sequence[Extent]) -> Expr:
        return at_index(self.body, self.axes, index)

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
        return [tensor for tensor in written_in(self.body) if tensor.storage is not Storage.STACK]

    def reads(self) -> list[Tensor]:
        """The tensors that it writes are among them, since a nest may read those back."""
        return [tensor for tensor in super().reads() if tensor.storage is not Storage.STACK]


@dataclass(eq=False)
class Assignment(Nest):
    """`out` is `base` with some elements stored anew. Its first statement copies `base`, until they share memory."""

    out: Tensor
    base: Tensor


@dataclass(eq=False)
class Amendment(Nest):
    """Stores anew, in place, into an output that is complete."""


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
    serial: int = field(default_factory=next_serial)  # checks run in this order
    way_out: str = ""  # the flag that helps, if one does
    guards_room: bool = False  # it fails only where data outgrows the room that was planned for it


@dataclass(eq=False)
class SetExtent(Evaluation):
    """Gives a run-time extent its value. Extents start at 0."""

    extent: Var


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
    """Writes all of `source` into a state tensor, `offset` elements in. This is how values leave a region."""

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
    layout: PortLayout | None = None  # how the tensors make up a sequence, an optional or a map; None for a tensor
    quantization: tuple[float, int] | None = None  # the scale and the zero point, where the model states them
    # Other shapes of an output's elements, each after its condition.
    other_shapes: tuple[tuple[Expr, tuple[Extent, ...]], ...] = ()
    declared: tuple[Extent | str | None, ...] | None = None  # an output's shape in the file; a name if no input has it


@dataclass(eq=False)
class StateTensor:
    """An output of one call that is an input of the next."""

    memory: Tensor  # with room for the greatest extents
    old: Tensor  # the part of it that holds a value as the call starts
    new: Tensor  # its next value; `memory` itself, once the nodes write that


@dataclass(eq=False)
class State:
    tensors: list[StateTensor]
    lengths: Tensor  # the extents that grow, as the last call left them
    extents: list[Var]  # the same, as this call has read them
    check: Check | None  # tests that they stay within their bounds; no state changes before it
    # What a stream starts from, by `memory` or `lengths`: one element for all, or an array of that tensor's shape.
    # A tensor that is not listed starts as bytes of 0.
    initial: dict[Tensor, Array] = field(default_factory=dict)


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)
    dims: list[Var] = field(default_factory=list)
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    description: str = ""
    helpers: set[str] = field(default_factory=set)  # the C that its kernels bring
    externs: list[Extern] = field(default_factory=list)
    state: State | None = None
    guesses: list[Extent] = field(default_factory=list)  # the capacities that --max-extent would replace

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
