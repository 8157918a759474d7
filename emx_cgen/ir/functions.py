"""The functions that layers become, and the statements that only the entry points have."""

from __future__ import annotations

from dataclasses import dataclass, field

from emx_cgen.ir import statements as st
from emx_cgen.ir.expr import Expr, Var
from emx_cgen.ir.graph import Node
from emx_cgen.ir.rewrite import tensors_in
from emx_cgen.ir.tensor import Storage, Tensor


@dataclass(eq=False)
class Function:
    """The loops of one layer, or of several that differ only in their arguments.

    Its parameters are the variables and buffers of the first layer. A buffer is a view of all the memory of its `root`.
    """

    layers: list[Node]
    body: list[st.Statement]
    scalars: list[Var]  # indices; `settle_parameters` adds the extents
    buffers: list[Tensor]
    overlapping: tuple[Tensor, ...] = ()  # the roots that may share memory, whose pointers are not `restrict`
    band_extent: int = 0  # if it computes one band of a map, the rows of the whole
    written: list[Tensor] = field(default_factory=list)
    may_fail: bool = False
    guarded: tuple[Expr, ...] = ()  # the arithmetic on extents that its callers must keep from overflowing
    scalar_reason: str = ""  # why it has no vectors, on a target that has them

    @property
    def parameters(self) -> list[Var | Tensor]:
        return [*self.scalars, *self.buffers]

    def settle_parameters(self) -> None:
        """Keeps just those that the body names, with the buffers that it writes last."""
        exprs = st.expressions_in(self.body)
        used = set().union(*(expr.variables for expr in exprs))
        extents = sorted((variable for variable in used if not variable.is_local), key=lambda v: v.serial)
        self.scalars = [*extents, *(scalar for scalar in self.scalars if scalar in used and scalar.is_local)]
        self.written, self.may_fail = st.written_in(self.body), st.may_fail(self.body)
        buffers = (buffer for buffer in tensors_in(*exprs) if buffer.storage is not Storage.STACK)
        self.buffers = sorted(buffers, key=self.written.__contains__)


@dataclass
class Invoke(st.Statement):
    """A call of a layer's function. A parameter that has no binding, as an extent has none, is passed as it is."""

    function: Function
    step: int
    bindings: dict[Expr | Tensor, Expr | Tensor]

    @property
    def arguments(self) -> list[Expr | Tensor]:
        return [self.bindings.get(item, item) for item in self.function.parameters]

    @property
    def writes(self) -> list[Expr | Tensor]:
        return [self.bindings.get(buffer, buffer) for buffer in self.function.written]

    def expressions(self) -> list[Expr]:
        return [argument for argument in self.arguments if isinstance(argument, Expr)]


@dataclass
class DeclarePointer(st.Statement):
    """Names a buffer's place in the workspace."""

    buffer: Tensor
    address: Expr
    note: str


@dataclass
class ReturnSize(st.Statement):
    value: Expr


@dataclass
class ReportExtent(st.Statement):
    parameter: str
    value: Expr


@dataclass
class SetField(st.Statement):
    """Gives a derived extent its value."""

    field: Expr
    value: Expr


@dataclass
class Refuse(st.Statement):
    """Leaves NAME_fits."""
